"""The inputs that a generated field depends on, and which of them changed since its machines were up to date."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic_core import to_json

from api import keys
from api.history import CHANGE_CAUSE, CauseType
from api.objects import FieldPath, Json, Object, Ref, annotations_of, dig, format_path, labels_of, overlap, same
from reconciler.core import references
from reconciler.core.desired import variables
from reconciler.core.desired.blueprint import Blueprint, template_refs
from reconciler.core.desired.draft import Draft, Layer
from reconciler.core.desired.normalise import VERSION
from reconciler.core.desired.variables import TOPOLOGY, VARIABLES
from reconciler.core.history.disruptions import Disruption, disruptive_changes
from reconciler.core.plan.changes import ABSENT, differences, value_differences
from reconciler.core.plan.provenance import chain, in_force
from reconciler.core.plan.steps import Create, Plan, Repair, Update
from reconciler.core.roles import CONTROL_PLANE, INFRASTRUCTURE, LIST_FIELDS, Role

# The references to templates, each with the part that it names.
_REFERENCES = {path: part for part, path in references.WORKER_PATHS.items()} | dict.fromkeys(
    references.CONTROL_PLANE_PATHS.values(), INFRASTRUCTURE
)


class State(NamedTuple):
    """A Cluster's inputs at one time."""

    cluster: Object
    blueprint: Blueprint
    time: float = 0  # The Unix time at which a baseline was last seen.

    def find(self, ref: Ref) -> Object | None:
        if ref.group == keys.GROUP:
            return self.cluster if ref.kind == "Cluster" else self.blueprint.object
        return next((each for each in self.blueprint.templates.values() if Ref.of(each) == ref), None)


@dataclass
class Baselines:
    """For each member of one Cluster, the inputs that it was last up to date with. They stay in memory alone."""

    _latest: tuple[bytes, Blueprint, float] | None = None
    _held: dict[Role, tuple[bytes, Blueprint, float] | None] = field(default_factory=dict)

    def of(self, role: Role) -> State | None:
        found = self._held.get(role, self._latest)
        return State(json.loads(found[0]), *found[1:]) if found else None

    def advance(self, plan: Plan, now: State) -> None:
        """Records that the whole plan was applied. A member with a change that is held keeps its baseline."""
        if not plan.desired or any(isinstance(step, Repair) for step in plan.steps):
            return
        held = {hold.step.role.parent for hold in plan.holds}
        self._held = {role: self._held.get(role, self._latest) for role in held}
        metadata = {"labels": labels_of(now.cluster), "annotations": annotations_of(now.cluster)}
        with suppress(ValueError):  # A value may be nested too deeply to be encoded.
            self._latest = to_json({"metadata": metadata, "spec": now.cluster["spec"]}), now.blueprint, now.time


class Input(NamedTuple):
    type: CauseType
    name: str
    holder: Object  # The object that has it.
    paths: tuple[FieldPath, ...]  # In the holder. An item of a list goes by its name.


class Suspects(NamedTuple):
    """What may have changed one field."""

    role: Role
    inputs: Sequence[Input]
    baseline: State | None
    proven: bool  # Each input differs from the baseline.
    since: str  # When the object with the field was made. An input that was last edited before is not the cause.


def suspects(disruption: Disruption, plan: Plan, now: State, baseline: State | None) -> Iterator[Suspects]:
    member = disruption.role
    if disruption.part.action == "Delete":
        removal = _field("Topology", now.cluster, _entry_path(member))
        yield Suspects(member, [removal], baseline, proven=True, since=_created(plan.observed[member]))
        return
    for role, path in dict.fromkeys(_changed_fields(disruption, plan)):
        stored, draft = plan.observed.get(role), plan.desired.get(role)
        inputs = list(_inputs(role, path, draft, now, baseline))
        since = _created(stored or plan.observed[member])
        if baseline and (changed := _changed(inputs, baseline, now)):
            yield Suspects(member, changed, baseline, proven=True, since=since)
            continue
        if not baseline and not (stored and draft and _cloned_from(stored) != _cloned_from(draft.object)):
            inputs = [each for each in inputs if not each.paths or each.paths[0][-1] != "templateRef"]
        edits = [Input("Edit", f"{stored['kind']} {Ref.of(stored).name}", stored, (path,))] if stored else []
        yield Suspects(member, [*edits, *inputs], baseline, proven=False, since=since)


