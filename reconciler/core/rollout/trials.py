"""Keeps a rollout halted when a Cluster that failed is paused, edited or deleted. None of those shows health."""

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from reconciler.core.desired.release import digest
from reconciler.core.rollout.member import Effect, Member
from reconciler.core.rollout.pins import Phase, Progress

_LEFT = "it gave up the change before it had soaked, and no other Cluster of its wave has that change"


@dataclass(frozen=True)
class Trial:
    """A Cluster's attempt at a change, as the policy's status last recorded it."""

    name: str
    changes: frozenset[str]  # A revision's name, and the digests of edits.
    wave: int | None = None
    progress: Progress | None = None
    failure: str = ""
    is_kept: bool = False  # The Cluster itself no longer shows the failure.

    @property
    def content(self) -> str:
        """Returns the digest by which a dismissal names it."""
        return digest(self.name, sorted(self.changes))


def unresolved(
    trials: Collection[Trial], members: Mapping[str, Member], failures: Mapping[str, str], halting: Collection[str]
) -> Iterator[Trial]:
    """Yields the trials that halt the rollout. `failures` are those that Clusters show now, of which some `halting`."""
    pending = {change for each in members.values() for change in each.pending} if trials else set()

    @functools.cache
    def wanted_up_to(wave: int | None) -> set[str]:
        """Returns the changes that a Cluster of this wave, or of an earlier one, has or is to get."""
        return {change for each in members.values() if wave is None or each.wave <= wave for change in each.wants}

    for trial in trials:
        member, failure = members.get(trial.name), trial.failure or failures.get(trial.name, "")
        if trial.name in halting and not trial.is_kept:
            continue
        wants = member.wants if member else frozenset()
        if not failure:
            suspects = (given_up := trial.changes - wants) and given_up - wanted_up_to(trial.wave)
        elif member and trial.name not in failures and _has_recovered(member, trial):
            # Health on what it had before says nothing of a change that a sync has brought back.
            suspects = trial.changes - (member.given if trial.is_kept else wants)
        elif member and ((member.frozen and not member.returning) or (trial.changes and trial.changes <= wants)):
            yield Trial(trial.name, trial.changes, failure=failure, is_kept=True)
            continue
        else:
            suspects = trial.changes
        if suspects & pending:
            yield Trial(trial.name, trial.changes, failure=failure or _LEFT, is_kept=True)


def _has_recovered(member: Member, trial: Trial) -> bool:
    if member.frozen or (member.behind and member.effect is Effect.UNKNOWN):
        return False
    is_trying_again = member.phase is Phase.ROLLING and member.pin.progress != trial.progress
    return not is_trying_again and (member.available or not trial.is_kept)
