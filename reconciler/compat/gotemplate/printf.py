"""Go's Sprint, Sprintln and Sprintf, which report a bad format in their output and not as an error."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from reconciler.compat.gotemplate.formatting import Directive, format_value, join_bounded, show
from reconciler.compat.gotemplate.limits import spend
from reconciler.compat.gotemplate.values import Integer, type_name

_INDEX = re.compile(r"\[(?!\]\Z)[^\]]*+\]|\[")
_DIRECTIVE = re.compile(
    rf"""% (?P<flags>[-+\#\ 0]*+)
    (?P<width_index>{_INDEX.pattern})?+ (?P<width>\*|[0-9]++)?+
    (?: (?P<point>\.)(?=.) (?P<precision_index>{_INDEX.pattern})?+ (?P<precision>\*|[0-9]++)?+ )?+""",
    re.VERBOSE | re.DOTALL,
)
_NUMBERED = re.compile(r"\[([0-9]{1,7})\]")
_MAX_WIDTH = 1_000_000
_DIRECTIVE_STEPS = 25


def sprint(*values: Any) -> str:
    """Joins the operands as Go's Sprint does, with a space between two when neither is a string."""

    def part(index: int, value: Any) -> str:
        spaced = index > 0 and type(value) is not str and type(values[index - 1]) is not str
        return " " * spaced + show(value)

    return join_bounded("", (part(index, value) for index, value in enumerate(values)))


def sprintln(*values: Any) -> str:
    return join_bounded(" ", map(show, values)) + "\n"


def sprintf(layout: str, *values: Any) -> str:
    return join_bounded("", _Printer(layout, values).parts())


class _Printer:
    def __init__(self, layout: str, values: Sequence[Any]) -> None:
        self._layout = layout
        self._values = values
        self._position = 0
        self._next = 0
        self._reordered = False
        self._bad_index = False

    def parts(self) -> Iterator[str]:
        while match := _DIRECTIVE.search(self._layout, self._position):
            spend(_DIRECTIVE_STEPS + (len(self._layout) // 16 if "[" in match[0] else 0))
            yield self._layout[self._position : match.start()]
            self._position = match.end()
            yield from self._directive(match)
        yield self._layout[self._position :]
        if not self._reordered and (extra := self._values[self._next :]):
            listed = ("<nil>" if value is None else f"{type_name(value)}={show(value)}" for value in extra)
            yield f"%!(EXTRA {join_bounded(', ', listed)})"

    def _directive(self, match: re.Match[str]) -> Iterator[str]:
        self._bad_index = False
        flags, precision = "".join(set(match["flags"])), None
        indexed = self._select(match["width_index"])
        if match["width"] == "*":
            width, indexed = self._starred(), False
            if width is None:
                yield "%!(BADWIDTH)"
            elif width < 0:
                flags += "-"
        else:
            width = self._number(match["width"])
            self._bad_index |= indexed and bool(match["width"])
        if match["point"]:
            self._bad_index |= indexed
            indexed = self._select(match["precision_index"])
            if match["precision"] != "*":
                precision = self._number(match["precision"])
            elif (precision := self._starred()) is None or precision < 0:
                precision = None
                yield "%!(BADPREC)"
            indexed &= match["precision"] != "*"
        if not indexed and (index := _INDEX.match(self._layout, self._position)):
            self._select(index[0])
            self._position = index.end()
        verb = self._layout[self._position : self._position + 1]
        self._position += 1
        yield self._apply(Directive(verb, flags, abs(width or 0), precision))

    def _apply(self, directive: Directive) -> str:
        if not directive.verb:
            return "%!(NOVERB)"
        if directive.verb == "%":
            return "%"
        if self._bad_index:
            return f"%!{directive.verb}(BADINDEX)"
        if self._next >= len(self._values):
            return f"%!{directive.verb}(MISSING)"
        self._next += 1
        spend((directive.precision or 0) // 8)  # Digits cost time even when they are dropped as zeros.
        return format_value(self._values[self._next - 1], directive)

    def _select(self, index: str | None) -> bool:
        """Move to the argument that `[n]` names, and say whether that was well formed."""
        if index is None:
            return False
        self._reordered = True
        numbered = _NUMBERED.fullmatch(index)
        if numbered and 1 <= int(numbered[1]) <= len(self._values):
            self._next = int(numbered[1]) - 1
        else:
            self._bad_index = True
        return bool(numbered)

    def _starred(self) -> int | None:
        if self._next >= len(self._values):
            return None
        value = self._values[self._next]
        self._next += 1
        return value if isinstance(value, Integer) and abs(value) <= _MAX_WIDTH else None

    def _number(self, digits: str | None) -> int:
        digits = (digits or "").lstrip("0") or "0"
        if len(digits) > 8 or int(digits) // 10 > _MAX_WIDTH:
            self._position = len(self._layout)  # Go abandons the rest of the format.
            return 0
        return int(digits)
