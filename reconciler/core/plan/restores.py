"""Finds the workers that a restore has yet to bring back, so that no second one is created in their place."""

from collections.abc import Iterator
from datetime import UTC, datetime

from api.objects import Object, dig, is_deleting, name_of
from reconciler.core import references
from reconciler.core.desired import names
from reconciler.core.desired.observed import Observed
from reconciler.core.identity import applied_entry, owners, whose
from reconciler.core.roles import INFRASTRUCTURE_CLUSTER, Role

WAIT_SECONDS = 60


def awaited_workers(observed: Observed, now: float) -> dict[Role, float]:
    """Returns each missing worker whose restored templates are there, and the time at which the wait for it ends."""
    scope, awaited = observed.scope, {}
    for role in () if scope.is_new else scope.members:
        if role.is_worker and role not in observed.objects and (restored := list(_restored_parts(observed, role))):
            # A restore gives each object a new creation time, so the wait needs no record and survives a restart.
            until = max(map(_created, [scope.object, *restored])) + WAIT_SECONDS
            if now < until:
                awaited[role] = until
    return awaited


def wait_cause(until: float) -> str:
    return (
        f"a worker's templates seem to have been restored, so it has until {datetime.fromtimestamp(until, UTC):%FT%TZ} "
        "to be restored too, and is then created anew; pause the Cluster if the restore needs longer"
    )


def _restored_parts(observed: Observed, worker: Role) -> Iterator[Object]:
    for role in map(worker.with_part, references.WORKER_PATHS):
        for obj in observed.of_cluster(*observed.kind(role)):
            identity = whose(obj)
            if identity and identity.worker == worker and not is_deleting(obj) and not _is_own(observed, role, obj):
                yield obj


def _is_own(observed: Observed, role: Role, obj: Object) -> bool:
    """Returns whether we made it for this very Cluster: in an interrupted creation, or for a worker that has gone."""
    if _has_derived_name(observed, role, name_of(obj)):
        return True
    # A restoring tool can carry over owners and managedFields, but not names that fit the Cluster's new uid.
    infrastructure = observed.names[INFRASTRUCTURE_CLUSTER]
    is_owned = any(owner["uid"] == observed.scope.cluster.metadata.uid for owner in owners(obj, "Cluster"))
    return bool(is_owned and applied_entry(obj)) and _has_derived_name(observed, INFRASTRUCTURE_CLUSTER, infrastructure)


def _has_derived_name(observed: Observed, role: Role, name: str) -> bool:
    derived = {names.candidate(observed.scope, role, probe) for probe in range(names.PROBES)}
    return name in derived and len(derived) > 1  # A naming template may leave out the part that the uid decides.


def _created(obj: Object) -> float:
    text = dig(obj, "metadata", "creationTimestamp")
    return datetime.fromisoformat(text).timestamp() if text else 0
