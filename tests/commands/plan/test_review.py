"""A large plan as a reviewer reads it: totals, grouped failures, unmasked variables, diffs and a comment's size."""

import re
from dataclasses import replace

import pytest

from api import keys
from api.objects import Ref
from reconciler.commands.plan.as_markdown import as_markdown
from reconciler.commands.plan.report import Action, ClusterReport, Effect, Field, Report
from reconciler.core.roles import CONTROL_PLANE
from tests.support import example
from tests.support.previews import CLASS, DEMO, SIZE, WORKER_TEMPLATE, changed, inputs

SECRET = "hunter2hunter2"
CONFIG, SPEC = "ExampleConfigTemplate/worker", "/spec/template/spec"
GREETING = "/spec/patches/2/definitions/0/jsonPatches/0/valueFrom/template"
SAFE = {CLASS: {"/spec/variables/0/schema/openAPIV3Schema/x-metadata/annotations": {keys.SAFE_TO_SHOW: "true"}}}
NOBLE = {DEMO: {"/spec/topology/variables": [{"name": "image", "value": "noble"}]}}


def test_group_by_totals_each_value_and_names_its_clusters(against):
    clusters = [example.cluster(f"dev-{index}", labels={"stage": "dev"}) for index in range(9)]
    before = inputs(
        *clusters, example.cluster("shop", labels={"stage": "prod"}), example.cluster("lab", deployments=[])
    )
    edits = {WORKER_TEMPLATE: {SIZE: "huge"}}
    out = against(edits, "--group-by", "stage", "-o", "markdown", before=before).out
    assert (
        "  stage=dev   9 of 9 Clusters change: 18 machines replaced.\n"
        "  stage=prod  1 of 1 Cluster changes: 2 machines replaced.\n"
        "  no stage    No Cluster changes (1 checked).\n"
    ) in out
    assert "  stage=prod (1): default/shop\n" in out
    assert "default/dev-8" in out.partition("<details><summary><b>All 10 Clusters by name")[2]

    after = {key: obj for key, obj in before.items() if key != "Cluster/shop"}
    groups = against(None, "--group-by", "stage", before=before, after=after).json["groups"]
    assert {each["value"]: each["summary"]["machines"]["deleted"] for each in groups} == {"dev": 0, "prod": 5, None: 0}


def test_equal_failures_are_shown_once_with_their_places(against):
    values = {"a": {"region": "south"}, "b": {"image": "x", "region": "south"}, "c": {"image": "long-name"}}
    before = inputs(*(example.cluster(name, variables=each) for name, each in values.items()))
    schema = "/spec/variables/{}/schema/openAPIV3Schema"
    edits = {CLASS: {f"{schema.format(1)}/enum": ["north"], f"{schema.format(0)}/pattern": "^(x|ubuntu.*)$"}}
    lines = against(edits, "-o", "text", before=before).out.partition("Would fail\n")[2].splitlines()
    assert (lines[0], lines[3]) == ("  default/a, default/b", "  default/c")
    assert lines[1].startswith("    Cluster <cluster>: spec.topology.variables[*].value: variable region: must be")
    assert re.fullmatch(r"    at \S+after.yaml:\d+, \S+after.yaml:\d+", lines[2])


def test_unmask_shows_one_variable_and_nothing_around_it(against, command, write):
    files = (
        '[{path: "{{ .image }}", content: "%s {{ .image }}"}]' % SECRET,  # noqa: UP031 (braces)
        '[{path: "{{ .image }}", content: "{{ .region }}"}]',
    )
    edits = {
        DEMO: {"/spec/topology/variables": [{"name": "image", "value": "noble"}, {"name": "region", "value": "south"}]}
    }
    for template, path_is_shown in zip(files, (True, False), strict=True):
        before = changed(inputs(), {CLASS: {GREETING: template}})
        out = against(edits, "--unmask", "image", "-o", "text", before=before).out
        for field in "spec.topology.variables.image", "spec.template.spec.image":
            assert f'{field}: "ubuntu-22.04" → "noble"' in out
        assert ('files[0].path: "ubuntu-22.04" → "noble"' in out) == path_is_shown
        assert SECRET not in out
        assert "south" not in out

    arguments = "explain", "demo", "general/infrastructure", "image", "-f", write(changed(inputs(), NOBLE).values())
    assert "noble" not in command(*arguments).out
    assert "(masked)" not in command(*arguments, "--unmask", "image").out


@pytest.mark.parametrize(("before", "after", "is_shown"), [(SAFE, SAFE, True), ({}, SAFE, False), (SAFE, {}, False)])
def test_a_variable_is_safe_to_show_if_the_class_says_so_on_both_sides(against, before, after, is_shown):
    assert ("noble" in against(NOBLE, before=changed(inputs(), before), after=changed(inputs(), after)).out) == is_shown


def test_lists_and_texts_are_diffs_that_markdown_colours(against):
    before = changed(inputs(), {CONFIG: {f"{SPEC}/commands": ["a", "b", "c"], f"{SPEC}/script": "1\n2\n3"}})
    added = [{"path": "/x", "content": "one\ntwo\n"}]
    edits = {CONFIG: {f"{SPEC}/commands": ["a", "B", "c", "d"], f"{SPEC}/script": "1\n2\n4", f"{SPEC}/more": added}}
    out = against(edits, "--show-values", "-o", "markdown", before=before).out
    assert [re.sub(r"^(.) {8}", r"\1", line) for line in out.splitlines() if re.match(r"[-+] {8}", line)] == [
        *('-[1] "b"', '+[1] "B"', '+[3] "d"'),
        *("-3", "+4"),
        *("+[0] path: /x", "+    content: |", "+      one", "+      two"),
    ]


@pytest.mark.parametrize(
    ("count", "value"), [(900, "é"), (1, "`\n" * 30_000), (3, "`" * 70_000)], ids=["many", "tall", "wide"]
)
def test_markdown_fits_a_comment_and_keeps_what_matters_most(count, value):
    def cluster(index, action=Action.IN_PLACE):
        effect = Effect(CONTROL_PLANE, "Plane", action, (Field(("spec", "a"), "", f"{value}{index}", "a cause"),))
        return ClusterReport(Ref(keys.GROUP, "Cluster", "a", f"c{index}"), (effect,), labels={"stage": f"s{index}"})

    failing = [replace(cluster(f"f{index}"), effects=(), fails=f"fault{index}") for index in range(count)]
    clusters = [*map(cluster, range(count)), *failing, cluster("grave", Action.DELETES)]
    out = as_markdown(Report(clusters, notes=["the last note"], group_by="stage"))

    assert len(out.encode()) <= 60_000
    for words in "a/cgrave", "fault0", "the last note", "#### Totals":
        assert words in out
    assert "have the rest" in out or "…" in out
    outside = re.sub(r"(?ms)^(`{3,})diff$.*?^\1$", "", out)
    assert "`" not in outside
    assert outside.count("<details>") == outside.count("</details>")
    assert ("more groups of changes did not fit" in outside) == (count == 900)
