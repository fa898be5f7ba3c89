"""The commands on what a GitOps repository holds beside Clusters and classes."""

import json
import re
from pathlib import Path

import pytest

from api.errors import UserError
from reconciler.commands.terminal import print_error
from reconciler.sources.files import read
from reconciler.sources.files.fileset import FileSet
from tests.support import example
from tests.support.edits import edited

INPUTS = [example.cluster_class(), *example.templates(), example.cluster("shop")]
BASE = {"base/all.yaml": INPUTS, "base/kustomization.yaml": {"resources": ["all.yaml"]}}
BUMP = {**{key: INPUTS[-1][key] for key in ("apiVersion", "kind", "metadata")}, "spec": {"paused": True}}
OPERATIONS = "- {op: add, path: /spec/paused, value: true}"
CHART = {"chart/Chart.yaml": {"apiVersion": "v2", "name": "a"}, "chart/values.yaml": {"kind": "Cluster", "spec": {}}}


def other(kind="ConfigMap", api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, **fields}


def overlay(**settings):
    return {"prod/kustomization.yaml": {"resources": ["../base"], **settings}}


def flux(kind):
    patches = [{"target": {"kind": kind}, "patch": OPERATIONS}]
    return other("Kustomization", "kustomize.toolkit.fluxcd.io/v1", spec={"patches": patches})


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())

    return write


def clusters(*paths, **options):
    return [each["metadata"]["name"] for each in FileSet(read(paths, namespace="default", **options)).clusters()]


CRD = example.provider_crds()[0]
HARMLESS = {
    "an overlay that only lists": overlay(namespace="default", images=[{"name": "a"}]),
    "a patch of another kind": overlay(patches=[{"path": "p.yaml"}]) | {"prod/p.yaml": other(), "cm.yaml": other(a=1)},
    "a patch of another project's Cluster": {
        "db/kustomization.yaml": {
            "resources": ["db.yaml"],
            "namePrefix": "a",
            "patches": [{"target": {"kind": "Cluster"}}],
        },
        "db/db.yaml": other("Cluster", "postgresql.example.com/v1"),
    },
    "kustomizations that list each other": overlay()
    | {"base/kustomization.yaml": {"resources": ["all.yaml", "../prod"]}},
    "Flux patches another kind": {"flux.yaml": flux("Deployment")},
    "a chart of other things": CHART | {"chart/templates/a.yaml": "kind: Cluster\n{{- with .Values.a }}"},
    "CI": {"ci.yml": "a: !reference [.b]\nb: ${{ c }}", "compose.yaml": "image: ${TAG}"},
    "JSON that is not strict": {"tsconfig.json": '{\n// a\n"a": 1,}', "package.json": {"name": "a"}},
    "Latin-1": {"words.yaml": b"a: caf\xe9"},
    "duplicates of other kinds": {
        "a.yaml": [other(a=1), other(a=2), other("WorkflowTemplate"), other("WorkflowTemplate", a=1)]
    },
    "malformed others": {
        "a.yaml": [other(metadata={"name": "a", "labels": ["b"]}), other(CRD["kind"], CRD["apiVersion"])]
    },
    "a CRD and its unused patch": {"a.yaml": {**CRD, "spec": {"conversion": {}}}, "b.yaml": CRD},
}


@pytest.mark.parametrize("files", HARMLESS.values(), ids=HARMLESS)
def test_what_changes_no_input_stops_nothing(repository, files):
    repository(BASE | files)
    assert clusters(".") == clusters(".", substitute={}) == ["shop"]


REFUSED = {
    "a JSON patch": (overlay(patches=[{"target": {"kind": "Cluster"}, "patch": OPERATIONS}]), "patches[0]: changes"),
    "a target by name alone": (overlay(patchesJson6902=[{"target": {"name": "sh.*"}}]), "patchesJson6902[0]: changes"),
    "a strategic merge": (overlay(patchesStrategicMerge=["p.yaml"]) | {"prod/p.yaml": BUMP}, "Merge[0]: changes"),
    "an inline merge": (overlay(patches=[{"patch": json.dumps(BUMP)}]), "patches[0]: changes"),
    "a patch of a remote base": (
        overlay(resources=["https://example.com/a"], patches=[{"target": {"kind": "ClusterClass"}}]),
        "patches[0]: changes",
    ),
    "a replacement": (
        overlay(replacements=[{"path": "r.yaml"}]) | {"prod/r.yaml": [{"targets": [{"select": {"kind": "Cluster"}}]}]},
        "replacements[0]: changes",
    ),
    "a component": (
        overlay(components=["../c"]) | {"c/Kustomization": {"kind": "Component", "commonLabels": {"a": "b"}}},
        "c/Kustomization:1: commonLabels: changes",
    ),
    "a prefix": (overlay(namePrefix="a-"), "namePrefix: changes"),
    "a namespace": (overlay(namespace="prod"), "or give that namespace with -n"),
    "configured images": (overlay(images=[{"name": "a"}], configurations=["c.yaml"]), "images: changes"),
    "a file taken off the list": ({"base/kustomization.yaml": {"resources": []}}, "leaves out ClusterClass"),
    "a folder taken off the list": ({"kustomization.yaml": {"resources": []}}, "leaves out ClusterClass"),
    "Flux": ({"flux/kustomization.yaml": flux("Cluster")}, "spec.patches[0]: changes"),
}


