"""ExtensionConfigs and external patches under `run`."""

import asyncio
import threading

import pytest
from aiohttp import web

from api.errors import UserError
from api.extension import INJECT_CA
from api.objects import Ref, dig, drop
from reconciler.commands.extension_flags import OfflineExtensions
from reconciler.core.plan.conditions import find
from reconciler.core.questions import CallExtension
from reconciler.kube import config as kubeconfig
from reconciler.kube.client import Client
from reconciler.sandbox.certs import Authority
from tests.support import example
from tests.support.extension import HOOKS_VERSION, encoded, patching
from tests.support.extension_setup import FLAVOUR, GATE, LIFECYCLE, WORKER, class_using, discovery, inner_spec
from tests.support.waiting import eventually

MACHINE = "ExampleMachineTemplate"


def _sized_by_settings(request):
    return patching(MACHINE, size=request["settings"]["size"])(request)


def _refusing_one(request):
    refusal = {"status": "Failure", "message": "image noble-private is banned"}
    return refusal if request["cluster"]["metadata"]["name"] == "refused" else web.Response(status=500)


def _discover_by_hand(api, extension, *hooks):
    """As Cluster API's core manager would."""
    generation = api.get("ExtensionConfig", extension.name)["metadata"]["generation"]
    condition = {"type": "Discovered", "status": "True", "reason": "Discovered", "message": ""}
    condition.update(observedGeneration=generation, lastTransitionTime="2026-01-01T00:00:00Z")
    handlers = [
        {"name": extension.handler(hook), "requestHook": {"apiVersion": HOOKS_VERSION, "hook": hook}} for hook in hooks
    ]
    api.status("ExtensionConfig", extension.name, {"conditions": [condition], "handlers": handlers})


