"""One Cluster's future with a change, against its future without."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from api import keys
from api.errors import InvalidObject, UserError
from api.objects import Object, Ref, drop, is_deleting, name_of
from reconciler.commands.plan.effects import Move, Narrator
from reconciler.commands.plan.report import ClusterReport, Write
from reconciler.core import references
from reconciler.core.desired import variables
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.gates import Gates
from reconciler.core.plan import outcomes
from reconciler.core.plan.changes import ABSENT, Change, value_differences
from reconciler.core.plan.compare import Confirm
from reconciler.core.plan.steps import Create, Delete, PatchCluster, Repair, Step, Update
from reconciler.core.questions import Asking
from reconciler.core.reader import Reader, Unreadable
from reconciler.core.roles import CLUSTER, CONTROL_PLANE_MACHINES, DEPLOYMENT, Role
from reconciler.core.simulate import machines
from reconciler.core.simulate.forecast import Forecast, KnownNoOps, forecast
from reconciler.core.simulate.holds import hold_cause
from reconciler.core.simulate.machines import Machines
from reconciler.core.simulate.overlay import Overlay
from reconciler.sources.files.fileset import gates_for

PAUSED = "the Cluster is paused"
_REPOINTED = {(*path, "name") for path in (*references.WORKER_PATHS.values(), *references.CONTROL_PLANE_PATHS.values())}
_REPAIR = Change(("metadata", "managedFields"), ABSENT, ABSENT)
_VERBS = {Create: "create", Update: "update", PatchCluster: "update", Repair: "update", Delete: "delete"}


@dataclass(frozen=True)
class Subject:
    """A Cluster, and what it is reconciled from or why that cannot be had."""

    cluster: Object
    blueprint: Blueprint | UserError


@dataclass(frozen=True)
class Comparison:
    report: ClusterReport  # Without the text of `error`, which the caller may want to place in a file.
    error: UserError | None = None
    is_old_error: bool = False
    is_unknown: bool = False
    creations: tuple[Object, ...] = ()  # No dry run has seen them yet.


def unpaused(cluster: Object) -> Object:
    return drop(drop(cluster, ("spec", "paused")), ("metadata", "annotations", keys.PAUSED))


def foresee(
    subject: Subject, reader: Reader, gates: Gates, confirm: Confirm, known_no_ops: KnownNoOps | None = None
) -> Asking[Forecast]:
    """For a paused Cluster, what happens once it is resumed."""
    if isinstance(blueprint := subject.blueprint, UserError):
        return Forecast((), subject.cluster, Overlay(reader), blueprint, isinstance(blueprint, Unreadable))
    gates = gates_for(blueprint.cls, gates)
    return (yield from forecast(unpaused(subject.cluster), blueprint, reader, gates, confirm, known_no_ops))


def compare(
    before: Subject | None, after: Subject, reader: Reader, gates: Gates, narrator: Narrator
) -> Asking[Comparison]:
    report = ClusterReport(Ref.of(after.cluster))
    if is_deleting(after.cluster):
        return Comparison(report)
    future = yield from foresee(after, reader, gates, Confirm.EVERYTHING)
    moves = [] if future.error else list(_moves(after.cluster, future))
    if not moves and not future.error:
        return Comparison(report)
    anyway = None
    if before:
        is_same = before.cluster is after.cluster and before.blueprint is after.blueprint
        known = future.passes[0].known_no_ops if future.passes else None
        anyway = future if is_same else (yield from foresee(before, reader, gates, Confirm.EVERYTHING, known))
    if future.error:
        is_old = anyway is not None and _cause(anyway.error) == _cause(future.error)
        return Comparison(report, future.error, is_old, future.unknown)

    baseline = list(_moves(before.cluster, anyway)) if before and anyway and not anyway.error else []
    caused, pending = _split(moves, baseline)
    steps = () if outcomes.paused(after.cluster) else future.steps
    report = replace(
        report,
        effects=narrator.effects(caused, anyway.passes[0].desired if anyway and anyway.passes else {}),
        pending=narrator.effects(pending, {}),
        machines=_count([move for move in caused if not move.held], future),
        held_machines=_count([move for move in caused if move.held], future),
        writes=tuple(write for step in steps for write in _writes(step, after.cluster)),
    )
    creations = (move.step.object for move in caused if isinstance(move.step, Create) and not move.changes)
    return Comparison(report, creations=tuple(creations))


def _cause(error: UserError | None) -> str:
    """An edit elsewhere in an object moves the place of a fault, and is not its cause."""
    return error.cause if isinstance(error, InvalidObject) else str(error)


def _moves(cluster: Object, future: Forecast) -> Iterator[Move]:
    paused = PAUSED if outcomes.paused(cluster) else ""
    waits = {hold.step.role.parent: hold_cause(hold, plan) for plan in future.passes for hold in plan.holds}
    if future.existing and (changes := tuple(_cluster_changes(unpaused(cluster), future.cluster))):
        yield Move(Update(CLUSTER, future.cluster, cluster, changes), held=paused)
    elif not future.existing and future.steps:
        yield Move(Create(CLUSTER, cluster), held=paused)
    waiting: set[Role] = set()
    for plan in future.passes:
        for step in filter(None, map(_visible, plan.steps)):
            cause = waits[step.role.parent] if step.role.parent in waiting and future.existing else ""
            yield Move(step, plan.desired.get(step.role), paused, cause)
        waiting |= {hold.step.role.parent for hold in plan.holds}
    last = future.passes[-1]
    for hold in future.holds:
        yield Move(hold.step, last.desired.get(hold.step.role), paused or hold_cause(hold, last))


def _visible(step: Step) -> Create | Update | Delete | None:
    """A rotation is shown once, on the template: not also where it is referred to, nor as the old one's deletion."""
    if isinstance(step, Repair):
        return Update(step.role, step.object, step.object, (_REPAIR,))
    if isinstance(step, PatchCluster) or (isinstance(step, Delete) and step.role == CONTROL_PLANE_MACHINES):
        return None
    if isinstance(step, Update) and not step.role.part:
        changes = tuple(change for change in step.changes if change.path not in _REPOINTED)
        return replace(step, changes=changes) if changes else None
    return step


