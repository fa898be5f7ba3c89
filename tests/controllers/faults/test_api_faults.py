"""Faults between the controller and its API server. Each is survived, shows in a metric, and leaves liveness up."""

import copy
import functools
import json
import math
import threading
from collections import Counter

from prometheus_client import REGISTRY

from api import keys
from api.objects import name_of
from reconciler.controllers.diagnostics.endpoints import Address, serve_probes
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find_current
from reconciler.sandbox.controller import http_get
from reconciler.sandbox.process import free_port
from reconciler.sandbox.provider import INFRASTRUCTURE
from reconciler.sandbox.server import write_kubeconfig
from reconciler.sources import caches
from reconciler.sources.settings import Settings
from tests.controllers.faults.helpers import (
    WORKER,
    created,
    in_process,
    machine_spec,
    roll_out,
    unreferenced,
    wait_for_image,
)
from tests.support import example
from tests.support.waiting import eventually

CLUSTERS = f"clusters.{keys.GROUP}"
CREATION = Counter(
    exampleclusters=1,
    examplecontrolplanes=1,
    examplemachinetemplates=2,
    exampleconfigtemplates=1,
    machinedeployments=1,
    machinehealthchecks=2,
)
ROTATION = Counter(examplemachinetemplates=2)
_SMALL = {"op": "add", "path": "/spec/template/spec/size", "value": "small"}


def restarts(running, reason, **labels):
    return running.metric("topologist_watch_restarts_total", reason=reason, **labels)


def answers(running, code):
    return running.metric("topologist_api_requests_total", code=str(code))


def failures_reported(proxy):
    return [
        seen.body for seen in proxy.seen(resource="clusters", subresource="status") if b"ReconcileFailed" in seen.body
    ]


def lose_each_answer_once(proxy, resource):
    tried = set()

    def is_first_try(seen):
        is_new = (seen.path, seen.body) not in tried
        tried.add((seen.path, seen.body))
        return is_new

    return proxy.lose_answer(times=math.inf, is_write=True, resource=resource, subresource="", when=is_first_try)


def test_a_stale_cache_of_any_kind_causes_no_duplicate_and_no_rotation_back(api, proxy, controller, topology):
    """Answers are lost as well, or the controller would know its own writes from them."""
    api.create_all(example.class_objects())
    running = controller(proxy=proxy)
    for resource in [*CREATION, "clusters"]:
        demo, losses = topology(resource), lose_each_answer_once(proxy, resource)
        proxy.after_write(1, functools.partial(proxy.hold, resource), resource="exampleclusters")
        api.create(example.cluster(demo.name))
        demo.report_control_plane()
        demo.reconciled()
        if resource == "clusters":  # An edit to the Cluster would not be heard of.
            api.set("ClusterClass", "example", "/spec/patches/0/definitions/0/jsonPatches/-", _SMALL)
            eventually(lambda demo=demo: machine_spec(demo[f"{WORKER}/infrastructure"])["size"] == "small")
        else:
            roll_out(demo, "noble")
        names = demo.names()
        proxy.release()
        running.settle()
        assert losses.hits, resource
        losses.clear()
        assert (demo.names(), created(proxy, demo.name)) == (names, CREATION + ROTATION), resource
        api.merge("Cluster", demo.name, {"spec": {"paused": True}})


def test_a_class_that_arrives_before_its_edited_template_rotates_once(api, proxy, controller, topology):
    api.create_all([*example.class_objects(), example.cluster()])
    running, demo = controller("--template-quiet-period=0s", proxy=proxy), topology()
    demo.reconciled()
    proxy.hold("examplemachinetemplates")
    api.set("ExampleMachineTemplate", "worker", "/spec/template/spec/tags", {"team": "a"})
    api.set("ClusterClass", "example", "/spec/patches/0/definitions/0/jsonPatches/-", _SMALL)
    eventually(lambda: machine_spec(demo[f"{WORKER}/infrastructure"])["size"] == "small")
    proxy.release()
    running.settle()
    assert machine_spec(demo[f"{WORKER}/infrastructure"])["tags"] == {"team": "a"}
    assert created(proxy) == CREATION + ROTATION


