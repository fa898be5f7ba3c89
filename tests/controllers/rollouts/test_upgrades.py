"""Policies that pace edits to Clusters, on a real API server."""

import json
import time

from api import keys, rollout
from api.objects import annotations_of, name_of, put
from reconciler.core.rollout.calendar import format_time
from tests.support import example
from tests.support.admission import refusal
from tests.support.fleet import BAD, GOOD, QUICK, cluster, policy
from tests.support.waiting import eventually

OLD, NEW = "v1.33.0", "v1.34.0"
PACES = {"paces": ["Class", "Cluster"], "quietPeriod": "0s"}
ALWAYS = {"schedule": "* * * * *", "duration": "1h"}


def wave(name, **fields):
    return {"name": name, "selector": {"matchLabels": {"stage": name}}, **fields}


def in_half_a_day():
    """Returns a window, and when it opens."""
    opens = (time.time() // 3600 + 12) * 3600
    return {"schedule": f"0 {time.gmtime(opens).tm_hour} * * *", "duration": "1h"}, format_time(opens)


def test_a_version_bump_goes_through_three_waves_with_a_window_and_an_approval(api, hooks, controller, fleet, topology):
    running = controller(QUICK, *hooks.flags)
    hooks.register()
    fleet.create("dev", "staging", "prod1", "prod2")
    (window, opens), names = in_half_a_day(), {"policy_namespace": api.namespace, "policy": "fleet", "wave": "prod"}
    waves = [wave("dev"), wave("staging"), wave("prod", approval="Manual", windows=[window])]
    fleet.govern(**PACES | {"quietPeriod": "1h"}, waves=waves, maxConcurrent=2)

    # The sync reaches staging first. A version that nothing has taken can be changed again, or taken back.
    fleet.bump("v1.34.1", "staging")
    topology("staging").wait_for("ChangesHeld", "waits for this Cluster's turn")
    fleet.play_until(lambda: fleet.state() == "Settling")
    assert "skip a minor" in refusal(lambda: fleet.bump("v1.35.0", "staging"))
    fleet.bump(OLD, "staging")
    fleet.play_until(lambda: fleet.state() == "Complete")
    fleet.bump(NEW, "prod1", "prod2", "staging", "dev")
    fleet.play_until(lambda: fleet.running()["dev"][0] == NEW, stuck=["dev"])
    assert "cannot be decreased" in refusal(lambda: fleet.bump(OLD, "dev"))
    api.merge("RolloutPolicy", "fleet", {"spec": {"quietPeriod": "0s"}})

    # A Cluster that waits is scaled and labelled, and its control plane may remediate.
    worker = {"name": "general", "class": "worker", "replicas": 5, "metadata": {"labels": {"team": "a"}}}
    topology("prod1").edit(workers={"machineDeployments": [worker]})
    eventually(lambda: topology("prod1")["MachineDeployment/general"]["spec"]["replicas"] == 5)
    assert annotations_of(topology("prod1").cluster)[keys.UPGRADE_STEP] == OLD
    running.settle()
    assert {name for name, versions in fleet.running().items() if NEW in versions} == {"dev"}

    fleet.play_until(lambda: fleet.state() == "AwaitingApproval")
    assert fleet.running() == dict.fromkeys(["dev", "staging"], (NEW, NEW)) | dict.fromkeys(
        ["prod1", "prod2"], (OLD, OLD)
    )
    assert running.metric("topologist_rollout_awaiting_approval", **names) == 2
    waits = f"--wave prod`); its maintenance window must open; it starts no earlier than {opens}"
    status = fleet.rollout("status", "--watch=false").stdout
    assert "prod2: Waiting: in wave prod, for its own edit (version): it needs an approval" in status
    assert waits in status
    assert waits in fleet.cli("explain", f"{api.namespace}/prod1").stdout

    approved = fleet.cli("rollout", "approve", f"{api.namespace}/example", "--wave=prod")
    assert f'spec.version: "{OLD}" → "{NEW}"' in approved.stdout, approved.stderr
    fleet.play_until(lambda: fleet.state() == "OutsideWindow")
    [approval] = fleet.policy()["status"]["approvals"]
    assert f"Wave prod was approved by {approval['by']} at {approval['at']}" in approved.stdout

    # Any further edit to what was approved needs a new approval. A sync of the policy, or scaling, does not.
    topology("prod2").set_variables(image="unseen")
    topology("prod1").edit(controlPlane={"replicas": 5})
    waves[2]["windows"] = [ALWAYS]
    freeze = {"start": "2020-01-01", "end": format_time(time.time() + 2)}
    synced = policy(**PACES, waves=waves, maxConcurrent=2, freezes=[freeze])
    api.apply(synced, manager="gitops")
    fleet.play_until(lambda: fleet.running()["prod1"][0] == NEW, stuck=["prod1"])
    assert annotations_of(topology("prod1").cluster)[rollout.PROGRESS] >= f"Rolling since {freeze['end']}"

    # The window closes while the control plane upgrades. The workers wait, and the slot is given back.
    waves[2]["windows"] = [window]
    api.merge("RolloutPolicy", "fleet", {"spec": {"waves": waves}})
    topology("prod1").wait_for("ChangesHeld", "window has closed")
    fleet.play_until(lambda: fleet.policy()["status"]["rolling"] == 0)
    running.settle()
    assert (fleet.running()["prod1"], fleet.running()["prod2"]) == ((NEW, OLD), (OLD, OLD))

    api.merge("ClusterClass", "example", {"metadata": {"annotations": {keys.BRAKE: ""}}})
    promoted = fleet.cli("rollout", "promote", f"{api.namespace}/prod2")
    assert f"until annotation {keys.BRAKE} is removed" in promoted.stdout
    assert keys.BRAKE not in approved.stdout
    api.merge("ClusterClass", "example", {"metadata": {"annotations": {keys.BRAKE: None}}})
    assert f"Cluster {api.namespace}/prod2 was promoted by" in promoted.stdout, promoted.stderr
    fleet.play_until(lambda: fleet.running()["prod2"] == (NEW, NEW) and fleet.images()["prod2"] == "unseen")
    api.merge("Cluster", "prod1", {"metadata": {"annotations": {rollout.WINDOWS: json.dumps([ALWAYS])}}})
    fleet.play_until(lambda: fleet.state() == "Complete")
    assert set(fleet.running().values()) == {(NEW, NEW)}
    api.merge("ExampleMachineTemplate", "worker", {"metadata": {"annotations": {keys.LAST_APPLIED: "{}"}}})
    assert fleet.rollout("status", "--timeout=10s").returncode == 0
    history = fleet.rollout("history").stdout
    assert "Wave prod was approved by" in history
    assert "was promoted by" in history
    assert "bad hour" in refusal(
        lambda: api.merge(
            "Cluster", "dev", {"metadata": {"annotations": {rollout.WINDOWS: "[{schedule: 0 24 * * *, duration: 1h}]"}}}
        )
    )


def test_a_failed_canary_halts_the_rest_whatever_is_done_to_it(api, controller, fleet, topology):
    def stays_halted():
        eventually(lambda: fleet.policy()["status"].get("failures"))
        running.settle()
        assert "canary: missed the progress deadline" in fleet.halt()
        assert fleet.images()["prod"] == GOOD

    running = controller(QUICK)
    fleet.create("canary", "prod")
    fleet.govern(**PACES, progressDeadline="1s", maxConcurrent=2, paused=True)
    for name in fleet.names:
        topology(name).set_variables(image=BAD)
    api.merge("RolloutPolicy", "fleet", {"spec": {"paused": None}})
    fleet.play_until(lambda: fleet.halt() and fleet.images()["canary"] == BAD)
    api.merge("Cluster", "canary", {"spec": {"paused": True}})
    stays_halted()
    api.merge("Cluster", "canary", {"spec": {"paused": None}})
    topology("canary").set_variables(image=GOOD)
    fleet.play_until(lambda: fleet.images()["canary"] == GOOD and not fleet.policy()["status"].get("active"))
    stays_halted()
    api.delete("Cluster", "canary")
    eventually(lambda: fleet.policy()["status"]["clusters"] == 1)
    stays_halted()
    assert "was set aside by" in fleet.rollout("resume", "--without=canary").stdout
    eventually(lambda: fleet.images()["prod"] == BAD)


def test_an_edit_and_a_revision_go_out_as_one_and_stay_held_without_a_controller_or_a_policy(
    api, controller, fleet, topology
):
    def templates():
        return {name_of(each) for each in api.list("ExampleMachineTemplate") if "general" in name_of(each)}

    running = controller(QUICK)
    fleet.create("prod")
    fleet.govern(**PACES, paused=True)
    running.kill()
    before, synced = templates(), cluster("prod")
    synced["spec"]["topology"]["workers"]["machineDeployments"][0]["failureDomain"] = "b"
    api.apply(synced, manager="gitops")
    assert (
        fleet.rollout("status", "--watch=false").stdout.splitlines()[-1].startswith("Waiting: the controller has not")
    )

    api.delete("RolloutPolicy", "fleet")
    running = controller(QUICK)
    topology("prod").wait_for("ChangesHeld", "failureDomain")
    eventually(lambda: [each for each in api.list("Event") if each["reason"] == "ChangeHeld"])
    fleet.release("new")
    api.create(policy(**PACES))
    generation = topology("prod")["MachineDeployment/general"]["metadata"]["generation"]
    fleet.play_until(lambda: fleet.has(2))
    worker = topology("prod")["MachineDeployment/general"]
    assert (worker["spec"]["template"]["spec"]["failureDomain"], fleet.images()["prod"]) == ("b", "new")
    assert (worker["metadata"]["generation"], len(templates() - before)) == (generation + 1, 1)

    api.merge("RolloutPolicy", "fleet", {"spec": {"paused": True}})
    topology("prod").edit(workers=None)
    topology("prod").wait_for("ChangesHeld", "deleting MachineDeployment/general")
    fleet.play_until(lambda: fleet.state() == "Paused")
    running.settle()
    assert api.list("MachineDeployment")
    api.merge("RolloutPolicy", "fleet", {"spec": {"paused": None}})
    eventually(lambda: not api.list("MachineDeployment"))
    fleet.play_until(lambda: fleet.state() == "Complete")

    # Without Cluster in `paces`, an upgrade goes ahead, and the status says so.
    api.merge("RolloutPolicy", "fleet", {"spec": {"paces": None}})
    eventually(lambda: rollout.RELEASED not in annotations_of(topology("prod").cluster))
    fleet.bump(NEW, "prod")
    eventually(lambda: fleet.policy()["status"]["unpaced"] == f"Cluster {api.namespace}/prod: upgrading")


def test_clusters_that_a_policy_takes_on_are_held_while_it_is_unknown_what_they_run(api, controller, fleet):
    running = controller(QUICK)
    fleet.create("canary", "prod")
    fleet.build()
    running.kill()
    before = fleet.versions("canary", "prod")
    template = next(each for each in example.templates() if each["kind"] == "ExampleMachineTemplate")
    api.delete(template["kind"], name_of(template))
    running = controller(QUICK)
    api.create(policy(soak="1h"))
    eventually(lambda: fleet.state() == "Held")
    template["spec"]["template"]["spec"]["size"] = "huge"
    api.create(template)
    fleet.play_until(lambda: fleet.state() == "Soaking")
    running.settle()
    assert fleet.versions("prod").items() <= before.items()
    assert not fleet.versions("canary").items() <= before.items()

    # The canary was down for its whole soak, while no controller ran.
    running.kill()
    api.merge(
        "Cluster", "canary", {"metadata": {"annotations": {rollout.PROGRESS: "Soaking since 2026-01-01T00:00:00Z"}}}
    )
    fleet.set_available("canary", "True", since=(recovered := format_time(time.time() + 1)))
    running = controller(QUICK)
    eventually(lambda: annotations_of(api.get("Cluster", "canary"))[rollout.PROGRESS] == f"Soaking since {recovered}")
    running.settle()
    assert fleet.versions("prod").items() <= before.items()


def test_a_pin_that_outlived_its_policy_does_not_let_an_edit_past_the_next_policy(api, controller, fleet):
    running = controller(QUICK)
    fleet.create("canary", "prod1", "prod2")
    fleet.govern()
    api.merge("Cluster", "prod2", {"spec": {"paused": True}})
    api.create(put(cluster("prod3"), ("spec", "paused"), True))
    api.delete("RolloutPolicy", "fleet")
    eventually(lambda: fleet.pins() == {"canary": None, "prod1": None, "prod2": 1, "prod3": None})
    api.create(policy(soak="1h"))
    fleet.release("new")
    fleet.play_until(lambda: fleet.state() == "Soaking")
    running.settle()
    assert fleet.images() == {"canary": "new", "prod1": GOOD, "prod2": GOOD}
    api.merge("Cluster", "prod3", {"spec": {"paused": None}})
    eventually(lambda: fleet.images()["prod3"] == GOOD)
