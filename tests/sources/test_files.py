import io
import json
import re
import time
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from api.errors import UserError
from reconciler.compat.goyaml import MAX_SIZE
from reconciler.sources.files import read
from reconciler.sources.files.globs import trim_prefix

API = "cluster.x-k8s.io/v1beta2"
OBJECT = {"apiVersion": API, "kind": "Cluster", "metadata": {"name": "a"}, "spec": {"note": "é😀\x7f\x85 \\ud83d"}}


def cluster(name, rest=""):
    return f"apiVersion: {API}\nkind: Cluster\nmetadata:\n  name: {name}\n{rest}"


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def names(documents):
    return [document.object["metadata"]["name"] for document in documents]


def test_helm_output_with_empty_documents_and_chatter():
    text = f"Pulled: chart:1\n---\n# Source: a.yaml\n---\n{cluster('a')}---\n---\n{cluster('b', 'spec: {x: [1]}')}\n---"
    first, second = read([write("f.yaml", text)])
    assert (first.line, second.line) == (5, 11)
    assert second.where(("spec", "x", 0)) == second.where(("spec", "absent")) == "f.yaml:15"


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(json.dumps(OBJECT), id="escaped"),
        pytest.param(json.dumps(OBJECT, ensure_ascii=False, indent="\t").replace("\n", "\r\n"), id="raw, tabs, CRLF"),
        pytest.param(json.dumps(OBJECT).encode("utf-8-sig"), id="BOM"),
        pytest.param(json.dumps(OBJECT).encode("utf-16"), id="PowerShell"),
        pytest.param(json.dumps([OBJECT]), id="array"),
        pytest.param(json.dumps({"apiVersion": "v1", "kind": "List", "items": [OBJECT]}), id="List"),
        pytest.param(
            json.dumps(
                {"apiVersion": API, "kind": "ClusterList", "items": [{k: OBJECT[k] for k in ("metadata", "spec")}]}
            ),
            id="typed list",
        ),
    ],
)
def test_spellings_of_json(content):
    assert [document.object for document in read([write("f.json", content)])] == [OBJECT]


def test_concatenated_json_keeps_its_lines():
    one = json.dumps(OBJECT, indent=2)
    documents = read([write("f.json", f"{one}{one}\n\n{one}")])
    assert [document.where(("kind",)) for document in documents] == ["f.json:3", "f.json:12", "f.json:23"]


def test_json_documents_between_yaml_separators():
    text = '{"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}}\n---\n' + cluster("b")
    assert names(read([write("f.yaml", text)])) == ["a", "b"]


def test_items_of_a_list_keep_their_lines():
    text = "kind: List\nitems:\n- apiVersion: v1\n  kind: A\n  metadata:\n    name: a\n"
    [document] = read([write("f.yaml", text)])
    assert (document.line, document.where(("metadata", "name"))) == (3, "f.yaml:6")


def test_an_empty_list_is_an_answer_not_a_mistake():
    assert read([write("f.yaml", "apiVersion: v1\nkind: List\nitems: []\n")]) == []


def test_a_directory_is_sorted_recursive_and_skips_what_is_no_object():
    for name, text in {
        "d/z.YML": cluster("z"),
        "d/m/n.yaml": cluster("m"),
        "d/a.json": json.dumps(OBJECT),
        "d/values.yaml": "replicas: 3",
        "d/empty.yaml": "",
        "d/patch.yaml": "- {op: add, path: /spec/x, value: 1}",
        "d/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nmetadata: {name: k}",
        "d/metadata.yaml": "apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3\nreleaseSeries: []",
        "d/README.md": "[",
        "d/.github/ci.yaml": "[",
    }.items():
        write(name, text)
    Path("d/m/loop").symlink_to("..")
    assert names(read(["d", "d/z.YML"])) == ["a", "m", "z"]


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(cluster("a").encode())))
    assert [document.where() for document in read(["-"])] == ["<stdin>:1"]


