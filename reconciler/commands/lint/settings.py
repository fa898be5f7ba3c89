"""Finds the values worth trying for the variables that a template reads, and builds Clusters from them."""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from api.objects import FieldPath, Json, Object, format_path, put
from reconciler.commands.lint.samples import least_value, sample_cluster, schemas_of
from reconciler.compat.schema import Schema
from reconciler.compat.schema.structure import PRESERVE, child
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.inline import Expression
from reconciler.core.desired.normalise import VERSION

_VERSION: FieldPath = ("builtin", "version")  # Stands for the Cluster's; no variable can have this name.
_MOST_FIELDS, _MOST_LITERALS, _MOST_ITEMS, _LONGEST_SHOWN = 200, 16, 8, 80
_ACTION = re.compile(r"\{\{((?:[^{}]|\{(?!\{)|\}(?!\}))*+)\}\}")
_COMPARISON = re.compile(r"\b(?:eq|ne|lt|le|gt|ge|has|hasPrefix|hasSuffix|contains|semverCompare)\b")
_LITERAL = re.compile(r'"([^"\\]*)"|`([^`]*)`|(?<![\w.])([0-9]{1,9})\b')
_MINOR = re.compile(r"\b1\.([0-9]{1,3})\b")


class Setting(NamedTuple):
    """A value for one variable, or for one field of it."""

    path: FieldPath
    value: Json
    is_given: bool = False  # It is a real Cluster's, and so may be secret.

    def __str__(self) -> str:
        if self.is_given:
            return f"{format_path(self.path)} as in a given Cluster"
        text = json.dumps(self.value, ensure_ascii=False)
        shown = text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
        return f"{'Kubernetes version' if self.path == _VERSION else format_path(self.path)} = {shown}"


class Settings:
    def __init__(self, blueprint: Blueprint, required: Object, given: Object) -> None:
        """`required` is what every sample starts from. `given` holds the variables of a real Cluster, if any."""
        self._blueprint, self._required, self._given = blueprint, required, given
        self._root = {"type": "object", "properties": schemas_of(blueprint)}

    def choices(self, expressions: Sequence[Expression]) -> list[list[Setting]]:
        """Lists the settings of each field that the expressions can read."""
        text = "\n".join(each.text for each in expressions)
        actions = _ACTION.findall(text)
        reads = sorted({path for each in expressions for path in each.reads})
        fields = dict(islice(self._fields(reads, actions), _MOST_FIELDS))
        found = [
            [Setting(path, each) for each in _values(node, _literals(actions, path))] for path, node in fields.items()
        ]
        if any(path[:1] == ("builtin",) and path[-1] == "version" for path in reads):
            found.insert(0, [Setting(_VERSION, each) for each in self._versions(actions)])
        return [each for each in found if each]

    def as_given(self, expression: Expression) -> list[Setting]:
        """Returns a real Cluster's values of the variables that the expression reads."""
        read = {path[:1] for path in expression.reads}
        return [Setting((name,), value, True) for name, value in self._given.items() if read & {(name,), ()}]

    def cluster(self, settings: Iterable[Setting]) -> Object:
        """Builds the minimal sample Cluster with these settings. A field's parents get their defaults, or the least."""
        values, version = self._required, None
        for path, value, _ in sorted(settings, key=lambda each: len(each.path)):
            if path == _VERSION:
                version = value
            else:
                values = _with(self._root, values, path, value)
        cluster = sample_cluster(self._blueprint, values)
        return put(cluster, VERSION, version) if version else cluster

    def _fields(self, reads: Sequence[tuple[str, ...]], actions: Sequence[str]) -> Iterator[tuple[FieldPath, Object]]:
        """Yields the fields on the way to each path, then those below the paths, level by level."""
        indexes, words = _indexes(actions), set(re.findall(r"[\w-]+", " ".join(actions)))
        below: deque[tuple[FieldPath, Object]] = deque()
        for read in reads:
            path: FieldPath = ()
            node = self._root
            for name in read:
                step = int(name) if node.get("type") == "array" and name.isdecimal() else name
                if (found := _child(node, step)) is None or (isinstance(step, int) and step >= _MOST_ITEMS):
                    break
                path, node = (*path, step), found
                yield path, node
            else:
                below.append((path, node))
        while below:
            path, node = below.popleft()
            keys = ["sample"] if isinstance(node.get("additionalProperties"), dict) else node.get("properties", ())
            # Deeper down, the fields are many, and a template that names some of them rarely reads the others.
            named = [each for each in keys if each in words and tuple(map(str, path)) not in reads]
            for each in indexes if node.get("type") == "array" else named or keys:
                below.append(((*path, each), child(node, each) or {}))
                yield below[-1]

    def _versions(self, actions: Sequence[str]) -> list[str]:
        """Returns the class's versions, or else those around each that a template mentions."""
        minors = {int(minor) + step for each in actions for minor in _MINOR.findall(each) for step in (-1, 0, 1)}
        return list(self._blueprint.cls.spec.kubernetes_versions) or [f"v1.{n}.0" for n in sorted(minors) if n >= 0]


def _child(node: Object, step: str | int) -> Object | None:
    found = child(node, step)
    return {PRESERVE: True} if found is None and node.get(PRESERVE) and isinstance(step, str) else found


def _indexes(actions: Sequence[str]) -> list[int]:
    numbers = (int(each[2]) for action in actions if "index" in action for each in _LITERAL.findall(action) if each[2])
    return sorted({each for each in numbers if each < _MOST_ITEMS}) or [0]


def _literals(actions: Sequence[str], path: FieldPath) -> Iterator[Json]:
    """Yields what a field may be compared with: the strings in a comparison that names it, and numbers near those."""
    name = next(step for step in reversed(path) if isinstance(step, str))
    for action in actions:
        if name in action and _COMPARISON.search(action):
            for quoted, raw, number in _LITERAL.findall(action):
                yield from (int(number), int(number) + 1, int(number) - 1) if number else (quoted or raw,)


def _values(schema: Object, literals: Iterable[Json]) -> list[Json]:
    """Returns values that fit. The first is the likeliest to turn something on."""
    if schema.get("enum"):
        return list(schema["enum"])
    if schema.get("type") == "boolean":
        return [True, False]
    checker = Schema(schema)
    others = [[]] if schema.get("type") == "array" else list(islice(dict.fromkeys(literals), _MOST_LITERALS))
    # A default is known to suit the template, and a made-up value may not.
    usual = schema["default"] if schema.get("default") and schema.get("type") != "object" else least_value(schema)
    values = [*filter(None, others), usual, schema.get("example"), *(each for each in others if not each)]
    return [each for each in values if each is not None and not checker.validate(checker.default(each))]


def _with(schema: Object, parent: Json, path: FieldPath, value: Json) -> Json:
    if not path:
        return value
    step, below = path[0], _child(schema, path[0]) or {}
    if parent is None:
        parent = least_value(schema) if schema.get("default") is None else schema["default"]
    if isinstance(step, str):
        fields = parent if isinstance(parent, dict) else {}
        return {**fields, step: _with(below, fields.get(step), path[1:], value)}
    items = list(parent) if isinstance(parent, list) else []
    items += [least_value(below, position) for position in range(len(items), step + 1)]
    items[step] = _with(below, items[step], path[1:], value)
    return items
