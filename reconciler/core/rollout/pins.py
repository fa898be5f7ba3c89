"""A Cluster's pin: the revision that it is reconciled from, and how far it has come with it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from api import rollout
from api.objects import Object, annotations_of, present, put, without


class Phase(StrEnum):
    ROLLING = "Rolling"  # It holds a slot.
    SOAKING = "Soaking"
    RELAPSED = "Relapsed"  # It failed while it soaked, and must soak anew.


@dataclass(frozen=True)
class Progress:
    phase: Phase
    since: int

    def __str__(self) -> str:
        return f"{self.phase} since {datetime.fromtimestamp(self.since, UTC):%Y-%m-%dT%H:%M:%SZ}"

    @classmethod
    def parse(cls, text: str | None) -> "Progress | None":
        """Parses a pin's progress. If unreadable, it keeps a slot until the Cluster is seen to be healthy."""
        if not text:
            return None
        phase, _, time = text.partition(" since ")
        try:
            return cls(Phase(phase), int(datetime.strptime(time, "%Y-%m-%dT%H:%M:%S%z").timestamp()))
        except ValueError:
            return cls(Phase.ROLLING, 0)


@dataclass(frozen=True)
class Pin:
    revision: str
    progress: Progress | None = None


def key_of(cluster: Object) -> str:
    return f"{cluster['metadata'].get('namespace', '')}/{cluster['metadata'].get('name', '')}"


def pin_of(cluster: Object) -> Pin | None:
    annotations = annotations_of(cluster)
    revision = annotations.get(rollout.PIN)
    return Pin(revision, Progress.parse(annotations.get(rollout.PROGRESS))) if revision else None


def with_pin(cluster: Object, pin: Pin | None) -> Object:
    others = without(annotations_of(cluster), (rollout.PIN, rollout.PROGRESS))
    ours = {rollout.PIN: pin.revision, rollout.PROGRESS: pin.progress and str(pin.progress)} if pin else {}
    return put(cluster, ("metadata", "annotations"), others | present(**ours))
