"""Works out which step of the switch a management cluster is at, and what is wrong with it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from api import keys
from api.objects import Object, Ref, dig, labels_of
from api.selector import parse_selector
from api.text import first_few
from reconciler.commands.doctor.survey import CLUSTER_WEBHOOKS, WEBHOOKS, Controller, Survey
from reconciler.core.desired.hooks import BEFORE_DELETE, SKIP_DELETE_HOOK, awaits_delete_hook
from reconciler.core.handover import InCharge, is_marked
from reconciler.core.plan import outcomes
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find
from reconciler.core.rollout.pins import key_of
from reconciler.sources.fence import HANDED_OVER, NOT_HANDED_OVER
from reconciler.sources.managers import CORE, TOPOLOGY_GATE, ManagerProcess
from reconciler.webhooks import teardown

# Without these, we would refuse or drop what upstream's controller honours.
_SHARED_GATES = ("MachineTaintPropagation", "RuntimeSDK")


class Step(Enum):
    """A step of the switch. Each value holds its meaning, how to go on, and how to go back."""

    ORDINARY = (
        "Cluster API's topology controller runs, and topologist is not installed.",
        "install topologist.",
        "",
    )
    OBSERVING = (
        "Cluster API's topology controller runs, and topologist only compares.",
        "wait until topologist_observed_clusters counts every Cluster as identical, then install the controller.",
        "remove the observer.",
    )
    STANDING_BY = (
        "Cluster API's topology controller runs, so topologist writes nothing. `clusterctl upgrade` leads here too.",
        "`topologist switch to-topologist`, with some Clusters or --all.",
        "remove topologist's webhooks, then topologist.",
    )
    WEBHOOKS_MOVED = (
        "Cluster API's topology controller runs, and topologist answers the webhooks but writes nothing.",
        f"turn the core manager's {TOPOLOGY_GATE} gate off.",
        "turn Cluster API's three webhook entries on.",
    )
    HANDED_OVER = (
        "Cluster API's topology controller is off, and every topology is topologist's to reconcile.",
        "",
        f"release any held change, then turn the core manager's {TOPOLOGY_GATE} gate on.",
    )

    def __init__(self, meaning: str, onward: str, back: str) -> None:
        self.meaning, self.onward, self.back = meaning, onward, back

    def __str__(self) -> str:
        return f"Step {list(Step).index(self)} of {len(Step) - 1}, {self.name.lower().replace('_', ' ')}"


@dataclass(frozen=True)
class Diagnosis:
    step: Step | None  # None if there is no core manager to tell the step from.
    faults: Sequence[str]
    warnings: Sequence[str]
    clusters: Mapping[InCharge, Sequence[Object]] = field(default_factory=dict)  # Who has which.
    cluster_faults: Sequence[str] = ()  # Those of `faults` that concern only Clusters handed over one at a time.


def diagnose(found: Survey) -> Diagnosis:
    if not any(manager.ref.kind == "Deployment" for manager in found.core):
        return Diagnosis(None, [f"no Deployment has the label {CORE}: install Cluster API's core manager"], [])
    step = _step(found)
    had = {who: [each for each in found.clusters if _who_has(found, each) is who] for who in InCharge}
    faults = [*_core_faults(found), *_webhook_faults(found), *controller_faults(found)]
    if step in (Step.WEBHOOKS_MOVED, Step.HANDED_OVER):
        faults += _teardown_faults(found)
    if step is Step.HANDED_OVER:
        faults += orphans(found, found.clusters)
    cluster_faults = list(_cluster_faults(found)) if found.handover.upstream_active else []
    unread = (f"not checked: {each}" for each in found.unread)
    pins = [*_held_changes(found), *(() if step is Step.HANDED_OVER else _ignored_pins(found))]
    warnings = [*_warnings(found, step), *pins, *unread]
    return Diagnosis(step, [*faults, *cluster_faults], warnings, had, cluster_faults)


def controller_faults(found: Survey) -> list[str]:
    """Lists what keeps topologist's controller from taking any Cluster."""
    return [*_deployment_faults(found), *_gate_faults(found)]


def _who_has(found: Survey, cluster: Object) -> InCharge:
    who = found.handover.who_has(cluster)
    return InCharge.NOBODY if who is InCharge.TOPOLOGIST and not covering(found, cluster) else who


