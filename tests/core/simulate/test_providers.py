"""The rules for providers' kinds, built in and declared."""

import pytest

from reconciler.core.plan.impact.providers import verdict
from tests.support.simulated import INFRASTRUCTURE, PLANE, Running

PLANES, CLUSTERS = "controlplane.cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"
SETTING = {PLANE: {"/spec/template/spec/settings/cni": "cilium"}}
REGION = {INFRASTRUCTURE: {"/spec/template/spec/region": "south"}}


@pytest.mark.parametrize(
    ("group", "kind", "path", "expected"),
    [
        (PLANES, "RKE2ControlPlane", "spec.agentConfig.nodeLabels", "Replaces"),
        (PLANES, "RKE2ControlPlane", "spec.agentConfig.format", "MayReplace"),
        (PLANES, "RKE2ControlPlane", "spec.registrationMethod", "InPlace"),
        (PLANES, "RKE2ControlPlane", "spec.newField", "MayReplace"),
        (PLANES, "KThreesControlPlane", "spec.kthreesConfigSpec.files", "Replaces"),
        (PLANES, "AWSManagedControlPlane", "spec.logging.audit", "InPlace"),
        (CLUSTERS, "AWSCluster", "spec.additionalTags.team", "MayReplacePools"),
        (CLUSTERS, "AWSCluster", "spec.bastion.enabled", "InPlace"),
        (CLUSTERS, "AzureCluster", "spec.additionalTags.team", "MayReplacePools"),
        (CLUSTERS, "VSphereCluster", "spec.thumbprint", "InPlace"),
    ],
)
def test_built_in_rules(group, kind, path, expected):
    assert verdict(group, kind, tuple(path.split(".")), ())[0] == expected


def plane_rule(**spec):
    return {"group": PLANES, "kind": "ExampleControlPlane", **spec}


@pytest.mark.parametrize(
    ("rules", "counts"),
    [
        ([], {"may_be_replaced": 3}),
        ([plane_rule(default="InPlace")], {}),
        ([plane_rule(default="InPlace", replaces=["spec.settings"])], {"replaced": 3}),
        ([plane_rule(replaces=["spec.settings"], inPlace=["spec.settings.cni"])], {}),
        ([plane_rule(inPlace=["spec.settings.c"])], {"may_be_replaced": 3}),
        ([plane_rule(inPlace=["spec.settings.cni"]), plane_rule(replaces=["spec.settings"])], {"replaced": 3}),
        ([plane_rule(default="InPlace") | {"group": "other.example.com"}], {"may_be_replaced": 3}),
        (None, {"may_be_replaced": 3}),
    ],
)
def test_a_declared_rule_decides_for_its_kind(rules, counts):
    assert Running(plane="ExampleControlPlane", rules=rules).counts(SETTING) == counts


def test_a_default_does_not_override_the_contract():
    running = Running(plane="ExampleControlPlane", rules=[plane_rule(default="InPlace")])
    assert running.counts({"ExampleMachineTemplate/control-plane": {"/spec/template/spec/size": "huge"}}) == {
        "replaced": 3
    }


def test_an_infrastructure_cluster_may_replace_its_pools():
    assert Running(pools=["spot"]).counts(REGION) == {"may_be_replaced": 2}
    rule = {"group": CLUSTERS, "kind": "ExampleCluster", "inPlace": ["spec.region"]}
    assert Running(pools=["spot"], rules=[rule]).counts(REGION) == {}


def test_a_pool_outside_the_topology_counts_too():
    running = Running()
    metadata = {"name": "own", "namespace": "team"}
    spec = {"clusterName": "demo", "replicas": 5}
    running.reader.add(
        {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachinePool", "metadata": metadata, "spec": spec}
    )
    assert running.counts(REGION) == {"may_be_replaced": 5}
