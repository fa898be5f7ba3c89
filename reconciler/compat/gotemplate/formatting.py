"""Prints one value under one of fmt's verbs."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from reconciler.compat.gotemplate.errors import Fault
from reconciler.compat.gotemplate.limits import VISIT_STEPS, check_length, spend, spend_on_size, visit
from reconciler.compat.gotemplate.literals import is_rune
from reconciler.compat.gotemplate.scalars import float_digits, quote, shortest
from reconciler.compat.gotemplate.values import MAX_UINT64, Integer, Struct, Uint8, Uint64, is_nil, to_bytes, type_name

_BASES = {"v": "d", "d": "d", "b": "b", "o": "o", "O": "o", "x": "x", "X": "X"}
_NO_BACKQUOTES = re.compile("[\x00-\x08\n-\x1f`\x7f\ufeff\udc80-\udcff]")


@dataclass(frozen=True, slots=True)
class Directive:
    """One `%` directive. `flags` holds any of `+-# 0`."""

    verb: str = "v"
    flags: str = ""
    width: int = 0
    precision: int | None = None

    @property
    def go_syntax(self) -> bool:
        return self.verb == "v" and "#" in self.flags

    def pad(self, text: str, zeros: bool = True) -> str:
        if "-" in self.flags:
            return text.ljust(self.width)
        return text.rjust(self.width, "0" if zeros and "0" in self.flags else " ")

    def sign(self, negative: bool) -> str:
        if negative:
            return "-"
        # With %v, the plus asks for field names instead.
        return "+" if "+" in self.flags and self.verb != "v" else " " * (" " in self.flags)

    def fills_with_zeros(self) -> bool:
        return "0" in self.flags and "-" not in self.flags


_PLAIN = Directive()


def show(value: Any) -> str:
    """Formats the value as `%v` does."""
    if type(value) is str:
        return value
    if isinstance(value, Integer):
        return str(value)
    return format_value(value, _PLAIN)


def join_bounded(separator: str, parts: Iterable[str]) -> str:
    """Joins the parts, and fails as soon as the result would be too long."""
    kept, length = [], -len(separator)
    for part in parts:
        length += len(separator) + len(part)
        check_length(length)
        kept.append(part)
    spend_on_size(text := separator.join(kept))
    return text


def format_value(value: Any, directive: Directive, depth: int = 0) -> str:
    visit(value, depth)
    if value is None:
        return _nil(directive, depth)
    if directive.verb == "T":
        return _string(type_name(value), replace(directive, verb="s"))
    if directive.verb == "p" and isinstance(value, list | dict | Struct):
        raise Fault("%p is refused: an address differs from run to run")
    if directive.verb in "pw":
        return _bad_verb(value, directive)
    if isinstance(value, list | dict):
        return _collection(value, directive, depth)
    if isinstance(value, Struct):
        return _struct(value, directive, depth)
    text = _scalar(value, directive)
    return _bad_verb(value, directive) if text is None else text


def _nil(directive: Directive, depth: int) -> str:
    if depth:
        return "interface {}(nil)" if directive.go_syntax else "<nil>"
    return directive.pad("<nil>") if directive.verb in "vT" else f"%!{directive.verb}(<nil>)"


def _bad_verb(value: Any, directive: Directive) -> str:
    spend(2 * VISIT_STEPS)
    if directive.verb == "w":
        plain = replace(directive, verb="v")
    elif type_name(value) in ("float64", "complex128"):
        plain = replace(directive, verb="g")
    elif isinstance(value, Integer | str):
        plain = replace(directive, verb="s" if isinstance(value, str) else "d")
    else:
        plain = replace(directive, verb="v", flags=directive.flags.replace("#", ""))
    return f"%!{directive.verb}({type_name(value)}={format_value(value, plain)})"


def _scalar(value: Any, directive: Directive) -> str | None:
    verb = directive.verb
    if isinstance(value, str):
        return _string(value, directive) if verb in "vsqxX" else None
    if isinstance(value, bool):
        return directive.pad(str(value).lower()) if verb in "vt" else None
    if isinstance(value, Integer):
        return _integer(value, directive) if verb in _BASES else _rune(value, directive) if verb in "cqU" else None
    if verb not in "vbeEfFgGxX":
        return None
    if isinstance(value, complex):
        signed = replace(directive, flags=directive.flags + "+")
        if verb == "v":
            signed = replace(signed, verb="g", flags=signed.flags.replace("#", ""))
        return f"({_float(value.real, directive)}{_float(value.imag, signed)}i)"
    return _float(float(value), directive)


def _collection(value: list[Any] | dict[str, Any], directive: Directive, depth: int) -> str:
    spend(VISIT_STEPS)
    parts: list[str] = []
    length = 0
    for key, item in sorted(value.items()) if isinstance(value, dict) else enumerate(value):
        label = f"{format_value(key, directive, depth + 1)}:" if isinstance(key, str) else ""
        parts.append(label + format_value(item, directive, depth + 1))
        length += len(parts[-1])
        check_length(length)
    if directive.go_syntax:
        return type_name(value) + ("(nil)" if is_nil(value) else f"{{{join_bounded(', ', parts)}}}")
    return f"{'map' * isinstance(value, dict)}[{join_bounded(' ', parts)}]"


def _struct(value: Struct, directive: Directive, depth: int) -> str:
    if directive.verb in "vsqxX" and not directive.go_syntax:
        return _string(str(value), directive)
    name = value.go_type.replace("*", "&")
    if depth and name.startswith("&"):
        raise Fault("this verb would print an address, which differs from run to run")
    fields = {key: format_value(field, directive, depth + 1) for key, field in value.fields().items()}
    if directive.go_syntax:
        return f"{name}{{{', '.join(f'{key}:{text}' for key, text in fields.items())}}}"
    return f"{'&' * name.startswith('&')}{{{' '.join(fields.values())}}}"


def _string(text: str, directive: Directive) -> str:
    if directive.verb in "xX":
        return directive.pad(_hex_bytes(to_bytes(text)[: directive.precision], directive))
    text = text[: directive.precision]
    if directive.go_syntax:
        text = quote(text)
    elif directive.verb == "q":
        raw = "#" in directive.flags and not _NO_BACKQUOTES.search(text)
        text = f"`{text}`" if raw else quote(text, ascii_only="+" in directive.flags)
    return directive.pad(text)


def _hex_bytes(data: bytes, directive: Directive) -> str:
    prefix = "0x" if data and "#" in directive.flags else ""
    text = prefix + (data.hex(" ").replace(" ", f" {prefix}") if " " in directive.flags else data.hex())
    return text.upper() if directive.verb == "X" else text


def _integer(number: Integer, directive: Directive) -> str:
    verb = "x" if directive.go_syntax and isinstance(number, Uint8 | Uint64) else directive.verb
    if directive.precision == 0 and number == 0:
        return directive.pad("", zeros=False)
    sign = directive.sign(number < 0)
    digits = format(abs(number), _BASES[verb])
    if directive.precision is not None:
        digits = digits.zfill(directive.precision)
    elif directive.fills_with_zeros():
        digits = digits.zfill(directive.width - len(sign))
    if "#" in directive.flags and verb in "bxX":
        digits = f"0{verb}{digits}"
    elif "#" in directive.flags and verb in "oO" and digits[0] != "0":
        digits = f"0{digits}"
    return directive.pad(f"{sign}{'0o' * (verb == 'O')}{digits}", zeros=False)


def _rune(code: int, directive: Directive) -> str:
    character = chr(code) if is_rune(code) else "\ufffd"
    if directive.verb == "c":
        return directive.pad(character)
    if directive.verb == "q":
        return directive.pad(quote(character, "'", ascii_only="+" in directive.flags))
    shown = "#" in directive.flags and is_rune(code) and character.isprintable()
    digits = f"{code & MAX_UINT64:04X}".zfill(directive.precision or 0)
    return directive.pad(f"U+{digits} '{character}'" if shown else f"U+{digits}", zeros=False)


def _float(number: float, directive: Directive) -> str:
    spend(VISIT_STEPS)
    if math.isnan(number):
        return directive.pad(f"{directive.sign(False)}NaN", zeros=False)
    sign = directive.sign(math.copysign(1, number) < 0)
    if math.isinf(number):
        return directive.pad(f"{sign or '+'}Inf", zeros=False)
    if directive is _PLAIN:
        return shortest(number)
    sharp = "#" in directive.flags and directive.verb != "v"
    digits = float_digits(abs(number), directive.verb, directive.precision, sharp)
    if directive.fills_with_zeros():
        digits = digits.rjust(directive.width - len(sign), "0")
    return directive.pad(sign + digits)
