"""Fills `${VAR}` placeholders as clusterctl does, quirks included: providers' files are written for it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from api.errors import UserError
from reconciler.compat.goyaml import MAX_SIZE
from reconciler.sources.files.globs import trim_prefix

_MAX_NESTING = 20
_PLACEHOLDER = re.compile(r"\$\{ *#?\w")
_PADDED = re.compile(r"\$\{[ \t]*([A-Za-z0-9_$]+)[ \t]*\}")
_START = re.compile(r"\$[${]")
_HEAD = re.compile(r"#(?P<measured>\w+)|(?P<name>\w+)(?P<operator>:[-=?+]?|=|[,^]{1,2}|/[/#%]?|##?|%%?|)")
_DEFAULTS = (":=", ":-", ":?", ":+", "=")
_ESCAPE = re.compile(r"\$(\$)|\\([/\\])")
# The literal text that an argument may hold.
_TO_BRACE = re.compile(r"(?:(?!\$\{)[^}])+")
_TO_COLON = re.compile(r"(?:(?!\$\{)[^:}])+")
_SEARCHED = re.compile(r"(?:\$\$|\\[/\\]|(?!\$\{)[^/])+")
_REPLACEMENT = re.compile(r"(?:\$\$|\\[/\\]|(?!\$\{)[^}])+")


def hint_for(text: str) -> str:
    return "it holds a ${...} placeholder, which only --substitute fills in" if _PLACEHOLDER.search(text) else ""


@dataclass(frozen=True)
class _Placeholder:
    name: str
    operator: str
    arguments: tuple["str | _Placeholder", ...]

    def fill(self, values: Mapping[str, str]) -> str:
        """Returns what it stands for. Raises ValueError, before building it, if that is past a limit."""
        arguments, size = [], 0
        for part in self.arguments:
            arguments.append(part if isinstance(part, str) else part.fill(values))
            _check_size(size := size + len(arguments[-1]))
        value = values.get(self.name, "")
        if self.operator in _OPERATORS:
            return _OPERATORS[self.operator](value, *arguments)
        return value or "".join(arguments)


class Template:
    """The text of one file, split into literal parts and placeholders."""

    def __init__(self, file: str, text: str) -> None:
        self._file, self._text, self._at, self._line = file, _PADDED.sub(r"${\1}", text), 0, 1
        self._parts: list[tuple[int, str | _Placeholder]] = []
        while match := _START.search(self._text, self._at):
            self._literal(match.start())
            start, self._at = match.span()
            self._parts.append((self._line, "$" if match[0] == "$$" else self._placeholder(1)))
            self._line += self._text.count("\n", start, self._at)
        self._literal(len(self._text))

    def unset(self, values: Mapping[str, str]) -> dict[str, str]:
        """Lists each variable that needs a value, with its place. Only its first use in a file can set a default."""
        first = {part.name: (line, part) for line, part in reversed(self._parts) if not isinstance(part, str)}
        return {
            name: f"{self._file}:{line}"
            for name, (line, part) in first.items()
            if name not in values and not part.arguments
        }

    def fill(self, values: Mapping[str, str]) -> tuple[str, list[int]]:
        """Returns the filled text and, for each of its lines, the line of the file that it came from."""
        pieces, origins, size = [], [1], 0
        for line, part in self._parts:
            try:
                text = part if isinstance(part, str) else part.fill(values)
                _check_size(size := size + len(text))
            except ValueError as error:
                raise UserError(f"{self._file}:{line}: {error}") from None
            pieces.append(text)
            breaks = text.count("\n")
            origins += range(line + 1, line + breaks + 1) if isinstance(part, str) else [line] * breaks
        return "".join(pieces), origins

    def _literal(self, end: int) -> None:
        text = self._text[self._at : end]
        self._parts.append((self._line, text))
        self._line += text.count("\n")

    def _placeholder(self, depth: int) -> _Placeholder:
        if depth > _MAX_NESTING:
            raise UserError(f"{self._file}:{self._line}: placeholders nest more than {_MAX_NESTING} deep")
        head = self._take(_HEAD)
        operator = "length" if head["measured"] else head["operator"]
        arguments = self._arguments(operator, depth)
        self._take(r"\}")
        return _Placeholder(head["measured"] or head["name"], operator, tuple(arguments))

    def _arguments(self, operator: str, depth: int) -> list[str | _Placeholder]:
        arguments = []
        if operator in _DEFAULTS:
            while not self._sees("}"):
                arguments.append(self._argument(_TO_BRACE, depth))
        elif operator.startswith(("#", "%")):
            arguments.append(self._argument(_TO_BRACE, depth))
        elif operator == ":":
            arguments.append(self._argument(_TO_COLON, depth))
            if not self._sees("}"):
                self._take(":+")
                arguments.append(self._argument(_TO_BRACE, depth))
        elif operator.startswith("/"):
            arguments.append(self._argument(_SEARCHED, depth))
            self._take("/+")
            if not self._sees("}"):
                arguments.append(self._argument(_REPLACEMENT, depth))
        return arguments

    def _argument(self, literal: re.Pattern[str], depth: int) -> str | _Placeholder:
        if self._sees("${"):
            self._at += 2
            return self._placeholder(depth + 1)
        text = self._take(literal)[0]
        return _ESCAPE.sub(r"\1\2", text) if literal in (_SEARCHED, _REPLACEMENT) else text

    def _sees(self, text: str) -> bool:
        return self._text.startswith(text, self._at)

    def _take(self, pattern: str | re.Pattern[str]) -> re.Match[str]:
        match = re.compile(pattern).match(self._text, self._at)
        if not match:
            advice = "write ${NAME} or ${NAME:=default}, or $${ for a literal ${"
            raise UserError(f"{self._file}:{self._line}: malformed placeholder; {advice}")
        self._at = match.end()
        return match


def _substring(value: str, offset: str, length: str | None = None) -> str:
    if not all(re.fullmatch("[-+]?[0-9]{1,18}", number) for number in (offset, "0" if length is None else length)):
        return value
    data = value.encode(errors="replace")[int(offset) :]
    return (data if length is None else data[: int(length)]).decode(errors="replace")


def _check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise ValueError(f"larger than {MAX_SIZE >> 20} MiB once placeholders are filled")


def _replace_all(value: str, old: str, new: str = "") -> str:
    _check_size(len(value) + value.count(old) * (len(new) - len(old)))
    return value.replace(old, new)


def _replace_prefix(value: str, old: str, new: str | None = None) -> str:
    return new + value.removeprefix(old) if new is not None and value.startswith(old) else value


def _replace_suffix(value: str, old: str, new: str | None = None) -> str:
    return value.removesuffix(old) + new if new is not None and value.endswith(old) else value


# Every other operator, even the shell's `:+` and `:?`, gives a default.
_OPERATORS: dict[str, Callable[..., str]] = {
    "length": lambda value: str(len(value.encode(errors="replace"))),
    ",": lambda value: value[:1].lower() + value[1:],
    ",,": str.lower,
    "^": lambda value: value[:1].upper() + value[1:],
    "^^": str.upper,
    ":": _substring,
    "#": lambda value, glob: trim_prefix(value, glob, longest=False),
    "##": lambda value, glob: trim_prefix(value, glob, longest=True),
    "%": lambda value, glob: trim_prefix(value[::-1], glob[::-1], longest=False)[::-1],
    "%%": lambda value, glob: trim_prefix(value[::-1], glob[::-1], longest=True)[::-1],
    "/": lambda value, old, new="": value.replace(old, new, 1),
    "//": _replace_all,
    "/#": _replace_prefix,
    "/%": _replace_suffix,
}
