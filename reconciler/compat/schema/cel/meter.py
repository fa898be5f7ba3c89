"""Bounds the work that the rules of one value may do. The engine itself only counts the iterations of a rule."""

from contextvars import ContextVar

from api.objects import Json
from reconciler.compat.budget import Budget

# Roughly in bytes copied. Spending it all takes about a second.
_BUDGET = 1 << 28
OVER_LIMIT = "the rules of this value exceed their cost limit"
_CALL = 1000
_VALUE = 16
# What that comes to in the units of a Budget.
_CALL_UNITS = 30
_BYTES_PER_UNIT = 128


class RuleError(Exception):
    """Why a rule cannot be compiled or evaluated. The message never quotes a value."""


class Meter:
    """Charges for work in advance, assuming that each variable is as large as the largest value seen."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.causes: set[str] = set()  # What the library's functions have raised.
        self._left = _BUDGET
        self._largest = 0
        self._growth = 1
        self._appended = 0

    @property
    def exhausted(self) -> bool:
        return self._left < 0

    def begin(self, size: int, growth: int) -> None:
        self._largest, self._growth, self._appended = size, growth, 0

    def spend(self, units: int) -> None:
        self._left -= _CALL + units
        if self.exhausted:
            raise RuleError(OVER_LIMIT)
        self.budget.spend(_CALL_UNITS + units // _BYTES_PER_UNIT)

    def use(self, count: int) -> None:
        self.spend(count * self._growth * self._largest)

    def append(self) -> None:
        """Charges for an item that a macro adds to a list. The engine copies the list each time and keeps each copy."""
        self._appended += 1
        self.spend(8 * _VALUE * self._appended)

    def produce(self, size: int) -> None:
        self._largest = max(self._largest, size)
        self.spend(size * self._growth)


# The engine calls library functions with their arguments only.
METER: ContextVar[Meter] = ContextVar("meter")


def weight(value: Json) -> int:
    if isinstance(value, dict):
        return _VALUE + sum(map(weight, value)) + sum(map(weight, value.values()))
    if isinstance(value, list | tuple):
        return _VALUE + sum(map(weight, value))
    return _VALUE + (len(value) if isinstance(value, str | bytes | bytearray) else 0)
