"""Rollouts from end to end, on a real API server."""

import json

from api import keys, rollout
from api.objects import annotations_of, drop
from reconciler.core.plan.conditions import find
from tests.support import example
from tests.support.admission import Admission, kubectl, refusal
from tests.support.fleet import BAD, CANARY, GOOD, QUICK, cluster, image_patch
from tests.support.waiting import eventually

STAGING = {
    "name": "staging",
    "selector": {"matchExpressions": [{"key": "stage", "operator": "In", "values": ["staging"]}]},
}


def variable(name, default):
    return {"name": name, "required": True, "schema": {"openAPIV3Schema": {"type": "string", "default": default}}}


def variables_of(api, name):
    return {each["name"]: each["value"] for each in api.get("Cluster", name)["spec"]["topology"]["variables"]}


def test_a_bad_image_stops_at_the_canary_is_undone_and_a_good_one_reaches_all(server, api, tmp_path, controller, fleet):
    hooks = Admission(server, api, tmp_path)
    running = controller(QUICK, *hooks.flags)
    hooks.register()
    others = ["staging1", "staging2", "prod1", "prod2", "prod3"]
    fleet.create("canary", *others)
    fleet.govern(waves=[CANARY, STAGING], maxConcurrent="40%", progressDeadline="2s")
    before = fleet.versions(*others)

    fleet.release({"variable": "release"}, variable("release", BAD))
    fleet.play_until(lambda: fleet.state() == "Halted" and fleet.images()["canary"] == BAD)
    status = fleet.rollout("status")
    assert status.returncode == 1
    assert f"Halted: Cluster {api.namespace}/canary: missed the progress deadline" in status.stdout
    assert running.metric("topologist_rollout_halted", policy_namespace=api.namespace, policy="fleet") == 1
    assert fleet.pins() == {"canary": 2} | dict.fromkeys(others, 1)
    assert fleet.versions(*others) == before

    # Admission and the first pass both go by the last revision that completed.
    assert "release" not in str(api.create(cluster("prod4"))["spec"])
    fleet.play_until(lambda: fleet.images()["prod4"] == GOOD and fleet.pins()["prod4"] == 1)
    assert "not defined" in refusal(lambda: api.create(example.cluster("typo", variables={"relaese": "x"})))

    # Neither a client-side apply nor a replacement without the annotations takes a Cluster off its revision.
    api.replace(drop(api.get("Cluster", "canary"), ("metadata", "annotations")))
    assert kubectl(server, api, "apply", "-f", "-", stdin=json.dumps(cluster("prod1"))).returncode == 0
    eventually(lambda: fleet.pins()["canary"] == 2 and fleet.pins()["prod1"] == 1)

    api.merge("RolloutPolicy", "fleet", {"spec": {"progressDeadline": "1h"}})
    assert "goes back to revision 1" in fleet.rollout("undo").stdout
    api.apply({**example.cluster_class(), "spec": api.get("ClusterClass", "example")["spec"]}, manager="gitops")
    fleet.play_until(lambda: fleet.has(1))
    assert set(fleet.images().values()) == {GOOD}
    assert variables_of(api, "canary") == {"image": GOOD}
    assert fleet.versions(*others) == before
    assert running.metric("topologist_rollout_halted") == 0

    fleet.release({"variable": "release"}, variable("release", "good"))
    for wave in ["canary"], ["staging1", "staging2"], ["prod1", "prod2"]:
        had = {name for name, image in fleet.images().items() if image == "good"}
        fleet.play_until(lambda wave=wave: all(fleet.images()[name] == "good" for name in wave), stuck=wave)
        running.settle()
        assert {name for name, number in fleet.pins().items() if number == 3} == {*had, *wave}
    fleet.play_until(lambda: fleet.has(3))
    assert set(fleet.images().values()) == {"good"}
    assert fleet.most_at_once == 2
    assert fleet.rollout("status").returncode == 0
    _, *rows = (line.split() for line in fleet.rollout("history").stdout.splitlines())
    assert [" ".join([row[0], *row[3:]]) for row in rows] == [
        "1 0 completed -",
        "2 0 undone spec.patches, spec.variables",
        "3 7 latest, target, stable spec.variables",
    ]


