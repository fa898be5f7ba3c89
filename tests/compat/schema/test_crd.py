"""A CRD's schema defaults and refuses as a real API server does."""

import re

import pytest

from api.objects import format_path, same
from reconciler.compat.schema import Schema
from reconciler.compat.schema.defaults import only_defaults, with_defaults
from reconciler.sandbox.client import ApiError

TEXT, INT = {"type": "string"}, {"type": "integer"}
FILE = {"type": "object", "required": ["path"], "properties": {"path": TEXT, "mode": INT | {"default": 420}}}
SPEC = {
    "plain": TEXT,
    "large": INT,
    "open": TEXT | {"nullable": True, "default": "d"},
    "filled": TEXT | {"default": "d"},
    "step": {"type": "number", "multipleOf": 0.5},
    "labels": {"type": "object", "additionalProperties": TEXT},
    "tags": {"type": "array", "items": TEXT, "x-kubernetes-list-type": "set"},
    "files": {"type": "array", "items": FILE, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["path"]},
    "inner": {"type": "object", "properties": {"n": INT}, "x-kubernetes-embedded-resource": True},
    "wait": TEXT | {"format": "duration", "x-kubernetes-validations": [{"rule": "self < duration('1h')"}]},
}
ROOT = {"type": "object", "properties": {"spec": {"type": "object", "properties": SPEC}}}
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "samples.schema.example.com"},
    "spec": {
        "group": "schema.example.com",
        "scope": "Namespaced",
        "names": {"kind": "Sample", "plural": "samples"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": ROOT}}],
    },
}
ACCEPTED = [
    {},
    {"plain": None, "open": None, "filled": None, "labels": {"a": None, "b": ""}, "large": 2**53 + 1},
    {"files": [{"path": "a"}, {"path": "b", "mode": None}], "step": 1.5, "wait": "5m"},
    {"inner": {"apiVersion": "v1", "kind": "K", "metadata": {"name": "n"}}},
]
REFUSED = [
    {"step": 0.7},
    {"tags": ["a", "b", "a"]},
    {"tags": [None]},
    {"files": [{"path": "a", "mode": 1}, {"path": "a", "mode": 2}]},
    {"inner": {"kind": "K"}},
    {"wait": "2h"},
]


def sample(name, spec):
    return {"apiVersion": "schema.example.com/v1", "kind": "Sample", "metadata": {"name": name}, "spec": spec}


@pytest.mark.parametrize("spec", ACCEPTED)
def test_a_schema_cut_down_to_its_defaults_gives_the_same(spec):
    small = only_defaults(ROOT)
    assert small["properties"]["spec"]["properties"].keys() == {"open", "filled", "files"}
    whole, cut = (with_defaults(schema, {"spec": spec}, prune_nulls=False) for schema in (ROOT, small))
    assert same(whole, cut)


def test_agrees_with_the_api_server(api):
    api.install_crds([CRD])
    schema = Schema(ROOT, crd=True)
    for index, spec in enumerate(ACCEPTED):
        stored = api.create(sample(f"s{index}", spec))
        assert same(schema.default(sample("s", spec))["spec"], stored["spec"])
        assert schema.validate(stored) == []
    for spec in REFUSED:
        [fault] = schema.validate(schema.default(sample("s", spec)))
        with pytest.raises(ApiError, match=re.escape(f"{format_path(fault.path)}: ")):
            api.create(sample("s", spec))


def test_an_unknown_field_is_reported_along_with_other_faults():
    faults = Schema(ROOT, crd=True).validate(sample("s", {"plain": 1, "other": 1}))
    assert [(fault.path, fault.unknown_field) for fault in faults] == [
        (("spec", "plain"), False),
        (("spec", "other"), True),
    ]