def _cluster_changes(before: Object, after: Object) -> Iterator[Change]:
    """Variables go by name, which stays legible when their values are masked."""
    if before is after:
        return
    yield from value_differences(drop(before, variables.TOPOLOGY), drop(after, variables.TOPOLOGY))
    for (role, _, old), (_, _, new) in zip(variables.value_lists(before), variables.value_lists(after), strict=True):
        at = variables.VARIABLES if role == CLUSTER else (*variables.TOPOLOGY, str(role), "variables")
        was, now = ({each["name"]: each.get("value") for each in side} for side in (old, new))
        yield from value_differences(was, now, at)


def _split(moves: Sequence[Move], baseline: Sequence[Move]) -> tuple[list[Move], list[Move]]:
    """Into what the change causes and what is pending anyway. Releasing what was held is a cause."""
    known = {(key, bool(move.held)) for move in baseline for key in _keys(move)}
    caused, pending = [], []
    for move in moves:
        is_known = [(key, False) in known or (key, bool(move.held)) in known for key in _keys(move)] if known else []
        if not any(is_known):
            caused.append(move)
        elif all(is_known):
            pending.append(move)
        else:
            caused.append(move.only([each for each, old in zip(move.changes, is_known, strict=True) if not old]))
            pending.append(move.only([each for each, old in zip(move.changes, is_known, strict=True) if old]))
    return caused, pending


def _keys(move: Move) -> list[tuple[Role, object]]:
    return [(move.step.role, change.digest) for change in move.changes] or [(move.step.role, type(move.step))]


def _count(moves: Sequence[Move], future: Forecast) -> Machines:
    return sum(machines.count((move.step for move in moves), future.existing).values(), Machines())


def _writes(step: Step, cluster: Object) -> Iterator[Write]:
    is_named = "uid" in cluster["metadata"] or step.role == CLUSTER
    yield Write(_VERBS[type(step)], step.object["kind"], name_of(step.object) if is_named else None)
    if isinstance(step, Delete) and step.role.is_worker and step.role.kind == DEPLOYMENT:
        yield from (Write("delete", ref.kind, ref.name) for ref in references.targets(step.object))  # By its finalizer.
