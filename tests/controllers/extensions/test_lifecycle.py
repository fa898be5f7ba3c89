"""Lifecycle hooks, from a Cluster's creation to its deletion."""

import asyncio
import itertools
import math

from api import keys
from api.objects import annotations_of, dig, is_deleting, name_of
from reconciler.core.plan.conditions import find
from reconciler.sandbox.roles import reconciled_condition
from tests.support import example
from tests.support.extension import HOOKS_VERSION
from tests.support.extension_setup import (
    GATE,
    LIFECYCLE,
    discovery,
    initialize,
    may_be_deleted,
    pending,
    start_deleting,
)
from tests.support.waiting import eventually

STEPS = ["v1.34.0", "v1.35.0"]
# Each call with the versions in its request: from and to, or the one reached.
WHOLE_LIFE = [
    ("BeforeClusterCreate",),
    ("AfterControlPlaneInitialized",),
    ("BeforeClusterUpgrade", "v1.33.0", "v1.35.0"),
    ("BeforeControlPlaneUpgrade", "v1.33.0", "v1.34.0"),
    ("AfterControlPlaneUpgrade", "v1.34.0"),
    ("BeforeWorkersUpgrade", "v1.33.0", "v1.34.0"),
    ("AfterWorkersUpgrade", "v1.34.0"),
    ("BeforeControlPlaneUpgrade", "v1.34.0", "v1.35.0"),
    ("AfterControlPlaneUpgrade", "v1.35.0"),
    ("BeforeWorkersUpgrade", "v1.34.0", "v1.35.0"),
    ("AfterWorkersUpgrade", "v1.35.0"),
    ("AfterClusterUpgrade", "v1.35.0"),
    ("BeforeClusterDelete",),
]


def _steps_after(version):
    return [{"version": step} for step in STEPS if step > version]


def _plan(request):
    return {
        "controlPlaneUpgrades": _steps_after(request["fromControlPlaneKubernetesVersion"]),
        "workersUpgrades": _steps_after(request["fromWorkersKubernetesVersion"]),
    }


def _summary(hook, request):
    fields = ("fromKubernetesVersion", "toKubernetesVersion", "kubernetesVersion")
    return hook, *(request[field] for field in fields if field in request)


def _calls(extension, cluster="demo"):
    ours = [call for call in extension.calls if call.hook in LIFECYCLE and call.cluster == cluster]
    return [_summary(call.hook, call.request) for call in ours]


def _set_up(api, extension):
    for hook in LIFECYCLE:
        extension.serve(hook)
    extension.serve("GenerateUpgradePlan", _plan)
    cls = example.cluster_class()
    cls["spec"]["upgrade"] = {"external": {"generateUpgradePlanExtension": extension.handler("GenerateUpgradePlan")}}
    api.create_all([extension.config(), *example.templates(), cls])


def _versions(demo):
    objects = demo.objects()
    worker = dig(objects, "MachineDeployment/general", "spec", "template", "spec", "version")
    return dig(objects, "ControlPlane", "spec", "version"), worker


