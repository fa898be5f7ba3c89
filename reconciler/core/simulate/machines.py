"""What steps do to machines, counted."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from api import keys
from api.objects import Object, annotations_of, dig
from reconciler.core.plan.changes import ABSENT
from reconciler.core.plan.impact import Impact, worst
from reconciler.core.plan.steps import Create, Delete, Step, Update
from reconciler.core.roles import CONTROL_PLANE, Role

REPLICAS = ("spec", "replicas")


@dataclass(frozen=True)
class Machines:
    """Counts machines. A machine counts once, however many rollouts it goes through."""

    replaced: int = 0
    may_be_replaced: int = 0
    deleted: int = 0
    created: int = 0

    @classmethod
    def between(cls, before: int, after: int, impact: Impact) -> "Machines":
        """Counts for one control plane or worker that goes from `before` to `after` replicas."""
        before, after = max(before, 0), max(after, 0)  # The CRDs let a negative number through.
        kept = min(before, after)
        return cls(
            kept * (impact is Impact.REPLACES), kept * (impact is Impact.MAY_REPLACE), before - kept, after - kept
        )

    def __add__(self, other: "Machines") -> "Machines":
        return Machines(
            self.replaced + other.replaced,
            self.may_be_replaced + other.may_be_replaced,
            self.deleted + other.deleted,
            self.created + other.created,
        )

    def __bool__(self) -> bool:
        return self != Machines()


def impact_of(step: Step) -> Impact:
    if isinstance(step, Create) and step.predecessor:
        return Impact.REPLACES
    return worst(step.role, step.object, step.changes) if isinstance(step, Create | Update) else Impact.IN_PLACE


def has_machines(role: Role) -> bool:
    return role == CONTROL_PLANE or role.is_worker


def replicas(role: Role, obj: Object) -> int:
    """Returns the replica count. Cluster API defaults a worker's, and a hosted control plane has none."""
    for found in dig(obj, *REPLICAS), dig(obj, "status", "replicas"):
        if isinstance(found, int):
            return found
    return default_replicas(role, obj, 0) if role.is_worker or dig(obj, "spec", "machineTemplate") else 0


def default_replicas(role: Role, obj: Object, before: int) -> int:
    """Returns what webhooks fill in for an absent `replicas`: one, unless an autoscaler's range says otherwise."""
    low, high = (annotations_of(obj).get(key, "") for key in (keys.AUTOSCALER_MIN, keys.AUTOSCALER_MAX))
    if role.is_worker and low.isdecimal() and high.isdecimal():
        return max(int(low), min(before, int(high)))
    return 1


def count(steps: Iterable[Step], existing: Mapping[Role, Object]) -> Machines:
    """Counts over the control plane and each worker. `existing` are the objects before the steps."""
    by_parent: dict[Role, list[Step]] = {}
    for step in steps:
        if has_machines(step.role.parent):
            by_parent.setdefault(step.role.parent, []).append(step)
    return sum((_count(role, own, existing.get(role)) for role, own in by_parent.items()), Machines())


def _count(role: Role, steps: list[Step], current: Object | None) -> Machines:
    before = after = replicas(role, current) if current else 0
    for step in steps:
        after = _replicas_after(step, after) if step.role == role else after
    return Machines.between(before, after, max(map(impact_of, steps)))


def _replicas_after(step: Step, before: int) -> int:
    if isinstance(step, Delete):
        return 0
    if isinstance(step, Create):
        return replicas(step.role, step.object)
    for change in step.changes if isinstance(step, Update) else ():
        if change.path == REPLICAS and change.after is ABSENT:
            return default_replicas(step.role, step.object, before)
        if change.path == REPLICAS and isinstance(change.after, int):
            return change.after
    return before
