"""Runs the workflows of docs/examples on a pull request, from an installed wheel, outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from xml.etree import ElementTree

import yaml

from reconciler.sandbox.tools import kubernetes_bin
from tests.support.repository import EXAMPLES, GIT_ENVIRONMENT, Repository, folder_of, kustomize_binary

ROOT = EXAMPLES.parents[1]
TOTALS = (
    "  stage=dev      No Cluster changes (1 checked).\n  stage=prod     2 of 2 Clusters change: 22 machines replaced.\n"
)


def empty_environment(folder):
    """Makes a virtual environment that has our dependencies, by links to this one's, but not topologist."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if "topologist" not in each.name and each.suffix != ".pth" and each.name != "__pycache__":
            (packages / each.name).symlink_to(each)
    return folder / "bin"


def test_both_workflows_pass_and_comment_the_plan(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    python = empty_environment(tmp_path / "venv")
    repo = Repository(tmp_path / "fleet")
    repo.git("update-ref", "refs/remotes/origin/main", "HEAD")
    place = repo.edit("clusters/prod/version.yaml", "v1.33.4", "v1.34.0")
    repo.commit()
    # These two would post the comment. They only record how they were called.
    for name in "gh", "curl":
        (python / name).write_text(f'#!/bin/sh\necho "$@" > ../{name}.args\n')
        (python / name).chmod(0o755)

    def run(scripts, builder, variables):
        path = os.pathsep.join((str(python), folder_of(tmp_path / builder.name, builder, "git", "bash")))
        env = GIT_ENVIRONMENT | {
            "PATH": path,
            "HOME": str(tmp_path),
            "PIP_NO_INDEX": "1",
            "TOPOLOGIST_WHEEL": str(wheel),
        }
        for script in scripts:
            argv = ["bash", "-e", "-c", script]
            done = subprocess.run(
                argv, cwd=repo.folder, env=env | variables, capture_output=True, text=True, check=False
            )
            assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
            assert "warning:" not in done.stderr
        plan = (repo.folder / "plan.md").read_text()
        assert TOTALS in plan
        assert f"at {place}" in plan
        (repo.folder / "plan.md").unlink()

    github = yaml.safe_load((repo.folder / ".github/workflows/clusters.yaml").read_text())
    steps = [step["run"] for step in github["jobs"]["check"]["steps"] if "run" in step]
    run(steps, kustomize_binary(), github["env"] | {"GITHUB_BASE_REF": "main", "NUMBER": "7"})
    assert json.loads((repo.folder / "lint.sarif").read_text())["runs"][0]["results"] == []
    assert (tmp_path / "gh.args").read_text().startswith("pr comment 7 --body-file plan.md")

    gitlab = yaml.safe_load((repo.folder / ".gitlab-ci.yml").read_text())
    test, plan = gitlab["test"], gitlab["plan"]
    scripts = [*gitlab["default"]["before_script"], *test["script"], *plan["script"], *plan["after_script"]]
    base = {"CI_MERGE_REQUEST_DIFF_BASE_SHA": repo.git("rev-parse", "HEAD~").strip(), "CI_MERGE_REQUEST_IID": "7"}
    run(scripts, kubernetes_bin() / "kubectl", gitlab["variables"] | base)
    assert len(ElementTree.parse(repo.folder / test["artifacts"]["reports"]["junit"]).findall(".//testcase")) == 5
    assert (tmp_path / "curl.args").read_text().endswith("/merge_requests/7/notes\n")

    program = "import topologist as t; print(t.__file__, *t.render(t.load(kustomize=['class', 'clusters/prod'])))"
    env = {"PATH": str(kubernetes_bin())}
    output = subprocess.check_output([python / "python", "-c", program], cwd=repo.folder, env=env, text=True)
    file, *clusters = output.split()
    assert Path(file).with_name("py.typed") in (tmp_path / "venv").glob("lib/*/site-packages/topologist/*")
    assert [each.partition("/")[2] for each in clusters] == ["prod-eu", "prod-us"]
