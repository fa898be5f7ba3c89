"""What the decision knows of one Cluster, and of the policy's pace."""

from collections.abc import Set
from dataclasses import dataclass, field
from enum import Enum, auto

from reconciler.core.desired.release import STOPPED, UNVERIFIED
from reconciler.core.rollout.calendar import Calendar
from reconciler.core.rollout.pins import Phase, Pin


class Effect(Enum):
    """What its pending change would do to a Cluster."""

    UNKNOWN = auto()
    IN_PLACE = auto()
    REPLACES = auto()
    REFUSED = auto()


@dataclass(frozen=True)
class Pace:
    budget: int
    soak: float
    deadline: float
    paused: bool = False
    # How long no Cluster must have been edited before a wave starts. The first has no earlier wave to wait for.
    quiet: float = 0
    first_quiet: float = 0
    settling: bool = False  # An edit to a class may become a revision, which is to go out with the Clusters' own.


@dataclass(frozen=True)
class Member:
    """One Cluster of a policy. Its pending change is a revision, its own edits, or both."""

    name: str
    wave: int
    pin: Pin
    target: str | None  # None while its class has no revision to give.
    returning: bool = False  # The target is a revision that once completed, to which an undo leads.
    promised: bool = False  # The status gives it a slot, but its pin may not be written yet.
    frozen: str = ""  # Why its pin must stay as it is.

    release: frozenset[str] = frozenset()  # What `pin.released` becomes with the target.
    parts: Set[str] = frozenset()  # The digests of its content now, if its edits are paced.
    edited: bool = False  # That content is not released.
    edited_at: float | None = None  # When the controller first saw it.
    stopped: bool = False  # Its window closed, or it gave up its slot, perhaps with steps left to take.

    calendar: Calendar = field(default=Calendar())
    content: str = ""  # The digest by which an approval names its change.
    unapproved: bool = False
    promoted: bool = False

    effect: Effect = Effect.UNKNOWN
    obstacle: str = ""  # Why the change is refused, or could not be carried out if it were given now.
    available: bool = True
    healthy_since: float = 0
    fault: str = ""  # With `pin.progress`: how it has failed.
    unfinished: str = ""  # With `pin.progress`: what it has yet to do.
    stopping: bool = False  # It is no longer released, but the Cluster reconciler may still take a step.

    @property
    def has_change(self) -> bool:
        """Returns whether it has a change that it has not started on."""
        return self.target is not None and (self.pin.revision != self.target or self.edited)

    @property
    def behind(self) -> bool:
        return self.has_change or (self.target is not None and self.stopped)

    @property
    def phase(self) -> Phase | None:
        return self.pin.phase

    @property
    def done(self) -> bool:
        return self.pin.revision == self.target and not (self.pin.progress or self.behind)

    @property
    def has_revision(self) -> bool:
        """Returns whether it has completed its target revision, even if an edit of its own still waits."""
        return self.pin.revision == self.target and not (self.pin.progress or self._may_lag_pin)

    @property
    def wants(self) -> Set[str]:
        """Returns its target revision and the digests of its content."""
        return {self.target or self.pin.revision, *self.parts}

    @property
    def given(self) -> Set[str]:
        """Returns those of `wants` that its pin has."""
        return self.wants & {self.pin.revision, *self.pin.released}

    @property
    def pending(self) -> Set[str]:
        """Returns those of `wants` that may yet replace its machines, once it has a slot."""
        return self.wants if self._may_lag_pin else self.wants - self.given

    @property
    def _may_lag_pin(self) -> bool:
        """Returns whether its objects may lack something that its pin has."""
        return bool(self.pin.released & {STOPPED, UNVERIFIED})
