"""The Python API, and that it agrees with the commands."""

import contextlib
import dataclasses
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

import topologist
from reconciler.commands.app import app
from tests.support import example
from tests.support.previews import CLASS, DEMO, MACHINES, SIZE, WORKER_TEMPLATE, changed, inputs
from topologist import LoadError, Machines, RenderError, TopologistError, lint, load, plan, render

MANUAL = (Path(__file__).parents[1] / "docs" / "reference" / "python.md").read_text()
LARGER = {WORKER_TEMPLATE: {SIZE: "xlarge"}}
VARIABLES = "/spec/topology/variables"


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name, edits=(), *more: example.write(Path(name), [*changed(inputs(), dict(edits)).values(), *more])


def printed(capsys, *arguments):
    app([*map(str, arguments), "-o", "json"], result_action="return_value", exit_on_error=False)
    return json.loads(capsys.readouterr().out)


def test_the_manual_s_example_runs(file):
    file("main"), file("proposed", LARGER)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(MANUAL.split("```python\n")[1].split("```")[0])
    assert output.getvalue().splitlines() == [
        f"default/demo {MACHINES} replaces machines ['spec.template.spec.size']",
        "2 replaced, 0 may be",
    ]


def test_the_manual_lists_every_public_name_and_field():
    for name in topologist.__all__:
        assert f"`{name}" in MANUAL
        if name != "Inputs" and dataclasses.is_dataclass(value := getattr(topologist, name)):
            row = next(line for line in MANUAL.splitlines() if line.startswith(f"| `{name}` |"))
            assert [each.name for each in dataclasses.fields(value) if f"`{each.name}`" not in row] == []


def test_the_results_are_those_of_the_commands(file, capsys):
    old, new = file("old.yaml"), file("new.yaml", LARGER | {CLASS: {"/spec/variables/1/requird": True}})
    rendered, findings, result = render(load(new)), lint(load(new)), plan(load(new), against=load(old))
    assert capsys.readouterr() == ("", "")
    assert list(rendered["demo"].values()) == printed(capsys, "render", "-f", new)["items"]
    assert "requird" in rendered.warnings[0]

    [finding] = printed(capsys, "lint", "-f", new)["findings"]
    assert [vars(each).items() <= finding.items() for each in findings] == [True]
    assert lint(load(new), ignore="unknown-field") == []

    [expected] = printed(capsys, "plan", "-f", new, "--against", old)["clusters"][0]["changes"]
    [change] = result.clusters["demo"].changes
    assert (change.role, change.action) == (expected["role"], expected["action"])
    assert [vars(each) for each in change.fields] == [{**each, "masked": False} for each in expected["fields"]]
    assert (result.machines, result.has_changes, result.errors) == (Machines(replaced=2), True, ())


def test_a_result_shares_nothing_with_the_inputs_or_itself(file):
    given = load(file("a.yaml", (), example.cluster(namespace="b", class_namespace="default")))
    rendered = render(given)
    rendered["default/demo"][MACHINES]["spec"]["template"]["spec"]["disks"].clear()
    assert rendered["b/demo"][MACHINES]["spec"]["template"]["spec"]["disks"]
    assert render(given, cluster="default/demo")["demo"][MACHINES]["spec"]["template"]["spec"]["disks"]
    with pytest.raises(KeyError, match="may be any of default/demo, b/demo"):
        rendered["demo"]


def test_a_plan_masks_values_and_tells_of_failures(file):
    before = load(file("old.yaml"))
    after = load(file("new.yaml", {DEMO: {VARIABLES: [{"name": "image", "value": "hunter2"}]}}))
    assert "hunter2" not in repr(plan(after, against=before).clusters["demo"])
    assert "hunter2" in repr(plan(after, against=before, show_values=True).clusters["demo"])
    failing = load(file("bad.yaml", {DEMO: {VARIABLES: [{"name": "region", "value": "west"}]}}))
    [error] = plan(failing, against=before).errors
    assert error.startswith("default/demo: bad.yaml:")


def test_errors_are_typed_and_located(file):
    path = file("bad.yaml", {DEMO: {VARIABLES: [{"name": "region", "value": "west"}]}})
    with pytest.raises(RenderError) as caught:
        render(load(path))
    error = caught.value
    assert (error.file, error.field) == ("bad.yaml", "spec.topology.variables[0].value")
    assert "west" in path.read_text().splitlines()[error.line - 1]
    with pytest.raises(LoadError, match=r"absent\.yaml: No such file"):
        load("absent.yaml")
    with pytest.raises(LoadError, match="and differs"):
        render(load(path, file("good.yaml")))
    with pytest.raises(TopologistError, match="there is no Cluster dmeo"):
        render(load(path), cluster="dmeo")
    with pytest.raises(TopologistError, match="did you mean no-value"):
        lint(load(path), ignore=["no-valeu"])


def test_load_returns_its_warnings(file, capsys):
    file("a.yaml"), Path("ci.yaml").write_text("a: [")
    [warning] = load(".").warnings
    assert ("skipped 1 file" in warning, capsys.readouterr().err) == (True, "")


IMPORTER = """
import gc, logging, os, signal, sys, threading
def state():
    hooks = sys.excepthook, signal.getsignal(signal.SIGINT), list(logging.root.handlers), sys.getrecursionlimit()
    return gc.get_threshold(), dict(os.environ), list(sys.path), threading.active_count(), hooks
before = state()
import topologist
print(state() == before, [name for name in ("aiohttp", "cyclopts", "kubernetes_asyncio") if name in sys.modules])
"""


def test_importing_it_has_no_side_effect():
    result = subprocess.run([sys.executable, "-c", IMPORTER], capture_output=True, text=True, check=False)
    assert (result.stdout, result.stderr) == ("True []\n", "")
