"""JSON patch (RFC 6902) as Go applies it, and JSON merge patch (RFC 7386). Only the path that changes is copied."""

import re

from api.objects import Json, Object, same

_INDEX = re.compile(r"[+-]?[0-9]{1,18}")
MAX_DEPTH = 100


class PatchError(Exception):
    """A patch cannot be applied. The message names the path, never a value."""

    def __init__(self, cause: str, path: tuple[str, ...] | None = None) -> None:
        super().__init__(cause if path is None else f"{format_pointer(path)} {cause}")
        self.cause, self.path = cause, path


class PathNotFound(PatchError):
    """The document has nothing at the path."""


def parse_pointer(pointer: Json) -> tuple[str, ...]:
    if not isinstance(pointer, str) or (pointer and not pointer.startswith("/")):
        raise PatchError("a path must start with /")
    tokens = tuple(token.replace("~1", "/").replace("~0", "~") for token in pointer.split("/")[1:])
    if len(tokens) > MAX_DEPTH:
        raise PatchError(f"a path may have at most {MAX_DEPTH} parts")
    return tokens


def edit(document: Json, op: str, path: tuple[str, ...], value: Json = None) -> Json:
    """Returns the document after an `add`, `replace` or `remove`."""
    if not path:
        if op == "remove":
            raise PatchError("the whole document cannot be removed")
        return value
    return _edit(document, op, path, 0, value)


def apply(document: Json, operation: Object) -> Json:
    """Returns the document after any of the six operations."""
    op, path = operation.get("op"), parse_pointer(operation.get("path"))
    if op in ("add", "replace") and "value" not in operation:
        raise PatchError(f"{op} needs a value")
    if op in ("add", "replace", "remove"):
        return edit(document, op, path, operation.get("value"))
    if op in ("copy", "move"):
        source = parse_pointer(operation.get("from"))
        value = read(document, source)
        return edit(edit(document, "remove", source) if op == "move" else document, "add", path, value)
    if op != "test":
        raise PatchError("the operation must be add, replace, remove, copy, move or test")
    parent = read(document, path[:-1])
    actual = parent.get(path[-1]) if path and isinstance(parent, dict) else read(document, path)
    if not same(actual, operation.get("value")):
        raise PatchError("fails its test", path)
    return document


def read(document: Json, path: tuple[str, ...]) -> Json:
    for depth in range(len(path)):
        document = document[_key(document, path, depth)]
    return document


def edit_cost(document: Json, path: tuple[str, ...]) -> int:
    """Returns what to charge for an edit, which copies each map and list on its path."""
    cost = 30
    for token in path:
        if not isinstance(document, dict | list):
            break
        cost += 4 + len(document) // 8
        if isinstance(document, dict):
            document = document.get(token)
        elif _INDEX.fullmatch(token) and -len(document) <= int(token) < len(document):
            document = document[int(token)]
    return cost


def merge(document: Json, patch: Json) -> Json:
    if not isinstance(patch, dict):
        return patch
    merged = dict(document) if isinstance(document, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), value)
    return merged


def merge_patch(before: Object, after: Object) -> Object:
    """Returns the merge patch from `before` to `after`. It removes keys one by one, to spare any it hasn't seen."""
    patch: Object = {}
    for key in [*after, *(key for key in before if key not in after)]:
        old, new = before.get(key), after.get(key)
        if same(old, new):
            continue
        if isinstance(old, dict) and (new is None or isinstance(new, dict)):
            if below := merge_patch(old, new or {}):
                patch[key] = below
        else:
            patch[key] = new
    return patch


def _edit(node: Json, op: str, path: tuple[str, ...], depth: int, value: Json) -> Json:
    last = depth == len(path) - 1
    key = _key(node, path, depth, adding=last and op == "add")
    copy = node.copy()
    if not last:
        copy[key] = _edit(node[key], op, path, depth + 1, value)
    elif op == "remove":
        del copy[key]
    elif op == "add" and isinstance(copy, list):
        copy.insert(int(key), value)
    else:
        copy[key] = value
    return copy


def _key(node: Json, path: tuple[str, ...], depth: int, *, adding: bool = False) -> str | int:
    token = path[depth]
    if isinstance(node, dict):
        if adding or token in node:
            return token
    elif isinstance(node, list):
        size = len(node) + adding
        if adding and token == "-":
            return len(node)
        if _INDEX.fullmatch(token) and -size <= int(token) < size:
            return int(token) % size
    else:
        raise PatchError("is null" if node is None else "is not an object or a list", path[:depth])
    raise PathNotFound("does not exist", path[: depth + 1])


def format_pointer(path: tuple[str, ...]) -> str:
    return "".join("/" + token.replace("~", "~0").replace("/", "~1") for token in path)
