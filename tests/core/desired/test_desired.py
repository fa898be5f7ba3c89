"""The objects that a first pass creates."""

import re

import pytest

from api import keys
from api.errors import InvalidObject, UserError
from api.objects import dig
from reconciler.core.gates import Gates
from tests.support import example
from tests.support.core import created

WORKER = "MachineDeployment/general"
SYSTEM = {keys.CLUSTER_NAME: "demo", keys.OWNED: ""}
SUFFIX = "[bcdfghjklmnpqrstvwxz2456789]{5}"


def with_worker_class(**fields):
    objects = example.class_objects()
    objects[-1]["spec"]["workers"]["machineDeployments"][0].update(fields)
    return objects


def worker(objects=None, role=WORKER, **entry):
    cluster = example.cluster(deployments=[{"name": "general", **entry}])
    return created(objects or example.class_objects(), cluster).get(role)


def test_templates_come_before_their_holders_and_references_before_workers():
    steps = list(created(example.class_objects(), example.cluster(pools=["spot"])))
    plane = ["ControlPlane/infrastructure", "ControlPlane", "ControlPlane/healthCheck"]
    deployment = [f"{WORKER}/infrastructure", f"{WORKER}/bootstrap", WORKER, f"{WORKER}/healthCheck"]
    pool = ["MachinePool/spot/infrastructure", "MachinePool/spot/bootstrap", "MachinePool/spot"]
    assert steps == ["InfrastructureCluster", *plane, "Cluster", *deployment, *pool]


def test_the_topology_wins_over_the_class_and_the_system_over_both():
    objects = with_worker_class(metadata={"labels": {"a": "class", "b": "class", keys.OWNED: "no"}})
    made = worker(objects, metadata={"labels": {"b": "topology", keys.CLUSTER_NAME: "other"}})
    system = {**SYSTEM, keys.DEPLOYMENT_NAME: "general"}
    assert made["metadata"]["labels"] == {"a": "class", "b": "topology", **system}
    assert made["spec"]["template"]["metadata"]["labels"] == made["metadata"]["labels"]
    assert made["spec"]["selector"] == {"matchLabels": system}


def test_upgrade_annotations_stay_in_the_topology():
    made = worker(metadata={"annotations": {keys.DEFER_UPGRADE: "", keys.AUTOSCALER_MIN: "1"}})
    assert made["metadata"]["annotations"] == {keys.AUTOSCALER_MIN: "1"}


def test_only_parts_get_the_cluster_as_owner():
    made = created(example.class_objects(), example.cluster())
    owned = {role for role, obj in made.items() if "ownerReferences" in obj["metadata"]}
    assert owned == {role for role in made if role.endswith(("/infrastructure", "/bootstrap", "/healthCheck"))}


def test_an_identity_in_a_users_metadata_is_dropped():
    assert "annotations" not in worker(metadata={"annotations": {keys.IDENTITY: "team/other/ControlPlane"}})["metadata"]


@pytest.mark.parametrize(
    ("in_class", "in_topology", "path", "expected"),
    [
        ({"minReadySeconds": 5}, {}, "template.spec.minReadySeconds", 5),
        ({"minReadySeconds": 5}, {"minReadySeconds": 0}, "template.spec.minReadySeconds", 0),
        ({}, {}, "replicas", None),
        ({}, {"replicas": 0}, "replicas", 0),
        ({"deletion": {"order": "Oldest"}}, {"deletion": {"nodeDrainTimeoutSeconds": 1}}, "deletion.order", "Oldest"),
        (
            {"readinessGates": [{"conditionType": "A"}]},
            {"readinessGates": [{"conditionType": "B"}]},
            "template.spec.readinessGates",
            [{"conditionType": "B"}],
        ),
        (
            {"rollout": {"strategy": {"type": "OnDelete"}}},
            {"rollout": {"after": "2030-01-02T05:04:05.5+02:00"}},
            "rollout",
            {"after": "2030-01-02T03:04:05Z"},
        ),
        ({}, {"healthCheck": {"enabled": False, "remediation": {"maxInFlight": 2}}}, "remediation.maxInFlight", 2),
    ],
)
def test_a_worker_takes_the_topologys_value_or_else_the_classs(in_class, in_topology, path, expected):
    assert dig(worker(with_worker_class(**in_class), **in_topology)["spec"], *path.split(".")) == expected


def test_a_time_that_is_none_names_its_field():
    with pytest.raises(InvalidObject, match=r"machineDeployments\[0\]\.rollout\.after"):
        worker(rollout={"after": "tomorrow"})


