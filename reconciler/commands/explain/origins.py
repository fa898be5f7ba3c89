"""The fields of a desired object by name, and where the variables behind them got their values."""

from collections.abc import Iterator
from typing import NamedTuple

from api.errors import UserError
from api.objects import FieldPath, Json, Object, format_path, same
from reconciler.compat.schema.structure import entries
from reconciler.core.desired import variables
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.draft import Draft
from reconciler.core.plan.changes import ABSENT
from reconciler.core.plan.provenance import value_at
from reconciler.core.roles import CLUSTER, Role

_MAX_MATCHES = 10


class Origin(NamedTuple):
    description: str
    value: Json = ABSENT
    at: FieldPath = ()  # In the Cluster.


def leaves(value: Json, path: FieldPath = ()) -> Iterator[FieldPath]:
    if isinstance(value, dict | list) and value:
        for step, each in entries(value):
            yield from leaves(each, (*path, step))
    else:
        yield path


def own_fields(obj: Object) -> list[FieldPath]:
    """Returns its labels, annotations and spec."""
    parts = (("metadata", "labels"), ("metadata", "annotations"), ("spec",))
    return [path for at in parts if (value := value_at(obj, at)) is not ABSENT for path in leaves(value, at)]


def find_fields(text: str, draft: Draft, stored: Object | None) -> list[FieldPath]:
    """Finds fields by dotted or slashed path, path suffix or label key, including those that a patch removed."""
    known = [*own_fields(draft.object), *(own_fields(stored) if stored else ())]
    for write in draft.writes:
        is_in_list = any(step == "-" or step.isdecimal() for step in write.path)
        known += () if is_in_list else leaves(write.value, write.path)
    paths = list(dict.fromkeys(path[:end] for path in known for end in range(1, len(path) + 1)))
    exact = [path for path in paths if text.lstrip("./") in _spellings(path)]
    found = exact or [path for path in paths if any(text in _spellings(path[start:]) for start in range(len(path)))]
    if not found:
        raise UserError(f"{draft.role} has no field or label {text!r}; leave it out to list them all")
    if len(found) > _MAX_MATCHES:
        raise UserError(f"{len(found)} fields of {draft.role} end in {text!r}, such as {format_path(found[0])}")
    return found


def variable_origins(name: str, role: Role, cluster: Object, blueprint: Blueprint) -> list[Origin]:
    """Returns the one in force first, then those that it overrides."""
    if name == "*" or name.split(".")[0] == "builtin":
        return [Origin("all variables, passed as a whole" if name == "*" else "built in")]
    definition = blueprint.definitions.get(name)
    default = definition.default if definition else None
    found = [Origin("the class's default", default)] if default is not None else []
    for owner, at, values in variables.value_lists(cluster):
        for index, entry in enumerate(values):
            if entry["name"] == name and owner in (CLUSTER, role.parent):
                text = "the Cluster's variables" if owner == CLUSTER else f"the override for {owner}"
                if owner == CLUSTER and found and same(entry.get("value"), default):
                    text, found = f"{text}, where it equals the class's default", []
                found.append(Origin(text, entry.get("value"), (*at, index)))
    return found[::-1] or [Origin("not set")]


def _spellings(path: FieldPath) -> tuple[str, ...]:
    steps = list(map(str, path))
    return format_path(path), ".".join(steps), "/".join(steps)
