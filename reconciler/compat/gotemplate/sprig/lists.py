"""Sprig's list functions."""

from itertools import chain
from typing import Any

from reconciler.compat.gotemplate.errors import Fault
from reconciler.compat.gotemplate.limits import ITEMS_PER_STEP, spend, visit
from reconciler.compat.gotemplate.sprig.numbers import to_integer
from reconciler.compat.gotemplate.values import ANY_SLICE, Function, Slice, deep_equal, like, type_name


def _items(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise Fault(f"expected a list, got {type_name(value)}")
    return value


def _nil() -> Slice:
    """Returns a nil slice, which prints like an empty list but is `null` in JSON."""
    return Slice(ANY_SLICE, None)


def _has(needle: Any, haystack: Any) -> bool:
    return haystack is not None and any(deep_equal(needle, item) for item in _items(haystack))


def _unique(value: Any) -> list[Any]:
    kept: list[Any] = []
    # Strings are the common case, and a set avoids comparing every pair of them.
    texts: set[str] = set()
    others: list[Any] = []
    for item in _items(value):
        visit(item, 0)
        if type(item) is str:
            if item not in texts:
                texts.add(item)
                kept.append(item)
        elif not _has(item, others):
            others.append(item)
            kept.append(item)
    return kept


def _without(value: Any, *omitted: Any) -> list[Any]:
    spend(3 * len(_items(value)))
    return [item for item in value if not _has(item, list(omitted))]


def _compact(value: Any) -> list[Any]:
    spend(len(_items(value)) // ITEMS_PER_STEP)
    return list(filter(None, value))


def _slice(value: Any, *bounds: Any) -> list[Any] | None:
    if not _items(value):
        return None
    start = to_integer(bounds[0]) if bounds else 0
    end = to_integer(bounds[1]) if len(bounds) > 1 else len(value)
    if not 0 <= start <= end <= len(value):
        raise Fault("slice index out of bounds")
    return like(value, value[start:end])


def _chunk(size: int, value: Any) -> Slice:
    items = _items(value)
    if size < 1:
        raise Fault("the size must be positive")
    spend(3 * len(items))
    return Slice(f"[]{ANY_SLICE}", [items[start : start + size] for start in range(0, len(items), size)])


def _concat(*lists: Any) -> list[Any]:
    spend(sum(len(_items(value)) for value in lists) // ITEMS_PER_STEP)
    return list(chain.from_iterable(lists)) or _nil()


FUNCTIONS = {
    "list": Function("any...", lambda *items: list(items)),
    "tuple": Function("any...", lambda *items: list(items)),
    "append": Function("any any", lambda value, item: [*_items(value), item]),
    "push": Function("any any", lambda value, item: [*_items(value), item]),
    "prepend": Function("any any", lambda value, item: [item, *_items(value)]),
    "first": Function("any", lambda value: value[0] if _items(value) else None),
    "last": Function("any", lambda value: value[-1] if _items(value) else None),
    "rest": Function("any", lambda value: value[1:] if _items(value) else _nil()),
    "initial": Function("any", lambda value: value[:-1] if _items(value) else _nil()),
    "reverse": Function("any", lambda value: _items(value)[::-1]),
    "uniq": Function("any", _unique),
    "without": Function("any any...", _without),
    "has": Function("any any", _has),
    "slice": Function("any any...", _slice),
    "compact": Function("any", _compact),
    "chunk": Function("int any", _chunk),
    "concat": Function("any...", _concat),
}
