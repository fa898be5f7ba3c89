"""`explain` from files."""

import re

import pytest

from api.errors import UserError
from tests.support import example
from tests.support.previews import CLASS, DEMO, GENERAL, MACHINES, WORKER, WORKER_TEMPLATE, changed, inputs


@pytest.fixture
def explain(command, write):
    def run(*arguments, edits=None):
        return command("explain", *arguments, "-f", write(changed(inputs(), edits or {}).values())).out

    return run


def patch(name, kind, *operations):
    definition = example.cluster_class()["spec"]["patches"][0]["definitions"][0]
    selector = {**definition["selector"], "kind": kind}
    if "ControlPlane" in kind:
        selector["apiVersion"] = "controlplane.cluster.x-k8s.io/v1beta2"
    return {"name": name, "definitions": [{"selector": selector, "jsonPatches": list(operations)}]}


def steps(out):
    return re.findall(r"^  \d\. (.*)", out, re.MULTILINE)


def test_the_tree_has_each_part_under_its_holder(explain):
    assert [line[:29].rstrip() for line in explain("demo").splitlines()[2:]] == [
        "├─ InfrastructureCluster",
        "├─ ControlPlane",
        "│  ├─ infrastructure",
        "│  └─ healthCheck",
        "└─ MachineDeployment/general",
        "   ├─ bootstrap",
        "   ├─ infrastructure",
        "   └─ healthCheck",
    ]


def test_a_label_shows_what_it_overrode(explain):
    out = explain("demo", "general", "metadata.labels.tier", edits={DEMO: {f"{GENERAL}/metadata/labels/tier": "gold"}})
    assert steps(out) == ['class example sets "standard" (overridden)', 'the Cluster\'s topology sets "gold"']
    assert re.search(r"after.yaml:\d+, spec.topology.workers.machineDeployments\[0\].metadata.labels.tier", out)


def test_a_patch_shows_its_variable_and_where_that_came_from(explain):
    edits = {
        WORKER_TEMPLATE: {"/spec/template/spec/image": "plain"},
        DEMO: {
            "/spec/topology/variables": [{"name": "image", "value": "jammy"}],
            f"{GENERAL}/variables/overrides": [{"name": "image", "value": "noble"}],
        },
    }
    out = explain("demo", MACHINES, "image", "--show-values", edits=edits)
    assert steps(out) == [
        'template ExampleMachineTemplate worker sets "plain" (overridden)',
        'patch image (index 0) of class example sets "noble"',
    ]
    assert f'variable image: "noble" from the override for {WORKER}' in out
    assert 'overriding "jammy" from the Cluster\'s variables' in out
    assert 'overriding "ubuntu-22.04" from the class\'s default' in out
    assert not re.search(
        "noble|jammy", explain("demo", MACHINES, "image", edits=edits) + explain("demo", MACHINES, edits=edits)
    )


def test_an_item_is_followed_through_an_insertion(explain):
    insert = {"op": "add", "path": "/spec/template/spec/disks/0", "value": {"sizeGiB": 5}}
    edits = {CLASS: {"/spec/patches/-": patch("disk", "ExampleMachineTemplate", insert)}}
    assert steps(explain("demo", MACHINES, "disks[0].sizeGiB", edits=edits)) == [
        "patch disk (index 3) of class example sets 5"
    ]
    assert steps(explain("demo", MACHINES, "disks[1].sizeGiB", edits=edits)) == [
        "template ExampleMachineTemplate worker sets 100"
    ]


def test_a_removed_field_can_be_asked_about(explain):
    edits = {
        CLASS: {
            "/spec/patches/-": patch(
                "bare", "ExampleMachineTemplate", {"op": "remove", "path": "/spec/template/spec/size"}
            )
        }
    }
    assert (
        steps(explain("demo", MACHINES, "size", edits=edits))[-1] == "patch bare (index 3) of class example removes it"
    )


def test_a_protected_field_is_the_topologys_whatever_a_patch_says(explain):
    operation = {"op": "add", "path": "/spec/template/spec/replicas", "value": 9}
    edits = {CLASS: {"/spec/patches/-": patch("nine", "ExampleControlPlaneTemplate", operation)}}
    assert steps(explain("demo", "controlplane", "spec.replicas", edits=edits))[-2:] == [
        "patch nine (index 3) of class example sets 9 (overridden)",
        "the Cluster's topology sets 3",
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["other"], "no Cluster other with a topology; they have default/demo"),
        (["demo", "gpu"], "has no role 'gpu'; choose from InfrastructureCluster, ControlPlane"),
        (["demo", "infrastructure"], "several roles"),
        (["demo", "general", "colour"], "has no field or label 'colour'"),
    ],
)
def test_a_wrong_name_is_refused_with_the_choices(explain, arguments, cause):
    with pytest.raises(UserError, match=cause):
        explain(*arguments)
