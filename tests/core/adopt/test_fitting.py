"""Fitting a Cluster to a class that exists, and refusing one that would lose a Machine."""

import pytest

from api import keys
from api.objects import dig
from tests.support import example
from tests.support.classless import adopt_all, classless, health_check, keyed, running
from tests.support.previews import CLASS, DEMO, SIZE, changed

DEPLOYMENT, PLANE = "MachineDeployment/demo-general", "ExampleControlPlane/demo-plane"
MACHINES, CONFIG = "ExampleMachineTemplate/demo-general", "ExampleConfigTemplate/demo-general"
IMAGE, SETTINGS = "/spec/template/spec/image", "/spec/template/spec/settings"
STRING, INTEGER, BOOLEAN = ({"type": each} for each in ("string", "integer", "boolean"))
STRINGS = {"type": "array", "items": STRING}
GENERAL = {"name": "general", "class": "worker", "replicas": 2}
SCALING = {keys.AUTOSCALER_MIN: "1", keys.AUTOSCALER_MAX: "5"}


def fit(edits=None, objects=None, given=None):
    everything = keyed(example.class_objects()) | (objects or classless())
    return adopt_all(changed(everything, edits or {}), given)[0]


def values(entries):
    return {each["name"]: each["value"] for each in entries or ()}


def with_patch(schema, operations, *, required=False, **patch):
    """Edits that give the class a variable `x`, and a patch of the workers' bootstrap template."""
    selector = {"apiVersion": "bootstrap.cluster.x-k8s.io/v1beta2", "kind": "ExampleConfigTemplate"}
    selector["matchResources"] = {"machineDeploymentClass": {"names": ["worker"]}}
    return {
        "/spec/variables/-": {"name": "x", "required": required, "schema": {"openAPIV3Schema": schema}},
        "/spec/patches/-": {"name": "x", **patch, "definitions": [{"selector": selector, "jsonPatches": operations}]},
    }


def printing(template, path=SETTINGS):
    return [{"op": "add", "path": path, "valueFrom": {"template": template}}]


def test_finds_version_replicas_classes_and_variables():
    adoption = fit({"ExampleCluster/demo": {"/spec/region": "south"}}, classless(pools={"spot": 4}))
    assert not adoption.refusals
    assert adoption.topology == {
        "classRef": {"name": "example"},
        "version": example.VERSION,
        "controlPlane": {"replicas": 3},
        "workers": {
            "machineDeployments": [GENERAL],
            "machinePools": [{"name": "spot", "class": "pool", "replicas": 4}],
        },
        "variables": [{"name": "image", "value": "noble"}, {"name": "region", "value": "south"}],
    }


@pytest.mark.parametrize(
    ("schema", "template", "settings", "value"),
    [
        pytest.param(STRING, "a: {{ .x }}", {"a": "b"}, "b", id="printed"),
        pytest.param(STRING, "a: {{ .builtin.cluster.name }}-{{ .x }}.img", {"a": "demo-b-c.img"}, "b-c", id="in text"),
        pytest.param(INTEGER, 'a: "{{ .x }}"', {"a": "6443"}, 6443, id="a quoted number"),
        pytest.param(STRING, "a: {{ .x }}", {"a": 5}, "5", id="an unquoted string"),
        pytest.param(STRINGS, "a: {{ toJson .x }}", {"a": ["b", "c"]}, ["b", "c"], id="a list as JSON"),
        pytest.param(
            STRINGS, "a:\n- fixed\n{{- range .x }}\n- run {{ . }}\n{{- end }}", {"a": ["fixed", "run b", "run c"]},
            ["b", "c"], id="a loop over a list",
        ),
        pytest.param(
            {"type": "object", "additionalProperties": STRING},
            "a:\n{{- range $k, $v := .x }}\n- {name: {{ $k }}, value: {{ $v }} }\n{{- end }}",
            {"a": [{"name": "b", "value": "c"}, {"name": "d", "value": "e"}]}, {"b": "c", "d": "e"},
            id="a loop over a map",
        ),
        pytest.param(
            {"type": "object", "properties": {"host": STRING, "port": INTEGER, "tls": BOOLEAN}},
            "a: http{{ if .x.tls }}s{{ end }}\nb: {{ .x.host }}:{{ .x.port }}", {"a": "https", "b": "h:1"},
            {"host": "h", "port": 1, "tls": True}, id="an object, with a field that only a condition reads",
        ),
        pytest.param(
            {**STRING, "enum": ["fast", "slow"]}, 'a: {{ if eq .x "slow" }}1{{ else }}2{{ end }}', {"a": 1}, "slow",
            id="an enum that is only compared",
        ),
    ],
)  # fmt: skip
def test_reads_a_variable_back(schema, template, settings, value):
    patch = with_patch(schema, printing(template), enabledIf="{{ if .x }}true{{ end }}")
    adoption = fit({CLASS: patch, CONFIG: {SETTINGS: settings}})
    assert not adoption.refusals
    assert values(adoption.topology["variables"])["x"] == value