def locate(value: Json, path: FieldPath) -> Json:
    """Returns the value at a path in which the items of lists go by name, or ABSENT."""
    for step in path:
        value = child(value, step)
    return value


def child(value: Json, step: str | int) -> Json:
    if isinstance(value, dict):
        return value.get(step, ABSENT)
    if not isinstance(value, list):
        return ABSENT
    found = next((each for each in value if _item_name(each) == step), ABSENT)
    return value[int(step)] if found is ABSENT and str(step).isdecimal() and int(step) < len(value) else found


def _item_name(item: Json) -> Json:
    return dig(item, "name") or dig(item, "class")


def _changed_fields(disruption: Disruption, plan: Plan) -> Iterator[tuple[Role, tuple[str, ...]]]:
    """Yields each field that reaches the machines. For a reference, those that made its template rotate."""
    for step in disruption.steps:
        if not isinstance(step, Update):
            yield step.role, ("spec",)
            continue
        for change in disruptive_changes(step):
            part = next((part for path, part in _REFERENCES.items() if overlap(path, change.path)), None)
            role = step.role.with_part(part or "")
            rotated = _rotated_fields(role, plan) if part and role.is_copy else []
            yield from [(role, path) for path in rotated] or [(step.role, change.path)]


def _rotated_fields(role: Role, plan: Plan) -> list[tuple[str, ...]]:
    changes = [each for step in plan.steps if isinstance(step, Create) and step.role == role for each in step.changes]
    if not changes and role in plan.desired and role in plan.observed:  # An interrupted reconcile made the template.
        changes = [each for each in differences(plan.desired[role].object, plan.observed[role]) if each.in_spec]
    return [change.path for change in changes if change.alters_value]


def _inputs(role: Role, path: tuple[str, ...], draft: Draft | None, now: State, old: State | None) -> Iterator[Input]:
    """Yields every input that can decide a field."""
    if draft is None:  # Scaling that goes on after a refusal.
        yield _field("Topology", now.cluster, (*_entry_path(role.parent), "replicas"))
        return
    sources = [link.write.source for link in in_force(chain(draft, path))]
    for source in sources:
        if source.layer is Layer.TOPOLOGY:
            yield _field("Topology", now.cluster, _by_name(now.cluster, source.path))
        elif source.layer is Layer.CLASS:
            yield _field("Class", now.blueprint.object, _by_name(now.blueprint.object, source.path))
        elif source.extension:
            yield Input("Extension", source.extension, now.blueprint.object, ())
            yield from _of_patch(source.patch, {()}, role.parent, now, old)
    worker_class = locate(now.cluster, (*_entry_path(role.parent), "class"))
    in_class = Role(role.kind, worker_class, role.part) if role.name else role
    found = next(((at, ref) for each, at, ref in template_refs(now.blueprint.cls) if each == in_class), None)
    if role.name and old:
        yield _field("Topology", now.cluster, (*_entry_path(role.parent), "class"))
    if not sources and not role.part and (role.is_worker or (role == CONTROL_PLANE and old)):
        # The field is no longer set, so its source is gone. The member's entry has it under the same last key.
        within = path[1:] if path[1:2] == ("rollout",) else path[-1:]
        yield _field("Topology", now.cluster, (*_entry_path(role), *within))
        in_entry = ("spec", "workers", LIST_FIELDS[role.kind], worker_class) if role.name else ("spec", "controlPlane")
        yield _field("Class", now.blueprint.object, (*in_entry, *within))
    if not found or any(source.layer in (Layer.TOPOLOGY, Layer.CLASS) for source in sources):
        return
    template, at = now.blueprint.templates[found[1]], path if role.is_copy else ("spec", "template", *path)
    name = f"{template['kind']} {Ref.of(template).name}"
    yield Input("Template", name, now.blueprint.object, (_by_name(now.blueprint.object, found[0]),))
    if not sources or any(source.layer is Layer.TEMPLATE for source in sources):
        yield Input("Template", name, template, (at,))
    # A patch that is disabled now, or gone, has left no trace in the draft.
    for blueprint in dict.fromkeys(each.blueprint for each in (now, old) if each):
        for declared, patch in zip(blueprint.cls.spec.patches, blueprint.patches, strict=True):
            operations = patch.operations(role, in_class.name, template["apiVersion"], template["kind"])
            if reaching := [each for each in operations if overlap(each.path, at)]:
                expressions = [*(each.value for each in reaching), *filter(None, [patch.enabled_if])]
                reads = {read for each in expressions for read in each.reads}
                yield from _of_patch(declared.name, reads, role.parent, now, old)


