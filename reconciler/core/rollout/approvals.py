"""Approvals, promotions and dismissals. They are stored on the target revision, which no Git sync touches."""

from collections.abc import Sequence, Set

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from api import rollout
from api.objects import Object, annotations_of
from api.rollout import StoredApproval

APPROVAL, PROMOTION, DISMISSAL = "Approval", "Promotion", "Dismissal"
_MOST_EXPIRED = 20  # Approvals that no longer allow anything are kept as a record.
_STORED = TypeAdapter(list[StoredApproval])


def approvals_of(revision: Object) -> list[StoredApproval]:
    """Returns the approvals, oldest first. An annotation that cannot be read allows nothing."""
    try:
        return _STORED.validate_json(annotations_of(revision).get(rollout.APPROVALS, "[]"))
    except ValidationError:
        return []


def adding(revision: Object, new: StoredApproval) -> Object:
    """Returns the patch that records `new`. An earlier approval of the same kind expires if `new` covers it."""
    covers = set(new.contents).issuperset
    earlier = [
        _narrowed(each) if each.kind == new.kind and covers(each.contents) else each for each in approvals_of(revision)
    ]
    return _patch([*earlier, new])


def lapsing(revision: Object, pending: Set[str]) -> Object | None:
    """Returns the patch that limits approvals to the `pending` changes. One that comes back needs a new approval."""
    before = approvals_of(revision)
    after = [_narrowed(each, pending) for each in before]
    return None if after == before else _patch(after)


def _narrowed(approval: StoredApproval, to: Set[str] = frozenset()) -> StoredApproval:
    return approval.model_copy(update={"contents": [each for each in approval.contents if each in to]})


def _patch(approvals: Sequence[StoredApproval]) -> Object:
    dropped = [each for each in approvals if not each.contents][:-_MOST_EXPIRED]
    kept = [each.wire() for each in approvals if each not in dropped]
    return {"metadata": {"annotations": {rollout.APPROVALS: to_json(kept).decode()}}}
