"""Each row edits the example Cluster or class, and names the one rule that then objects, or None."""

import pytest

from api import keys
from api.base import parse
from api.cluster import Cluster
from api.clusterclass import ClusterClass
from api.errors import UserError
from api.objects import format_path
from reconciler.core.gates import Gates
from reconciler.core.questions import Answerer, resolve
from reconciler.core.validation import cluster_updates as updates
from reconciler.core.validation.class_updates import check_compatible, check_deletion, check_users
from reconciler.core.validation.classes import check_class
from reconciler.core.validation.clusters import check_cluster
from reconciler.core.validation.fields import check_limits, unknown_fields
from tests.support import example
from tests.support.edits import REMOVED, edited

GATES = Gates(machine_taint_propagation=True, runtime_sdk=True)
VERSION, PLANE, WORKER = (
    f"/spec/topology/{part}" for part in ("version", "controlPlane", "workers/machineDeployments/0")
)
WORKER_CLASS, POOL_CLASS = "/spec/workers/machineDeployments/0", "/spec/workers/machinePools/0"
SELECTOR, OPERATION = "/spec/patches/0/definitions/0/selector", "/spec/patches/0/definitions/0/jsonPatches/0"
NAMES = f"{SELECTOR}/matchResources/machineDeploymentClass/names"
AUTOSCALED = {keys.AUTOSCALER_MIN: "1"}
NO_PLANE_MACHINES = {"/spec/controlPlane/machineInfrastructure": REMOVED, "/spec/patches": REMOVED}
NO_PLANE_CHECK = {"/spec/controlPlane/healthCheck": REMOVED}


def taint(key):
    return [{"key": key, "effect": "NoSchedule", "propagation": "Always"}]


def rolling(**update):
    return {"strategy": {"type": "RollingUpdate", "rollingUpdate": update}}


def a_cluster(changes):
    return edited(example.cluster(namespace="n", pools=["spot"]), changes)


def a_class(changes):
    return parse(ClusterClass, edited(example.cluster_class("n"), changes))


def rules(findings):
    return [finding.rule for finding in findings]


CLUSTERS = [
    ({}, {}, None),
    ({"/metadata/name": "a" * 64}, {}, "cluster-name"),
    ({"/spec": {"paused": True}}, {}, "cluster-empty"),
    ({"/spec/clusterNetwork/pods/cidrBlocks": ["10.0.0.1/8", "fd00::/128"]}, {}, None),
    *(
        ({"/spec/clusterNetwork/services/cidrBlocks": [block]}, {}, "cidr")
        for block in ("10.0.0.0", "10.0.0.0/33", "010.0.0.0/8", "10.0.0.0/255.0.0.0")
    ),
    ({VERSION: "v1.33.0-rc.1+build.05"}, {}, None),
    *(({VERSION: version}, {}, "version") for version in ("v1.33", "v1.033.0", "v1.33.0-01", "latest", "v1.33.0 ")),
    ({}, {"/spec/kubernetesVersions": ["v1.33.1"]}, "version-not-listed"),
    *(
        ({"/metadata/annotations": {keys.UPGRADE_CONCURRENCY: text}}, {}, rule)
        for text, rule in (("+2", None), ("0", "upgrade-concurrency"), ("two", "upgrade-concurrency"))
    ),
    ({f"{PLANE}/metadata/labels": {"a b": "c"}}, {}, "metadata"),
    ({f"{WORKER}/metadata/labels": {"a": "b c"}}, {}, "metadata"),
    ({f"{WORKER}/rollout": rolling(maxSurge=0, maxUnavailable="0%")}, {}, None),
    ({f"{WORKER}/rollout": rolling(maxSurge=0, maxUnavailable=0)}, {}, "rollout-strategy"),
    ({f"{WORKER}/rollout": rolling(maxSurge="1")}, {}, "rollout-strategy"),
    ({f"{WORKER}/taints": taint("node.kubernetes.io/out-of-service")}, {}, None),
    ({f"{WORKER}/taints": taint("node.kubernetes.io/not-ready")}, {}, "taint-key"),
    ({f"{PLANE}/taints": taint("node-role.kubernetes.io/master")}, {}, "taint-key"),
    ({f"{WORKER}/class": "pool"}, {}, "worker-class"),
    ({"/spec/topology/workers/machinePools/0/class": "worker"}, {}, "worker-class"),
    ({f"{PLANE}/healthCheck/checks/nodeStartupTimeoutSeconds": 0}, {}, None),
    ({f"{PLANE}/healthCheck/checks/nodeStartupTimeoutSeconds": 29}, {}, "health-check"),
    ({f"{PLANE}/healthCheck/checks/nodeStartupTimeoutSeconds": 30}, NO_PLANE_MACHINES | NO_PLANE_CHECK, "health-check"),
    ({f"{WORKER}/healthCheck/remediation/maxInFlight": "many"}, {}, "health-check"),
    ({f"{PLANE}/healthCheck/enabled": True}, {}, None),
    ({f"{PLANE}/healthCheck/enabled": True}, NO_PLANE_CHECK, "health-check"),
    ({f"{WORKER}/healthCheck/enabled": True}, {f"{WORKER_CLASS}/healthCheck": REMOVED}, "health-check"),
    ({f"{WORKER}/metadata/annotations": AUTOSCALED}, {}, "autoscaler-replicas"),
    ({f"{WORKER}/replicas": 0}, {f"{WORKER_CLASS}/metadata/annotations": AUTOSCALED}, "autoscaler-replicas"),
    ({f"{WORKER}/replicas": REMOVED}, {f"{WORKER_CLASS}/metadata/annotations": AUTOSCALED}, None),
    ({}, {f"{POOL_CLASS}/metadata/annotations": AUTOSCALED}, None),
]


