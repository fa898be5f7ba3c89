"""Objects that a topology controller made, and that nothing uses."""

from collections.abc import Iterable

from api import keys
from api.objects import Object, Ref, is_deleting, name_of
from reconciler.core import references
from reconciler.core.identity import applied_entry, owners
from reconciler.core.plan.former import is_in_rollout
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, POOL

REFERRER_KINDS = (DEPLOYMENT, POOL, "MachineSet")


def find_strays(cluster: Object | None, members: Iterable[Object]) -> list[Object]:
    """Finds the strays among `members`: all objects that `identity.whose` gives to one Cluster, which may be gone.

    Labels alone prove nothing, as Machines and their own objects inherit ours. A stray was also applied by a topology
    controller, has no controlling owner, and cannot be reached from the Cluster, a worker or a MachineSet.
    """
    if cluster and is_in_rollout(cluster):
        return []  # It keeps its control plane's former templates.
    by_ref = {Ref.of(obj): obj for obj in members}
    plane = references.target(cluster, references.CLUSTER_PATHS[CONTROL_PLANE]) if cluster else None
    if plane and plane not in by_ref:
        return []  # Its kind may not have been read yet, and its machine template would seem unused.
    roots = {ref for ref, obj in by_ref.items() if not _could_stray(ref, obj)}
    used = roots | set(references.targets(cluster) if cluster else ())
    used |= {target for ref in used if ref in by_ref for target in references.targets(by_ref[ref])}
    # A health check has the name of what it watches.
    checked = {ref.name for ref in roots if ref.kind == DEPLOYMENT} | ({plane.name} if plane else set())
    return [
        obj
        for ref, obj in by_ref.items()
        if ref not in used
        and not is_deleting(obj)
        and not (ref.kind == "MachineHealthCheck" and name_of(obj) in checked)
    ]


def _could_stray(ref: Ref, obj: Object) -> bool:
    controlled = any(owner.get("controller") for owner in obj["metadata"].get("ownerReferences") or ())
    is_referrer = ref.group == keys.GROUP and ref.kind in REFERRER_KINDS
    return bool(applied_entry(obj)) and not (controlled or is_referrer or owners(obj, "ClusterClass"))
