"""What Cluster API's CRDs refuse at each version, beyond what the models do."""

import pytest

from api.base import parse
from api.clusterclass import ClusterClass
from api.conversion import V1BETA1, source_path
from api.objects import format_path
from reconciler.core.validation.fields import check_limits, check_own_metadata
from tests.support import example
from tests.support.edits import REMOVED, edited

SCHEMA, RULES = "/spec/variables/0/schema/openAPIV3Schema", "x-kubernetes-validations"
REF = {"ref": {"apiVersion": "example.com/v1", "kind": "ATemplate", "name": "a"}}
OLD_CLASS = {
    "apiVersion": V1BETA1,
    "kind": "ClusterClass",
    "metadata": {"name": "a"},
    "spec": {
        "infrastructure": REF,
        "controlPlane": REF,
        "workers": {"machineDeployments": [{"class": "a", "template": {"bootstrap": REF, "infrastructure": REF}}]},
        "variables": [{"name": "a", "required": False, "schema": {"openAPIV3Schema": {"type": "string"}}}],
    },
}
OLD_CLUSTER = {**OLD_CLASS, "kind": "Cluster", "spec": {"topology": {"class": "a", "version": "v1.33.0"}}}


def refused(obj):
    return {format_path(source_path(obj, each.path)) for each in check_limits(obj)}


@pytest.mark.parametrize("cls", [example.cluster_class(), OLD_CLASS], ids=["v1beta2", "v1beta1"])
@pytest.mark.parametrize(
    ("keyword", "value", "below"),
    [
        ("description", "", ""),
        ("description", "a" * 4097, ""),
        ("pattern", "a" * 513, ""),
        ("format", "a" * 33, ""),
        ("enum", list(range(101)), ""),
        ("required", [""], "[0]"),
        (RULES, [{"rule": "true"}] * 2, "[1]"),
        (RULES, [{"rule": "true", "message": "a" * 513}], "[0].message"),
        (RULES, [{"rule": "true", "reason": "Because"}], "[0].reason"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_first_level_of_a_variable_s_schema_is_limited(cls, keyword, value, below):
    expected = f"spec.variables[0].schema.openAPIV3Schema.{keyword}{below}"
    assert refused(edited(cls, {f"{SCHEMA}/{keyword}": value})) == {expected}


def test_those_limits_neither_reach_deeper_nor_stop_a_stored_class():
    deep = {"type": "array", "items": {"type": "string", "description": ""}}
    assert not refused(edited(example.cluster_class(), {SCHEMA: deep}))
    assert parse(ClusterClass, edited(example.cluster_class(), {f"{SCHEMA}/description": ""}))


@pytest.mark.parametrize(
    ("obj", "path", "value", "field"),
    [
        (OLD_CLASS, "/spec/variables/0/required", REMOVED, "spec.variables[0].required"),
        (OLD_CLASS, "/spec/kubernetesVersions", [], "spec.kubernetesVersions"),
        (OLD_CLASS, "/spec/controlPlane/namingStrategy", {"template": ""}, "spec.controlPlane.namingStrategy.template"),
        (
            OLD_CLASS,
            "/spec/workers/machineDeployments/0/template",
            REMOVED,
            "spec.workers.machineDeployments[0].template",
        ),
        (OLD_CLASS, "/spec/patches", [], None),
        (OLD_CLASS, f"{SCHEMA}/required", [], None),
        (OLD_CLUSTER, "/spec/topology/classNamespace", "", "spec.topology.classNamespace"),
        (OLD_CLUSTER, "/spec/topology/rolloutAfter", "tomorrow", "spec.topology.rolloutAfter"),
        (OLD_CLUSTER, "/spec/topology/controlPlane", {"taints": []}, "spec.topology.controlPlane.taints"),
        (OLD_CLUSTER, "/spec/clusterNetwork", {"pods": {}}, "spec.clusterNetwork.pods.cidrBlocks"),
        (OLD_CLUSTER, "/spec/topology/controlPlane", {"metadata": {}, "nodeDrainTimeout": "1m"}, None),
        (OLD_CLUSTER, "/spec/controlPlaneEndpoint", {"host": "", "port": 0}, None),
    ],
)
def test_v1beta1_has_limits_of_its_own(obj, path, value, field):
    assert refused(edited(obj, {path: value})) == ({field} if field else set())


@pytest.mark.parametrize(
    ("field", "value", "below"),
    [
        ("namespace", "a.b", ""),
        ("labels", {"a": True}, ".a"),
        ("finalizers", ["a b"], "[0]"),
        ("ownerReferences", [{"apiVersion": "v1", "kind": "A", "name": "a"}], "[0].uid"),
    ],
)
def test_metadata(field, value, below):
    [finding] = check_own_metadata(edited(OLD_CLUSTER, {f"/metadata/{field}": value}))
    assert format_path(finding.path) == f"metadata.{field}{below}"
