"""Compiles the text and control structures of a template to closures."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from reconciler.compat.gotemplate import nodes
from reconciler.compat.gotemplate.calls import Frame, constant
from reconciler.compat.gotemplate.errors import Fault, LimitExceeded, TemplateError
from reconciler.compat.gotemplate.expressions import ROOT_SLOT, RUN_SLOT, ExpressionCompiler
from reconciler.compat.gotemplate.formatting import show
from reconciler.compat.gotemplate.limits import MAX_CALL_NESTING, MAX_TEXT, spend
from reconciler.compat.gotemplate.values import MISSING, Function, Int, Integer, truth, type_name

Step = Callable[[Frame, Any], str | None]
"""Compiled code that takes the frame and the dot, and returns "break", "continue" or None."""
Probe = Callable[[int, str, bool], Callable[[], None]]
"""Is given each branch's line, keyword and outcome at compile time, and returns what to call when the branch runs."""


@dataclass(slots=True)
class Run:
    """The output of one rendering, and how deep its invocations are."""

    programs: Mapping[str, "Program"]
    output: list[str] = field(default_factory=list)
    length: int = 0
    nesting: int = 0

    def write(self, text: str) -> None:
        self.length += len(text)
        if self.length > MAX_TEXT:
            raise LimitExceeded(f"the output exceeds the limit of {MAX_TEXT:,} characters")
        self.output.append(text)


@dataclass(frozen=True, slots=True)
class Program:
    """One compiled template."""

    body: Step
    slots: int
    steps: int

    def frame(self, run: Run, dot: Any) -> Frame:
        frame = [MISSING] * self.slots
        frame[RUN_SLOT], frame[ROOT_SLOT] = run, dot
        return frame


def compile_template(body: nodes.Body, functions: Mapping[str, Function], strict: bool, probe: Probe | None) -> Program:
    compiler = _Compiler(functions, strict)
    compiler.probe = probe
    return Program(compiler.body(body), compiler.scope.size, compiler.steps)


class _Compiler(ExpressionCompiler):
    _nesting = 0
    probe: Probe | None = None

    def body(self, body: nodes.Body) -> Step:
        self._nesting += 1
        with self.scope.block():
            statements = [(self._statement(node), node.line) for node in body]
        self._nesting -= 1
        self.steps += 1 + 2 * len(statements)

        def run(frame: Frame, dot: Any) -> str | None:
            for statement, line in statements:
                try:
                    if jump := statement(frame, dot):
                        return jump
                except Fault as fault:
                    raise TemplateError(line, str(fault)) from None
            return None

        return run

    def _branch(self, body: nodes.Body, line: int, keyword: str, outcome: bool) -> Step:
        if not self.probe:
            return self.body(body)
        record, step = self.probe(line, keyword, outcome), self.body(body)

        def run(frame: Frame, dot: Any) -> str | None:
            record()
            return step(frame, dot)

        return run

    def _statement(self, node: nodes.Statement) -> Step:
        match node:
            case nodes.Text(_, text):
                return lambda frame, dot: frame[RUN_SLOT].write(text)
            case nodes.Pipeline():
                return self._action(node)
            case nodes.Jump(_, keyword):
                return constant(keyword)
            case nodes.Invocation():
                return self._invocation(node)
        with self.scope.block():
            return self._range(node) if isinstance(node, nodes.Range) else self._conditional(node)

    def _action(self, node: nodes.Pipeline) -> Step:
        evaluate = self.pipeline(node)

        def declare(frame: Frame, dot: Any) -> None:
            evaluate(frame, dot)

        def write(frame: Frame, dot: Any) -> None:
            value = evaluate(frame, dot)
            frame[RUN_SLOT].write("<no value>" if value is MISSING else show(value))

        return declare if node.variables else write

    def _conditional(self, node: nodes.Conditional) -> Step:
        keyword, moves_dot, branches = "with" if node.moves_dot else "if", node.moves_dot, []
        for index, branch in enumerate(node.branches):
            line, written = branch.pipeline.line, f"else {keyword}" if index else keyword
            branches.append((self.pipeline(branch.pipeline), self._branch(branch.body, line, written, True)))
        otherwise = self._branch(node.otherwise, line, written, False)

        def choose(frame: Frame, dot: Any) -> str | None:
            for condition, body in branches:
                if truth(value := condition(frame, dot)):
                    return body(frame, value if moves_dot else dot)
            return otherwise(frame, dot)

        return choose

    def _range(self, node: nodes.Range) -> Step:
        evaluate = self.pipeline(node.pipeline)
        element_slot, key_slot, *_ = *map(self.scope.find, reversed(node.pipeline.variables)), None, None
        before = self.steps
        body = self._branch(node.body, node.line, "range", True)
        steps = self.steps - before + 3
        # An `if` often guards a range, which then cannot be empty.
        otherwise = self._branch(node.otherwise, node.line, "range", False) if node.otherwise else self.body(())

        def loop(frame: Frame, dot: Any) -> str | None:
            empty = True
            for key, item in _entries(evaluate(frame, dot), keyed=key_slot is not None):
                spend(steps)
                empty = False
                element = float(item) if type(item) is int else item
                if key_slot:
                    frame[key_slot] = Int(key) if type(key) is int else key
                if element_slot:
                    frame[element_slot] = element
                if body(frame, element) == "break":
                    break
            # As in Go, a `break` in the `else` ends this range and not the one around it.
            return "continue" if empty and otherwise(frame, dot) == "continue" else None

        return loop

    def _invocation(self, node: nodes.Invocation) -> Step:
        evaluate = self.pipeline(node.pipeline) if node.pipeline else constant(MISSING)
        name, nesting = node.name, self._nesting

        def invoke(frame: Frame, dot: Any) -> None:
            run: Run = frame[RUN_SLOT]
            program = run.programs.get(name)
            if program is None:
                raise Fault(f"template {name!r} is not defined")
            run.nesting += nesting
            if run.nesting > MAX_CALL_NESTING:
                raise LimitExceeded(f"template calls exceed the limit of {MAX_CALL_NESTING} levels of nesting")
            spend(program.steps + 5)
            value = evaluate(frame, dot)
            program.body(program.frame(run, value), value)
            run.nesting -= nesting

        return invoke


def _entries(value: Any, keyed: bool) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, list):
        return enumerate(value)
    if isinstance(value, dict):
        spend(3 * len(value))
        return sorted(value.items())
    if isinstance(value, Integer):
        if keyed:
            raise Fault("range over an integer takes only one variable")
        return enumerate(map(type(value), range(value)))
    if value is MISSING:
        return ()
    raise Fault(f"range can't iterate over a value of type {type_name(value)}")