def test_a_waiting_cluster_keeps_its_pin_and_takes_its_own_edits(api, controller, fleet, topology):
    running = controller(QUICK)
    fleet.create("canary", "prod")
    fleet.build()
    before = fleet.versions("canary", "prod")
    fleet.govern(soak="1h")
    running.settle()
    assert fleet.versions("canary", "prod") == before

    # An edit that replaces no machine needs no wave, and edits that come together are one revision.
    api.set("ClusterClass", "example", "/spec/workers/machineDeployments/0/metadata/labels/tier", "gold")
    api.merge("ExampleClusterTemplate", "example", {"spec": {"template": {"spec": {"region": "south"}}}})
    eventually(lambda: fleet.has(2) and topology("prod")["InfrastructureCluster"]["spec"]["region"] == "south")
    assert topology("prod")["MachineDeployment/general"]["metadata"]["labels"]["tier"] == "gold"

    assert "paused" in fleet.rollout("pause").stdout
    fleet.release("new", variable("later", "x"))
    fleet.play_until(lambda: fleet.state() == "Paused")
    assert fleet.pins() == {"canary": 2, "prod": 2}
    assert "resumed" in fleet.rollout("resume").stdout
    fleet.play_until(lambda: fleet.state() == "Soaking")
    assert fleet.images() == {"canary": "new", "prod": GOOD}

    synced = cluster("prod")
    synced["spec"]["topology"]["workers"]["machineDeployments"][0]["replicas"] = 5
    synced["spec"]["topology"]["variables"] = [{"name": "later", "value": "y"}]
    assert rollout.PIN in annotations_of(api.apply(synced, manager="gitops"))
    eventually(lambda: topology("prod")["MachineDeployment/general"]["spec"]["replicas"] == 5)

    names = {name: topology(name).names() for name in fleet.names}
    for name in fleet.names:
        api.json_patch("Cluster", name, {"op": "remove", "path": "/metadata/annotations"})
    eventually(lambda: fleet.pins() == {"canary": 3, "prod": 2})
    assert annotations_of(api.get("Cluster", "canary"))[rollout.PROGRESS].startswith("Soaking")

    # The brake on the live class works on a Cluster whose revision is older than it.
    api.merge("ClusterClass", "example", {"metadata": {"annotations": {keys.BRAKE: ""}}})
    running.settle()
    topology("prod").set_variables(image="own")
    topology("prod").wait_for("ChangesHeld")
    assert {name: topology(name).names() for name in fleet.names} == names

    fleet.set_available("canary", "False")
    eventually(lambda: "canary: the Cluster is not Available" in find(fleet.policy(), "Halted")["message"])
    assert sorted(fleet.numbers().values()) == [1, 2, 3]


def test_a_rebase_among_the_classes_of_a_policy_is_paced(api, controller, fleet, topology):
    running = controller(QUICK)
    fleet.create("canary", "prod")
    released = example.cluster_class() | {"metadata": {"name": "next"}}
    released["spec"]["patches"].append(image_patch("new"))
    api.create(released)
    fleet.govern(classes=["example", "next"])
    for name in "prod", "canary":
        topology(name).edit(classRef={"name": "next"})
    fleet.play_until(lambda: "new" in fleet.images().values(), stuck=fleet.names)
    running.settle()
    assert list(fleet.images().values()).count("new") == 1
    # A garbage collector would take the old revision with its class, but for its other owner.
    for revision in api.list("ClassRevision"):
        assert {each["name"] for each in revision["metadata"]["ownerReferences"]} == {"example", "next"}
    api.delete("ClusterClass", "example")
    fleet.play_until(lambda: set(fleet.images().values()) == {"new"} and fleet.state() == "Complete")
    assert fleet.most_at_once == 1
    api.merge("RolloutPolicy", "fleet", {"spec": {"classes": ["next"]}})
    eventually(lambda: [each["spec"]["className"] for each in api.list("ClassRevision")] == ["next"])
