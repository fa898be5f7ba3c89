"""Matches the nodes of a schema to the parts of a value."""

from collections.abc import Iterator

from api.objects import FieldPath, Json, Object

PRESERVE = "x-kubernetes-preserve-unknown-fields"
INT_OR_STRING = "x-kubernetes-int-or-string"
EMBEDDED = "x-kubernetes-embedded-resource"
RULES = "x-kubernetes-validations"
LIST_TYPE = "x-kubernetes-list-type"
MAP_TYPE = "x-kubernetes-map-type"
LIST_KEYS = "x-kubernetes-list-map-keys"
RESOURCE_FIELDS = ("apiVersion", "kind", "metadata")


def child(node: Object, step: str | int) -> Object | None:
    """Returns the schema of one key or index of a value, if it has one."""
    if isinstance(step, int):
        return node.get("items")
    found = node.get("properties", {}).get(step, node.get("additionalProperties"))
    return found if isinstance(found, dict) else None


def entries(value: Json) -> Iterator[tuple[str | int, Json]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list):
        yield from enumerate(value)


def subschemas(node: Object) -> Iterator[tuple[FieldPath, Object]]:
    """Yields the nodes that describe the parts of a value, each with its path in the schema."""
    for name, schema in node.get("properties", {}).items():
        yield ("properties", name), schema
    for keyword in ("additionalProperties", "items"):
        if isinstance(node.get(keyword), dict):
            yield (keyword,), node[keyword]


def lies_under(keyword: str, path: FieldPath) -> bool:
    """Reports whether a path in a schema passes through this keyword, and not just a property of that name."""
    steps = iter(path)
    for step in steps:
        if step == keyword:
            return True
        if step == "properties":
            next(steps)
    return False


def branches(node: Object) -> Iterator[tuple[FieldPath, Object]]:
    """Yields the nodes that further constrain the same value, each with its path in the schema."""
    for keyword in ("allOf", "anyOf", "oneOf"):
        for index, schema in enumerate(node.get(keyword, ())):
            yield (keyword, index), schema
    if "not" in node:
        yield ("not",), node["not"]
