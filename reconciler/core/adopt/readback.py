"""Reads variables back from an object: runs each patch with markers for values, and sees what stands in their place.

The results are only candidates. Conditions are ignored here, and the fitting keeps a value only if it helps.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import TypeAlias

import re2

from api.objects import Json, Object, same
from reconciler.compat.budget import Budget, OverBudget
from reconciler.compat.jsonpatch import PatchError
from reconciler.core.desired.inline import Operation
from reconciler.core.plan.changes import ABSENT
from reconciler.core.plan.provenance import value_at

_MARKER = re.compile(r"zqx(\d+)xqz")


class _Depth(Enum):
    """How far a marker is taken apart."""

    WHOLE = auto()
    FIELDS = auto()
    ITEMS = auto()


class _Each(Enum):
    """Stands in a marker's path for any item of a list, any value of a map, or that value's key."""

    ITEM = auto()
    VALUE = auto()
    KEY = auto()


_Path: TypeAlias = tuple[str | int | _Each, ...]
_Found: TypeAlias = list[tuple[_Path, Json]]


def read_back(
    schemas: Mapping[str, Object], builtin: Object, operations: Sequence[Operation], template: Object, actual: Object
) -> Iterator[tuple[str, Json]]:
    """Yields names and values that may turn `template` into `actual` through these operations, the likeliest first."""
    for depth in _Depth:
        probe = _Probe()
        values = {name: probe.marked(schema, (name,), depth) for name, schema in schemas.items()}
        found = [
            pair
            for path, pattern in _patterns(operations, {**values, "builtin": builtin}, template)
            for pair in probe.match(pattern, value_at(actual, path), strict=False) or ()
        ]
        # Patches that exclude each other may write to one place, so either end of a disagreement may be right.
        for pairs in found, found[::-1]:
            yield from _assembled(pairs).items()


def _patterns(
    operations: Iterable[Operation], values: Object, template: Object
) -> Iterator[tuple[tuple[str, ...], Json]]:
    """Yields each path with what is written there. Insertions are gathered into the list that they make."""
    lists: dict[tuple[str, ...], list[Json]] = {}
    for operation in (each for each in operations if each.op != "remove" and each.path):
        with suppress(PatchError, OverBudget):
            value, parent = operation.value.evaluate(values, Budget()), operation.path[:-1]
            if operation.op == "add" and operation.path[-1] in ("-", "0"):
                base = value_at(template, parent)
                items = lists.setdefault(parent, list(base) if isinstance(base, list) else [])
                items.insert(len(items) if operation.path[-1] == "-" else 0, value)
            elif isinstance(value, list):
                if operation.path in lists:
                    yield operation.path, lists[operation.path]
                lists[operation.path] = list(value)
            else:
                yield operation.path, value
    yield from lists.items()


class _Probe:
    def __init__(self) -> None:
        self._markers: list[tuple[_Path, Object]] = []

    def marked(self, schema: Object, path: _Path, depth: _Depth) -> Json:
        """Returns a value in the schema's shape, with a marker for each part."""
        if depth is not _Depth.WHOLE and schema.get("properties"):
            return {key: self.marked(each, (*path, key), depth) for key, each in schema["properties"].items()}
        if depth is _Depth.ITEMS and isinstance(schema.get("items"), dict):
            return [self.marked(schema["items"], (*path, _Each.ITEM), depth)]
        if depth is _Depth.ITEMS and isinstance(values := schema.get("additionalProperties"), dict):
            key = self.marked({"type": "string"}, (*path, _Each.KEY), depth)
            return {key: self.marked(values, (*path, _Each.VALUE), depth)}
        self._markers.append((path, schema))
        return f"zqx{len(self._markers) - 1}xqz"

    def match(self, pattern: Json, actual: Json, *, strict: bool) -> _Found | None:
        """Returns what the markers stand for, or None. Unless `strict`, the other fields of a map may differ."""
        if actual is ABSENT:
            return None
        if isinstance(pattern, dict):
            return self._match_map(pattern, actual, strict) if isinstance(actual, dict) else None
        if isinstance(pattern, list):
            return self._match_list(pattern, actual) if isinstance(actual, list) else None
        if not self._markers_in(pattern):
            return [] if same(pattern, actual) else None
        parts = _MARKER.split(pattern)
        markers, texts = self._markers_in(pattern), parts[::2]
        if len(markers) != len(texts) - 1:  # The class's own text looks like a marker.
            return None
        if texts == ["", ""]:
            return [(markers[0][0], _as_type(actual, markers[0][1]))]
        if not isinstance(actual, str):
            return None
        # A value within a text is taken to stay on its line, unless it is the only one. RE2 never backtracks.
        found = re2.fullmatch(("(?s:(.*))" if len(markers) == 1 else "(.*?)").join(map(re2.escape, texts)), actual)
        pairs = zip(markers, found.groups(), strict=True) if found else ()
        return [(path, _as_type(text, schema)) for (path, schema), text in pairs] or None

    def _match_map(self, pattern: Object, actual: Object, strict: bool) -> _Found | None:
        found: _Found = []
        for key, below in pattern.items():
            if self._markers_in(key):
                entries = [[name, value] for name, value in actual.items() if name not in pattern]
                matches = (self.match({"k": key, "v": below}, {"k": k, "v": v}, strict=True) for k, v in entries)
                found += _repeated(filter(None, matches))
            elif (inner := self.match(below, actual.get(key, ABSENT), strict=strict)) is not None:
                found += inner
            elif strict and not self._markers_in(below):
                return None
        return found

    def _match_list(self, pattern: list[Json], actual: list[Json]) -> _Found:
        """Gives each item to one pattern: first to the fixed ones, last to those that a loop repeats."""

        def repeats(item: Json) -> bool:
            return any(isinstance(step, _Each) for path, _ in self._markers_in(item) for step in path)

        found: _Found = []
        left = dict(enumerate(actual))
        for item in sorted(pattern, key=lambda each: (bool(self._markers_in(each)), repeats(each))):
            tried = ((index, self.match(item, each, strict=True)) for index, each in left.items())
            matches = [(index, pairs) for index, pairs in tried if pairs is not None]
            matches = matches if repeats(item) else matches[:1]
            found += _repeated(pairs for _, pairs in matches)
            for index, _ in matches:
                del left[index]
        return found

    def _markers_in(self, value: Json) -> list[tuple[_Path, Object]]:
        numbers = map(int, _MARKER.findall(json.dumps(value)))
        return [self._markers[each] for each in numbers if each < len(self._markers)]


