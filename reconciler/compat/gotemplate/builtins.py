"""The functions that Go gives every template, apart from `and` and `or`, which the compiler short-circuits."""

import re
from typing import Any
from urllib.parse import quote_plus

from reconciler.compat.gotemplate.errors import Fault
from reconciler.compat.gotemplate.limits import spend
from reconciler.compat.gotemplate.printf import sprint, sprintf, sprintln
from reconciler.compat.gotemplate.values import (
    Function,
    Int,
    Integer,
    StringMap,
    Struct,
    Uint8,
    byte_length,
    from_bytes,
    is_nil,
    like,
    to_bytes,
    type_name,
)

_HTML = str.maketrans({"\0": "\ufffd", '"': "&#34;", "'": "&#39;", "&": "&amp;", "<": "&lt;", ">": "&gt;"})
_JS_SPECIAL = re.compile("[\\\\'\"<>&=\x00-\x1f\x80-\udbff\ue000-\U0010ffff]")


def _family(value: Any) -> str:
    """Returns the value's family of types. Values can be compared only within a family."""
    return "integer" if isinstance(value, Integer) else type_name(value)


def _incompatible(left: Any, right: Any) -> Fault:
    types = type_name(left), type_name(right)
    hint = "; numbers in the data are float64, so write 3.0 or use int" if set(types) == {"float64", "int"} else ""
    return Fault(f"incompatible types for comparison: {types[0]} and {types[1]}{hint}")


def _same(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return is_nil(left) and is_nil(right)
    if any(isinstance(left, kind) and isinstance(right, kind) for kind in (list, dict)):
        if is_nil(left) or is_nil(right):
            return is_nil(left) and is_nil(right)
        raise Fault(f"values of type {type_name(left)} cannot be compared")
    if _family(left) != _family(right):
        raise _incompatible(left, right)
    if isinstance(left, Struct):
        return left is right if left.go_type.startswith("*") else bool(left.fields() == right.fields())
    return bool(left == right)


def _equal(first: Any, *others: Any) -> bool:
    if not others:
        raise Fault("missing argument for comparison")
    spend(3 * len(others))
    return any(_same(first, other) for other in others)


def _less(left: Any, right: Any) -> bool:
    for value in (left, right):
        if _family(value) not in ("integer", "float64", "string"):
            raise Fault(f"invalid type for comparison: {type_name(value)}")
    if _family(left) != _family(right):
        raise _incompatible(left, right)
    return to_bytes(left) < to_bytes(right) if isinstance(left, str) else bool(left < right)


def _at_most(left: Any, right: Any) -> bool:
    return _less(left, right) or bool(left == right)


def _length(value: Any) -> Int:
    if not isinstance(value, str | list | dict):
        raise Fault(f"a value of type {type_name(value)} has no length")
    return Int(byte_length(value) if isinstance(value, str) else len(value))


def _position(index: Any, highest: int) -> int:
    if not isinstance(index, Integer):
        raise Fault(f"cannot index a list or string with type {type_name(index)}")
    if not 0 <= index <= highest:
        raise Fault("index out of range")
    return index


def _index(item: Any, *keys: Any) -> Any:
    if item is None:
        raise Fault("cannot index a missing or null value")
    for key in keys:
        if isinstance(item, dict):
            if not isinstance(key, str):
                raise Fault(f"a map's key must be a string, not {type_name(key)}")
            item = item.get(key, "" if isinstance(item, StringMap) else None)
        elif isinstance(item, list):
            item = item[_position(key, len(item) - 1)]
        elif isinstance(item, str):
            spend(len(item) // 128)
            data = to_bytes(item)
            item = Uint8(data[_position(key, len(data) - 1)])
        else:
            raise Fault(f"cannot index a value of type {type_name(item)}")
    return item


def _slice(item: Any, *indexes: Any) -> Any:
    if not isinstance(item, str | list):
        raise Fault(f"cannot slice a value of type {type_name(item)}")
    if len(indexes) > (2 if isinstance(item, str) else 3):
        raise Fault("too many slice indexes")
    length = _length(item)
    bounds = [_position(index, length) for index in indexes]
    if bounds != sorted(bounds):
        raise Fault("slice indexes are out of order")
    start, end = [*bounds, *(0, length)[len(bounds) :]][:2]
    return from_bytes(to_bytes(item)[start:end]) if isinstance(item, str) else like(item, item[start:end])


def _call(function: Any, *_: Any) -> Any:
    raise Fault(f"a value of type {type_name(function)} is not a function")


def _to_escape(values: tuple[Any, ...]) -> str:
    text = sprint(*("<no value>" if value is None else value for value in values))
    spend(len(text))
    return text


def _escape_js(match: re.Match[str]) -> str:
    spend(3)
    character = match[0]
    if character in "\\'\"":
        return f"\\{character}"
    return character if character > "\x7f" and character.isprintable() else f"\\u{ord(character):04X}"


BUILTINS = {
    "not": Function("any", lambda value: not value),
    "eq": Function("any any...", _equal),
    "ne": Function("any any", lambda left, right: not _same(left, right)),
    "lt": Function("any any", _less),
    "le": Function("any any", _at_most),
    "gt": Function("any any", lambda left, right: not _at_most(left, right)),
    "ge": Function("any any", lambda left, right: not _less(left, right)),
    "len": Function("any", _length),
    "index": Function("any any...", _index),
    "slice": Function("any any...", _slice),
    "call": Function("any any...", _call),
    "print": Function("any...", sprint),
    "println": Function("any...", sprintln),
    "printf": Function("string any...", sprintf),
    "html": Function("any...", lambda *values: _to_escape(values).translate(_HTML)),
    "js": Function("any...", lambda *values: _JS_SPECIAL.sub(_escape_js, _to_escape(values))),
    "urlquery": Function("any...", lambda *values: quote_plus(to_bytes(_to_escape(values)))),
}
