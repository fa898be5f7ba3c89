"""Inline patches, compiled once for each class."""

import functools
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from api.clusterclass import JsonPatch, Patch, PatchSelector
from api.errors import InvalidObject
from api.objects import FieldPath, Json, Ref
from reconciler.compat import gotemplate, goyaml
from reconciler.compat.budget import Budget
from reconciler.compat.jsonpatch import PatchError, parse_pointer
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, INFRASTRUCTURE_CLUSTER, Role

Values: TypeAlias = Mapping[str, Json]
_SEGMENT = re.compile(r"([^\[\]]*)(?:\[([0-9]{1,9})\].*)?")
_SHORT_OUTPUT = 2048


@dataclass(frozen=True)
class Expression:
    """A value that may depend on variables."""

    at: FieldPath  # In the class.
    evaluate: Callable[[Values, Budget], Json]  # Raises PatchError or OverBudget.
    reads: frozenset[tuple[str, ...]] = frozenset()  # Paths into the variables; the empty one stands for them all.
    text: str = ""  # The template, if it is one.


@dataclass(frozen=True)
class Operation:
    at: FieldPath
    op: str
    path: tuple[str, ...]
    value: Expression


@dataclass(frozen=True)
class InlinePatch:
    enabled_if: Expression | None
    definitions: tuple[tuple[PatchSelector, tuple[Operation, ...]], ...]

    @property
    def expressions(self) -> list[Expression]:
        values = (operation.value for _, operations in self.definitions for operation in operations)
        return [expression for expression in (self.enabled_if, *values) if expression]

    @property
    def reads(self) -> set[tuple[str, ...]]:
        return {path for expression in self.expressions for path in expression.reads}

    @functools.cached_property
    def matching_cost(self) -> int:
        """Returns what to charge for one call of `operations`."""
        resources = [selector.match_resources for selector, _ in self.definitions]
        names = sum(len(each.machine_deployment_class.names) + len(each.machine_pool_class.names) for each in resources)
        return 5 + 2 * len(resources) + 2 * names

    def operations(self, role: Role, worker_class: str, api_version: str, kind: str) -> Iterator[Operation]:
        for selector, operations in self.definitions:
            if selector.kind == kind and selector.api_version == api_version and selects(selector, role, worker_class):
                yield from operations


def selects(selector: PatchSelector, role: Role, worker_class: str) -> bool:
    resources = selector.match_resources
    if role == INFRASTRUCTURE_CLUSTER:
        return bool(resources.infrastructure_cluster)
    if role.parent == CONTROL_PLANE:
        return bool(resources.control_plane)
    classes = resources.machine_deployment_class if role.kind == DEPLOYMENT else resources.machine_pool_class
    return any(name_matches(pattern, worker_class) for pattern in classes.names)


def name_matches(pattern: str, name: str) -> bool:
    return (
        pattern == name
        or (pattern.startswith("*") and name.endswith(pattern[1:]))
        or (pattern.endswith("*") and name.startswith(pattern[:-1]))
    )


def compile_patch(owner: Ref, index: int, patch: Patch, budget: Budget | None = None) -> InlinePatch:
    """Compiles a patch. As upstream, a broken template fails only the Clusters that it is rendered for."""
    at, budget = ("spec", "patches", index), budget or Budget(sys.maxsize)
    definitions = tuple(
        (
            definition.selector,
            tuple(
                _operation(owner, (*at, "definitions", number, "jsonPatches", position), json_patch, budget)
                for position, json_patch in enumerate(definition.json_patches)
            ),
        )
        for number, definition in enumerate(patch.definitions)
    )
    return InlinePatch(
        compile_template((*at, "enabledIf"), patch.enabled_if, budget) if patch.enabled_if else None, definitions
    )


def _operation(owner: Ref, at: FieldPath, patch: JsonPatch, budget: Budget) -> Operation:
    budget.spend(50 + len(patch.path))
    try:
        return Operation(at, patch.op, parse_pointer(patch.path), _value(at, patch, budget))
    except PatchError as error:
        raise InvalidObject(owner, (*at, "path"), str(error)) from None


def _value(at: FieldPath, patch: JsonPatch, budget: Budget) -> Expression:
    source = patch.value_from
    if patch.op == "remove" or (source is None and patch.value is not None):
        return Expression((*at, "value"), lambda _values, _budget: patch.value)
    if source is None or patch.value is not None:
        return _failing(at, f"{patch.op} needs exactly one of value and valueFrom")
    if source.variable and not source.template:
        return _variable((*at, "valueFrom", "variable"), source.variable)
    if source.template and not source.variable:
        return compile_template((*at, "valueFrom", "template"), source.template, budget)
    return _failing((*at, "valueFrom"), "needs exactly one of variable and template")


def _failing(at: FieldPath, cause: str) -> Expression:
    def fail(_values: Values, _budget: Budget) -> Json:
        raise PatchError(cause)

    return Expression(at, fail)


def _variable(at: FieldPath, text: str) -> Expression:
    steps: list[str | int] = []
    for segment in text.split("."):
        if not (match := _SEGMENT.fullmatch(segment)):
            return _failing(at, f"{text} is not a path of the form name.key[0]")
        steps += [match[1], int(match[2])] if match[2] else [match[1]]

    def look_up(values: Values, budget: Budget) -> Json:
        budget.spend(2 * len(steps))
        value: Json = values
        for step in steps:
            if isinstance(value, dict) and step in value:
                value = value[step]
            elif isinstance(value, list) and str(step).isdecimal() and int(step) < len(value):
                value = value[int(step)]
            else:
                raise PatchError(f"variable {text} is not set")
        return value

    return Expression(at, look_up, frozenset({tuple(map(str, steps))}))


def compile_template(at: FieldPath, text: str, compiling: Budget, probe: gotemplate.Probe | None = None) -> Expression:
    compiling.spend(gotemplate.parsing_cost(text))
    try:
        template = gotemplate.parse(text, probe=probe)
    except gotemplate.TemplateError as error:
        return _failing(at, str(error))

    def render(values: Values, budget: Budget) -> Json:
        try:
            output = template.render(values, budget)
            if len(output) > _SHORT_OUTPUT:
                return goyaml.load(output, budget)
            value, cost = _load_short(output)
            budget.spend(cost)
            return value
        except gotemplate.TemplateError as error:
            raise PatchError(str(error)) from None
        except goyaml.YamlError as error:
            raise PatchError(f"the template's output is not valid YAML: {error}") from None

    return Expression(at, render, template.references, text)


# A fleet renders the same few outputs over and over, and parsing one costs more than rendering it.
@functools.lru_cache(maxsize=2048)
def _load_short(output: str) -> tuple[Json, int]:
    """Returns the value, and what parsing it costs. That is charged every time, so no verdict depends on the cache."""
    budget = Budget()
    return goyaml.load(output, budget), budget.spent
