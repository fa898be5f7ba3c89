"""The steps that hand objects over, and whose each field is."""

import pytest

from api import keys
from api.objects import Ref, annotations_of, dig, name_of
from reconciler.core.adopt import handover
from reconciler.core.adopt.authorship import authored_spec, former_managers
from reconciler.core.reader import ObjectSet
from tests.support.classless import classless, fleet_of, keyed, surveys_of
from tests.support.previews import changed

ENDPOINT = {"controlPlaneEndpoint": {"host": "a", "port": 1}}


def entry(manager, *fields, **more):
    part = "f:status" if more.get("subresource") == "status" else "f:spec"
    return {"manager": manager, "fieldsV1": {part: {each: {} for each in fields}}, **more}


USER, STATUS = entry("kubectl", ".", "f:region"), entry("manager", "f:ready", subresource="status")


@pytest.mark.parametrize(
    ("metadata", "authored", "former"),
    [
        pytest.param({}, ["region", "controlPlaneEndpoint"], [], id="a file"),
        pytest.param({"uid": "1"}, ["region"], [], id="an export without managedFields"),
        pytest.param(
            {"managedFields": [USER, entry("manager", "f:controlPlaneEndpoint"), STATUS]}, ["region"], ["kubectl"],
            id="what the provider filled in",
        ),
        pytest.param(
            {"managedFields": [USER, entry("manager", "f:region"), STATUS]}, ["region", "controlPlaneEndpoint"],
            ["kubectl"], id="what both own, and what nobody does",
        ),
        pytest.param(
            {"managedFields": [entry("manager", ".", "f:region"), STATUS]}, ["region", "controlPlaneEndpoint"],
            ["manager"], id="a creator that has the provider's name",
        ),
    ],
)  # fmt: skip
def test_authorship(metadata, authored, former):
    obj = classless()["ExampleCluster/demo"]
    obj = {**obj, "metadata": metadata, "spec": obj["spec"] | ENDPOINT}
    assert list(authored_spec(obj)) == authored
    assert [each["manager"] for each in former_managers(obj)] == former


def test_a_kubeadm_control_plane_is_paused_whenever_its_machines_would_be_out_of_date():
    objects = changed(
        classless(),
        {
            "Cluster/demo": {"/spec/controlPlaneRef/kind": "KubeadmControlPlane"},
            "ExampleControlPlane/demo-plane": {
                "/kind": "KubeadmControlPlane",
                "/spec/machineTemplate/spec/infrastructureRef/name": "demo-general",
            },
        },
    )
    host = {"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "ExampleMachine"}
    host["metadata"] = {"name": "first", "annotations": {keys.CLONED_FROM_NAME: "demo-general"}}
    machine = {"apiVersion": keys.API_VERSION, "kind": "Machine"}
    machine["metadata"] = {"name": "first", "labels": {keys.CONTROL_PLANE: ""}}
    reference = {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "ExampleMachine", "name": "first"}
    machine["spec"] = {"clusterName": "demo", "infrastructureRef": reference}
    fleet = fleet_of(objects | keyed([host, machine]))
    (survey,) = surveys_of(fleet)
    steps, ends = handover.steps_for(survey), set()

    def state(objects):
        plane, host = (objects[Ref.of(each)] for each in (survey.objects[survey.members[0]], *survey.plane_machines))
        template = dig(plane, "spec", "machineTemplate", "spec", "infrastructureRef", "name")
        return template, annotations_of(host)[keys.CLONED_FROM_NAME], keys.PAUSED in annotations_of(plane)

    for count in range(len(steps) + 1):  # Killed after that many steps, and run again.
        left = fleet.reader.objects | handover.prepared(survey, steps[:count], fleet.reader).objects
        template, made_from, is_paused = state(left)
        assert template == made_from or is_paused
        (again,) = surveys_of(fleet_of(left))
        assert not again.obstacles
        done = left | handover.prepared(again, handover.steps_for(again), ObjectSet(left.values())).objects
        ends.add(state(done))
    copy = name_of(steps[0].object)
    assert ends == {(copy, copy, False)}
