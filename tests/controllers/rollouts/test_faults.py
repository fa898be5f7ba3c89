"""Rollouts when things go wrong: kills, lost answers, missing parts, and several controllers."""

import math

from aiohttp import web

from api import keys, rollout
from api.history import history_crds
from api.objects import annotations_of, name_of, without
from reconciler.core.plan.conditions import find
from reconciler.sandbox.crds import sandbox_crds
from tests.controllers.faults.helpers import roll_out
from tests.support import example
from tests.support.extension import Extension, patching
from tests.support.fleet import BAD, GOOD, QUICK, cluster, policy
from tests.support.switch import CORE, GATE_ON, core_deployment
from tests.support.waiting import eventually

ELECTION = ("--leader-elect", "--leader-elect-lease-duration=3s", "--leader-elect-renew-deadline=2s")


def gives_a_slot(seen):
    return seen.resource == "clusters" and seen.is_write and b"Rolling since" in seen.body


def promises_a_slot(seen):
    return seen.resource == "rolloutpolicies" and seen.is_write and b"Rolling since" in seen.body


def takes_a_revision(seen):
    return seen.resource == "classrevisions" and seen.verb == "create"


def test_the_budget_holds_through_kills_and_a_change_of_leader(api, controller, fleet, new_proxy):
    def start(*flags):
        proxy = new_proxy()
        return proxy, controller(QUICK, *flags, proxy=proxy)

    def kill_after(write, proxy, running):
        killed = proxy.after(running.kill, when=write)
        return lambda: killed.hits

    fleet.create("a", "b", "c")
    proxy, running = start()
    fleet.govern()
    killed = kill_after(takes_a_revision, proxy, running)
    fleet.release("new")
    eventually(killed)

    proxy = new_proxy()
    running = controller(QUICK, proxy=proxy, ready=False)
    eventually(kill_after(promises_a_slot, proxy, running))
    assert set(fleet.pins().values()) == {1}

    # The standby's watches lag, so when it takes over it has heard of neither the slot nor the ledger.
    api.merge("RolloutPolicy", "fleet", {"spec": {"paused": True}})
    election = (*ELECTION, "--leader-elect-retry-period=300ms", f"--leader-election-namespace={api.namespace}")
    proxy, leader = start(*election)
    eventually(lambda: fleet.state() == "Paused")
    lagging, standby = start(*election)
    lagging.hold("clusters")
    lagging.hold("rolloutpolicies")
    killed = kill_after(gives_a_slot, proxy, leader)
    api.merge("RolloutPolicy", "fleet", {"spec": {"paused": None}})
    eventually(killed)
    api.merge("Cluster", "c", {"metadata": {"labels": {"stage": "canary"}}})  # It would now go ahead of the first.
    eventually(lambda: fleet.images()["a"] == "new" and fleet.policy()["status"]["wave"] == "canary")
    standby.settle()
    assert fleet.pins() == {"a": 2, "b": 1, "c": 1}

    # An answer that is lost, with a watch that says nothing of the write.
    lost = lagging.lose_answer(when=gives_a_slot)
    fleet.play_until(lambda: lost.hits and fleet.images()["c"] == "new", stuck=["c"])
    standby.settle()
    assert fleet.pins() == {"a": 2, "b": 1, "c": 2}
    lagging.release()
    fleet.play_until(lambda: fleet.has(2))
    assert fleet.most_at_once == 1
    assert sorted(fleet.numbers().values()) == [1, 2]


