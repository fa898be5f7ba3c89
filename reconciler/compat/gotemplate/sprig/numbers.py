"""Sprig's conversions and arithmetic. What cannot be converted is 0."""

import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from reconciler.compat.gotemplate.errors import Fault
from reconciler.compat.gotemplate.formatting import show
from reconciler.compat.gotemplate.limits import spend
from reconciler.compat.gotemplate.literals import parse_float, parse_integer
from reconciler.compat.gotemplate.values import MAX_INT64, MIN_INT64, Function, Int, Int64, Integer, Slice, wrap_int64

_WITH_FRACTION = re.compile(r"([-+]?[0-9]*+)\.[0-9]*+")
_DECIMAL = re.compile(r"([-+]?)(?=[0-9])0*+([0-9]*+)")
_DIVISION_PLACES = 16


def to_integer(value: Any) -> int:
    if isinstance(value, Integer | bool):
        return wrap_int64(value)
    if isinstance(value, int | float):
        # Go leaves an overflow to the processor; this is what x86-64 gives.
        return int(float(value)) if MIN_INT64 <= float(value) <= MAX_INT64 else MIN_INT64
    if not isinstance(value, str):
        return 0
    spend(len(value) // 2)
    number = parse_integer(whole[1] if (whole := _WITH_FRACTION.fullmatch(value)) else value)
    return number if number is not None and MIN_INT64 <= number <= MAX_INT64 else 0


def _to_float(value: Any) -> float:
    if isinstance(value, str):
        spend(len(value) // 2)
        return 0.0 if (number := parse_float(value)) is None else number
    return float(value) if isinstance(value, int | float) else 0.0


def atoi(text: str) -> Int:
    """Parses a decimal integer, clamped to 64 bits."""
    match = _DECIMAL.fullmatch(text)
    return Int(max(MIN_INT64, min(MAX_INT64, int(f"{match[1]}0{match[2][:20]}")))) if match else Int(0)


def _from_octal(value: Any) -> Int64:
    text = show(value)
    number = int(text, 8) if re.fullmatch(r"[-+]?[0-7]+", text) else 0
    return Int64(number if MIN_INT64 <= number <= MAX_INT64 else 0)


def _integers(combine: Callable[[int, int], int]) -> Callable[..., Int64]:
    def fold(first: Any = 0, *rest: Any) -> Int64:
        result = to_integer(first)
        for value in rest:
            spend(4)
            result = wrap_int64(combine(result, to_integer(value)))
        return Int64(result)

    return fold


def _quotient(dividend: int, divisor: int) -> int:
    """Divides, rounding towards zero."""
    if divisor == 0:
        raise Fault("division by zero")
    return abs(dividend) // abs(divisor) * (-1 if (dividend < 0) != (divisor < 0) else 1)


def _decimal(value: Any) -> Fraction:
    spend(40)
    if not math.isfinite(number := _to_float(value)):
        raise Fault("cannot calculate with NaN or an infinity")
    return Fraction(repr(number))


def _decimals(combine: Callable[[Fraction, Fraction], Fraction]) -> Callable[..., float]:
    """Returns a function that calculates in decimal, as Sprig does, so that 0.1 + 0.2 is 0.3."""

    def fold(first: Any = 0, *rest: Any) -> float:
        result = _decimal(first)
        for value in rest:
            spend(40 + (result.numerator.bit_length() + result.denominator.bit_length()) // 8)
            result = combine(result, _decimal(value))
        try:
            return float(result)
        except OverflowError:
            return math.inf if result > 0 else -math.inf

    return fold


def _divide(dividend: Fraction, divisor: Fraction) -> Fraction:
    if divisor == 0:
        raise Fault("division by zero")
    scaled = dividend / divisor * 10**_DIVISION_PLACES
    rounded = math.floor(abs(scaled) + Fraction(1, 2))
    return Fraction(rounded if scaled > 0 else -rounded, 10**_DIVISION_PLACES)


def _extreme(choose: Callable[..., float], winner: float) -> Callable[..., float]:
    def fold(*values: Any) -> float:
        numbers = [_to_float(value) for value in values]
        if winner not in numbers and any(map(math.isnan, numbers)):
            return math.nan
        return choose((n for n in numbers if not math.isnan(n)), key=lambda n: (n, math.copysign(1, n)))

    return fold


def _whole(rounding: Callable[[float], int], number: float) -> float:
    return math.copysign(rounding(number), number) if math.isfinite(number) else number


def _power_of_ten(exponent: int) -> float:
    """Computes a power of ten by repeated squaring, as Go does. C's pow rounds differently for large exponents."""
    power, square = 1.0, 10.0
    for bit in reversed(f"{abs(exponent):b}"):
        power, square = power * square if bit == "1" else power, square * square
    return power if exponent >= 0 else 1 / power


def _round(value: Any, places: int, threshold: float = 0.5, *_: float) -> float:
    scale = _power_of_ten(places)
    scaled = scale * _to_float(value)
    # The fraction of a negative number is negative, so Sprig rounds those down.
    rounded = _whole(math.ceil if math.modf(scaled)[0] >= threshold else math.floor, scaled)
    return rounded / scale if scale else math.nan


def _until_step(start: int, stop: int, step: int) -> Slice:
    if step == 0:
        return Slice("[]int", [])
    spend(2 * max(0, (stop - start) // step))
    return Slice("[]int", map(Int, range(start, stop, step)))


def _sequence(*bounds: int) -> str:
    if not 1 <= len(bounds) <= 3:
        return ""
    start, end = bounds[0] if len(bounds) > 1 else 1, bounds[-1]
    direction = -1 if end < start else 1
    numbers = _until_step(start, wrap_int64(end + direction), bounds[1] if len(bounds) == 3 else direction)
    spend(len(numbers))
    return " ".join(map(str, numbers))


_add, _add_decimals = _integers(operator.add), _decimals(operator.add)

FUNCTIONS = {
    "atoi": Function("string", atoi),
    "int": Function("any", lambda value: Int(to_integer(value))),
    "int64": Function("any", lambda value: Int64(to_integer(value))),
    "float64": Function("any", _to_float),
    "toDecimal": Function("any", _from_octal),
    "seq": Function("int...", _sequence),
    "until": Function("int", lambda count: _until_step(0, count, -1 if count < 0 else 1)),
    "untilStep": Function("int int int", _until_step),
    "add": Function("any...", _add),
    "add1": Function("any", lambda value: _add(value, 1)),
    "sub": Function("any any", _integers(operator.sub)),
    "mul": Function("any any...", _integers(operator.mul)),
    "div": Function("any any", _integers(_quotient)),
    "mod": Function("any any", _integers(lambda dividend, divisor: dividend - divisor * _quotient(dividend, divisor))),
    "max": Function("any any...", _integers(max)),
    "biggest": Function("any any...", _integers(max)),
    "min": Function("any any...", _integers(min)),
    "addf": Function("any...", _add_decimals),
    "add1f": Function("any", lambda value: _add_decimals(value, 1)),
    "subf": Function("any any...", _decimals(operator.sub)),
    "mulf": Function("any any...", _decimals(operator.mul)),
    "divf": Function("any any...", _decimals(_divide)),
    "maxf": Function("any any...", _extreme(max, math.inf)),
    "minf": Function("any any...", _extreme(min, -math.inf)),
    "ceil": Function("any", lambda value: _whole(math.ceil, _to_float(value))),
    "floor": Function("any", lambda value: _whole(math.floor, _to_float(value))),
    "round": Function("any int float64...", _round),
}
