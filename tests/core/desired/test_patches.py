"""Variables and inline patches."""

import copy

import pytest

from api import keys
from api.errors import InvalidObject
from api.objects import dig, same
from reconciler.compat import jsonpatch
from tests.support import example
from tests.support.core import add, add_patch, created

SETTINGS = "/spec/template/spec/settings"
MACHINES = "MachineDeployment/general/infrastructure"


def with_variable(schema):
    objects = example.class_objects()
    objects[-1]["spec"]["variables"].append({"name": "v", "required": False, "schema": {"openAPIV3Schema": schema}})
    return objects


def patched(operation, value=None, **options):
    objects = with_variable({"x-kubernetes-preserve-unknown-fields": True})
    add_patch(objects, "ExampleMachineTemplate", operation, **options)
    made = created(objects, example.cluster(variables=value and {"v": value}))
    return dig(made[MACHINES], "spec", "template", "spec", "settings")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"variable": "v.list[1].k"}, 2),
        ({"variable": "v.list.0"}, "one"),
        ({"variable": "builtin.machineDeployment.topologyName"}, "general"),
        ({"template": "{{ .builtin.cluster.topology.classRef.namespace }}"}, "team"),
        ({"template": "n: {{ .builtin.machineDeployment.replicas }}"}, {"false": 2}),
        ({"template": "{{ .absent }}"}, "<no value>"),
    ],
)
def test_value(source, expected):
    value = {"list": ["one", {"k": 2}]}
    assert patched(add(SETTINGS, **source), value, machineDeploymentClass={"names": ["work*"]}) == expected


@pytest.mark.parametrize(
    ("text", "enabled"), [("true", True), ("yes", True), ('"true"', False), ("1", False), ("{{ .v }}", False)]
)
def test_only_a_true_boolean_enables(text, enabled):
    assert (patched(add(SETTINGS, "set"), enabled_if=text) == "set") is enabled


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (add(f"{SETTINGS}/list/-", "x"), "/spec/template/spec/settings does not exist"),
        (add(SETTINGS, variable="v.absent"), "variable v.absent is not set"),
        (add(SETTINGS, template="{{ .v.secret | int | upper }}"), "valueFrom.template"),
        (add(SETTINGS, template="a: {{ .v.secret }}: b"), "not valid YAML"),
        (add(SETTINGS, template="{{ now }}"), "now"),
        (add("/spec/template/metadata", {"labels": {"a": True}}), "must map names to strings"),
        ({"op": "add", "path": SETTINGS}, "exactly one of value and valueFrom"),
    ],
)
def test_a_failing_patch_is_named_and_quotes_no_value(operation, cause):
    with pytest.raises(InvalidObject, match=r"spec\.patches\[3\].*patch patch-3 fails on") as failure:
        patched(operation, {"secret": "hunter2"})
    assert cause in str(failure.value)
    assert "hunter2" not in str(failure.value)


def test_a_patch_cannot_take_what_the_topology_decides():
    objects = add_patch(
        example.class_objects(),
        "ExampleControlPlaneTemplate",
        add("/spec/template/metadata/labels", {"only": "this"}),
        add("/spec/template/spec", {"version": "v0.0.1", "replicas": 9, "settings": {"kept": True}}),
    )
    plane = created(objects, example.cluster())["ControlPlane"]
    assert plane["metadata"]["labels"] == {"only": "this", keys.CLUSTER_NAME: "demo", keys.OWNED: ""}
    assert plane["spec"].keys() == {"version", "replicas", "settings", "machineTemplate"}
    assert (plane["spec"]["version"], plane["spec"]["replicas"]) == (example.VERSION, 3)


def test_a_patch_that_makes_the_labels_null_fails():
    objects = add_patch(
        example.class_objects(), "ExampleClusterTemplate", add("/spec/template/metadata/labels", template="~")
    )
    with pytest.raises(InvalidObject, match="labels: is null after the patches for InfrastructureCluster"):
        created(objects, example.cluster())


