"""Which Clusters start on their change now. A pure function of what the API says, and of the time."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from reconciler.core.desired.release import STOPPED
from reconciler.core.rollout.member import Effect, Member, Pace
from reconciler.core.rollout.pins import Phase, Pin, Progress
from reconciler.core.rollout.trials import Trial, unresolved


class State(StrEnum):
    UPDATED = "Updated"
    WAITING = "Waiting"
    BLOCKED = "Blocked"
    ROLLING = "Rolling"
    SOAKING = "Soaking"
    FAILED = "Failed"


class Wait(StrEnum):
    """What keeps a Cluster from starting, apart from the lack of a slot."""

    HALT = "Halted"
    PAUSE = "Paused"
    WAVE = "EarlierWave"
    SYNC = "Settling"
    APPROVAL = "AwaitingApproval"
    WINDOW = "OutsideWindow"


@dataclass(frozen=True)
class Standing:
    state: State
    message: str = ""
    waits: Sequence[Wait] = ()
    is_behind: bool = False  # It still has a change to start on, once its pin is written.


@dataclass(frozen=True)
class Decision:
    """Holds the pins to write. Any may be written without the others, in any order, and the budget still holds."""

    pins: Mapping[str, Pin]
    standings: Mapping[str, Standing]
    wave: int | None  # The first that has not finished.
    failures: Mapping[str, str]  # How each Cluster that halts the rollout has failed.
    kept: Sequence[Trial]  # The failures that the Cluster itself no longer shows.
    due: float | None  # When time alone changes the decision.

    @property
    def halted_by(self) -> list[str]:
        return sorted(self.failures)


@dataclass(frozen=True)
class Gate:
    """The state of the whole rollout, as far as it decides whether one Cluster may start."""

    now: float
    wave: int | None
    paused: bool = False
    halted: bool = False
    first_wave: int = 0
    settled_at: tuple[float, float] = (0, 0)  # For the first wave, and for the others.

    def waits(self, member: Member, *, failed: bool = False, halts: bool = False) -> Iterator[Wait]:
        """Yields what a change that replaces machines waits for. `halts`: its failure, past or present, halts all."""
        if member.promoted:
            return
        # Going back to a revision that completed, or on with a change that had its turn, risks nothing new.
        is_new = member.edited or (member.has_change and not member.returning)
        # A failed Cluster may take another change out of turn: it has nothing to lose, and may hold the only slot.
        out_of_turn = failed and member.has_change
        if self.halted and not (out_of_turn or (halts and member.has_change)):
            yield Wait.HALT
        if self.paused:
            yield Wait.PAUSE
        if is_new and member.wave != self.wave and not out_of_turn:
            yield Wait.WAVE
        if is_new and self.now < self.settled_at[member.wave != self.first_wave]:
            yield Wait.SYNC
        if is_new and member.unapproved:
            yield Wait.APPROVAL
        if member.calendar.opening(self.now).opens > self.now:
            yield Wait.WINDOW


def decide(members: Sequence[Member], pace: Pace, now: float, trials: Collection[Trial] = ()) -> Decision:
    members = sorted(members, key=lambda each: (not each.promoted, not each.promised, each.wave, each.name))
    by_name = {each.name: each for each in members}
    wave = _current_wave(by_name, trials)
    failures = {each.name: cause for each in members if (cause := _failure(each, pace, wave, now))}
    halting = {name: cause for name, cause in failures.items() if not _is_superseded(by_name[name])}
    kept = list({each.name: each for each in unresolved(trials, by_name, failures, halting)}.values())
    halting = {each.name: each.failure for each in kept} | halting
    first_wave = min((each.wave for each in members), default=0)
    gate = Gate(now, wave, pace.paused, bool(halting), first_wave, _settled_at(members, pace))
    # A slot that comes free in this reconcile is given out in the next, once the API shows it to be free.
    free = pace.budget - sum(each.phase is Phase.ROLLING for each in members)

    pins, standings = {}, {}
    for member in members:
        halts, moved = member.name in halting, None
        failed = member.name in failures or (halts and (member.phase is Phase.ROLLING or not member.available))
        waits = tuple(gate.waits(member, failed=failed, halts=halts)) if member.behind else ()
        if member.effect is Effect.REPLACES and _may_start(member, waits, failed=failed):
            if member.phase is Phase.ROLLING or member.promoted or free > 0:
                free -= member.phase is not Phase.ROLLING
                moved = Pin(member.target or "", _rolling(now), member.release, _until(member, now))
        elif not member.frozen:
            moved = _moved_in_place(member, waits, now)
        pin = pins[member.name] = moved or _advanced(member, pace, now)
        standings[member.name] = _standing(member, pin, failures.get(member.name, ""), None if moved else waits)
    times = (time for each in members for time in _times(each, pins[each.name], pace, gate))
    due = min((time for time in times if now < time < math.inf), default=None)
    return Decision(pins, standings, wave, halting, kept, due)


def _current_wave(members: Mapping[str, Member], trials: Collection[Trial]) -> int | None:
    """Returns the first wave that is not done. A Cluster that is given other labels must still finish in its wave."""
    under_way = (each for each in trials if each.name in members and members[each.name].pin.progress)
    waves = [*(each.wave for each in members.values() if not each.done), *(each.wave for each in under_way)]
    return min((each for each in waves if each is not None), default=None)


def _settled_at(members: Sequence[Member], pace: Pace) -> tuple[float, float]:
    if pace.settling:
        return math.inf, math.inf
    edits = (each.edited_at for each in members if each.edited and each.effect is not Effect.IN_PLACE)
    last = max((each for each in edits if each is not None), default=-math.inf)
    return last + pace.first_quiet, last + pace.quiet


def _failure(member: Member, pace: Pace, wave: int | None, now: float) -> str:
    if member.frozen:
        return ""
    if progress := member.pin.progress:
        if member.fault:
            return member.fault
        if member.unfinished and progress.phase is Phase.ROLLING and now >= progress.since + pace.deadline:
            return f"missed the progress deadline: {member.unfinished}"
    is_undo = member.returning and not member.edited
    if member.behind and member.effect is Effect.REFUSED and member.wave == wave and not is_undo:
        change = member.target if member.pin.revision != member.target else "its edit"
        return f"cannot take {change}: {member.obstacle}"
    return ""


def _is_superseded(failed: Member) -> bool:
    """Returns whether an undo or new machines may fix a failed Cluster. A change in place would not."""
    is_undo = failed.returning and failed.pin.revision != failed.target
    return failed.has_change and (is_undo or failed.effect is Effect.REPLACES)


def _may_start(member: Member, waits: Sequence[Wait], *, failed: bool) -> bool:
    return member.behind and not (member.frozen or waits) and (failed or not member.obstacle)


def _moved_in_place(member: Member, waits: Sequence[Wait], now: float) -> Pin | None:
    """Returns the pin for a change that replaces no machine. It needs no wave, slot, approval or window."""
    pin = member.pin
    if not member.target or (member.behind and member.effect is not Effect.IN_PLACE):
        return None
    if pin.revision == member.target:  # The Cluster reconciler has applied its own edit already.
        return replace(pin, released=member.release) if pin.released != member.release else None
    if Wait.HALT in waits or Wait.PAUSE in waits:
        return None
    restart = member.returning and member.phase is Phase.ROLLING
    return Pin(member.target, _rolling(now) if restart else pin.progress, member.release, pin.until)


def _advanced(member: Member, pace: Pace, now: float) -> Pin:
    """Returns the pin on the same change, advanced by one phase if that is due."""
    pin, progress = member.pin, member.pin.progress
    if member.frozen:
        return pin
    if progress and progress.phase is Phase.SOAKING:
        if member.fault:
            return replace(pin, progress=Progress(Phase.RELAPSED, math.ceil(now)))
        since = max(progress.since, math.ceil(member.healthy_since))  # It may have been down while no one watched.
        return replace(pin, progress=None if now >= since + pace.soak else Progress(Phase.SOAKING, since))
    if progress and (member.fault or member.unfinished or member.stopping):
        is_running = progress.phase is Phase.ROLLING and not member.stopped
        return replace(pin, until=_until(member, now)) if is_running else pin
    # Without a slot it must stay held, even if the edit that interrupted it is taken back.
    had_slot = member.phase is Phase.ROLLING or pin.until < math.inf
    has_steps_left = had_slot and (member.edited or member.stopped) and member.effect is not Effect.IN_PLACE
    soaking = Progress(Phase.SOAKING, math.ceil(now)) if progress and pace.soak else None
    return Pin(pin.revision, soaking, pin.released | {STOPPED} if has_steps_left else pin.released)


def _rolling(now: float) -> Progress:
    return Progress(Phase.ROLLING, math.ceil(now))


def _until(member: Member, now: float) -> float:
    """Returns until when a Cluster that is rolling may take further steps."""
    if member.promoted:
        return math.inf
    opening = member.calendar.opening(now)
    return opening.closes if opening.opens <= now else math.floor(now)


def _times(member: Member, pin: Pin, pace: Pace, gate: Gate) -> Iterator[float]:
    if pin.progress and pin.phase is not Phase.RELAPSED:
        yield pin.progress.since + (pace.deadline if pin.phase is Phase.ROLLING else pace.soak)
    yield pin.until
    if member.behind:
        yield from (*member.calendar.opening(gate.now)[:2], *gate.settled_at)


def _standing(member: Member, pin: Pin, failure: str, waits: Sequence[Wait] | None) -> Standing:
    """Describes the Cluster with its new pin. `waits` is None if that gives it its change."""
    restarted = waits is None and pin.progress != member.pin.progress
    is_behind = waits is not None and (member.behind or pin.revision != member.target)
    if failure and not restarted:
        state, message = State.FAILED, failure
    elif member.frozen and not member.done:
        state, message = State.BLOCKED, member.frozen
    elif pin.phase is Phase.ROLLING:
        state, message = State.ROLLING, "" if restarted else member.unfinished
    elif pin.progress or not is_behind:
        state, message = State.SOAKING if pin.progress else State.UPDATED, ""
    else:
        message = member.obstacle or member.calendar.fault
        state = State.BLOCKED if message else State.WAITING
    return Standing(state, message, waits or (), is_behind)
