"""The CEL type of a schema node, and a JSON value as a rule of that type sees it."""

import re
from dataclasses import dataclass

from api.objects import Json, Object
from reconciler.compat.schema.cel.meter import RuleError
from reconciler.compat.schema.formats import nanoseconds
from reconciler.compat.schema.structure import EMBEDDED, INT_OR_STRING

_SCALARS = {"boolean": "bool", "integer": "int", "number": "double", "string": "string"}
_STRING_FORMATS = {"byte": "bytes", "date": "timestamp", "date-time": "timestamp", "duration": "duration"}
# The engine takes no timestamp or duration from Python and cuts bytes at a zero, so these go in as text.
_PARSERS = {"bytes": "base64.decode", "timestamp": "timestamp", "duration": "duration"}
_RESERVED = re.compile(
    "true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package|namespace|return|var|void"
    "|while"
)
_ESCAPES = {"__": "__underscores__", ".": "__dot__", "-": "__dash__", "/": "__slash__"}
_TEXT = {"type": "string"}
_RESOURCE = {
    "apiVersion": _TEXT,
    "kind": _TEXT,
    "metadata": {"type": "object", "properties": {"name": _TEXT, "generateName": _TEXT}},
}


@dataclass(frozen=True)
class Field:
    key: str
    name: str
    shape: "Shape"


@dataclass(frozen=True)
class Shape:
    kind: str
    element: "Shape | None" = None
    fields: tuple[Field, ...] = ()


def shape_of(node: Object) -> Shape | None:
    """Returns the CEL type of a schema node, or None if it has no fixed type. Rules cannot see such a node."""
    kind = node.get("type", "")
    if node.get(INT_OR_STRING):
        return Shape("dyn")
    if kind == "string" and node.get("format") in _STRING_FORMATS:
        return Shape(_STRING_FORMATS[node["format"]])
    if kind in _SCALARS:
        return Shape(_SCALARS[kind])
    if kind == "array" or (kind == "object" and isinstance(node.get("additionalProperties"), dict)):
        element = shape_of(node.get("items", {}) if kind == "array" else node["additionalProperties"])
        return element and Shape("list" if kind == "array" else "map", element)
    if kind != "object":
        return None
    properties = node.get("properties", {}) | (_RESOURCE if node.get(EMBEDDED) else {})
    shapes = {key: shape for key, schema in properties.items() if (shape := shape_of(schema))}
    return Shape("object", fields=tuple(Field(key, name, shapes[key]) for key in shapes for name in names_of(key)))


def names_of(key: str) -> tuple[str, ...]:
    if _RESERVED.fullmatch(key):
        return f"__{key}__", key
    name = re.sub("__|[-./]", lambda match: _ESCAPES[match[0]], key)
    return (name,) if name.isascii() and name.isidentifier() else ()


def convert(shape: Shape, value: Json) -> Json:
    """Converts a value for the engine. One that does not fit, as an old value may not, is left for rules to fail on."""
    if isinstance(value, str):
        return _convert_text(shape.kind, value)
    if isinstance(value, list) and shape.element:
        return [convert(shape.element, item) for item in value]
    if isinstance(value, dict) and shape.element:
        return {_convert_text("string", key): convert(shape.element, item) for key, item in value.items()}
    if isinstance(value, dict):
        present = (field for field in shape.fields if value.get(field.key) is not None)
        return {field.name: convert(field.shape, value[field.key]) for field in present}
    if type(value) is int and shape.kind == "double":
        return float(value)
    return int(value) if isinstance(value, float) and shape.kind in ("int", "dyn") and value.is_integer() else value


def _convert_text(kind: str, text: str) -> str:
    if "\0" in text:
        raise RuleError("the engine would cut a string at its NUL character")
    if kind == "duration" and (length := nanoseconds(text)) is not None:
        return f"{length}ns"
    return f"{text}T00:00:00Z" if kind == "timestamp" and len(text) == len("2006-01-02") else text


def parsed(shape: Shape, source: str, mentioned: frozenset[str]) -> str:
    """Returns CEL for `source` with timestamps, durations and bytes parsed, in the fields that a rule mentions."""
    if shape.kind in _PARSERS:
        return f"{_PARSERS[shape.kind]}({source})"
    if shape.element:
        item = parsed(shape.element, "it", mentioned)
        if item != "it" and shape.kind == "map":
            raise RuleError("the engine cannot hold a map of durations, timestamps or bytes")
        return source if item == "it" else f"{source}.map(it, {item})"
    parts = {
        field.name: parsed(field.shape, "it", mentioned) if field.name in mentioned else "it" for field in shape.fields
    }
    if all(part == "it" for part in parts.values()):
        return source
    entries = (
        f"?'{name}': {source}[?'{name}']" + ("" if part == "it" else f".optMap(it, {part})")
        for name, part in parts.items()
    )
    return f"{{{', '.join(entries)}}}"