def test_namespace_is_filled_only_where_missing_and_only_when_given():
    text = f"{cluster('a')}---\n{cluster('b', '  namespace: own')}\n---\n{cluster('c').replace('Cluster', 'Namespace')}"
    path = write("f.yaml", text)
    assert [d.object["metadata"].get("namespace") for d in read([path], namespace="x")] == ["x", "own", None]
    assert [d.object["metadata"].get("namespace") for d in read([path])] == [None, "own", None]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.yaml", f"apiVersion: {API}\nmetadata: {{name: a}}", ":1: kind is missing"),
        ("f.yaml", "kind: ClusterClass\nmetadata: {name: a}", ":1: apiVersion is missing"),
        ("f.yaml", cluster(""), ":4: metadata.name is missing"),
        ("f.yaml", cluster("no"), ":4: metadata.name must be a string; quote it"),
        ("f.yaml", cluster("a", "  namespace: 12"), ":5: metadata.namespace must be a string; quote it"),
        ("f.yaml", cluster("a", "---\nspec: {}"), ":6: apiVersion is missing"),
        ("f.yaml", cluster("a") + cluster("b"), ":5: duplicate key; remove one, or add a missing --- (see line 1)"),
        ("f.json", '{}\n{"a": 1,\n"a": 2}', ":3: duplicate key"),
        ("f.json", '{"a": 1,\n"b": "x}', ":2: invalid JSON: Unterminated string"),
        ("f.json", '{"a":' * 100_000, ":1: maps and lists nest more than 100 deep"),
        ("f.yaml", "a:\N{NO-BREAK SPACE}1\nb: 2", ":2: mapping values are not allowed in this context; a non-breaking"),
        ("f.yaml", "a: {{ .Values.a }}", ":1: a key must be a string, a number or a boolean; {{ looks like a template"),
        ("f.yaml", b"a: 1\nb: caf\xe9\n", ":2: not UTF-8 text"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_fault_is_an_error_in_a_named_file_and_in_one_that_may_hold_a_cluster(name, content, message):
    path = write(f"d/{name}", content)
    with pytest.raises(UserError, match=re.escape(f"{path}{message}")):
        read([path])
    if "kind" in str(content):
        with pytest.raises(UserError, match=re.escape(f"{path}{message}")):
            read(["d"])


def test_a_named_file_must_exist_and_hold_an_object():
    with pytest.raises(UserError, match=r"absent\.yaml: No such file"):
        read(["absent.yaml"])
    write("d/values.yaml", "replicas: 3")
    with pytest.raises(UserError, match=r"values\.yaml: holds no Kubernetes object"):
        read(["d", "d/values.yaml"])


def test_size_limit():
    with open("big.yaml", "wb") as stream:
        stream.truncate(MAX_SIZE + 1)
    with pytest.raises(UserError, match="larger than 64 MiB"):
        read(["big.yaml"])


VALUES = {"A": "ab.cd.ab", "EMPTY": ""}
# As clusterctl v1.14 fills them.
FILLINGS = {
    "${A} ${ A } $A $$ $${A} \\\\": "ab.cd.ab ab.cd.ab $A $ ${A} \\\\",
    "${U:=x} ${U:-x} ${U=x} ${U:+x} ${U:?x} ${EMPTY:=x} ${A:=x}": "x x x x x x ab.cd.ab",
    "${U:=<${A}${V}>} ${U}": "<ab.cd.ab> ",
    "${A^} ${A^^} ${A,,} ${#A}": "Ab.cd.ab AB.CD.AB ab.cd.ab 8",
    "${A:3} ${A:3:2} ${A:x}": "cd.ab cd ab.cd.ab",
    "${A#*.} ${A##*.} ${A%.*} ${A%%.*}": "cd.ab ab ab.cd ab",
    "${A/ab/x} ${A//./\\/} ${A/#ab/x} ${A/%ab/x} ${A//ab/}": "x.cd.ab ab/cd/ab x.cd.ab ab.cd.x .cd.",
}


@pytest.mark.parametrize(("text", "filled"), FILLINGS.items())
def test_placeholders(text, filled):
    path = write("f.yaml", cluster("a", f"spec: '{text}'"))
    assert read([path], substitute=VALUES)[0].object["spec"] == filled
    assert read([path])[0].object["spec"] == text


@pytest.mark.parametrize(
    "glob", ["*", "?", "a*", "*b", "*.*", "?*[b-d]", "[^a]*", "[!b]?", "[]a]", "[z-a]*", "[", "ab"]
)
def test_a_pattern_trims_what_it_matches(glob):
    value = VALUES["A"]
    rests = [value[end:] for end in range(1, 9) if fnmatchcase(value[:end], glob.replace("[^", "[!"))] or [value]
    assert [trim_prefix(value, glob, longest=each) for each in (False, True)] == [rests[0], rests[-1]]


@pytest.mark.parametrize("operator", ["#", "##", "%", "%%"])
def test_a_pattern_with_many_stars_takes_linear_time(operator):
    path, value = write("f.yaml", cluster("a", f"spec: ${{A{operator}*a*a*a*a*a*a*a*b*a}}")), "a" * 100_000
    start = time.process_time()
    assert read([path], substitute={"A": value})[0].object["spec"] == value
    assert time.process_time() - start < 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("${A//a/${A}}", "larger than 64 MiB"),
        ("${A//${EMPTY}/${A}}", "larger than 64 MiB"),
        ("${A:${A//a/${A}}}", "larger than 64 MiB"),
        ("${U:=" + "${A}" * 700 + "}", "larger than 64 MiB"),
        ("${A#${A/a/*}}", "a placeholder's pattern is longer than 1024"),
    ],
    ids=lambda value: value[:20],
)
def test_substitution_is_refused_before_it_outgrows_a_limit(text, cause):
    with pytest.raises(UserError, match=rf"f\.yaml:5: {cause}"):
        read([write("f.yaml", cluster("a", f"spec: {text}"))], substitute={"A": "a" * 100_000, "EMPTY": ""})


