"""What a Cluster's TopologyReconciled condition and upgrade plans say."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from api import keys
from api.objects import Object, annotations_of, dig, drop, put, same
from reconciler.core.desired.hooks import AFTER_UPGRADE, Hooks
from reconciler.core.desired.observed import Observed
from reconciler.core.desired.stuck_upgrades import misspelt_by_nodes, misspelt_version
from reconciler.core.desired.upgrade_plans import UpgradePlans
from reconciler.core.desired.upgrades import Decision, Mark, UpgradeState
from reconciler.core.plan import conditions
from reconciler.core.plan.conditions import BULLET, TOPOLOGY_RECONCILED, Outcome
from reconciler.core.plan.steps import Create, Delete, Hold
from reconciler.core.roles import CONTROL_PLANE, WORKER_KINDS, Role

FAILED = "ReconcileFailed"
HELD = "ChangesHeld"
PAUSED = "Paused"
UPGRADING = "ClusterUpgrading"
SUCCEEDED = Outcome("True", "ReconcileSucceeded")
# Cluster API words a blocking hook this way too, and reports it nowhere else, so this text is part of its interface.
HOOKS_BLOCK = "Following hooks are blocking"
_NAMES_SHOWN = 3


def failed(cause: object, *notes: str) -> Outcome:
    return Outcome("False", FAILED, str(cause), notes=notes)


def paused(cluster: Object) -> Outcome | None:
    causes = []
    if dig(cluster, "spec", "paused"):
        causes.append("Cluster spec.paused is set to true")
    if keys.PAUSED in annotations_of(cluster):
        causes.append(f"Cluster has the {keys.PAUSED} annotation")
    return Outcome("False", PAUSED, ", ".join(causes)) if causes else None


def deleting(hooks: Hooks) -> Outcome:
    return Outcome("False", "Deleting", ". ".join(["Cluster is deleting", *_blocking(hooks, "delete")]))


def creation_blocked(hooks: Hooks) -> Outcome:
    return Outcome("False", "ClusterCreating", "".join(_blocking(hooks, "Cluster topology creation")))


def wait_cause(mark: Mark, hooks: Hooks) -> str:
    """Says why the control plane or a worker waits during an upgrade."""
    return next(iter(_blocking(hooks, "upgrade")), f"it {mark.value}")


def held(holds: Iterable[Hold]) -> Outcome | None:
    """Returns the outcome for changes that wait on a person rather than on an upgrade."""
    by_cause = defaultdict(list)
    for hold in holds:
        if not hold.by_upgrade:
            by_cause[hold.cause].append(_describe(hold))
    lines = [f"{cause}: {_some(what, most=10)}" for cause, what in by_cause.items()]
    return Outcome("False", HELD, BULLET.join(["Changes are held", *lines])) if lines else None


def progress(
    observed: Observed, now: UpgradeState, decision: Decision, hooks: Hooks, unknown: Mapping[Role, str], refusal: str
) -> Outcome:
    plane_moves = decision.marks.get(CONTROL_PLANE) is Mark.STARTING or bool(
        now.control_plane and now.control_plane.upgrading
    )
    if observed.scope.is_new or not (plane_moves or decision.marks or now.rolling or AFTER_UPGRADE in hooks.pending):
        return SUCCEEDED
    step, plane, reason = decision.versions[CONTROL_PLANE], observed.kind(CONTROL_PLANE)[1], UPGRADING
    lines = _blocking(hooks, "upgrade")
    if plane_moves:
        lines.append(f"{plane} upgrading to version {step}{_rest(now.plans.control_plane, step)}")
        lines += filter(None, [misspelt_version(observed.objects[CONTROL_PLANE])])
    elif now.plans.control_plane:
        lines.append(f"{plane} pending upgrade to version {', '.join(now.plans.control_plane)}")
    for kind in WORKER_KINDS:
        marks = {role: mark for role, mark in decision.marks.items() if role.kind == kind}
        marks |= {role: Mark.STARTING for role in now.rolling if role.kind == kind}
        lines += _worker_lines(observed, kind, marks, step, now.plans.workers)
        only_deferred = set(marks.values()) - {Mark.PENDING_CREATE} == {Mark.DEFERRED}
        if only_deferred and reason == UPGRADING and not (hooks.blocking or plane_moves):
            reason = f"{kind}sUpgradeDeferred"
    lines += misspelt_by_nodes(observed, now.rolling)
    lines += [f"cannot tell whether {role} has finished: {cause}" for role, cause in unknown.items()]
    message = BULLET.join([f"Cluster is upgrading to {now.target}", *lines, *filter(None, [refusal])])
    return Outcome("False", reason, message, is_error=bool(refusal))


def cluster_status(cluster: Object, outcome: Outcome, plans: UpgradePlans | None, now: str) -> Object | None:
    """Returns the Cluster's status with the outcome of a reconcile in it, or None if it has that already."""
    before = cluster.get("status") or {}
    status = conditions.with_condition(before, TOPOLOGY_RECONCILED, outcome, cluster["metadata"]["generation"], now)
    if plans is not None:
        for part, versions in ("controlPlane", plans.control_plane), ("workers", plans.workers):
            path = (part, "upgradePlan")
            status = put(status, path, [{"version": each} for each in versions]) if versions else drop(status, path)
    return None if same(_unordered(before), _unordered(status)) else status


def _unordered(status: Object) -> Object:
    """Ignores the order of conditions: reordering other controllers' is no reason for a write."""
    for path in ("conditions",), ("deprecated", "v1beta1", "conditions"):
        status = put(status, path, {each["type"]: each for each in dig(status, *path) or []})
    return status


def _worker_lines(
    observed: Observed, kind: str, marks: Mapping[Role, Mark], step: str, plan: Sequence[str]
) -> Iterator[str]:
    for mark, text in (
        (Mark.STARTING, f"upgrading to version {step}{_rest(plan, step)}"),
        (Mark.PENDING, f"pending upgrade to version {', '.join(plan or [step])}"),
        (Mark.DEFERRED, f"upgrade to version {step} deferred using defer-upgrade or hold-upgrade-sequence annotations"),
        (Mark.PENDING_CREATE, "creation deferred while control plane upgrade is in progress"),
    ):
        roles = [role for role in marks if marks[role] is mark]
        names = sorted(role.name if mark is Mark.PENDING_CREATE else observed.names[role] for role in roles)
        if names:
            yield f"{kind}{'s' if names[1:] else ''} {_some(names)} {text}"


def _blocking(hooks: Hooks, what: str) -> list[str]:
    each = [f"{hook}: {answer.message}" if answer.message else hook for hook, answer in hooks.blocking.items()]
    return [f"{HOOKS_BLOCK} {what}: {'; '.join(each)}"] if each else []


def _describe(hold: Hold) -> str:
    step = hold.step
    if isinstance(step, Delete):
        return f"deleting {step.role}"
    if isinstance(step, Create) and not step.predecessor:
        return f"creating {step.role}"
    return f"{step.role} ({_some([change.field for change in step.changes])})"


def _rest(plan: Sequence[str], step: str) -> str:
    later = [version for version in plan if version != step]
    return f" ({', '.join(later)} pending)" if later else ""


def _some(names: Sequence[str], most: int = _NAMES_SHOWN) -> str:
    return ", ".join([*names[:most], *([f"... ({len(names) - most} more)"] if names[most:] else [])])
