"""Upgrades and the brake, on the real API server."""

import base64

from api import keys
from api.objects import annotations_of, dig, labels_of, name_of
from reconciler.sandbox.users import EVERYTHING
from tests.support import example
from tests.support.waiting import eventually

OLD, NEW = example.VERSION, "v1.34.0"
A, B, POOL = "MachineDeployment/a", "MachineDeployment/b", "MachinePool/spot"


def versions(demo, *roles):
    objects = demo.objects()
    return [
        dig(objects[role], "spec", "version") or objects[role]["spec"]["template"]["spec"]["version"] for role in roles
    ]


def test_the_control_plane_goes_first_and_held_changes_share_the_rollout(api, start):
    running, demo = start(deployments=["a", "b"])
    for worker in "ab":
        demo.add_machine(worker)
    running.settle()
    demo.edit(version=NEW, variables=[{"name": "image", "value": "noble"}])
    demo.wait_for("ClusterUpgrading", "ExampleControlPlane upgrading to version v1.34.0")
    assert versions(demo, "ControlPlane", A, B) == [NEW, OLD, OLD]
    assert annotations_of(demo.cluster)[keys.UPGRADE_STEP] == NEW
    assert demo.cluster["status"]["workers"]["upgradePlan"] == [{"version": NEW}]

    demo.report_control_plane()
    demo.wait_for("ClusterUpgrading", f"{demo.names()[A]} upgrading")
    running.settle()
    assert versions(demo, A, B) == [NEW, OLD]
    assert demo[f"{B}/infrastructure"]["spec"]["template"]["spec"]["image"] == "ubuntu-22.04"

    demo.roll_machines("a")
    eventually(lambda: versions(demo, B) == [NEW])
    demo.roll_machines("b")
    demo.reconciled()
    assert demo[B]["metadata"]["generation"] == 2
    assert keys.UPGRADE_STEP not in annotations_of(demo.cluster)

    for version, cause in (OLD, "downgraded"), ("v1.36.0", "skips"):
        demo.edit(version=version)
        demo.wait_for("ReconcileFailed", cause)
    assert versions(demo, "ControlPlane", A, B) == [NEW] * 3


def test_a_chained_upgrade_waits_at_a_held_worker(start):
    objects, listed = example.class_objects(), [f"v1.{minor}.0" for minor in range(33, 38)]
    objects[-1]["spec"]["kubernetesVersions"] = listed
    held = {"name": "a", "metadata": {"annotations": {keys.HOLD_UPGRADE_SEQUENCE: ""}}}
    _, demo = start(objects=objects, deployments=[held, "b"])
    demo.edit(version=listed[-1])
    for step in listed[1:4]:
        eventually(lambda step=step: versions(demo, "ControlPlane") == [step])
        demo.report_control_plane()
    demo.wait_for("MachineDeploymentsUpgradeDeferred")
    assert versions(demo, "ControlPlane", A, B) == [listed[3], OLD, OLD]
    demo.edit(workers={"machineDeployments": [{"name": name, "class": "worker"} for name in "ab"]})
    eventually(lambda: versions(demo, "ControlPlane", A, B) == [listed[4], listed[3], listed[3]])
    demo.report_control_plane()
    demo.reconciled()
    assert versions(demo, A, B) == [listed[4]] * 2


def test_a_pool_is_followed_by_its_status_or_else_by_its_nodes(api, start, user):
    _, demo = start(deployments=["a"], pools=["spot"])
    node, pool = f"node-{api.namespace}", demo.names()[POOL]
    api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}})
    api.status("Node", node, {"nodeInfo": {"kubeletVersion": OLD}})
    api.status("MachinePool", pool, {"nodeRefs": [{"name": node}]})

    def give_kubeconfig(text):
        data = {"value": base64.b64encode(text.encode()).decode()}
        api.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "demo-kubeconfig"}, "data": data})

    # With no way to its Nodes, the upgrade waits and scaling does not.
    demo.edit(version=NEW, controlPlane={"replicas": 5})
    demo.wait_for("ClusterUpgrading", f"cannot tell whether {POOL} has finished")
    assert (demo["ControlPlane"]["spec"]["replicas"], versions(demo, "ControlPlane")) == (5, [OLD])

    kubeconfig = user(EVERYTHING).kubeconfig.read_text()
    give_kubeconfig(kubeconfig.replace('"token"', '"tokenFile"').replace("token:", "tokenFile:"))
    demo.edit(controlPlane={"replicas": 3})
    demo.wait_for("ClusterUpgrading", "tokenFile")

    give_kubeconfig(kubeconfig)
    demo.edit(controlPlane={"replicas": 1})
    eventually(lambda: versions(demo, "ControlPlane") == [NEW])
    demo.report_control_plane()
    eventually(lambda: versions(demo, POOL) == [NEW])
    demo.wait_for("ClusterUpgrading", f"MachinePool {pool} upgrading")

    api.delete("Secret", "demo-kubeconfig")
    api.status("MachinePool", pool, {"versions": [{"version": NEW, "replicas": 1}]})
    demo.reconciled()


def test_the_brake_holds_what_costs_machines_and_lets_the_rest_through(api, start):
    running, demo = start(deployments=["a", "b"], pools=["spot"])
    before = demo.names()
    api.merge("ClusterClass", "example", {"metadata": {"annotations": {keys.BRAKE: ""}}})
    running.settle()
    worker = {"name": "a", "class": "worker", "replicas": 9, "failureDomain": "z", "metadata": {"labels": {"new": "1"}}}
    demo.edit(version=NEW, workers={"machineDeployments": [worker]}, variables=[{"name": "image", "value": "noble"}])
    message = demo.wait_for("ChangesHeld")["message"]
    running.settle()
    for held in (
        f"deleting {B}",
        f"{A}/infrastructure (spec.template.spec.image)",
        "ControlPlane (spec.version)",
        "failureDomain",
    ):
        assert held in message
    assert demo.names() == before
    assert versions(demo, "ControlPlane", A, POOL) == [OLD] * 3
    assert (demo[A]["spec"]["replicas"], labels_of(demo[A])["new"]) == (9, "1")
    assert "failureDomain" not in demo[A]["spec"]["template"]["spec"]
    assert demo[f"{POOL}/infrastructure"]["spec"]["image"] == "ubuntu-22.04"

    moved = {"metadata": {"annotations": {keys.BRAKE: "incident"}}}
    api.merge("Cluster", "demo", moved)
    running.settle()
    api.merge("ClusterClass", "example", {"metadata": {"annotations": None}})
    running.settle()
    assert demo.names() == before

    api.merge("Cluster", "demo", {"metadata": {"annotations": {keys.BRAKE: None}}})
    eventually(lambda: versions(demo, "ControlPlane") == [NEW])
    demo.report_control_plane()
    demo.reconciled()
    assert demo[A]["spec"]["template"]["spec"]["failureDomain"] == "z"
    eventually(lambda: [name_of(each) for each in api.list("MachineDeployment")] == [before[A]])