def test_every_unset_variable_is_named_at_once():
    write("d/a.yaml", cluster("${NAME}", "spec: ${B:=} ${C} ${C:=late}"))
    write("d/b.yaml", cluster("${NAME}", "spec: ${D} ${EMPTY}"))
    with pytest.raises(UserError) as caught:
        read(["d"], substitute=VALUES)
    assert str(caught.value).endswith("B (d/a.yaml:5), C (d/a.yaml:5), D (d/b.yaml:5), NAME (d/a.yaml:4)")


@pytest.mark.parametrize("text", ["${A", "${}", "${A-x}", "${A/b}", "${{ x }}", "${A:=" * 50])
def test_a_malformed_placeholder(text):
    with pytest.raises(UserError, match=r"f\.yaml:5: .*placeholder"):
        read([write("f.yaml", cluster("a", f"spec: {text}"))], substitute=VALUES)


def test_lines_are_those_of_the_file_when_a_value_spans_lines():
    text = cluster("a", "spec:\n  keys: ${KEYS}\n  after: 1\n")
    [document] = read([write("f.yaml", text)], substitute={"KEYS": "\n  - a\n  - b"})
    assert [document.where(("spec", *path)) for path in (("keys", 1), ("after",))] == ["f.yaml:6", "f.yaml:7"]
    with pytest.raises(UserError, match=r"f\.yaml:8: duplicate key.*line 7"):
        read([write("f.yaml", text + "  after: 2")], substitute={"KEYS": "\n  - a\n  - b"})


def test_an_unfilled_placeholder_points_to_the_flag():
    with pytest.raises(UserError, match=r"f\.yaml:5: .*--substitute"):
        read([write("f.yaml", cluster("a", "spec: [${CIDR}]"))])
    path = write("f.yaml", cluster("a", "spec: {list: [x, '$${N}'], plain: 1}"))
    [document] = read([path])
    paths = [(), ("spec", "list"), ("spec", "list", 1, "under"), ("spec", "list", 0), ("spec", "plain"), ("absent",)]
    assert ["--substitute" in document.hint(path) for path in paths] == [True] * 3 + [False] * 3
    assert read([path], substitute={})[0].hint(()) == ""
