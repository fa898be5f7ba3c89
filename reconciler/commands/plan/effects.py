"""Reduces the steps of many reconciles to the net effect on each object, with the cause of each field."""

import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from api import keys
from api.errors import InvalidObject, UserError
from api.objects import FieldPath, Json, Object, Ref, dig, labels_of, name_of, same
from reconciler.commands.masking import Mask, Masking
from reconciler.commands.plan.report import Action, ClusterReport, Effect, Field, Write
from reconciler.core import references
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.draft import Draft, Layer, Source
from reconciler.core.identity import applied_entry
from reconciler.core.plan import privacy
from reconciler.core.plan.changes import ABSENT, Change, value_differences
from reconciler.core.plan.impact.ruling import Impact
from reconciler.core.plan.ownership import managers_of
from reconciler.core.plan.provenance import Link, chain, in_force, name_source, value_at, variables_read
from reconciler.core.plan.scaling import REPLICAS
from reconciler.core.plan.steps import Create, Delete, PatchCluster, Repair, Step, Update
from reconciler.core.roles import CLUSTER, DEPLOYMENT, HEALTH_CHECK, Role
from reconciler.core.simulate import inventory
from reconciler.core.simulate.edits import OWN_EDIT
from reconciler.core.simulate.operations import Operation
from reconciler.core.simulate.simulation import Simulation
from reconciler.sources.files.fileset import FileSet

_ACTIONS = {
    Impact.IN_PLACE: Action.IN_PLACE,
    Impact.REPLACES_LATER: Action.REPLACES_LATER,
    Impact.MAY_REPLACE: Action.MAY_REPLACE,
    Impact.REPLACES: Action.REPLACES,
}
_VERBS = {Create: "create", Update: "update", PatchCluster: "update", Repair: "update", Delete: "delete"}
_FIELD_CAUSES = {
    "apiVersion": "the class's template has another apiVersion",
    "kind": "the class's template is of another kind",
    "managedFields": "its managedFields were lost, as after a restore",
    keys.CLONED_FROM_NAME: "the class refers to another template",
}


