"""`lint` tries each patch on samples: every class here has a Cluster that never enables the patch."""

import json

import pytest

from reconciler.commands.lint import exploration
from reconciler.commands.lint.checks import lint_entries
from reconciler.core.gates import Gates
from reconciler.core.questions import OFFLINE
from reconciler.sources import files
from tests.support import example

BROKEN = "{{ fail `broken` }}"
FLAG, TEXT = {"type": "boolean"}, {"type": "string"}
PROXY = {"type": "object", "properties": {"enabled": FLAG, "url": TEXT, "other": FLAG}}


def patch(template=BROKEN, condition=None, field="size", name="tried"):
    selector = {"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "ExampleMachineTemplate"}
    operation = {"op": "add", "path": f"/spec/template/spec/{field}", "valueFrom": {"template": template}}
    definition = {"selector": {**selector, "matchResources": {"controlPlane": True}}, "jsonPatches": [operation]}
    return {"name": name, "enabledIf": condition, "definitions": [definition]}


@pytest.fixture
def lint(tmp_path):
    def run(patches, schemas, *others, values=None):
        cls = example.cluster_class()
        cls["spec"]["patches"] += patches
        for name, schema in schemas.items():
            cls["spec"]["variables"].append({"name": name, "required": False, "schema": {"openAPIV3Schema": schema}})
        objects = cls, *example.templates(), example.cluster(variables=values), *others
        (tmp_path / "in.json").write_text("\n".join(map(json.dumps, objects)))
        entries = lint_entries(files.read([str(tmp_path / "in.json")], namespace="default"), OFFLINE, Gates(), ())
        assert [each for each in entries if each.severity != "warning"] == []
        return [(each.rule, each.message.partition("sample Cluster with ")[2].removesuffix(")")) for each in entries]

    return run


@pytest.mark.parametrize(
    ("condition", "template", "schemas", "settings"),
    [
        ("{{ .a }}", BROKEN, {"a": FLAG}, "a = true"),
        ("{{ not .a }}", BROKEN, {"a": {**FLAG, "default": True}}, "a = false"),
        ("{{ eq .a `z` }}", BROKEN, {"a": {**TEXT, "enum": [*"abcdefghijz"]}}, 'a = "z"'),
        ('{{ eq .a "cilium" }}', BROKEN, {"a": TEXT}, 'a = "cilium"'),
        ("{{ gt (int .a) 7 }}", BROKEN, {"a": {"type": "integer", "default": 1}}, "a = 8"),
        ("{{ and .a .b (not .c) }}", BROKEN, dict.fromkeys("abc", FLAG), "a = true, b = true"),
        ("{{ if .a }}{{ .a.enabled }}{{ end }}", "{{ .a.url | upper }}", {"a": PROXY}, "a.enabled = true"),
        ("{{ if .a }}{{ len .a.url }}{{ end }}", "a", {"a": PROXY}, "a.enabled = true"),
        ("{{ semverCompare `<1.30` .builtin.controlPlane.version }}", BROKEN, {}, 'Kubernetes version = "v1.29.0"'),
        (None, "x{{ if and .a (not .b) .c }}" + BROKEN + "{{ end }}", dict.fromkeys("abc", FLAG), "a = true, c = true"),
        (None, "x{{ range .a }}{{ .url | upper }}{{ end }}", {"a": {"type": "array", "items": PROXY}}, "a = [{}]"),
        (None, "{{ index .a 0 }}", {"a": {"type": "array", "items": TEXT, "default": ["x"]}}, "a = []"),
    ],
)
def test_a_fault_comes_with_the_fewest_settings_that_cause_it(lint, condition, template, schemas, settings):
    assert ("render-fails", settings) in lint([patch(template, condition)], schemas)


def test_a_sound_patch_gives_nothing_though_it_builds_on_another(lint):
    patches = [patch("[]", None, "disks", "list"), patch("{sizeGiB: {{ .a }} }", "{{ if .a }}true{{ end }}", "disks/-")]
    assert lint(patches, {"a": {"type": "integer"}}, *example.provider_crds()) == []


def test_a_failing_patch_hides_no_other(lint):
    patches = [patch("a", "{{ if .a }}" + BROKEN + "{{ end }}", name="first"), patch(BROKEN, "{{ .a }}")]
    assert lint(patches, {"a": FLAG}) == [("render-fails", "a = true")] * 2


def test_a_patch_that_nothing_enables_is_named(lint):
    assert lint([patch("a", "{{ eq .region `west` }}")], {}) == [("patch-not-reached", "")]
    assert lint([patch("a", "{{ eq .builtin.cluster.name `demo` }}")], {}) == []


def test_a_sample_that_the_class_forbids_is_not_tried(lint):
    rules = [{"rule": "!has(self.enabled) || has(self.url)"}]
    patches = [patch("{{ .a.url | upper }}", "{{ if .a }}{{ .a.enabled }}{{ end }}")]
    assert lint(patches, {"a": {**PROXY, "x-kubernetes-validations": rules}}) == []


def test_a_given_cluster_s_value_stands_in_and_is_not_printed(lint):
    schemas = {"a": {**TEXT, "x-kubernetes-validations": [{"rule": "self == 'hunter2'"}]}, "b": FLAG}
    found = lint([patch(BROKEN, "{{ and (upper .a) .b }}")], schemas, values={"a": "hunter2"})
    assert {settings for _, settings in found} == {"no optional variable set", "a as in a given Cluster, b = true"}


def test_the_crd_judges_a_patch_that_no_cluster_enables(lint):
    found = lint([patch("a", "{{ .a }}", "sise")], {"a": FLAG}, *example.provider_crds())
    assert found == [("crd-refuses", "a = true")]


def test_running_out_of_samples_is_said(lint, monkeypatch):
    monkeypatch.setattr(exploration, "_MOST_SAMPLES", 2)
    assert lint([patch(BROKEN, "{{ .a }}")], {"a": FLAG}) == [("not-checked", "")]