def test_a_variable_whose_patch_left_no_trace_stays_unset():
    adoption = fit({CLASS: with_patch(STRING, printing("a: {{ .x }}"), enabledIf="{{ if .x }}true{{ end }}")})
    assert not adoption.refusals
    assert "x" not in values(adoption.topology["variables"])


def test_a_required_variable_is_never_guessed_and_can_be_given():
    edits = {CLASS: with_patch({**STRING, "enum": ["a", "b"]}, printing("{}"), required=True), CONFIG: {SETTINGS: {}}}
    (refusal,) = fit(edits).refusals
    assert "variable x is required, and its objects do not show the value" in str(refusal)
    adoption = fit(edits, given={"x": "b"})
    assert not adoption.refusals
    assert values(adoption.topology["variables"])["x"] == "b"


def test_a_worker_that_differs_gets_an_override_or_another_class():
    big = example.cluster_class()["spec"]["workers"]["machineDeployments"][0] | {"class": "big"}
    big["infrastructure"]["templateRef"]["name"] = "control-plane"
    edits = {
        CLASS: {"/spec/workers/machineDeployments/-": big},
        "ExampleMachineTemplate/demo-gpu": {IMAGE: "cuda"},
        "ExampleMachineTemplate/demo-db": {SIZE: "medium", "/spec/template/spec/disks": [{"sizeGiB": 40}]},
    }
    adoption = fit(edits, classless(workers={"general": 2, "gpu": 1, "db": 1}))
    assert not adoption.refusals
    assert values(adoption.topology["variables"])["image"] == "noble"
    workers = adoption.topology["workers"]["machineDeployments"]
    assert {each["name"]: (each["class"], values(dig(each, "variables", "overrides"))) for each in workers} == {
        "general": ("worker", {}),
        "gpu": ("worker", {"image": "cuda"}),
        "db": ("big", {}),
    }


@pytest.mark.parametrize(
    ("edits", "checks", "entry"),
    [
        pytest.param({"/spec/template/spec/failureDomain": "a"}, {}, {"failureDomain": "a"}, id="failure domain"),
        pytest.param(
            {"/spec/template/metadata/labels/pool": "a", "/metadata/labels": {"not": "passed-on"}}, {},
            {"metadata": {"labels": {"pool": "a"}}}, id="the labels of its Machines",
        ),
        pytest.param({"/spec/template/metadata/labels/tier": "standard"}, {}, {}, id="not what the class gives"),
        pytest.param(
            {"/metadata/annotations": SCALING}, {}, {"replicas": None, "metadata": {"annotations": SCALING}},
            id="an autoscaler keeps the replicas",
        ),
        pytest.param(
            {"/spec/rollout": {"strategy": {"type": "OnDelete"}}, "/spec/deletion": {"order": "Oldest"}}, {},
            {"rollout": {"strategy": {"type": "OnDelete"}}, "deletion": {"order": "Oldest"}}, id="strategy",
        ),
        pytest.param(
            {}, health_check("demo-general"),
            {"healthCheck": {"checks": health_check("a")["MachineHealthCheck/a"]["spec"]["checks"]}},
            id="a health check of its name",
        ),
        pytest.param({}, health_check("other"), {"healthCheck": {"enabled": False}}, id="no second health check"),
    ],
)  # fmt: skip
def test_a_workers_settings_go_into_the_topology(edits, checks, entry):
    adoption = fit({DEPLOYMENT: edits}, classless() | checks)
    assert not adoption.refusals
    expected = {key: value for key, value in (GENERAL | entry).items() if value is not None}
    assert adoption.topology["workers"]["machineDeployments"] == [expected]


