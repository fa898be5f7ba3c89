"""Conditions, in both of Cluster API's lists."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from api.objects import Object, dig, present, put

TOPOLOGY_RECONCILED = "TopologyReconciled"
MAX_MESSAGE = 8192
BULLET = "\n  * "

_CURRENT = ("conditions",)
_DEPRECATED = ("deprecated", "v1beta1", "conditions")
# Cluster API's controllers keep this order. Another would have them rewrite the list after each of our writes.
_FIRST = (
    "Available RemoteConnectionProbe InfrastructureReady ControlPlaneInitialized ControlPlaneAvailable "
    "WorkersAvailable TopologyReconciled RollingOut Remediating ScalingDown ScalingUp ControlPlaneMachinesReady "
    "WorkerMachinesReady ControlPlaneMachinesUpToDate WorkerMachinesUpToDate"
)
_RANKS = {name: rank for rank, name in enumerate(_FIRST.split())} | {"Paused": 101, "Deleting": 102}
# The reason and severity in the deprecated list, where they are not the same reason and Info.
_OLD_REASONS = {
    "ReconcileFailed": ("TopologyReconcileFailed", "Error"),
    "VariableDiscoveryFailed": ("VariableDiscoveryFailed", "Error"),
    "RefVersionsNotUpToDate": ("OutdatedRefVersions", "Warning"),
    "NotDiscovered": ("DiscoveryFailed", "Error"),
    "InternalError": ("InternalError", ""),
}
_OLD_TYPES = {"VariablesReady": "VariablesReconciled", "Paused": None}


@dataclass(frozen=True)
class Outcome:
    status: str
    reason: str
    message: str = ""
    is_error: bool = False  # Gives it severity Error, for a failure under a reason that does not say so.
    # Further lines of the message, which leave the outcome what it is.
    notes: tuple[str, ...] = field(default=(), compare=False)


def find(obj: Object, condition_type: str) -> Object | None:
    return _named(dig(obj, "status", *_CURRENT) or [], condition_type)


def find_current(obj: Object, condition_type: str) -> Object | None:
    """Returns the condition, unless it is about an older generation of the object."""
    found = find(obj, condition_type)
    return found if found and found.get("observedGeneration") == obj["metadata"].get("generation", 0) else None


def is_error(obj: Object, condition_type: str) -> bool:
    """Returns whether the condition has severity Error, which only the deprecated list records."""
    return bool(dig(_named(dig(obj, "status", *_DEPRECATED) or [], condition_type), "severity") == "Error")


def with_condition(status: Object, condition_type: str, outcome: Outcome, generation: int, now: str) -> Object:
    """Returns `status` with that condition set, and all others unchanged."""
    message = BULLET.join(filter(None, (outcome.message, *outcome.notes)))
    message = message if len(message) <= MAX_MESSAGE else message[: MAX_MESSAGE - 3] + "..."
    fields = {"type": condition_type, "status": outcome.status, "reason": outcome.reason, "message": message}
    listed = _set(dig(status, *_CURRENT) or [], fields | {"observedGeneration": generation}, ("status",), now)
    status = put(status, _CURRENT, sorted(listed, key=lambda each: (_RANKS.get(each["type"], 100), each["type"])))
    if not (old_type := _OLD_TYPES.get(condition_type, condition_type)):
        return status
    reason, severity = _OLD_REASONS.get(outcome.reason, (outcome.reason, "Error" if outcome.is_error else "Info"))
    details = {} if outcome.status == "True" else present(reason=reason, severity=severity, message=message)
    fields = {"type": old_type, "status": outcome.status, **details}
    listed = _set(dig(status, *_DEPRECATED) or [], fields, ("status", "reason", "severity", "message"), now)
    return put(status, _DEPRECATED, sorted(listed, key=lambda each: (each["type"] != "Ready", each["type"])))


def _named(conditions: Sequence[Object], condition_type: str) -> Object | None:
    return next((each for each in conditions if each["type"] == condition_type), None)


def _set(conditions: Sequence[Object], condition: Object, transitions: Sequence[str], now: str) -> list[Object]:
    old = _named(conditions, condition["type"]) or {}
    moved = any(old.get(key) != condition.get(key) for key in transitions)
    since = now if moved else old.get("lastTransitionTime", now)
    return [*(each for each in conditions if each is not old), {**condition, "lastTransitionTime": since}]
