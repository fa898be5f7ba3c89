"""Checks whether a Cluster has completed a change. A string says what is wrong, and is empty if nothing is."""

from collections.abc import Collection, Mapping
from datetime import datetime

from api import keys
from api.errors import UserError
from api.objects import Object, dig, is_deleting, labels_of, name_of
from reconciler.core.desired.hooks import AFTER_UPGRADE, pending_hooks
from reconciler.core.desired.upgrade_state import control_plane_state, reported_versions
from reconciler.core.plan import outcomes
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find, find_current
from reconciler.core.plan.impact.rules import MACHINE_SET_FIELDS, STRATEGY
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, Role

_GRACE_SECONDS = 10
# Either says by itself that no machine is old. Any other condition may be written a moment ahead of the counts.
_UP_TO_DATE = {"MachinesUpToDate": "True", "RollingOut": "False"}


def _reason(cluster: Object) -> str:
    """Returns the reason of TopologyReconciled, if it is about the Cluster's current generation."""
    return str(dig(find_current(cluster, TOPOLOGY_RECONCILED), "reason", default=""))


def follows_inputs(cluster: Object) -> bool:
    """Returns whether its last reconcile left no change undone, apart from the steps of an upgrade."""
    return _reason(cluster) in (outcomes.SUCCEEDED.reason, outcomes.UPGRADING)


def is_held(cluster: Object) -> bool:
    return _reason(cluster) == outcomes.HELD


def was_paused(cluster: Object) -> bool:
    """Returns whether it was paused at its last reconcile. Its status then says nothing of its health."""
    return bool(dig(find(cluster, TOPOLOGY_RECONCILED), "reason") == outcomes.PAUSED)


def failure(cluster: Object) -> str:
    condition = find(cluster, TOPOLOGY_RECONCILED) or {}
    return f"cannot be reconciled: {condition.get('message')}" if condition.get("reason") == outcomes.FAILED else ""


def healthy_since(cluster: Object) -> float:
    """Returns when the Cluster last became Available, was resumed, or recovered from a failed reconcile."""
    good = (("Available", "True"), ("Paused", "False"), (TOPOLOGY_RECONCILED, "True"))
    conditions = (found for kind, status in good if (found := find(cluster, kind)) and found.get("status") == status)
    times = (each.get("lastTransitionTime") for each in conditions)
    return max((datetime.fromisoformat(each).timestamp() for each in times if each), default=0)


def disruption(cluster: Object, deployments: Collection[Object]) -> str:
    """Says how the Cluster is replacing machines at present, if it is."""
    if dig(find(cluster, TOPOLOGY_RECONCILED), "reason") == outcomes.UPGRADING:
        return "upgrading"
    is_rolling = dig(find(cluster, "RollingOut"), "status") == "True" or any(map(is_replacing, deployments))
    return "replacing machines" if is_rolling else ""


def is_replacing(deployment: Object | None) -> bool:
    present = dig(deployment, "status", "replicas", default=0)
    return bool(
        dig(deployment, "status", "upToDateReplicas", default=present) < present and not _is_on_delete(deployment)
    )


def _is_on_delete(worker: Object | None) -> bool:
    return bool(dig(worker, *STRATEGY) == "OnDelete")


def may_be_stale(cluster: Object, since: float, now: float) -> bool:
    """Returns whether its failure predates its pin, so the Cluster reconciler may not have tried the new revision."""
    began = dig(find(cluster, TOPOLOGY_RECONCILED), "lastTransitionTime")
    is_older = bool(began) and datetime.fromisoformat(began).timestamp() < since - 1  # `since` is rounded up.
    return is_older and now < since + _GRACE_SECONDS


def unavailability(cluster: Object) -> str:
    return "" if dig(find(cluster, "Available"), "status") == "True" else "the Cluster is not Available"


def unfinished(
    cluster: Object, parents: Mapping[Role, Object], machine_sets: Collection[Object], machines: Collection[Object] = ()
) -> str:
    """Says what is unfinished. `parents` are the control plane and workers, whose specs must have the change."""
    for role, parent in parents.items():
        if lag := _lag(role, parent) or (role.kind == DEPLOYMENT and _old_machines(parent, machine_sets)):
            return f"{role} {lag}{_without_node(machines) if role == CONTROL_PLANE else ''}"
    # That hook waits for every Machine to have the version, which under OnDelete is up to a person.
    if (
        AFTER_UPGRADE in pending_hooks(cluster)
        and not is_held(cluster)
        and not any(map(_is_on_delete, parents.values()))
    ):
        return f"hook {AFTER_UPGRADE} has not let the upgrade end"
    if dig(find(cluster, "Available"), "observedGeneration", default=0) < cluster["metadata"]["generation"]:
        return "the Cluster has not reported Available since it last changed"
    return unavailability(cluster)


def _without_node(machines: Collection[Object]) -> str:
    """Names a control plane's Machine that has not come up. Its provider may replace no other until it is gone."""
    own = (each for each in machines if keys.CONTROL_PLANE in labels_of(each) and not is_deleting(each))
    name = min((name_of(each) for each in own if not dig(each, "status", "nodeInfo")), default="")
    return name and f"; Machine {name} has no Node: if it stays after an undo or a fix, delete it"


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
    if is_deleting(parent):
        return "is being deleted"
    is_hosted = role == CONTROL_PLANE and _is_hosted(parent)
    generation = parent["metadata"]["generation"]
    if role == CONTROL_PLANE and needs_conditions(parent):
        if not _is_up_to_date_by_condition(parent):
            return "has no status.observedGeneration, nor MachinesUpToDate=True or RollingOut=False at its generation"
    elif status.get("observedGeneration", generation if is_hosted else 0) < generation:
        return "has not reported since the change"
    if role == CONTROL_PLANE and _is_upgrading(parent):
        return f"does not run {spec['version']} yet"
    if is_hosted:
        return ""
    present = status.get("replicas", 0)
    wanted = spec.get("replicas", present)
    # The second name of each pair is that of contract v1beta1.
    current = status.get("upToDateReplicas", status.get("updatedReplicas", 0))
    available = status.get("availableReplicas", status.get("readyReplicas", 0))
    if current < max(wanted, present) and not _is_on_delete(parent):
        return f"has {current} of {max(wanted, present)} machines up to date"
    return f"has {available} of {wanted} machines available" if available < wanted else ""


def _is_upgrading(plane: Object) -> bool:
    try:
        return any(reported_versions(plane)) and control_plane_state(plane).upgrading
    except UserError:
        return False  # The Cluster's reconcile fails with it.


def _old_machines(deployment: Object, machine_sets: Collection[Object]) -> str:
    """Checks for old machines. A MachineDeployment reports a new generation before its MachineSets' counts catch up."""
    for each in () if _is_on_delete(deployment) else machine_sets:
        is_its = labels_of(each).get(keys.MACHINE_SET_DEPLOYMENT) == name_of(deployment)
        has_machines = dig(each, "spec", "replicas") or dig(each, "status", "replicas")
        if is_its and has_machines and any(dig(each, *path) != dig(deployment, *path) for path in MACHINE_SET_FIELDS):
            return f"still has machines in MachineSet {name_of(each)}"
    return ""
