"""Finds a Cluster's objects by following references, which needs no class."""

from collections.abc import Collection

from api import keys
from api.objects import Object, Ref, name_of
from reconciler.core import references
from reconciler.core.identity import whose
from reconciler.core.roles import CONTROL_PLANE, CONTROL_PLANE_MACHINES, HEALTH_CHECK, POOL, Role


def referenced(cluster: Object, members: Collection[Object]) -> dict[Role, Ref]:
    """Returns what fills each role. An object that is referred to may be missing from `members`."""
    by_ref = {Ref.of(obj): obj for obj in members}
    refs = {role: references.target(cluster, path) for role, path in references.CLUSTER_PATHS.items()}
    if (plane := refs[CONTROL_PLANE]) in by_ref:
        refs[CONTROL_PLANE_MACHINES] = references.machine_template(by_ref[plane])
    for obj in sorted(members, key=name_of):
        if (identity := whose(obj)) and (role := identity.worker) and role.kind == obj["kind"]:
            refs[role] = Ref.of(obj)
            refs |= {role.with_part(part): references.target(obj, at) for part, at in references.WORKER_PATHS.items()}
    found = {role: ref for role, ref in refs.items() if ref}
    for role, ref in list(found.items()):
        check = Ref(keys.GROUP, "MachineHealthCheck", ref.namespace, ref.name)
        if (role == CONTROL_PLANE or role.is_worker) and role.kind != POOL and check in by_ref:
            found[role.with_part(HEALTH_CHECK)] = check
    return found


def by_role(cluster: Object, members: Collection[Object]) -> dict[Role, Object]:
    by_ref = {Ref.of(obj): obj for obj in members}
    return {role: by_ref[ref] for role, ref in referenced(cluster, members).items() if ref in by_ref}
