"""Holds a Cluster's objects at one moment, and says whether its controllers still have work to do."""

from dataclasses import dataclass

from api.objects import Object, annotations_of, dig, is_deleting, labels_of, name_of
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find_current

_REVISION = "machinedeployment.clusters.x-k8s.io/revision"


def is_observed(obj: Object) -> bool:
    return bool(dig(obj, "status", "observedGeneration") == obj["metadata"]["generation"])


@dataclass(frozen=True)
class Snapshot:
    cluster: Object
    control_planes: list[Object]
    deployments: list[Object]
    sets: list[Object]
    machines: list[Object]

    @property
    def reconciled(self) -> Object:
        return find_current(self.cluster, TOPOLOGY_RECONCILED) or {}

    @property
    def failure(self) -> str:
        return str(self.reconciled["message"]) if self.reconciled.get("reason") == "ReconcileFailed" else ""

    @property
    def machine_names(self) -> dict[str, str]:
        """Returns each Machine's name by its uid."""
        return {machine["metadata"]["uid"]: name_of(machine) for machine in self.machines}

    @property
    def generations(self) -> dict[str, int]:
        objects = [*self.control_planes, *self.deployments, *self.sets, *self.machines]
        return {obj["metadata"]["uid"]: obj["metadata"]["generation"] for obj in objects}

    def describe_machines(self) -> list[Object]:
        return [
            {
                "name": name_of(machine),
                "owner": next((ref["name"] for ref in machine["metadata"].get("ownerReferences", ())), None),
                "version": machine["spec"].get("version"),
                "created": machine["metadata"]["creationTimestamp"],
                "upToDate": dig(find_current(machine, "UpToDate"), "status") == "True",
            }
            for machine in self.machines
        ]

    def unfinished(self) -> str:
        """Returns the first thing that a controller has yet to do, or an empty string."""
        if not self.reconciled or not self.control_planes:
            return "the topology is not reconciled"
        for owner in (*self.control_planes, *self.deployments, *self.sets):
            if is_deleting(owner) or not is_observed(owner) or not _has(owner, "replicas", "availableReplicas"):
                return f"{owner['kind']} {name_of(owner)} is scaling, or has not seen its edit"
        for owner in (*self.control_planes, *self.deployments):
            if not _is_on_delete(owner) and not (_has(owner, "upToDateReplicas") and self._has_no_old_set(owner)):
                return f"{owner['kind']} {name_of(owner)} is rolling out"
        wanted = sum(owner["spec"]["replicas"] for owner in (*self.control_planes, *self.deployments))
        if len(self.machines) != wanted or any(map(is_deleting, self.machines)):
            return "Machines are being created or deleted"
        # An upgrade never finishes while an OnDelete MachineDeployment keeps Machines of the old version.
        if self.reconciled["reason"] == "ClusterUpgrading" and not self._upgrade_is_blocked():
            return "the Cluster is upgrading"
        return ""

    def _has_no_old_set(self, owner: Object) -> bool:
        return all(
            annotations_of(each).get(_REVISION) == annotations_of(owner).get(_REVISION)
            for each in self.sets
            if each["spec"]["replicas"] and _belongs(each, owner)
        )

    def _upgrade_is_blocked(self) -> bool:
        return any(
            machine["spec"]["version"] != deployment["spec"]["template"]["spec"]["version"]
            for deployment in filter(_is_on_delete, self.deployments)
            for machine in self.machines
            if _belongs(machine, deployment)
        )


def _has(owner: Object, *counts: str) -> bool:
    return all(dig(owner, "status", count, default=0) == owner["spec"]["replicas"] for count in counts)


def _is_on_delete(owner: Object) -> bool:
    return bool(dig(owner, "spec", "rollout", "strategy", "type") == "OnDelete")


def _belongs(obj: Object, deployment: Object) -> bool:
    return labels_of(obj).get("cluster.x-k8s.io/deployment-name") == name_of(deployment)