def test_a_standby_with_stale_caches_takes_over_without_a_rotation(api, proxy, controller, topology):
    api.create_all([*example.class_objects(), example.cluster()])
    leader, demo = controller("--leader-elect"), topology()
    demo.reconciled()
    standby = controller("--leader-elect", proxy=proxy)
    eventually(lambda: proxy.seen(verb="watch", resource="examplemachinetemplates"))
    for resource in [*CREATION, "clusters"]:
        proxy.hold(resource)
    roll_out(demo, "noble")
    roll_out(demo, "plucky")
    names = demo.names()
    assert leader.stop() == 0
    eventually(lambda: standby.metric("topologist_reconciles_total", controller="cluster", result="success"))
    proxy.release()
    standby.settle()
    assert (demo.names(), proxy.writes()) == (names, [])


def test_objects_that_are_moved_in_ahead_of_the_caches_are_not_made_again(api, proxy, controller, topology):
    """As after `clusterctl move`: they come while the Cluster is paused, under names that were derived elsewhere."""
    api.create_all([*example.class_objects(), example.cluster()])
    running, demo = controller(proxy=proxy), topology()
    demo.reconciled()
    models = [demo[f"{WORKER}{part}"] for part in ("/infrastructure", "/bootstrap", "")]

    def current_condition():
        return find_current(demo.cluster, TOPOLOGY_RECONCILED)

    # First only the templates lag, and then only the MachineDeployments.
    workers = []
    for name, lagging in (
        ("one", ("examplemachinetemplates", "exampleconfigtemplates")),
        ("two", ("machinedeployments",)),
    ):
        api.merge("Cluster", "demo", {"spec": {"paused": True}})
        demo.wait_for("Paused")
        for resource in lagging:
            proxy.hold(resource)
        for model in models:
            obj = json.loads(json.dumps(model).replace("general", name))
            obj["metadata"] = {
                key: obj["metadata"][key] for key in ("name", "labels", "annotations") if key in obj["metadata"]
            }
            api.apply(obj, manager=keys.FIELD_MANAGER)
        running.settle()
        workers.append(name)
        moved = example.cluster(deployments=["general", *workers])["spec"]["topology"]["workers"]
        demo.report_control_plane()
        api.merge("Cluster", "demo", {"spec": {"paused": False, "topology": {"workers": moved}}})
        assert eventually(current_condition)["reason"] == "ReconcileSucceeded", lagging
        proxy.release()
        running.settle()
        assert created(proxy)["machinedeployments"] == 1, lagging
        assert not failures_reported(proxy), lagging


def test_broken_watches_and_refused_requests_are_survived(api, proxy, controller, topology):
    api.create_all([*example.class_objects(), example.cluster()])
    running, demo = controller(proxy=proxy), topology()
    demo.reconciled()

    # The edit is made while no event gets through, so only the new list can bring it.
    proxy.hold("clusters")
    proxy.expire("clusters")
    demo.set_variables(image="expired")
    proxy.release()
    wait_for_image(demo, "expired")
    assert restarts(running, "expired", resource=CLUSTERS) == 1

    proxy.cut("clusters")
    roll_out(demo, "cut")
    assert restarts(running, "cut", resource=CLUSTERS) == 1

    proxy.fail(429, retry_after=1, is_write=True, resource="machinedeployments")
    roll_out(demo, "throttled")
    *_, refused, accepted = proxy.seen(is_write=True, resource="machinedeployments")
    assert (refused.status, accepted.status, answers(running, 429)) == (429, 200, 1)
    assert accepted.time - refused.time >= 1

    proxy.fail(500, is_write=True, resource="examplecontrolplanes")
    proxy.fail(503, is_write=True, resource="machinedeployments")
    proxy.fail(502, dry_run=True)
    roll_out(demo, "failing")
    assert [answers(running, code) for code in (500, 502, 503)] == [1, 1, 1]
    assert running.metric("topologist_write_failures_total") == 2

    # This is how the server answers when etcd is slow, and it is no fault of the class or of its Clusters.
    reads = proxy.fail(500, times=3, verb="get", resource="exampleclustertemplates")
    api.set("ClusterClass", "example", "/spec/workers/machineDeployments/0/metadata/labels/tier", "gold")
    eventually(lambda: demo[WORKER]["metadata"]["labels"]["tier"] == "gold")
    assert reads.hits == 3
    assert not failures_reported(proxy)

    running.settle()
    assert created(proxy) == sum([ROTATION] * 4, CREATION)
    assert running.probe("/healthz") == 200


