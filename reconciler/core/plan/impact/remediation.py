"""Finds the changes by which a health check comes to replace Machines that are working."""

from collections.abc import Iterator

from api import keys
from api.objects import Json, Object, dig
from reconciler.core.plan.changes import ABSENT, Change
from reconciler.core.plan.impact.ruling import IN_PLACE, Impact, Ruling, Trigger

NODE_CONDITIONS = ("spec", "checks", "unhealthyNodeConditions")
MACHINE_CONDITIONS = ("spec", "checks", "unhealthyMachineConditions")
# Where a worker and a control plane have the annotations that reach their Machines.
_ANNOTATIONS = ("spec", "template", "metadata", "annotations"), ("spec", "machineTemplate", "metadata", "annotations")
_SKIPS = (keys.SKIP_REMEDIATION, keys.PAUSED)
_LIMITS = ("remediation", "remediationStrategy")
# The status that a working Node has. Only its Nodes could tell for any other condition.
_HEALTHY_NODE = {"Ready": "True"} | dict.fromkeys(
    ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"), "False"
)
_NORMALLY_FALSE = ("Deleting", "Paused", "Updating", "UpToDate")  # On a Machine. The last is, during any rollout.

_UNHEALTHY = Ruling(Impact.IN_PLACE, Trigger.HEALTH_CHECK)


def of_parent(change: Change, parent: Object, check: Object | None) -> Ruling | None:
    """Rules on a change to a control plane or worker, given as desired. None if it has no bearing on remediation."""
    if change.path[:-1] in _ANNOTATIONS:
        if change.path[-1] == keys.REMEDIATE and change.before is ABSENT:
            return _may(_annotated(parent))  # Someone's own health check may select them, if the topology has none.
        if change.path[-1] in _SKIPS and change.after is ABSENT:
            return _may(_existing_cause(parent, check)) or _UNHEALTHY
    elif change.path == ("spec", "replicas") and change.before == 1 and dig(parent, "spec", "machineTemplate"):
        return _may(_existing_cause(parent, check))  # A control plane's only Machine is never remediated.
    elif change.path[1:2] and change.path[1] in _LIMITS:
        return _may(_existing_cause(parent, check)) or _UNHEALTHY
    return None


def of_check(change: Change | None, parent: Object, check: Object) -> Ruling:
    """Rules on a change to a health check, or with None on its creation."""
    if change and not change.in_spec:
        return IN_PLACE
    for path in NODE_CONDITIONS, MACHINE_CONDITIONS:
        if change is None or change.path == path:
            known = set(_entries(change.before if change else None))
            for kind, status in _entries(dig(check, *path)):
                if (kind, status) not in known and _matches_working(path, kind, status) is not False:
                    return _may(_matching(kind, status)) or _UNHEALTHY
    return _may(_existing_cause(parent, check)) or _UNHEALTHY


def _existing_cause(parent: Object, check: Object | None) -> str:
    """Says why the health check would remediate working Machines as soon as nothing else keeps it from that."""
    for path in NODE_CONDITIONS, MACHINE_CONDITIONS:
        for kind, status in _entries(dig(check, *path)):
            if _matches_working(path, kind, status):
                return _matching(kind, status)
    return _annotated(parent)


def _annotated(parent: Object) -> str:
    found = any(keys.REMEDIATE in (dig(parent, *path) or {}) for path in _ANNOTATIONS)
    return f"a health check replaces every Machine with {keys.REMEDIATE}, and then each new one too" if found else ""


def _matching(kind: str, status: str) -> str:
    return f"a Machine that works may have {kind}={status}, and the health check then replaces it"


def _matches_working(path: tuple[str, ...], kind: str, status: str) -> bool | None:
    if status == "Unknown":
        return False
    if path == MACHINE_CONDITIONS:
        return (status == "False") == (kind in _NORMALLY_FALSE) or kind == "UpToDate"
    return status == _HEALTHY_NODE[kind] if kind in _HEALTHY_NODE else None


def _entries(conditions: Json) -> Iterator[tuple[str, str]]:
    for each in conditions if isinstance(conditions, list) else ():
        yield str(dig(each, "type")), str(dig(each, "status"))


def _may(reason: str) -> Ruling | None:
    return Ruling(Impact.MAY_REPLACE, Trigger.ALL, reason) if reason else None