def test_our_own_annotations_are_hidden_from_patches():
    template = "{{ toJson .builtin.cluster.metadata }}{{ toJson .builtin.machineDeployment | quote }}"
    objects = add_patch(example.class_objects(), "ExampleConfigTemplate", add(SETTINGS, template=f"|\n  {template}"))
    plain = created(objects, example.cluster())
    marked = created(objects, example.cluster(annotations={keys.BRAKE: ""}), gates="IdentityAnnotation=true")
    role = "MachineDeployment/general/bootstrap"
    assert keys.IDENTITY in marked[role]["metadata"]["annotations"]
    assert marked[role]["spec"] == plain[role]["spec"]


def test_defaults_are_written_back_and_an_override_replaces_the_whole_value():
    properties = {"a": {"type": "integer", "default": 1}, "b": {"type": "integer"}}
    objects = with_variable({"type": "object", "default": {"b": 2}, "properties": properties})
    add_patch(objects, "ExampleMachineTemplate", add(SETTINGS, variable="v"))
    overriding = {"name": "general", "variables": {"overrides": [{"name": "v", "value": {}}]}}
    made = created(objects, example.cluster(deployments=[overriding]))
    topology = made["Cluster"]["spec"]["topology"]
    assert topology["variables"] == [
        {"name": "image", "value": "ubuntu-22.04"},
        {"name": "v", "value": {"a": 1, "b": 2}},
    ]
    assert topology["workers"]["machineDeployments"][0]["variables"]["overrides"] == [{"name": "v", "value": {"a": 1}}]
    assert made[MACHINES]["spec"]["template"]["spec"]["settings"] == {"a": 1}


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"region": "hunter2"}, r"variables\[0\]\.value: variable region"),
        ({"typo": "hunter2"}, "it defines image, region"),
    ],
)
def test_an_invalid_variable_is_named_and_its_value_is_not(variables, cause):
    with pytest.raises(InvalidObject, match=cause) as failure:
        created(example.class_objects(), example.cluster(variables=variables))
    assert "hunter2" not in str(failure.value)


DOCUMENT = {"list": [1, 2], "map": {"a/b": 1}, "null": None}


@pytest.mark.parametrize(
    ("operation", "changed"),
    [
        ({"op": "add", "path": "/list/-", "value": 3}, {"list": [1, 2, 3]}),
        ({"op": "add", "path": "/list/-1", "value": 3}, {"list": [1, 2, 3]}),
        ({"op": "add", "path": "/list/0", "value": 0}, {"list": [0, 1, 2]}),
        ({"op": "replace", "path": "/list/01", "value": 0}, {"list": [1, 0]}),
        ({"op": "remove", "path": "/map/a~1b"}, {"map": {}}),
        ({"op": "move", "from": "/list/0", "path": "/map/c"}, {"list": [2], "map": {"a/b": 1, "c": 1}}),
        ({"op": "test", "path": "/absent", "value": None}, {}),
        ({"op": "test", "path": "/list/0", "value": True}, None),
        ({"op": "add", "path": "/list/3", "value": 0}, None),
        ({"op": "add", "path": "/null/a", "value": 0}, None),
        ({"op": "replace", "path": "/absent", "value": 0}, None),
        ({"op": "remove", "path": "/list/-"}, None),
    ],
)
def test_json_patch(operation, changed):
    document = copy.deepcopy(DOCUMENT)
    if changed is None:
        with pytest.raises(jsonpatch.PatchError):
            jsonpatch.apply(document, operation)
    else:
        assert same(jsonpatch.apply(document, operation), DOCUMENT | changed)
    assert document == DOCUMENT


def test_a_merge_patch_removes_only_the_keys_that_it_has_seen():
    patch = jsonpatch.merge_patch({"annotations": {"ours": "1"}, "n": 1}, {"n": True})
    assert same(
        jsonpatch.merge({"annotations": {"ours": "1", "new": "2"}}, patch), {"annotations": {"new": "2"}, "n": True}
    )
