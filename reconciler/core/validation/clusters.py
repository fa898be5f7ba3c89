"""The rules for a Cluster as it stands: on its own, and against its class."""

import re
from collections.abc import Collection, Iterator, Mapping

from api import keys
from api.cluster import (
    Cluster,
    ControlPlaneTopologyHealthCheck,
    MachineDeploymentTopologyHealthCheck,
    Topology,
    WorkerTopology,
)
from api.clusterclass import ClusterClass
from api.common import HealthCheck
from api.objects import FieldPath, Object
from reconciler.compat.budget import Budget
from reconciler.compat.schema.metadata import is_label_value
from reconciler.compat.schema.network import parse_ip
from reconciler.compat.schema.violation import FORBIDDEN
from reconciler.core.desired import variables
from reconciler.core.desired.blueprint import worker_classes
from reconciler.core.desired.definitions import Definition
from reconciler.core.desired.normalise import VERSION
from reconciler.core.desired.variables import TOPOLOGY
from reconciler.core.gates import Gates
from reconciler.core.roles import DEPLOYMENT, LIST_FIELDS, POOL
from reconciler.core.validation.finding import Finding, from_violations
from reconciler.core.validation.machines import check_machines, is_autoscaled, is_defined
from reconciler.core.validation.windows import check_own_windows
from reconciler.core.versions import VersionError, parse_version

CLASS_REF = (*TOPOLOGY, "classRef")
_POSITIVE = re.compile(r"\+?0*[1-9][0-9]{0,17}")
_PREFIX_LENGTH = re.compile(r"0*([0-9]{1,3})")


def check_variables(
    cluster: Object,
    definitions: Mapping[str, Definition],
    old: Object | None = None,
    ignored: Collection[str] = (),
    budget: Budget | None = None,
) -> Iterator[Finding]:
    """Checks the variables of a Cluster that has its defaults."""
    return from_violations("variable-value", variables.violations(cluster, definitions, old, ignored, budget))


def check_cluster(cluster: Cluster, cls: ClusterClass | None, gates: Gates) -> Iterator[Finding]:
    """Checks everything but the Cluster's variables. Without a class, it runs only the checks that need none."""
    spec = cluster.spec
    if not is_label_value(cluster.metadata.name):
        yield Finding("cluster-name", ("metadata", "name"), "must be a valid label value, so at most 63 characters")
    if not (spec.infrastructure_ref or spec.control_plane_ref or spec.topology):
        yield Finding("cluster-empty", ("spec",), "needs infrastructureRef, controlPlaneRef or topology", FORBIDDEN)
    for field, ranges in ("pods", spec.cluster_network.pods), ("services", spec.cluster_network.services):
        for index, block in enumerate(ranges.cidr_blocks):
            if not _is_cidr(block):
                path = ("spec", "clusterNetwork", field, "cidrBlocks", index)
                yield Finding("cidr", path, f"{block!r} is not a CIDR block such as 10.0.0.0/16")
    if spec.topology:
        yield from _topology(cluster, spec.topology, gates)
        yield from check_own_windows(cluster.metadata.annotations)
    if spec.topology and cls:
        yield from _against_class(spec.topology, cls)
        yield from _health_checks(spec.topology, cls)


def _is_cidr(block: str) -> bool:
    text, _, length = block.partition("/")
    address, bits = parse_ip(text), _PREFIX_LENGTH.fullmatch(length)
    return bool(address and bits and int(bits[1]) <= address.max_prefixlen)


def _topology(cluster: Cluster, topology: Topology, gates: Gates) -> Iterator[Finding]:
    if not _is_strict(topology.version):
        yield Finding("version", VERSION, f"{topology.version!r} is not a version such as v1.34.0")
    if not _POSITIVE.fullmatch(cluster.metadata.annotations.get(keys.UPGRADE_CONCURRENCY, "1")):
        path = ("metadata", "annotations", keys.UPGRADE_CONCURRENCY)
        yield Finding("upgrade-concurrency", path, "must be an integer, and at least 1")
    yield from check_machines(topology.control_plane, (*TOPOLOGY, "controlPlane"), gates)
    for kind, at, worker in _workers(topology):
        yield from check_machines(worker, at, gates)
        if kind == DEPLOYMENT and worker.replicas is not None and is_autoscaled(worker.metadata.annotations):
            yield Finding("autoscaler-replicas", (*at, "replicas"), "cannot be set beside autoscaler annotations")


def _is_strict(text: str) -> bool:
    try:
        version = parse_version(text)
    except VersionError:
        return False
    padded = any(part.isdigit() and part != str(int(part)) for part in version.prerelease)
    return str(version) == text and not padded


def _workers(topology: Topology) -> Iterator[tuple[str, FieldPath, WorkerTopology]]:
    for kind, entries in (DEPLOYMENT, topology.workers.machine_deployments), (POOL, topology.workers.machine_pools):
        for index, entry in enumerate(entries):
            yield kind, (*TOPOLOGY, "workers", LIST_FIELDS[kind], index), entry


def _against_class(topology: Topology, cls: ClusterClass) -> Iterator[Finding]:
    if (listed := cls.spec.kubernetes_versions) and topology.version not in listed:
        yield Finding("version-not-listed", VERSION, f"{cls.ref} allows only {', '.join(listed)}")
    classes = {kind: {each.class_name: each for each in worker_classes(cls, kind)} for kind in LIST_FIELDS}
    for kind, path, worker in _workers(topology):
        if not (found := classes[kind].get(worker.class_name)):
            known = f"choose from {', '.join(classes[kind])}" if classes[kind] else "it has none"
            cause = f"{cls.ref} has no {kind} class {worker.class_name!r}; {known}"
            yield Finding("worker-class", (*path, "class"), cause)
        elif kind == DEPLOYMENT and worker.replicas is not None and is_autoscaled(found.metadata.annotations):
            cause = f"cannot be set, since class {worker.class_name} has autoscaler annotations"
            yield Finding("autoscaler-replicas", (*path, "replicas"), cause)


def _health_checks(topology: Topology, cls: ClusterClass) -> Iterator[Finding]:
    plane, at = cls.spec.control_plane, (*TOPOLOGY, "controlPlane", "healthCheck")
    if is_defined(topology.control_plane.health_check) and not plane.machine_infrastructure:
        yield Finding("health-check", at, "needs controlPlane.machineInfrastructure in the class", FORBIDDEN)
    yield from _enabled(topology.control_plane.health_check, plane.health_check, at)
    inherited = {each.class_name: each.health_check for each in cls.spec.workers.machine_deployments}
    for index, worker in enumerate(topology.workers.machine_deployments):
        if worker.class_name in inherited:
            path = (*TOPOLOGY, "workers", "machineDeployments", index, "healthCheck")
            yield from _enabled(worker.health_check, inherited[worker.class_name], path)


def _enabled(
    own: ControlPlaneTopologyHealthCheck | MachineDeploymentTopologyHealthCheck, inherited: HealthCheck, path: FieldPath
) -> Iterator[Finding]:
    if own.enabled and not is_defined(own) and not is_defined(inherited):
        cause = "cannot be true, since neither the Cluster nor its class defines this health check"
        yield Finding("health-check", (*path, "enabled"), cause, FORBIDDEN)
