"""The schemas of Cluster API's CRDs for Clusters and classes at both served versions, derived from our models."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from api.base import Resource
from api.conversion import V1BETA1, source_path
from api.crds import structural_schema
from api.objects import FieldPath, Object, without
from reconciler.compat.schema.structure import INT_OR_STRING, LIST_KEYS, LIST_TYPE, PRESERVE, RULES

# A schema as one entry for each field, where 0 stands for a list's items. `required` is a boolean of the field itself.
_Fields = dict[FieldPath, Object]

_STRING, _OBJECT = {"type": "string"}, {"type": "object"}


def _text(longest: int) -> Object:
    return {**_STRING, "minLength": 1, "maxLength": longest}


_STRING_MAP = {**_OBJECT, "additionalProperties": _STRING}
_REASONS = ["FieldValueInvalid", "FieldValueForbidden", "FieldValueRequired", "FieldValueDuplicate"]
_RULE = {
    "rule": _text(4096),
    "message": _text(512),
    "messageExpression": _text(1024),
    "fieldPath": _text(512),
    "reason": {**_STRING, "enum": _REASONS},
}
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_SWITCHES = ("exclusiveMinimum", "exclusiveMaximum", "uniqueItems", INT_OR_STRING, PRESERVE)
# The CRD limits only the first level of a variable's schema. The models carry it as plain JSON.
_VARIABLE_SCHEMA_AT = ("spec", "variables", 0, "schema", "openAPIV3Schema")
_VARIABLE_SCHEMA = {
    **_OBJECT,
    PRESERVE: True,
    "minProperties": 1,
    "properties": {
        "type": {**_STRING, "enum": ["object", "array", "string", "integer", "number", "boolean"]},
        "description": _text(4096),
        "format": _text(32),
        "pattern": _text(512),
        "enum": {"type": "array", "maxItems": 100, "items": {PRESERVE: True}},
        "required": {"type": "array", "minItems": 1, "maxItems": 1000, "items": _text(256)},
        **{name: {"type": "integer", "format": "int64"} for name in _BOUNDS},
        **{name: {"type": "boolean"} for name in _SWITCHES},
        "x-metadata": {
            **_OBJECT,
            PRESERVE: True,
            "minProperties": 1,
            "properties": {"labels": _STRING_MAP, "annotations": _STRING_MAP},
        },
        RULES: {
            "type": "array",
            "minItems": 1,
            "maxItems": 100,
            LIST_TYPE: "map",
            LIST_KEYS: ["rule"],
            "items": {**_OBJECT, PRESERVE: True, "required": ["rule"], "properties": _RULE},
        },
    },
}

# How v1beta1 differs, by patterns of its own dotted paths. None removes a keyword, and a later entry wins.
_REFERENCES = ("*.ref", "spec.controlPlaneRef", "spec.infrastructureRef", "*.remediationTemplate")
_ANY_TEXT = dict.fromkeys(("required", "minLength", "maxLength", "pattern"))
_CHANGED: list[tuple[tuple[str, ...], Object]] = [
    (("*",), {"minProperties": None, "minItems": None}),
    (("*.taints", "*.unhealthyMachineConditions", "spec.kubernetesVersions"), {"minItems": 1}),
    (("*.rollout", "*.upgrade", "*.upgrade.external"), {"minProperties": 1}),
    (tuple(f"{reference}.*" for reference in _REFERENCES), _ANY_TEXT),
    (("*.apiServerPort", "*.port", "*.minReadySeconds"), {"minimum": None, "maximum": None}),
    (("*.host",), {"minLength": None}),
    (("*Timeout", "*.timeout"), {**_STRING, "format": None, "minimum": None}),
    (("spec.topology.class", "spec.topology.workers.machine*s.0.name"), {"pattern": None}),
    (("*.selector.apiVersion",), {"pattern": None, "maxLength": 512}),
    (("*.selector.kind",), {"pattern": None, "maxLength": 256}),
    (("spec", "spec.controlPlane", "spec.infrastructure", "*.strategy.type"), {"required": None}),
    (("spec.workers.machineDeployments.0.template", "spec.workers.machinePools.0.template"), {"required": True}),
]
_ADDED: list[tuple[tuple[str, ...], dict[str, Object]]] = [
    (_REFERENCES, dict.fromkeys(("namespace", "uid", "resourceVersion", "fieldPath"), _STRING)),
    (("spec.topology.variables.0", "*.overrides.0"), {"definitionFrom": {**_STRING, "maxLength": 256}}),
    (("spec.topology",), {"rolloutAfter": {**_STRING, "format": "date-time"}}),
]


def crd_schema(model: type[Resource], api_version: str) -> Object:
    """Returns the schema that the API server checks a Cluster or a class against, without its status."""
    fields = dict(_flatten(structural_schema(model)["properties"]["spec"], ("spec",), required=True))
    if _VARIABLE_SCHEMA_AT in fields:
        fields.update(_flatten(_VARIABLE_SCHEMA, _VARIABLE_SCHEMA_AT, required=True))
    return _nest(_at_v1beta1(fields, model.__name__) if api_version == V1BETA1 else fields)


def _at_v1beta1(newer: _Fields, kind: str) -> _Fields:
    old_paths = {path: source_path({"apiVersion": V1BETA1, "kind": kind}, path) for path in newer}
    moved = {old_paths[path]: node for path, node in newer.items()}
    # A section whose fields have all moved out of it does not exist, and one that only v1beta1 has is implied.
    sections = {path[:-1] for path in newer}
    leaves = [old_paths[path] for path in newer if path not in sections]
    paths = dict.fromkeys(leaf[:length] for leaf in leaves for length in range(1, len(leaf) + 1))
    fields: _Fields = {}
    for path in paths:
        node = moved.get(path, _OBJECT)
        for patterns, keywords in _CHANGED:
            node = node | keywords if _is_among(path, patterns) else node
        fields[path] = {keyword: value for keyword, value in node.items() if value is not None}
        for patterns, added in _ADDED:
            fields.update({(*path, name): each for name, each in added.items() if _is_among(path, patterns)})
    return fields


def _is_among(path: FieldPath, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(".".join(map(str, path)), pattern) for pattern in patterns)


def _flatten(node: Object, path: FieldPath, *, required: bool) -> Iterator[tuple[FieldPath, Object]]:
    yield path, {**without(node, ("properties", "items")), "required": required}
    for name, child in node.get("properties", {}).items():
        yield from _flatten(child, (*path, name), required=name in node.get("required", ()))
    if "items" in node:
        yield from _flatten(node["items"], (*path, 0), required=False)


def _nest(fields: _Fields) -> Object:
    """Builds the schema from its fields, where each comes after its parent."""
    nodes: _Fields = {(): {**_OBJECT}}
    for path, field in fields.items():
        parent, nodes[path] = nodes[path[:-1]], without(field, ("required",))
        if path[-1] == 0:
            parent["items"] = nodes[path]
        else:
            parent.setdefault("properties", {})[path[-1]] = nodes[path]
        if field.get("required"):
            parent.setdefault("required", []).append(path[-1])
    return nodes[()]
