"""Bounds the work that the rules of one value may do. The engine itself only counts the iterations of a rule."""

from contextvars import ContextVar

from api.objects import Json

# Roughly in bytes copied. Spending it all takes about a second.
_BUDGET = 1 << 28
_CALL = 1000
_VALUE = 16


class RuleError(Exception):
    """Why a rule cannot be compiled or evaluated. The message never quotes a value; `detail` may."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause)
        self.detail = detail


class Meter:
    """Charges for work in advance, assuming that each variable is as large as the largest value seen."""

    def __init__(self) -> None:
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
            raise RuleError("the rules of this value exceed their cost limit")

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
