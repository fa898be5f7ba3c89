"""A fault sets that Cluster's condition, writes nothing else, and touches no one else's objects."""

import re

from api import keys
from api.objects import name_of
from tests.support import example
from tests.support.core import add, add_patch
from tests.support.waiting import eventually
from tests.support.webhook import Deny

FAILED = "ReconcileFailed"


def test_each_missing_or_invalid_input_is_named_until_it_is_mended(api, controller, topology):
    running, demo = controller(), topology()
    *templates, cls = example.class_objects()
    api.create(example.cluster(variables={"region": "hunter2"}))
    demo.wait_for(FAILED, f"ClusterClass {api.namespace}/example not found")
    api.create_all([*templates[1:], cls])
    demo.wait_for(FAILED, "spec.infrastructure.templateRef: ExampleClusterTemplate")
    api.create(templates[0])
    condition = demo.wait_for(FAILED, "variable region")
    assert list(demo.objects()) == ["Cluster"]

    api.create(example.cluster("sound"))
    topology("sound").reconciled()
    demo.set_variables(region="south")
    demo.reconciled()
    assert "hunter2" not in condition["message"] + running.logs


def test_a_refused_worker_leaves_nothing_behind_and_stays_in_the_message(api, controller, topology):
    wrong_type = add("/spec/template/spec/commands", template="{{ .image }}")
    objects = add_patch(example.class_objects(), "ExampleConfigTemplate", wrong_type)
    api.create_all([*objects, example.cluster(variables={"image": "hunter2"})])
    running, demo = controller(), topology()
    waiting = demo.wait_for("ClusterUpgrading", "failed to create worker MachineDeployment/general")
    demo.report_control_plane()
    refused = demo.wait_for(FAILED, "spec.template.spec.commands")
    eventually(lambda: not api.list("ExampleMachineTemplate", selector=keys.DEPLOYMENT_NAME))
    assert "hunter2" not in waiting["message"] + refused["message"] + running.logs


def test_a_control_plane_that_was_deleted_is_not_made_again(api, start):
    _, demo = start()
    api.delete("ExampleControlPlane", demo.names()["ControlPlane"])
    demo.wait_for(FAILED, "never created again")
    assert not api.list("ExampleControlPlane")


def test_an_object_that_is_not_ours_is_neither_taken_over_nor_deleted(api, controller, topology):
    objects = example.class_objects()
    objects[-1]["spec"]["controlPlane"]["naming"] = {"template": "taken"}
    plane = {
        "apiVersion": f"controlplane.{keys.API_VERSION}",
        "kind": "ExampleControlPlane",
        "metadata": {"name": "taken"},
    }
    spec = {"clusterName": "demo", "selector": {"matchLabels": {"a": "b"}}}
    check = {"apiVersion": keys.API_VERSION, "kind": "MachineHealthCheck", "metadata": {"name": "taken"}, "spec": spec}
    theirs = api.create_all([plane, check])
    api.create_all([*objects, example.cluster()])
    controller()
    demo = topology()
    demo.wait_for(FAILED, "ExampleControlPlane taken exists")
    assert api.get("ExampleControlPlane", "taken") == theirs[0]
    api.delete("ExampleControlPlane", "taken")
    demo.edit(controlPlane={"replicas": 1})
    demo.wait_for(FAILED, "is not this Cluster's")
    demo.edit(controlPlane={"healthCheck": {"enabled": False}})
    demo.reconciled()
    assert api.get("MachineHealthCheck", "taken") == theirs[1]


def test_an_annotation_that_names_another_cluster_outranks_the_labels(api, start):
    running, demo = start()
    worker = demo["MachineDeployment/general"]
    labels = {**worker["metadata"]["labels"], keys.DEPLOYMENT_NAME: "unwanted"}
    identity = {keys.IDENTITY: f"{api.namespace}/other/MachineDeployment/unwanted"}
    api.create({**worker, "metadata": {"name": "theirs", "labels": labels, "annotations": identity}})
    api.create({**worker, "metadata": {"name": "ours", "labels": labels}})
    eventually(lambda: not api.find("MachineDeployment", "ours"))
    running.settle()
    assert "deletionTimestamp" not in api.get("MachineDeployment", "theirs")["metadata"]
    assert "MachineDeployment/general/bootstrap" in demo


def test_namesakes_in_two_namespaces_keep_apart(api, controller, topology):
    other = api.new_namespace()
    api.create_all(
        [*example.class_objects(), example.cluster(), example.cluster("demo", other, class_namespace=api.namespace)]
    )
    running = controller(f"--namespace={api.namespace}", f"--namespace={other}")
    here, there = topology(), topology("demo", other)
    here.reconciled()
    there.reconciled()
    running.settle()
    before, leaving = there.objects(), here["MachineDeployment/general"]
    here.edit(workers=None, variables=[{"name": "image", "value": "noble"}])
    eventually(lambda: not api.find("MachineDeployment", name_of(leaving)))
    running.settle()
    assert there.objects() == before


def test_a_key_that_a_patch_makes_from_a_variable_is_never_shown(api, controller, topology, webhook):
    def unapproved(obj):
        for key in banned & obj["spec"]["template"]["spec"].get("settings", {}).keys():
            raise Deny(f"spec.template.spec.settings.{key}: not approved")

    banned = {"SESAME"}
    keyed = add("/spec/template/spec/settings", template="{{ upper .image }}: 1")
    objects = add_patch(example.class_objects(), "ExampleConfigTemplate", keyed)
    api.create_all([*objects, example.cluster(variables={"image": "hunter2"})])
    webhook(unapproved, "exampleconfigtemplates", validating=True)
    running, demo = controller(), topology()
    demo.report_control_plane()
    demo.reconciled()
    demo.set_variables(image="swordfish")
    eventually(lambda: "settings" in str(api.list("Event")))

    general = {"name": "general", "class": "worker"}
    secret = {"overrides": [{"name": "image", "value": "sesame"}]}
    shown = []
    for workers, failure in (
        ([{**general, "variables": secret}], "The request changes"),  # Its dry run is refused.
        ([general, {**general, "name": "new", "variables": secret}], "failed to create worker"),
    ):
        demo.edit(workers={"machineDeployments": workers})
        shown.append(demo.wait_for(FAILED, failure)["message"])
        assert "spec.template.spec.settings.***: not approved" in shown[-1]
    assert "spec.template.spec.files" not in shown[0]  # It differs only by its CRD's defaults.

    banned.add("SWORDFISH")
    demo.edit(workers={"machineDeployments": [general]}, variables=[{"name": "image", "value": "hunter2"}])
    shown.append(demo.wait_for(FAILED, "the new spec is accepted, but that of the present")["message"])
    assert not re.search("hunter2|swordfish|sesame", f"{shown}{api.list('Event')}{running.logs}", re.IGNORECASE)
