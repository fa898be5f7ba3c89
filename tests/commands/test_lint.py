"""`topologist lint`: each row spoils the example class in one way."""

import json
import re
from pathlib import Path

import pytest

from reconciler.commands.lint.checks import lint_entries
from reconciler.commands.lint.problem import MUTE_ANNOTATION, RULES
from reconciler.core.gates import Gates
from reconciler.core.questions import OFFLINE
from reconciler.sandbox.certs import Authority
from reconciler.sources import files
from tests.support import example
from tests.support.edits import REMOVED, edited
from tests.support.extension import Extension, patching

SPEC = "/spec/template/spec"
CONFIG, MACHINE, PLANE = "ExampleConfigTemplate", "ExampleMachineTemplate", "ExampleControlPlaneTemplate"
INFRASTRUCTURE_NAME, BOOTSTRAP_NAME = (
    f"builtin.machineDeployment.{part}.name" for part in ("infrastructureRef", "bootstrap.configRef")
)


def patch(kind, *operations):
    api_version = next(obj["apiVersion"] for obj in example.templates() if obj["kind"] == kind)
    resources = {"controlPlane": True} if kind == PLANE else {"machineDeploymentClass": {"names": ["*"]}}
    selector = {"apiVersion": api_version, "kind": kind, "matchResources": resources}
    return {"name": kind, "definitions": [{"selector": selector, "jsonPatches": list(operations)}]}


def add(path, value=None, op="add", **source):
    path = path if path.startswith("/") else f"{SPEC}/{path}"
    return {"op": op, "path": path, **({"valueFrom": source} if source else {"value": value})}


def variable(name, required=False, **schema):
    return {"name": name, "required": required, "schema": {"openAPIV3Schema": {"type": "string", **schema}}}


def a_class(*patches, variables=()):
    cls = example.cluster_class()
    cls["spec"]["patches"] += patches
    cls["spec"]["variables"] += variables
    return cls


@pytest.fixture
def lint(tmp_path):
    def run(*objects, templates=None):
        path = tmp_path / "in.json"
        path.write_text("\n".join(map(json.dumps, [*objects, *(templates or example.templates())])))
        return lint_entries(files.read([str(path)], namespace="default"), OFFLINE, Gates(), ())

    return run


def verdicts(entries):
    return sorted(f"{entry.severity} {entry.rule}" for entry in entries)


ARGUMENT = {"name": "a", "value": "b"}
PATCHES = [
    ([], [], []),
    ([patch(MACHINE, add("size", template="{{ .sise | default `a` }}"))], ["warning undefined-variable"], None),
    (
        [patch(MACHINE, add("size", template="x{{ .image.a }}"))],
        ["error render-fails", "warning undefined-variable"],
        None,
    ),
    (
        [patch(MACHINE, add("size", template="x{{ .builtin.cluster.nam }}"))],
        ["warning no-value", "warning undefined-variable"],
        None,
    ),
    ([patch(MACHINE, add("size", variable="region"))], ["error unset-variable"], None),
    ([patch(MACHINE, add("size", template="{{ .region }}"))], ["warning no-value"], None),
    ([patch(MACHINE, add("size", template="{{ .region }}"), add("size", "a"))], [], None),
    ([patch(MACHINE, add("size", template="{{ if .region }}a{{ end }}"))], ["warning null-value"], None),
    ([patch(PLANE, add("files/-", {"path": "/a"}))], ["warning absent-list"], ["error absent-list"]),
    (
        [patch(CONFIG, add("kubeletArgs", template="{{/* none */}}"), add("kubeletArgs/0", ARGUMENT))],
        ["error absent-list", "warning null-value"],
        None,
    ),
    ([patch(MACHINE, add("a/b", 1), add("a/b/c", 1), add("d", 1, "replace"))], ["warning absent-path"] * 2, None),
    (
        [patch(CONFIG, add("kubeletArgs/-", [ARGUMENT]))],
        ["error nested-list"],
        ["error crd-refuses", "error nested-list"],
    ),
    ([patch(CONFIG, add("kubeletArgs", [[ARGUMENT]]))], ["warning nested-list"], ["error crd-refuses"]),
    ([patch(PLANE, add("/spec/template/metadata/labels", {"a": "b"}))], ["warning metadata-replaced"], None),
    ([patch(PLANE, add("/spec/template/metadata/labels/a", "b"))], [], None),
    ([patch(MACHINE, add("size", variable=INFRASTRUCTURE_NAME))], ["error endless-rotation"], None),
    (
        [patch(MACHINE, add("size", template=f"a{{{{ sha1sum .{INFRASTRUCTURE_NAME} }}}}"))],
        ["warning endless-rotation"],
        None,
    ),
    ([patch(MACHINE, add("size", variable=BOOTSTRAP_NAME))], [], None),
    (
        [
            patch(MACHINE, add("size", variable=BOOTSTRAP_NAME)),
            patch(CONFIG, add("files/0/path", variable=INFRASTRUCTURE_NAME)),
        ],
        ["error endless-rotation"] * 2,
        None,
    ),
    ([patch(MACHINE, add("size", 5))], [], ["error crd-refuses"]),
    ([patch(MACHINE, add("sise", "a"))], [], ["error crd-refuses"]),
    ([patch(CONFIG, add("kubeletArgs/-", {"value": "b"}))], [], ["warning crd-refuses"]),
    ([patch(MACHINE, add("size", variable="nope"))], ["error patch-variable"], None),
]


