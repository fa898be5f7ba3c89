"""Finds the objects of a Cluster that has no topology, gives each its role, and says what stands in the way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from api import keys
from api.base import Model, parse
from api.cluster import Cluster
from api.errors import InvalidObject
from api.machines import MachineDeployment, MachineHealthCheck, MachinePool, MachineSet
from api.objects import Json, Object, Ref, annotations_of, dig, group_of, is_deleting, labels_of, name_of
from api.selector import requirements_of
from reconciler.core import references
from reconciler.core.crd_index import CrdIndex
from reconciler.core.desired.blueprint import class_of
from reconciler.core.desired.metadata import is_string_map
from reconciler.core.identity import owners
from reconciler.core.plan import outcomes
from reconciler.core.plan.impact.kubeadm import is_kubeadm
from reconciler.core.reader import ObjectSet
from reconciler.core.roles import (
    CONTROL_PLANE,
    CONTROL_PLANE_MACHINES,
    DEPLOYMENT,
    HEALTH_CHECK,
    NAME_LABELS,
    POOL,
    WORKER_KINDS,
    Role,
)

ADOPTING = "topologist-adopt"  # Our field manager, and the value of the annotations that we set for a moment.
_MODELS: dict[str, type[Model]] = {DEPLOYMENT: MachineDeployment, POOL: MachinePool}


@dataclass
class Survey:
    """One Cluster's objects. `obstacles` say why it cannot be adopted as it is."""

    cluster: Object
    objects: dict[Role, Object] = field(default_factory=dict)
    shared: set[Role] = field(default_factory=set)  # Templates that something else uses too.
    machine_sets: dict[Role, list[Object]] = field(default_factory=dict)
    machines: dict[Role, list[Object]] = field(default_factory=dict)
    plane_machines: list[Object] = field(default_factory=list)  # The control plane's infrastructure machines.
    other_checks: dict[Role, Object] = field(default_factory=dict)  # A health check that stays outside the topology.
    obstacles: list[InvalidObject] = field(default_factory=list)

    @property
    def ref(self) -> Ref:
        return Ref.of(self.cluster)

    @property
    def members(self) -> list[Role]:
        """Returns the control plane, then the workers."""
        return [role for role in self.objects if role == CONTROL_PLANE or role.is_worker]

    @property
    def templated(self) -> list[Role]:
        """Returns the roles of the providers' objects, each of which a class makes from a template."""
        return [role for role in self.objects if not role.is_worker and role.part != HEALTH_CHECK]

    def refuse(self, obj: Object, path: tuple[str, ...], cause: str) -> None:
        self.obstacles.append(InvalidObject(Ref.of(obj), path, cause))


