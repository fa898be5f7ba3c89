"""Turns the plans of a replay into operations: each step or hold once, with why it waits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from api.objects import Object, drop
from reconciler.core import references
from reconciler.core.desired import variables
from reconciler.core.desired.draft import Draft
from reconciler.core.plan.changes import ABSENT, Change, value_differences
from reconciler.core.plan.steps import Create, Delete, PatchCluster, Plan, Repair, Update
from reconciler.core.roles import CLUSTER, CONTROL_PLANE_MACHINES, INFRASTRUCTURE, Role
from reconciler.core.simulate.replay import Replay

# The path of each template's name in the control plane or worker that refers to it, and the part that it names.
_TEMPLATE_NAMES = {
    **{(*path, "name"): part for part, path in references.WORKER_PATHS.items()},
    **{(*path, "name"): INFRASTRUCTURE for path in references.CONTROL_PLANE_PATHS.values()},
}
_REPAIR = Change(("metadata", "managedFields"), ABSENT, ABSENT)


@dataclass(frozen=True)
class Operation:
    """One thing that happens to one object, or would if it were not held."""

    step: Create | Update | Delete
    draft: Draft | None = None  # The desired object, which knows where each field came from.
    held: str = ""  # Why it does not happen until someone acts.
    waits: str = ""  # Why it does not happen at once, if it then goes ahead by itself.

    @property
    def changes(self) -> tuple[Change, ...]:
        return () if isinstance(self.step, Delete) else self.step.changes

    def only(self, changes: Sequence[Change]) -> "Operation":
        assert not isinstance(self.step, Delete)
        return replace(self, step=replace(self.step, changes=tuple(changes)))


def operations(cluster: Object, result: Replay, held: str) -> Iterator[Operation]:
    """Yields them in order. `cluster` is what the replay began with, and `held` says what holds all of it."""
    if result.existing and (changes := tuple(_cluster_changes(cluster, result.cluster))):
        yield Operation(Update(CLUSTER, result.cluster, cluster, changes), held=held)
    elif not result.existing and any(plan.steps for plan in result.plans):
        yield Operation(Create(CLUSTER, cluster), held=held)
    waits: dict[Role, str] = {}
    for plan in result.plans:
        for step in _visible_steps(plan):
            yield Operation(step, plan.desired.get(step.role), held, waits.get(step.role.parent, ""))
        waits |= {hold.step.role.parent: hold.cause for hold in plan.holds if result.existing}
    last = result.plans[-1]
    for hold in last.holds:
        yield Operation(hold.step, last.desired.get(hold.step.role), held or hold.cause)


def split(found: Sequence[Operation], baseline: Sequence[Operation]) -> tuple[list[Operation], list[Operation]]:
    """Splits operations into those that a change causes and those pending anyway. Releasing a hold is a cause."""
    known = {(key, bool(each.held)) for each in baseline for key in _keys(each)}
    caused, pending = [], []
    for each in found:
        is_known = [(key, False) in known or (key, bool(each.held)) in known for key in _keys(each)] if known else []
        if not any(is_known):
            caused.append(each)
        elif all(is_known):
            pending.append(each)
        else:
            caused.append(each.only([change for change, old in zip(each.changes, is_known, strict=True) if not old]))
            pending.append(each.only([change for change, old in zip(each.changes, is_known, strict=True) if old]))
    return caused, pending


def _keys(each: Operation) -> list[tuple[Role, object]]:
    return [(each.step.role, change.digest) for change in each.changes] or [(each.step.role, type(each.step))]


def _visible_steps(plan: Plan) -> Iterator[Create | Update | Delete]:
    """Shows a rotation once, on the new template: not also on its referrer, nor as the old template's deletion."""
    created = {step.role for step in plan.steps if isinstance(step, Create)}
    for step in plan.steps:
        if isinstance(step, Repair):
            yield Update(step.role, step.object, step.object, (_REPAIR,))
        elif isinstance(step, Update):
            repointed = {path for path, part in _TEMPLATE_NAMES.items() if step.role.with_part(part) in created}
            if changes := tuple(change for change in step.changes if change.path not in repointed):
                yield replace(step, changes=changes)
        elif not (isinstance(step, PatchCluster) or (isinstance(step, Delete) and step.role == CONTROL_PLANE_MACHINES)):
            yield step


def _cluster_changes(before: Object, after: Object) -> Iterator[Change]:
    """Compares variables by name, which stays legible when their values are masked."""
    if before is after:
        return
    yield from value_differences(drop(before, variables.TOPOLOGY), drop(after, variables.TOPOLOGY))
    for (role, _, old), (_, _, new) in zip(variables.value_lists(before), variables.value_lists(after), strict=True):
        at = variables.VARIABLES if role == CLUSTER else (*variables.TOPOLOGY, str(role), "variables")
        was, now = ({each["name"]: each.get("value") for each in side} for side in (old, new))
        yield from value_differences(was, now, at)
