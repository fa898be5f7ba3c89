"""Compiles pipelines to closures."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from reconciler.compat.gotemplate import nodes
from reconciler.compat.gotemplate.calls import Argument, Expression, Frame, bind, constant, failure
from reconciler.compat.gotemplate.errors import Fault, TemplateError
from reconciler.compat.gotemplate.limits import CALL_STEPS, spend
from reconciler.compat.gotemplate.values import MISSING, Function, Struct, truth, type_name

RUN_SLOT, ROOT_SLOT = 0, 1


class Scope:
    """Gives each declaration in one template a slot in its frame."""

    def __init__(self) -> None:
        self.size = ROOT_SLOT + 1
        self._visible = {"$": ROOT_SLOT}

    def reserve(self) -> int:
        self.size += 1
        return self.size - 1

    def declare(self, name: str) -> int:
        self._visible[name] = self.reserve()
        return self._visible[name]

    def find(self, name: str) -> int | None:
        return self._visible.get(name)

    @contextmanager
    def block(self) -> Iterator[None]:
        outer = dict(self._visible)
        yield
        self._visible = outer


class ExpressionCompiler:
    """Compiles expressions. `steps` totals the cost of running the code compiled so far; loops charge it in advance."""

    def __init__(self, functions: Mapping[str, Function], strict: bool) -> None:
        self.scope = Scope()
        self.steps = 0
        self._functions = functions
        self._strict = strict

    def pipeline(self, node: nodes.Pipeline) -> Expression:
        evaluate = self._stages(node)
        find = self.scope.find if node.assigns else self.scope.declare
        for name in node.variables:
            slot = find(name)
            evaluate = failure(node.line, f"undefined variable {name}") if slot is None else _store(evaluate, slot)
        return evaluate

    def _stages(self, node: nodes.Pipeline) -> Expression:
        self.steps += 2
        first, *rest = node.commands
        start = self._command(first, ())
        if not rest:
            return lambda frame, dot: MISSING if (value := start(frame, dot)) is None else value
        # Stages pass their result through a slot, so that a long pipeline needs no deep stack.
        slot = self.scope.reserve()
        piped = Argument(_load(slot), _only_literal(first) if len(rest) == 1 else None)
        stages = [start, *(self._command(command, (piped,)) for command in rest)]

        def run(frame: Frame, dot: Any) -> Any:
            for stage in stages:
                value = stage(frame, dot)
                frame[slot] = MISSING if value is None else value
            return frame[slot]

        return run

    def _command(self, command: nodes.Command, piped: Sequence[Argument]) -> Expression:
        head, *operands = command
        if not operands and not piped:
            return self._operand(head)
        if not isinstance(head, nodes.Identifier | nodes.Chain):
            return failure(head.line, "can't give an argument to something that is not a function")
        arguments = [Argument(self._operand(node), _only_literal((node,))) for node in operands]
        if isinstance(head, nodes.Identifier) and head.name == "fail" and len(both := [*arguments, *piped]) == 1:
            # Only the template's own words may reach an error message.
            literal = both[0].literal
            if literal and isinstance(literal.value, str):
                return failure(head.line, f"fail: {literal.value}")
        # A piped literal already has its type.
        arguments += [Argument(argument.evaluate) for argument in piped]
        return self._chain(head, arguments) if isinstance(head, nodes.Chain) else self._call(head, arguments)

    def _operand(self, node: nodes.Operand) -> Expression:
        self.steps += 2
        match node:
            case nodes.Literal(line, None):
                return failure(line, "nil is not a command")
            case nodes.Literal(line, value):
                return failure(line, f"{value} overflows int") if type(value) is int else constant(value)
            case nodes.Dot():
                return lambda frame, dot: dot
            case nodes.Variable(line, name):
                slot = self.scope.find(name)
                return failure(line, f"undefined variable {name}") if slot is None else _load(slot)
            case nodes.Identifier():
                return self._call(node, ())
            case nodes.Chain():
                return self._chain(node, ())
            case nodes.Pipeline():
                return self.pipeline(node)

    def _call(self, node: nodes.Identifier, arguments: Sequence[Argument]) -> Expression:
        self.steps += CALL_STEPS
        if node.name in ("and", "or"):
            return _short_circuit(node, arguments)
        return bind(node.name, self._functions[node.name], arguments, node.line)

    def _chain(self, node: nodes.Chain, arguments: Sequence[Argument]) -> Expression:
        self.steps += len(node.names)
        receiver, line, strict = self._operand(node.receiver), node.line, self._strict
        links = [(name, arguments if index == len(node.names) else ()) for index, name in enumerate(node.names, 1)]

        def read(frame: Frame, dot: Any) -> Any:
            value = receiver(frame, dot)
            for name, given in links:
                if isinstance(value, dict) and not given:
                    value = value.get(name, MISSING)
                elif value is not MISSING:
                    value = _method(value, name, given, line)(frame, dot)
                if strict and value is MISSING:
                    raise TemplateError(line, f"map has no entry for key {name!r}")
            return float(value) if type(value) is int else value

        return read


def _method(receiver: Any, name: str, arguments: Sequence[Argument], line: int) -> Expression:
    if isinstance(receiver, Struct) and (method := receiver.methods().get(name)):
        try:
            spend(5 * CALL_STEPS)  # The receiver's type is known only now, so each call binds afresh.
        except Fault as fault:
            raise TemplateError(line, str(fault)) from None
        return bind(name, Function(method.signature, lambda *values: method.call(receiver, *values)), arguments, line)
    if isinstance(receiver, dict):
        raise TemplateError(line, f"{name} is not a method but has arguments")
    owner = "a null value" if receiver is None else f"type {type_name(receiver)}"
    raise TemplateError(line, f"can't evaluate field {name} in {owner}")


def _short_circuit(node: nodes.Identifier, arguments: Sequence[Argument]) -> Expression:
    if not arguments:
        return failure(node.line, f"wrong number of arguments for {node.name}: want at least 1, got 0")
    decisive = node.name == "or"
    operands = [constant(None) if literal and literal.value is None else evaluate for evaluate, literal in arguments]

    def decide(frame: Frame, dot: Any) -> Any:
        for operand in operands:
            value = operand(frame, dot)
            if truth(value) is decisive:
                break
        return value

    return decide


def _only_literal(command: nodes.Command) -> nodes.Literal | None:
    return command[0] if len(command) == 1 and isinstance(command[0], nodes.Literal) else None


def _load(slot: int) -> Expression:
    return lambda frame, dot: frame[slot]


def _store(evaluate: Expression, slot: int) -> Expression:
    def store(frame: Frame, dot: Any) -> Any:
        value = frame[slot] = evaluate(frame, dot)
        return value

    return store
