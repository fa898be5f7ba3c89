"""Compiles and evaluates expressions. This is the only module that touches the engine."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache, lru_cache
from itertools import groupby
from typing import Any

from cel_expr_python import cel

from api.objects import Json, Object
from reconciler.compat.budget import size_of
from reconciler.compat.schema import patterns
from reconciler.compat.schema.cel import addresses, lists, measures, syntax  # noqa: F401  # They fill FUNCTIONS.
from reconciler.compat.schema.cel.checking import NUMBERS, ORDERED, declarations
from reconciler.compat.schema.cel.functions import FUNCTIONS, Function
from reconciler.compat.schema.cel.meter import METER, OVER_LIMIT, Meter, RuleError, weight
from reconciler.compat.schema.cel.shapes import Shape, convert, parsed
from reconciler.compat.schema.violation import ABSENT

_EXTENSIONS = [
    {"name": "strings", "version": 2},
    {"name": "lists", "version": 2},
    {"name": "optional"},
    {"name": "two-var-comprehensions"},
]
# At run time an overload must name the kind of each argument: none matches them all.
_KINDS = (*NUMBERS, *ORDERED, "list<dyn>", "map<dyn,dyn>")
# Marks an error raised by a library function, whose text is known to hold no value.
_OURS = "\N{SECTION SIGN}"
_KNOWN_FAILURES = "divide by zero|modulus by zero|overflow|No matching overload|No overload"
# A rule's types grow as its values do, and the checker cannot be interrupted.
_MOST_GROWTH = 1 << 12
_LIBRARY_UNITS = 60


@dataclass(frozen=True)
class Program:
    text: str
    uses_old: bool
    _shape: Shape
    _compiled: Any
    _mentions: int
    _growth: int

    def evaluate(self, meter: Meter, value: Json, old: Json) -> Json:
        meter.budget.spend(4 * (size_of(value) + (size_of(old) if self.uses_old and old is not ABSENT else 0)))
        # The old value travels in a list, which is empty if there is none.
        data = {"self": convert(self._shape, value)}
        data["oldSelf"] = [convert(self._shape, old)] if self.uses_old and old is not ABSENT else []
        meter.begin(weight(data) + len(self.text), self._growth)
        meter.use(self._mentions + 16)
        token = METER.set(meter)
        try:
            result = self._compiled.eval(data=data)
            failure = result.value() if result.type() == cel.Type.ERROR else None
            outcome = None if failure else result.plain_value()
        except RuntimeError as error:
            failure = str(error)
        finally:
            METER.reset(token)
        if failure and "Iteration budget" in failure:
            raise RuleError("it takes more than 10,000 iterations")
        # `||` and `exists` can absorb the error of a spent budget.
        meter.spend(0)
        if failure:
            raise RuleError(self._safe_cause(failure, meter))
        return outcome

    def _safe_cause(self, failure: str, meter: Meter) -> str:
        """Describes a failure without quoting a value, which the engine's own text may do."""
        ours = re.match(f"[A-Z_]+: (?:.*RuleError: )?{_OURS}(.*?){_OURS}", failure)
        if ours and ours[1] in meter.causes:
            return ours[1]
        if failure.startswith("NOT_FOUND: Key not found in map"):
            # A key in brackets may have been computed from a value. Without any, it is a field that the rule names.
            missing = re.search(r': "(\w+)"', failure) if "[" not in self.text else None
            return f"no such key: {missing[1]}" if missing and missing[1] in self.text else "no such key"
        known = re.search(_KNOWN_FAILURES, re.split("[\"']", failure)[0])
        return known[0].lower() if known else "an operation failed on this value"


@lru_cache(maxsize=4096)
def compile_expression(text: str, shape: Shape, result: str | None, *, optional_old: bool = False) -> Program:
    """Compiles an expression, or raises RuleError. Unless `result` is None, it must type-check to that type."""
    _compile(_runtime(), text, check=False)
    tokens = syntax.scan(text)
    conditions = (tuple(part) for _, part in groupby(tokens, lambda token: token in ("&&", "||")))
    if max(map(syntax.growth, conditions)) > _MOST_GROWTH:
        raise RuleError(OVER_LIMIT)
    if result:
        _check_types(tokens, shape, result)
        _check_literals(tokens)
    names, source = syntax.variables(tokens), syntax.for_evaluation(tokens)
    mentioned = syntax.fields(tokens)
    if "oldSelf" in names:
        old = f"oldSelf.first().optMap(it, {parsed(shape, 'it', mentioned)})" + ("" if optional_old else ".value()")
        source = f"cel.bind(oldSelf, {old}, {source})"
    if (own := parsed(shape, "self", mentioned)) != "self":
        source = f"cel.bind(self, {own}, {source})"
    compiled = _compile(_runtime(), source, check=False)
    return Program(text, "oldSelf" in names, shape, compiled, len(names), syntax.growth(tokens))