@pytest.mark.parametrize(
    ("block", "checks"),
    [
        pytest.param({"enabled": True}, {"nodeStartupTimeoutSeconds", "unhealthyNodeConditions"}, id="the class's"),
        pytest.param({"remediation": {"maxInFlight": 1}}, {"nodeStartupTimeoutSeconds"}, id="replaced whole"),
        pytest.param({"enabled": False}, set(), id="turned off"),
    ],
)
def test_health_check(block, checks):
    assert set(dig(worker(role=f"{WORKER}/healthCheck", healthCheck=block), "spec", "checks") or ()) == checks


@pytest.mark.parametrize(("seconds", "text"), [(0, "0s"), (45, "45s"), (60, "1m0s"), (90, "1m30s"), (90000, "25h0m0s")])
def test_the_old_contract_has_durations_and_a_full_reference(seconds, text):
    cluster = example.cluster(controlPlane={"deletion": {"nodeDrainTimeoutSeconds": seconds}})
    plane = created(example.class_objects(contract="v1beta1"), cluster, contract="v1beta1")["ControlPlane"]
    assert plane["spec"]["machineTemplate"]["nodeDrainTimeout"] == text
    assert plane["spec"]["machineTemplate"]["infrastructureRef"].keys() == {"apiVersion", "kind", "name", "namespace"}


def test_an_empty_endpoint_is_left_to_the_provider():
    objects = example.class_objects()
    objects[0]["spec"]["template"]["spec"]["controlPlaneEndpoint"] = {"host": "", "port": 0}
    assert created(objects, example.cluster())["InfrastructureCluster"]["spec"] == {"region": "north"}


def test_names_repeat_for_one_cluster_and_differ_for_its_namesake():
    def names(uid):
        cluster = example.cluster()
        cluster["metadata"]["uid"] = uid
        made = created(example.class_objects(), cluster)
        return {obj["metadata"]["name"] for role, obj in made.items() if role != "Cluster"}

    assert names("one") == names("one")
    assert not names("one") & names("two")


@pytest.mark.parametrize(
    ("template", "pattern"),
    [
        ("{{ .machineDeployment.topologyName }}-{{ .random }}", f"general-{SUFFIX}"),
        ("{{ .cluster.name }}", "demo"),
        ("x" * 70, f"x{{58}}{SUFFIX}"),
    ],
)
def test_naming_template(template, pattern):
    assert re.fullmatch(pattern, worker(with_worker_class(naming={"template": template}))["metadata"]["name"])


@pytest.mark.parametrize("template", ["{{ .machinePool.topologyName }}", "{{ upper .random }}", "Not_A_Name"])
def test_a_bad_naming_template_names_its_field(template):
    with pytest.raises(InvalidObject, match=r"spec\.workers\.machineDeployments\[0\]\.naming\.template"):
        worker(with_worker_class(naming={"template": template}))


@pytest.mark.parametrize(("owners", "taken_up"), [([], True), (["Cluster"], False), (["MachinePool"], False)])
def test_a_leftover_is_taken_up_unless_it_goes_with_an_earlier_owner(owners, taken_up):
    objects, cluster, role = example.class_objects(), example.cluster(pools=["spot"]), "MachinePool/spot/bootstrap"
    leftover = created(objects, cluster)[role]
    leftover["metadata"]["ownerReferences"] = [
        {"apiVersion": keys.API_VERSION, "kind": kind, "name": "n", "uid": "old"} for kind in owners
    ]
    assert (role not in created(objects, cluster, stored=[leftover])) is taken_up


def test_an_empty_list_of_failure_domains_is_left_out():
    objects = example.class_objects()
    objects[-1]["spec"]["workers"]["machinePools"][0]["failureDomains"] = []
    assert "failureDomains" not in created(objects, example.cluster(pools=["spot"]))["MachinePool/spot"]["spec"]


def test_empty_annotations_of_the_control_planes_machines_are_left_out():
    objects = example.class_objects()
    plane = next(obj for obj in objects if obj["kind"] == "ExampleControlPlaneTemplate")
    plane["spec"]["template"]["spec"]["machineTemplate"] = {"metadata": {"labels": {"a": "b"}, "annotations": {}}}
    made = created(objects, example.cluster())["ControlPlane"]
    assert made["spec"]["machineTemplate"]["metadata"] == {"labels": {"a": "b", **SYSTEM}}


def test_two_workers_cannot_share_a_fixed_name():
    with pytest.raises(InvalidObject, match="MachineDeployment fixed exists"):
        created(with_worker_class(naming={"template": "fixed"}), example.cluster(deployments=["a", "b"]))


def test_an_unknown_worker_class_lists_the_known():
    with pytest.raises(InvalidObject, match=r"machineDeployments\[0\]\.class: .* 'gpu'; choose from worker"):
        worker(**{"class": "gpu"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [("Nope=true", "unknown gate"), ("RuntimeSDK", "true or false"), ("ClusterTopology=false", "cannot be turned off")],
)
def test_bad_gates(text, cause):
    with pytest.raises(UserError, match=cause):
        Gates.parse(text)
