"""The writes that hand a Cluster's objects to a topology, in an order that is safe to interrupt.

None of them changes what a Machine is made from, and each does nothing the second time. Until the Cluster gets its
topology, which comes last, it works as it did.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import TypeAlias

from api import keys
from api.objects import Object, Ref, annotations_of, dig, drop, name_of, present, put
from reconciler.core import references
from reconciler.core.adopt.authorship import class_part, former_managers
from reconciler.core.adopt.survey import ADOPTING, Survey, machine_template_path
from reconciler.core.desired.metadata import system_labels
from reconciler.core.desired.variables import TOPOLOGY
from reconciler.core.reader import ObjectSet
from reconciler.core.roles import CONTROL_PLANE, CONTROL_PLANE_MACHINES, HEALTH_CHECK, INFRASTRUCTURE_CLUSTER, Role
from reconciler.core.simulate.overlay import applied
from reconciler.core.validation.cluster_updates import SKIP_CLASS_CHECK

_LABELS, _TEMPLATE_LABELS = ("metadata", "labels"), ("spec", "template", "metadata", "labels")
_MANAGED_FIELDS = ("metadata", "managedFields")
_PAUSE = ("metadata", "annotations", keys.PAUSED)
_CLONED_FROM = ("metadata", "annotations", keys.CLONED_FROM_NAME)
_PERMISSION = ("metadata", "annotations", SKIP_CLASS_CHECK)
_NAME_ROOM = 57  # Leaves room for the digest in 63 characters.


class Until(Enum):
    """What an object's controller must report before the next step."""

    PAUSED = auto()
    OBSERVED = auto()
    CACHED = auto()  # It has had time to see our changes to other objects.


@dataclass(frozen=True)
class Copy:
    """Creates an object, unless an earlier run did."""

    object: Object


@dataclass(frozen=True)
class Claim:
    """Applies some of the values that an object has already, as the topology's field manager."""

    object: Object


@dataclass(frozen=True)
class Edit:
    """Changes an object, as it is by then."""

    object: Object
    change: Callable[[Object], Object]
    until: Until | None = None


Step: TypeAlias = Copy | Claim | Edit


def steps_for(survey: Survey) -> list[Step]:
    """Returns the steps that give each member templates of its own, and then every object to the topology."""
    copies = {role: _copy(survey, role) for role in survey.objects if role in survey.shared}
    steps: list[Step] = [Copy(each) for each in copies.values()]
    objects = survey.objects | copies
    for member in survey.members:
        steps += _repointing(survey, member, objects)
    for role, obj in objects.items():
        steps += [Claim(_claim(survey.ref.name, role, obj)), Edit(obj, _without_former_managers)]
    return steps


def labelling(cluster: str, role: Role, objects: Iterable[Object]) -> Iterator[Edit]:
    """Labels a member's MachineSets, or its Machines.

    A topology replaces a MachineDeployment's selector, which is passed on to its MachineSets. One that then found no
    Machine would make new ones, and abandon those that it has.
    """
    labels = system_labels(cluster, role)
    for obj in objects:
        if obj["kind"] == "MachineSet":
            yield Edit(obj, partial(_labelled, labels, (_LABELS, _TEMPLATE_LABELS)), Until.OBSERVED)
        else:
            yield Edit(obj, partial(_labelled, labels, (_LABELS,)))


def with_topology(topology: Object, cluster: Object) -> Object:
    """Sets the topology, with the annotation without which admission refuses that on an existing Cluster."""
    return put(put(cluster, TOPOLOGY, topology), _PERMISSION, ADOPTING)


def finished(cluster: Object) -> Object:
    """Removes that annotation, and our ownership of the topology: Git must be able to change and remove all of it."""
    cluster = drop(cluster, _PERMISSION) if dig(cluster, *_PERMISSION) == ADOPTING else cluster
    kept = [each for each in dig(cluster, *_MANAGED_FIELDS) or () if each.get("manager") != ADOPTING]
    return put(cluster, _MANAGED_FIELDS, kept) if kept else cluster