def _repeated(matches: Iterable[_Found]) -> _Found:
    """Puts the position of each match, or the key that it has found, into its paths."""
    found: _Found = []
    for position, pairs in enumerate(matches):
        key = next((value for path, value in pairs if path[-1] is _Each.KEY), None)
        for path, value in (pair for pair in pairs if pair[0][-1] is not _Each.KEY):
            at = max((index for index, step in enumerate(path) if isinstance(step, _Each)), default=None)
            if at is None:
                found.append((path, value))
            elif (step := position if path[at] is _Each.ITEM else key) is not None:
                found.append(((*path[:at], step, *path[at + 1 :]), value))
    return found


def _assembled(pairs: _Found) -> Json:
    """Builds the value that has these parts. Where two disagree, the first counts."""
    if pairs and not pairs[0][0]:
        return pairs[0][1]
    below: dict[str | int, _Found] = {}
    for path, value in (pair for pair in pairs if pair[0]):
        step = 0 if path[0] is _Each.ITEM else path[0]
        if not isinstance(step, _Each):
            below.setdefault(step, []).append((path[1:], value))
    if below and all(isinstance(step, int) for step in below):
        return [_assembled(below[step]) for step in sorted(below)]
    return {str(step): _assembled(parts) for step, parts in below.items()}


def _as_type(value: Json, schema: Object) -> Json:
    """Undoes a change of type, as when a template prints a number within quotes."""
    if schema.get("type") == "string" and not isinstance(value, str):
        return json.dumps(value)
    if schema.get("type") not in ("string", None) and isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
