"""`topologist test`, on the example class."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from api import keys
from api.errors import UserError
from tests.support import example
from tests.support.edits import edited

DOCS = Path(__file__).parents[2] / "docs"
WORKER = "MachineDeployment/worker/infrastructure"
SIZE = {"role": WORKER, "path": "spec.template.spec.size"}
ARGS = {"role": "ControlPlane", "path": "spec.apiServerArgs"}
ANY = [{"role": "Cluster", "exists": True}]
LABEL = {"cluster": {"spec": {"topology": {"controlPlane": {"metadata": {"labels": {"team": "a"}}}}}}}
IMAGE = {"variables": {"image": "noble"}}
REGION = "/spec/variables/1/schema/openAPIV3Schema"
GREETING = "/spec/patches/2/definitions/0/jsonPatches/0/valueFrom/template"


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    """run(cases, or a whole file as a dict or text, *flags), in a directory with the class and Cluster `demo`."""
    monkeypatch.chdir(tmp_path)

    def run(tests, *flags, edits=None, objects=()):
        cls = edited(example.cluster_class(), edits or {})
        example.write(tmp_path / "class.yaml", [cls, *example.templates(), example.cluster(), *objects])
        if isinstance(tests, list):
            tests = {"tests": [{"name": f"case {index}", **each} for index, each in enumerate(tests)]}
        (tmp_path / "a_test.yaml").write_text(tests if isinstance(tests, str) else yaml.safe_dump(tests))
        return command("test", *flags)

    return run


def check(run, rows, **options):
    """Runs rows of a case, its verdict and what its output says, as one file."""
    result = run([case for case, _, _ in rows], **options)
    outputs = re.split(r"^  (?=PASS|FAIL|ERROR)", result.out, flags=re.MULTILINE)[1:]
    for (case, verdict, words), output in zip(rows, outputs, strict=True):
        assert (output.split()[0], words in output) == (verdict, True), f"{case}\n{output}"
    assert result.code == max(["PASS", "FAIL", "ERROR"].index(verdict) for _, verdict, _ in rows)


def test_the_manual_s_example_passes(run):
    guide = (DOCS / "guides" / "classes.md").read_text()
    tests = guide.split("## Write tests")[1].split("```yaml\n")[1].split("```")[0]
    assert run(tests, "-u").code == 0
    result = run(tests)
    assert (result.code, result.out.splitlines()[-1]) == (0, "5 passed, 0 failed")


def test_each_check_on_a_value_passes_and_fails(run):
    rows = [
        ({**SIZE, "equals": "large"}, "PASS", ""),
        ({**SIZE, "equals": "small"}, "FAIL", 'expected "small", but it is "large"'),
        ({**SIZE, "equals": None}, "FAIL", "expected null"),
        ({"role": "MachineDeployment/worker", "path": "spec.replicas", "equals": True}, "FAIL", "but it is 1"),
        ({**ARGS, "equals": [{"name": "profiling", "value": "true"}]}, "FAIL", '+   value: "false"'),
        ({**ARGS, "path": "spec.apiServerArgs[name=profiling].value", "equals": "false"}, "PASS", ""),
        ({**ARGS, "path": "spec.apiServerArgs[0].name", "matches": "^prof"}, "PASS", ""),
        ({**ARGS, "path": "spec.apiServerArgs[1].name", "equals": "a"}, "FAIL", "is a list of 1"),
        ({**ARGS, "path": "metadata.labels[cluster.x-k8s.io/cluster-name]", "equals": "sample"}, "PASS", ""),
        ({**ARGS, "contains": {"name": "profiling"}}, "PASS", ""),
        ({**ARGS, "contains": {"name": "prof"}}, "FAIL", "does not contain"),
        ({**ARGS, "matches": "."}, "FAIL", "is not text that matches"),
        ({**SIZE, "contains": "arg"}, "PASS", ""),
        ({**SIZE, "matches": "^arg"}, "FAIL", "large"),
        ({**SIZE, "exists": False}, "FAIL", "should not exist"),
        ({**SIZE, "path": "spec.template.spec.sise", "exists": False}, "PASS", ""),
        ({**SIZE, "path": "spec.template.spec.sise", "exists": True}, "FAIL", "spec has size, disks, image"),
        ({**SIZE, "role": "MachineDeployment/wroker", "exists": False}, "FAIL", "has no such role"),
        ({"role": "MachinePool/pool/healthCheck", "exists": False}, "PASS", ""),
        ({"error": "region"}, "FAIL", "but there is none"),
    ]
    check(run, [({"expect": [expected]}, verdict, words) for expected, verdict, words in rows])


def test_a_case_gives_a_cluster_or_variables(run):
    def image(name, value):
        return [
            {"role": f"MachineDeployment/{name}/infrastructure", "path": "spec.template.spec.image", "equals": value}
        ]

    old = {"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "Cluster", "metadata": {"name": "old"}}
    old["spec"] = {"topology": {"class": "example", "version": "1.31.0"}}
    version = [{"role": "ControlPlane", "path": "spec.version", "equals": "v1.31.0"}]
    rows = [
        ({"variables": {"image": "a"}, "expect": image("worker", "a")}, "PASS", ""),
        ({"cluster": "default/demo", "variables": {"image": "a"}, "expect": image("general", "a")}, "PASS", ""),
        ({"cluster": example.cluster("b", deployments=["x"]), "expect": image("x", "ubuntu-22.04")}, "PASS", ""),
        ({"cluster": old, "expect": version}, "PASS", ""),
        ({"cluster": {"spec": {"topology": {"version": "v1.31.0"}}}, "expect": version}, "PASS", ""),
        ({"variables": {"region": "west"}, "expect": [{"error": "is required"}]}, "FAIL", "the error is another"),
        ({"variables": {"region": "west"}, "expect": [{"error": "a_test.yaml"}]}, "FAIL", "the error is another"),
        ({"variables": {"regoin": "south"}, "expect": ANY}, "FAIL", "variable regoin is not defined"),
        ({"variables": {"regoin": None}, "expect": ANY}, "ERROR", "has no variable regoin"),
        ({"cluster": "dmeo", "expect": [{"error": "dmeo"}]}, "ERROR", "no Cluster dmeo; the files have default/demo"),
        ({"class": "other", "expect": ANY}, "ERROR", "no ClusterClass other"),
        ({"cluster": {"spec": {"topologie": {"a": 1}}}, "expect": ANY}, "ERROR", "spec.topologie"),
        ({"cluster": {"kind": "Cluster"}, "expect": ANY}, "ERROR", "a whole Cluster needs apiVersion"),
        ({"cluster": example.cluster(classRef={"name": "b"}), "expect": [{"error": "b"}]}, "ERROR", "not among"),
    ]
    check(run, rows)


def test_a_required_variable_has_a_stand_in_unless_it_is_null(run):
    cases = [{"expect": ANY}, {"variables": {"region": None}, "expect": [{"error": "variable region is required"}]}]
    assert run(cases, edits={"/spec/variables/1/required": True}).code == 0


def test_the_file_s_cluster_and_variables_apply_to_every_case(run):
    def expect(**fields):
        return [{"role": "InfrastructureCluster", "contains": fields}]

    tests = [
        {"name": "a", "expect": expect(spec={"region": "south"}, metadata={"namespace": "b"})},
        {"name": "b", "variables": {"region": None}, "expect": expect(spec={"region": "north"})},
    ]
    objects, suite = example.class_objects("b"), {"variables": {"region": "south"}, "tests": tests}
    assert run({"class": "b/example", **suite}, objects=objects).code == 0
    assert "more than one ClusterClass fits, so set `class`" in run(suite, objects=objects).out


def test_an_edit_s_impact(run):
    def case(edit, *expect, **given):
        return {"cluster": "demo", "edit": edit, "expect": list(expect), **given}

    def of_class(op, path, **value):
        return {"objects": [{"kind": "ClusterClass", "patch": [{"op": op, "path": path, **value}]}]}

    replicas = {"cluster": [{"op": "replace", "path": "/spec/topology/controlPlane/replicas", "value": 1}]}
    braked = example.cluster(annotations={keys.BRAKE: "true"})
    north, default = {"variables": {"region": "north"}}, "/spec/variables/0/schema/openAPIV3Schema/default"
    rows = [
        (case(LABEL, {"impact": "in place"}, {"machines": {"replaced": 0}}), "PASS", ""),
        (case(LABEL, {"role": "ControlPlane", "path": "metadata.labels.team", "equals": "a"}), "PASS", ""),
        (case(LABEL, {"impact": "none"}), "FAIL", "but it is [in place]"),
        (case(LABEL, {"impact": "none", "role": "MachinePool/nope"}), "FAIL", "has no such role"),
        (case(IMAGE, {"impact": "replaces machines"}, {"machines": {"replaced": 5}}), "PASS", ""),
        (case(IMAGE, {"impact": "in place"}), "FAIL", 'spec.template.spec.image: "ubuntu-22.04" → "noble"'),
        (case(IMAGE, {"machines": {"deleted": 0}}), "FAIL", "replaced is 5, not 0"),
        (case(IMAGE, {"machines": {"replaced": 5}}, cluster=braked), "PASS", ""),
        (case(IMAGE, {"impact": "none", "role": "InfrastructureCluster"}), "PASS", ""),
        (case(replicas, {"impact": "deletes machines"}, {"machines": {"deleted": 2}}), "PASS", ""),
        (case(of_class("replace", default, value="noble"), {"impact": "none"}), "PASS", ""),
        (case(of_class("remove", "/spec/patches/0"), {"impact": "replaces machines"}), "PASS", ""),
        (case(of_class("remove", "/spec/patches/9"), {"error": "patches"}), "ERROR", "does not exist"),
        (case(of_class("add", "/spec/patchs", value=[1]), {"impact": "none"}), "ERROR", "spec.patchs"),
        (case({"variables": {"region": "south"}}, {"error": "is fixed"}, **north), "PASS", ""),
        (case({"cluster": {"spec": {"topology": {"version": "v1.32.0"}}}}, {"error": "version"}), "PASS", ""),
        (case(IMAGE, {"error": "region"}, variables={"region": "west"}), "FAIL", "before the edit"),
        (case(north, {"impact": "none"}, **north), "ERROR", "the edit changes nothing"),
        (case({"cluster": {"metadata": {"lables": {"a": "b"}}}}, {"impact": "none"}), "ERROR", "metadata.lables"),
        (case({"cluster": {"metadata": {"name": "b"}}}, {"impact": "none"}), "ERROR", "cannot change"),
    ]
    rule = {"rule": "self == oldSelf", "message": "is fixed"}
    check(run, rows, edits={f"{REGION}/x-kubernetes-validations": [rule]})


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "a_test.yaml: holds no test"),
        ("tests: []", ":1: tests: must have at least 1"),
        ("- name: a", ":1: must be an object"),
        ("tests:\n- name: a", ":2: tests[0].expect: the case expects nothing"),
        ("tests:\n- name: a\n  expect:", ":3: tests[0].expect: the case expects nothing"),
        ("tests:\n- name: a\n  expects: []", ":3: tests[0].expects: is not a known field; did you mean expect?"),
        ("tests:\n- name: a\n  expect:\n  - role: Cluster", ":4: tests[0].expect[0]: expects nothing"),
        ("tests:\n- name: a\n  expect:\n  - {role: Cluster, equal: 1}", "did you mean equals?"),
        ("tests:\n- name: a\n  expect:\n  - {role: Cluster, exists: }", "exists: must be true or false"),
        ("tests:\n- name: a\n  expect:\n  - {role: Cluster, contains: {}}", "needs a value that is not empty"),
        ("tests:\n- name: a\n  expect:\n  - {role: Cluster, exists: true, equals: 1}", "its own item"),
        ("tests:\n- name: a\n  expect:\n  - {role: Controlplane, exists: false}", "role: must be Cluster,"),
        ("tests:\n- name: a\n  expect:\n  - {role: Cluster, path: /spec/a, exists: false}", "must be of the form"),
        ("tests:\n- name: a\n  expect:\n  - {role: Cluster, matches: (}", "matches: missing )"),
        ("tests:\n- name: a\n  expect:\n  - {path: spec, equals: 1}", "equals needs a role"),
        ("tests:\n- name: a\n  expect:\n  - error: ''", "error: must have at least 1"),
        ("tests:\n- name: a\n  expect: [error: a, snapshot: true]", "other checks could never run"),
        ("tests:\n- name: a\n  expect: [impact: none]", "has no edit"),
        ("tests:\n- name: a\n  expect: [impact: harmless]", "must be one, or a list, of: none, in place"),
        ("tests:\n- name: a\n  expect: [machines: {replace: 0}]", "did you mean replaced?"),
        ("tests:\n- name: a\n  edit: {}\n  expect: [impact: none]", "edit: changes nothing"),
        ("tests:\n- {name: a, expect: [error: a]}\n- {name: a, expect: [error: a]}", ":3: the case at"),
        ("tests:\n- name: a\n  expect: [error: a]\n  expect: [error: b]", ":4: "),
    ],
)
def test_a_mistake_in_a_test_file_is_an_error(run, text, error):
    with pytest.raises(UserError, match=re.escape(error)):
        run(text)


def test_snapshots(run, command, tmp_path):
    file = tmp_path / "__snapshots__" / "a_test.yaml.snap"
    cases = [{"expect": [{"snapshot": True}]}, {"expect": [{**SIZE, "snapshot": True}]}]
    result = run(cases)
    assert (result.code, "has no such snapshot" in result.out, file.exists()) == (1, True, False)
    assert "2 snapshots written" in run(cases, "--update-snapshots").out
    recorded = file.read_bytes()
    assert run(cases).code == 0
    assert command("render", "-f", ".").out == command("render", "-f", "class.yaml").out

    result = run(cases, edits={"/spec/variables/0/schema/openAPIV3Schema/default": "noble"})
    assert result.code == 1
    assert re.search(
        rf"@@ {WORKER} > spec > template > spec\n.*\n.*\n +- +image: ubuntu-22.04\n +\+ +image: noble", result.out
    )
    assert run(cases, "-u", edits={GREETING: "{{ fail `a` }}"}).code == 1
    assert file.read_bytes() == recorded

    assert "0 snapshots written, 1 removed" in run(cases[:1], "-u").out
    assert list(yaml.safe_load(file.read_text())) == ["case 0"]
    file.write_text("<<<<<<< HEAD\n")
    with pytest.raises(UserError, match="delete it and run with --update-snapshots"):
        run(cases)


def test_coverage_lists_what_never_ran(run):
    template = "{{ if eq .image `a` }}[]\n{{ else if .region }}[]\n{{ else }}[{{ range list }}a{{ end }}]{{ end }}"

    def missed(*variables):
        cases = [{"variables": each, "expect": ANY} for each in variables]
        lines = run(cases, "--coverage", edits={GREETING: template}).out.split("\n\n")[1].splitlines()
        return [line.partition(": ")[2] for line in lines]

    assert missed({}) == [
        "2/3 patches, 3/4 patch definitions, 1/2 enabledIf outcomes, 1/4 template branches",
        "patch region: never ran",
        "patch greeting: `if` on template line 1 was never true",
        "patch greeting: `else if` on template line 2 was never true",
        "patch greeting: `range` on template line 3 never had an item",
    ]
    assert missed({"region": "south"}, {"region": "south", "image": "a"})[1:3] == [
        "patch region: enabledIf was never false",
        "patch greeting: `else if` on template line 2 was never false",
    ]


def test_junit_has_every_case_and_keeps_users_text_as_text(run, tmp_path):
    cases = [{"name": "<a & \x1b", "expect": ANY}, {"expect": [{**SIZE, "equals": "]]>\x00"}]}]
    assert run([*cases, {"cluster": "b", "expect": ANY}], "--junit", "out/junit.xml").code == 2
    [suite] = root = ElementTree.parse(tmp_path / "out" / "junit.xml").getroot()
    assert [root.get(count) for count in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [[each.tag for each in case] for case in suite] == [[], ["failure"], ["error"]]
    assert (suite[0].get("name"), "]]>" in suite[1][0].text) == ("<a & \\x1b", True)


def test_where_tests_and_classes_are_looked_for(run, command, tmp_path):
    run([{"expect": ANY}])
    for arguments in (".",), ("a_test.yaml",), ("-f", "."), ("-f", "class.yaml", "a_test.yaml"):
        assert command("test", *arguments).out.endswith("1 passed, 0 failed\n")
    with pytest.raises(UserError, match="is a Kubernetes object"):
        command("test", "class.yaml")
    (tmp_path / "a_test.yaml").unlink()
    with pytest.raises(UserError, match="no file named"):
        command("test")


def test_the_schema_has_the_keys_of_the_manual(command):
    schema, manual = json.loads(command("test", "--schema").out), (DOCS / "reference" / "class-tests.md").read_text()
    for node in schema, *schema["$defs"].values():
        assert node["additionalProperties"] is False
        assert [key for key in node["properties"] if not re.search(rf"`{key}\b|\b{key}:", manual)] == []
