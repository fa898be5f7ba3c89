"""Whose fields are drift, from managedFields alone."""

import pytest

from api import keys
from api.objects import format_path
from reconciler.core.plan import drift
from reconciler.core.roles import Role
from tests.support import example

WORKER = Role("MachineDeployment", "general")
FIXED, SCALED = example.cluster(), example.cluster(deployments=[{"name": "general"}])
ITEM = 'k:{"name":"v"}'
OURS = {"f:spec": {"f:size": {}, "f:args": {ITEM: {".": {}, "f:name": {}}}, "f:tags": {"f:a": {}}}}
ZONE, REPLICAS = {"f:spec": {"f:zone": {}}}, {"f:spec": {"f:replicas": {}}}
FINALIZER = {"f:metadata": {"f:finalizers": {".": {}, 'v:"x"': {}}}}
RANGE = {keys.AUTOSCALER_MIN: "1", keys.AUTOSCALER_MAX: "9"}


def stored(manager, fields, *, reports=False, annotations=None):
    entries = [
        {"manager": keys.FIELD_MANAGER, "operation": "Apply", "fieldsV1": OURS},
        {"manager": manager, "operation": "Update", "fieldsV1": fields},
        *([{"manager": manager, "subresource": "status", "fieldsV1": {"f:status": {}}}] if reports else []),
    ]
    spec = {"size": 1, "zone": "b", "replicas": 3, "args": [{"name": "v", "value": "9"}], "tags": {"a": "1"}}
    metadata = {"managedFields": entries, "finalizers": ["x"], "annotations": annotations or {}}
    return {"metadata": metadata, "spec": spec | {"ref": {"name": "atomic"}}}


@pytest.mark.parametrize(
    ("cluster", "obj", "fields"),
    [
        pytest.param(FIXED, stored("kubectl-edit", ZONE), ["spec.zone"], id="a hand edit"),
        pytest.param(FIXED, stored("kustomize-controller", ZONE), ["spec.zone"], id="a GitOps tool"),
        pytest.param(FIXED, stored("manager", ZONE), [], id="a released controller"),
        pytest.param(FIXED, stored("cluster-api-provider-aws-controller", ZONE), [], id="a provider by name"),
        pytest.param(FIXED, stored("acme", ZONE, reports=True), [], id="a provider by the status"),
        pytest.param(FIXED, stored("kubectl-patch", ZONE, reports=True), ["spec.zone"], id="kubectl is no provider"),
        pytest.param(FIXED, stored("acme", FINALIZER), [], id="a program's finalizer"),
        pytest.param(FIXED, stored("kubectl-edit", FINALIZER), ["metadata.finalizers[0]"], id="a person's finalizer"),
        pytest.param(SCALED, stored("cluster-autoscaler", REPLICAS), [], id="the autoscaler"),
        pytest.param(SCALED, stored("kubectl", REPLICAS, annotations=RANGE), [], id="scaling an autoscaled worker"),
        pytest.param(SCALED, stored("kubectl", REPLICAS), ["spec.replicas"], id="scaling with no autoscaler"),
        pytest.param(FIXED, stored("cluster-autoscaler", REPLICAS), ["spec.replicas"], id="against the topology"),
        pytest.param(FIXED, stored("x", {"f:spec": {"f:tags": {}}}), [], id="a map whose keys are another's"),
        pytest.param(FIXED, stored("x", {"f:spec": {"f:ref": {}}}), ["spec.ref"], id="an atomic map"),
        pytest.param(
            FIXED, stored("x", {"f:spec": {"f:args": {ITEM: {"f:value": {}}}}}), ["spec.args[0].value"], id="in an item"
        ),
        pytest.param(FIXED, stored("x", {"f:spec": {"f:old": {}}}), ["spec.old"], id="a name of another apiVersion"),
    ],
)
def test_what_is_drift(cluster, obj, fields):
    assert [format_path(claim.path) for claim in drift.drift_of(cluster, WORKER, obj)] == fields


def test_only_a_desired_field_with_another_value_was_overwritten():
    obj = stored("x", {"f:spec": {"f:zone": {}, "f:replicas": {}, "f:ref": {}, "f:args": {ITEM: {"f:value": {}}}}})
    desired = {"spec": {"replicas": 3, "zone": "a", "args": [{"name": "new"}, {"name": "v", "value": "2"}]}}
    assert [claim.path for claim in drift.overwritten(obj, desired)] == [("spec", "zone"), ("spec", "args", 0, "value")]
