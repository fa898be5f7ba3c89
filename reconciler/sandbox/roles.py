"""Finds a Cluster's live objects by following references, and names each by its role."""

from api import keys
from api.objects import Object, dig, group_of, labels_of, name_of
from reconciler.sandbox.client import Api

_WORKERS = {"MachineDeployment": keys.DEPLOYMENT_NAME, "MachinePool": keys.POOL_NAME}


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
    for kind, label in _WORKERS.items():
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
    for condition in dig(cluster, "status", "conditions", default=()):
        current = condition.get("observedGeneration") == cluster["metadata"]["generation"]
        if condition["type"] == "TopologyReconciled" and current:
            return dict(condition)
    return None
