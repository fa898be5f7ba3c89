"""The `churn` scenario: whether a controller's memory grows as Clusters come and go."""

from api import keys
from hack.bench import phases
from hack.bench.fleet import CLASS_NAMESPACE, Fleet, cluster
from hack.bench.subject import Subject, report

_PARTS = (
    "MachineDeployment",
    "MachineHealthCheck",
    "ExampleControlPlane",
    "ExampleCluster",
    "ExampleMachineTemplate",
    "ExampleConfigTemplate",
)


def run(fleet: Fleet, subject: Subject, rounds: int) -> None:
    """Creates and deletes the fleet in each round, under new names."""
    phases.start(fleet, subject)
    for number in range(rounds):
        names = (f"r{number}-c{index}" for index in range(fleet.clusters))
        fleet.create_all([cluster(name, CLASS_NAMESPACE, fleet.workers) for name in names])
        subject.wait_for("the Clusters to be created", fleet.is_created, interval=0.5)
        fleet.api.request("DELETE", fleet.api.path("Cluster"))
        # The sandbox has no garbage collector.
        for kind in _PARTS:
            fleet.api.request("DELETE", f"{fleet.api.path(kind)}?labelSelector={keys.CLUSTER_NAME}")
        subject.settle("the Clusters to be gone", lambda: not fleet.deployments())
        report("churn", deleted=(number + 1) * fleet.clusters, memory_mib=subject.usage().memory_mib)