def test_a_held_change_stays_held_whatever_happens_to_the_policy_or_the_revision(api, controller, fleet, topology):
    def warnings():
        return sum(each.get("count", 1) for each in api.list("Event") if each["reason"] == "ChangeHeld")

    running = controller(QUICK)
    fleet.create("prod")
    fleet.build()
    before, prod = fleet.versions("prod"), topology("prod")
    api.create(policy(paused=True, revisionHistoryLimit=0))
    fleet.release("skipped")  # In the same sync.
    eventually(lambda: 2 in fleet.numbers().values() and fleet.pins() == {"prod": 1})
    fleet.release("new")
    eventually(lambda: sorted(fleet.numbers().values()) == [1, 3])

    api.create(policy("rival"))
    for name in "fleet", "rival":
        eventually(lambda name=name: "fleet and rival each name" in find(fleet.policy(name), "Ready")["message"])
    api.merge("RolloutPolicy", "fleet", {"spec": {"paused": None}})
    eventually(lambda: fleet.policy()["status"]["observedGeneration"] == 2)
    api.merge("RolloutPolicy", "fleet", {"spec": {"paused": True}})
    for name in "rival", "fleet":
        api.delete("RolloutPolicy", name)
    eventually(warnings)
    assert running.metric("topologist_rollout_orphaned_clusters") == 1

    first = api.get("ClassRevision", annotations_of(prod.cluster)[rollout.PIN])
    api.delete("ClassRevision", name_of(first))
    prod.wait_for("ReconcileFailed", f"{name_of(first)} not found")
    api.create(as_new(first))
    prod.reconciled()
    running.settle()
    assert fleet.versions("prod") == before

    # Once the class is again what the Cluster has, the pin has nothing to hold.
    api.merge("ClusterClass", "example", {"spec": example.cluster_class()["spec"]})
    eventually(lambda: fleet.pins() == {"prod": None})

    # An edit that still waits for the rest of its sync when the policy goes is held as well.
    fleet.govern()
    api.merge("ExampleClusterTemplate", "example", {"spec": {"template": {"spec": {"region": "south"}}}})
    api.delete("RolloutPolicy", "fleet")
    eventually(lambda: running.metric("topologist_rollout_orphaned_clusters") == 1 and warnings() == 2)
    assert fleet.versions("prod") == before


def test_a_pin_or_a_change_that_the_server_refuses_halts_the_rollout(api, controller, fleet, proxy, topology):
    controller(QUICK, proxy=proxy)
    fleet.create("canary", "prod")
    fleet.govern()
    denial = proxy.fail(403, resource="clusters", verb="patch", subresource="", times=math.inf)
    fleet.release("new")
    eventually(lambda: "canary: cannot take" in find(fleet.policy(), "Halted")["message"])
    assert fleet.pins() == {"canary": 1, "prod": 1}
    denial.clear()
    api.merge("Cluster", "canary", {"metadata": {"labels": {"edited": "yes"}}})  # Sooner than the next retry.
    fleet.play_until(lambda: fleet.has(2))

    fleet.release(7)  # An image is a string.
    eventually(lambda: fleet.state() == "Halted")
    assert "canary" in find(fleet.policy(), "Halted")["message"]
    assert fleet.pins()["prod"] == 2
    assert fleet.rollout("undo").returncode == 0
    fleet.play_until(lambda: fleet.has(2))
    topology("canary").reconciled()
    assert set(fleet.images().values()) == {"new"}

    # Deleting the bad revision does not lift its undo.
    bad = fleet.policy()["status"]["classes"][0]
    api.delete("ClassRevision", bad["latest"])
    eventually(lambda: bad["latest"] in fleet.numbers())
    assert annotations_of(api.get("ClassRevision", bad["latest"]))[rollout.UNDONE_TO] == bad["target"]


def test_a_rollout_waits_out_upstream_and_silent_extensions_and_providers(
    server, api, controller, fleet, stack, topology
):
    extension = stack.enter_context(Extension(server.authority))
    extension.serve("GeneratePatches", lambda request: web.Response(status=503), failurePolicy="Ignore")
    api.create_all([core_deployment(GATE_ON), extension.config(), policy()])
    fleet.create("canary", "prod")
    running = controller(QUICK, "--feature-gates=RuntimeSDK=true", f"--core-namespace={api.namespace}")
    running.settle()
    assert not extension.calls
    assert "Cannot roll out" not in running.logs
    api.delete("Deployment", CORE)
    fleet.build()

    # Under `Ignore` the new patch seems to change nothing, until its extension is back.
    patch = {"name": "vendor", "external": {"generatePatchesExtension": extension.handler("GeneratePatches")}}
    api.json_patch("ClusterClass", "example", {"op": "add", "path": "/spec/patches/-", "value": patch})
    fleet.play_until(lambda: "HTTP 503" in find(fleet.policy(), "Halted")["message"])
    assert fleet.pins() == {"canary": 1, "prod": 1}
    extension.serve("GeneratePatches", patching("ExampleMachineTemplate", image="new"))
    api.merge("Cluster", "canary", {"metadata": {"labels": {"edited": "yes"}}})  # Sooner than the next retry.
    fleet.play_until(lambda: fleet.images()["canary"] == "new", stuck=["canary"])
    assert fleet.pins() == {"canary": 2, "prod": 1}

    # A control plane that reports no observedGeneration keeps its slot until a condition dates its status.
    plane, workers = (topology("canary")[role] for role in ("ControlPlane", "MachineDeployment/general"))
    api.status(plane["kind"], name_of(plane), {"observedGeneration": None})
    api.status(workers["kind"], name_of(workers), {"observedGeneration": workers["metadata"]["generation"]})
    eventually(lambda: "has no status.observedGeneration" in fleet.policy()["status"]["active"][0]["message"])
    condition = {"type": "RollingOut", "status": "False", "reason": "Played", "message": ""}
    condition |= {"observedGeneration": plane["metadata"]["generation"], "lastTransitionTime": "2026-01-01T00:00:00Z"}
    api.status(plane["kind"], name_of(plane), {"conditions": [condition]})
    fleet.play_until(lambda: fleet.has(2), stuck=["canary"])