@pytest.mark.parametrize(("changes", "class_changes", "rule"), CLUSTERS)
def test_cluster(changes, class_changes, rule):
    found = check_cluster(parse(Cluster, a_cluster(changes)), a_class(class_changes), GATES)
    assert rules(found) == ([rule] if rule else [])


CLASSES = [
    ({}, None),
    ({"/spec/controlPlane/templateRef/kind": "Template"}, "template-kind"),
    ({f"{POOL_CLASS}/bootstrap/templateRef/kind": "ExampleConfig"}, "template-kind"),
    ({f"{WORKER_CLASS}/rollout": rolling(maxUnavailable="x%")}, "rollout-strategy"),
    ({f"{WORKER_CLASS}/healthCheck/remediation/triggerIf/unhealthyLessThanOrEqualTo": "3"}, "health-check"),
    (NO_PLANE_MACHINES, "health-check"),
    ({f"{WORKER_CLASS}/naming/template": "{{ .machineDeployment.topologyName }}-{{ .random }}" + "x" * 70}, None),
    ({f"{POOL_CLASS}/naming/template": "{{ .machineDeployment.topologyName }}"}, "naming-template"),
    ({"/spec/infrastructure/naming/template": "{{ .cluster.name | lower }}"}, "naming-template"),
    ({"/spec/controlPlane/naming/template": "{{ .cluster.name }}_"}, "naming-template"),
    ({f"{POOL_CLASS}/taints": taint("node.cloudprovider.kubernetes.io/x")}, "taint-key"),
    ({f"{POOL_CLASS}/metadata/annotations": {"/": ""}}, "metadata"),
    ({"/spec/variables/0/deprecatedV1Beta1Metadata/labels": {"a": "b c"}}, "metadata"),
    ({"/spec/variables/0/schema/openAPIV3Schema/default": ""}, "variable-definition"),
    ({"/spec/patches/0/name": "inline"}, "patch-name"),
    ({"/spec/patches/0/name": "region"}, "patch-name"),
    ({"/spec/patches/0/enabledIf": "{{ if }}"}, "template-syntax"),
    ({"/spec/patches/0/definitions": REMOVED}, "patch-source"),
    ({"/spec/patches/0/definitions": []}, None),
    ({"/spec/patches/0/external/generatePatchesExtension": "a.b"}, "patch-source"),
    ({"/spec/patches/0": {"name": "a", "external": {"discoverVariablesExtension": "a.b"}}}, "patch-source"),
    ({"/spec/patches/0": {"name": "a", "external": {"validateTopologyExtension": "a.b"}}}, None),
    ({f"{OPERATION}/path": "/metadata/labels"}, "patch-path"),
    ({f"{OPERATION}/path": "/spec/a/0/b/-"}, None),
    ({f"{OPERATION}/path": "/spec/a/1"}, "patch-path"),
    ({f"{OPERATION}/path": "/spec/a/0", f"{OPERATION}/op": "remove"}, "patch-path"),
    ({f"{OPERATION}/value": False}, "patch-value"),
    ({f"{OPERATION}/valueFrom": REMOVED}, "patch-value"),
    ({f"{OPERATION}/valueFrom": REMOVED, f"{OPERATION}/op": "remove"}, None),
    ({f"{OPERATION}/valueFrom/template": "a"}, "patch-value"),
    ({f"{OPERATION}/valueFrom": {"template": "{{ now }}"}}, "template-syntax"),
    *(
        ({f"{OPERATION}/valueFrom/variable": name}, None)
        for name in ("image[3].x", "builtin.cluster.network", "builtin.machinePool.bootstrap.configRef.name")
    ),
    *(
        ({f"{OPERATION}/valueFrom/variable": name}, "patch-variable")
        for name in ("imag", "builtin", "builtin.cluster.metadata", "builtin.cluster.network.pods[0]")
    ),
    ({f"{SELECTOR}/matchResources": {"controlPlane": False}}, "patch-selector"),
    ({f"{SELECTOR}/matchResources/infrastructureCluster": True}, "patch-selector"),
    ({f"{SELECTOR}/matchResources/machinePoolClass/names": ["pool"]}, "patch-selector"),
    ({NAMES: ["wor*", "*ker", "worker"]}, None),
    ({NAMES: ["w*r", "absent"]}, "patch-selector"),
    ({NAMES: ["*", "gpu"]}, "patch-selector"),
    ({"/spec/kubernetesVersions": ["1.32", "v1.33.0+a.1", "v1.33.0+a.2"]}, None),
    *(
        ({"/spec/kubernetesVersions": ["v1.33.0", later]}, "version-list")
        for later in ("v1.33.0", "v1.35.0", "v2.0.0", "next")
    ),
]


