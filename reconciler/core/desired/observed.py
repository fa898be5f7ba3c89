"""The objects that a Cluster has, by role, and the names for those that it lacks."""

import functools
from collections.abc import Collection, Iterator

from api import keys
from api.errors import InvalidObject
from api.objects import FieldPath, Object, Ref, dig, group_of, is_deleting, labels_of, name_of
from reconciler.core import references
from reconciler.core.desired import names
from reconciler.core.desired.blueprint import made_from
from reconciler.core.desired.scope import Scope
from reconciler.core.identity import belongs_to, is_ours, whose
from reconciler.core.reader import Missing, Reader, Unreadable
from reconciler.core.roles import (
    BOOTSTRAP,
    CONTROL_PLANE,
    CONTROL_PLANE_MACHINES,
    DEPLOYMENT,
    HEALTH_CHECK,
    INFRASTRUCTURE_CLUSTER,
    NAME_LABELS,
    POOL,
    WORKER_KINDS,
    Role,
)


class Observed:
    """Reads a Cluster's objects once. Raises InvalidObject where they are broken or cannot follow the class."""

    def __init__(self, scope: Scope, reader: Reader) -> None:
        self.scope, self.reader = scope, reader
        self.objects: dict[Role, Object] = {}
        self.names: dict[Role, str] = {}
        # Objects in `objects` that an interrupted reconcile made, and that nothing refers to yet.
        self.leftovers: set[Role] = set()
        # MachineDeployments whose bootstrap template is of another kind than the class now gives.
        self.other_kinds: dict[Role, Ref] = {}
        self._claimed: set[tuple[str, str]] = set()
        self._read_workers()
        for role, path in references.CLUSTER_PATHS.items():
            self._follow(role, scope.object, path, references.target(scope.object, path))
        self._read_machine_template()
        for role in INFRASTRUCTURE_CLUSTER, *scope.members:
            names.check_template(scope, role)
            if role.is_worker:
                self._read_worker_parts(role)
        for role in [role for role in (CONTROL_PLANE, *self.workers()) if role in self.objects and role.kind != POOL]:
            self._read_health_check(role)

    def workers(self) -> list[Role]:
        """Returns the workers that exist, including those that have left the topology."""
        return [role for role in self.objects if role.is_worker]

    def kind(self, role: Role) -> tuple[str, str]:
        if role.part == HEALTH_CHECK:
            return keys.API_VERSION, "MachineHealthCheck"
        return (keys.API_VERSION, role.kind) if role.is_worker else made_from(role, self.scope.templates[role])

    def of_cluster(self, api_version: str, kind: str) -> Collection[Object]:
        return self.reader.of_cluster(api_version, kind, self.scope.namespace, self.scope.name)

    def available_names(self, role: Role, succeeds: str = "") -> Iterator[tuple[str, Object | None]]:
        """Yields names that a new object may take: each is free, or comes with the leftover of ours that has it."""
        api_version, kind = self.kind(role)
        for probe in range(names.PROBES):
            name = names.candidate(self.scope, role, probe, succeeds)
            existing = self.reader.get(api_version, kind, self.scope.namespace, name)
            if (kind, name) in self._claimed or Ref(
                group_of(api_version), kind, self.scope.namespace, name
            ) in self.referred:
                continue
            if existing is None or (
                not role.is_worker and is_ours(existing, self.scope.object) and not is_deleting(existing)
            ):
                self._claimed.add((kind, name))
                yield name, existing
        raise InvalidObject(self.scope.ref, (), f"{role} cannot be created: {kind} {name} exists or is still in use")

    @functools.cached_property
    def referred(self) -> set[Ref]:
        """Returns what is in use. A name counts even if its object is gone: a MachineSet's clean-up goes by name."""
        machine_sets = self.of_cluster(keys.API_VERSION, "MachineSet")
        referrers = [self.scope.object, *machine_sets, *(self.objects[role] for role in self.workers())]
        referrers += self.of_cluster(*self.kind(CONTROL_PLANE))
        deployments = filter(None, (labels_of(each).get(keys.MACHINE_SET_DEPLOYMENT) for each in machine_sets))
        return {
            *(ref for referrer in referrers for ref in references.targets(referrer)),
            *(Ref(keys.GROUP, DEPLOYMENT, self.scope.namespace, name) for name in deployments),
        }

    def _take(self, role: Role, obj: Object) -> None:
        self.objects[role], self.names[role] = obj, name_of(obj)

    def _name_new(self, role: Role) -> None:
        self.names[role], leftover = next(self.available_names(role))
        if leftover:
            self.objects[role] = leftover
            self.leftovers.add(role)

    def _read_workers(self) -> None:
        for kind in WORKER_KINDS:
            try:
                found = self.of_cluster(keys.API_VERSION, kind)
            except Unreadable:
                if kind == POOL and not self.scope.topology.workers.machine_pools:
                    continue  # Pools are optional in Cluster API, and so is the permission to read them.
                raise
            for obj in sorted(found, key=name_of):
                identity = whose(obj)
                if not identity or not identity.worker or identity.worker.kind != kind:
                    raise InvalidObject(Ref.of(obj), ("metadata", "labels", NAME_LABELS[kind]), "is required")
                if twin := self.objects.get(identity.worker):
                    cause = f"is {identity.worker}, and so is {name_of(twin)}; delete the one whose Machines should go"
                    raise InvalidObject(Ref.of(obj), (), cause)
                self._take(identity.worker, obj)

    def _read_machine_template(self) -> None:
        plane = self.objects.get(CONTROL_PLANE)
        if CONTROL_PLANE_MACHINES not in self.scope.templates:
            self._check_no_machine_template(plane)
        elif plane is None:
            self._name_new(CONTROL_PLANE_MACHINES)
        else:
            path = references.machine_template_path(self.scope.blueprint.contract)
            self._follow_required(CONTROL_PLANE_MACHINES, plane, path, references.machine_template(plane))

    def _check_no_machine_template(self, plane: Object | None) -> None:
        """Refuses to drop the reference to a template that we made: the control plane would have no machines."""
        ref = references.machine_template(plane) if plane else None
        labels = dig(plane, "spec", "machineTemplate", "metadata", "labels") or {}
        if ref and keys.OWNED in labels:
            cause = f"is required, as {self.scope.ref} has a control plane with {ref.kind} machines"
            raise InvalidObject(self.scope.blueprint.cls.ref, ("spec", "controlPlane", "machineInfrastructure"), cause)

    def _read_worker_parts(self, role: Role) -> None:
        worker = self.objects.get(role)
        if worker is None:
            self._name_new(role)
        for part, path in references.WORKER_PATHS.items():
            ref = references.target(worker, path) if worker else None
            if worker is None:
                self._name_new(role.with_part(part))
            elif is_deleting(worker):
                self.names[role.with_part(part)] = ref.name if ref else ""
            else:
                self._follow_required(role.with_part(part), worker, path, ref)

    def _read_health_check(self, referrer: Role) -> None:
        role = referrer.with_part(HEALTH_CHECK)
        check = self.reader.get(*self.kind(role), self.scope.namespace, self.names[referrer])
        if check and belongs_to(check, self.scope.object):
            self._take(role, check)

    def _follow_required(self, role: Role, referrer: Object, path: FieldPath, ref: Ref | None) -> None:
        if ref is None:
            raise InvalidObject(Ref.of(referrer), path, "is not set")
        self._follow(role, referrer, path, ref)

    def _follow(self, role: Role, referrer: Object, path: FieldPath, ref: Ref | None) -> None:
        if ref is None:
            self._name_new(role)
            return
        api_version, kind = self.kind(role)
        if (ref.group, ref.kind) != (group_of(api_version), kind):
            if role.is_copy and role.part == BOOTSTRAP:
                self.other_kinds[role], self.names[role] = ref, ref.name
                return
            cause = f"{role} is a {ref.kind}.{ref.group}, and cannot become the {kind}.{group_of(api_version)} of"
            raise InvalidObject(Ref.of(referrer), path, f"{cause} {self.scope.blueprint.cls.ref}")
        obj = self.reader.get(api_version, kind, ref.namespace, ref.name)
        if obj is None:
            raise Missing(Ref.of(referrer), path, api_version, ref, "; it is never created again, so restore it")
        if not belongs_to(obj, self.scope.object):
            raise InvalidObject(Ref.of(referrer), path, f"{ref} is not managed by this Cluster's topology")
        self._take(role, obj)