@pytest.mark.parametrize(("patches", "expected", "with_crds"), PATCHES)
def test_patches(lint, patches, expected, with_crds):
    objects = a_class(*patches), example.cluster(), example.cluster("second", deployments=["a", "b"])
    assert verdicts(lint(*objects)) == expected
    assert verdicts(lint(*objects, *example.provider_crds())) == (expected if with_crds is None else with_crds)


@pytest.mark.parametrize(
    ("operations", "expected"),
    [
        pytest.param([add("files/-", {"path": "/a"})], ["warning absent-list"], id="an append"),
        pytest.param([add("files/0", {"path": "/a"})] * 2, ["warning absent-list"], id="only the first insertion"),
        pytest.param([add("files", []), add("files/-", {"path": "/a"})], [], id="a patch adds the list first"),
    ],
)
def test_a_template_s_empty_list_may_be_gone_when_a_patch_adds_to_it(lint, operations, expected):
    templates = [edited(each, {f"{SPEC}/files": []}) if each["kind"] == PLANE else each for each in example.templates()]
    assert verdicts(lint(a_class(patch(PLANE, *operations)), example.cluster(), templates=templates)) == expected


def an_object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


SCHEMA = "/schema/openAPIV3Schema"
FORMATS = "bsonobjectid byte cidr creditcard date date-time duration email hexcolor hostname ipv4 ipv6 isbn isbn10"
FORMATS += " isbn13 k8s-long-name k8s-short-name mac rgbcolor ssn uri uuid uuid3 uuid4 uuid5"
PATTERNS = [r"^ami-[0-9a-f]{8,17}$", r"^v\d+\.\d+(-rc\d)?$", r"^(eu|us)-[[:alpha:]]+-[^0]\z", r"^(\d{1,3}\.){3}\d+$"]
UNIQUE = {"type": "array", "minItems": 3, "uniqueItems": True}


@pytest.mark.parametrize(
    "schema",
    [
        an_object(**{name: {"type": "string", "format": name} for name in FORMATS.split()}),
        *({"pattern": pattern} for pattern in PATTERNS),
        {"pattern": "^[A-Z]([-A-Z]*[A-Z])?$", "minLength": 12, "maxLength": 12},
        {"minLength": 20},
        {"maxLength": 3},
        {"format": "uri", "pattern": "^oci://[a-z]+$"},
        {"type": "integer", "maximum": -5, "exclusiveMaximum": True},
        {"type": "number", "minimum": 0, "maximum": 1, "exclusiveMinimum": True, "exclusiveMaximum": True},
        {**UNIQUE, "items": {"type": "string", "format": "cidr"}},
        {**UNIQUE, "items": an_object(port={"type": "integer", "minimum": 1024})},
        {"type": "object", "minProperties": 2, "additionalProperties": {"type": "string", "format": "ipv6"}},
        {"type": "object", "properties": {"a": {"type": "boolean"}}, "oneOf": [{"required": ["a"]}]},
    ],
    ids=lambda schema: str(schema)[:50],
)
def test_a_required_variable_gets_a_stand_in_that_fits(lint, schema):
    cls = a_class(variables=[edited(variable("spare", required=True), {SCHEMA: {"type": "string", **schema}})])
    assert verdicts(lint(cls)) == ["warning unused-variable"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"/spec/soak": "5 days"}, ["error spec.soak"]),
        ({"/spec/soak": "5 days", "/spec/sock": "1m"}, ["error spec.soak", "warning spec.sock"]),
        ({"/spec/maxConcurrent": "0%"}, ["error spec.maxConcurrent"]),
        ({"/spec/classes": ["a", "a"]}, ["error spec.classes[1]"]),
        ({"/spec/waves": [{"name": "rest", "selector": {}}]}, ["error spec.waves[0].name"]),
        ({"/spec": REMOVED}, ["error spec"]),
        ({"/metadata/name": "Fleet"}, ["error metadata.name"]),
        ({"/kind": "RolloutPolicies"}, ["error kind"]),
        ({"/apiVersion": "topologist.dev/v1"}, ["error apiVersion"]),
    ],
)
def test_our_own_kinds_are_checked_against_their_crds(lint, changes, expected):
    policy = {"apiVersion": "topologist.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": "fleet"}}
    entries = lint(edited({**policy, "spec": {"classes": ["example"]}}, changes))
    assert sorted(f"{entry.severity} {entry.field}" for entry in entries) == expected