def as_new(obj):
    """As `clusterctl move` carries it."""
    return {**without(obj, ["status"]), "metadata": without(obj["metadata"], ["uid", "resourceVersion"])}


def test_an_undo_and_a_slot_survive_the_loss_of_every_uid_and_status(api, controller, fleet):
    controller(QUICK)
    fleet.create("canary", "prod")
    fleet.govern()
    fleet.release(BAD)
    fleet.play_until(lambda: fleet.images()["canary"] == BAD)
    assert fleet.rollout("undo").returncode == 0
    eventually(lambda: fleet.images()["canary"] == GOOD)

    api.merge("ClusterClass", "example", {"metadata": {"annotations": {keys.PAUSED: ""}}})
    eventually(lambda: "paused" in find(fleet.policy(), "Ready")["message"])
    for obj in fleet.policy(), *api.list("ClassRevision"):
        api.delete(obj["kind"], name_of(obj))
        api.create(as_new(obj))
    api.merge("ClusterClass", "example", {"metadata": {"annotations": None}})
    eventually(lambda: fleet.state() == "Rolling" and fleet.policy()["status"]["rolling"] == 1)
    fleet.play_until(lambda: fleet.has(1))
    assert set(fleet.images().values()) == {GOOD}


def test_a_second_share_of_the_fleet_is_refused(api, controller, fleet, topology):
    fleet.create("canary")
    controller(QUICK, "--cluster-selector=stage=canary")
    fleet.govern()
    api.create(cluster("prod"))
    other = controller(QUICK, "--cluster-selector=stage=prod")
    topology("prod").wait_for("ReconcileFailed", "a budget cannot span shares")
    other.settle()
    assert {(each.resource, each.name) for each in other.writes() if each.resource != "events"} == {
        ("clusters", "prod")
    }
    assert fleet.pins() == {"canary": 1, "prod": None}


def test_policies_that_cannot_be_read_hold_every_cluster(api, controller, fleet, proxy, topology):
    denial = proxy.fail(403, resource="rolloutpolicies", times=math.inf)
    fleet.create("prod")
    running = controller(proxy=proxy)
    topology("prod").wait_for("ReconcileFailed", "cannot read RolloutPolicy")
    assert not api.list("MachineDeployment")
    denial.clear()
    topology("prod").reconciled()

    # Without a policy, that one watch is all that rollouts cost.
    running.settle()
    others = "replacementrules", "clusterhistories"
    ours = [each for each in proxy.requests if rollout.GROUP in each.path and each.resource not in others]
    assert {(each.verb, each.resource) for each in ours} == {("list", "rolloutpolicies"), ("watch", "rolloutpolicies")}
    assert not annotations_of(topology("prod").cluster)


def test_the_crds_may_come_later(bare_server, api, controller, fleet, topology):
    api.install_crds([each for each in sandbox_crds() if each["spec"]["group"] != rollout.GROUP])
    running = controller(QUICK)
    fleet.create("prod")
    topology("prod").reconciled()
    roll_out(topology("prod"), "noble")
    ours = "rolloutpolicies", "classrevisions", "clusterhistories"
    assert not [each for each in running.requests() if each.resource in ours]
    assert "Cannot record" not in running.logs
    for subject in [f"{api.namespace}/prod"], []:
        assert "is not installed" in fleet.cli("history", *subject).stderr
    assert "are not installed" in fleet.rollout("status").stderr
    api.install_crds([*history_crds(), *rollout.rollout_crds()])
    fleet.govern()
    assert fleet.pins() == {"prod": 1}
    fleet.release("plucky")
    [entry] = fleet.play_until(lambda: api.get("ClusterHistory", "prod")["spec"]["entries"])
    assert (entry["revisionNumber"], fleet.numbers()[entry["previousRevision"]]) == (2, 1)
    assert [(each["type"], each["name"]) for each in entry["causes"]] == [("Patch", "release")]
    assert 'jsonPatches[0].value: (unset) → "plucky"' in fleet.rollout("history", "--diff").stdout
