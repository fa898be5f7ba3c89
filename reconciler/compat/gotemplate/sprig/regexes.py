"""Sprig's regular expressions, on RE2, which shares Go's syntax and runs in linear time."""

import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from typing import Any

from reconciler.compat.gotemplate.errors import Fault, LimitExceeded
from reconciler.compat.gotemplate.formatting import join_bounded
from reconciler.compat.gotemplate.limits import RENDERING, spend
from reconciler.compat.gotemplate.values import Function, Slice, from_bytes, strings, to_bytes

MAX_PATTERN = 4096
_MAX_PROGRAM_BYTES = 1 << 20  # The library caches 128 programs.
_SEARCH_STEPS = 40
_GROUP_REFERENCE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})")
_GROUP_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
_ANY_BYTE = re.compile(r"\\Q.*?(?:\\E|\Z)|(\\C)|\\.", re.DOTALL)
_METACHARACTERS = str.maketrans({character: f"\\{character}" for character in "\\.+*?()|[]{}^$"})


@cache
def _library() -> tuple[Any, Any]:
    import re2  # Imported on first use: most templates have no regular expression.

    options = re2.Options()
    options.log_errors = False
    options.max_mem = _MAX_PROGRAM_BYTES
    return re2, options


def _compile(pattern: str) -> Any:
    """Compiles the pattern, or returns None if Go would reject it."""
    if len(pattern) > MAX_PATTERN:
        raise LimitExceeded(f"the regular expression exceeds the limit of {MAX_PATTERN:,} characters")
    spend(_SEARCH_STEPS + len(pattern))
    if "\\C" in pattern and any(_ANY_BYTE.findall(pattern)):
        return None
    re2, options = _library()
    try:
        regex = re2.compile(to_bytes(pattern), options)
    except re2.error as error:
        if "pattern too large" in str(error):
            raise LimitExceeded("the regular expression exceeds the limit of 1 MiB when compiled") from None
        return None
    RENDERING.get().budget.spend_once(("template regex", pattern), 200 + 4 * regex.programsize)
    return regex


def _matches(pattern: str, data: bytes) -> Iterator[Any]:
    regex = _compile(pattern)
    if regex is None:
        raise Fault("invalid regular expression")
    # One search cannot be interrupted, so its worst case is charged in advance.
    spend(regex.programsize * (1 + regex.groups // 8) * len(data) // 32)
    return _search_all(regex, data)


def _search_all(regex: Any, data: bytes) -> Iterator[Any]:
    """Yields every match. Like Go and unlike Python, it skips an empty match that touches the match before it."""
    position, last_end = 0, -1
    while position <= len(data):
        spend(_SEARCH_STEPS + 2 * regex.groups)
        # Each search may scan all the rest again. Few do, so this is charged at a lower rate, and only to the budget.
        RENDERING.get().budget.spend(regex.programsize * (len(data) - position) // 256)
        match = regex.search(data, position)
        if match is None:
            return
        start, end = match.span()
        inside_character = start == end < len(data) and data[end] & 0xC0 == 0x80
        if end != last_end and not inside_character:
            yield match
        position, last_end = end + (start == end), end


def _must_match(pattern: str, text: str) -> bool:
    return next(_matches(pattern, to_bytes(text)), None) is not None


def _find_all(pattern: str, text: str, limit: int) -> Slice:
    matches = islice(_matches(pattern, to_bytes(text)), None if limit < 0 else limit)
    return strings([from_bytes(match.group()) for match in matches] or None)


def _expand(replacement: str, match: Any) -> Iterator[str]:
    position = 0
    for reference in _GROUP_REFERENCE.finditer(replacement):
        spend(_SEARCH_STEPS // 2 + match.re.groups)
        yield replacement[position : reference.start()]
        position = reference.end()
        if (name := reference[1] or reference[2]) is None:
            yield "$"
            continue
        group = int(name) if _GROUP_NUMBER.fullmatch(name) else match.re.groupindex.get(to_bytes(name))
        if group is not None and group <= match.re.groups:
            yield from_bytes(match.group(group) or b"")
    yield replacement[position:]


def _replace(pattern: str, text: str, replacement: str, literal: bool = False) -> str:
    def parts(data: bytes) -> Iterator[str]:
        position = 0
        for match in _matches(pattern, data):
            yield from_bytes(data[position : match.start()])
            yield from [replacement] if literal else _expand(replacement, match)
            position = match.end()
        yield from_bytes(data[position:])

    return join_bounded("", parts(to_bytes(text)))


def _split(pattern: str, text: str, limit: int) -> Slice:
    data = to_bytes(text)
    matches = _matches(pattern, data)
    if limit == 0:
        return strings(None)
    if pattern and not text:
        return strings([""])
    parts: list[bytes] = []
    position = last_start = 0
    for match in matches:
        if len(parts) == limit - 1:
            break
        last_start = match.start()
        if match.end():
            parts.append(data[position:last_start])
        position = match.end()
    if last_start != len(data):
        parts.append(data[position:])
    return strings(map(from_bytes, parts))


def _quote_meta(text: str) -> str:
    spend(len(text) // 2)
    return text.translate(_METACHARACTERS)


FUNCTIONS = {
    "regexMatch": Function(
        "string string", lambda pattern, text: bool(_compile(pattern)) and _must_match(pattern, text)
    ),
    "mustRegexMatch": Function("string string", _must_match),
    "regexFind": Function("string string", lambda pattern, text: "".join(_find_all(pattern, text, 1))),
    "regexFindAll": Function("string string int", _find_all),
    "regexReplaceAll": Function("string string string", _replace),
    "regexReplaceAllLiteral": Function("string string string", partial(_replace, literal=True)),
    "regexSplit": Function("string string int", _split),
    "regexQuoteMeta": Function("string", _quote_meta),
}