@dataclass(frozen=True)
class Narrator:
    """Turns a simulation into its report."""

    masking: Masking
    files: FileSet  # Causes cite their lines.

    def report(self, result: Simulation) -> ClusterReport:
        cluster = result.subject.cluster
        if result.error:
            report, cause = self.failed(cluster, result.error), self.files.explain(result.error)
            if result.is_unknown:
                return replace(report, not_evaluated=cause)
            return replace(report, fails_already=cause) if result.fails_already else replace(report, fails=cause)
        mask = self.masking.of(_sides(result))
        return ClusterReport(
            Ref.of(cluster),
            self._effects(result, mask, result.caused, result.baseline),
            self._effects(result, mask, result.pending, {}),
            result.machines,
            result.held_machines,
            tuple(write for step in result.writes for write in _writes(step, cluster)),
            needs_slot=bool(result.disruptions),
            labels=labels_of(cluster),
        )

    def failed(self, cluster: Object, error: UserError) -> ClusterReport:
        """Begins the report of a Cluster that has an error."""
        ref = Ref.of(cluster)
        place = self.files.place(ref, error.path) if isinstance(error, InvalidObject) and error.ref == ref else ""
        return ClusterReport(ref, labels=labels_of(cluster), fault_place=place)

    def _effects(
        self, result: Simulation, mask: Mask, operations: Sequence[Operation], old_drafts: Mapping[Role, Draft]
    ) -> tuple[Effect, ...]:
        """Turns operations into effects. `old_drafts` are what was desired without the change."""
        by_object: dict[tuple[Role, str], list[Operation]] = {}
        for operation in operations:
            by_object.setdefault((operation.step.role, operation.held), []).append(operation)
        return tuple(
            effect
            for (role, _), own in by_object.items()
            for effect in self._of_object(result, mask, own, old_drafts.get(role))
        )

    def _of_object(
        self, result: Simulation, mask: Mask, operations: list[Operation], old: Draft | None
    ) -> Iterator[Effect]:
        first, last = operations[0], operations[-1]
        role, obj = last.step.role, last.step.object
        blank = Effect(role, obj["kind"], Action.IN_PLACE, held=last.held, waits=first.waits)
        for operation in operations:
            if not operation.changes:  # Whatever follows a creation is part of it.
                action = Action.DELETES if isinstance(operation.step, Delete) else Action.CREATES
                yield replace(
                    blank, action=action, cause=self._why_whole(operation), places=self._places(operation, ())
                )
                if isinstance(operation.step, Create) and (fate := operation.fate(operation.step.ruling)).impact:
                    yield replace(blank, action=_ACTIONS[fate.impact], cause=fate.remark)
                return
        by_action: dict[Action, list[Field]] = {}
        remarks: dict[str, None] = {}
        places: dict[Action, list[str]] = {}
        for change, operation in _net(operations):
            if change.alters_value or change.before is ABSENT:
                action, remark = _action(operation, change)
                by_action.setdefault(action, []).extend(self._fields(result, mask, operation, change, old, remark))
                places.setdefault(action, []).extend(self._places(operation, change.path))
            elif role != CLUSTER:
                remarks[_why_unchanged(operation, change)] = None
                by_action.setdefault(Action.IN_PLACE, [])
        for action in Action:
            if action in by_action:
                cause = "; ".join(remarks) if action is Action.IN_PLACE else ""
                cited = tuple(dict.fromkeys(places.get(action, ())))
                yield replace(blank, action=action, fields=tuple(by_action[action]), cause=cause, places=cited)

    def _places(self, operation: Operation, path: FieldPath) -> tuple[str, ...]:
        """Returns where the files have a new Cluster, or a field that they edit in one."""
        ref = Ref.of(operation.step.object)
        if ref not in self.files.documents or (operation.cause != OWN_EDIT if path else operation.step.role != CLUSTER):
            return ()
        return (self.files.place(ref, _by_index(path, self.files.reader.objects[ref])),)

    def _fields(
        self, result: Simulation, mask: Mask, operation: Operation, change: Change, old: Draft | None, remark: str
    ) -> Iterator[Field]:
        role, new = operation.step.role, operation.draft
        cause = (operation.cause or self._why(role, change, new, old)) + remark
        for was_at, path, before, after in changed_leaves(change.path, change.path, change.before, change.after):
            sides = mask.shown(role, was_at, before, old), mask.shown(role, path, after, new)
            yield Field(path if mask.everything else _masked_path(result, mask, path, new), *sides, cause)

    def _why_whole(self, operation: Operation) -> str:
        role = operation.step.role
        if role.is_worker:
            return f"it is {'not ' if isinstance(operation.step, Delete) else ''}in the Cluster's topology"
        if role.part == HEALTH_CHECK and operation.draft:
            return self._name(operation.draft.writes[-1].source)
        if role.part == HEALTH_CHECK:
            return "the topology no longer has this health check"
        if role == CLUSTER:
            return "it is new in the files"
        return self._name(operation.draft.writes[0].source) if operation.draft and operation.draft.writes else ""

    def _why(self, role: Role, change: Change, new: Draft | None, old: Draft | None) -> str:
        if cause := _FIELD_CAUSES.get(change.path[-1]) if len(change.path) == 1 or not change.in_spec else None:
            return cause
        if role == CLUSTER:
            return "a default of the class" if "variables" in change.path else "the controller"
        now, before = (in_force(chain(draft, change.path)) if draft else () for draft in (new, old))
        fresh, gone = _besides(now, before), _besides(before, now)
        gone = [link for link in gone if not any(_same_source(link, each) for each in now)]
        # A value that was there all along and is only now visible is not the cause.
        uncovered = old and not _besides(fresh, chain(old, change.path))
        if gone and (uncovered or change.after is ABSENT):
            return "no longer set by " + self._names(gone, None)
        return self._names(fresh or now, change.path) or "no input sets it any more"

    def _names(self, links: Sequence[Link], path: FieldPath | None) -> str:
        """Names sources, with the place where each has the field at `path`."""

        def name(link: Link) -> str:
            source = link.write.source
            if path and not source.patch:
                source = source.below(*path[len(link.write.path) :])
            return self._name(source, located=path is not None)

        return "; ".join(dict.fromkeys(map(name, links)))

    def _name(self, source: Source, *, located: bool = True) -> str:
        # Each Cluster has its own file position, which would keep Clusters with the same change apart.
        located = located and source.layer is not Layer.TOPOLOGY
        place = self.files.place(source.ref, source.path) if located and source.ref else ""
        text = f"{name_source(source)} at {place}" if place else name_source(source)
        names = variables_read(source)
        return f"{text}, from variable{'s' if names[1:] else ''} {', '.join(names)}" if names else text


def _writes(step: Step, cluster: Object) -> Iterator[Write]:
    is_named = "uid" in cluster["metadata"] or step.role == CLUSTER
    yield Write(_VERBS[type(step)], step.object["kind"], name_of(step.object) if is_named else None)
    if isinstance(step, Delete) and step.role.is_worker and step.role.kind == DEPLOYMENT:
        yield from (Write("delete", ref.kind, ref.name) for ref in references.targets(step.object))  # By its finalizer.


