"""Rewrites the text of a rule around what the engine lacks. It offers no syntax tree, so this works on tokens."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*)
    | [bB]?[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")
    | [bB]?(?:'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")
    | \d*\.\d+(?:[eE][-+]?\d+)? | \d+[eE][-+]\d+
    | google\.protobuf\.\w+ | \w+ | `[^`]*` | \.\s*\? | [=!<>]= | && | \|\| | \S""",
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# Macros whose result is built from their variables, and so can be larger than their input.
_BUILDERS = ("map", "transformList", "transformMap", "transformMapEntry", "optMap", "optFlatMap")
_APPENDERS = ("map", "transformList", "transformMap", "transformMapEntry", "filter", "sortBy")
_MACROS = (*_BUILDERS, "all", "exists", "exists_one", "existsOne", "filter", "sortBy")
# The engine's own are unbounded, lack an overload or are wrong, and a name that it owns cannot be declared again.
_REPLACED = ("indexOf", "lastIndexOf", "replace", "join", "distinct", "matches", "contains", "split", "substring")
_REPLACED_IN_NAMESPACE = {"lists": ("range",), "sets": ("contains", "equivalent", "intersects")}
# Python cannot hand the engine an optional, so these give a list of at most one item.
_OPTIONAL_RESULTS = ("named", "validate")


@dataclass(frozen=True)
class Group:
    """Brackets and their comma-separated parts. For a call, `name` is the function's."""

    name: str
    opener: str
    parts: tuple["Tokens", ...]


@dataclass(frozen=True)
class Select:
    field: str
    optional: bool


Tokens: TypeAlias = tuple[str | Group | Select, ...]


def scan(text: str) -> Tokens:
    """Tokenises an expression that the engine has already parsed."""
    return _parts(iter(match[0] for match in _TOKEN.finditer(text) if not match["comment"]))[0]


def _parts(words: Iterator[str]) -> tuple[Tokens, ...]:
    parts: list[list[str | Group | Select]] = [[]]
    for word in words:
        tokens = parts[-1]
        if word in _CLOSERS.values():
            break
        if word == ",":
            parts.append([])
        elif word in _CLOSERS:
            name = _take_function(tokens) if word == "(" else ""
            _append(tokens, Group(name, word, _parts(words)))
        elif word == "." or (word[0] == "." and word[-1] == "?"):
            tokens.append(Select(next(words).strip("`"), optional=word != "."))
        else:
            tokens.append(word)
    return tuple(map(tuple, parts))


def _append(tokens: list[str | Group | Select], group: Group) -> None:
    """Appends a group, expanding `optional.unwrap(list)` and `list.unwrapOpt()`, which the engine lacks."""
    unwrap = "filter(it, it.hasValue()).map(it, it.value())"
    if group.name == "unwrap" and tokens[-2:] == ["optional", "."]:
        tokens[-2:] = Group("", "(", group.parts), ".", *scan(unwrap)
    elif group.name == "unwrapOpt" and group.parts == ((),):
        tokens += scan(unwrap)
    else:
        tokens.append(group)


def _take_function(tokens: list[str | Group | Select]) -> str:
    last = tokens[-1] if tokens else ""
    if isinstance(last, str) and last.isidentifier() and last != "in":
        tokens.pop()
        return f"{last}_" if last == "matches" else last
    if not isinstance(last, Select):
        return ""
    tokens[-1] = "."
    before = tokens[-2] if len(tokens) > 1 else ""
    replaced = last.field in _REPLACED or last.field in _REPLACED_IN_NAMESPACE.get(str(before), ())
    return f"{last.field}_" if replaced else last.field


def walk(tokens: Tokens) -> Iterator[str | Group | Select]:
    for token in tokens:
        yield token
        if isinstance(token, Group):
            for part in token.parts:
                yield from walk(part)


def calls(tokens: Tokens, *names: str) -> Iterator[Group]:
    return (token for token in walk(tokens) if isinstance(token, Group) and token.name in names)


def fields(tokens: Tokens) -> frozenset[str]:
    return frozenset(token.field for token in walk(tokens) if isinstance(token, Select))


def variables(tokens: Tokens) -> list[str]:
    """Lists each mention of a variable, along with the few other bare words, such as `true`."""
    return [token for token in walk(tokens) if isinstance(token, str) and token.isidentifier()]


def growth(tokens: Tokens) -> int:
    """Returns how many times larger than its input a value can become: `.map(x, x + x)` doubles it, as quoting can."""
    copies = (sum(name in bound(macro) for name in variables(macro.parts[-1])) for macro in calls(tokens, *_BUILDERS))
    return math.prod(max(count, 1) for count in copies) << len(list(calls(tokens, "quote")))


def bound(macro: Group) -> list[str]:
    """Returns the names of a macro's variables."""
    two = macro.name.startswith("transform") or (macro.name != "map" and len(macro.parts) == 3)
    return [name for part in macro.parts[: 2 if two else 1] for name in variables(part)]


def for_checking(tokens: Tokens) -> str:
    """Rewrites each field as a method of an abstract type, since the checker knows no object types but protobuf's."""
    words = []
    for token in tokens:
        if isinstance(token, Select):
            words.append(f".{accessor(token)}()")
        elif isinstance(token, Group):
            name = "has_" if token.name == "has" else token.name
            words.append(_bracket(name, token.opener, [for_checking(part) for part in token.parts]))
        else:
            words.append(token)
    return " ".join(words)


def accessor(select: Select) -> str:
    return f"{'optional' if select.optional else 'field'}_{select.field}"


def for_evaluation(tokens: Tokens) -> str:
    words = []
    for token in tokens:
        if isinstance(token, Select):
            words.append(f".{'?' if token.optional else ''}{token.field}")
        elif isinstance(token, Group) and token.name in _MACROS:
            words.append(_metered(token))
        elif isinstance(token, Group):
            words.append(_bracket(token.name, token.opener, [for_evaluation(part) for part in token.parts]))
            words += [".first()"] if token.name in _OPTIONAL_RESULTS else []
        else:
            words.append(token)
    return " ".join(words)


def _metered(macro: Group) -> str:
    """Rewrites a macro to charge each iteration for the outer variables it uses. Maps are built from entry lists."""
    own = bound(macro)
    parts = [for_evaluation(part) for part in macro.parts]
    if macro.name == "transformMap":
        parts[-1] = f"{{{parts[0]}: {parts[-1]}}}"
    for index in range(len(own), len(parts)):
        outside = sum(name not in own for name in variables(macro.parts[index]))
        appends = macro.name in _APPENDERS and index == len(parts) - 1
        parts[index] = f"!spend_({outside}, {str(appends).lower()}) ? false : {parts[index]}"
    if macro.name.startswith("transformMap"):
        return f"{_bracket('transformList', '(', parts)}.merged_()"
    return _bracket(macro.name, "(", parts)


def _bracket(name: str, opener: str, parts: list[str]) -> str:
    return f"{name}{opener}{', '.join(parts)}{_CLOSERS[opener]}"
