"""Kubernetes' list and regex libraries, and metered stand-ins for those of the engine's that have no bound."""

import operator
from collections.abc import Callable
from datetime import timedelta
from functools import reduce
from itertools import pairwise
from typing import Any

from reconciler.compat.schema import patterns
from reconciler.compat.schema.cel.functions import function
from reconciler.compat.schema.cel.meter import METER, RuleError, weight
from reconciler.compat.schema.constraints import identity


@function("spend_", "int bool", "bool")
def _spend(uses: int, appends: bool) -> bool:
    if appends:
        METER.get().append()
    METER.get().use(uses)
    return True


@function(".merged_", "list<dyn>", "dyn")
def _merged(maps: list[dict[Any, Any]]) -> dict[Any, Any]:
    merged = {key: value for entries in maps for key, value in entries.items()}
    if len(merged) < sum(map(len, maps)):
        raise RuleError("a transformed map has a key twice")
    return merged


@function(".isSorted", "list<dyn>", "bool")
def _is_sorted(items: list[Any]) -> bool:
    return all(left <= right for left, right in pairwise(items))


@function(".sum", "list<~T>", "~T")
def _sum(items: list[Any]) -> Any:
    if not all(isinstance(item, int | float | timedelta) for item in items):
        raise RuleError("sum takes numbers")
    total = reduce(operator.add, items) if items else 0
    if isinstance(total, int) and not -(2**63) <= total < 2**63:
        raise RuleError("integer overflow")
    return total


def _extreme(choose: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    def pick(items: list[Any]) -> Any:
        if not items:
            raise RuleError(f"{choose.__name__} was called on an empty list")
        return choose(items)

    return pick


function(".min", "list<~T>", "~T")(_extreme(min))
function(".max", "list<~T>", "~T")(_extreme(max))


def _positions(items: list[Any], wanted: Any) -> list[int]:
    key = identity(wanted)
    return [index for index, item in enumerate(items) if identity(item) == key] or [-1]


function(".indexOf_", "list<~T> ~T", "int")(lambda items, wanted: _positions(items, wanted)[0])
function(".lastIndexOf_", "list<~T> ~T", "int")(lambda items, wanted: _positions(items, wanted)[-1])


@function(".indexOf_", "string string", "int")
@function(".indexOf_", "string string int", "int")
def _index_of(text: str, wanted: str, start: int = 0) -> int:
    if start < 0:
        raise RuleError("an index is out of range")
    return text.find(wanted, min(start, len(text)))


@function(".lastIndexOf_", "string string", "int")
@function(".lastIndexOf_", "string string int", "int")
def _last_index_of(text: str, wanted: str, start: int | None = None) -> int:
    if start is None:
        return text.rfind(wanted)
    if start < 0:
        raise RuleError("an index is out of range")
    return -1 if wanted and start >= len(text) else text.rfind(wanted, 0, start + len(wanted))


@function(".replace_", "string string string", "string")
@function(".replace_", "string string string int", "string")
def _replace(text: str, old: str, new: str, limit: int = -1) -> str:
    METER.get().produce(text.count(old) * len(new))
    return text.replace(old, new, limit)


@function(".join_", "list<string>", "string")
@function(".join_", "list<string> string", "string")
def _join(items: list[str], separator: str = "") -> str:
    METER.get().produce(len(items) * len(separator))
    return separator.join(items)


function(".contains_", "string string", "bool")(operator.contains)


@function(".split_", "string string", "list<string>")
@function(".split_", "string string int", "list<string>")
def _split(text: str, separator: str, limit: int = -1) -> list[str]:
    METER.get().budget.spend(4 * text.count(separator))
    if limit == 0:
        return []
    if separator:
        return text.split(separator, max(limit - 1, -1))
    return [*text[: limit - 1], text[limit - 1 :]] if 0 < limit < len(text) else list(text)


@function(".substring_", "string int", "string")
@function(".substring_", "string int int", "string")
def _substring(text: str, start: int, end: int | None = None) -> str:
    if not 0 <= start <= (len(text) if end is None else end) <= len(text):
        raise RuleError("substring is out of range")
    return text[start:end]


@function(".distinct_", "list<~T>", "list<~T>")
def _distinct(items: list[Any]) -> list[Any]:
    return list({identity(item): item for item in items}.values())


@function("lists.range_", "int", "list<int>")
def _range(count: int) -> list[int]:
    METER.get().produce(max(count, 0) * weight(0) * 4)
    return list(range(count))


def _on_sets(relation: Callable[[set[Any], set[Any]], object]) -> Callable[[list[Any], list[Any]], bool]:
    return lambda left, right: bool(relation(set(map(identity, left)), set(map(identity, right))))


function("sets.contains_", "list<~T> list<~T>", "bool")(_on_sets(operator.ge))
function("sets.equivalent_", "list<~T> list<~T>", "bool")(_on_sets(operator.eq))
function("sets.intersects_", "list<~T> list<~T>", "bool")(_on_sets(operator.and_))


def _regex(pattern: str, text: str) -> Any:
    try:
        return patterns.for_search(pattern, text, METER.get().budget)
    except patterns.TextTooLong:
        raise RuleError("a string is too long to be searched with so large a regular expression") from None
    except ValueError:
        raise RuleError("a regular expression does not compile") from None


@function("matches_", "string string", "bool")
@function(".matches_", "string string", "bool")
def _matches(text: str, pattern: str) -> bool:
    return _regex(pattern, text).search(text) is not None


@function(".findAll", "string string", "list<string>")
@function(".findAll", "string string int", "list<string>")
def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    regex = _regex(pattern, text)
    found: list[str] = []
    end = -1
    for match in regex.finditer(text):
        if len(found) == limit:
            break
        METER.get().spend(len(text) - match.start())
        METER.get().budget.spend(regex.programsize * (len(text) - match.end()) // 256)
        # Go skips an empty match that touches the one before it.
        if match.end() != end:
            found.append(match[0])
        end = match.end()
    return found


@function(".find", "string string", "string")
def _find(text: str, pattern: str) -> str:
    return "".join(_find_all(text, pattern, 1))