class Fleet:
    """Whole objects of some namespaces, indexed by their Cluster and by who refers to them."""

    def __init__(self, objects: Iterable[Object], crd_index: CrdIndex) -> None:
        self.reader = ObjectSet(objects, crd_index)
        self._of_cluster: dict[tuple[str, str, str], list[Object]] = defaultdict(list)
        self.users: dict[Ref, set[Ref]] = defaultdict(set)
        for ref, obj in sorted(self.reader.objects.items()):
            if ref.group == keys.GROUP and isinstance(name := dig(obj, "spec", "clusterName"), str):
                self._of_cluster[ref.kind, ref.namespace, name].append(obj)
            deployment = _deployment_of(obj) if ref.kind == "MachineSet" else None
            for target in _used_by(obj):
                self.users[target].add(ref._replace(kind=DEPLOYMENT, name=deployment) if deployment else ref)

    def of_cluster(self, kind: str, cluster: Ref) -> list[Object]:
        return self._of_cluster.get((kind, cluster.namespace, cluster.name), [])

    def survey(self, cluster: Object) -> Survey:
        """Raises InvalidObject for an object that an API server would not have stored."""
        parse(Cluster, cluster)
        found = Survey(cluster)
        for role, at in references.CLUSTER_PATHS.items():
            self._follow(found, role, cluster, at)
        plane = found.objects.get(CONTROL_PLANE, {})
        if path := machine_template_path(plane):
            self._follow(found, CONTROL_PLANE_MACHINES, plane, path)
        for kind in WORKER_KINDS:
            for role, worker in _named(found.ref, self.of_cluster(kind, found.ref)):
                parse(_MODELS[kind], worker)
                found.objects[role] = worker
                for part, path in references.WORKER_PATHS.items():
                    self._follow(found, role.with_part(part), worker, path)
        sets, machines = (self.of_cluster(kind, found.ref) for kind in ("MachineSet", "Machine"))
        for each in sets:
            parse(MachineSet, each)
        for role in found.members:
            found.machine_sets[role], found.machines[role] = descendants(role, found.objects[role], sets, machines)
        for machine in found.machines.get(CONTROL_PLANE, ()):
            ref = references.target(machine, ("spec", "infrastructureRef"))
            found.plane_machines += [self.reader.objects[ref]] if ref in self.reader.objects else []
        for role in (role for role in found.members if role.kind != POOL):
            self._find_health_check(found, role)
        if not class_of(cluster):
            _check_state(found)
        return found

    def _follow(self, found: Survey, role: Role, referrer: Object, path: tuple[str, ...]) -> None:
        if not all(isinstance(each, str) for each in _fields(dig(referrer, *path)).values()):
            raise InvalidObject(Ref.of(referrer), path, "must have a kind and a name, as strings")
        if not (ref := references.target(referrer, path)):
            found.refuse(referrer, path, "is not set, and a class always sets it")
        elif not (obj := self.reader.objects.get(ref)):
            found.refuse(referrer, path, f"{ref} not found")
        else:
            _check_shape(role, obj)
            found.objects[role] = obj
            others = self.users[ref] - {Ref.of(referrer)}
            if others and not role.is_copy:
                found.refuse(obj, (), f"is used by {min(others)} too, and only a template can be copied")
            elif others and role == CONTROL_PLANE_MACHINES and not is_kubeadm(referrer):
                cause = f"is used by {min(others)} too, and a {referrer['kind']} may replace its machines on a copy"
                found.refuse(obj, (), f"{cause}; give it a template of its own first")
            elif others:
                found.shared.add(role)

    def _find_health_check(self, found: Survey, role: Role) -> None:
        """Takes the health check that has the member's name, as a topology controller would."""
        member = found.objects[role]
        if check := self.reader.get(keys.API_VERSION, "MachineHealthCheck", found.ref.namespace, name_of(member)):
            if parse(MachineHealthCheck, check).spec.cluster_name == found.ref.name:
                found.objects[role.with_part(HEALTH_CHECK)] = check
            else:
                found.refuse(check, (), f"has the name that the health check of {role} needs; rename it")
            return
        own = {keys.CONTROL_PLANE: ""} if role == CONTROL_PLANE else {keys.MACHINE_SET_DEPLOYMENT: name_of(member)}
        labels = {**machine_metadata(role, member).get("labels", {}), **own, keys.CLUSTER_NAME: found.ref.name}
        for check in self.of_cluster("MachineHealthCheck", found.ref):
            selector = parse(MachineHealthCheck, check).spec.selector.wire()
            if all(each.holds(labels) for each in requirements_of(selector)):
                found.other_checks[role] = check


def descendants(
    role: Role, member: Object, sets: Sequence[Object], machines: Sequence[Object]
) -> tuple[list[Object], list[Object]]:
    """Picks a control plane's or a worker's MachineSets and Machines from those of its Cluster."""
    if role == CONTROL_PLANE:
        return [], [each for each in machines if keys.CONTROL_PLANE in labels_of(each)]
    own = [each for each in sets if role.kind == DEPLOYMENT and _deployment_of(each) == name_of(member)]
    kind, names = ("MachineSet", set(map(name_of, own))) if role.kind == DEPLOYMENT else (POOL, {name_of(member)})
    return own, [
        each
        for each in machines
        if any(owner["name"] in names for owner in owners(each, kind))
        or (role.kind == DEPLOYMENT and labels_of(each).get(keys.MACHINE_SET) in names)
    ]


