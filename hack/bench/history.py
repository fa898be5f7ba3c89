"""The `history` scenario: how long `topologist history` takes for a fleet whose records are full."""

from api.history import MOST_ENTRIES, Cause, ClusterHistorySpec, Entry, Manager, Part
from api.objects import Object
from hack.bench import commands
from hack.bench.fleet import CLASS_NAMESPACE, Fleet
from reconciler.core.history.record import to_store
from reconciler.sandbox.server import Server


def run(server: Server, fleet: Fleet, runs: int) -> None:
    # The command reads no Cluster, and the sandbox collects no garbage, so the owners need not exist.
    owners = ({"name": f"c{n}", "namespace": CLASS_NAMESPACE, "uid": f"uid-{n}"} for n in range(fleet.clusters))
    fleet.create_all([_full_history({"metadata": owner}) for owner in owners])
    for output in "text", "json":
        commands.measure(server, f"history as {output}", runs, "history", "-o", output, clusters=fleet.clusters)


def _full_history(cluster: Object) -> Object:
    """Returns as many entries as are kept, each a roll of the control plane and two workers."""
    when, meta = "2030-01-01T00:00:00Z", cluster["metadata"]
    cause = Cause(
        type="Variable",
        name="image",
        object=f"Cluster {meta['namespace']}/{meta['name']}",
        generation=2,
        managers=[Manager(name="kustomize-controller", time=when)],
        change_cause="Move to this month's image",
    )
    roles = "ControlPlane", "MachineDeployment/md-0", "MachineDeployment/md-1"
    parts = [Part(role=role, action="Replace", replaced=3) for role in roles]
    entries = [
        Entry(
            id=f"{n:010}", started_at=when, finished_at=when, revision="example-0123456789", causes=[cause], parts=parts
        )
        for n in range(MOST_ENTRIES)
    ]
    return to_store(ClusterHistorySpec(entries=entries), None, cluster)
