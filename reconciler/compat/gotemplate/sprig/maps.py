"""Sprig's map functions. Where Go's order is random, ours is by key."""

from itertools import zip_longest
from typing import Any

from reconciler.compat.gotemplate.errors import Fault
from reconciler.compat.gotemplate.formatting import show
from reconciler.compat.gotemplate.limits import spend, visit
from reconciler.compat.gotemplate.values import ANY_MAP, Function, Map, NilMap, Slice, StringMap, strings, type_name


def _dict(*items: Any) -> Map:
    return {show(key): value for key, value in zip_longest(items[::2], items[1::2], fillvalue="")}


def _set(target: Map, key: str, value: Any) -> Map:
    if isinstance(target, NilMap):
        raise Fault("cannot set a key in a missing map")
    target[key] = value
    return target


def _unset(target: Map, key: str) -> Map:
    target.pop(key, None)
    return target


def _sorted_keys(source: Map) -> list[str]:
    spend(2 * len(source))
    return sorted(source)


def _keys(*sources: Map) -> Slice:
    return strings([key for source in sources for key in _sorted_keys(source)])


def _omit(source: Map, *keys: str) -> Map:
    spend(2 * len(source))
    omitted = set(keys)
    return {key: value for key, value in source.items() if key not in omitted}


def _dig(*arguments: Any) -> Any:
    if len(arguments) < 3:
        raise Fault("needs at least three arguments")
    *keys, default, value = arguments
    if not all(isinstance(key, str) for key in keys):
        raise Fault("every key must be a string")
    for key in keys:
        if type_name(value) != ANY_MAP:
            raise Fault(f"expected {ANY_MAP}, got {type_name(value)}")
        if key not in value:
            return default
        value = value[key]
    return value


def _merge(target: Map, sources: tuple[Map, ...], overwrite: bool) -> Map:
    for source in sources:
        if isinstance(target, NilMap) and not isinstance(source, NilMap):
            target = {}
        _merge_into(target, source, overwrite, 0)
    return target


def _merge_into(target: Map, source: Map, overwrite: bool, depth: int) -> None:
    for key, new in list(source.items()):
        visit(key, depth)
        old = target.get(key)
        if isinstance(target, StringMap) and not isinstance(new, str):
            raise Fault(f"cannot merge {type_name(new)} into {type_name(target)}")
        if isinstance(old, dict) and isinstance(new, dict) and not isinstance(old, NilMap):
            _merge_into(old, new, overwrite, depth + 1)
            if old:
                continue
        if overwrite or (new is not None and not old):
            target[key] = new


FUNCTIONS = {
    "dict": Function("any...", _dict),
    "get": Function("map string", lambda source, key: source.get(key, "")),
    "set": Function("map string any", _set, mutates=True),
    "unset": Function("map string", _unset, mutates=True),
    "hasKey": Function("map string", lambda source, key: key in source),
    "pluck": Function("string map...", lambda key, *sources: [source[key] for source in sources if key in source]),
    "keys": Function("map...", _keys),
    "values": Function("map", lambda source: [source[key] for key in _sorted_keys(source)]),
    "pick": Function("map string...", lambda source, *keys: {key: source[key] for key in keys if key in source}),
    "omit": Function("map string...", _omit),
    "dig": Function("any...", _dig),
    "merge": Function("map map...", lambda target, *sources: _merge(target, sources, False), mutates=True),
    "mergeOverwrite": Function("map map...", lambda target, *sources: _merge(target, sources, True), mutates=True),
}
