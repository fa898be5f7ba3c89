"""Keeps a Cluster whose planning is costly and fails from being planned again at every retry."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from api.errors import Unavailable, UserError
from reconciler.compat.budget import LIMIT, Budget
from reconciler.core.reader import Missing

_COSTLY = LIMIT // 25
_LONGEST_SECONDS = 300  # For a failure that spent the whole budget. A cheaper one waits in proportion.


class Cooldown:
    def __init__(self) -> None:
        self._inputs: object = None
        self._cause = ""
        self._until = 0.0

    @contextmanager
    def budget_for(self, inputs: object) -> Iterator[Budget]:
        """Gives the budget for one plan, or repeats the error of a recent, costly plan that had the same inputs."""
        if time.monotonic() < self._until and inputs == self._inputs:
            raise UserError(self._cause)
        budget, self._inputs = Budget(), None
        try:
            yield budget
        except UserError as error:
            if budget.spent > _COSTLY and not isinstance(error, Missing | Unavailable):
                self._inputs, self._cause = inputs, str(error)
                self._until = time.monotonic() + _LONGEST_SECONDS * min(budget.spent / LIMIT, 1)
            raise
