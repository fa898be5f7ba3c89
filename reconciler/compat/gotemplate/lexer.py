"""Splits a template into text and the tokens of its actions, applying trim markers and dropping comments."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from reconciler.compat.gotemplate.errors import TemplateError


class Token(NamedTuple):
    kind: str
    text: str
    line: int
    after_space: bool = False


_SPACE = " \t\r\n"
_OPEN = re.compile(r"\{\{(-[ \t\r\n])?")
_CLOSE = re.compile(r"([ \t\r\n]-)?\}\}")
_MAGNITUDE = r"""(?>
    0[xX][0-9a-fA-F_]*(?:\.[0-9a-fA-F_]*)?(?:[pP][-+]?[0-9_]*)?
    | 0[oO][0-7_]* | 0[bB][01_]*
    | [0-9_]*(?:\.[0-9_]*)?(?:[eE][-+]?[0-9_]*)? )i?"""
_TOKEN = re.compile(
    rf"""(?P<close>[ \t\r\n]+-\}}\}}|[ \t\r\n]*\}}\}})
    | (?P<space>[ \t\r\n]*)(?:
        (?P<number>(?=[-+0-9]|\.[0-9])[-+]?{_MAGNITUDE}(?:[-+]{_MAGNITUDE})?\w*)
        | (?P<field>\.\w+) | (?P<dot>\.) | (?P<variable>\$\w*) | (?P<word>\w+)
        | (?P<string>"(?:[^"\\\n]|\\.)*+"|`[^`]*`) | (?P<character>'(?:[^'\\\n]|\\.)*+')
        | (?P<mark>:=|[=|(),]) )""",
    re.VERBOSE,
)
_NAMES = frozenset({"field", "dot", "variable", "word"})
_AFTER_NAME = re.compile(r"[ \t\r\n.,|:()]|\}\}|\Z")


def tokenize(source: str) -> Iterator[Token]:
    position, line, trim = 0, 1, False
    while True:
        opening = _OPEN.search(source, position)
        text = source[position : opening.start() if opening else None]
        if trim:
            text = text.lstrip(_SPACE)
        if opening and opening[1]:
            text = text.rstrip(_SPACE)
        if text:
            yield Token("text", text, line)
        if not opening:
            yield Token("eof", "", line + source.count("\n", position))
            return
        line += source.count("\n", position, opening.end())
        if source.startswith("/*", opening.end()):
            position = _skip_comment(source, opening.end(), line)
        else:
            tokens, position = _action(source, opening.end(), line)
            yield from tokens
        line += source.count("\n", opening.end(), position)
        trim = source.endswith("-}}", 0, position)


def _skip_comment(source: str, start: int, line: int) -> int:
    end = source.find("*/", start + 2)
    if end < 0:
        raise TemplateError(line, "unclosed comment")
    closing = _CLOSE.match(source, end + 2)
    if not closing:
        raise TemplateError(line, "comment ends before the closing }}")
    return closing.end()


def _action(source: str, position: int, line: int) -> tuple[list[Token], int]:
    tokens = [Token("open", "{{", line)]
    while match := _TOKEN.match(source, position):
        kind, position = str(match.lastgroup), match.end()
        if kind == "close":
            return [*tokens, Token("}}", "}}", line)], position
        text = match[kind]
        line += match["space"].count("\n")
        if kind in _NAMES and not _AFTER_NAME.match(source, position):
            raise TemplateError(line, _bad_character(source[position], text))
        tokens.append(Token(text if kind == "mark" else kind, text, line, bool(match["space"])))
        line += text.count("\n")
    rest = source[position:].lstrip(_SPACE)
    if not rest:
        raise TemplateError(tokens[0].line, "unclosed action")
    line += source.count("\n", position, len(source) - len(rest))
    raise TemplateError(
        line, "unterminated quoted string" if rest[0] in "\"'`" else f"unexpected {rest[0]!r} in action"
    )


def _bad_character(character: str, name: str) -> str:
    hint = '; read a key with a dash as `index . "a-b"`' if character == "-" and name.startswith(".") else ""
    return f"bad character {character!r} after {name}{hint}"
