"""Finds the templates that a control plane or a worker used before its current one.

Cluster API compares templates by name. A rollout that is undone takes a former name again, and so keeps the Machines
that never took the change.
"""

from api import keys, rollout
from api.objects import Object, Ref, annotations_of, dig, is_deleting, labels_of, name_of
from reconciler.core import references
from reconciler.core.desired import names
from reconciler.core.desired.observed import Observed
from reconciler.core.identity import is_ours, whose
from reconciler.core.roles import CONTROL_PLANE_MACHINES, Role


def is_in_rollout(cluster: Object) -> bool:
    return rollout.PROGRESS in annotations_of(cluster)


def to_return_to(observed: Observed, role: Role) -> list[Object]:
    """Returns the former templates that Machines may have been made from, if the Cluster is pinned to a revision."""
    if role not in observed.objects or not _is_pinned(observed):
        return []
    if role == CONTROL_PLANE_MACHINES:
        return of_control_plane(observed) if is_in_rollout(observed.scope.object) else []
    in_use = {
        references.target(each, references.WORKER_PATHS[role.part])
        for each in observed.of_cluster(keys.API_VERSION, "MachineSet")
        if labels_of(each).get(keys.MACHINE_SET_DEPLOYMENT) == observed.names[role.parent]
        and dig(each, "spec", "replicas")  # Any other may be deleted at any moment, and its templates with it.
        and not is_deleting(each)
    }
    return [each for each in _others(observed, role) if Ref.of(each) in in_use]


def of_control_plane(observed: Observed) -> list[Object]:
    """Returns its unused machine templates. Each is recognised by the name that it gives its successor."""
    role = CONTROL_PLANE_MACHINES
    unused = {
        name_of(each): each
        for each in _others(observed, role)
        if (identity := whose(each)) and not identity.worker and Ref.of(each) not in observed.referred
    }
    current = name_of(observed.objects[role])
    successors = {
        name: {names.candidate(observed.scope, role, probe, name) for probe in range(names.PROBES)}
        for name in ((*unused, current) if unused else ())
    }
    if not _is_pinned(observed):
        return [each for name, each in unused.items() if current in successors[name]]
    # A rollout may have gone through several, and back.
    found = [current]
    for known in found:
        found += [
            name for name in unused if name not in found and (known in successors[name] or name in successors[known])
        ]
    return [unused[name] for name in found[1:]]


def _is_pinned(observed: Observed) -> bool:
    return rollout.PIN in annotations_of(observed.scope.object)


def _others(observed: Observed, role: Role) -> list[Object]:
    found = (each for each in observed.of_cluster(*observed.kind(role)) if name_of(each) != observed.names[role])
    return sorted(
        (each for each in found if is_ours(each, observed.scope.object) and not is_deleting(each)), key=name_of
    )