def machine_template_path(plane: Object) -> tuple[str, ...]:
    """Returns where a control plane refers to its machine template. Empty if it has none."""
    return next((path for path in references.CONTROL_PLANE_PATHS.values() if dig(plane, *path)), ())


def machine_metadata(role: Role, member: Object) -> Object:
    """Returns the labels and annotations that a control plane or a worker gives its Machines."""
    return _fields(dig(member, "spec", "machineTemplate" if role == CONTROL_PLANE else "template", "metadata"))


def _named(cluster: Ref, workers: Sequence[Object]) -> Iterator[tuple[Role, Object]]:
    """Names each worker in the topology: as an earlier run did, or else without the Cluster's name in front."""
    taken = {labels_of(each).get(NAME_LABELS[each["kind"]]) for each in workers} | set(map(name_of, workers))
    given = set()
    for worker in workers:
        short = name_of(worker).removeprefix(f"{cluster.name}-")
        name = labels_of(worker).get(NAME_LABELS[worker["kind"]])
        if not name or name in given:
            name = short if short not in taken and short[:1].isalnum() else name_of(worker)
        if name in given:
            raise InvalidObject(Ref.of(worker), (), f"another worker has its name in {NAME_LABELS[worker['kind']]}")
        given.add(name)
        yield Role(worker["kind"], name), worker


def _check_state(found: Survey) -> None:
    if outcomes.paused(found.cluster):
        found.refuse(found.cluster, (), "is paused; resume it first")
    for obj in found.cluster, *found.objects.values():
        if is_deleting(obj):
            found.refuse(obj, (), "is being deleted")
    for member in (found.objects[role] for role in found.members):
        if annotations_of(member).get(keys.PAUSED, ADOPTING) != ADOPTING or dig(member, "spec", "paused"):
            found.refuse(member, (), "is paused; resume it first")
    plane = found.objects.get(CONTROL_PLANE)
    if plane and not isinstance(dig(plane, "spec", "version"), str):
        found.refuse(plane, ("spec", "version"), "is not set, and a topology needs a version")


def _check_shape(role: Role, obj: Object) -> None:
    machines = ("spec", "machineTemplate", "metadata")
    inner = (("spec", "template"), ("spec", "template", "spec")) if role.is_copy else ()
    for path in ("spec",), *inner:
        if not isinstance(dig(obj, *path), dict | None):
            raise InvalidObject(Ref.of(obj), path, "must be an object")
    if role == CONTROL_PLANE and type(dig(obj, "spec", "replicas", default=0)) is not int:
        raise InvalidObject(Ref.of(obj), ("spec", "replicas"), "must be an integer")
    for path in ((*at, part) for at in (("metadata",), machines) for part in ("labels", "annotations")):
        if not is_string_map(dig(obj, *path) or {}):
            raise InvalidObject(Ref.of(obj), path, "must map names to strings; quote each value")


def _used_by(obj: Object) -> Iterator[Ref]:
    """Yields what an object refers to. A copy counts as a user of its original, so that every run finds it shared."""
    ref = Ref.of(obj)
    if original := annotations_of(obj).get(keys.COPIED_FROM):
        yield ref._replace(name=str(original))
    found = _template_refs(obj.get("spec"), ref) if ref.kind == "ClusterClass" else references.targets(obj)
    yield from (each for each in found if all(isinstance(part, str) for part in each))


def _template_refs(node: Json, cls: Ref) -> Iterator[Ref]:
    """Finds a class's templates without parsing it: a class that is broken still has them."""
    if ref := _fields(dig(node, "templateRef")):
        yield Ref(group_of(str(ref.get("apiVersion"))), str(ref.get("kind")), cls.namespace, str(ref.get("name")))
    for child in node if isinstance(node, list) else _fields(node).values():
        yield from _template_refs(child, cls)


def _deployment_of(machine_set: Object) -> str | None:
    named = (each["name"] for each in owners(machine_set, DEPLOYMENT))
    return next(named, labels_of(machine_set).get(keys.MACHINE_SET_DEPLOYMENT))


def _fields(value: Json) -> Object:
    return value if isinstance(value, dict) else {}