def prepared(survey: Survey, steps: Sequence[Step], base: ObjectSet) -> ObjectSet:
    """Returns the Cluster's objects as they are after the steps and the labelling."""
    below = {role: [*survey.machine_sets[role], *survey.machines[role]] for role in survey.members}
    edits = [edit for role, objects in below.items() for edit in labelling(survey.ref.name, role, objects)]
    result = ObjectSet(crd_index=base.crd_index)
    for step in *steps, *edits:
        ref = Ref.of(step.object)
        current = result.objects.get(ref) or base.objects.get(ref) or step.object
        if isinstance(step, Claim):
            after = {"spec": {}, **applied(step.object, current)}  # An empty spec says the same as none.
            # A version marks it as stored, so that the simulation has the API server confirm each difference.
            current = put(after, ("metadata", "resourceVersion"), dig(survey.cluster, "metadata", "resourceVersion"))
        result.add(step.change(current) if isinstance(step, Edit) else current)
    return result


def _copy(survey: Survey, role: Role) -> Object:
    original = survey.objects[role]
    digest = hashlib.sha256(f"{survey.ref}\n{role}\n{name_of(original)}".encode()).hexdigest()[:5]
    metadata = {
        "name": f"{name_of(survey.objects[role.parent])[:_NAME_ROOM].rstrip('-.')}-{digest}",
        "namespace": survey.ref.namespace,
        "annotations": {keys.COPIED_FROM: name_of(original)},
    }
    return {**_typed(original), "metadata": metadata, **present(spec=original.get("spec"))}


def _repointing(survey: Survey, role: Role, objects: Mapping[Role, Object]) -> Iterator[Edit]:
    """Moves a member to its copies. It is paused until its machines count as made from them, or it would roll out."""
    member = objects[role]
    if annotations_of(member).get(keys.PAUSED) != ADOPTING and not any(each.parent == role for each in survey.shared):
        return
    paths = {role.with_part(part): path for part, path in references.WORKER_PATHS.items()}
    if role == CONTROL_PLANE:
        paths = {CONTROL_PLANE_MACHINES: path} if (path := machine_template_path(member)) else {}
    renames = {
        (*path, "name"): (annotations_of(objects[part])[keys.COPIED_FROM], name_of(objects[part]))
        for part, path in paths.items()
        if keys.COPIED_FROM in annotations_of(objects[part])
    }
    yield Edit(member, lambda obj: put(_renamed(renames, obj), _PAUSE, ADOPTING), Until.PAUSED)
    for machine_set in survey.machine_sets[role]:
        yield Edit(machine_set, partial(_renamed, renames), Until.OBSERVED)
    # The kubeadm control plane knows a Machine's template by this annotation alone.
    for names in renames.values() if role == CONTROL_PLANE else ():
        yield from (Edit(each, partial(_renamed, {_CLONED_FROM: names})) for each in survey.plane_machines)
        yield Edit(member, lambda obj: obj, Until.CACHED)
    yield Edit(member, lambda obj: drop(obj, _PAUSE))


def _claim(cluster: str, role: Role, obj: Object) -> Object:
    """Labels an object, and claims what the class must decide from now on. Such a field goes if the class lacks it."""
    labels = system_labels(cluster, CONTROL_PLANE if role.part == HEALTH_CHECK else role)
    if role.is_worker:
        # Through the template, the labels reach every Machine that is made from now on.
        spec = present(
            selector=obj["spec"].get("selector"), template=present(metadata=dig(obj, "spec", "template", "metadata"))
        )
        spec = _labelled(labels, (_TEMPLATE_LABELS[1:],), spec)
    elif role == INFRASTRUCTURE_CLUSTER:
        spec = {}  # Its provider may have recorded a live network here, so adoption removes nothing.
    else:
        spec = class_part(role, obj)
    metadata = {"name": name_of(obj), "namespace": obj["metadata"]["namespace"], "labels": labels}
    return {**_typed(obj), "metadata": metadata, **present(spec=spec)}


def _without_former_managers(obj: Object) -> Object:
    """Ends their ownership. A field that one of them owned too would stay when the class stops setting it."""
    former = former_managers(obj)
    return put(obj, _MANAGED_FIELDS, [each for each in dig(obj, *_MANAGED_FIELDS) or () if each not in former])


def _labelled(labels: Mapping[str, str], places: Iterable[tuple[str, ...]], obj: Object) -> Object:
    for path in places:
        obj = put(obj, path, {**(dig(obj, *path) or {}), **labels})
    return obj


def _renamed(renames: Mapping[tuple[str, ...], tuple[str, str]], obj: Object) -> Object:
    for path, (old, new) in renames.items():
        obj = put(obj, path, new) if dig(obj, *path) == old else obj
    return obj


def _typed(obj: Object) -> Object:
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"]}