def test_an_object_that_cannot_be_stored_hides_no_other_finding(lint):
    topology = {"class": "example", "version": "v1.33.0", "controlPlane": {"nodeDrainTimeout": "soon"}}
    old = edited(example.cluster(), {"/apiVersion": "cluster.x-k8s.io/v1beta1", "/spec": {"topology": topology}})
    templates = example.templates()
    templates[0]["metadata"]["labels"] = ["a"]
    entries = lint(a_class(variables=[variable("spare")]), old, templates=templates)
    assert verdicts(entries) == ["error schema", "error schema", "warning not-checked", "warning unused-variable"]


def test_what_a_webhook_may_cure_is_a_warning_that_says_so(lint):
    crds = example.provider_crds()
    crd = next(each for each in crds if each["spec"]["names"]["kind"] == MACHINE)
    disks = (
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/template/properties/spec/properties/disks"
    )
    [entry] = lint(a_class(patch(MACHINE, add("disks", []))), example.cluster(), edited(crd, {f"{disks}/minItems": 1}))
    assert (entry.severity, entry.field) == ("warning", "spec.patches[3].definitions[0].jsonPatches[0]")
    assert entry.message.endswith("unless the provider's webhook drops or fills in the empty value")


def test_a_template_s_unknown_field_is_reported_once_at_the_template(lint):
    templates = example.templates()
    templates[3]["spec"]["template"]["spec"]["sise"] = "a"
    [entry] = lint(a_class(), example.cluster(), *example.provider_crds(), templates=templates)
    assert (entry.rule, entry.kind, entry.field) == ("unknown-field", MACHINE, "spec.template.spec.sise")


@pytest.mark.parametrize(
    ("definition", "template", "expected"),
    [
        (variable("size"), "a", ["warning unused-variable"]),
        (variable("size"), "{{ .size }}", ["warning no-value"]),
        (variable("size", default="a"), "{{ .size }}", []),
        (variable("size", required=True), "{{ .size }}", []),
        (variable("size", required=True, pattern="^x"), "{{ .size }}", []),
        (variable("size", required=True, pattern="^x$", minLength=2), "{{ .size }}", ["warning not-checked"]),
        (variable("size", required=True, pattern="^x", example="xl"), "{{ .size }}", []),
        (variable("size", example="a"), "{{ if .size }}{{ .region }}{{ else }}b{{ end }}", ["warning no-value"]),
    ],
)
def test_a_class_with_no_cluster_is_tried_with_its_defaults_and_examples(lint, definition, template, expected):
    assert verdicts(lint(a_class(patch(MACHINE, add("size", template=template)), variables=[definition]))) == expected


def test_an_optional_variable_needs_a_guard_even_if_the_cluster_sets_it(lint):
    cluster = example.cluster(variables={"region": "north"})
    assert verdicts(lint(edited(a_class(), {"/spec/patches/1/enabledIf": REMOVED}), cluster)) == [
        "warning unset-variable"
    ]


def test_a_cluster_is_judged_as_admission_would_without_quoting_values(lint):
    cluster = example.cluster(
        version="1.33.0", variables={"region": "hunter2"}, deployments=[{"name": "a", "class": "b"}]
    )
    entries = lint(a_class(), cluster, edited(example.cluster("b"), {"/spec/topology/controlPlane/replicas": "3"}))
    assert verdicts(entries) == ["error schema", "error variable-value", "error worker-class"]
    assert "hunter2" not in str(entries)


