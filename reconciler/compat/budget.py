"""Counts the work that a class or a Cluster asks for, and stops it at a limit.

Work is counted in units, never in time, so every command and every machine reaches the same verdict. The charges are
set so that a unit takes about 0.2 microseconds.
"""

from collections.abc import Callable, Hashable

from pydantic_core import to_json

from api.objects import Json

LIMIT = 25_000_000
SLICE = 100_000


class OverBudget(Exception):
    """The limit is passed. It stays passed: every later charge raises this too."""


class Budget:
    """The work done so far for one reconcile, admission review or class."""

    def __init__(self, limit: int = LIMIT) -> None:
        self.limit, self.spent = limit, 0
        self._pause: Callable[[], None] | None = None
        self._due = limit  # The count at which `spend` next has more to do than add.
        self._paid: dict[Hashable, None] = {}

    @property
    def is_exceeded(self) -> bool:
        return self.spent > self.limit

    def spend(self, units: int) -> None:
        self.spent += units
        if self.spent > self._due:
            if self._pause:
                self._pause()
            if self.is_exceeded:
                raise OverBudget(f"the work exceeds the budget of {self.limit:,} units")
            self.pause_with(self._pause)

    def spend_once(self, key: Hashable, units: int, *, is_cached: bool = False) -> None:
        """Charges for something that is compiled and kept. A cache saves its time, but must not change the verdict."""
        if key not in self._paid:
            self._paid[key] = None
            if is_cached:
                self._due = min(self._due + units, self.limit)
            self.spend(units)

    def pause_with(self, pause: Callable[[], None] | None) -> None:
        """Has `pause` called after each slice of work from now on. It may wait, or raise to interrupt the work."""
        self._pause, self._due = pause, min(self.spent + SLICE, self.limit) if pause else self.limit

    def mark(self) -> tuple[int, int]:
        return self.spent, len(self._paid)

    def refund(self, mark: tuple[int, int]) -> None:
        """Takes back the charges since `mark`, for work that was interrupted and will be done again."""
        self.spent, paid = mark
        while len(self._paid) > paid:
            self._paid.popitem()


def size_of(value: Json) -> int:
    """Returns the charge for walking through a value once, or copying it."""
    if not isinstance(value, dict | list):
        return 1 + len(value) // 32 if isinstance(value, str) else 1
    text = to_json(value)
    return len(text) // 32 + 4 * (len(text) - len(text.translate(None, b",[{")))
