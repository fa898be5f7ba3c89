"""The two functions of Sprig's time group that need no clock. Of numbers they take only an int64."""

import re
from typing import Any

from reconciler.compat.gotemplate.limits import spend
from reconciler.compat.gotemplate.sprig.numbers import atoi
from reconciler.compat.gotemplate.values import MAX_INT64, Function, Int64, wrap_int64

_SECOND = 10**9
_MINUTE = 60 * _SECOND
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
_UNITS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": _SECOND, "m": _MINUTE, "h": _HOUR}
_ROUND_UNITS = {"y": 365 * _DAY, "mo": 30 * _DAY, "d": _DAY, "h": _HOUR, "m": _MINUTE, "s": _SECOND}
_TERM = re.compile(rf"(?=\.?[0-9])0*+([0-9]{{0,19}}+)(?:\.([0-9]{{0,18}}+)[0-9]*+)?({'|'.join(_UNITS)})")
_DURATION = re.compile(rf"[-+]?(?:{_TERM.pattern})+")


def _decimal(number: int, unit: int) -> str:
    whole, fraction = divmod(number, unit)
    return f"{whole}.{str(unit + fraction)[1:]}".rstrip("0").removesuffix(".")


def _duration(value: Any) -> str:
    seconds = atoi(value) if isinstance(value, str) else value if type(value) is Int64 else 0
    nanoseconds = wrap_int64(seconds * _SECOND)
    sign, size = "-" * (nanoseconds < 0), abs(nanoseconds)
    if 0 < size < _SECOND:
        unit = next(unit for unit in ("ms", "\u00b5s", "ns") if size >= _UNITS[unit])
        return f"{sign}{_decimal(size, _UNITS[unit])}{unit}"
    hours = f"{size // _HOUR}h" if size >= _HOUR else ""
    minutes = f"{size % _HOUR // _MINUTE}m" if size >= _MINUTE else ""
    return f"{sign}{hours}{minutes}{_decimal(size % _MINUTE, _SECOND)}s"


def _magnitude(text: str) -> int:
    """Returns the nanoseconds in a duration such as `1h30m`, or 0 if the text is not one."""
    spend(5 * len(text))
    if not _DURATION.fullmatch(text):
        return 0
    terms = _TERM.findall(text)
    total = sum(int(whole + fraction or 0) * _UNITS[unit] // 10 ** len(fraction) for whole, fraction, unit in terms)
    return int(total) if total <= MAX_INT64 else 0


def _round(value: Any) -> str:
    size = _magnitude(value) if isinstance(value, str) else abs(value) if type(value) is Int64 else 0
    return next((f"{size // unit}{name}" for name, unit in _ROUND_UNITS.items() if size > unit), "0s")


FUNCTIONS = {"duration": Function("any", _duration), "durationRound": Function("any", _round)}
