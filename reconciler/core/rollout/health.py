"""Checks whether a Cluster has completed a change. A string says what is wrong, and is empty if nothing is."""

from collections.abc import Collection, Mapping
from datetime import datetime

from api import keys
from api.objects import Object, dig, labels_of, name_of
from reconciler.core import references
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find
from reconciler.core.plan.outcomes import FAILED
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, Role

_GRACE_SECONDS = 10
# Either says by itself that no machine is old. Any other condition may be written a moment ahead of the counts.
_UP_TO_DATE = {"MachinesUpToDate": "True", "RollingOut": "False"}


def failure(cluster: Object) -> str:
    condition = find(cluster, TOPOLOGY_RECONCILED)
    return f"cannot be reconciled: {condition.get('message')}" if condition and condition["reason"] == FAILED else ""


def may_be_stale(cluster: Object, since: float, now: float) -> bool:
    """Returns whether its failure predates its pin, so the Cluster reconciler may not have tried the new revision."""
    began = dig(find(cluster, TOPOLOGY_RECONCILED), "lastTransitionTime")
    is_older = bool(began) and datetime.fromisoformat(began).timestamp() < since - 1  # `since` is rounded up.
    return is_older and now < since + _GRACE_SECONDS


def unavailability(cluster: Object) -> str:
    return "" if dig(find(cluster, "Available"), "status") == "True" else "the Cluster is not Available"


def unfinished(cluster: Object, parents: Mapping[Role, Object], machine_sets: Collection[Object]) -> str:
    """Says what is unfinished. `parents` are the control plane and workers, whose specs must have the change."""
    for role, parent in parents.items():
        if lag := _lag(role, parent) or (role.kind == DEPLOYMENT and _old_machines(parent, machine_sets)):
            return f"{role} {lag}"
    if dig(find(cluster, "Available"), "observedGeneration", default=0) < cluster["metadata"]["generation"]:
        return "the Cluster has not reported Available since it last changed"
    return unavailability(cluster)


def needs_conditions(plane: Object) -> bool:
    """Returns whether only conditions can date a control plane's status: the contract needs no observedGeneration."""
    return not _is_hosted(plane) and dig(plane, "status", "observedGeneration") is None


def _is_hosted(plane: Object) -> bool:
    return not {"machineTemplate", "replicas"} & (plane.get("spec") or {}).keys()


def _is_up_to_date_by_condition(plane: Object) -> bool:
    # The second list is where contract v1beta1 has conditions of today's form.
    conditions = (each for at in ((), ("v1beta2",)) for each in dig(plane, "status", *at, "conditions") or ())
    current = (each for each in conditions if each.get("observedGeneration") == plane["metadata"]["generation"])
    return any((each.get("type"), each.get("status")) in _UP_TO_DATE.items() for each in current)


def _lag(role: Role, parent: Object) -> str:
    spec, status = parent.get("spec") or {}, parent.get("status") or {}
    is_hosted = role == CONTROL_PLANE and _is_hosted(parent)
    generation = parent["metadata"]["generation"]
    if role == CONTROL_PLANE and needs_conditions(parent):
        if not _is_up_to_date_by_condition(parent):
            return "has no status.observedGeneration, nor MachinesUpToDate=True or RollingOut=False at its generation"
    elif status.get("observedGeneration", generation if is_hosted else 0) < generation:
        return "has not reported since the change"
    if is_hosted:
        return ""
    present = status.get("replicas", 0)
    wanted = spec.get("replicas", present)
    # The second name of each pair is that of contract v1beta1.
    current = status.get("upToDateReplicas", status.get("updatedReplicas", 0))
    available = status.get("availableReplicas", status.get("readyReplicas", 0))
    if current < max(wanted, present):
        return f"has {current} of {max(wanted, present)} machines up to date"
    return f"has {available} of {wanted} machines available" if available < wanted else ""


def _old_machines(deployment: Object, machine_sets: Collection[Object]) -> str:
    """Checks for old machines. A MachineDeployment reports a new generation before its MachineSets' counts catch up."""
    templates = set(references.targets(deployment))
    for each in machine_sets:
        is_its = labels_of(each).get(keys.MACHINE_SET_DEPLOYMENT) == name_of(deployment)
        has_machines = dig(each, "spec", "replicas") or dig(each, "status", "replicas")
        if is_its and has_machines and set(references.targets(each)) != templates:
            return f"still has machines in MachineSet {name_of(each)}"
    return ""
