"""Go's values in Python.

Decoded JSON is used as it is, so a plain `int` is a float64 and Go's integers are subclasses of `Integer`.
Bytes of a string that are not UTF-8 are held as surrogate escapes.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Final

from reconciler.compat.gotemplate.limits import spend, visit

Map = dict[str, Any]

MISSING: Final[Any] = object()
"""No value at all. Unlike None, which is an explicit null, its fields can be read and are missing too."""

MIN_INT64 = -(2**63)
MAX_INT64 = 2**63 - 1
MAX_UINT64 = 2**64 - 1


class Integer(int):
    __slots__ = ()
    go_type: ClassVar[str]


class Int(Integer):
    __slots__ = ()
    go_type = "int"


class Int64(Integer):
    __slots__ = ()
    go_type = "int64"


class Uint8(Integer):
    __slots__ = ()
    go_type = "uint8"


class Uint64(Integer):
    __slots__ = ()
    go_type = "uint64"


class Slice(list[Any]):
    """A slice that a plain list cannot stand for: one of another type than `[]interface {}`, or a nil one."""

    __slots__ = ("go_type", "nil")

    def __init__(self, go_type: str, items: Iterable[Any] | None) -> None:
        super().__init__(items or ())
        self.go_type = go_type
        self.nil = items is None


class StringMap(Map):
    go_type = "map[string]string"


class NilMap(Map):
    """What a missing value becomes when a function asks for a map."""


@dataclass(frozen=True)
class Function:
    """Something a template can call. `signature` lists Go parameter types; the last may end in `...`."""

    signature: str
    call: Callable[..., Any]
    mutates: bool = False


class Struct:
    """A Go struct, or a pointer to one, that prints through `String` and has no exported field."""

    @property
    def go_type(self) -> str:
        raise NotImplementedError

    def fields(self) -> Map:
        raise NotImplementedError

    def methods(self) -> Mapping[str, Function]:
        raise NotImplementedError


ANY_SLICE = "[]interface {}"
ANY_MAP = "map[string]interface {}"
_TYPE_NAMES: dict[type, str] = {
    type(None): "<nil>",
    bool: "bool",
    int: "float64",
    float: "float64",
    complex: "complex128",
    str: "string",
}


def type_name(value: Any) -> str:
    name = _TYPE_NAMES.get(type(value)) or getattr(value, "go_type", None)
    return name or (ANY_SLICE if isinstance(value, list) else ANY_MAP)


def strings(items: Iterable[str] | None) -> Slice:
    return Slice("[]string", items)


def like(original: list[Any], items: list[Any]) -> list[Any]:
    """Returns the items as a slice of the original's type."""
    if isinstance(original, Slice):
        return Slice(original.go_type, None if original.nil else items)
    return items


def is_nil(value: Any) -> bool:
    return value is None or type(value) is NilMap or (type(value) is Slice and value.nil)


def truth(value: Any) -> bool:
    return value is not MISSING and bool(value)


def wrap_int64(number: int) -> int:
    """Wraps a number to 64 bits, as Go does on overflow."""
    return (number - MIN_INT64) % 2**64 + MIN_INT64


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def rejoin(text: str) -> str:
    """Restores any character whose bytes were cut apart and then concatenated."""
    return text if text.isascii() else from_bytes(to_bytes(text))


def byte_length(text: str) -> int:
    return len(text) if text.isascii() else len(to_bytes(text))


_REPLACEMENTS = dict.fromkeys(range(0xDC80, 0xDD00), 0xFFFD)


def runes(text: str) -> str:
    """Returns the text as Go reads it rune by rune, and charges the budget for a Python loop over it."""
    spend(2 * len(text))
    return text if text.isascii() else text.translate(_REPLACEMENTS)


def deep_copy(value: Any, depth: int = 0) -> Any:
    visit(value, depth)
    if isinstance(value, list):
        return like(value, [deep_copy(item, depth + 1) for item in value])
    if isinstance(value, dict):
        return type(value)({key: deep_copy(item, depth + 1) for key, item in value.items()})
    return value


def deep_equal(left: Any, right: Any, depth: int = 0) -> bool:
    """Compares two values as Go's reflect.DeepEqual does: the types must match too."""
    visit(left, depth)
    if type_name(left) != type_name(right) or is_nil(left) != is_nil(right):
        return False
    if isinstance(left, list):
        pairs: Iterable[tuple[Any, Any]] = zip(left, right, strict=True)
    elif isinstance(left, dict):
        pairs = ((item, right.get(key, MISSING)) for key, item in left.items())
    elif isinstance(left, Struct):
        return bool(left.fields() == right.fields())
    else:
        return float(left) == float(right) if type_name(left) == "float64" else bool(left == right)
    if len(left) != len(right):
        return False
    return left is right or all(b is not MISSING and deep_equal(a, b, depth + 1) for a, b in pairs)