@pytest.mark.parametrize(("files", "message"), REFUSED.values(), ids=REFUSED)
def test_a_kustomization_that_changes_an_input_is_refused(repository, files, message):
    repository(BASE | files)
    with pytest.raises(UserError, match=re.escape(message)) as caught:
        clusters(".")
    assert "kustomize" in str(caught.value)
    assert clusters("base/all.yaml") == ["shop"]


def test_an_overlay_needs_its_base(repository):
    repository(BASE | overlay())
    with pytest.raises(UserError, match=r"in base/all\.yaml, which is not among the files"):
        clusters("prod")


@pytest.mark.parametrize("arguments", ["render", "lint", "explain shop", "plan --against base"])
def test_every_command_refuses_an_overlay(repository, command, arguments):
    repository(BASE | overlay(namePrefix="a-"))
    with pytest.raises(UserError, match="run `kustomize build prod`"):
        command(*arguments.split(), "-f", "base", "-f", "prod")


def test_what_was_not_read_is_said(repository, capsys):
    repository(BASE | overlay(resources=["https://example.com/a"]) | {"a\nb.yaml": "[", "c.yaml": "["})
    assert clusters(".") == ["shop"]
    remote, skipped = capsys.readouterr().err.splitlines()
    assert "resources[0]: is remote or missing" in remote
    assert "skipped 2 files" in skipped


@pytest.mark.parametrize(
    "files",
    [
        {"chart/templates/a.yaml": edited(INPUTS[-1], {"/metadata/name": "{{ .Release.Name }}"})},
        {"chart/templates/a.yaml": "kind: {{ .Values.provider }}MachineTemplate"},
        {"chart/templates/a.yaml": '{{ include "a" . }}', "chart/templates/_a.tpl": "kind: ClusterClass"},
        {"chart/values.yaml": {"extraObjects": INPUTS}},
    ],
)
def test_a_chart_that_makes_an_input_is_refused(repository, files):
    repository(CHART | files)
    with pytest.raises(UserError, match="run `helm template chart`"):
        clusters("chart")


def test_lint_checks_each_class_of_a_catalogue_with_its_own_templates(repository, command):
    cls, templates, cluster = example.cluster_class(), example.templates(), example.cluster()
    broken = [edited(each, {"/spec/template/spec": {}}) if "Config" in each["kind"] else each for each in templates]
    selector = {key: next(each[key] for each in broken if "Config" in each["kind"]) for key in ("apiVersion", "kind")}
    selector["matchResources"] = {"machineDeploymentClass": {"names": ["*"]}}
    append = {"op": "add", "path": "/spec/template/spec/kubeletArgs/-", "value": {"name": "a"}}
    cls["spec"]["patches"].append({"name": "a", "definitions": [{"selector": selector, "jsonPatches": [append]}]})
    second = edited(cls, {"/metadata/name": "second"})
    repository(
        {"a/all.yaml": [cls, *templates], "b/class.yaml": second, "b/templates.yaml": broken, "shop.yaml": cluster}
    )
    findings = command("lint", "-f", ".", "-o", "json").json["findings"]
    assert [(each["file"], each["rule"]) for each in findings] == [
        ("./b/class.yaml", "absent-list"),
        *(("./b/templates.yaml", "duplicate") for each in broken if each not in templates),
    ]
    with pytest.raises(UserError, match=r"is also at \./a/all\.yaml:1, and differs; rename one"):
        command("render", "-f", ".")


def test_a_name_cannot_start_a_line_in_an_error(repository, command, capsys):
    repository({"a.json": edited(INPUTS[-1], {"/metadata/name": "a\nerror: forged"})})
    with pytest.raises(UserError) as caught:
        command("render", "-f", "a.json")
    print_error(caught.value)
    [line] = capsys.readouterr().err.splitlines()
    assert "a\\nerror: forged" in line