def _cluster_faults(found: Survey) -> Iterator[str]:
    """Checks what the Clusters need that were handed over while Cluster API's controller runs."""
    if not (marked := list(filter(is_marked, found.clusters))):
        return
    if neither := [each for each in marked if found.handover.who_has(each) is InCharge.NOBODY]:
        yield f"neither controller reconciles {_clusters(neither)}, as {found.handover.why_nobody()}"
    if ours := list(filter(found.handover.is_ours, marked)):
        yield from orphans(found, ours)
    again, hooks = "run `topologist switch to-topologist` for it again", found.webhooks
    if any(
        not each.ours and each.path in CLUSTER_WEBHOOKS and NOT_HANDED_OVER not in each.conditions for each in hooks
    ):
        yield f"Cluster API's webhooks refuse updates to {_clusters(marked)}, as after `clusterctl upgrade`: {again}"
    if not {each.path for each in hooks if each.ours}.issuperset(CLUSTER_WEBHOOKS):
        yield f"topologist's webhooks do not answer for {_clusters(marked)}: {again}"


def _step(found: Survey) -> Step:
    """Works out the step. A core manager that is scaled to zero counts as what it will be when it is scaled up."""
    if not any(each.has_gate(TOPOLOGY_GATE) for each in found.core if each.live or each.ref.kind == "Deployment"):
        return Step.HANDED_OVER
    if found.controllers:
        return Step.STANDING_BY if any(not each.ours for each in found.webhooks) else Step.WEBHOOKS_MOVED
    return Step.OBSERVING if found.observers else Step.ORDINARY


def _core_faults(found: Survey) -> Iterator[str]:
    live = [manager for manager in found.core if manager.live]
    if not any(manager.ref.kind == "Deployment" for manager in live):
        yield f"{found.core[0].ref} is scaled to 0, so no Machine is created or removed: scale it up"
    elif len({manager.runs_topologies for manager in live}) > 1:
        lagging = next(manager for manager in live if manager.runs_topologies != live[0].runs_topologies)
        yield f"{live[0].ref} and {lagging.ref} disagree on {TOPOLOGY_GATE}: wait until the old Pods are gone"


def _webhook_faults(found: Survey) -> Iterator[str]:
    theirs = [each for each in found.webhooks if not each.ours]
    ours = [each for each in found.webhooks if each.ours]
    if theirs and any(manager.live and not manager.runs_topologies for manager in found.core):
        entries = first_few(each.name for each in theirs)
        yield (
            f"the core manager has {TOPOLOGY_GATE} off but still answers {entries}, and "
            "its validation refuses every class and every change to a topology: turn those entries off, or the gate on"
        )
    for path, purpose in WEBHOOKS.items():
        if not any(each.path == path and HANDED_OVER not in each.conditions for each in found.webhooks):
            yield f"no webhook {purpose}: register topologist's, or turn Cluster API's on with its gate"
    if ours and not any(controller.ready for controller in found.controllers):
        yield "topologist's webhooks have no ready Pod, so changes to Clusters fail: start one, or remove them"
    if untrusted := [each.name for each in ours if not each.has_ca]:
        entries = first_few(untrusted)
        yield f"no caBundle in {entries}, so the API server cannot call it: look at cert-manager's cainjector"


def _teardown_faults(found: Survey) -> Iterator[str]:
    """Checks that the core manager's deletions reach our webhook, if an extension may want to hold one."""
    if not (found.delete_hooks and _calls_hooks(found)):
        return
    entries, namespace = [each for each in found.webhooks if each.path == teardown.PATH], found.core[0].ref.namespace
    loss = f"with the gate off, Cluster API deletes Machines without waiting for {first_few(found.delete_hooks)}"
    if not entries:
        yield f"{loss}: register topologist's teardown webhooks, which the chart adds with featureGates.RuntimeSDK"
    elif not all(any(f"system:serviceaccount:{namespace}:" in text for text in each.conditions) for each in entries):
        yield f"{loss}: the teardown webhooks must match the accounts of {namespace}, so set the chart's coreNamespace"


def _calls_hooks(found: Survey) -> bool:
    return any(controller.manager.has_gate("RuntimeSDK") for controller in found.controllers)


def _deployment_faults(found: Survey) -> Iterator[str]:
    for controller in found.controllers:
        ref, elects = controller.manager.ref, controller.manager.has_switch("leader-elect")
        if not controller.ready:
            yield f"{ref} has no ready Pod: read its log"
        elif elects and controller.has_leader is False:
            yield f"{ref} has no leader: wait 15 seconds if it has just started, or read its log"
        if controller.replicas > 1 and not elects:
            yield f"{ref} has {controller.replicas} replicas that would all write: add --leader-elect"
        if remedy := _remedy_for_unseen_core(controller, found.core):
            yield f"{ref} cannot see the core manager, so it would write beside its topology controller: {remedy}"


def _remedy_for_unseen_core(controller: Controller, core: Sequence[ManagerProcess]) -> str | None:
    if not any(manager.ref.namespace == controller.core_namespace for manager in core):
        return f"set --core-namespace={core[0].ref.namespace}"
    if controller.may_watch_core is False:
        return f"let it list and watch Deployments and Pods in {controller.core_namespace}"
    return None


