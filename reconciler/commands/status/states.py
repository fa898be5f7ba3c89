"""The Clusters that need a look, by what their controller last reported."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from api.objects import Object, Ref, dig
from reconciler.core.plan import outcomes
from reconciler.core.plan.conditions import BULLET, TOPOLOGY_RECONCILED, find, is_error


class State(StrEnum):
    """The state of a Cluster that needs attention, the most urgent first."""

    FAILING = "failing"
    HELD = "held"
    PAUSED = "paused"
    UNRECONCILED = "unreconciled"
    UPGRADING = "upgrading"
    IN_ROLLOUT = "in rollout"
    CREATING = "creating"
    DELETING = "deleting"
    TO_CHECK = "to check"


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


def rows(clusters: Iterable[Object], rollout_of: Callable[[Object], str | None]) -> list[Row]:
    found: list[Row] = []
    for cluster in clusters:
        row = row_of(cluster)
        if (not row or row.state is State.TO_CHECK) and (cause := rollout_of(cluster)):
            row = Row(Ref.of(cluster), State.IN_ROLLOUT, f"{cause}; {row.cause}" if row else cause, since=None)
        found += filter(None, [row])
    return sorted(found, key=lambda row: (list(State).index(row.state), row.ref))


def row_of(cluster: Object) -> Row | None:
    """Returns the Cluster's row, or None if it is reconciled."""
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
    return f"{head}: {'; '.join(bullets)}" if bullets else head


def _state(cluster: Object, reason: str, message: str) -> State:
    if reason in _BY_REASON:
        return _BY_REASON[reason]
    if ("Upgrad" not in reason and "CreatePending" not in reason) or is_error(cluster, TOPOLOGY_RECONCILED):
        return State.FAILING
    return State.HELD if outcomes.HOOKS_BLOCK in message else State.UPGRADING


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
