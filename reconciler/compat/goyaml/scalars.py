"""Resolves scalars as Go does. A ValueError from here states a cause and never quotes the scalar."""

import base64
import math
import re
import struct
from decimal import Decimal
from typing import TypeAlias

Scalar: TypeAlias = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for value, words in ((True, "y yes on true"), (False, "n no off false"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.capitalize(), word.upper())
}
_WORDS[""] = None
_WORDS |= dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan)
_WORDS |= {f"{sign}.{word}": float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "Inf", "INF")}

_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(?:_[0-9]+)*(?:[eE][-+]?[0-9]+(?:_[0-9]+)*)?")
_TAG_PREFIX = "tag:yaml.org,2002:"
_TAG_TYPES: dict[str, tuple[type, ...]] = {"bool": (bool,), "int": (int,), "float": (int, float), "null": (type(None),)}


def resolve(text: str) -> Scalar:
    """Returns the value of an unquoted scalar."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-.":
        return text
    if text[0] == "." and not _FRACTION.fullmatch(text):
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        integer = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= integer < (2**63 if digits[0] == "+" else 2**64):
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return text


def resolve_tagged(tag: str, text: str) -> Scalar:
    """Returns the value of a scalar with an explicit tag. As in Go, an unknown tag gives a string."""
    name = tag.removeprefix(_TAG_PREFIX)
    if name == "binary":
        try:
            return base64.b64decode(text.replace("\n", ""), validate=True).decode(errors="replace")
        except ValueError:
            raise ValueError("a !!binary value is not base64") from None
    if name not in _TAG_TYPES:
        return text
    value = resolve(text)
    if type(value) not in _TAG_TYPES[name]:
        raise ValueError(f"a value does not fit its tag !!{name}")
    return value


def as_json_number(number: float) -> int | float:
    """Turns a whole float into an integer: Go prints it without a fraction, so readers of its JSON see one."""
    if not math.isfinite(number):
        raise ValueError("JSON has no infinity or NaN; quote the value if it is text")
    return int(Decimal(repr(number))) if number.is_integer() and abs(number) < 2**63 else number


def as_key(value: object) -> str:
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, float):
        return _float_key(value)
    raise ValueError("a key must be a string, a number or a boolean")


def _float_key(number: float) -> str:
    """Formats a float key as Go does, with the fewest digits that identify it as a 32-bit float."""
    if math.isnan(number):
        return ".nan"
    if abs(number) > 3.4028235e38:
        return ".inf" if number > 0 else "-.inf"
    single = struct.pack("f", number)
    candidates = (f"{struct.unpack('f', single)[0]:.{digits}e}" for digits in range(9))
    shortest = next(text for text in candidates if struct.pack("f", float(text)) == single)
    return f"{Decimal(shortest):f}" if -4 <= int(shortest.partition("e")[2]) < 6 else shortest
