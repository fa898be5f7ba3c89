"""Fills a fleet's ClusterHistories, for the `commands` scenario."""

from api.history import MOST_ENTRIES, Cause, ClusterHistorySpec, Entry, Manager, Part
from api.objects import Object
from reconciler.core.history.record import to_store


def full_history(cluster: Object) -> Object:
    """Returns as many entries as are kept, each a roll of the control plane and two workers."""
    time, meta = "2030-01-01T00:00:00Z", cluster["metadata"]
    cause = Cause(
        type="Variable",
        name="image",
        object=f"Cluster {meta['namespace']}/{meta['name']}",
        generation=2,
        managers=[Manager(name="kustomize-controller", time=time)],
        change_cause="Move to this month's image",
    )
    roles = "ControlPlane", "MachineDeployment/md-0", "MachineDeployment/md-1"
    parts = [Part(role=role, action="Replace", replaced=3) for role in roles]
    entries = [
        Entry(id=f"{n:010}", started_at=time, finished_at=time, revision="example-0123456789", causes=[cause], parts=parts)
        for n in range(MOST_ENTRIES)
    ]
    return to_store(ClusterHistorySpec(entries=entries), None, cluster)
