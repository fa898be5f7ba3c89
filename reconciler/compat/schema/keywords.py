"""The keywords of a variable's schema. Below its first level, the API server stores whatever was written."""

from api.objects import FieldPath, Json, Object
from reconciler.compat.schema.structure import INT_OR_STRING, PRESERVE, RULES
from reconciler.compat.schema.violation import TYPE_INVALID, Violation

_ANY, _SCHEMA = object(), object()
# A form is a type, a list of one form, or a map of field names to forms, where `str` stands for every name.
_KEYWORDS: dict[str, object] = {
    **dict.fromkeys(("type", "format", "pattern", "description"), str),
    **dict.fromkeys(("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"), int),
    **dict.fromkeys(("minProperties", "maxProperties"), int),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum", "uniqueItems", INT_OR_STRING, PRESERVE), bool),
    **dict.fromkeys(("items", "additionalProperties", "not"), _SCHEMA),
    **{keyword: [_SCHEMA] for keyword in ("allOf", "anyOf", "oneOf")},
    "properties": {str: _SCHEMA},
    "required": [str],
    "enum": [_ANY],
    "default": _ANY,
    "example": _ANY,
    "x-metadata": {"labels": {str: str}, "annotations": {str: str}},
    RULES: [dict.fromkeys(("rule", "message", "messageExpression", "reason", "fieldPath"), str)],
}
_NAMES = {str: "a string", int: "an integer", bool: "a boolean", list: "a list", dict: "a map"}


def read_keywords(definition: Object) -> tuple[Object, list[Violation]]:
    """Returns the schema without null and unknown keywords, which Cluster API ignores, and errors for mistyped ones."""
    faults: list[Violation] = []
    return _read(_SCHEMA, definition, (), faults), faults


def without_ignored_keywords(definition: Object) -> Object:
    """Returns a schema as Cluster API stores it in a class's status. A mistyped one is unchanged, to be reported."""
    known, faults = read_keywords(definition)
    return definition if faults else known


def _read(form: Json, value: Json, path: FieldPath, faults: list[Violation]) -> Json:
    if form is _ANY:
        return value
    form = _KEYWORDS if form is _SCHEMA else form
    wanted = form if isinstance(form, type) else type(form)
    if wanted is int and isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) is not wanted:
        if value is not None:
            faults.append(Violation(path, TYPE_INVALID, f"must be {_NAMES[wanted]}"))
        return wanted()
    if isinstance(value, list):
        return [_read(form[0], item, (*path, index), faults) for index, item in enumerate(value)]
    if isinstance(value, dict):
        known = {key: part for key, part in value.items() if str in form or (key in form and part is not None)}
        return {key: _read(form.get(key, form.get(str)), part, (*path, key), faults) for key, part in known.items()}
    return value