def test_each_hook_holds_what_follows_it_through_a_chained_upgrade(api, controller, topology, extension):
    _set_up(api, extension)
    allowed = set()

    def gate(hook):
        return lambda request: {} if _summary(hook, request) in allowed else {"retryAfterSeconds": 900, "message": "no"}

    def passes(index, reason, versions):
        """The hook blocks with the Cluster at those versions, and is then let through."""
        hook = WHOLE_LIFE[index][0]
        demo.wait_for(reason, f"{hook}: no")
        assert _calls(extension)[-1] == WHOLE_LIFE[index]
        assert _versions(demo) == versions
        assert not may_be_deleted(demo)
        allowed.add(WHOLE_LIFE[index])
        # An edit to the ExtensionConfig ends the back-off.
        api.merge("ExtensionConfig", "vendor", {"metadata": {"annotations": {"round": str(index)}}})

    for hook in LIFECYCLE:
        extension.serve(hook, gate(hook))
    running, demo = controller(GATE), topology()
    api.create(example.cluster())
    passes(0, "ClusterCreating", (None, None))
    demo.reconciled()
    assert pending(demo) == "AfterControlPlaneInitialized"
    demo.add_machine("general")
    initialize(api, demo)
    eventually(lambda: not pending(demo))  # This one cannot block.

    key = f"{keys.BEFORE_UPGRADE_PREFIX}/backup"
    api.merge("Cluster", "demo", {"metadata": {"annotations": {key: ""}}})
    demo.edit(version="v1.35.0")
    demo.wait_for("ClusterUpgrading", f"BeforeClusterUpgrade: annotation {key} is set")
    assert not extension.requests("BeforeClusterUpgrade")
    api.merge("Cluster", "demo", {"metadata": {"annotations": {key: None}}})
    passes(2, "ClusterUpgrading", ("v1.33.0", "v1.33.0"))
    for first, before, step in (3, "v1.33.0", "v1.34.0"), (7, "v1.34.0", "v1.35.0"):
        passes(first, "ClusterUpgrading", (before, before))
        demo.wait_for("ClusterUpgrading", f"ExampleControlPlane upgrading to version {step}")
        assert pending(demo) == "AfterClusterUpgrade,AfterControlPlaneUpgrade,AfterWorkersUpgrade,BeforeWorkersUpgrade"
        demo.report_control_plane()
        passes(first + 1, "ClusterUpgrading", (step, before))
        passes(first + 2, "ClusterUpgrading", (step, before))
        eventually(lambda step=step: _versions(demo) == (step, step))
        running.settle()
        assert _calls(extension)[-1] == WHOLE_LIFE[first + 2]
        demo.roll_machines("general")
        passes(first + 3, "ClusterUpgrading", (step, step))
    passes(11, "ClusterUpgrading", ("v1.35.0", "v1.35.0"))
    demo.reconciled()
    eventually(lambda: not {keys.PENDING_HOOKS, keys.UPGRADE_STEP} & annotations_of(demo.cluster).keys())

    start_deleting(api, demo)
    passes(12, "Deleting", ("v1.35.0", "v1.35.0"))
    eventually(lambda: may_be_deleted(demo))

    assert [call for call, _ in itertools.groupby(_calls(extension))] == WHOLE_LIFE
    request = extension.requests("BeforeClusterUpgrade")[0]
    assert request["controlPlaneUpgrades"] == request["workersUpgrades"] == _steps_after("v1.33.0")
    assert "status" not in request["cluster"]
    assert "managedFields" not in request["cluster"]["metadata"]
    counted = {"extension": "vendor", "hook": "BeforeClusterDelete"}
    assert running.metric("topologist_extension_calls_total", **counted, result="success") == 1
    assert running.metric("topologist_extension_calls_total", **counted, result="blocking") >= 1
    assert running.metric("topologist_extension_call_duration_seconds_sum", **counted) > 0


def test_a_kill_at_any_write_may_repeat_a_hook_but_loses_none(api, controller, topology, extension, proxy):
    """Cluster n is cut off at the nth write of its life, so that one kill falls at every point at once."""
    _set_up(api, extension)
    running = controller(GATE, proxy=proxy)
    writes = _writes_of_a_life(api, topology("pilot"), proxy)
    assert writes > 20
    fleet = [topology(f"c{number:02}") for number in range(writes)]
    cuts = {
        demo: proxy.fail(503, when=_write_for(demo.name), skip=number, times=math.inf)
        for number, demo in enumerate(fleet)
    }
    api.create_all([example.cluster(demo.name) for demo in fleet])
    _until_each(fleet, lambda demo: cuts[demo].hits or _live_on(api, demo))
    running.kill()
    assert sum(bool(cut.hits) for cut in cuts.values()) > 20

    controller(GATE)
    _until_each(fleet, lambda demo: _live_on(api, demo))
    for demo in fleet:
        assert list(dict.fromkeys(_calls(extension, demo.name))) == WHOLE_LIFE, demo.name
    assert any(len(_calls(extension, demo.name)) > len(WHOLE_LIFE) for demo in fleet)


def _until_each(fleet, is_done):
    waiting = list(fleet)

    def check():
        waiting[:] = itertools.filterfalse(is_done, waiting)
        return not waiting

    eventually(check, timeout=120)


def _write_for(name):
    """Conditions aside, which no hook depends on."""
    return lambda seen: seen.is_write and not seen.subresource and seen.name.startswith(name)


def _writes_of_a_life(api, demo, proxy):
    api.create(example.cluster(demo.name))
    eventually(lambda: _live_on(api, demo))
    return len(proxy.seen(when=_write_for(demo.name)))


def _live_on(api, demo):
    """Does what the Cluster's other controllers and its owner would do next. True at the end of its life."""
    cluster = demo.cluster
    spec, annotations = cluster["spec"], annotations_of(cluster)
    if is_deleting(cluster) or "controlPlaneRef" not in spec:
        return keys.OK_TO_DELETE in annotations
    plane = api.get("ExampleControlPlane", spec["controlPlaneRef"]["name"])
    if dig(plane, "status", "version") != plane["spec"]["version"]:
        api.status(plane["kind"], name_of(plane), {"version": plane["spec"]["version"]})
    elif dig(reconciled_condition(cluster), "status") != "True":
        return False
    elif not find(cluster, "ControlPlaneInitialized"):
        initialize(api, demo)
    elif keys.PENDING_HOOKS not in annotations:
        if spec["topology"]["version"] == STEPS[-1]:
            start_deleting(api, demo)
        else:
            demo.edit(version=STEPS[-1])
    return False


