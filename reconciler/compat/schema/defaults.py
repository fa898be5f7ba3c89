"""Fills in defaults. Only what changes is copied, so an unchanged value comes back as the same object."""

from decimal import Decimal

from api.objects import Json, Object, put
from reconciler.compat.budget import Budget, size_of
from reconciler.compat.schema.structure import MAP_TYPE, child, entries, subschemas


def with_defaults(node: Object | None, value: Json, *, prune_nulls: bool, budget: Budget | None = None) -> Json:
    if node is None:
        return value
    if value is None and not node.get("nullable"):
        value = node.get("default")
        if budget:
            budget.spend(size_of(value))
    if not isinstance(value, dict | list):
        return value
    if budget:
        budget.spend(10 + 5 * len(value) + len(node.get("properties", ())))
    parts = {
        step: with_defaults(child(node, step), part, prune_nulls=prune_nulls, budget=budget)
        for step, part in entries(value)
    }
    if isinstance(value, dict):
        for name, schema in node.get("properties", {}).items():
            if name not in value and schema.get("default") is not None:
                if budget:
                    budget.spend(5 + size_of(schema["default"]))
                parts[name] = with_defaults(schema, schema["default"], prune_nulls=prune_nulls, budget=budget)
        if prune_nulls:
            parts = {key: part for key, part in parts.items() if part is not None or _keeps_null(child(node, key))}
    return _rebuilt(value, parts)


def only_defaults(node: Object) -> Object | None:
    """Returns the smallest part of a schema that gives the same defaults, or None if it has none."""
    kept: Object = {}
    for path, schema in subschemas(node):
        if below := only_defaults(schema):
            kept = put(kept, tuple(map(str, path)), below)
    if node.get("default") is not None:
        kept["default"] = node["default"]
    return kept | {key: node[key] for key in ("nullable", MAP_TYPE) if key in node} if kept else None


def through_doubles(value: Json) -> Json:
    """Converts numbers through doubles, as Cluster API does a variable's: 1.0 becomes 1; a huge integer is rounded."""
    if isinstance(value, dict | list):
        return _rebuilt(value, {step: through_doubles(part) for step, part in entries(value)})
    if (isinstance(value, float) and value.is_integer()) or (isinstance(value, int) and 2**53 < abs(value) < 1e308):
        double = float(value)
        number = int(Decimal(repr(double))) if abs(double) < 2**63 else double
        return value if type(number) is type(value) and number == value else number
    return value


def _keeps_null(node: Object | None) -> bool:
    return node is None or bool(node.get("nullable"))


def _rebuilt(value: Json, parts: dict[str | int, Json]) -> Json:
    if len(parts) == len(value) and all(step in parts and parts[step] is part for step, part in entries(value)):
        return value
    return parts if isinstance(value, dict) else list(parts.values())
