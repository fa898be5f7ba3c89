"""Which Clusters take which revision now. A pure function of what the API says, and of the time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from reconciler.core.rollout.pins import Phase, Pin, Progress


class Effect(Enum):
    """What moving to its target revision would do to a Cluster."""

    UNKNOWN = auto()
    IN_PLACE = auto()
    REPLACES = auto()
    REFUSED = auto()


class State(StrEnum):
    UPDATED = "Updated"
    WAITING = "Waiting"
    BLOCKED = "Blocked"
    ROLLING = "Rolling"
    SOAKING = "Soaking"
    FAILED = "Failed"


@dataclass(frozen=True)
class Pace:
    budget: int
    soak: float
    deadline: float
    paused: bool = False


@dataclass(frozen=True)
class Member:
    """One Cluster of a policy."""

    name: str
    wave: int
    pin: Pin
    target: str | None  # None while its class has no revision to give.
    returning: bool = False  # The target is a revision that once completed, to which an undo leads.
    promised: bool = False  # A write that gives it a slot was begun, and may yet land.
    frozen: str = ""  # Why its pin must stay as it is.
    effect: Effect = Effect.UNKNOWN
    obstacle: str = ""  # Why the target is refused, or could not be carried out if it were given now.
    fault: str = ""  # With `pin.progress`: how it has failed.
    unfinished: str = ""  # With `pin.progress`: what it has yet to do.

    @property
    def behind(self) -> bool:
        return self.target is not None and self.pin.revision != self.target

    @property
    def phase(self) -> Phase | None:
        return self.pin.progress.phase if self.pin.progress else None

    @property
    def done(self) -> bool:
        return self.pin == Pin(self.target or "")


@dataclass(frozen=True)
class Standing:
    state: State
    message: str = ""


@dataclass(frozen=True)
class Decision:
    """Holds the pins to write. Any may be written without the others, in any order, and the budget still holds."""

    pins: Mapping[str, Pin]
    standings: Mapping[str, Standing]
    wave: int | None  # The first that has not finished.
    halted_by: Sequence[str]
    due: float | None  # When time alone changes the decision.


def decide(members: Sequence[Member], pace: Pace, now: float) -> Decision:
    members = sorted(members, key=lambda each: (not each.promised, each.wave, each.name))
    wave = min((each.wave for each in members if not each.done), default=None)
    failures = {each.name: cause for each in members if (cause := _failure(each, pace, wave, now))}
    halted_by = sorted(each.name for each in members if each.name in failures and not _is_superseded(each))
    # A slot that comes free in this reconcile is given out in the next, once the API shows it to be free.
    free = pace.budget - sum(each.phase is Phase.ROLLING for each in members)

    pins, standings = {}, {}
    for member in members:
        pin, failure = _advanced(member, pace, now), failures.get(member.name, "")
        # A halt stops everything except moving failed Clusters to another revision.
        if member.behind and member.target and not (pace.paused or member.frozen) and (failure or not halted_by):
            if member.effect is Effect.IN_PLACE:
                restart = member.returning and member.phase is Phase.ROLLING
                pin = Pin(member.target, _rolling(now) if restart else member.pin.progress)
            elif _has_turn(member, wave, failed=bool(failure)) and (member.phase is Phase.ROLLING or free > 0):
                free -= member.phase is not Phase.ROLLING
                pin = Pin(member.target, _rolling(now))
        pins[member.name] = pin
        standings[member.name] = _standing(member, pin, failure)
    due = min((time for pin in pins.values() for time in _times(pin, pace) if time > now), default=None)
    return Decision(pins, standings, wave, halted_by, due)


def _failure(member: Member, pace: Pace, wave: int | None, now: float) -> str:
    if member.frozen:
        return ""
    if progress := member.pin.progress:
        if member.fault:
            return member.fault
        if member.unfinished and progress.phase is Phase.ROLLING and now >= progress.since + pace.deadline:
            return f"missed the progress deadline: {member.unfinished}"
    if member.behind and member.effect is Effect.REFUSED and member.wave == wave and not member.returning:
        return f"cannot take {member.target}: {member.obstacle}"
    return ""


def _is_superseded(failed: Member) -> bool:
    """Returns whether its failure says nothing of the target. A target that keeps its machines keeps their fault."""
    return failed.behind and (failed.returning or failed.effect is Effect.REPLACES)


def _has_turn(member: Member, wave: int | None, *, failed: bool) -> bool:
    """Returns whether the Cluster may move. A failed one may at once: it risks nothing, and may hold the only slot."""
    if member.effect is not Effect.REPLACES:
        return False
    return failed or (not member.obstacle and (member.returning or member.wave == wave))


def _advanced(member: Member, pace: Pace, now: float) -> Pin:
    """Returns the pin on the same revision, advanced by one phase if that is due."""
    revision, progress = member.pin.revision, member.pin.progress
    if not progress or member.frozen:
        return member.pin
    if progress.phase is Phase.SOAKING:
        if member.fault:
            return Pin(revision, Progress(Phase.RELAPSED, math.ceil(now)))
        return Pin(revision) if now >= progress.since + pace.soak else member.pin
    if member.fault or member.unfinished:
        return member.pin
    return Pin(revision, Progress(Phase.SOAKING, math.ceil(now)) if pace.soak else None)


def _rolling(now: float) -> Progress:
    return Progress(Phase.ROLLING, math.ceil(now))


def _times(pin: Pin, pace: Pace) -> Iterator[float]:
    if pin.progress and pin.progress.phase is not Phase.RELAPSED:
        yield pin.progress.since + (pace.deadline if pin.progress.phase is Phase.ROLLING else pace.soak)


def _standing(member: Member, pin: Pin, failure: str) -> Standing:
    restarted = pin.revision != member.pin.revision and pin.progress != member.pin.progress
    if failure and not restarted:
        return Standing(State.FAILED, failure)
    if member.frozen and not member.done:
        return Standing(State.BLOCKED, member.frozen)
    if pin.progress and pin.progress.phase is Phase.ROLLING:
        return Standing(State.ROLLING, "" if restarted else member.unfinished)
    if pin.progress:
        return Standing(State.SOAKING)
    if pin.revision == member.target:
        return Standing(State.UPDATED)
    return Standing(State.BLOCKED, member.obstacle) if member.obstacle else Standing(State.WAITING)
