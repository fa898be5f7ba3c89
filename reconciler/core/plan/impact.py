"""Which changes replace machines."""

from collections.abc import Iterable
from enum import IntEnum

from api.objects import Object, group_of
from reconciler.core import references
from reconciler.core.desired.specs import TIMEOUTS
from reconciler.core.plan.changes import ABSENT, Change
from reconciler.core.roles import CLUSTER, CONTROL_PLANE, DEPLOYMENT, HEALTH_CHECK, INFRASTRUCTURE_CLUSTER, POOL, Role


class Impact(IntEnum):
    IN_PLACE = 0
    MAY_REPLACE = 1  # Up to a provider whose rules we don't know.
    REPLACES = 2


def _rules(**by_impact: Iterable[str]) -> list[tuple[tuple[str, ...], Impact]]:
    """Builds the rules, keyed by paths under `spec`. The longest path that matches a change decides."""
    rules = [(("spec", *path.split()), Impact[name.upper()]) for name, paths in by_impact.items() for path in paths]
    return sorted(rules, key=lambda rule: -len(rule[0]))


_WORKER = ("template spec version", *(" ".join(path[1:]) for path in references.WORKER_PATHS.values()))
_DEPLOYMENT = _rules(in_place=[""], replaces=[*_WORKER, "template spec failureDomain", "rollout after"])
_POOL = _rules(in_place=[""], replaces=_WORKER, may_replace=["failureDomains"])

# What Cluster API's contract promises of every control plane.
_REPLACES_PLANE = (
    "version",
    "rollout after",
    "rolloutAfter",
    "machineTemplate infrastructureRef",
    "machineTemplate spec infrastructureRef",
)
_ANY_PLANE = _rules(
    may_replace=[""],
    replaces=_REPLACES_PLANE,
    in_place=[
        "replicas",
        "machineTemplate infrastructureRef apiVersion",
        *(f"machineTemplate {field}" for field in ("metadata", "readinessGates", "taints", *TIMEOUTS)),
        *(f"machineTemplate spec {field}" for field in ("deletion", "readinessGates", "taints")),
    ],
)
_KUBEADM = _rules(
    replaces=[*_REPLACES_PLANE, "kubeadmConfigSpec"],
    may_replace=["rollout before", "rolloutBefore"],
    in_place=[
        "",
        "machineTemplate infrastructureRef apiVersion",
        "kubeadmConfigSpec clusterConfiguration controlPlaneEndpoint",
        "kubeadmConfigSpec clusterConfiguration dns",
        "kubeadmConfigSpec joinConfiguration discovery",
        "kubeadmConfigSpec initConfiguration timeouts controlPlaneComponentHealthCheckSeconds",
        "kubeadmConfigSpec joinConfiguration timeouts controlPlaneComponentHealthCheckSeconds",
    ],
)
_DEADLINES = (("spec", "rollout", "after"), ("spec", "rolloutAfter"))


def impact(role: Role, obj: Object, change: Change) -> Impact:
    """Returns what one change to `obj` does to the machines of `role.parent`."""
    if (
        not change.in_spec
        or not change.alters_value
        or role in (CLUSTER, INFRASTRUCTURE_CLUSTER)
        or role.part == HEALTH_CHECK
    ):
        return Impact.IN_PLACE
    if role.part:
        return Impact.REPLACES if role.is_copy else Impact.MAY_REPLACE
    if change.path in _DEADLINES and change.after is ABSENT:
        return Impact.IN_PLACE
    if role == CONTROL_PLANE:
        is_kubeadm = (group_of(obj["apiVersion"]), obj["kind"]) == (
            "controlplane.cluster.x-k8s.io",
            "KubeadmControlPlane",
        )
        rules = _KUBEADM if is_kubeadm else _ANY_PLANE
    else:
        rules = {DEPLOYMENT: _DEPLOYMENT, POOL: _POOL}[role.kind]
    return next(found for path, found in rules if change.path[: len(path)] == path)


def worst(role: Role, obj: Object, changes: Iterable[Change]) -> Impact:
    return max((impact(role, obj, change) for change in changes), default=Impact.IN_PLACE)