def test_a_blocking_hook_is_left_alone_until_its_delay_has_passed(api, controller, topology, extension, new_extension):
    other = new_extension("other")
    extension.serve("BeforeClusterCreate", lambda request: {"retryAfterSeconds": 900, "message": "for quota"})
    other.serve("BeforeClusterCreate", lambda request: {"message": "for nothing"})
    api.create_all([extension.config(), other.config(), *example.class_objects(), example.cluster()])
    running, demo = controller(GATE), topology()
    demo.wait_for("ClusterCreating", "BeforeClusterCreate: for nothing, for quota")
    demo.set_variables(image="noble")
    demo.wait_for("ClusterCreating", "for quota")
    running.settle()
    assert len(extension.requests("BeforeClusterCreate")) == 1

    # Of two delays the shorter counts, and then the Cluster is looked at with no event to prompt it.
    answers = iter([{"retryAfterSeconds": 900}]), iter([{"retryAfterSeconds": 1}])
    for server, remaining in zip((extension, other), answers, strict=True):
        server.serve("BeforeClusterCreate", lambda request, remaining=remaining: next(remaining, {}))
    api.create(example.cluster("second"))
    topology("second").reconciled()
    assert len(other.requests("BeforeClusterCreate", "second")) >= 2

    api.delete("ExtensionConfig", "vendor")
    demo.reconciled()


def test_a_handler_that_came_unseen_is_not_missed(api, controller, topology, extension, new_extension, proxy):
    # A bad selector holds up no hook that its extension lacks.
    selector = {"matchExpressions": [{"key": "a", "operator": "Is"}]}
    api.create_all([extension.config(), new_extension("idle").config(namespaceSelector=selector)])
    running, demo, first = controller(GATE, proxy=proxy), topology(), topology("first")
    assert "handlers" not in discovery(api)["status"]
    discovery(api, "idle")
    api.create_all([*example.class_objects(), example.cluster(), example.cluster("first")])
    demo.reconciled()
    first.reconciled()
    api.delete("ExtensionConfig", "idle")

    # One that the watch has not shown yet.
    late = new_extension("late")
    late.serve("BeforeClusterDelete", lambda request: {"retryAfterSeconds": 900})
    running.settle()
    proxy.hold("extensionconfigs")
    api.create(late.config())
    start_deleting(api, first)
    first.wait_for("Deleting", "BeforeClusterDelete")
    assert not may_be_deleted(first)

    # One that was gained while the controller was away.
    running.stop()
    api.delete("ExtensionConfig", "late")

    async def slowly(request):
        await asyncio.sleep(0.5)
        hook = {"apiVersion": HOOKS_VERSION, "hook": "BeforeClusterDelete"}
        return {"handlers": [{"name": "beforeclusterdelete", "requestHook": hook}]}

    extension.serve("BeforeClusterDelete", lambda request: {"retryAfterSeconds": 900})
    extension.serve("Discovery", slowly)
    start_deleting(api, demo)
    controller(GATE)
    demo.wait_for("Deleting", "BeforeClusterDelete")
    assert not may_be_deleted(demo)


def test_a_braked_upgrade_names_the_current_version_as_its_step(api, controller, topology, extension):
    """Otherwise kubeadm's provider sees an upgrade that is about to start, and neither scales nor remediates."""
    extension.serve("BeforeClusterUpgrade")
    api.create_all([extension.config(), *example.class_objects(), example.cluster(annotations={keys.BRAKE: ""})])
    controller(GATE)
    demo = topology()
    demo.reconciled()
    initialize(api, demo)
    eventually(lambda: not pending(demo))
    assert keys.UPGRADE_STEP not in annotations_of(demo.cluster)

    demo.edit(version="v1.34.0")
    demo.wait_for("ChangesHeld")
    assert annotations_of(demo.cluster)[keys.UPGRADE_STEP] == "v1.33.0"
    assert _versions(demo) == ("v1.33.0", "v1.33.0")
    assert not pending(demo)
    assert not extension.requests("BeforeClusterUpgrade")

    api.merge("Cluster", "demo", {"metadata": {"annotations": {keys.BRAKE: None}}})
    eventually(lambda: _versions(demo)[0] == "v1.34.0")
    assert annotations_of(demo.cluster)[keys.UPGRADE_STEP] == "v1.34.0"
    assert extension.requests("BeforeClusterUpgrade")
