"""Finds a Cluster's live objects by following references, and names each by its role."""

from api import keys
from api.objects import Object, dig, group_of, labels_of, name_of
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find_current
from reconciler.core.roles import NAME_LABELS
from reconciler.sandbox.client import Api


def objects_by_role(api: Api, cluster: Object) -> dict[str, Object]:
    """Returns a Cluster's objects by role, such as `ControlPlane/healthCheck`, `MachineDeployment/general/bootstrap`.

    An object that does not exist is left out.
    """
    namespace = cluster["metadata"]["namespace"]
    found = {"Cluster": cluster}

    def follow(role: str, ref: Object | None) -> None:
        if ref:
            group = ref.get("apiGroup") or group_of(ref["apiVersion"])
            if target := api.find(f"{ref['kind']}.{group}", ref["name"], namespace):
                found[role] = target

    def follow_health_check(role: str) -> None:
        ref = {"apiGroup": keys.GROUP, "kind": "MachineHealthCheck", "name": name_of(found[role])}
        follow(f"{role}/healthCheck", ref)

    follow("InfrastructureCluster", dig(cluster, "spec", "infrastructureRef"))
    follow("ControlPlane", dig(cluster, "spec", "controlPlaneRef"))
    if "ControlPlane" in found:
        machines = dig(found["ControlPlane"], "spec", "machineTemplate")
        ref = dig(machines, "spec", "infrastructureRef") or dig(machines, "infrastructureRef")
        follow("ControlPlane/infrastructure", ref)
        follow_health_check("ControlPlane")
    for kind, label in NAME_LABELS.items():
        for worker in api.list(kind, namespace, f"{keys.CLUSTER_NAME}={name_of(cluster)},{keys.OWNED},{label}"):
            role = f"{kind}/{labels_of(worker)[label]}"
            found[role] = worker
            machine = worker["spec"]["template"]["spec"]
            follow(f"{role}/bootstrap", dig(machine, "bootstrap", "configRef"))
            follow(f"{role}/infrastructure", machine.get("infrastructureRef"))
            if kind == "MachineDeployment":
                follow_health_check(role)
    return found


def reconciled_condition(cluster: Object) -> Object | None:
    """Returns the Cluster's `TopologyReconciled` condition, unless it is for an older generation."""
    return find_current(cluster, TOPOLOGY_RECONCILED)
