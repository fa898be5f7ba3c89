"""The checks on a control plane or a worker that apply both in a Cluster and in a class."""

import re
from collections.abc import Iterator, Mapping, Sequence

from api import keys
from api.cluster import ControlPlaneTopology, MachineDeploymentTopology, MachinesTopology
from api.clusterclass import ControlPlaneClass, MachineDeploymentClass, MachinesClass
from api.common import HealthCheck, MachineDeploymentRemediation, RollingUpdate, Taint
from api.objects import FieldPath
from reconciler.compat.schema.metadata import check_metadata, is_qualified_name
from reconciler.compat.schema.violation import FORBIDDEN
from reconciler.core.gates import Gates
from reconciler.core.validation.finding import Finding, from_violations

_PERCENTAGE = re.compile(r"[-+]?[0-9]{1,18}%")
_MIN_STARTUP_SECONDS = 30
_RESERVED_TAINTS = (
    "node.cluster.x-k8s.io/uninitialized",
    "node.cluster.x-k8s.io/outdated-revision",
    "node-role.kubernetes.io/master",
)
_RESERVED_TAINT_PREFIXES = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


def check_machines(entry: MachinesTopology | MachinesClass, path: FieldPath, gates: Gates) -> Iterator[Finding]:
    yield from from_violations("metadata", check_metadata(entry.metadata.wire(), (*path, "metadata")))
    yield from _taints(entry.taints or (), (*path, "taints"), gates)
    if isinstance(entry, MachineDeploymentTopology | MachineDeploymentClass) and entry.rollout.strategy:
        yield from _rollout(entry.rollout.strategy.rolling_update, (*path, "rollout", "strategy", "rollingUpdate"))
    if isinstance(entry, ControlPlaneTopology | ControlPlaneClass | MachineDeploymentTopology | MachineDeploymentClass):
        yield from _health_check(entry.health_check, (*path, "healthCheck"))


def is_defined(health_check: HealthCheck) -> bool:
    """Reports whether a health check sets any checks or remediation. `enabled` alone does not count."""
    return bool(health_check.checks.wire() or health_check.remediation.wire())


def is_autoscaled(annotations: Mapping[str, str]) -> bool:
    return keys.AUTOSCALER_MIN in annotations or keys.AUTOSCALER_MAX in annotations


def _taints(taints: Sequence[Taint], path: FieldPath, gates: Gates) -> Iterator[Finding]:
    if taints and not gates.machine_taint_propagation:
        yield Finding("feature-gate", path, "needs gate MachineTaintPropagation", FORBIDDEN)
    for index, taint in enumerate(taints):
        key = taint.key
        if not is_qualified_name(key):
            yield Finding("taint-key", (*path, index, "key"), "must be a valid label key")
        elif key in _RESERVED_TAINTS or (key.startswith(_RESERVED_TAINT_PREFIXES) and key != _OUT_OF_SERVICE):
            yield Finding("taint-key", (*path, index, "key"), f"{key} is reserved for Kubernetes or Cluster API")


def _rollout(update: RollingUpdate, path: FieldPath) -> Iterator[Finding]:
    yield from _amount("rollout-strategy", update.max_unavailable, (*path, "maxUnavailable"))
    yield from _amount("rollout-strategy", update.max_surge, (*path, "maxSurge"))
    if update.max_unavailable == update.max_surge == 0:
        yield Finding("rollout-strategy", path, "maxUnavailable and maxSurge cannot both be 0")


def _health_check(health_check: HealthCheck, path: FieldPath) -> Iterator[Finding]:
    if 0 < (health_check.checks.node_startup_timeout_seconds or 0) < _MIN_STARTUP_SECONDS:
        at = (*path, "checks", "nodeStartupTimeoutSeconds")
        yield Finding("health-check", at, f"must be 0 or at least {_MIN_STARTUP_SECONDS}")
    remediation, at = health_check.remediation, (*path, "remediation")
    threshold = remediation.trigger_if.unhealthy_less_than_or_equal_to
    yield from _amount("health-check", threshold, (*at, "triggerIf", "unhealthyLessThanOrEqualTo"))
    if isinstance(remediation, MachineDeploymentRemediation):
        yield from _amount("health-check", remediation.max_in_flight, (*at, "maxInFlight"))


def _amount(rule: str, value: int | str | None, path: FieldPath) -> Iterator[Finding]:
    if isinstance(value, str) and not _PERCENTAGE.fullmatch(value):
        yield Finding(rule, path, "must be an integer without quotes, or a percentage such as 25%")