def test_a_refusal_has_every_field_that_differs():
    edits = {
        MACHINES: {SIZE: "huge"},
        CONFIG: {"/spec/template/spec/commands": ["not in the class"]},
        PLANE: {"/spec/apiServerArgs/-": {"name": "v", "value": "4"}},
        DEPLOYMENT: {"/spec/template/spec/version": "v1.32.0"},
    }
    adoption = fit(edits)
    assert "replace machines" in str(adoption.refusals[0])
    operations = adoption.simulation.caused
    assert {(str(each.step.role), c.path[-1]) for each in operations for c in each.changes if c.ruling.impact} >= {
        ("MachineDeployment/general/infrastructure", "size"),
        ("MachineDeployment/general/bootstrap", "commands"),
        ("MachineDeployment/general", "version"),
        ("ControlPlane", "apiServerArgs"),
    }


def test_fields_of_the_infrastructure_cluster_that_the_class_lacks_stay():
    adoption = fit({"ExampleCluster/demo": {"/spec/subnets": [{"name": "a"}]}})
    assert not adoption.refusals
    assert adoption.kept == ["spec.subnets"]
    after = adoption.simulation.replay.reader.get(
        "infrastructure.cluster.x-k8s.io/v1", "ExampleCluster", "default", "demo"
    )
    assert after["spec"]["subnets"] == [{"name": "a"}]


PLANE_REF = "/spec/machineTemplate/spec/infrastructureRef/name"
UNHEALTHY = {"conditions": [{"type": "Ready", "status": "False"}]}
OUTDATED = {"conditions": [{"type": "UpToDate", "status": "False", "reason": "NotUpToDate"}]}


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ({DEMO: {"/spec/paused": True}}, "is paused"),
        ({DEPLOYMENT: {"/metadata/annotations": {keys.PAUSED: ""}}}, "is paused"),
        ({PLANE: {"/metadata/deletionTimestamp": "2026-01-01T00:00:00Z"}}, "is being deleted"),
        ({PLANE: {PLANE_REF: "gone"}}, "ExampleMachineTemplate default/gone not found"),
        ({PLANE: {PLANE_REF: "demo-general"}}, "may replace its machines on a copy"),
        ({PLANE: {"/spec/machineTemplate": {}}}, "ControlPlane/infrastructure is absent, and in ClusterClass"),
        ({DEPLOYMENT: {"/spec/template/spec/bootstrap": {"dataSecretName": "a"}}}, "configRef: is not set"),
        ({CONFIG: {"/apiVersion": "bootstrap.cluster.x-k8s.io/v1beta1"}}, "has no MachineDeployment class with"),
        ({DEMO: {"/spec/topology": {"classRef": {"name": "other"}, "version": "v1.33.0"}}}, "is set already"),
        ({"MachineSet/demo-general-set": {"/spec/template/spec/version": "v1.32.0"}}, "of an earlier revision"),
        ({"Machine/demo-general-set-0": {"/status": OUTDATED}}, "has Machines that are out of date"),
        ({"Machine/demo-general-set-0": {"/status": UNHEALTHY}}, "replace machines, or may"),
        ({CLASS: {"/spec/kubernetesVersions": ["v1.34.0"]}}, "allows only v1.34.0"),
        ({DEMO: {"/metadata/annotations": {keys.BRAKE: ""}}, MACHINES: {SIZE: "huge"}}, "replace machines"),
    ],
)
def test_refuses(edits, cause):
    assert cause in "\n".join(map(str, fit(edits, classless() | running(classless())).refusals))
