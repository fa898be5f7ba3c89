"""Which variable schemas are valid. Cluster API v1.14 accepts and refuses the same rows."""

import pytest

from api.objects import format_path
from reconciler.compat.schema import check_definition

RULES, INT_OR_STRING = "x-kubernetes-validations", "x-kubernetes-int-or-string"
TEXT = {"type": "string", "maxLength": 9}
PAIR = {"type": "object", "properties": {"a": TEXT}}
EITHER = {"anyOf": [{"type": "integer"}, {"type": "string"}]}


def ruled(schema, rule="true", **fields):
    return schema | {RULES: [{"rule": rule, **fields}]}


DEFINITIONS = [
    ({}, "type"),
    ({"type": "text"}, "type"),
    ({"type": "array"}, "items"),
    ({"type": ["string"]}, "type"),
    ({"type": "number", "maximum": 0.5}, "maximum"),
    ({"type": "object", "additionalProperties": True}, "additionalProperties"),
    ({"type": "object", "properties": {"a": TEXT | {"required": True}}}, "properties.a.required"),
    ({"type": "object", "properties": {"a": None}}, "properties.a.type"),
    ({"type": "object", "properties": None, "title": 1}, None),
    ({"type": "object", "properties": {"a": {"minimum": 1}}}, "properties.a.type"),
    (PAIR | {"additionalProperties": TEXT}, ""),
    ({"x-kubernetes-preserve-unknown-fields": True}, None),
    ({INT_OR_STRING: True} | EITHER, None),
    ({INT_OR_STRING: True, "allOf": [EITHER]}, None),
    (TEXT | {"pattern": "(?=a)"}, "pattern"),
    (TEXT | {"anyOf": [{"type": "string"}]}, "anyOf[0].type"),
    (TEXT | {"not": {"default": ""}}, "not.default"),
    (PAIR | {"oneOf": [{"properties": {"metadata": {}}}]}, "oneOf[0].properties.metadata"),
    (PAIR | {"oneOf": [{"required": ["a"]}, {"properties": {"a": {"minLength": 1}}}]}, None),
    (TEXT | {"x-metadata": {"labels": {"a/b/c": "x"}}}, "x-metadata.labels"),
    (TEXT | {"x-metadata": {"labels": {"a": "x y"}}}, "x-metadata.labels"),
    (TEXT | {"x-metadata": {"labels": {"a.io/b": ""}, "annotations": {"A.io/b": "x y"}}}, None),
    (TEXT | {"default": 1}, "default"),
    (PAIR | {"default": {"b": "x"}}, "default.b"),
    ({"type": "object", "properties": {"a": TEXT | {"default": "x"}}, "required": ["a"], "default": {}}, "default.a"),
    ({"type": "object", "additionalProperties": TEXT | {"default": 1}}, None),
    (TEXT | {"example": 1}, "example"),
    (TEXT | {"enum": ["a", "much too long"]}, "enum[1]"),
    (ruled(TEXT, "self != 'a'") | {"default": "a"}, "default"),
    (ruled(TEXT, "self != oldSelf") | {"default": "a"}, "default"),
    (ruled(TEXT, "self != 'a'") | {"enum": ["a"]}, "enum[0]"),
    (ruled(TEXT, " "), f"{RULES}[0].rule"),
    (ruled(TEXT, message=" "), f"{RULES}[0].message"),
    (ruled(TEXT, message="a\nb"), f"{RULES}[0].message"),
    (ruled(TEXT, "true &&\ntrue"), f"{RULES}[0].message"),
    (ruled(TEXT, messageExpression="size(self)"), f"{RULES}[0].messageExpression"),
    (ruled(TEXT, reason="Because"), f"{RULES}[0].reason"),
    (ruled(PAIR, fieldPath="['a']"), None),
    (ruled(PAIR, fieldPath=".b"), f"{RULES}[0].fieldPath"),
    (ruled(PAIR, fieldPath="a"), f"{RULES}[0].fieldPath"),
    (ruled({"x-kubernetes-preserve-unknown-fields": True}), f"{RULES}[0].rule"),
    ({"type": "array", "maxItems": 9, "items": ruled(TEXT, "self == oldSelf")}, f"items.{RULES}[0].rule"),
    ({"type": "object", "properties": {"items": ruled(TEXT, "self == oldSelf")}}, None),
]


@pytest.mark.parametrize(("definition", "place"), DEFINITIONS)
def test_definition(definition, place):
    assert [format_path(fault.path) for fault in check_definition(definition)] == ([] if place is None else [place])
