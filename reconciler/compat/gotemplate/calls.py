"""Binds arguments to a function's Go parameter types, and makes the call."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from reconciler.compat.gotemplate.errors import Fault, TemplateError
from reconciler.compat.gotemplate.limits import spend_on_size
from reconciler.compat.gotemplate.nodes import Literal
from reconciler.compat.gotemplate.values import (
    ANY_MAP,
    MAX_INT64,
    MIN_INT64,
    MISSING,
    Function,
    Int,
    NilMap,
    rejoin,
    type_name,
)

Frame = list[Any]
"""The variables of one invocation of a template, each in the slot that the compiler gave it."""
Expression = Callable[[Frame, Any], Any]
"""Compiled code that takes the frame and the dot."""


class Argument(NamedTuple):
    evaluate: Expression
    literal: Literal | None = None


def constant(value: Any) -> Expression:
    return lambda frame, dot: value


def failure(line: int, cause: str) -> Expression:
    """Returns an expression that raises when it runs, since Go reports most errors only if execution reaches them."""

    def fail(frame: Frame, dot: Any) -> Any:
        raise TemplateError(line, cause)

    return fail


def bind(name: str, function: Function, arguments: Sequence[Argument], line: int) -> Expression:
    types = function.signature.split()
    variadic = types.pop().removesuffix("...") if function.signature.endswith("...") else None
    extra = len(arguments) - len(types)
    if extra < 0 or (extra and not variadic):
        wanted = f"at least {len(types)}" if variadic else len(types)
        return failure(line, f"wrong number of arguments for {name}: want {wanted}, got {len(arguments)}")
    types += [str(variadic)] * extra
    typed = [
        _typed(argument, ANY_MAP if wanted == "map" else wanted, f"{name}: argument {position}", line)
        for position, (argument, wanted) in enumerate(zip(arguments, types, strict=True), start=1)
    ]
    return _call(name, function.call, typed, line)


def _call(name: str, function: Callable[..., Any], arguments: Sequence[Expression], line: int) -> Expression:
    def call(frame: Frame, dot: Any) -> Any:
        values = [argument(frame, dot) for argument in arguments]
        try:
            for value in values:
                if type(value) is str:
                    spend_on_size(value)
            result = function(*values)
            spend_on_size(result)
        except Fault as fault:
            raise TemplateError(line, f"{name}: {fault}") from None
        if type(result) is str:
            return rejoin(result)
        return float(result) if type(result) is int else result

    return call


def _typed(argument: Argument, wanted: str, place: str, line: int) -> Expression:
    evaluate, literal = argument
    if literal and literal.value is None:
        evaluate = constant(MISSING)
    elif literal and (converted := _convert_number(literal.value, wanted)) is not None:
        return constant(converted)

    def untyped(frame: Frame, dot: Any) -> Any:
        value = evaluate(frame, dot)
        return None if value is MISSING else value

    def checked(frame: Frame, dot: Any) -> Any:
        value = evaluate(frame, dot)
        if value is MISSING:
            if wanted == ANY_MAP:
                return NilMap()
            raise TemplateError(line, f"{place} is missing or null; expected {wanted}")
        if type_name(value) != wanted:
            raise TemplateError(line, f"{place} has the wrong type: expected {wanted}, got {type_name(value)}")
        return value

    return untyped if wanted == "any" else checked


def _convert_number(value: Any, wanted: str) -> Int | float | None:
    """Converts a literal to the wanted numeric type, if that holds it exactly. Only literals are converted this way."""
    if isinstance(value, bool | str) or value.imag:
        return None
    if wanted == "int" and MIN_INT64 <= value.real <= MAX_INT64 and value.real % 1 == 0:
        return Int(value.real)
    return float(value.real) if wanted == "float64" else None
