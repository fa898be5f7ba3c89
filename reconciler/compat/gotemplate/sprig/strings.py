"""Sprig's string functions. Lengths and positions are in bytes."""

from collections.abc import Iterator
from typing import Any

from reconciler.compat.gotemplate.errors import Fault
from reconciler.compat.gotemplate.formatting import join_bounded, show
from reconciler.compat.gotemplate.limits import check_length, spend
from reconciler.compat.gotemplate.scalars import quote
from reconciler.compat.gotemplate.values import Function, Slice, StringMap, byte_length, from_bytes, strings, to_bytes

SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def _truncate(count: int, text: str) -> str:
    data = to_bytes(text)
    return from_bytes(data[count:] if count < 0 else data[:count])


def _substring(start: int, end: int, text: str) -> str:
    data = to_bytes(text)
    if start < 0:
        start = 0
    elif not 0 <= end <= len(data):
        end = len(data)
    if not start <= end <= len(data):
        raise Fault("slice bounds out of range")
    return from_bytes(data[start:end])


def _abbreviate(width: int, text: str) -> str:
    return text if width < 4 or byte_length(text) <= width else _truncate(width - 3, text) + "..."


def _abbreviate_both(offset: int, width: int, text: str) -> str:
    data = to_bytes(text)
    if width < 4 or (offset > 0 and width < 7) or len(data) <= width:
        return text
    offset = min(offset, len(data) - (width - 3))
    if offset <= 4:
        return _abbreviate(width, text)
    return "..." + _abbreviate(width - 3, from_bytes(data[offset:]))


def _trim_all(characters: str, text: str) -> str:
    spend(len(characters) * len(text) // 1024)
    return text.strip(characters)


def _repeat(count: int, text: str) -> str:
    if count < 0:
        raise Fault("negative count")
    check_length(count * len(text))
    return text * count


def _replace(old: str, new: str, text: str) -> str:
    count = text.count(old)
    spend(count // 8)
    check_length(len(text) + count * (len(new) - len(old)))
    return text.replace(old, new)


def _indent(width: int, text: str) -> str:
    margin = _repeat(width, " ")
    return margin + _replace("\n", "\n" + margin, text)


def _without_space(text: str) -> str:
    # Sprig reads each byte as a character, which garbles other text than ASCII once anything is removed.
    characters = to_bytes(text).decode("latin-1")
    spend(len(characters) // 2)
    kept = characters.translate(dict.fromkeys(map(ord, SPACE)))
    return text if len(kept) == len(characters) else kept


def _initials(text: str) -> str:
    spend(len(text) // 2)
    words = to_bytes(text).replace(b"\x85", b" ").replace(b"\xa0", b" ").split()
    return "".join(chr(word[0]) for word in words)


def _wrapped_lines(data: bytes, width: int, break_words: bool) -> Iterator[bytes]:
    start = 0
    while len(data) - start > width:
        spend(5)
        if data[start] == ord(" "):
            start += 1
            continue
        space = data.rfind(b" ", start, start + width + 1)
        if space < 0 and break_words:
            yield data[start : start + width]
            start += width
            continue
        if space < 0 and (space := data.find(b" ", start + width)) < 0:
            break
        yield data[start:space]
        start = space + 1
    yield data[start:]


def _wrap(width: int, newline: str, text: str, break_words: bool = True) -> str:
    return join_bounded(newline or "\n", map(from_bytes, _wrapped_lines(to_bytes(text), max(width, 1), break_words)))


def _shown(values: Any) -> Iterator[str]:
    """Yields each value that is not null, as text."""
    spend(3 * len(values))
    return (show(value) for value in values if value is not None)


def _to_strings(value: Any) -> Slice:
    if type(value) is Slice and value.go_type == "[]string":
        return value
    return strings(_shown(value if isinstance(value, list) else [value]))


def _sort(value: Any) -> Slice:
    if not isinstance(value, list):
        return strings([show(value)])
    # A []string is sorted in place, as in Go. None comes from the data, whose lists are copied here.
    texts = _to_strings(value)
    spend(sum(4 + len(text) // 32 for text in texts))
    texts.sort(key=to_bytes)
    return texts


def _join(separator: str, value: Any) -> str:
    return join_bounded(separator, _shown(value if isinstance(value, list) else [value]))


def _split(separator: str, text: str, limit: int = -1) -> list[str]:
    spend(2 * text.count(separator))
    if limit == 0:
        return []
    if separator:
        return text.split(separator, max(limit - 1, -1))
    return [*text[: limit - 1], text[limit - 1 :]] if 0 < limit < len(text) else list(text)


def _split_to_map(separator: str, limit: int, text: str) -> StringMap:
    parts = _split(separator, text, limit)
    spend(3 * len(parts))
    return StringMap({f"_{index}": part for index, part in enumerate(parts)})


FUNCTIONS = {
    "hello": Function("", lambda: "Hello!"),
    "abbrev": Function("int string", _abbreviate),
    "abbrevboth": Function("int int string", _abbreviate_both),
    "trunc": Function("int string", _truncate),
    "substr": Function("int int string", _substring),
    "trim": Function("string", lambda text: text.strip(SPACE)),
    "trimAll": Function("string string", _trim_all),
    "trimall": Function("string string", _trim_all),
    "trimPrefix": Function("string string", lambda prefix, text: text.removeprefix(prefix)),
    "trimSuffix": Function("string string", lambda suffix, text: text.removesuffix(suffix)),
    "repeat": Function("int string", _repeat),
    "nospace": Function("string", _without_space),
    "initials": Function("string", _initials),
    "wrap": Function("int string", lambda width, text: _wrap(width, "\n", text, break_words=False)),
    "wrapWith": Function("int string string", _wrap),
    "contains": Function("string string", lambda part, text: part in text),
    "hasPrefix": Function("string string", lambda prefix, text: text.startswith(prefix)),
    "hasSuffix": Function("string string", lambda suffix, text: text.endswith(suffix)),
    "quote": Function("any...", lambda *values: join_bounded(" ", map(quote, _shown(values)))),
    "squote": Function("any...", lambda *values: join_bounded(" ", (f"'{text}'" for text in _shown(values)))),
    "cat": Function("any...", lambda *values: join_bounded(" ", _shown(values))),
    "indent": Function("int string", _indent),
    "nindent": Function("int string", lambda width, text: "\n" + _indent(width, text)),
    "replace": Function("string string string", _replace),
    "plural": Function("string string int", lambda one, many, count: one if count == 1 else many),
    "toString": Function("any", show),
    "toStrings": Function("any", _to_strings),
    "split": Function("string string", lambda separator, text: _split_to_map(separator, -1, text)),
    "splitn": Function("string int string", _split_to_map),
    "splitList": Function("string string", lambda separator, text: strings(_split(separator, text))),
    "join": Function("string any", _join),
    "sortAlpha": Function("any", _sort),
}
