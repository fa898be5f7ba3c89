"""Checks a value against the OpenAPI keywords of a schema, and finds the fields that it does not declare."""

import json
from collections.abc import Hashable, Iterable, Iterator
from difflib import get_close_matches
from fractions import Fraction

from api.objects import FieldPath, Json, Object, same
from reconciler.compat.budget import Budget, size_of
from reconciler.compat.schema import formats, patterns
from reconciler.compat.schema.structure import (
    EMBEDDED,
    INT_OR_STRING,
    LIST_KEYS,
    LIST_TYPE,
    PRESERVE,
    RESOURCE_FIELDS,
    child,
    entries,
)
from reconciler.compat.schema.violation import (
    DUPLICATE,
    INVALID,
    NOT_SUPPORTED,
    REQUIRED,
    TOO_LONG,
    TOO_MANY,
    TYPE_INVALID,
    Violation,
)

_TYPE_NAMES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}
_MAX_FLOAT32 = 3.4028235677973366e38
_NODE_UNITS = 12
_FAULT_UNITS = 100
_LONGEST_GUESS = 64


def check(node: Object, value: Json, path: FieldPath, budget: Budget) -> Iterator[Violation]:
    for fault in _check(node, value, path, budget):
        budget.spend(_FAULT_UNITS + len(fault.message) // 8)
        yield fault


def _check(node: Object, value: Json, path: FieldPath, budget: Budget) -> Iterator[Violation]:
    budget.spend(_NODE_UNITS + len(path))
    wanted = ("integer", "string") if node.get(INT_OR_STRING) else (node["type"],) if node.get("type") else ()
    actual = _type_of(value)
    fits = actual in wanted or (actual == "integer" and "number" in wanted) or (value is None and node.get("nullable"))
    if wanted and not fits:
        yield Violation(path, TYPE_INVALID, f"must be of type {' or '.join(wanted)}, not {actual}", wrong_type=True)
        return
    if node.get("enum") and not _is_among(value, node["enum"], budget):
        budget.spend(10 * len(node["enum"]) + size_of(node["enum"]))
        choices = ", ".join(json.dumps(choice, ensure_ascii=False) for choice in node["enum"])
        yield Violation(path, NOT_SUPPORTED, f"must be one of {choices}")
    if value is None:
        return
    yield from _branches(node, value, path, budget)
    if actual == "string":
        yield from _string(node, value, path, budget)
    elif actual in ("integer", "number"):
        yield from (Violation(path, INVALID, message) for message in _number(node, value))
    elif actual == "array":
        yield from _array(node, value, path, budget)
    elif actual == "object":
        budget.spend(2 * (len(value) + len(node.get("required", ()))))
        yield from _object(node, value, path)
    for step, part in entries(value):
        if schema := child(node, step):
            yield from _check(schema, part, (*path, step), budget)


def _is_among(value: Json, choices: list[Json], budget: Budget) -> bool:
    if isinstance(value, str):
        budget.spend(len(choices) * (1 + len(value) // 256) // 8)
        return value in choices
    budget.spend(len(choices) * (2 + size_of(value)))
    return any(same(value, choice) for choice in choices)


def unknown_fields(
    node: Object, value: Json, path: FieldPath, budget: Budget, *, preserve: bool = False
) -> Iterator[Violation]:
    """Finds undeclared fields. A list that preserves them does so in its items; a declared property is strict again."""
    budget.spend(_NODE_UNITS // 2 + len(path))
    preserve = preserve or bool(node.get(PRESERVE))
    for step, part in entries(value):
        if node.get(EMBEDDED) and step in RESOURCE_FIELDS:
            continue
        schema = child(node, step)
        if isinstance(step, int):
            yield from unknown_fields(schema or {}, part, (*path, step), budget, preserve=preserve)
        elif schema is not None or node.get("additionalProperties") is True:
            yield from unknown_fields(schema or {}, part, (*path, step), budget)
        elif not preserve:
            known = node.get("properties", {}) if len(step) <= _LONGEST_GUESS else {}
            budget.spend(_FAULT_UNITS + len(known) * (20 + len(step) ** 2))
            close = get_close_matches(step, known, n=1)
            advice = f"; did you mean {close[0]}?" if close else ""
            yield Violation((*path, step), INVALID, f"is not a field of the schema{advice}", unknown_field=True)


def identity(value: Json) -> Hashable:
    """Returns a hashable key that is equal for two values exactly when they are equal as JSON."""
    if isinstance(value, dict):
        return frozenset((key, identity(part)) for key, part in value.items())
    if isinstance(value, list):
        return tuple(map(identity, value))
    if isinstance(value, bytearray):  # As the CEL engine passes bytes.
        return bytes(value)
    # As text, whose hash is salted. Lists of numbers can be chosen to collide, which makes a set of them quadratic.
    if type(value) in (int, float):
        return float, repr(int(value) if value % 1 == 0 else value)
    return (bool, value) if isinstance(value, bool) else value


def list_key(node: Object, item: Json) -> Hashable:
    """Returns the key that identifies an item in a list of type map."""
    return identity([item.get(key) for key in node.get(LIST_KEYS, ())] if isinstance(item, dict) else item)


def _type_of(value: Json) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return "integer"
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return "number"
    return _TYPE_NAMES.get(type(value), "null")


def _branches(node: Object, value: Json, path: FieldPath, budget: Budget) -> Iterator[Violation]:
    def passes(schema: Object) -> bool:
        return next(check(schema, value, path, budget), None) is None

    for schema in node.get("allOf", ()):
        yield from _check(schema, value, path, budget)
    if node.get("anyOf") and not any(map(passes, node["anyOf"])):
        yield Violation(path, INVALID, "must match at least one schema in anyOf")
    if node.get("oneOf") and (count := sum(map(passes, node["oneOf"]))) != 1:
        yield Violation(path, INVALID, f"must match exactly one schema in oneOf, but matches {count}")
    if "not" in node and passes(node["not"]):
        yield Violation(path, INVALID, "must not match the schema in not")


def _size(node: Object, size: int, path: FieldPath, keyword: str, unit: str) -> Iterator[Violation]:
    least, most = node.get(f"min{keyword}"), node.get(f"max{keyword}")
    if least is not None and size < least:
        yield Violation(path, INVALID, f"must have at least {least} {unit} (min{keyword})")
    if most is not None and size > most:
        kind = TOO_LONG if keyword == "Length" else TOO_MANY
        yield Violation(path, kind, f"must have at most {most} {unit} (max{keyword})")


def _string(node: Object, text: str, path: FieldPath, budget: Budget) -> Iterator[Violation]:
    yield from _size(node, len(text), path, "Length", "characters")
    if pattern := node.get("pattern"):
        try:
            if not patterns.for_search(pattern, text, budget).search(text):
                yield Violation(path, INVALID, f"must match the pattern {pattern}")
        except patterns.TextTooLong:
            yield Violation(path, TOO_LONG, f"is too long to be checked against the pattern {pattern}")
        except ValueError:
            yield Violation(path, INVALID, f"cannot be checked against the pattern {pattern}")
    if "format" in node and not node.get(INT_OR_STRING):
        budget.spend(50 + 2 * len(text))
        if not formats.matches(node["format"], text):
            yield Violation(path, TYPE_INVALID, f"must have the format {node['format']}")


def _number(node: Object, number: float) -> Iterator[str]:
    form = node.get("type"), node.get("format")
    if form == ("integer", "int32") and not -(2**31) <= number < 2**31:
        yield "must fit the format int32"
    if form == ("number", "float") and abs(number) >= _MAX_FLOAT32:
        yield "must fit the format float"
    if (least := node.get("minimum")) is not None:
        if node.get("exclusiveMinimum") and number <= least:
            yield f"must be greater than {least}"
        elif number < least:
            yield f"must be at least {least}"
    if (most := node.get("maximum")) is not None:
        if node.get("exclusiveMaximum") and number >= most:
            yield f"must be less than {most}"
        elif number > most:
            yield f"must be at most {most}"
    # As decimals, since in binary 0.3 is no multiple of 0.1.
    if (factor := node.get("multipleOf")) and Fraction(str(number)) % Fraction(str(factor)):
        yield f"must be a multiple of {factor}"


def _array(node: Object, items: list[Json], path: FieldPath, budget: Budget) -> Iterator[Violation]:
    budget.spend(len(items) + (3 * size_of(items) if node.get("uniqueItems") or node.get(LIST_TYPE) else 0))
    yield from _size(node, len(items), path, "Items", "items")
    if node.get("uniqueItems") and any(_repeats(map(identity, items))):
        yield Violation(path, INVALID, "must not repeat an item (uniqueItems)")
    if node.get(LIST_TYPE) == "set":
        for index in _repeats(map(identity, items)):
            yield Violation((*path, index), DUPLICATE, "repeats an earlier item")
    elif node.get(LIST_TYPE) == "map":
        for index in _repeats(list_key(node, item) for item in items):
            yield Violation((*path, index), DUPLICATE, f"repeats an earlier item's {' and '.join(node[LIST_KEYS])}")


def _repeats(keys: Iterable[Hashable]) -> Iterator[int]:
    first: dict[Hashable, int] = {}
    return (index for index, key in enumerate(keys) if first.setdefault(key, index) != index)


def _object(node: Object, fields: Object, path: FieldPath) -> Iterator[Violation]:
    yield from _size(node, len(fields), path, "Properties", "properties")
    implied = ("apiVersion", "kind") if node.get(EMBEDDED) else ()
    for name in dict.fromkeys((*implied, *node.get("required", ()))):
        if name not in fields:
            yield Violation((*path, name), REQUIRED, "is required")