@pytest.mark.parametrize(("changes", "rule"), CLASSES)
def test_class(changes, rule):
    assert rules(check_class(a_class(changes), GATES)) == ([rule] if rule else [])


def test_taints_and_external_patches_need_their_gates():
    external = {"name": "a", "external": {"generatePatchesExtension": "a.b"}}
    cls = a_class({"/spec/patches/0": external, "/spec/controlPlane/taints": taint("a")})
    assert [(each.rule, format_path(each.path), each.kind) for each in check_class(cls, Gates())] == [
        ("feature-gate", "spec.controlPlane.taints", "FieldValueForbidden"),
        ("feature-gate", "spec.patches[0].external", "FieldValueForbidden"),
    ]


NO_PATCHES = {"/spec/patches": REMOVED}
CLASS_EDITS = [
    ({"/spec/infrastructure/templateRef/apiVersion": "infrastructure.cluster.x-k8s.io/v2"}, {}, None),
    ({f"{WORKER_CLASS}/bootstrap/templateRef/kind": "OtherTemplate"}, {}, None),
    ({"/spec/infrastructure/templateRef/apiVersion": "example.com/v1beta2"}, {}, "class-incompatible"),
    ({"/spec/controlPlane/templateRef/kind": "OtherTemplate"}, {}, "class-incompatible"),
    ({f"{POOL_CLASS}/infrastructure/templateRef/kind": "OtherTemplate"}, {}, "class-incompatible"),
    (NO_PLANE_MACHINES | NO_PLANE_CHECK, {}, "class-incompatible"),
    ({"/spec/kubernetesVersions": ["v1.33.0"]}, {}, None),
    ({"/spec/kubernetesVersions": ["v1.33.1"]}, {}, "version-in-use"),
    ({f"{POOL_CLASS}/class": "other"}, {}, "worker-class-in-use"),
    ({f"{POOL_CLASS}/class": "other"}, {"/spec/topology/workers/machinePools": REMOVED}, None),
    (NO_PLANE_CHECK, {}, None),
    (NO_PLANE_CHECK, {f"{PLANE}/healthCheck/enabled": True}, "health-check-in-use"),
    ({f"{WORKER_CLASS}/healthCheck": REMOVED}, {f"{WORKER}/healthCheck/enabled": True}, "health-check-in-use"),
    (
        {f"{WORKER_CLASS}/healthCheck": REMOVED},
        {f"{WORKER}/healthCheck": {"enabled": True, "remediation": {"maxInFlight": 1}}},
        None,
    ),
    ({f"{WORKER_CLASS}/metadata/annotations": AUTOSCALED}, {}, "autoscaler-replicas"),
]


@pytest.mark.parametrize(("changes", "user_changes", "rule"), CLASS_EDITS)
def test_class_edit(changes, user_changes, rule):
    old, new = a_class({}), a_class(NO_PATCHES | changes)
    found = [*check_compatible(old, new), *check_users(old, new, [a_cluster(user_changes)])]
    assert rules(found) == ([rule] if rule else [])


def test_a_refused_deletion_names_three_users():
    [finding] = check_deletion([example.cluster(name, "n") for name in "edcba"])
    assert finding.message.endswith("Clusters n/a, n/b, n/c and 2 more")


def annotated(key, value=""):
    return {"/metadata/annotations": {key: value}}


