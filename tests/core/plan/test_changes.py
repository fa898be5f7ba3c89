"""What counts as a change, and what a change does to machines."""

import pytest

from api import keys
from reconciler.compat.schema.defaults import only_defaults
from reconciler.core.plan.changes import ABSENT, beyond_defaults, differences
from reconciler.core.plan.redact import redact

KEYED = {'k:{"name":"a"}': {".": {}, "f:name": {}}}


def changes(asked, stored, fields, api_version="g/v1", schema=None):
    entry = {
        "manager": keys.FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": api_version,
        "fieldsV1": {"f:spec": fields},
    }
    pair = (
        {"apiVersion": "g/v1", "metadata": {}, "spec": asked},
        {"metadata": {"managedFields": [entry]}, "spec": stored},
    )
    found = beyond_defaults(differences(*pair), *pair, only_defaults(schema)) if schema else differences(*pair)
    return [(".".join(change.path), change.before, change.after) for change in found]


@pytest.mark.parametrize(
    ("asked", "stored", "fields", "expected"),
    [
        pytest.param({"a": 1}, {"a": 1, "theirs": 2}, {"f:a": {}}, [], id="another manager's field"),
        pytest.param({"a": 1}, {"a": True}, {"f:a": {}}, [("spec.a", True, 1)], id="true is not 1"),
        pytest.param({"a": 1}, {"a": 1, "b": 2}, {"f:a": {}, "f:b": {}}, [("spec.b", 2, ABSENT)], id="no longer asked"),
        pytest.param({"a": 1, "b": 2}, {"a": 1, "b": 2}, {"f:a": {}}, [("spec.b", 2, 2)], id="not ours yet"),
        pytest.param({"m": {"a": 1}}, {"m": {"a": 1, "b": 2}}, {"f:m": {}}, [("spec.m.b", 2, ABSENT)], id="atomic map"),
        pytest.param(
            {"a": 1, "m": {"b": 2}}, {"a": 1}, {"f:a": {}}, [("spec.m.b", ABSENT, 2)], id="a new map, by leaf"
        ),
        pytest.param(
            {"l": [{"name": "a"}]}, {"l": [{"name": "z"}, {"name": "a", "d": 1}]}, {"f:l": KEYED}, [], id="keyed list"
        ),
        pytest.param({"l": ["a"]}, {"l": ["z", "a"]}, {"f:l": {'v:"a"': {}}}, [], id="set"),
        pytest.param({"a": 1, "n": None}, {"a": 1}, {"f:a": {}, "f:n": {}}, [], id="null is absent"),
        pytest.param({"a": 1, "n": None}, {"a": 1}, {"f:a": {}}, [("spec.n", ABSENT, None)], id="once it was applied"),
    ],
)
def test_differences(asked, stored, fields, expected):
    assert changes(asked, stored, fields) == expected


FILLED = {"properties": {"n": {}, "d": {"default": 1}}}
DEFAULTS = {
    "properties": {
        "list": {"items": FILLED},
        "keyed": {"items": {"properties": {"list": {"items": FILLED}}}},
        "map": FILLED,
        "atomic": {"x-kubernetes-map-type": "atomic", "properties": {"inner": {"default": {"x": 1}}, "n": {}}},
    }
}
NESTED = {'k:{"name":"a"}': {".": {}, "f:name": {}, "f:list": {}}}


@pytest.mark.parametrize(
    ("field", "asked", "stored", "owned", "is_change"),
    [
        pytest.param("list", [{"n": 1}], [{"n": 1, "d": 1}], {}, False, id="in an atomic list"),
        pytest.param("list", [{"n": 2}], [{"n": 1, "d": 1}], {}, True, id="beside a real change"),
        pytest.param("list", [{"n": 1}], [{"n": 1, "d": 2}], {}, True, id="back to the default"),
        pytest.param("list", [{"n": 1}], [{"n": 1, "d": True}], {}, True, id="true is not the default 1"),
        pytest.param("list", [{"n": 1}], [{"n": 1, "d": 1}], None, True, id="not ours yet"),
        pytest.param(
            "keyed", [{"name": "a", "list": [{}]}], [{"name": "a", "list": [{"d": 1}]}], NESTED, False, id="nested"
        ),
        pytest.param("map", {}, {"d": 1}, {}, False, id="in an empty map"),
        pytest.param("map", {"n": 1}, {"n": 1, "d": 1}, {}, True, id="a map that was empty"),
        pytest.param("map", {"n": 1}, {"n": 1, "d": 1}, {"f:n": {}, "f:d": {}}, True, id="ours to give up"),
        pytest.param("atomic", {"n": 1}, {"n": 1, "inner": {"x": 1}}, {}, False, id="in an atomic map"),
        pytest.param("atomic", {"n": 1}, {"n": 1, "inner": {}}, {}, True, id="the default differs further down"),
    ],
)
def test_a_crds_default_is_no_change(field, asked, stored, owned, is_change):
    case = {field: asked}, {field: stored}, {} if owned is None else {f"f:{field}": owned}
    assert changes(*case)
    assert changes(*case, schema=DEFAULTS) == (changes(*case) if is_change else [])


def test_ownership_at_another_version_counts_for_nothing():
    assert changes({"a": 1}, {"a": 1}, {"f:a": {}}, "g/v0") == [("apiVersion", "g/v0", "g/v1"), ("spec.a", 1, 1)]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('spec.a: Invalid value: "dHJhbnNmb3JtZWQ=": too long', "spec.a: Invalid value: ***: too long"),
        ('spec.a: Invalid value: {"k":"v"}: bad', "spec.a: Invalid value: ***: bad"),
        (".spec.a: expected string, got &value.valueUnstructured{Value:[]}", ".spec.a: expected string, got ***"),
        ("denied: hunter2 is weak, and so is 4711", "denied: *** is weak, and so is ***"),
        ('denied: cannot parse "second line"', "denied: cannot parse ***"),
        ("spec.size: Required value", "spec.size: Required value"),
    ],
)
def test_redact(message, expected):
    assert redact(message, {"a": ["hunter2", 4711, "first line\nthe second line", "size"]}) == expected