def _same_source(one: Link, other: Link) -> bool:
    return bool(one.contribution[:2] == other.contribution[:2])


def _besides(links: Sequence[Link], others: Sequence[Link]) -> list[Link]:
    return [link for link in links if not any(same(link.contribution, other.contribution) for other in others)]


def _by_index(path: FieldPath, value: Json) -> FieldPath:
    """Turns a Cluster's path whose workers and variables go by name into one with indices."""
    if not path or not isinstance(value, dict | list):
        return ()
    if isinstance(value, dict):
        return (path[0], *_by_index(path[1:], value.get(path[0])))
    for index, entry in enumerate(value):
        if dig(entry, "name") == path[0]:
            return (index, *_by_index(("value", *path[1:]) if "value" in entry else path[1:], entry))
    return ()


def _sides(result: Simulation) -> list[tuple[Object, Blueprint]]:
    return [
        (each.cluster, each.blueprint)
        for each in (result.subject, result.before)
        if each and isinstance(each.blueprint, Blueprint)
    ]


def _masked_path(result: Simulation, mask: Mask, path: FieldPath, draft: Draft | None) -> FieldPath:
    """Masks the keys that come from a variable, before the change or after it."""
    sides = _sides(result)
    if draft is None:
        return privacy.masked_cluster_path(path, [blueprint for _, blueprint in sides], mask.variables)
    masked = [privacy.masked_path(path, draft, blueprint, cluster, mask.variables) for cluster, blueprint in sides]
    return tuple(
        next((each for each in steps if each != steps[0]), steps[0]) for steps in zip(path, *masked, strict=True)
    )


def _why_unchanged(operation: Operation, change: Change) -> str:
    """Says why a field is written although its value stays."""
    if (
        not isinstance(operation.step, Update)
        or not operation.draft
        or value_at(operation.draft.object, change.path) is not ABSENT
    ):
        return "only the manager of some fields changes"
    current = operation.step.current
    if managers := managers_of(current, change.path, applied_entry(current)):
        return f"{change.field} is no longer set, but stays, as it is also owned by {', '.join(managers)}"
    return f"{change.field} is no longer set, but stays, as it is the default"


def _net(operations: list[Operation]) -> Iterator[tuple[Change, Operation]]:
    """Returns each field's net change, from its first value to its last, and the last operation that changes it."""
    net: dict[tuple[str, ...], tuple[Change, Operation]] = {}
    for operation in operations:
        for change in operation.changes:
            before = net[change.path][0].before if change.path in net else change.before
            net[change.path] = change._replace(before=before), operation
    return iter(net.values())


def _action(operation: Operation, change: Change) -> tuple[Action, str]:
    """Returns the action, and a remark to add to the cause."""
    step = operation.step
    scales = inventory.has_machines(step.role) and not inventory.is_hosted(step.role, step.object)
    if change.path == REPLICAS and scales and not change.ruling.impact and isinstance(change.before, int):
        after, remark = change.after, ""
        if after is ABSENT:
            after = inventory.default_replicas(step.role, step.object, change.before)
            remark = f", so it defaults to {after}"
        if isinstance(after, int) and after != change.before:
            return Action.SCALES_DOWN if after < change.before else Action.SCALES_UP, remark
    fate = operation.fate(change.ruling)
    return _ACTIONS[fate.impact], fate.remark and f"; {fate.remark}"


def changed_leaves(
    was_at: FieldPath, path: FieldPath, before: Json, after: Json
) -> Iterator[tuple[FieldPath, FieldPath, Json, Json]]:
    """Splits a change to a list, which the planner treats as one field, into the items and fields that differ."""
    if same(before, after) or not (isinstance(before, list) and isinstance(after, list)):
        yield was_at, path, before, after
        return
    was, now = ([json.dumps(item, sort_keys=True) for item in side] for side in (before, after))
    matcher = difflib.SequenceMatcher(a=was, b=now, autojunk=False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        old, new = range(old_start, old_end), range(new_start, new_end)
        if tag == "replace" and len(old) == len(new):
            for i, j in zip(old, new, strict=True):
                for part in value_differences(before[i], after[j]):
                    yield from changed_leaves((*was_at, i, *part.path), (*path, j, *part.path), part.before, part.after)
        elif tag != "equal":
            yield from (((*was_at, i), (*path, i), before[i], ABSENT) for i in old)
            yield from (((*was_at, j), (*path, j), ABSENT, after[j]) for j in new)