def _gate_faults(found: Survey) -> Iterator[str]:
    for provider in found.providers:
        if provider.gates.get(TOPOLOGY_GATE) is False:
            yield f"{provider.ref} has {TOPOLOGY_GATE} off: turn it on, in every manager but the core one"
    for ours in *(controller.manager for controller in found.controllers), *found.observers:
        for gate in _SHARED_GATES:
            if found.core[0].has_gate(gate) and not ours.has_gate(gate):
                yield f"{ours.ref} lacks a gate that the core manager has on: add --feature-gates={gate}=true"


def orphans(found: Survey, clusters: Sequence[Object]) -> Iterator[str]:
    """Checks that a controller of topologist's looks after each of these Clusters."""
    if not found.controllers:
        what = _clusters(clusters) if found.handover.upstream_active else "topologies"
        yield f"nothing reconciles {what}: install topologist, or run `topologist switch to-upstream`"
    elif left := [each for each in clusters if not covering(found, each)]:
        yield f"nothing reconciles {_clusters(left)}: widen topologist's --namespace, selector or watch filter"


def covering(found: Survey, cluster: Object) -> ManagerProcess | None:
    """Returns the topologist controller whose namespaces, selector and watch filter match the Cluster."""
    return next((each.manager for each in found.controllers if _covers(each.manager, cluster)), None)


def _covers(manager: ManagerProcess, cluster: Object) -> bool:
    namespaces = {name for given in manager.values("namespace") for name in given.split(",") if name}
    labels, watch_filter = labels_of(cluster), manager.value("watch-filter")
    return (
        (not namespaces or cluster["metadata"]["namespace"] in namespaces)
        and watch_filter in ("", labels.get(keys.WATCH_FILTER))
        and all(term.holds(labels) for term in parse_selector(manager.value("cluster-selector")))
    )


def _warnings(found: Survey, step: Step) -> Iterator[str]:
    core = found.core[0]
    if limit := next((flag for flag in ("namespace", "watch-filter") if core.value(flag)), None):
        yield f"{core.ref} has --{limit}, so none of its controllers serves the other Clusters"
    answer_for_all = any(each.ours and HANDED_OVER not in each.conditions for each in found.webhooks)
    if step is Step.STANDING_BY and answer_for_all and any(map(is_marked, found.clusters)):
        yield (
            "topologist's webhooks also answer for Clusters that were not handed over, so no Cluster can be edited or "
            "handed back while topologist is down: set the chart's webhooks.register to false, then repeat "
            "`topologist switch to-topologist`"
        )
    if failing := _with_reason(found.clusters, outcomes.FAILED):
        yield f"{_clusters(failing)} cannot be reconciled: see `topologist status`"
    if upgrading := _with_reason(found.clusters, outcomes.UPGRADING):
        yield f"{_clusters(upgrading)} in mid-upgrade: with the gate off, a new Machine may start at the old version"
    if _calls_hooks(found) and (deleting := list(filter(awaits_delete_hook, found.clusters))):
        yield f"deleting {_clusters(deleting)} waits for {BEFORE_DELETE}: see `topologist status`; {SKIP_DELETE_HOOK}"
    if found.old_stored_versions:
        who = "topologist" if step is Step.HANDED_OVER else "the core manager"
        yield (
            f"ClusterClasses may still be stored as {first_few(found.old_stored_versions)}: "
            f"do not upgrade Cluster API until {who} has migrated them"
        )


def _held_changes(found: Survey) -> Iterator[str]:
    """Reports every held change, since each may replace a Cluster's machines as soon as the gate is turned on."""
    held = [(each.cluster, each.cause) for each in found.pinned]
    for cluster in _with_reason(filter(found.handover.is_ours, found.clusters), outcomes.HELD):
        message = dig(find(cluster, TOPOLOGY_RECONCILED), "message", default="")
        held.append((Ref.of(cluster), " ".join(message.split())))
    for ref, cause in sorted(held):
        yield f"{ref} has a held change, which Cluster API's controller would make at once: {cause}"


def _ignored_pins(found: Survey) -> Iterator[str]:
    if pinned := found.old_pins:
        yield (
            f"a pin or a RolloutPolicy has no effect on {_clusters(pinned)} under Cluster API's controller, and a "
            "switch to topologist may bring back an old revision: `topologist switch` checks for that; before a "
            "switch by hand, read about old pins in docs/troubleshooting.md"
        )


def _with_reason(clusters: Iterable[Object], reason: str) -> list[Object]:
    return [each for each in clusters if dig(find(each, TOPOLOGY_RECONCILED), "reason") == reason]


def _clusters(clusters: Sequence[Object]) -> str:
    names = first_few(map(key_of, clusters), 5)
    return f"Clusters {names}" if clusters[1:] else f"Cluster {names}"
