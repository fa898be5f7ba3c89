"""How large a value of a schema can be, as Kubernetes reckons it when it estimates the cost of a rule."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from api.objects import Object
from reconciler.compat.schema.cel.shapes import names_of, shape_of
from reconciler.compat.schema.structure import INT_OR_STRING

# Where the schema sets no bound, a value is taken to fill the largest request.
REQUEST_BYTES = 3 << 20
UNBOUNDED = 2**64 - 1
_SHORTEST_OF_TYPE = {"boolean": 4, "integer": 1, "number": 1}
_SHORTEST_OF_FORMAT = {"duration": 3, "date": 12, "date-time": 21}
_LONGEST_OF_FORMAT = {"duration": 32, "date": 12, "date-time": 32}


@dataclass(frozen=True)
class Extent:
    """The most characters, items or entries that a value has, and the same for its parts."""

    kind: str = ""  # `text`, `list`, `map` or `object`; empty for any other, and where it is not known.
    size: int = 0
    item: "Extent | None" = None
    fields: Mapping[str, "Extent"] = field(default_factory=dict)
    is_literal: bool = False
    is_derived: bool = False  # A list that the rule has built. Kubernetes then loses track of its items' size.


def extent_of(node: Object) -> Extent:
    kind, room = node.get("type"), REQUEST_BYTES - 2
    if node.get(INT_OR_STRING):
        return Extent("text", 4 * node["maxLength"] if "maxLength" in node else room)
    if kind == "string":
        return _of_string(node, room)
    if kind == "array":
        items = node.get("items", {})
        return Extent("list", node.get("maxItems", room // (shortest(items) + 1)), extent_of(items))
    if kind == "object" and isinstance(values := node.get("additionalProperties"), dict):
        return Extent("map", node.get("maxProperties", room // (shortest(values) + 6)), extent_of(values))
    if kind == "object":
        parts = {key: extent_of(schema) for key, schema in node.get("properties", {}).items()}
        return Extent("object", fields={name: part for key, part in parts.items() for name in names_of(key)})
    return Extent()


def _of_string(node: Object, room: int) -> Extent:
    if (form := node.get("format")) in _LONGEST_OF_FORMAT:
        return Extent("", _LONGEST_OF_FORMAT[form])
    if form == "byte":
        return Extent("text", node.get("maxLength", room))
    if "maxLength" in node:
        return Extent("text", 4 * node["maxLength"])  # A character takes up to four bytes.
    choices = [len(choice.encode()) for choice in node.get("enum", ()) if isinstance(choice, str)]
    return Extent("text", max(choices, default=room))


def shortest(node: Object) -> int:
    """Returns the length of the shortest JSON that fits a schema."""
    if node.get(INT_OR_STRING):
        return 1
    if node.get("type") == "string":
        return _SHORTEST_OF_FORMAT.get(node.get("format", ""), 2)
    required = set(node.get("required", ()))
    return _SHORTEST_OF_TYPE.get(node.get("type", ""), 2) + sum(
        len(name) + 4 + shortest(schema)
        for name, schema in node.get("properties", {}).items()
        if name in required and schema.get("default") is None and shape_of(schema)
    )
