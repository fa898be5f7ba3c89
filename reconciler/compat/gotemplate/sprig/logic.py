"""Sprig's defaults, conditions and reflection. A value is empty to Sprig exactly when it is false to Python."""

from typing import Any

from reconciler.compat.gotemplate.errors import Fault
from reconciler.compat.gotemplate.values import Function, Struct, deep_copy, deep_equal, type_name


def _kind(value: Any) -> str:
    if isinstance(value, Struct):
        return "ptr" if value.go_type.startswith("*") else "struct"
    if isinstance(value, list | dict):
        return "slice" if isinstance(value, list) else "map"
    return "invalid" if value is None else type_name(value)


def _fail(_message: str) -> None:
    raise Fault("the template failed on purpose (its message is computed, so it could hold a value and is not shown)")


def _copy(value: Any) -> Any:
    if value is None:
        raise Fault("cannot copy a missing or null value")
    return deep_copy(value)


FUNCTIONS = {
    "default": Function("any any...", lambda fallback, *given: given[0] if given and given[0] else fallback),
    "empty": Function("any", lambda value: not value),
    "coalesce": Function("any...", lambda *values: next(filter(None, values), None)),
    "all": Function("any...", lambda *values: all(values)),
    "any": Function("any...", lambda *values: any(values)),
    "ternary": Function("any any bool", lambda yes, no, condition: yes if condition else no),
    "fail": Function("string", _fail),
    "typeOf": Function("any", type_name),
    "typeIs": Function("string any", lambda name, value: name == type_name(value)),
    "typeIsLike": Function("string any", lambda name, value: type_name(value) in (name, f"*{name}")),
    "kindOf": Function("any", _kind),
    "kindIs": Function("string any", lambda name, value: name == _kind(value)),
    "deepEqual": Function("any any", deep_equal),
    "deepCopy": Function("any", _copy),
}
