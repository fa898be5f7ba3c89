"""Which input an edit is traced to, among several that changed."""

import pytest

from reconciler.core.history.disruptions import disruptions
from reconciler.core.history.inputs import State, suspects
from tests.support.core import add, blueprint_of
from tests.support.edits import REMOVED
from tests.support.previews import CLASS, DEMO, changed
from tests.support.simulated import KUBEADM, PLANE, Running

GENERAL = "/spec/topology/workers/machineDeployments/0"
IN_TOPOLOGY = "Topology spec.topology.workers.machineDeployments.general"
WORKER_TEMPLATE = "ExampleMachineTemplate/worker"
IMAGE = [{"name": "image", "value": "noble"}]
REGION = {"/spec/topology/variables/-": {"name": "region", "value": "north"}}


def patch(enabled_if=None, **value):
    selector = {
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2",
        "kind": "ExampleMachineTemplate",
        "matchResources": {"machineDeploymentClass": {"names": ["*"]}},
    }
    definition = {"selector": selector, "jsonPatches": [add("/spec/template/spec/settings", **value)]}
    extra = {"name": "extra", "definitions": [definition], **({"enabledIf": enabled_if} if enabled_if else {})}
    return {CLASS: {"/spec/patches/-": extra}}


def traced(built_with, edits):
    running = Running(built_with)
    after = changed(running.given | {DEMO: running.cluster}, edits)
    old, now = (
        State(objects[DEMO], blueprint_of([obj for key, obj in objects.items() if key != DEMO]))
        for objects in (running.given | {DEMO: running.cluster}, after)
    )
    plan = running.simulate(edits).replay.plans[0]
    found = [one for each in disruptions(now.cluster, plan, running.reader) for one in suspects(each, plan, now, old)]
    assert all(each.proven for each in found)
    return {f"{one.type} {one.name}" for each in found for one in each.inputs}


@pytest.mark.parametrize(
    ("built_with", "edits", "expected"),
    [
        pytest.param({}, {DEMO: {f"{GENERAL}/replicas": 5}}, set(), id="scaling up is no change to record"),
        pytest.param({}, {DEMO: {f"{GENERAL}/replicas": 1}}, {f"{IN_TOPOLOGY}.replicas"}, id="scaling down"),
        pytest.param({}, {DEMO: {f"{GENERAL}/failureDomain": "a"}}, {f"{IN_TOPOLOGY}.failureDomain"}, id="a field"),
        pytest.param(
            {DEMO: {f"{GENERAL}/failureDomain": "a"}},
            {DEMO: {f"{GENERAL}/failureDomain": REMOVED}},
            {f"{IN_TOPOLOGY}.failureDomain"},
            id="a field that is removed",
        ),
        pytest.param(
            {},
            {DEMO: {f"{GENERAL}/variables": {"overrides": IMAGE}, **REGION}},
            {"Variable image"},
            id="an override, and not a variable that reaches no machine",
        ),
        pytest.param(
            {},
            {WORKER_TEMPLATE: {"/spec/template/spec/size": "small"}, CLASS: {"/spec/patches/0/description": "x"}},
            {"Template ExampleMachineTemplate worker"},
            id="a template, and not a patch of another field",
        ),
        pytest.param(
            {},
            {PLANE: {f"{KUBEADM}/files": [{"path": "/b"}]}},
            {"Template KubeadmControlPlaneTemplate example"},
            id="the control plane's template",
        ),
        pytest.param({}, patch(value={"a": "b"}), {"Patch extra"}, id="a new patch"),
        pytest.param(
            patch(value={"a": "b"}), {CLASS: {"/spec/patches/3": REMOVED}}, {"Patch extra"}, id="a removed one"
        ),
        pytest.param(
            patch("{{ not .region }}", value={"a": "b"}),
            {DEMO: REGION},
            {"Variable region"},
            id="a variable that disables a patch",
        ),
        pytest.param(
            patch(template="a: '{{ .builtin.cluster.metadata.labels.tier }}'"),
            {DEMO: {"/metadata/labels/tier": "gold", "/metadata/labels/other": "x"}},
            {"Topology metadata.labels.tier"},
            id="a label that a patch reads",
        ),
    ],
)
def test_tracing(built_with, edits, expected):
    assert traced(built_with, edits) == expected
