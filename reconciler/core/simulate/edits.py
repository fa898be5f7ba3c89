"""What changes about a Cluster without the controller, so that no pause, pin or brake holds it."""

from collections.abc import Iterator

from api import keys
from api.objects import Object, annotations_of, dig, same
from reconciler.core.plan.changes import ABSENT, Change
from reconciler.core.plan.impact.ruling import Impact, Ruling, Trigger
from reconciler.core.plan.steps import Update
from reconciler.core.roles import CLUSTER
from reconciler.core.simulate.operations import Operation, cluster_changes

OWN_EDIT = "the Cluster's own edit"
LIVE_CLASS = (
    "Cluster API reads this from the live class: it reaches every Cluster at once, and no pin or undo changes that"
)
_GATES, _PAUSED = ("spec", "availabilityGates"), ("spec", "paused")
_METADATA = ("metadata", "labels"), ("metadata", "annotations")
_COPIES = (keys.CONVERSION_DATA, keys.LAST_APPLIED)  # Each holds the whole Cluster, variables included.
_HOLDS = (keys.BRAKE, keys.PAUSED, keys.DEFER_UPGRADE, keys.HOLD_UPGRADE_SEQUENCE)
_RESUMES = Ruling(Impact.IN_PLACE, Trigger.BACKLOG)
_RELEASES = Ruling(Impact.MAY_REPLACE, Trigger.ALL, "whatever is held goes ahead, and files don't say what that is")


def edits(before: tuple[Object, Object], after: tuple[Object, Object], *, is_assumed: bool) -> Iterator[Operation]:
    """Compares two pairs of a Cluster and its class. With `is_assumed`, what the first was holding is unknown."""
    (old, old_class), (new, new_class) = before, after

    def operation(cause: str, *changes: Change) -> Operation:
        return Operation(Update(CLUSTER, new, old, changes), cause=cause)

    def ruled(change: Change) -> Change:
        resumes = change.path == _PAUSED and change.before is True
        if is_assumed and (resumes or (change.path[-1] in _HOLDS and change.after is ABSENT)):
            return change._replace(ruling=_RELEASES)
        return change._replace(ruling=_RESUMES) if resumes else change

    own = [each for each in cluster_changes(old, new) if each.in_spec or each.path[:2] in _METADATA]
    if own := [ruled(each) for each in own if each.path[-1] not in _COPIES]:
        yield operation(OWN_EDIT, *own)
    if not old_class or not new_class:
        return
    was, now = (dig(cluster, *_GATES) or dig(cls, *_GATES, default=ABSENT) for cluster, cls in (before, after))
    if not dig(new, *_GATES) and not same(was, now):
        yield operation(LIVE_CLASS, Change(_GATES, was, now))
    still_braked = any(keys.BRAKE in annotations_of(each) for each in after)
    if is_assumed and keys.BRAKE in annotations_of(old_class) and not still_braked:
        change = Change(("metadata", "annotations", keys.BRAKE), annotations_of(old_class)[keys.BRAKE], ABSENT)
        yield operation("the brake is lifted from its class", ruled(change))
