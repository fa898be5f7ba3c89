"""Tells which writes put back a hand edit, and whose edit it was."""

from collections.abc import Iterable, Iterator

import structlog

from api.objects import Object, Ref, name_of, overlap
from reconciler.controllers import metrics
from reconciler.controllers.writer import Writer
from reconciler.core.identity import applied_entry
from reconciler.core.plan import drift
from reconciler.core.plan.steps import Create, Plan, Step, Update
from reconciler.sources.caches import Caches

HAND_EDIT = "HandEditReverted"  # The reason of the Event.
log = structlog.get_logger()


class HandEdits:
    """A changed field names its manager. A removed one does not, and is known only from the watch."""

    def __init__(self, caches: Caches, writer: Writer) -> None:
        self._writer = writer
        self._owned_before: dict[Ref, Object] = {}  # Of the objects in which someone has taken a field from us.
        caches.subscribe(self._on_change)

    def note(self, plan: Plan, steps: Iterable[Step]) -> list[str]:
        """Counts the steps that put back a hand edit, and describes each edit by its field, never by its value."""
        found = []
        for step in steps:
            stored = plan.observed.get(step.role)
            if stored and isinstance(step, Create | Update) and (reverted := list(self._reverted(step, stored))):
                metrics.HAND_EDITS.labels(stored["kind"]).inc()
                found += reverted
        for each in (found := list(dict.fromkeys(found))):
            log.warning(each)
        return found

    def _reverted(self, step: Create | Update, stored: Object) -> Iterator[str]:
        edits = [(each.path, f"{each.manager} had changed") for each in drift.overwritten(stored, step.object)]
        if owned := self._owned_before.pop(Ref.of(stored), None):
            edits += [(path, "someone had removed") for path in drift.removed(stored, step.object, owned)]
        for path, deed in edits:
            for change in step.changes:
                if change.alters_value and overlap(change.path, path):
                    yield f"Put back {change.field} of {stored['kind']} {name_of(stored)}, which {deed}"

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        if not old or not (before := applied_entry(old)):
            return
        if not new:
            self._owned_before.pop(Ref.of(old), None)
        elif applied_entry(new) != before and self._writer.enabled and not self._writer.is_writing(new):
            self._owned_before.setdefault(Ref.of(new), before.get("fieldsV1") or {})
