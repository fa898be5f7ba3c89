"""A restore of etcd, or of one Cluster's objects, replaces no machine and makes no second worker."""

import math
import shutil

import pytest

from api import keys
from api.objects import without
from reconciler.core.plan import restores
from reconciler.sources.settings import Settings
from tests.controllers.faults.helpers import WORKER, created, in_process, machine_spec, passes
from tests.support import example
from tests.support.waiting import eventually

SIZE = "/spec/template/spec/size"


def size(demo):
    return machine_spec(demo[f"{WORKER}/infrastructure"])["size"]


def relists(running, **labels):
    return running.metric("topologist_relists_total", **labels)


def test_a_restored_etcd_causes_no_write(private_server, api, proxy, controller, topology, tmp_path):
    api.create_all([*example.class_objects(), example.cluster()])
    running, demo = controller("--template-quiet-period=1s", proxy=proxy), topology()
    demo.report_control_plane()
    demo.reconciled()
    running.settle()
    assert not relists(running)
    shutil.copytree(private_server.folder / "etcd", tmp_path / "snapshot")  # Nothing of ours is being written.
    names = demo.names()
    api.set("ExampleMachineTemplate", "worker", SIZE, "lost")
    eventually(lambda: size(demo) == "lost")
    running.settle()

    # The class's template is the last to be listed, so that every other cache has the restored state before it.
    late = proxy.fail(503, times=math.inf, verb="list", resource="examplemachinetemplates")
    private_server.close()
    shutil.rmtree(private_server.folder / "etcd")
    shutil.copytree(tmp_path / "snapshot", private_server.folder / "etcd")
    proxy.requests.clear()
    before = passes(running)
    private_server.start()
    eventually(lambda: proxy.seen(verb="list", resource="machinedeployments", status=200))
    late.clear()
    eventually(lambda: passes(running) > before)
    running.settle()
    assert (proxy.writes(), demo.names(), size(demo)) == ([], names, "large")


def test_one_lost_watch_has_every_kind_listed_before_the_next_plan(api, proxy, controller, topology):
    """A watch on a server that has gone can stay silent, while another has already found the new server."""
    api.create_all([*example.class_objects(), example.cluster()])
    running, demo = controller("--template-quiet-period=0s", proxy=proxy), topology()
    demo.reconciled()
    running.settle()
    proxy.requests.clear()
    for resource in "examplemachinetemplates", "clusters":
        proxy.silence(resource)
    api.set("ExampleMachineTemplate", "worker", SIZE, "medium")
    demo.set_variables(image="noble")
    proxy.expire("clusterclasses")
    demo.reconciled()
    running.settle()
    assert (size(demo), created(proxy)["examplemachinetemplates"]) == ("medium", 2)
    assert relists(running, reason="lost_watch") == 1

    proxy.drop_connections()  # Each watch could be resumed, but the server behind them may be another.
    eventually(lambda: relists(running, reason="broken_watch"))
    api.set("ExampleMachineTemplate", "worker", SIZE, "small")
    eventually(lambda: size(demo) == "small")


def test_a_kind_that_cannot_be_listed_again_stops_only_its_clusters(api, proxy, topology, monkeypatch):
    monkeypatch.setattr("reconciler.kube.relists.PATIENCE", 0)
    api.create_all([*example.class_objects(), example.cluster(), example.cluster("pooled", pools=["spot"])])
    demo, pooled = topology(), topology("pooled")
    with in_process(proxy.kubeconfig, Settings(namespaces=(api.namespace,))):
        demo.reconciled()
        pooled.reconciled()
        broken = proxy.fail(503, times=math.inf, verb="list", resource="machinepools")
        proxy.expire("machinepools")
        pooled.wait_for("ReconcileFailed", "cannot read MachinePool")
        demo.edit(controlPlane={"replicas": 5})
        eventually(lambda: demo["ControlPlane"]["spec"]["replicas"] == 5)
        broken.clear()
        pooled.reconciled()


@pytest.fixture
def restore(api, server, topology):
    """Restores objects of the Cluster `demo` into the test's namespace, from a backup that was taken in another."""
    source = api.new_namespace()
    api.create_all([*example.class_objects(source), example.cluster(namespace=source), *example.class_objects()])
    with in_process(server.kubeconfig, Settings(namespaces=(source,))):
        topology("demo", source).reconciled()
    backup = topology("demo", source).objects()

    def create(*roles):
        for obj in (backup[role] for role in roles or backup.keys() - {WORKER}):
            kept = {key: obj["metadata"][key] for key in ("name", "labels", "annotations") if key in obj["metadata"]}
            api.create({**without(obj, ("status",)), "metadata": kept}, manager="restore")
        return backup[WORKER]["metadata"]["name"]

    return create


def test_a_worker_that_is_restored_last_is_waited_for(api, proxy, topology, restore):
    demo = topology()
    with in_process(proxy.kubeconfig, Settings(namespaces=(api.namespace,))):
        name = restore()
        demo.report_control_plane()
        demo.wait_for("ChangesHeld", "templates seem to have been restored")
        restore(WORKER)
        demo.reconciled()
    assert (demo.names()[WORKER], created(proxy)["machinedeployments"]) == (name, 0)
    assert not created(proxy)["examplemachinetemplates"]


def test_a_worker_that_is_never_restored_is_created_in_the_end(api, proxy, topology, restore, monkeypatch):
    monkeypatch.setattr(restores, "WAIT_SECONDS", 3)
    demo = topology()
    restore()
    demo.report_control_plane()
    with in_process(proxy.kubeconfig, Settings(namespaces=(api.namespace,))):
        eventually(lambda: WORKER in demo)
        demo.reconciled()
    assert len(api.list("MachineDeployment", selector=keys.OWNED)) == 1


def test_a_creation_that_we_were_killed_in_does_not_wait(api, proxy, topology, monkeypatch):
    monkeypatch.setattr(restores, "WAIT_SECONDS", 3600)
    api.create_all([*example.class_objects(), example.cluster()])
    demo, settings = topology(), Settings(namespaces=(api.namespace,))
    cut_short = proxy.fail(503, times=math.inf, is_write=True, resource="machinedeployments")
    with in_process(proxy.kubeconfig, settings):
        eventually(lambda: cut_short.hits)
    cut_short.clear()
    demo.report_control_plane()
    with in_process(proxy.kubeconfig, settings):
        eventually(lambda: WORKER in demo)
    assert created(proxy)["exampleconfigtemplates"] == 1