def test_an_object_s_own_name_and_labels_are_checked(lint):
    entries = lint(edited(a_class(), {"/metadata": {"name": "Example", "labels": {"a": "b c"}}}))
    assert [(entry.rule, entry.field) for entry in entries] == [
        ("metadata", "metadata.labels"),
        ("metadata", "metadata.name"),
    ]


def test_what_cannot_be_checked_is_said(lint):
    assert verdicts(lint(example.cluster())) == ["warning missing-reference"]
    assert verdicts(lint(a_class(), templates=example.templates()[1:])) == ["warning missing-reference"]
    external = {"name": "a", "external": {"generatePatchesExtension": "g.x", "discoverVariablesExtension": "d.x"}}
    assert verdicts(lint(a_class(external), example.cluster(variables={"theirs": 1}))) == ["warning not-checked"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"/kind": "cluster"}, ["error schema"]),
        ({"/kind": "Clutser"}, ["error schema"]),
        ({"/kind": "Clusterclass"}, ["error schema"]),
        ({"/kind": "MachineDeployment"}, []),
        ({"/apiVersion": "cluster.x-k8s.io/v1alpha4"}, ["error schema"]),
        ({"/apiVersion": "cluster.k8s.io/v1beta2"}, ["warning not-checked"]),
        ({"/apiVersion": "postgresql.example.com/v1", "/spec": {"instances": 3}}, []),
        ({"/apiVersion": "cluster.x-k8s.io/v1beta1"}, ["error schema", "warning unknown-field"]),
        ({"/spec/topology/classRef/name": ["example"]}, ["error schema"]),
    ],
)
def test_a_slip_in_a_cluster_s_type_or_class_does_not_pass(lint, changes, expected):
    assert verdicts(lint(a_class(), edited(example.cluster(), changes))) == expected


def test_the_command(cli, tmp_path):
    cls = a_class(variables=[variable("spare\x1b[2J", default="${SPARE}")])
    path = example.write(tmp_path / "in.yaml", [cls, *example.templates()])
    line = next(number for number, text in enumerate(path.read_text().splitlines(), 1) if "spare" in text)

    result = cli("lint", "-f", path)
    assert result.returncode == 0
    assert result.stdout.splitlines() == [
        f"{path}:{line}: warning: ClusterClass example: spec.variables[2].name: "
        "no patch reads variable spare\\x1b[2J [unused-variable]",
        "0 errors, 1 warning in 1 class or Cluster",
    ]
    result = cli("lint", "-f", path, "--strict", "-o", "json", "--substitute", env={"SPARE": "5"})
    report = json.loads(result.stdout)
    assert (result.returncode, report["errors"], report["findings"][0]["rule"]) == (1, 1, "variable-definition")
    assert cli("lint", "-f", path, "--strict").returncode == 1
    assert cli("lint", "-f", path, "--strict", "--ignore", "cidr,unused-variable").returncode == 0
    result = cli("lint", "-f", path, "--ignore", "unused-variables")
    assert (result.returncode, "did you mean unused-variable?" in result.stderr) == (2, True)


def test_what_an_extension_patches_is_checked_too(cli, tmp_path):
    authority, ca_file = Authority(), tmp_path / "ca.crt"
    ca_file.write_bytes(authority.cert)
    with Extension(authority, "vendor") as extension:
        extension.serve("GeneratePatches", patching(MACHINE, size="<no value>"))
        cls = a_class(
            {"name": "theirs", "external": {"generatePatchesExtension": extension.handler("GeneratePatches")}}
        )
        path = example.write(tmp_path / "in.yaml", [cls, *example.templates()])
        result = cli("lint", "-f", path, f"--extension=vendor={extension.url}", f"--extension-ca-file={ca_file}")
    assert "spec.patches[3]" in result.stdout
    assert "patch theirs puts <no value> in " in result.stdout


def test_an_annotation_mutes_a_rule_for_its_object(lint):
    loud = a_class(variables=[variable("spare")])
    quiet = edited(loud, {"/metadata": {"name": "quiet", "annotations": {MUTE_ANNOTATION: "cidr, unused-variable"}}})
    assert [entry.name for entry in lint(loud, quiet)] == ["example"]


def test_the_manual_lists_every_rule():
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "lint.md").read_text()
    assert sorted(re.findall(r"^\| `([a-z][a-z-]+)` \|", manual, re.MULTILINE)) == sorted(RULES)
