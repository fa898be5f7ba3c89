"""Trims the prefix of a text that a shell pattern matches, in linear time."""

import re

from reconciler.compat.schema import patterns

MAX_LENGTH = 1024
_TOKEN = re.compile(r"(?P<star>\*+)|\[(?P<negated>[!^]?+)(?P<members>\]?+[^\]]*)\]|.", re.DOTALL)


def trim_prefix(value: str, glob: str, *, longest: bool) -> str:
    """Removes the shortest or longest prefix that matches, and is not empty. Raises ValueError for a huge pattern."""
    if not re.search(r"[*?[]", glob):
        return value.removeprefix(glob)
    if len(glob) > MAX_LENGTH:
        raise ValueError(f"a placeholder's pattern is longer than {MAX_LENGTH} characters")
    expression = "".join(_translate(token, longest) for token in _TOKEN.finditer(_encodable(glob)))
    try:
        match = patterns.compiled(f"(?s){expression}").match(_encodable(value))
    except ValueError:  # A range that runs backwards matches nothing.
        return value
    return value[max(match.end(), 1) :] if match else value


def _translate(token: re.Match[str], longest: bool) -> str:
    if token["star"]:
        return ".*" if longest else ".*?"
    if token["members"]:
        members = "".join(char if char == "-" else _literal(char) for char in token["members"])
        return f"[{'^' if token['negated'] else ''}{members}]"
    return "." if token[0] == "?" else _literal(token[0])


def _literal(char: str) -> str:
    return rf"\x{{{ord(char):x}}}"


def _encodable(text: str) -> str:
    """Replaces each byte of the environment that is not UTF-8 with one character, so that offsets stay."""
    return text.encode(errors="replace").decode()