REFERENCE = {"/spec/controlPlaneRef": {"apiGroup": "a", "kind": "B", "name": "c"}}
UNMANAGED = {**REFERENCE, "/spec/topology": REMOVED}
CLUSTER_EDITS = [
    (REFERENCE, {}, {}, "field-removed"),
    (REFERENCE, UNMANAGED, {}, "field-removed"),
    (UNMANAGED, REFERENCE, {}, "topology-added"),
    (UNMANAGED, REFERENCE | annotated(updates.SKIP_CLASS_CHECK), {}, None),
    ({}, {VERSION: "v1.34.9"}, {}, None),
    ({}, {VERSION: "v1.33.0-rc.1"}, {}, None),
    ({}, {VERSION: "v1.32.9"}, {}, "version-decreased"),
    ({}, {VERSION: "v1.32.9"} | annotated(updates.SKIP_VERSION_CHECK), {}, None),
    ({}, {VERSION: "v1.35.0-rc.1"}, {}, "version-skipped"),
    ({}, {VERSION: "v2.0.0"}, {}, "version-skipped"),
    ({}, {VERSION: "v1.35.0"}, {"/spec/kubernetesVersions": ["v1.33.0", "v1.34.0", "v1.35.0"]}, None),
    ({}, {VERSION: "v1.35.0"}, {"/spec/upgrade/external/generateUpgradePlanExtension": "a.b"}, None),
    ({}, annotated(keys.PENDING_HOOKS, "AfterClusterUpgrade"), {}, None),
    ({}, {VERSION: "v1.33.0+b"} | annotated(keys.PENDING_HOOKS, "A,AfterClusterUpgrade"), {}, "upgrade-under-way"),
]


@pytest.mark.parametrize(("before", "after", "class_changes", "rule"), CLUSTER_EDITS)
def test_cluster_edit(before, after, class_changes, rule):
    old, new = parse(Cluster, a_cluster(before)), parse(Cluster, a_cluster(after))
    found = [*updates.check_fields_kept(old, new), *updates.check_version_step(old, new, a_class(class_changes))]
    assert rules(found) == ([rule] if rule else [])


@pytest.mark.parametrize(
    ("kubelets", "message"),
    [({"v1.33.0"}, None), ({"v1.33.0", "v1.32.0"}, "MachinePool p"), (UserError("no route"), "no route")],
)
def test_a_pool_that_reports_no_versions_is_judged_by_its_nodes(kubelets, message):
    class Nodes(Answerer):
        async def kubelet_versions(self, question):
            assert question.nodes == ("node",)
            if isinstance(kubelets, UserError):
                raise kubelets
            return kubelets

    at_version = {"version": example.VERSION}
    pool = {"kind": "MachinePool", "metadata": {"name": "p"}, "spec": {"template": {"spec": at_version}}}
    pool["status"] = {"nodeRefs": [{"name": "node"}]}
    running = updates.Running({"spec": at_version, "status": at_version}, pools=[pool])
    found = resolve(updates.check_at_rest(a_cluster({}), running), Nodes())
    assert [message in each.message for each in found] == ([True] if message else [])


def test_unknown_fields_are_found_wherever_the_server_would_drop_them():
    changes = {
        "/metadata/lables": {},
        f"{WORKER_CLASS}/helthCheck": {},
        "/spec/variables/0/schema/openAPIV3Schema/minLenght": 1,
        "/spec/variables/1/schema/openAPIV3Schema/example": {"free": "form"},
        f"{OPERATION}/value": {"free": "form"},
        "/status/anything": 1,
    }
    found = {format_path(each.path): each.message for each in unknown_fields(edited(example.cluster_class(), changes))}
    assert list(found) == [
        "metadata.lables",
        "spec.workers.machineDeployments[0].helthCheck",
        "spec.variables[0].schema.openAPIV3Schema.minLenght",
    ]
    assert "did you mean healthCheck?" in found["spec.workers.machineDeployments[0].helthCheck"]
    assert not list(unknown_fields(edited(example.templates()[0], {"/spec/nope": 1})))


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"/spec/topology/classRef/name": ""}, "spec.topology.classRef.name"),
        ({f"{WORKER}/name": REMOVED}, "spec.topology.workers.machineDeployments[0].name"),
        ({f"{WORKER[:-1]}-": {"name": "general", "class": "worker"}}, "spec.topology.workers.machineDeployments[1]"),
        ({PLANE: {}}, "spec.topology.controlPlane"),
        ({"/metadata/labels": {"a": 1}}, "metadata.labels.a"),
    ],
)
def test_limits(changes, field):
    assert {format_path(each.path) for each in check_limits(a_cluster(changes))} == {field}
