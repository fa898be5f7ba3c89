"""The state of a Cluster, by what its controllers last reported."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from api.objects import Object, Ref, dig
from reconciler.core.plan import outcomes
from reconciler.core.plan.conditions import BULLET, TOPOLOGY_RECONCILED, find, is_error

AVAILABLE = "Available"


class State(StrEnum):
    """A Cluster's state, the most severe first."""

    FAILING = "failing"
    UNAVAILABLE = "unavailable"
    HELD = "held"
    PAUSED = "paused"
    UNRECONCILED = "unreconciled"
    UPGRADING = "upgrading"
    IN_ROLLOUT = "in rollout"
    CREATING = "creating"
    DELETING = "deleting"
    TO_CHECK = "to check"
    RECONCILED = "reconciled"


@dataclass(frozen=True)
class Row:
    ref: Ref
    state: State
    cause: str
    since: datetime | None


_BY_REASON = {
    outcomes.HELD: State.HELD,
    "MachineDeploymentsUpgradeDeferred": State.HELD,
    "MachinePoolsUpgradeDeferred": State.HELD,
    "Paused": State.PAUSED,
    "ClusterCreating": State.CREATING,
    "Deleting": State.DELETING,
}


def row_in_rollout(cluster: Object, waits_for: str | None) -> Row:
    """Returns the Cluster's row, given what it waits for in a rollout."""
    row = _by_topology(cluster)
    if waits_for and (not row or row.state is State.TO_CHECK):
        row = Row(Ref.of(cluster), State.IN_ROLLOUT, f"{waits_for}; {row.cause}" if row else waits_for, since=None)
    return _with_availability(cluster, row) or Row(Ref.of(cluster), State.RECONCILED, "", since=None)


def row_of(cluster: Object) -> Row | None:
    """Returns the Cluster's row, or None if it is reconciled and nothing says that it is not Available."""
    return _with_availability(cluster, _by_topology(cluster))


def _with_availability(cluster: Object, row: Row | None) -> Row | None:
    condition = find(cluster, AVAILABLE)
    if not condition or condition["status"] == "True":
        return row
    # Cluster API's message lists the conditions behind it. The row already says what TopologyReconciled does.
    listed = re.split(r"^\* ", condition.get("message", ""), flags=re.MULTILINE)
    causes = [one_line(each) for each in listed if each and not each.startswith(TOPOLOGY_RECONCILED)]
    if row and row.state is State.FAILING and listed[1:] and not causes:
        return row
    cause = f"{AVAILABLE}={condition['status']}: {'; '.join(causes) or condition.get('reason')}"
    if row and row.state in (State.FAILING, State.CREATING, State.DELETING):
        return replace(row, cause=f"{row.cause}; {cause}")
    also = f"; also {row.state}: {row.cause}" if row else ""
    return Row(Ref.of(cluster), State.UNAVAILABLE, cause + also, _time(condition.get("lastTransitionTime")))


def _by_topology(cluster: Object) -> Row | None:
    ref, meta, condition = Ref.of(cluster), cluster["metadata"], find(cluster, TOPOLOGY_RECONCILED)
    if not condition:
        return Row(ref, State.UNRECONCILED, "no controller has reported on it", _time(meta.get("creationTimestamp")))
    if condition["status"] != "True":
        reason, message = condition.get("reason", ""), condition.get("message", "")
        state = _state(cluster, reason, message)
        return Row(ref, state, one_line(message) or reason, _time(condition.get("lastTransitionTime")))
    if condition.get("observedGeneration", 0) < meta.get("generation", 0):
        edits = (entry.get("time", "") for entry in meta.get("managedFields") or () if dig(entry, "fieldsV1", "f:spec"))
        return Row(ref, State.UNRECONCILED, "its latest edit has not been reconciled", _time(max(edits, default=None)))
    if note := condition.get("message"):
        return Row(ref, State.TO_CHECK, one_line(note), since=None)
    return None


def one_line(message: str) -> str:
    head, *bullets = (" ".join(part.split()) for part in message.split(BULLET))
    return f"{head.removesuffix(':')}: {'; '.join(bullets)}" if bullets else head


def _state(cluster: Object, reason: str, message: str) -> State:
    if reason in _BY_REASON:
        return _BY_REASON[reason]
    if ("Upgrad" not in reason and "CreatePending" not in reason) or is_error(cluster, TOPOLOGY_RECONCILED):
        return State.FAILING
    return State.HELD if outcomes.HOOKS_BLOCK in message else State.UPGRADING


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