def _compile(environment: Any, text: str, *, check: bool) -> Any:
    try:
        return environment.compile(text, disable_check=not check)
    except RuntimeError as error:
        cause = re.sub(r"^[A-Z_]+: (ERROR: <input>:-?\d+:-?\d+: )?| \(in container ''\)| \[[A-Z_]+\]$", "", str(error))
        raise RuleError(_in_users_terms(cause.partition("\n")[0])) from None


def _in_users_terms(cause: str) -> str:
    if field := re.search(r"'(?:field|optional)_(\w+)'", cause):
        return f"undefined field '{field[1]}'"
    return re.sub(r"(?<=\bobject)\d+|(?<=[a-zA-Z])_(?=')", "", cause)


@cache
def _runtime() -> Any:
    config = _config({"extensions": [*_EXTENSIONS, {"name": "bindings"}, {"name": "encoders"}]})
    overloads = [overload for function in FUNCTIONS for overload in _by_kind(function)]
    variables = dict.fromkeys(("self", "oldSelf"), cel.Type.DYN)
    return cel.NewEnv(config=config, variables=variables, functions=_implementations(overloads))


def _by_kind(function: Function) -> Iterator[Function]:
    parameters = tuple("list<dyn>" if name.startswith("list<") else name for name in function.parameters)
    untyped = replace(function, parameters=parameters, call=_guarded(function))
    if "~T" not in parameters:
        yield untyped
    else:
        yield from (replace(untyped, parameters=(*parameters[:-1], kind)) for kind in _KINDS)


def _guarded(function: Function) -> Callable[..., Any]:
    units = 0 if function.name == "spend_" else _LIBRARY_UNITS

    def call(*arguments: Any) -> Any:
        meter = METER.get()
        try:
            # Python is slower than the engine, byte for byte.
            size = weight(arguments)
            meter.spend(16 * size)
            meter.budget.spend(units + size // 4)
            return _returnable(function.call(*arguments))
        except RuleError as error:
            meter.causes.add(str(error))
            raise ValueError(f"{_OURS}{error}{_OURS}") from None

    return call


def _returnable(value: Any) -> Any:
    if isinstance(value, datetime | timedelta):
        raise RuleError("the engine cannot take a duration or a timestamp back from this function")
    if isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            _returnable(part)
    elif (isinstance(value, str) and "\0" in value) or (isinstance(value, bytes | bytearray) and 0 in value):
        raise RuleError("the engine would cut a string at its NUL character")
    return value


def _implementations(functions: Iterable[Function]) -> list[Any]:
    overloads: dict[str, list[Any]] = {}
    for index, function in enumerate(functions):
        parameters = [cel.Type(name) for name in function.parameters]
        overload = cel.Overload(f"f{index}", cel.Type.DYN, parameters, function.is_member, function.call)
        overloads.setdefault(function.name, []).append(overload)
    return [cel.FunctionDecl(name, group) for name, group in overloads.items()]


def _config(settings: Object) -> Any:
    return cel.NewEnvConfigFromYaml(json.dumps(settings))


def _check_types(tokens: syntax.Tokens, shape: Shape, result: str) -> None:
    environment = cel.NewEnv(config=_config({"extensions": _EXTENSIONS, **declarations(shape, tokens)}))
    found = _compile(environment, syntax.for_checking(tokens), check=True).return_type()
    if found.name().lower() not in (result, "dyn"):
        raise RuleError(f"it must evaluate to a {result}")


def _check_literals(tokens: syntax.Tokens) -> None:
    for call in syntax.calls(tokens, "duration", "timestamp", "matches_", "find", "findAll"):
        argument = call.parts[-1 if call.name == "matches_" else 0]
        if len(argument) != 1 or not isinstance(argument[0], str) or argument[0][-1] not in "'\"":
            continue
        if call.name in ("duration", "timestamp"):
            if _compile(_runtime(), f"{call.name}({argument[0]})", check=False).eval().type() == cel.Type.ERROR:
                raise RuleError(f"{argument[0]} is not a {call.name}")
            continue
        try:
            patterns.compiled(_compile(_runtime(), argument[0], check=False).eval().value())
        except ValueError as error:
            raise RuleError(f"{argument[0]} is not a regular expression: {error}") from None
