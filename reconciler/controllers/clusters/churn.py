"""Notices when we write the same thing again and again with no change of input, and stops or slows that."""

from collections.abc import Iterable
from dataclasses import dataclass

from reconciler.controllers import metrics
from reconciler.core.plan.steps import Create, Step, Update
from reconciler.core.roles import Role

# A template that mentions another's name rotates once for its own change, and once more for that name.
MOST_ROTATIONS = 2
ROTATION_WINDOW = 3600.0
MOST_REWRITES = 5
REWRITE_WINDOW = 60.0
FIRST_PAUSE, LONGEST_PAUSE = 10.0, 600.0


@dataclass
class _Streak:
    count: int = 0
    ends_at: float = 0  # Unless the write repeats before then.
    resumes_at: float = 0
    cause: str = ""


class Churn:
    """Tracks repeated writes for one Cluster. Any edit to it or to its class resets the count."""

    def __init__(self) -> None:
        self._inputs: object = None
        self._streaks: dict[tuple[Role, str], _Streak] = {}

    def stopped(self, inputs: object, now: float) -> dict[Role, str]:
        """Returns the objects to leave alone for now, and why."""
        if inputs != self._inputs:
            self._inputs, self._streaks = inputs, {}
        self._streaks = {key: streak for key, streak in self._streaks.items() if now < streak.ends_at}
        return {role: streak.cause for (role, _), streak in self._streaks.items() if now < streak.resumes_at}

    def resumes_in(self, now: float) -> float | None:
        waits = (streak.resumes_at - now for streak in self._streaks.values() if now < streak.resumes_at < float("inf"))
        return min(waits, default=None)

    def note(self, steps: Iterable[Step], now: float) -> None:
        """Counts writes that were made."""
        for step in steps:
            if isinstance(step, Create) and step.predecessor:
                metrics.ROTATIONS.inc()
                self._streak(step.role, "", now + ROTATION_WINDOW)
            elif isinstance(step, Update):
                for change in step.changes:
                    self._streak(step.role, change.field, now + REWRITE_WINDOW)

    def should_stop(self, steps: Iterable[Step], now: float) -> bool:
        """Returns whether a planned write would repeat too often. If so, `stopped` now lists its object."""
        found = False
        for step in steps:
            if isinstance(step, Create) and step.predecessor:
                found |= self._stop_rotating(step)
            elif isinstance(step, Update):
                for change in step.changes:
                    found |= self._slow_down(step.role, change.field, now)
        return found

    def _streak(self, role: Role, field: str, ends_at: float) -> None:
        streak = self._streaks.setdefault((role, field), _Streak())
        streak.count, streak.ends_at, streak.resumes_at = streak.count + 1, ends_at, 0

    def _stop_rotating(self, step: Create) -> bool:
        streak = self._streaks.get((step.role, ""))
        if not streak or streak.count < MOST_ROTATIONS:
            return False
        streak.ends_at = streak.resumes_at = float("inf")
        streak.cause = (
            "a template keeps rotating with no change of input, and waits for an edit to the Cluster or its class"
        )
        metrics.LOOPS_STOPPED.labels("rotation").inc()
        return True

    def _slow_down(self, role: Role, field: str, now: float) -> bool:
        streak = self._streaks.get((role, field))
        if not streak or streak.count < MOST_REWRITES or streak.resumes_at:  # Or its pause has just ended.
            return False
        streak.resumes_at = now + min(FIRST_PAUSE * 2 ** min(streak.count - MOST_REWRITES, 10), LONGEST_PAUSE)
        streak.ends_at = streak.resumes_at + REWRITE_WINDOW
        streak.cause = f"another manager keeps undoing {field}, so it is put back less often"
        metrics.LOOPS_STOPPED.labels("fight").inc()
        return True
