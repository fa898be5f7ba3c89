"""Durations as Go and Kubernetes write them: `1h30m`, `90s`, `1.5h`."""

import re
from fractions import Fraction

_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9}
_NANOSECONDS["h"] = 60 * _NANOSECONDS["m"]
_TERM = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})"


def parse_duration(text: object) -> Fraction:
    """Parses a duration into seconds. Raises ValueError, without quoting the text."""
    if not isinstance(text, str) or not re.fullmatch(rf"[-+]?(0|({_TERM})+)", text):
        raise ValueError("must be a duration such as 90s, 10m or 1h30m")
    nanoseconds = sum(int(Fraction(number) * _NANOSECONDS[unit]) for number, unit in re.findall(_TERM, text))
    if nanoseconds >= 2**63:
        raise ValueError("must be shorter than 292 years")
    return Fraction(-nanoseconds if text.startswith("-") else nanoseconds, 10**9)
