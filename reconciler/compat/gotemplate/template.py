"""A parsed template, ready to render any number of times."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from reconciler.compat.budget import Budget
from reconciler.compat.gotemplate import nodes
from reconciler.compat.gotemplate.builtins import BUILTINS
from reconciler.compat.gotemplate.errors import Fault, TemplateError
from reconciler.compat.gotemplate.limits import MAX_SOURCE, RENDERING, Rendering
from reconciler.compat.gotemplate.parser import Parser
from reconciler.compat.gotemplate.references import find_references
from reconciler.compat.gotemplate.sprig import REFUSED, SPRIG
from reconciler.compat.gotemplate.statements import Probe, Program, Run, compile_template
from reconciler.compat.gotemplate.values import deep_copy, to_bytes

_WITH_SPRIG = {**BUILTINS, **SPRIG}
_RENDER_UNITS = 20


class Template:
    def __init__(self, trees: Mapping[str, nodes.Body], programs: Mapping[str, Program], mutates: bool) -> None:
        self._trees = trees
        self._programs = programs
        self._mutates = mutates

    @cached_property
    def references(self) -> frozenset[tuple[str, ...]]:
        """Returns the paths from the data's root that the template can read. Each includes all that lies below it."""
        return find_references(self._trees)

    def render(self, data: Mapping[str, Any], budget: Budget | None = None) -> str:
        """Run the template over decoded JSON, which is left unchanged."""
        run, main = Run(self._programs), self._programs[nodes.MAIN]
        rendering = Rendering(budget or Budget())
        token = RENDERING.set(rendering)
        try:
            root = self._root(data)
            main.body(main.frame(run, root), root)
        except (OverflowError, UnicodeError):
            raise TemplateError(1, "the data holds a number or a character that JSON cannot carry") from None
        finally:
            RENDERING.reset(token)
            rendering.budget.spend(_RENDER_UNITS + rendering.unpaid)
        return _valid_text("".join(run.output))

    def _root(self, data: Mapping[str, Any]) -> Any:
        if not self._mutates:
            return data if type(data) is dict else dict(data)
        try:
            return deep_copy(dict(data))
        except Fault as fault:
            raise TemplateError(1, f"copying the data: {fault}") from None


def parse(text: str, *, sprig: bool = True, strict: bool = False, probe: Probe | None = None) -> Template:
    """Compile a template. Without `sprig` it has only Go's own functions; with `strict` a missing key is an error."""
    if len(text) > MAX_SOURCE:
        raise TemplateError(1, f"the template exceeds the limit of {MAX_SOURCE:,} characters")
    parser = Parser(text)
    trees = parser.parse()
    functions = _WITH_SPRIG if sprig else BUILTINS
    for name, line in parser.functions.items():
        if name not in functions and name not in ("and", "or"):
            reason = f"is refused: {REFUSED[name]}" if sprig and name in REFUSED else "is not defined"
            raise TemplateError(line, f'function "{name}" {reason}')
    programs = {name: compile_template(body, functions, strict, probe) for name, body in trees.items()}
    return Template(trees, programs, any(functions[name].mutates for name in parser.functions.keys() & functions))


def parsing_cost(text: str) -> int:
    """Returns what to charge for `parse`."""
    return 50 + min(len(text), MAX_SOURCE) * 12 if "{{" in text else 50


def _valid_text(output: str) -> str:
    try:
        return output if output.isascii() else to_bytes(output).decode()
    except UnicodeError:
        raise TemplateError(1, "the output is not valid UTF-8; was a string cut inside a character?") from None
