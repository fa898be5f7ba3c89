"""Formats floats and quoted strings as Go does."""

import math
import re
from decimal import Decimal

from reconciler.compat.gotemplate.limits import spend
from reconciler.compat.gotemplate.literals import CONTROL_ESCAPES

_ESCAPES = {character: f"\\{letter}" for letter, character in CONTROL_ESCAPES.items()}
_NOT_PLAIN = re.compile(r"[^ !#-&(-\[\]-~]")


def shortest(number: float, exponent_from: int = 6, exponent_below: int = -4) -> str:
    """Formats a finite number with the fewest digits that parse back to it."""
    decimal = Decimal(repr(number))
    if number == 0 or exponent_below <= decimal.adjusted() < exponent_from:
        return f"{decimal:f}".removesuffix(".0")
    sign, digits, _ = decimal.as_tuple()
    mantissa = "".join(map(str, digits)).rstrip("0")
    return f"{'-' * sign}{mantissa[0]}{'.' * (len(mantissa) > 1)}{mantissa[1:]}e{decimal.adjusted():+03d}"


def float_digits(number: float, verb: str, precision: int | None, sharp: bool) -> str:
    """Formats a finite number that is not negative, under one of fmt's verbs."""
    if verb == "b":
        exponent = max(math.frexp(number)[1] - 53, -1074) if number else -1074
        return f"{int(math.ldexp(number, -exponent))}p{exponent:+d}"
    if verb in "xX":
        text = _hexadecimal(number, precision)
    elif verb in "gGv":
        text = shortest(number) if precision is None else f"{number:.{precision}g}"
    else:
        text = f"{number:.{6 if precision is None else precision}{verb}}"
    if sharp:
        text = _keep_zeros(text, (6 if precision is None else precision) if verb in "gGx" else 0)
    return text.upper() if verb in "GX" else text


def _keep_zeros(text: str, significant: int) -> str:
    mantissa, mark, exponent = text.partition("p" if "p" in text else "E" if "E" in text else "e")
    shown = len(mantissa.replace(".", "").lstrip("0")) or mantissa == "0"
    return f"{mantissa}{'.' * ('.' not in mantissa)}{'0' * (significant - shown)}{mark}{exponent}"


def _hexadecimal(number: float, precision: int | None) -> str:
    fraction, exponent = math.frexp(number)
    places = 13 if precision is None else min(precision, 13)
    scaled = round(math.ldexp(fraction, 4 * places + 1))
    if scaled >> (4 * places + 1):
        scaled, exponent = scaled >> 1, exponent + 1
    digits = f"{scaled:0{places + 1}x}"
    tail = digits[1:].rstrip("0") if precision is None else digits[1:].ljust(precision, "0")
    return f"0x{digits[0]}{'.' * bool(tail)}{tail}p{exponent - 1 if number else 0:+03d}"


def quote(text: str, mark: str = '"', ascii_only: bool = False) -> str:
    """Quotes text as Go's strconv.Quote does."""

    def escape(match: re.Match[str]) -> str:
        spend(4)
        character, code = match[0], ord(match[0])
        if character == mark:
            return f"\\{mark}"
        if character in _ESCAPES:
            return _ESCAPES[character]
        if character.isprintable() and (code < 0x80 or not ascii_only):
            return character
        if code < 0x80 or 0xDC80 <= code <= 0xDCFF:
            return f"\\x{code & 0xFF:02x}"
        return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"

    return f"{mark}{_NOT_PLAIN.sub(escape, text)}{mark}"
