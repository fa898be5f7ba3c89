"""Converts between API versions by a table of moves, which can also be read backwards."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from api.base import loose_ref
from api.errors import InvalidObject
from api.objects import FieldPath, Json, Object, dig, drop, put


@dataclass(frozen=True)
class Move:
    """Moves the value at one dotted path to another, in each object that `scope` matches; `*` is any list item.

    Without `new`, the value is discarded. `convert` may raise ValueError, or return None to discard it.
    """

    old: str
    new: str | None = None
    convert: Callable[[Json], Json] = lambda value: value
    scope: tuple[str, ...] = ()


def within(scope: str, *moves: Move) -> list[Move]:
    return [replace(move, scope=(*_keys(scope), *move.scope)) for move in moves]


class _Fault(Exception):
    def __init__(self, path: FieldPath, cause: str) -> None:
        self.path, self.cause = path, cause


def apply_moves(obj: Object, moves: Sequence[Move]) -> Object:
    """Returns `obj` with each move applied in turn. Fields that no move names stay where they are."""
    moved = obj
    for index, move in enumerate(moves):
        try:
            moved = _in_scope(moved, move, ())
        except _Fault as fault:
            raise InvalidObject(loose_ref(obj), path_before(fault.path, moves[:index]), fault.cause) from None
    return moved


def _in_scope(node: Json, move: Move, path: FieldPath) -> Json:
    if len(path) == len(move.scope):
        return _move(node, move, path) if isinstance(node, dict) else node
    key = move.scope[len(path)]
    if key == "*" and isinstance(node, list):
        return [_in_scope(item, move, (*path, index)) for index, item in enumerate(node)]
    if isinstance(node, dict) and key in node:
        return {**node, key: _in_scope(node[key], move, (*path, key))}
    return node


def _move(node: Object, move: Move, path: FieldPath) -> Object:
    old = _keys(move.old)
    value, rest = dig(node, *old), drop(node, old)
    try:
        value = None if value is None else move.convert(value)
    except ValueError as error:
        raise _Fault((*path, *old), str(error)) from None
    if value is None or move.new is None:
        return rest
    new = _keys(move.new)
    parents = (dig(rest, *new[:depth]) for depth in range(1, len(new)))
    if dig(rest, *new) is not None or any(not isinstance(parent, dict | None) for parent in parents):
        raise _Fault((*path, *old), f"becomes {move.new}, which is set too; remove one of them")
    return put(rest, new, value)


def discarded(obj: Object, moves: Sequence[Move]) -> Iterator[tuple[FieldPath, Json]]:
    """Yields each value of `obj` that the moves discard, with its path."""
    for index, move in enumerate(moves):
        if move.new is None:
            written = path_before((*move.scope, *_keys(move.old)), moves[:index])
            yield from _matches(obj, written, ())


def _matches(node: Json, pattern: FieldPath, path: FieldPath) -> Iterator[tuple[FieldPath, Json]]:
    if not pattern:
        yield path, node
    elif pattern[0] == "*" and isinstance(node, list):
        for index, item in enumerate(node):
            yield from _matches(item, pattern[1:], (*path, index))
    elif isinstance(node, dict) and pattern[0] in node:
        yield from _matches(node[pattern[0]], pattern[1:], (*path, pattern[0]))


def path_before(path: FieldPath, moves: Iterable[Move]) -> FieldPath:
    """Returns the path that the value at `path` had before the moves."""
    for move in reversed(list(moves)):
        if move.new is None:
            continue
        prefix = (*move.scope, *_keys(move.new))
        if tuple("*" if isinstance(part, int) else part for part in path[: len(prefix)]) == prefix:
            path = (*path[: len(move.scope)], *_keys(move.old), *path[len(prefix) :])
    return path


def _keys(dotted: str) -> tuple[str, ...]:
    return tuple(dotted.split("."))
