"""A Cluster's pin: the revision that it is reconciled from, and how far it has come with it."""

import math
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from api import rollout
from api.objects import Object, annotations_of, present, put, without
from reconciler.core.desired import release
from reconciler.core.rollout.calendar import format_time


class Phase(StrEnum):
    ROLLING = "Rolling"  # It holds a slot.
    SOAKING = "Soaking"
    RELAPSED = "Relapsed"  # It failed while it soaked, and must soak anew.


@dataclass(frozen=True)
class Progress:
    phase: Phase
    since: int

    def __str__(self) -> str:
        return f"{self.phase} since {format_time(self.since)}"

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
    released: frozenset[str] = frozenset()  # See `desired/release.py`. Empty if the Cluster's own edits are not paced.
    until: float = math.inf  # While it is rolling: when its window closes.

    @property
    def phase(self) -> Phase | None:
        return self.progress.phase if self.progress else None

    @property
    def recorded(self) -> "Pin":
        """Returns what the policy's status keeps of it. A release that is lost holds the Cluster, so is not kept."""
        return Pin(self.revision, self.progress, self.released & {release.UNVERIFIED})


def key_of(cluster: Object) -> str:
    return f"{cluster['metadata'].get('namespace', '')}/{cluster['metadata'].get('name', '')}"


def pin_of(cluster: Object) -> Pin | None:
    annotations = annotations_of(cluster)
    if not (revision := annotations.get(rollout.PIN)):
        return None
    progress = Progress.parse(annotations.get(rollout.PROGRESS))
    return Pin(revision, progress, release.released(cluster), release.released_until(cluster))


def with_pin(cluster: Object, pin: Pin | None) -> Object:
    ours = _annotations(pin or Pin(""))
    return put(cluster, ("metadata", "annotations"), without(annotations_of(cluster), ours) | present(**ours))


def _annotations(pin: Pin) -> dict[str, str]:
    return {
        rollout.PIN: pin.revision,
        rollout.PROGRESS: str(pin.progress or ""),
        rollout.RELEASED: ",".join(sorted(pin.released)),
        rollout.UNTIL: format_time(pin.until) if pin.until < math.inf else "",
    }
