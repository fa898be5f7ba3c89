"""Go's syntax for numbers, strings and characters."""

import math
import re

from reconciler.compat.gotemplate.errors import Fault
from reconciler.compat.gotemplate.values import MAX_INT64, MAX_UINT64, MIN_INT64, Int, from_bytes, rejoin

_INTEGER = re.compile(r"[-+]?(?:0[xX](?:_?[0-9a-fA-F])++|0[bB](?:_?[01])++|0[oO]?(?:_?[0-7])++|0|[1-9](?:_?[0-9])*+)")
_DIGITS = r"[0-9](?:_?[0-9])*+"
_HEX = r"[0-9a-f](?:_?[0-9a-f])*+"
_FLAGS = re.IGNORECASE | re.ASCII
_DECIMAL_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[-+]?{_DIGITS})?", _FLAGS)
_HEX_FLOAT = re.compile(rf"[-+]?0x(?:_?{_HEX}(?:\.(?:{_HEX})?)?|\.{_HEX})p[-+]?{_DIGITS}", _FLAGS)
_NAMED_FLOAT = re.compile(r"[-+]?inf(?:inity)?|nan", _FLAGS)
_COMPLEX = re.compile(r"(.*?[^eEpP](?=[-+]))?(.+)i")
_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2}|.)")
_LONGEST_INTEGER = 1000  # Python refuses to convert very long digit strings, and they overflow anyway.

CONTROL_ESCAPES = dict(zip("abfnrtv\\", "\a\b\f\n\r\t\v\\", strict=True))


def parse_integer(text: str) -> int | None:
    """Parses an integer with an optional base prefix; a leading 0 means octal."""
    if len(text) > _LONGEST_INTEGER or not _INTEGER.fullmatch(text):
        return None
    digits = text.lstrip("+-")
    return int(text, 8 if digits[0] == "0" and digits[1:2] not in "xXbB" else 0)


def parse_float(text: str) -> float | None:
    if _NAMED_FLOAT.fullmatch(text):
        return float(text)
    if _DECIMAL_FLOAT.fullmatch(text):
        return number if math.isfinite(number := float(text)) else None
    try:
        return float.fromhex(text.replace("_", "")) if _HEX_FLOAT.fullmatch(text) else None
    except OverflowError:
        return None


def number_value(text: str) -> complex | int:
    """Parses a number in an action. One that fits only a uint64 is returned as a plain int."""
    integer = parse_integer(text)
    if integer is not None and MIN_INT64 <= integer <= MAX_INT64:
        # Go takes a signed hexadecimal's digit E for an exponent.
        return float(integer) if text[0] in "+-" and "e" in text.lower() else Int(integer)
    if integer is not None and 0 <= integer <= MAX_UINT64:
        return integer
    if text.endswith("i") and (parts := _COMPLEX.fullmatch(text)):
        real, imaginary = parse_float(parts[1] or "0"), parse_float(parts[2])
        if real is not None and imaginary is not None:
            return complex(real, imaginary)
    elif any(mark in text for mark in ".eEpP") and (number := parse_float(text)) is not None:
        return number
    raise Fault(f"bad number {text}")


def string_value(text: str) -> str:
    if text[0] == "`":
        return text[1:-1].replace("\r", "")
    return rejoin(_ESCAPE.sub(lambda match: _unescape(match[0], '"'), text[1:-1]))


def character_value(text: str) -> Int:
    character = _ESCAPE.sub(lambda match: _unescape(match[0], "'"), text[1:-1])
    if len(character) != 1:
        raise Fault(f"malformed character constant {text}")
    code = ord(character)
    return Int(code - 0xDC00 if 0xDC80 <= code <= 0xDCFF else code)


def is_rune(code: int) -> bool:
    return 0 <= code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF


def _unescape(escape: str, quote: str) -> str:
    letter = escape[1]
    if letter == quote:
        return quote
    if letter in CONTROL_ESCAPES:
        return CONTROL_ESCAPES[letter]
    if len(escape) == 4:
        return from_bytes(bytes([int(escape[2:], 16) if letter == "x" else int(escape[1:], 8)]))
    if len(escape) > 4 and is_rune(code := int(escape[2:], 16)):
        return chr(code)
    raise Fault(f"invalid escape {escape} in a quoted string")
