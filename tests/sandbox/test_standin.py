"""The stand-in provider: its rule as a table, and its Machines beside the real controller."""

import json
from datetime import UTC, datetime

import pytest

from api import keys
from api.objects import dig, labels_of, name_of
from reconciler.core.plan.conditions import find
from reconciler.sandbox import example
from reconciler.sandbox.clusters import tend_clusters
from reconciler.sandbox.rolling import Host, next_step
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("machines", "replicas", "on_delete", "delete", "create"),
    [
        pytest.param("", 3, False, "", 3, id="missing Machines are created at once"),
        pytest.param("new new", 2, False, "", 0, id="Machines that are up to date stay"),
        pytest.param("old old", 2, False, "", 1, id="a replacement begins with one more"),
        pytest.param("old old new-down", 2, False, "", 0, id="no old one goes until the new one runs"),
        pytest.param("old old new", 2, False, "old", 1, id="then one goes and the next comes"),
        pytest.param("old new new", 2, False, "old", 0, id="the last old one has no successor"),
        pytest.param("new new old-down", 2, False, "old-down", 0, id="an undo removes only the failed one"),
        pytest.param("new new-down", 1, False, "new-down", 0, id="scaling down takes one that is down first"),
        pytest.param("old new new-down", 0, False, "old new new-down", 0, id="scaling to zero takes all"),
        pytest.param("old old-down", 2, True, "", 0, id="OnDelete replaces nothing"),
        pytest.param("old", 2, True, "", 1, id="OnDelete fills a gap"),
    ],
)
def test_next_step(machines, replicas, on_delete, delete, create):
    hosts = [Host("new" in each, "down" not in each, str(age), each) for age, each in enumerate(machines.split())]
    assert next_step(hosts, replicas, on_delete=on_delete) == (delete.split(), create)


def test_machines_follow_their_cluster_as_the_plan_says(private_server, api, controller, topology, cli, user, tmp_path):
    api.create_all([*example.class_objects(), example.cluster()])
    controller()
    demo, kubeconfig = topology(), user().kubeconfig

    def machines():
        return {name_of(each): each for each in api.list("Machine")}

    def settled(running, failed=0, check=lambda _: True):
        def look():
            tend_clusters(private_server.api)
            found = machines()
            phases = sorted(dig(each, "status", "phase") for each in found.values())
            assert phases == ["Failed"] * failed + ["Running"] * running
            assert demo.condition()["status"] == "True"
            assert find(demo.cluster, "Available")["status"] == "True"
            return check(found) and found

        return eventually(look)

    def change(edit, running, check=lambda _: True):
        """Plans and makes an edit. Returns the plan's counts, and how many Machines went and came."""
        before, cluster = machines(), example.cluster()
        cluster["spec"]["topology"] = demo.cluster["spec"]["topology"] | edit
        (tmp_path / "cluster.json").write_text(json.dumps(cluster))
        flags = "-f", tmp_path / "cluster.json", "-n", api.namespace, "--kubeconfig", kubeconfig
        headline = cli("plan", *flags).stdout.splitlines()[0]
        demo.edit(**edit)
        after = settled(running, check=check)
        return headline.partition(": ")[2], len(before.keys() - after.keys()), len(after.keys() - before.keys())

    def workers(replicas, **fields):
        return {
            "workers": {"machineDeployments": [{"name": "general", "class": "worker", "replicas": replicas} | fields]}
        }

    first = settled(5)
    assert sum(keys.CONTROL_PLANE in labels_of(each) for each in first.values()) == 3
    assert demo["MachinePool/spot"]["status"]["availableReplicas"] == 1
    demo.edit(workers={"machinePools": None})
    eventually(lambda: "MachinePool/spot" not in demo)

    def is_upgraded(found):
        return {each["spec"]["version"] for each in found.values()} == {"v1.34.0"}

    assert change({"version": "v1.34.0"}, 5, is_upgraded) == ("5 machines replaced.", 5, 5)
    assert demo["ControlPlane"]["status"]["version"] == "v1.34.0"
    assert change(workers(3), 6) == ("1 machine created, none replaced.", 0, 1)
    assert change({"controlPlane": {"replicas": 1}}, 4) == ("2 machines deleted, none replaced.", 2, 0)

    def second_after_every_machine():
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        return all(each["metadata"]["creationTimestamp"] < now for each in machines().values()) and now

    old, restart = machines(), workers(3, rollout={"after": eventually(second_after_every_machine)})
    assert change(restart, 4, lambda found: len(found.keys() - old.keys()) == 3) == ("3 machines replaced.", 3, 3)

    demo.merge("Cluster", {"spec": {"paused": True}})
    api.delete("Machine", min(machines()))
    tend_clusters(private_server.api)
    assert len(machines()) == 3
    demo.merge("Cluster", {"spec": {"paused": False}})

    healthy = settled(4)
    demo.set_variables(image="noble-broken")
    stuck = settled(4, failed=2)
    assert healthy.keys() < stuck.keys()
    demo.set_variables(image="noble")
    settled(4, check=lambda found: not found.keys() & stuck.keys())
    eventually(lambda: len(api.list("MachineSet")) == 1)

    api.delete("Cluster", "demo")
    eventually(lambda: tend_clusters(private_server.api) or not (machines() or api.list("MachineSet")))