def test_a_silent_watch_is_replaced(api, proxy, topology, monkeypatch):
    monkeypatch.setattr(caches, "Informer", functools.partial(caches.Informer, idle_timeout=3))
    api.create_all([*example.class_objects(), example.cluster()])
    demo, series = topology(), ("topologist_watch_restarts_total", {"resource": CLUSTERS, "reason": "silent"})
    with in_process(proxy.kubeconfig, Settings(namespaces=(api.namespace,))) as manager:
        demo.reconciled()
        before = REGISTRY.get_sample_value(*series) or 0
        proxy.silence("clusters")
        demo.set_variables(image="noble")
        eventually(lambda: REGISTRY.get_sample_value("topologist_watch_staleness_seconds", {"resource": CLUSTERS}) > 1)
        wait_for_image(demo, "noble")
        eventually(lambda: (REGISTRY.get_sample_value(*series) or 0) > before)
        assert manager.liveness_fault() is None
    assert created(proxy) == CREATION + ROTATION


def test_liveness_fails_while_a_pass_is_stuck(api, proxy, topology, monkeypatch):
    monkeypatch.setattr("reconciler.controllers.manager._STUCK_SECONDS", 0.2)
    answered, port = threading.Event(), free_port()
    proxy.after(answered.wait, is_write=True, resource="exampleclusters")
    api.create_all([*example.class_objects(), example.cluster()])

    def with_probes(manager):
        return [functools.partial(serve_probes, Address("", "127.0.0.1", port), manager)]

    with in_process(proxy.kubeconfig, Settings(namespaces=(api.namespace,)), with_probes):
        try:
            eventually(lambda: proxy.seen(is_write=True, resource="exampleclusters"))
            eventually(lambda: http_get(port, "/healthz")[0] >= 500)
        finally:
            answered.set()
        topology().reconciled()
        eventually(lambda: http_get(port, "/healthz")[0] == 200)


def test_credentials_that_expire_are_read_again(api, server, proxy, user, controller, topology, tmp_path):
    old, token = user(), tmp_path / "token"
    token.write_text(old.token)
    kubeconfig = write_kubeconfig(tmp_path / "config", proxy.url, server.authority, {"tokenFile": str(token)})
    api.create_all([*example.class_objects(), example.cluster()])
    running, demo = controller(user=old, kubeconfig=kubeconfig), topology()
    demo.reconciled()

    # The server issues no token for less than ten minutes.
    proxy.fail(401, times=math.inf, when=lambda seen: seen.headers["Authorization"] == f"Bearer {old.token}")
    proxy.drop_connections()
    demo.set_variables(image="noble")
    eventually(lambda: restarts(running, "unauthorized", resource=CLUSTERS))
    assert running.probe("/healthz") == 200
    token.write_text(user().token)
    wait_for_image(demo, "noble")
    assert running.metric("topologist_credential_refreshes_total", result="changed") == 1
    assert old.token not in running.logs


def test_the_api_server_dies_in_mid_rotation(private_server, api, proxy, controller, topology):
    api.create_all([*example.class_objects(), example.cluster()])
    running, demo = controller(proxy=proxy), topology()
    demo.reconciled()
    running.settle()
    proxy.after_write(2, private_server.stop)
    demo.set_variables(image="noble")
    eventually(lambda: restarts(running, "unreachable") and running.metric("topologist_write_failures_total"))
    assert running.probe("/healthz") == 200
    private_server.start()
    wait_for_image(demo, "noble")
    assert created(proxy) == CREATION + ROTATION
    assert len(unreferenced(demo)) == 1  # The worker's old template, which is its MachineSet's to delete.


def test_a_forbidden_kind_fails_only_the_clusters_that_need_it(api, user, controller, topology):
    kinds = [each.plural for each in api.discover() if each.api_version == keys.API_VERSION]
    allowed = [kind + part for kind in kinds if kind != "machinepools" for part in ("", "/status")]
    groups = {each.api_version.rpartition("/")[0] for each in api.discover()} - {keys.GROUP}
    rules = [
        {"apiGroups": [keys.GROUP], "resources": allowed, "verbs": ["*"]},
        {"apiGroups": sorted(groups), "resources": ["*"], "verbs": ["*"]},
    ]
    api.create_all([*example.class_objects(), example.cluster(), example.cluster("pooled", pools=["spot"])])
    running, pooled = controller(user=user(rules)), topology("pooled")
    topology().reconciled()
    pooled.wait_for("ReconcileFailed", 'cannot list resource "machinepools"')
    assert restarts(running, "forbidden", resource=f"machinepools.{keys.GROUP}")
    assert (running.probe("/healthz"), running.probe("/readyz")) == (200, 200)
    assert [write.subresource for write in running.writes() if write.name.startswith("pooled")] == ["status"]

    api.set("ClusterRole", running.user.account, "/rules/0/resources/-", "machinepools")
    pooled.reconciled()
    assert "MachinePool/spot" in pooled


