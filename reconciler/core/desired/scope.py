"""Matches a Cluster to its class: the entries that belong together, and the template for each role."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from api.base import parse
from api.cluster import Cluster, MachinesTopology, Topology, Variable, WorkerTopology
from api.clusterclass import MachinesClass, WorkerClass
from api.errors import InvalidObject
from api.objects import FieldPath, Object, Ref
from reconciler.compat.budget import Budget, OverBudget
from reconciler.core.desired import variables
from reconciler.core.desired.blueprint import Blueprint, worker_classes
from reconciler.core.gates import Gates
from reconciler.core.roles import (
    BOOTSTRAP,
    CONTROL_PLANE,
    DEPLOYMENT,
    INFRASTRUCTURE,
    LIST_FIELDS,
    POOL,
    WORKER_KINDS,
    Role,
)

NAMING_LIMIT = 1_500_000
COPY_WEIGHT = 4  # How often planning and writing walk through what is in a desired object.


@dataclass(frozen=True)
class Member:
    """The control plane or one worker."""

    role: Role
    topology: MachinesTopology
    topology_path: FieldPath
    cls: MachinesClass
    class_path: FieldPath

    @property
    def class_name(self) -> str:
        return self.cls.class_name if isinstance(self.cls, WorkerClass) else ""


@dataclass(frozen=True)
class Scope:
    object: Object  # The Cluster, with its variables defaulted.
    cluster: Cluster
    topology: Topology
    blueprint: Blueprint
    gates: Gates
    members: Mapping[Role, Member]  # The control plane, then MachineDeployments and MachinePools in their order.
    templates: Mapping[Role, Object]
    budget: Budget  # For the whole reconcile.
    # Names are rendered while the caches are read, when nothing can pause, so they have a small budget of their own.
    naming_budget: Budget = field(default_factory=lambda: Budget(NAMING_LIMIT))

    @property
    def ref(self) -> Ref:
        return self.cluster.ref

    @property
    def name(self) -> str:
        return self.cluster.metadata.name

    @property
    def namespace(self) -> str:
        return self.cluster.metadata.namespace

    @property
    def is_new(self) -> bool:
        return not self.cluster.spec.infrastructure_ref and not self.cluster.spec.control_plane_ref

    def values(self, given: Sequence[Variable], source: str) -> Object:
        """Returns those of the given variables that a patch sees: the ones that its source defines."""
        definitions = self.blueprint.definitions
        return {v.name: v.value for v in given if v.name in definitions and source in definitions[v.name].sources}


def build_scope(obj: Object, blueprint: Blueprint, gates: Gates, budget: Budget | None = None) -> Scope:
    """Matches a Cluster to its class. Raises InvalidObject if it does not fit."""
    cluster, budget = parse(Cluster, obj), budget or Budget()
    defaulted = variables.with_defaults(obj, blueprint.definitions, budget)
    variables.check(defaulted, blueprint.definitions, blueprint.ignored_variables, budget)
    if defaulted is not obj:
        cluster = parse(Cluster, defaulted)
    if not (topology := cluster.spec.topology):
        raise InvalidObject(cluster.ref, variables.TOPOLOGY, "is required")
    members = {member.role: member for member in _members(cluster.ref, topology, blueprint)}
    sized = {role: each for role, each in blueprint.by_role.items() if role.kind not in WORKER_KINDS}
    for member in members.values():
        if member.role.is_worker:
            for part in BOOTSTRAP, INFRASTRUCTURE:
                sized[member.role.with_part(part)] = blueprint.by_role[Role(member.role.kind, member.class_name, part)]
    try:
        # Each copy of a template is compared and written, whether or not a patch touches it.
        budget.spend(COPY_WEIGHT * sum(size for _, size in sized.values()))
    except OverBudget as error:
        cause = f"{error}, in copying the class's templates; use fewer workers or smaller templates"
        raise InvalidObject(cluster.ref, (*variables.TOPOLOGY, "workers"), cause) from None
    templates = {role: template for role, (template, _) in sized.items()}
    return Scope(defaulted, cluster, topology, blueprint, gates, members, templates, budget)


def _members(cluster: Ref, topology: Topology, blueprint: Blueprint) -> Iterator[Member]:
    plane = blueprint.cls.spec.control_plane
    path = (*variables.TOPOLOGY, "controlPlane")
    yield Member(CONTROL_PLANE, topology.control_plane, path, plane, ("spec", "controlPlane"))
    yield from _workers(cluster, DEPLOYMENT, topology.workers.machine_deployments, blueprint)
    yield from _workers(cluster, POOL, topology.workers.machine_pools, blueprint)


def _workers(cluster: Ref, kind: str, entries: Sequence[WorkerTopology], blueprint: Blueprint) -> Iterator[Member]:
    classes = {each.class_name: (index, each) for index, each in enumerate(worker_classes(blueprint.cls, kind))}
    for index, entry in enumerate(entries):
        path = (*variables.TOPOLOGY, "workers", LIST_FIELDS[kind], index)
        if entry.class_name not in classes:
            known = f"choose from {', '.join(classes)}" if classes else "it has none"
            cause = f"{blueprint.cls.ref} has no {kind} class {entry.class_name!r}; {known}"
            raise InvalidObject(cluster, (*path, "class"), cause)
        position, cls = classes[entry.class_name]
        yield Member(Role(kind, entry.name), entry, path, cls, ("spec", "workers", LIST_FIELDS[kind], position))
