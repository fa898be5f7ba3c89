"""Kubernetes' quantity, semver and format libraries."""

import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from reconciler.compat.schema import formats
from reconciler.compat.schema.cel.functions import function, succeeds, unwrap, wrap
from reconciler.compat.schema.cel.meter import RuleError
from reconciler.compat.schema.metadata import is_label_value, is_qualified_name

_QUANTITY = re.compile(r"(?P<sign>[-+]?)(?P<digits>[0-9]{0,99}(?:\.[0-9]{0,99})?)(?P<suffix>[eE][-+]?[0-9]{1,3}|\w*)")
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_NUMBER = "0|[1-9][0-9]{0,19}"
_PRERELEASE = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_PRERELEASE}(?:\.{_PRERELEASE})*))?"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)


@function("quantity", "string", "bytes")
def _quantity(text: str) -> bytes:
    match = _QUANTITY.fullmatch(text)
    suffix = match["suffix"] if match else ""
    scientific = re.fullmatch("[eE][-+]?[0-9]{1,3}", suffix)
    if not text or not match or not (scientific or suffix in _EXPONENTS or suffix in _BINARY):
        raise RuleError("a string is not a quantity")
    size = Fraction(f"0{match['digits']}")
    if suffix in _BINARY:
        size = min(size * _BINARY[suffix], Fraction(2**63 - 1))
    else:
        size *= Fraction(10) ** (int(suffix[1:]) if scientific else _EXPONENTS[suffix])
    rounded = Fraction(math.ceil(size * 10**9), 10**9)
    return wrap("quantity", str(-rounded if match["sign"] == "-" else rounded))


def _amount(value: bytes | int) -> Fraction:
    return Fraction(value if isinstance(value, int) else unwrap("quantity", value))


@function(".asInteger", "bytes", "int")
def _as_integer(quantity: bytes) -> int:
    amount = _amount(quantity)
    if amount.denominator != 1 or abs(amount) >= 2**63:
        raise RuleError("a quantity is not a 64-bit integer")
    return int(amount)


@function(".add", "bytes bytes", "bytes")
@function(".add", "bytes int", "bytes")
def _add(left: bytes, right: bytes | int) -> bytes:
    return wrap("quantity", str(_amount(left) + _amount(right)))


@function(".sub", "bytes bytes", "bytes")
@function(".sub", "bytes int", "bytes")
def _sub(left: bytes, right: bytes | int) -> bytes:
    return wrap("quantity", str(_amount(left) - _amount(right)))


function("isQuantity", "string", "bool")(succeeds(_quantity))
function(".isInteger", "bytes", "bool")(succeeds(_as_integer))
function(".asApproximateFloat", "bytes", "double")(lambda quantity: float(_amount(quantity)))
function("sign", "bytes", "int")(lambda quantity: (_amount(quantity) > 0) - (_amount(quantity) < 0))


@function("semver", "string", "bytes")
@function("semver", "string bool", "bytes")
def _semver(text: str, normalize: bool = False) -> bytes:
    if normalize:
        parts = [re.sub("^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
        text = ".".join(parts + ["0"] * (3 - len(parts)))
    if not _SEMVER.fullmatch(text):
        raise RuleError("a string is not a semantic version")
    return wrap("version", text.partition("+")[0])


def _precedence(version: bytes) -> tuple[Any, ...]:
    core, _, prerelease = unwrap("version", version).partition("-")
    identifiers = [(0, int(part), "") if part.isdigit() else (1, 0, part) for part in prerelease.split(".")]
    return (*map(int, core.split(".")), not prerelease, identifiers)


function("isSemver", "string", "bool")(succeeds(_semver))
function("isSemver", "string bool", "bool")(succeeds(_semver))
function(".major", "bytes", "int")(lambda version: _precedence(version)[0])
function(".minor", "bytes", "int")(lambda version: _precedence(version)[1])
function(".patch", "bytes", "int")(lambda version: _precedence(version)[2])


@function(".compareTo", "bytes bytes", "int")
def _compare(left: bytes, right: bytes) -> int:
    rank: Callable[[bytes], Any] = _amount if left.startswith(b"quantity") else _precedence
    return int(rank(left) > rank(right)) - int(rank(left) < rank(right))


function(".isGreaterThan", "bytes bytes", "bool")(lambda left, right: _compare(left, right) > 0)
function(".isLessThan", "bytes bytes", "bool")(lambda left, right: _compare(left, right) < 0)


def _format(name: str) -> Callable[[str], bool]:
    return lambda text: formats.matches(name, text)


def _prefix_of(check: Callable[[str], bool]) -> Callable[[str], bool]:
    """Adapts a check to prefixes. As in Kubernetes, a final dash and the character before it become one letter."""
    return lambda text: check(f"{text[:-2]}a" if len(text) > 1 and text.endswith("-") else text)


_NAMES: dict[str, Callable[[str], bool]] = {
    "dns1123Label": _format("k8s-short-name"),
    "dns1123Subdomain": _format("k8s-long-name"),
    "dns1035Label": lambda text: text[:1].isalpha() and formats.matches("k8s-short-name", text),
}
_FORMATS = {
    **_NAMES,
    **{f"{name}Prefix": _prefix_of(check) for name, check in _NAMES.items()},
    **{name: _format(name) for name in ("uri", "uuid", "byte", "date", "datetime")},
    "qualifiedName": is_qualified_name,
    "labelValue": is_label_value,
}


def _declare_format(name: str) -> None:
    function(f"format.{name}", "", "bytes")(lambda: wrap("format", name))


for _name in _FORMATS:
    _declare_format(_name)


@function("format.named", "string", "optional_type<bytes>")
def _named(name: str) -> list[bytes]:
    return [wrap("format", name)] if name in _FORMATS else []


@function(".validate", "bytes string", "optional_type<list<string>>")
def _validate(format_: bytes, text: str) -> list[list[str]]:
    name = unwrap("format", format_)
    return [] if _FORMATS[name](text) else [[f"must be a valid {name}"]]