def test_discovery_follows_the_secret_and_outlasts_a_failure(api, controller, extension, namespace):
    extension.serve("BeforeClusterCreate", timeoutSeconds=0, failurePolicy="Ignore")
    extension.serve("UpdateMachine")
    config = drop(extension.config({INJECT_CA: f"{namespace}/ca"}), ("spec", "clientConfig", "caBundle"))
    api.create(config)
    controller(GATE, "--leader-elect")
    eventually(lambda: dig(api.list("Lease")[0], "spec", "holderIdentity"))
    standby = controller(GATE, "--leader-elect")
    discovery(api, status="False", message=f"Secret {namespace}/ca does not exist")
    api.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "ca"}})
    discovery(api, status="False", message="has no ca.crt")
    api.merge("Secret", "ca", {"data": {"ca.crt": encoded(extension.ca)}})
    found = discovery(api)
    assert found["spec"]["clientConfig"]["caBundle"] == encoded(extension.ca)
    assert [
        (each["name"], each.get("timeoutSeconds"), each["failurePolicy"]) for each in found["status"]["handlers"]
    ] == [
        ("beforeclustercreate.vendor", None, "Ignore"),
        ("updatemachine.vendor", 10, "Fail"),
    ]

    api.merge("Secret", "ca", {"data": {"ca.crt": encoded(Authority("another").cert)}})
    failed = discovery(api, status="False", message="is not trusted")
    assert failed["status"]["handlers"] == found["status"]["handlers"]
    (old,) = failed["status"]["deprecated"]["v1beta1"]["conditions"]
    assert (old["type"], old["reason"], old["severity"]) == ("Discovered", "DiscoveryFailed", "Error")

    api.merge("ExtensionConfig", "vendor", {"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}})
    eventually(lambda: find(api.get("ExtensionConfig", "vendor"), "Paused")["status"] == "True")
    assert not standby.metric("topologist_extension_calls_total")
    assert not [write for write in standby.writes() if write.resource != "leases"]


def test_patches_are_asked_for_again_only_when_an_input_changes(api, controller, topology, extension, namespace):
    extension.serve("GeneratePatches", _sized_by_settings)
    extension.serve("ValidateTopology")
    extension.serve("DiscoverVariables", lambda request: {"variables": [FLAVOUR]})
    cls = class_using(extension, "GeneratePatches", "ValidateTopology", "DiscoverVariables")
    api.create_all([*example.templates(), cls, example.cluster()])
    running, demo = controller(GATE), topology()
    demo.wait_for("ReconcileFailed", "there is no ExtensionConfig vendor")
    api.create(extension.config(settings={"size": "huge"}, namespaceSelector={"matchLabels": {"vendor": "yes"}}))
    demo.wait_for("ReconcileFailed", f"does not serve namespace {namespace}")
    api.merge("Namespace", namespace, {"metadata": {"labels": {"vendor": "yes"}}})
    demo.reconciled()
    assert inner_spec(demo[WORKER])["size"] == "huge"
    variables = api.get("ClusterClass", "example")["status"]["variables"]
    assert (variables[0]["name"], variables[0]["definitions"][0]["from"]) == ("flavour", "vendor")

    running.settle()
    before = len(extension.calls)
    demo.merge("MachineDeployment/general", {"metadata": {"labels": {"tier": "drifted"}}})
    api.status(MACHINE, "worker", {"seen": True})
    eventually(lambda: demo["MachineDeployment/general"]["metadata"]["labels"]["tier"] == "standard")
    running.settle()
    assert extension.calls[before:] == []

    demo.set_variables(flavour="hot")
    eventually(lambda: {"name": "flavour", "value": "hot"} in extension.requests("GeneratePatches")[-1]["variables"])
    api.merge("ExtensionConfig", "vendor", {"spec": {"settings": {"size": "tiny"}}})
    eventually(lambda: inner_spec(demo[WORKER])["size"] == "tiny")
    assert extension.requests("DiscoverVariables")[-1]["settings"] == {"size": "tiny"}


def test_the_resync_asks_for_patches_again_but_not_for_variables(api, controller, topology, extension):
    extension.serve("GeneratePatches", patching(MACHINE, size="huge"))
    extension.serve("DiscoverVariables")
    cls = class_using(extension, "GeneratePatches", "DiscoverVariables")
    api.create_all([extension.config(), *example.templates(), cls, example.cluster()])
    controller(GATE, "--sync-period=500ms")
    demo = topology()
    demo.reconciled()
    extension.serve("GeneratePatches", patching(MACHINE, size="tiny"))
    eventually(lambda: inner_spec(demo[WORKER])["size"] == "tiny")
    assert len(extension.requests("DiscoverVariables")) == 1


def test_slow_dead_and_lying_extensions_fail_only_their_own_clusters(api, controller, topology, new_extension):
    slow, dead, liar, sound, unborn = map(new_extension, ("slow", "dead", "liar", "sound", "unborn"))
    released = threading.Event()

    async def hang(request):
        while not released.is_set():  # noqa: ASYNC110 (set from another thread)
            await asyncio.sleep(0.1)
        return web.Response(status=503)

    slow.serve("GeneratePatches", hang, timeoutSeconds=30)
    dead.serve("GeneratePatches")
    dead.serve("BeforeClusterCreate", failurePolicy="Ignore")
    liar.serve("GeneratePatches", patching(MACHINE, [{"op": "remove", "path": "/spec/nothing"}]))
    sound.serve("GeneratePatches", patching(MACHINE, size="huge"))
    sound.serve("BeforeClusterCreate", _refusing_one, failurePolicy="Ignore")
    unborn.stop()
    elsewhere = api.new_namespace({"unborn": "yes"})
    selector = {"matchExpressions": [{"key": "unborn", "operator": "Exists"}]}
    api.create_all([*example.templates(), unborn.config(namespaceSelector=selector)])
    for each in slow, dead, liar, sound:
        api.create_all([each.config(), class_using(each, "GeneratePatches", name=each.name)])
    running = controller(GATE, "--clustertopology-concurrency=2", f"--namespace={api.namespace},{elsewhere}")
    discovery(api, "dead")
    dead.stop()

    def create(name, cls):
        api.create(example.cluster(name, classRef={"name": cls}))
        return topology(name)

    stuck = [create(f"slow-{number}", "slow") for number in range(4)]
    eventually(lambda: len(slow.requests("GeneratePatches")) == len(stuck))
    create("dead", "dead").wait_for("ReconcileFailed", "generatepatches.dead failed at GeneratePatches: cannot connect")
    lied_to = create("liar", "liar")
    lied_to.wait_for("ReconcileFailed", "the answer of extension generatepatches.liar cannot be applied")
    assert list(lied_to.objects()) == ["Cluster"]
    create("sound", "sound").reconciled()
    assert running.metric(
        "topologist_extension_calls_total", extension="dead", hook="BeforeClusterCreate", result="error"
    )
    assert stuck[0].condition() is None

    # `Ignore` passes over no answer, but not over a refusal.
    api.create(example.cluster("refused", classRef={"name": "sound"}, variables={"image": "noble-private"}))
    topology("refused").wait_for("ReconcileFailed", "beforeclustercreate.sound failed at BeforeClusterCreate")
    assert "image *** is banned" in topology("refused").condition()["message"]
    assert "noble-private" not in running.logs

    # Nobody knows yet which hooks it has, so the Clusters that it selects wait for it.
    api.create_all([*example.class_objects(elsewhere), example.cluster(namespace=elsewhere)])
    topology(namespace=elsewhere).wait_for("ReconcileFailed", "ExtensionConfig unborn has not been discovered")

    liar.serve("GeneratePatches")
    lied_to.reconciled()
    released.set()
    stuck[0].wait_for("ReconcileFailed", "generatepatches.slow failed at GeneratePatches: it answered HTTP 503")


def test_read_only_waits_for_another_to_discover(api, controller, topology, extension):
    extension.serve("BeforeClusterCreate")
    api.create_all([extension.config(), *example.class_objects(), example.cluster()])
    running, demo = controller(GATE, "--runtime-extension-read-only"), topology()
    demo.wait_for("ReconcileFailed", "ExtensionConfig vendor has not been discovered yet")
    _discover_by_hand(api, extension, "BeforeClusterCreate")
    demo.reconciled()
    assert {call.hook for call in extension.calls} == {"BeforeClusterCreate"}
    assert not [write for write in running.writes() if write.resource == "extensionconfigs"]


def test_observe_and_plan_call_patches_and_no_lifecycle_hook(api, cli, controller, extension, namespace, tmp_path):
    for hook in LIFECYCLE:
        extension.serve(hook)
    extension.serve("GeneratePatches", patching(MACHINE, size="huge"))
    cls = class_using(extension, "GeneratePatches")
    api.create_all([extension.config(), *example.templates(), cls, example.cluster()])
    _discover_by_hand(api, extension, "GeneratePatches", *LIFECYCLE)
    running = controller(GATE, "--observe")
    eventually(lambda: running.metric("topologist_observed_clusters", verdict="different") == 1)
    assert not running.writes()
    running.stop()

    new = example.write(tmp_path / "new.yaml", [example.cluster("new", namespace)])
    result = cli("plan", "-f", new, kubeconfig=running.user.kubeconfig)
    assert extension.requests("GeneratePatches", "new"), result
    assert {call.hook for call in extension.calls} == {"GeneratePatches"}


async def test_a_live_preview_uses_the_clusters_extension_config(api, user, extension, new_extension, namespace):
    reader = user([{"apiGroups": ["*"], "resources": ["extensionconfigs", "namespaces"], "verbs": ["get"]}])
    question = CallExtension("ValidateTopology", "validatetopology.vendor", Ref("", "Cluster", namespace, "a"), {}, {})

    async def ask(**flags):
        async with (
            Client(await kubeconfig.load(str(reader.kubeconfig), None)) as client,
            OfflineExtensions(**flags).live(client) as answerer,
        ):
            return (await answerer.call_extension(question))["message"]

    local = new_extension("vendor")
    extension.serve("ValidateTopology", lambda request: {"message": "registered"})
    local.serve("ValidateTopology", lambda request: {"message": f"local at {request['settings']['site']}"})
    with pytest.raises(UserError, match="there is no ExtensionConfig vendor; give it with --extension vendor=URL"):
        await ask()
    api.create(extension.config(settings={"site": "east"}))
    with pytest.raises(UserError, match="has not been discovered yet"):
        await ask()
    _discover_by_hand(api, extension, "ValidateTopology")
    assert await ask() == "registered"
    assert await ask(extension=(f"vendor={local.url}",)) == "local at east"
    api.merge("ExtensionConfig", "vendor", {"spec": {"namespaceSelector": {"matchLabels": {"a": "b"}}}})
    _discover_by_hand(api, extension, "ValidateTopology")
    with pytest.raises(UserError, match="does not serve namespace"):
        await ask()
