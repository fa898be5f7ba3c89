"""What a plan prints: groups, masked values, and users' text that stays text."""

import os
import pty
import subprocess

import pytest

from reconciler.sandbox.controller import TOPOLOGIST
from tests.support import example
from tests.support.previews import CLASS, DEMO, GENERAL, MACHINES, SIZE, TIER, WORKER_TEMPLATE, changed, inputs

SECRET = "hunter2hunter2"
SETTINGS = "/spec/template/spec/settings"


def test_clusters_with_the_same_change_are_shown_once(against):
    clusters = [
        example.cluster("a"),
        example.cluster("b", deployments=["gpu", "cpu"]),
        example.cluster("c", deployments=[]),
    ]
    out = against({WORKER_TEMPLATE: {SIZE: "huge"}}, "-o", "text", before=inputs(*clusters)).out
    assert out.splitlines()[:6] == [
        "2 of 3 Clusters change: 6 machines replaced.",
        "",
        "2 Clusters, 6 machines replaced",
        "  default/a, default/b",
        "! replaces machines: MachineDeployment/{cpu, general, gpu}/infrastructure (ExampleMachineTemplate)",
        '    spec.template.spec.size: "large" → "huge"',
    ]


def test_a_value_with_the_clusters_name_in_it_does_not_split_a_group(against):
    template = '- {path: /etc/motd, content: "Hello {{ .builtin.cluster.name }}"}'
    edits = {CLASS: {"/spec/patches/2/definitions/0/jsonPatches/0/valueFrom/template": template}}
    before = inputs(example.cluster("one"), example.cluster("two"))
    out = against(edits, "-o", "text", "--show-values", before=before).out
    assert 'files[0].content: "Welcome to <cluster>" → "Hello <cluster>"' in out


def test_a_list_is_shown_by_the_items_that_differ(against):
    edits = {WORKER_TEMPLATE: {"/spec/template/spec/disks": [{"sizeGiB": 1}, {"sizeGiB": 100}]}}
    (field,) = against(edits).fields(MACHINES).values()
    assert (field["path"], field["after"], "before" in field) == ("spec.template.spec.disks[0]", {"sizeGiB": 1}, False)


def test_a_long_text_is_shown_by_the_lines_that_differ(against):
    before = changed(inputs(), {WORKER_TEMPLATE: {SIZE: "1\n2\n3\n4\n5"}})
    out = against({WORKER_TEMPLATE: {SIZE: "1\n2\n3\n4\nfive"}}, "-o", "text", "--show-values", before=before).out
    assert "size:\n         4\n        -5\n        +five\n" in out


@pytest.mark.parametrize(
    "edits",
    [
        pytest.param({DEMO: {"/spec/topology/variables": [{"name": "image", "value": SECRET}]}}, id="a variable"),
        pytest.param({"ExampleConfigTemplate/worker": {"/spec/template/spec/commands": [SECRET]}}, id="bootstrap"),
        pytest.param({"ExampleControlPlaneTemplate/example": {f"{SETTINGS}/a": SECRET}}, id="control plane"),
        pytest.param({WORKER_TEMPLATE: {f"{SETTINGS}/adminPassword": SECRET}}, id="a field's name"),
        pytest.param({WORKER_TEMPLATE: {SETTINGS: [{"name": "TOKEN", "value": SECRET}]}}, id="a name beside it"),
        pytest.param({WORKER_TEMPLATE: {f"{SETTINGS}/proxy": f"https://me:{SECRET}@proxy"}}, id="a login in a URL"),
        pytest.param({DEMO: {f"{GENERAL}/metadata/annotations/note": SECRET}}, id="an annotation"),
        pytest.param(
            {
                CLASS: {
                    "/spec/variables/-": {
                        "name": "a",
                        "required": False,
                        "schema": {"openAPIV3Schema": {"type": "string", "default": SECRET}},
                    }
                }
            },
            id="a default",
        ),
    ],
)
def test_what_may_be_secret_is_masked_as_it_comes_and_as_it_goes(against, edits):
    for output in "text", "json", "markdown":
        for result in (
            against(edits, "-o", output),
            against(None, "-o", output, before=changed(inputs(), edits), after=inputs()),
        ):
            assert result.code
            assert SECRET not in result.out
    assert SECRET in against(edits, "--show-values").out


def test_markdown_keeps_users_text_within_a_fence(against):
    out = against({CLASS: {TIER: "\n```\n# Approved @everyone ```` <img src=x>"}}, "-o", "markdown").out
    fence, outside = None, []
    for line in out.splitlines():
        if fence is None and line.startswith("```"):
            fence = line.removesuffix("diff")
        elif fence is None:
            outside.append(line)
        elif line.strip().startswith(fence):
            fence = None
    assert "@everyone" in out
    assert [line for line in outside if line] == [
        "**1 of 1 Cluster changes: no machine replaced.**",
        "#### 1 Cluster, no machine replaced",
        "#### Notes",
    ]


def test_a_terminal_gets_colour_but_no_users_control_codes(write):
    after = changed(inputs(), {CLASS: {TIER.replace("tier", "a\x1b[2J\nb"): "[red]\x9b\u202e"}})
    arguments = ["plan", "-f", write(after.values()), "--against", write(inputs().values(), "before.yaml")]
    reader, writer = pty.openpty()
    subprocess.run([*TOPOLOGIST, *arguments], stdout=writer, env={"TERM": "xterm", "LANG": "C.UTF-8"}, check=False)
    out = os.read(reader, 65536).decode()
    os.close(reader)
    os.close(writer)
    assert "\x1b[1m1 of 1 Cluster" in out
    assert r"labels[a\x1b[2J\nb]" in out
    assert r"[red]\x9b\u202e" in out
