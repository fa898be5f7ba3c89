"""The table of functions that Kubernetes adds to CEL, each under the signature by which the checker knows it.

The engine cannot carry a Python object, so a URL, quantity, address, version or format travels as bytes that spell it
canonically. That also makes `==` right for them, and `string()` right for addresses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from reconciler.compat.schema.cel.meter import RuleError

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Function:
    name: str
    is_member: bool
    parameters: tuple[str, ...]
    result: str
    call: Callable[..., Any]


FUNCTIONS: list[Function] = []


def function(name: str, parameters: str, result: str) -> Callable[[F], F]:
    """Declares a function. A name that starts with a dot is a method of its first parameter."""

    def declare(call: F) -> F:
        FUNCTIONS.append(Function(name.lstrip("."), name.startswith("."), tuple(parameters.split()), result, call))
        return call

    return declare


def succeeds(parse: Callable[..., object]) -> Callable[..., bool]:
    def test(*arguments: object) -> bool:
        try:
            parse(*arguments)
        except RuleError:
            return False
        return True

    return test


def wrap(kind: str, text: str) -> bytes:
    return f"{kind} {text}".encode()


def unwrap(kind: str, value: bytes) -> str:
    found, _, text = value.decode(errors="replace").partition(" ")
    if found != kind:
        raise RuleError(f"a method of a {kind} was called on another type")
    return text