def _of_patch(name: str, reads: set[tuple[str, ...]], member: Role, now: State, old: State | None) -> Iterator[Input]:
    yield Input("Patch", name, now.blueprint.object, (("spec", "patches", name),))
    if () in reads:
        reads = (reads - {()}) | {("builtin",), *((each,) for each in now.blueprint.definitions)}
    overrides = (*_entry_path(member), "variables", "overrides")
    defaulted = variables.with_defaults(now.cluster, now.blueprint.definitions)
    for variable, *below in sorted(reads):
        if variable == "builtin":
            yield from (_field("Topology", now.cluster, path) for path in _behind_builtin(tuple(below), member))
            continue
        is_overridden = [locate(each.cluster, (*overrides, variable)) is not ABSENT for each in (now, old) if each]
        for at in (*([overrides] if any(is_overridden) else []), *([] if all(is_overridden) else [VARIABLES])):
            path = (*at, variable, "value", *below)
            if same(locate(now.cluster, path), locate(defaulted, path)):
                yield Input("Variable", variable, now.cluster, (path,))
            else:  # The class's default, which is not stored in the Cluster yet.
                yield Input("Variable", variable, now.blueprint.object, (("spec", "variables", variable),))


def _behind_builtin(read: tuple[str, ...], member: Role) -> Iterator[FieldPath]:
    """Yields the fields of the Cluster that a built-in variable is made from."""
    own = {"ControlPlane": "controlPlane", "MachineDeployment": "machineDeployment", "MachinePool": "machinePool"}
    fields: dict[tuple[str, ...], FieldPath] = {
        ("cluster", "topology", "version"): VERSION,
        ("cluster", "network"): ("spec", "clusterNetwork"),
        **{("cluster", "metadata", each): ("metadata", each, *read[3:4]) for each in ("labels", "annotations")},
    }
    if name := own.get(member.kind):
        fields |= {(name, "version"): VERSION}
        fields |= {(name, each): (*_entry_path(member), each) for each in ("replicas", "metadata")}
    return (path for builtin, path in fields.items() if overlap(builtin, read))


def _changed(inputs: Sequence[Input], old: State, now: State) -> list[Input]:
    """Returns the inputs that differ, each narrowed to the fields that do. A rebase stands for all of the class."""
    changed = []
    for each in inputs:
        if before := old.find(Ref.of(each.holder)):
            sides = ((locate(before, path), locate(each.holder, path), tuple(map(str, path))) for path in each.paths)
            differing = (change.path for side in sides for change in value_differences(*side))
            # A pin, a brake or a note comes with a change, and is not its cause.
            if paths := tuple(at for at in differing if not at[-1].startswith((keys.OWN_PREFIX, CHANGE_CAUSE))):
                changed.append(each._replace(paths=paths))
    own = [each for each in changed if each.holder is now.cluster]
    if old.blueprint.cls.ref != now.blueprint.cls.ref and (own != changed or not own):
        return [_field("Topology", now.cluster, (*TOPOLOGY, "classRef")), *own]
    return changed


def _field(cause: CauseType, holder: Object, path: FieldPath) -> Input:
    return Input(cause, format_path(path), holder, (path,))


def _entry_path(member: Role) -> FieldPath:
    if member.is_worker:
        return (*TOPOLOGY, "workers", LIST_FIELDS[member.kind], member.name)
    return (*TOPOLOGY, "controlPlane" if member == CONTROL_PLANE else "infrastructure")


def _by_name(obj: Object, path: FieldPath) -> FieldPath:
    return tuple(
        _item_name(locate(obj, path[: depth + 1])) if isinstance(step, int) else step for depth, step in enumerate(path)
    )


def _cloned_from(obj: Object) -> str | None:
    return annotations_of(obj).get(keys.CLONED_FROM_NAME)


def _created(obj: Object) -> str:
    return str(obj["metadata"].get("creationTimestamp", ""))
