"""Turns the plans of a replay into operations: each step or hold once, with why it waits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from api import keys
from api.objects import Object, dig, drop, put, same, without
from reconciler.core import references
from reconciler.core.desired import variables
from reconciler.core.desired.draft import Draft
from reconciler.core.plan.changes import ABSENT, Change, value_differences
from reconciler.core.plan.impact.ruling import IN_PLACE, Impact, Ruling
from reconciler.core.plan.steps import Create, Delete, PatchCluster, Plan, Repair, Update, rulings_of
from reconciler.core.roles import CLUSTER, CONTROL_PLANE_MACHINES, INFRASTRUCTURE, LIST_FIELDS, Role
from reconciler.core.simulate.fates import Fate
from reconciler.core.simulate.replay import Replay

# The path of each template's name in the control plane or worker that refers to it, and the part that it names.
_TEMPLATE_NAMES = {
    **{(*path, "name"): part for part, path in references.WORKER_PATHS.items()},
    **{(*path, "name"): INFRASTRUCTURE for path in references.CONTROL_PLANE_PATHS.values()},
}
_UPGRADE_ENDS = ("metadata", "annotations", keys.UPGRADE_STEP), ABSENT  # Implied by the upgrade, so not shown.
_REPAIR = Change(("metadata", "managedFields"), ABSENT, ABSENT)


@dataclass(frozen=True)
class Operation:
    """One thing that happens to one object, or would if it were not held."""

    step: Create | Update | Delete
    draft: Draft | None = None  # The desired object, which knows where each field came from.
    held: str = ""  # Why it does not happen until someone acts.
    waits: str = ""  # Why it does not happen at once, if it then goes ahead by itself.
    cause: str = ""  # Set for a change to the Cluster that the controller does not make.
    fates: Mapping[Ruling, Fate] = field(default_factory=dict)  # What each ruling comes to, for the Machines there are.

    @property
    def changes(self) -> tuple[Change, ...]:
        return () if isinstance(self.step, Delete) else self.step.changes

    def fate(self, ruling: Ruling) -> Fate:
        return self.fates.get(ruling, Fate(ruling.impact, ruling.reason))

    @property
    def impact(self) -> Impact:
        return max((self.fate(each).impact for each in rulings_of(self.step)), default=Impact.IN_PLACE)

    @property
    def is_in_place(self) -> bool:
        """Returns whether it is an update that nothing holds, and that no rule about Machines applies to."""
        return isinstance(self.step, Update) and not self.held and all(each.ruling == IN_PLACE for each in self.changes)

    def only(self, changes: Sequence[Change]) -> "Operation":
        assert not isinstance(self.step, Delete)
        return replace(self, step=replace(self.step, changes=tuple(changes)))


def operations(cluster: Object, result: Replay, held: str) -> Iterator[Operation]:
    """Yields them in order. `cluster` is what the replay began with, and `held` says what holds all of it."""
    changes = tuple(
        each for each in cluster_changes(cluster, result.cluster) if (each.path, each.after) != _UPGRADE_ENDS
    )
    if result.existing and changes:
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


def cluster_changes(before: Object, after: Object) -> Iterator[Change]:
    """Compares workers and variables by name, which stays legible when values are masked."""
    if not same(before, after):
        yield from value_differences(by_name(before), by_name(after))


def by_name(cluster: Object) -> Object:
    """Returns the Cluster with its lists of workers and of variables turned into maps by name."""

    def with_values(entry: Object, path: tuple[str, ...]) -> Object:
        found = dig(entry, *path)
        return put(entry, path, {each["name"]: each.get("value") for each in found}) if found else drop(entry, path)

    overrides, plane = ("variables", "overrides"), (*variables.TOPOLOGY, "controlPlane")
    cluster = with_values(with_values(cluster, variables.VARIABLES), (*plane, *overrides))
    for at in ((*variables.TOPOLOGY, "workers", name) for name in LIST_FIELDS.values()):
        if entries := dig(cluster, *at):
            cluster = put(
                cluster, at, {each["name"]: with_values(without(each, ["name"]), overrides) for each in entries}
            )
    return cluster
