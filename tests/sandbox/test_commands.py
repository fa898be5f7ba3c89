"""`topologist sandbox`, the demo and the benchmark, each run as a user would."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from api.errors import UserError
from reconciler.commands.sandbox import sandbox
from reconciler.sandbox import example
from reconciler.sandbox.controller import TOPOLOGIST, http_get
from reconciler.sandbox.process import Process
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


def run_hack(module, *args):
    """What the script in hack/ runs once `hack/setup` is done, which would change the environment under the tests."""
    result = subprocess.run([sys.executable, "-m", f"hack.{module}", *args], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_sandbox_does_what_its_guide_says_and_leaves_nothing(tmp_path):
    temporary = tmp_path / "with space"
    temporary.mkdir()
    environment = {**os.environ, "TMPDIR": str(temporary), "KUBECACHEDIR": str(tmp_path / "cache")}

    def shell(*lines):
        script = "\n".join([*exports, *lines])
        return subprocess.run(["sh", "-ec", script], env=environment, check=True, stdout=subprocess.PIPE).stdout

    def worker_version():
        deployments = json.loads(shell("kubectl get machinedeployments -o json"))["items"]
        return deployments[0]["spec"]["template"]["spec"]["version"]

    with Process("the sandbox", [*TOPOLOGIST, "sandbox"], tmp_path / "log", environment) as running:
        eventually(lambda: running.check() or "Ctrl-C" in running.logs, timeout=180)
        exports = re.findall(r"^  (export .*)", running.logs, re.MULTILINE)
        create, show, upgrade, watch = re.findall(r"^  (kubectl .*)", running.logs, re.MULTILINE)

        shell(create)
        assert eventually(worker_version) == "v1.33.0"
        assert b"demo-general-" in shell(show)
        shell(upgrade)
        eventually(lambda: worker_version() == "v1.34.0")
        eventually(lambda: re.findall(rb"Running +(\S+)", shell(watch.removesuffix(" --watch"))) == [b"v1.34.0"] * 5)

        metrics_port = int(re.search(r":(\d+)/metrics", running.logs)[1])
        assert http_get(metrics_port, "/metrics")[0] == 200
        assert running.stop() == 0
    assert http_get(metrics_port, "/metrics")[0] == 0
    assert list(temporary.iterdir()) == []


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(UserError, match=r"topologist\[sandbox\]"):
        sandbox()


def test_the_example_renders(cli):
    result = cli("render", "-f", example.FOLDER)
    assert result.returncode == 0, result.stderr
    assert len(re.findall("^kind: ", result.stdout, re.MULTILINE)) == 12
    assert "Welcome to demo" in result.stdout


def test_the_demo_runs_the_tutorial_and_gets_the_output_that_it_shows():
    output = run_hack("tour")
    landmarks = "6 machines replaced", "Halted: Cluster default/dev", "\nNo Machine was replaced.", "v1.33.0 → v1.34.0"
    assert re.search(".*".join(map(re.escape, landmarks)), output, re.DOTALL)


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_the_benchmark_counts_the_writes_of_each_phase():
    lines = run_hack("bench", "--clusters=2", "--workers=2", "--quiet=0.15", "--timeout=60").splitlines()
    phases = {figures["phase"]: figures for figures in map(json.loads, lines)}
    assert len(phases) == 7
    assert phases["create"]["writes"] >= 2 * 12
    assert phases["label change"]["writes"] >= 2 * 2
    assert phases["cold start"]["writes"] >= 1
    assert phases["cold start"]["peak_mib"] > 0
