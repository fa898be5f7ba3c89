"""The ClusterClass webhook through the API server, and its warnings as kubectl prints them."""

import json
import threading

import pytest

from api import rollout
from reconciler.webhooks.impact import SHARE_DRY_RUNS_ABOVE
from tests.support import example
from tests.support.admission import kubectl, refusal
from tests.support.waiting import eventually
from tests.support.webhook import Deny

WORKER = "/spec/workers/machineDeployments/0"
ROLL = {"op": "add", "path": f"{WORKER}/infrastructure/templateRef/name", "value": "control-plane"}


@pytest.fixture
def edit(server, api):
    """The warnings for a JSON patch on the class, tried as a dry run."""

    def run(*operations):
        patch = json.dumps(operations)
        result = kubectl(
            server, api, "patch", "clusterclass", "example", "--dry-run=server", "--type=json", "-p", patch
        )
        assert result.returncode == 0, result.stderr
        return [line.replace(f"{api.namespace}/", "") for line in result.stderr.splitlines()]

    return run


def test_an_edit_is_refused_or_warned_of_by_what_it_does_to_its_clusters(api, admitted, topology, edit):
    api.create_all(
        [
            example.cluster("a", variables={"region": "south"}),
            example.cluster("b"),
            example.cluster("c", deployments=()),
        ]
    )
    for name in "abc":
        topology(name).report_control_plane()
        topology(name).reconciled()
    admitted.settle()
    written = len(admitted.writes())

    assert edit({"op": "add", "path": f"{WORKER}/metadata/labels/team", "value": "blue"}) == []
    assert edit(ROLL) == ["Warning: this edit would roll 2 of 3 Clusters, replacing 4 machine(s): Clusters a, b"]
    narrowed = {"op": "add", "path": "/spec/variables/1/schema/openAPIV3Schema/enum", "value": ["north"]}
    broken, rolled, fault = edit(ROLL, narrowed)
    assert broken == "Warning: this edit would break 1 of 3 Clusters: Cluster a"
    assert rolled == "Warning: this edit would roll 1 of 3 Clusters, replacing 2 machine(s): Cluster b"
    assert "variable region" in fault
    assert "south" not in fault
    broken, fault = edit({**ROLL, "value": "absent"})
    assert "would break 3 of 3" in broken
    assert "ExampleMachineTemplate absent not found" in fault
    assert len(admitted.writes()) == written

    policy = {"apiVersion": rollout.API_VERSION, "kind": "RolloutPolicy", "spec": {"classes": ["example"]}}
    api.create({**policy, "metadata": {"name": "fleet"}})
    eventually(lambda: all(topology(name).cluster["metadata"]["annotations"][rollout.PIN] for name in "abc"))
    admitted.settle()
    assert edit(ROLL)[1].startswith("Warning: 2 of these are pinned to a revision")

    api.merge("Cluster", "b", {"spec": {"paused": True}})
    admitted.settle()
    assert "would be held in 1 of 3 Clusters, until a pause" in edit(ROLL)[1]

    message = refusal(lambda: api.set("ClusterClass", "example", f"{WORKER}/class", "renamed"))
    assert "spec.workers.machineDeployments: class worker cannot be removed, since it is used by Clusters" in message
    message = refusal(lambda: api.set("ClusterClass", "example", f"{WORKER}/naming", {"template": "{{ .nope }}"}))
    assert "spec.workers.machineDeployments[worker].naming.template: " in message
    assert f"used by Clusters {api.namespace}/a, " in refusal(lambda: api.delete("ClusterClass", "example"), 403)
    for name in "abc":
        api.delete("Cluster", name)
    api.delete("ClusterClass", "example")
    assert not api.find("ClusterClass", "example")


def test_a_large_fleet_shares_its_dry_runs(api, admitted, topology, webhook, edit):
    def guard(deployment):
        if "team" in deployment["metadata"]["labels"]:
            raise Deny("no team here")

    count = SHARE_DRY_RUNS_ABOVE + 1
    api.create_all(example.cluster(f"c{number}", pools=()) for number in range(count))
    for number in range(count):
        topology(f"c{number}").reconciled()
    admitted.settle()
    hook = webhook(guard, "machinedeployments")
    calls = len(hook.requests)

    broken, fault = edit({"op": "add", "path": f"{WORKER}/metadata/labels/team", "value": "blue"})
    assert f"would break {count} of {count} Clusters" in broken
    assert "no team here" in fault
    assert len(hook.requests) == calls + 1
    (rolled,) = edit(ROLL)
    assert f"would roll {count} of {count} Clusters, replacing {2 * count} machine(s)" in rolled


def test_a_simulation_that_runs_out_of_time_says_so_and_lets_the_edit_through(api, admitted, topology, webhook, edit):
    api.create(example.cluster())
    topology().report_control_plane()
    topology().reconciled()
    released = threading.Event()
    webhook(lambda _: released.wait(30), "examplemachinetemplates")
    try:
        [warning] = edit(ROLL)
    finally:
        released.set()
    assert "only 0 of 1 Clusters were checked" in warning
    assert "the budget of 3 seconds ran out" in warning


def test_a_simulation_that_runs_out_of_time_still_says_what_was_not_confirmed(api, admitted, topology, webhook, edit):
    class Conflict(Deny):
        code = 409

    def guard(deployment):
        if deployment["spec"]["clusterName"] == "slow":
            released.wait(30)
        raise Conflict("try again")

    slow, released = example.cluster("slow", pools=()), threading.Event()
    slow["spec"]["topology"]["workers"]["machineDeployments"][0]["metadata"] = {"labels": {"tier": "own"}}
    clusters = [slow, *(example.cluster(f"c{number}", pools=()) for number in range(SHARE_DRY_RUNS_ABOVE))]
    api.create_all(clusters)
    for each in clusters:
        topology(each["metadata"]["name"]).reconciled()
    admitted.settle()
    webhook(guard, "machinedeployments")
    try:
        unconfirmed, partial = edit({"op": "add", "path": f"{WORKER}/metadata/labels", "value": {"team": "blue"}})
    finally:
        released.set()
    assert "not confirmed by the API server: a MachineDeployment" in unconfirmed
    assert "the budget of 3 seconds ran out" in partial
