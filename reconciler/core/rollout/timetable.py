"""Says what each Cluster that has a change waits for, and when it can start at the earliest."""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from reconciler.core.plan.conditions import find
from reconciler.core.rollout.calendar import format_time
from reconciler.core.rollout.decision import Gate, Wait
from reconciler.core.rollout.member import Member
from reconciler.core.rollout.pins import Phase
from reconciler.core.rollout.policy import Policy


class Turn(NamedTuple):
    wave: str
    waits_for: tuple[str, ...]
    start: str  # It cannot start before this time. Empty if only a person or a slot keeps it from starting now.

    def __str__(self) -> str:
        return "; ".join([*self.waits_for, *([f"it starts no earlier than {self.start}"] if self.start else [])])


def stopped_by(policy: Policy) -> str:
    """Says why nothing starts at present, if so."""
    if policy.spec.paused:
        return "the policy is paused"
    halted = find(policy.object, "Halted")
    return f"the rollout is halted: {halted['message']}" if halted and halted["status"] == "True" else ""


def turns(policy: Policy, members: Collection[Member], now: float) -> dict[str, Turn]:
    """Returns the turn of each member that is behind. The times assume that machines are replaced at once."""
    names, soak = policy.wave_names, policy.pace(0).soak
    waves = [each.wave for each in members if not each.done]
    waves += [names.index(policy.status.wave)] if policy.status.wave in names else []
    halted = (find(policy.object, "Halted") or {}).get("status") == "True"
    gate = Gate(now, min(waves, default=None), bool(policy.spec.paused), halted)
    found, ready = {}, now
    for wave, group in itertools.groupby(sorted(members, key=lambda each: each.wave), lambda each: each.wave):
        ends = []
        for member in group:
            start, progress = now, member.pin.progress
            if member.behind:
                failed = member.name in policy.active and policy.active[member.name].state == "Failed"
                waits = list(gate.waits(member, failed=failed))
                opening = member.calendar.opening(ready if Wait.WAVE in waits else now)
                start = now if member.promoted else opening.opens
                causes = _causes(policy, member, gate, waits, "" if member.promoted else opening.cause)
                shown = format_time(start) if now < start < math.inf else ""
                found[member.name] = Turn(names[wave], tuple(causes) or ("it needs a free slot",), shown)
            elif progress and progress.phase is Phase.SOAKING:
                start = progress.since
            ends += [] if member.done else [start + soak]
        ready = max([ready, *ends])
    return found


def _causes(policy: Policy, member: Member, gate: Gate, waits: Collection[Wait], closed: str) -> Iterator[str]:
    if Wait.HALT in waits:
        yield "the rollout is halted"
    if Wait.PAUSE in waits:
        yield "the policy is paused"
    if Wait.WAVE in waits:
        yield f"wave {policy.wave_names[gate.wave or 0]} must finish first"
    if Wait.APPROVAL in waits:
        yield f"it needs an approval (`topologist rollout approve CLASS --wave {policy.wave_names[member.wave]}`)"
    if closed:
        yield closed
