"""The rules for changing or deleting a class, and for moving a Cluster from one class to another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from api.clusterclass import ClusterClass
from api.common import HealthCheck
from api.objects import FieldPath, Json, Object, dig
from api.text import first_few
from reconciler.compat.schema.violation import FORBIDDEN
from reconciler.core.desired.blueprint import template_refs, worker_classes
from reconciler.core.desired.normalise import VERSION
from reconciler.core.desired.variables import TOPOLOGY
from reconciler.core.roles import BOOTSTRAP, CONTROL_PLANE_MACHINES, DEPLOYMENT, LIST_FIELDS
from reconciler.core.validation.finding import Finding
from reconciler.core.validation.machines import is_autoscaled, is_defined


def check_compatible(old: ClusterClass, new: ClusterClass) -> Iterator[Finding]:
    """Checks that the objects made from `old` can become those of `new`. Paths are in `new`."""
    before = {role: ref for role, _, ref in template_refs(old)}
    if (CONTROL_PLANE_MACHINES in before) != bool(new.spec.control_plane.machine_infrastructure):
        at = ("spec", "controlPlane", "machineInfrastructure")
        yield Finding("class-incompatible", at, "cannot be added or removed", FORBIDDEN)
    for role, path, ref in template_refs(new):
        if role in before and role.part != BOOTSTRAP:
            for field, was, now in ("apiVersion", before[role].group, ref.group), ("kind", before[role].kind, ref.kind):
                if was != now:
                    cause = f"cannot be changed from {was} to {now}"
                    yield Finding("class-incompatible", (*path, field), cause, FORBIDDEN)


def check_users(old: ClusterClass, new: ClusterClass, users: Sequence[Object]) -> Iterator[Finding]:
    """Checks that the edit removes nothing that a Cluster relies on.

    The Clusters stay plain JSON, so that one which does not parse cannot block an edit to its class.
    """
    yield from _versions(new, users)
    for kind, field in LIST_FIELDS.items():
        entries, kept = _entries_by_class(users, field), {each.class_name for each in worker_classes(new, kind)}
        for name in (each.class_name for each in worker_classes(old, kind) if each.class_name not in kept):
            if using := [user for user, _ in entries[name]]:
                cause = f"class {name} cannot be removed, since it is used by {clusters_named(using)}"
                yield Finding("worker-class-in-use", ("spec", "workers", field), cause, FORBIDDEN)
    planes = [(user, dig(user, *TOPOLOGY, "controlPlane")) for user in users]
    checks = old.spec.control_plane.health_check, new.spec.control_plane.health_check
    yield from _health_check(*checks, planes, ("spec", "controlPlane"))
    yield from _deployments(old, new, users)


def check_deletion(users: Sequence[Object]) -> Iterator[Finding]:
    if users:
        yield Finding("class-in-use", (), f"cannot be deleted, since it is used by {clusters_named(users)}", FORBIDDEN)


def clusters_named(clusters: Iterable[Object]) -> str:
    names = list({f"{each['metadata']['namespace']}/{each['metadata']['name']}" for each in clusters})
    return f"Cluster{'s' if len(names) > 1 else ''} {first_few(sorted(names))}"


def _versions(new: ClusterClass, users: Sequence[Object]) -> Iterator[Finding]:
    unlisted = defaultdict(list)
    for user in users if new.spec.kubernetes_versions else ():
        if (version := dig(user, *VERSION)) not in new.spec.kubernetes_versions:
            unlisted[version].append(user)
    for version, using in unlisted.items():
        cause = f"must list {version}, which is used by {clusters_named(using)}"
        yield Finding("version-in-use", ("spec", "kubernetesVersions"), cause, FORBIDDEN)


def _entries_by_class(users: Sequence[Object], field: str) -> dict[str, list[tuple[Object, Json]]]:
    entries = defaultdict(list)
    for user in users:
        for entry in dig(user, *TOPOLOGY, "workers", field) or ():
            entries[entry.get("class")].append((user, entry))
    return entries


def _deployments(old: ClusterClass, new: ClusterClass, users: Sequence[Object]) -> Iterator[Finding]:
    entries = _entries_by_class(users, LIST_FIELDS[DEPLOYMENT])
    before = {each.class_name: each.health_check for each in old.spec.workers.machine_deployments}
    for index, worker in enumerate(new.spec.workers.machine_deployments):
        name, path = worker.class_name, ("spec", "workers", "machineDeployments", index)
        if name in before:
            yield from _health_check(before[name], worker.health_check, entries[name], path)
        fixed = [user for user, entry in entries[name] if entry.get("replicas") is not None]
        if fixed and is_autoscaled(worker.metadata.annotations):
            cause = f"cannot have autoscaler annotations, since replicas is set in {clusters_named(fixed)}"
            yield Finding("autoscaler-replicas", (*path, "metadata", "annotations"), cause)


def _health_check(
    old: HealthCheck, new: HealthCheck, entries: Sequence[tuple[Object, Json]], path: FieldPath
) -> Iterator[Finding]:
    if is_defined(old) and not is_defined(new):
        relying = [user for user, entry in entries if dig(entry, "healthCheck") == {"enabled": True}]
        if relying:
            cause = f"cannot be removed, since it is enabled by {clusters_named(relying)}"
            yield Finding("health-check-in-use", (*path, "healthCheck"), cause, FORBIDDEN)
