"""A start that finds a Cluster edited sees to it before it lists the rest of the fleet."""

import math
import os
import signal
import threading

import pytest

from api import keys
from reconciler.controllers.head_start import choose
from tests.controllers.faults.helpers import WORKER, machine_spec
from tests.support import example
from tests.support.admission import Admission
from tests.support.extension import Extension
from tests.support.extension_setup import GATE, discovery
from tests.support.switch import GATE_ON, core_deployment
from tests.support.waiting import eventually


@pytest.fixture
def fleet(api, controller, topology):
    """Four settled Clusters, each in a namespace of its own, and no controller."""
    homes = [api.new_namespace() for _ in range(4)]
    api.create_all(example.class_objects())
    api.create_all(example.cluster(namespace=home, class_namespace=api.namespace) for home in homes)
    running, demos = controller(all_namespaces=True), [topology(namespace=home) for home in homes]
    for demo in demos:
        demo.reconciled()
    running.settle()
    running.kill()
    return demos


def scale(demo, replicas):
    demo.edit(workers={"machineDeployments": [{"name": "general", "class": "worker", "replicas": replicas}]})


def is_fleet_wide(seen):
    return seen.verb == "list" and seen.resource == "machinedeployments" and not seen.namespace


def written(proxy):
    return [(write.namespace, write.resource) for write in proxy.writes()]


def test_the_edit_is_written_before_the_fleet_is_listed_and_nothing_else_is(proxy, controller, fleet):
    edited = fleet[-1]
    scale(edited, 7)
    controller(all_namespaces=True, proxy=proxy).settle()
    assert edited[WORKER]["spec"]["replicas"] == 7
    assert written(proxy) == [(edited.namespace, "machinedeployments"), (edited.namespace, "clusters")]
    assert proxy.writes()[-1].time < proxy.seen(when=is_fleet_wide)[0].time
    assert not proxy.seen(dry_run=True)


def test_it_rotates_once_and_a_class_edit_still_reaches_the_rest(api, proxy, controller, fleet):
    edited = fleet[0]
    edited.set_variables(image="noble")
    api.set("ClusterClass", "example", "/spec/workers/machineDeployments/0/metadata/labels/tier", "gold")
    running = controller(*(f"--namespace={demo.namespace}" for demo in fleet), proxy=proxy)
    eventually(lambda: all(demo[WORKER]["metadata"]["labels"]["tier"] == "gold" for demo in fleet))
    running.settle()
    assert machine_spec(edited[f"{WORKER}/infrastructure"])["image"] == "noble"
    created = proxy.seen(status=201, is_write=True)
    assert [write.namespace for write in created] == [edited.namespace] * 2
    assert created[-1].time < proxy.seen(verb="watch", resource="machinedeployments")[0].time


def test_sigterm_lets_its_pass_finish(proxy, controller, fleet):
    fleet[0].set_variables(image="noble")
    proxy.after_write(1, lambda: os.kill(running.pid, signal.SIGTERM))
    running = controller(all_namespaces=True, proxy=proxy, ready=False)
    assert running.wait() == 0
    fleet[0].reconciled()


def test_it_does_not_outrun_the_discovery_of_a_new_hook(api, server, controller, fleet):
    with Extension(server.authority, "vendor") as extension:
        api.create(extension.config())
        fleet[0].report_control_plane()
        running = controller(GATE, all_namespaces=True)
        discovery(api)
        running.kill()
        extension.serve("BeforeClusterUpgrade", lambda request: {"retryAfterSeconds": 900})
        fleet[0].edit(version="v1.34.0")
        controller(GATE, all_namespaces=True)
        fleet[0].wait_for("ClusterUpgrading", "BeforeClusterUpgrade")
        assert fleet[0]["ControlPlane"]["spec"]["version"] == example.VERSION


def test_no_write_comes_before_our_own_webhooks_can_answer(api, server, proxy, controller, fleet, tmp_path):
    scale(fleet[0], 7)
    controller(*Admission(server, api, tmp_path).flags, all_namespaces=True, proxy=proxy)
    fleet[0].reconciled()
    assert proxy.seen(when=is_fleet_wide)[0].time < proxy.writes()[0].time


def test_a_failed_list_fails_no_cluster(proxy, controller, fleet):
    edited = fleet[0]
    scale(edited, 7)
    fault = proxy.fail(403, verb="list", resource="machinedeployments", namespace=edited.namespace, times=math.inf)
    controller(all_namespaces=True, proxy=proxy).settle()
    assert fault.hits
    assert written(proxy) == [(edited.namespace, "machinedeployments"), (edited.namespace, "clusters")]
    edited.reconciled()


def test_a_write_that_hangs_holds_up_no_other_cluster(api, proxy, controller, fleet):
    edited, answered = fleet[0], threading.Event()
    edited.set_variables(image="noble")
    api.set("ClusterClass", "example", "/spec/workers/machineDeployments/0/metadata/labels/tier", "gold")
    proxy.after(answered.wait, is_write=True, namespace=edited.namespace)
    try:
        running = controller(all_namespaces=True, proxy=proxy)
        eventually(lambda: all(demo[WORKER]["metadata"]["labels"]["tier"] == "gold" for demo in fleet))
    finally:
        answered.set()
    edited.reconciled()
    running.settle()
    assert len(proxy.seen(status=201, is_write=True)) == 2


def test_upstream_on_another_clusters_worker_stops_it_too(api, proxy, controller, fleet):
    scale(fleet[0], 7)
    fleet[1].merge(WORKER, {"metadata": {"labels": {keys.WATCH_FILTER: "theirs"}}})
    api.create(core_deployment(GATE_ON, "--watch-filter=theirs"))
    running = controller(f"--core-namespace={api.namespace}", all_namespaces=True, proxy=proxy)
    running.settle()
    assert (running.metric("topologist_upstream_active"), written(proxy)) == (1, [])


def stored(namespace, observed):
    cluster = example.cluster(namespace=namespace)
    cluster["metadata"]["generation"] = 2
    conditions = [{"type": "TopologyReconciled", "observedGeneration": observed}] if observed else []
    return {**cluster, "status": {"conditions": conditions}}


@pytest.mark.parametrize(
    ("namespaces", "observed", "chosen"),
    [
        pytest.param("abcd", [2, 1, 2, 2], "b", id="edited"),
        pytest.param("abcd", [None, 2, 2, 2], "", id="new"),
        pytest.param("aabc", [1, 2, 1, 2], "b", id="a namespace that is much of the fleet"),
        pytest.param("abcde", [1] * 5, "abc", id="too many"),
    ],
)
def test_who_goes_first(namespaces, observed, chosen):
    assert "".join(each["metadata"]["namespace"] for each in choose(list(map(stored, namespaces, observed)))) == chosen