def late_provider():
    """The CRD of another kind of machine template, and the example class with workers of that kind."""
    crd = next(each for each in example.provider_crds() if name_of(each).startswith("examplemachinetemplates."))
    crd = json.loads(json.dumps(crd).replace("ExampleMachine", "LateMachine").replace("examplemachine", "latemachine"))
    *templates, cls = example.class_objects()
    cls["spec"]["workers"]["machineDeployments"][0]["infrastructure"]["templateRef"]["kind"] = "LateMachineTemplate"
    template = {
        "apiVersion": f"{INFRASTRUCTURE}/v1beta2",
        "kind": "LateMachineTemplate",
        "metadata": {"name": "worker"},
        "spec": {"template": {"spec": {"size": "large"}}},
    }
    return crd, template, [*templates, cls]


def test_a_crd_may_come_late_go_and_come_back(api, proxy, controller, topology):
    crd, template, class_objects = late_provider()
    api.create_all([*class_objects, example.cluster()])
    running, demo = controller("--template-quiet-period=0s", proxy=proxy), topology()
    demo.wait_for("ReconcileFailed", "LateMachineTemplate")
    api.install_crds([crd])
    api.create(template)
    demo.reconciled()
    names, backup = demo.names(), demo[f"{WORKER}/infrastructure"]

    api.delete("CustomResourceDefinition", name_of(crd))
    eventually(lambda: not api.find("CustomResourceDefinition", name_of(crd)))
    demo.wait_for("ReconcileFailed", "LateMachineTemplate")
    assert running.metric("topologist_clusters", reason="ReconcileFailed") == 1
    assert running.probe("/healthz") == 200

    api.install_crds([crd])
    for field in "uid", "resourceVersion":
        del backup["metadata"][field]
    api.create_all([template, backup])
    demo.reconciled()
    assert (demo.names(), created(proxy)["latemachinetemplates"]) == (names, 1)

    api.set("LateMachineTemplate", "worker", "/spec/template/spec/size", "small")  # The kind is watched again.
    eventually(lambda: machine_spec(demo[f"{WORKER}/infrastructure"])["size"] == "small")


def test_events_of_megabytes_are_taken_in(api, proxy, controller, topology):
    """etcd stores no object so large, but the server fills in defaults as it reads one."""
    crd, template, class_objects = late_provider()
    line = {"type": "object", "properties": {"text": {"type": "string", "default": "x" * 50_000}}}
    lines = {"type": "array", "items": line, "default": [{}] * 100}
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["status"] = {"type": "object", "properties": {"lines": lines}}
    api.install_crds([crd])
    api.create_all([template, *class_objects, example.cluster()])
    running, demo = controller(proxy=proxy), topology()
    demo.reconciled()
    resource = {"resource": f"latemachinetemplates.{INFRASTRUCTURE}"}

    status = "/spec/versions/0/schema/openAPIV3Schema/properties/status/default"
    api.set("CustomResourceDefinition", name_of(crd), status, {})
    eventually(lambda: "status" in api.get("LateMachineTemplate", "worker"))
    eventually(lambda: len(proxy.seen(verb="watch", resource="latemachinetemplates", status=200)) > 1)
    large = copy.deepcopy(template)
    large["metadata"]["name"] = "large"
    assert len(json.dumps(api.create(large))) > 5_000_000
    eventually(lambda: running.metric("topologist_cache_objects", **resource) == 3)
    api.delete("LateMachineTemplate", "large")
    eventually(lambda: running.metric("topologist_cache_objects", **resource) == 2)
    assert (restarts(running, "error"), restarts(running, "cut"), running.probe("/healthz")) == (0, 0, 200)
    assert created(proxy)["latemachinetemplates"] == 1
