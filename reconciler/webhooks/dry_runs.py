"""Lets the Clusters of one namespace share a dry run, so that a warning about a class covers a large fleet in time."""

from dataclasses import dataclass, field

from pydantic_core import to_json

from api import keys
from api.objects import Json, Object, annotations_of, labels_of, same, without
from reconciler.core.plan.changes import differences
from reconciler.core.questions import DryRun
from reconciler.core.simulate.overlay import applied
from reconciler.sources.answers import LiveAnswerer

_NAMES = ("infrastructureRef", "name"), ("configRef", "name")


@dataclass
class SharingAnswerer(LiveAnswerer):
    """Sends no dry run for a change that the server has stored as asked, in an object with the same labels.

    It misses a webhook that goes by an object's name, or by a field that does not change. So it must decide no write.
    """

    accepted: set[bytes] = field(default_factory=set)

    async def dry_run(self, question: DryRun) -> Object:
        request, current = question.request, question.current
        if current is None or question.by_spec or question.again:
            return await super().dry_run(question)
        change = _change(request, current)
        expected = applied(request, current if "uid" in request["metadata"] else {})
        if change in self.accepted:
            return expected
        answer = await super().dry_run(question)
        if same(_content(answer), _content(expected)):
            self.accepted.add(change)
        return answer


def _change(request: Object, current: Object) -> bytes:
    """Describes a change, without the names that differ between any two Clusters."""
    meta = request["metadata"]
    fields = [each.path if each.path[-2:] in _NAMES else each.digest.hex() for each in differences(request, current)]
    labels = without(labels_of(request), (keys.CLUSTER_NAME,))
    return to_json([request["apiVersion"], request["kind"], meta["namespace"], "uid" in meta, labels, fields])


def _content(obj: Object) -> Json:
    return [obj.get("spec"), labels_of(obj), annotations_of(obj)]
