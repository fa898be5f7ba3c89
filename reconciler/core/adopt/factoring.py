"""Splits the specs of objects that one template is to make into what they share and the fields that differ."""

import graphlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from api.objects import Json, Object, dig, same
from reconciler.core.plan.changes import ABSENT

_ARGUMENT = re.compile(r"[\w.-]+", re.ASCII)
_SPEC = ("spec", "template", "spec")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


@dataclass(frozen=True)
class Field:
    """A field of a template that a patch must set, or one item of a list of arguments."""

    path: tuple[str, ...]
    values: Sequence[Json]  # One for each object. ABSENT where it has none.
    argument: str = ""  # The item's name. `values` are then the item's values.
    is_first: bool = False  # The item starts the list. Any other is appended.


def factor(values: Sequence[Json], path: tuple[str, ...] = ("spec",)) -> tuple[Json, list[Field]]:
    """Returns the template's value, and the fields to patch in order.

    A field that all have keeps its commonest value in the template, as the provider may require it there.
    """
    if path == _SPEC[: len(path)]:
        values = [{} if each is ABSENT else each for each in values]
    if all(same(each, values[0]) for each in values):
        return values[0], []
    if any(each is ABSENT for each in values):
        return ABSENT, [Field(path, values)]
    if all(isinstance(each, dict) for each in values):
        names = dict.fromkeys(key for each in values for key in each)
        parts = {key: factor([each.get(key, ABSENT) for each in values], (*path, key)) for key in names}
        shared = {key: value for key, (value, _) in parts.items() if value is not ABSENT}
        # A provider may refuse or drop an empty map, and then no patch could add to it.
        if shared or path == _SPEC[: len(path)]:
            return shared, [field for _, fields in parts.values() for field in fields]
    return _arguments(values, path) or (commonest(values), [Field(path, values)])


def canonical(value: Json) -> str:
    """Returns JSON text that is equal for equal values, for use as a key."""
    return json.dumps(value, sort_keys=True)


def commonest(values: Sequence[Json]) -> Json:
    texts = list(map(canonical, values))
    return values[texts.index(Counter(texts).most_common(1)[0][0])]


def schema_for(values: Sequence[Json]) -> Object:
    """Returns the narrowest schema of types that all the values have."""
    types = {_TYPES.get(type(each)) for each in values}
    if types == {"integer", "string"}:
        return {"x-kubernetes-int-or-string": True}
    kind = "number" if types == {"integer", "number"} else types.pop() if len(types) == 1 else None
    if kind == "array":
        return {"type": kind, "items": schema_for([item for each in values for item in each])}
    if kind != "object":
        return {"type": kind} if kind else {"x-kubernetes-preserve-unknown-fields": True}
    names = dict.fromkeys(key for each in values for key in each)
    if not names:
        return {"type": kind, "x-kubernetes-preserve-unknown-fields": True}
    if not all(name.isidentifier() for name in names):  # A map, as of labels.
        return {"type": kind, "additionalProperties": schema_for([item for each in values for item in each.values()])}
    properties = {name: schema_for([each[name] for each in values if name in each]) for name in names}
    return {"type": kind, "properties": properties}


def _arguments(lists: Sequence[Json], path: tuple[str, ...]) -> tuple[Json, list[Field]] | None:
    """Splits lists of names and values, as kubeadm's arguments are, by name. Each list must keep its order."""
    if not all(isinstance(each, list) and each and all(map(_is_argument, each)) for each in lists):
        return None
    by_name = [{item["name"]: item["value"] for item in each} for each in lists]
    order = graphlib.TopologicalSorter[str]({name: () for each in by_name for name in each})
    for each in lists:
        for earlier, later in itertools.pairwise(each):
            order.add(later["name"], earlier["name"])
    try:
        names = list(order.static_order())
    except graphlib.CycleError:
        return None
    if any(each[0]["name"] != names[0] for each in lists):
        return None
    fields = [Field(path, [each.get(name, ABSENT) for each in by_name], name) for name in names]
    fixed = list(itertools.takewhile(lambda field: len(set(field.values)) == 1, fields))
    shared = [{"name": each.argument, "value": commonest(each.values)} for each in fixed or fields[:1]]
    return shared, fields[len(fixed) :] if fixed else [Field(path, fields[0].values, names[0], True), *fields[1:]]


def _is_argument(item: Json) -> bool:
    name, value = dig(item, "name"), dig(item, "value")
    return isinstance(name, str) and isinstance(value, str) and len(item) == 2 and bool(_ARGUMENT.fullmatch(name))
