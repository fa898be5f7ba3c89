"""Builds JSON from libyaml's events. Its own composer is not used: that recurses in C, with no bound."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import yaml

from reconciler.compat.budget import Budget
from reconciler.compat.goyaml.scalars import as_json_number, as_key, resolve, resolve_tagged

MAX_SIZE = 64 << 20
MAX_DEPTH = 100
MAX_EXPANSION = 16 << 20
# What a value counts towards MAX_EXPANSION beyond its text, so that a million empty lists are not free.
_VALUE_WEIGHT = 16
_MAX_REPAIRS = 50
_EVENT_UNITS = 20
_REST_OF_STRING = re.compile(r'(?:[^"\\]|\\.)*+', re.DOTALL)

# For each map and list, by identity: the line of each of its keys or indexes.
_Lines: TypeAlias = dict[int, dict[str | int, int]]


class YamlError(Exception):
    """Text that Go would refuse, or that is past a limit. The cause never quotes it: it may hold a secret."""

    def __init__(self, line: int, cause: str, related_line: int | None = None) -> None:
        super().__init__(f"line {line}: {cause}" + (f" (see line {related_line})" if related_line else ""))
        self.line, self.cause, self.related_line = line, cause, related_line


@dataclass(frozen=True)
class Document:
    value: Any
    line: int
    _lines: _Lines
    letters: Sequence[int] = ()  # The lines with a lone `y` or `n` that Go would have taken for a boolean.

    def line_of(self, path: Sequence[str | int]) -> int:
        """Returns the line of a field, or of its nearest parent that exists."""
        value, line = self.value, self.line
        for step in path:
            lines = self._lines.get(id(value), {}) if isinstance(value, dict | list) else {}
            if step not in lines:
                break
            value, line = value[step], lines[step]
        return line


def load(text: str, budget: Budget | None = None) -> Any:
    """Loads the first document, or None. As in Go, the rest is never read, and the last of two equal keys wins."""
    return next((document.value for document in _documents(text, 1, False, budget)), None)


def load_all(text: str, *, as_typed: bool = False) -> list[Document]:
    """Loads every document. An empty one has the value None.

    `as_typed` is for what a person wrote: a repeated key is refused, and a lone `y` or `n` stays a letter.
    """
    return _documents(text, None, as_typed, None)


def _documents(
    text: str, most: int | None, as_typed: bool, budget: Budget | None, repairs: int = _MAX_REPAIRS
) -> list[Document]:
    if len(text) > MAX_SIZE:
        raise YamlError(1, f"the text is larger than {MAX_SIZE >> 20} MiB")
    # A lone surrogate reaches the parser, which refuses it with a position.
    data = text.encode(errors="surrogatepass")
    builder = _Builder(_events(data, budget), as_typed)
    try:
        return list(islice(builder.documents(), most))
    except yaml.MarkedYAMLError as error:
        if repairs and (repaired := _without_escaped_apostrophes(error, text)) != text:
            return _documents(repaired, most, as_typed, budget, repairs - 1)
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        raise YamlError(data.count(b"\n", 0, error.position) + 1, error.reason) from None
    finally:
        if budget:
            budget.spend(builder.expansion // _VALUE_WEIGHT)


def _events(data: bytes, budget: Budget | None) -> Callable[[], Any]:
    """Returns a function that gives the parser's next event, and charges for it."""
    next_event: Callable[[], Any] = yaml.CBaseLoader(data).get_event
    if budget is None:
        return next_event
    # libyaml compares each directive with all those before it, in one call that cannot be interrupted.
    budget.spend(len(data) // 16 + data.count(b"%TAG") ** 2)

    def charged() -> Any:
        budget.spend(_EVENT_UNITS)
        return next_event()

    return charged


def _without_escaped_apostrophes(error: yaml.MarkedYAMLError, text: str) -> str:
    """Unescapes `\'` in the double-quoted string that libyaml stopped in. Go accepts that escape; libyaml does not."""
    if error.problem != "found unknown escape character" or not error.problem_mark:
        return text
    start = error.problem_mark.index
    end = rest.end() if (rest := _REST_OF_STRING.match(text, start)) else start
    return text[:start] + re.sub(r"(\\\\)|\\(')", r"\1\2", text[start:end]) + text[end:]


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> YamlError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    start = error.context_mark.line + 1 if error.context_mark else line
    cause = f"{error.problem} {error.context or ''}".strip()
    if "\t" in "".join(text.split("\n", line)[line - 1 : line]):
        cause += "; the line has a tab, and YAML indents with spaces"
    return YamlError(line, cause, start if start != line else None)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


@dataclass(frozen=True)
class _Anchored:
    value: Any
    weight: int
    height: int


class _Builder:
    """Builds values from events. An alias shares its anchor's value, but counts against the limits as a copy."""

    def __init__(self, next_event: Callable[[], Any], as_typed: bool) -> None:
        self._next, self._as_typed = next_event, as_typed
        self._anchors: dict[str, _Anchored] = {}
        self._lines: _Lines = {}
        self._letters: list[int] = []
        self._weight = self.expansion = self._deepest = 0

    def documents(self) -> Iterator[Document]:
        self._next()
        while type(self._next()) is yaml.DocumentStartEvent:
            self._anchors, self._lines, self._letters = {}, {}, []
            first = self._next()
            value = self._value(first, 0)
            self._next()
            yield Document(value, _line(first), self._lines, self._letters)

    def _value(self, event: Any, depth: int) -> Any:
        try:
            value = self._node(event, depth)
            return as_json_number(value) if type(value) is float else value
        except ValueError as error:
            raise YamlError(_line(event), str(error)) from None

    def _key(self, event: Any, depth: int) -> str:
        try:
            key = self._node(event, depth)
            return key if type(key) is str else as_key(key)
        except ValueError as error:
            raise YamlError(_line(event), str(error)) from None

    def _node(self, event: Any, depth: int) -> Any:
        if event.anchor is None:
            return self._content(event, depth)
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        self._anchors.pop(event.anchor, None)
        weight, deepest, self._deepest = self._weight, self._deepest, depth
        value = self._content(event, depth)
        self._anchors[event.anchor] = _Anchored(value, self._weight - weight, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            raise ValueError("an alias names no earlier anchor; quote a value that starts with *")
        self._reach(depth + anchored.height)
        self._weight += anchored.weight
        self.expansion += anchored.weight
        if self.expansion > MAX_EXPANSION:
            raise ValueError(f"aliases expand to more than {MAX_EXPANSION >> 20} MiB")
        return anchored.value

    def _reach(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(f"maps and lists nest more than {MAX_DEPTH} deep")
        self._deepest = max(self._deepest, depth)

    def _content(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.ScalarEvent:
            text = event.value
            self._weight += _VALUE_WEIGHT + len(text)
            if event.tag:
                return resolve_tagged(event.tag, text)
            if self._as_typed and not event.style and text in ("y", "n", "Y", "N"):
                self._letters.append(_line(event))
                return text
            return text if event.style else resolve(text)
        self._weight += _VALUE_WEIGHT
        self._reach(depth + 1)
        return self._map(depth + 1) if type(event) is yaml.MappingStartEvent else self._list(depth + 1)

    def _list(self, depth: int) -> list[Any]:
        items: list[Any] = []
        lines = self._lines[id(items)] = {}
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            lines[len(items)] = event.start_mark.line + 1
            items.append(self._value(event, depth))
        return items

    def _map(self, depth: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        lines = self._lines[id(fields)] = {}
        written: dict[str, int] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key, line = self._key(event, depth), event.start_mark.line + 1
            value = self._value(self._next(), depth)
            if key == "<<" and _is_merge(event):
                self._merge(fields, value, line)
                continue
            if self._as_typed and key in written:
                raise YamlError(line, "duplicate key; remove one, or add a missing ---", written[key])
            fields[key] = value
            lines[key] = written[key] = line
        return fields

    def _merge(self, fields: dict[str, Any], value: Any, line: int) -> None:
        """Applies a merge key. As in Go, and unlike the YAML standard, it overwrites the keys that come before it."""
        for source in reversed(value) if isinstance(value, list) else (value,):
            if not isinstance(source, dict):
                raise YamlError(line, "<< takes a map or a list of maps")
            fields.update(source)
            self._lines[id(fields)].update(self._lines[id(source)])


def _is_merge(event: Any) -> bool:
    return type(event) is yaml.ScalarEvent and (event.implicit[0] or event.tag == "tag:yaml.org,2002:merge")
