"""Records which of a class's inline patches, `enabledIf` outcomes and template branches have run."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

from api.objects import FieldPath, Json
from reconciler.compat.budget import Budget
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.inline import Expression, InlinePatch, Operation, Values, compile_template

_NEVER = ("was never false", "was never true")


class Part(StrEnum):
    PATCH = "patches"
    DEFINITION = "patch definitions"
    OUTCOME = "enabledIf outcomes"
    BRANCH = "template branches"


@dataclass(eq=False)
class Point:
    """Something that a Cluster may or may not make run."""

    part: Part
    at: FieldPath  # In the class.
    if_missed: str
    has_run: bool = False

    def record(self) -> None:
        self.has_run = True


class Coverage:
    """Holds a copy of a blueprint that gives the same objects, and records what runs on the way."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.points: list[Point] = []
        self._patches: dict[int, Point] = {}
        patches = [self._patch(index, patch) for index, patch in enumerate(blueprint.patches)]
        self.blueprint = replace(blueprint, patches=patches)

    def has_run(self, index: int) -> bool:
        """Reports whether an inline patch was enabled for some template, whether or not it then failed."""
        return self._patches[index].has_run

    def missed(self) -> Iterator[Point]:
        """Yields what has not run, but nothing within a patch or a definition that has not run at all."""
        outer: FieldPath = ()
        for point in self.points:
            if not point.has_run and not (outer and point.at[: len(outer)] == outer):
                outer = point.at if point.part in (Part.PATCH, Part.DEFINITION) else ()
                yield point

    def _add(self, part: Part, at: FieldPath, if_missed: str) -> Point:
        self.points.append(point := Point(part, at, if_missed))
        return point

    def _patch(self, index: int, patch: InlinePatch) -> InlinePatch:
        if not any(operations for _, operations in patch.definitions):
            return patch
        whole = self._patches[index] = self._add(Part.PATCH, ("spec", "patches", index), "never ran")
        enabled_if = patch.enabled_if and self._condition(patch.enabled_if)
        definitions = tuple((selector, self._definition(whole, each)) for selector, each in patch.definitions)
        return InlinePatch(enabled_if, definitions)

    def _condition(self, condition: Expression) -> Expression:
        true, false = (self._add(Part.OUTCOME, condition.at, f"enabledIf was never {it}") for it in ("true", "false"))
        count = len(self.points)
        probed = self._probed(condition)
        if len(self.points) - count == 2:  # The two branches of a lone `if` only repeat the outcomes.
            del self.points[count:]

        def evaluate(values: Values, budget: Budget) -> Json:
            value = probed.evaluate(values, budget)
            (true if value is True else false).record()
            return value

        return replace(condition, evaluate=evaluate)

    def _definition(self, whole: Point, operations: tuple[Operation, ...]) -> tuple[Operation, ...]:
        if not operations:
            return ()
        at = operations[0].at[:-2]
        point = self._add(Part.DEFINITION, at, f"definitions[{at[-1]}] never ran")

        def evaluate(value: Expression, values: Values, budget: Budget) -> Json:
            whole.record()
            point.record()
            return value.evaluate(values, budget)

        return tuple(
            replace(each, value=replace(each.value, evaluate=partial(evaluate, self._probed(each.value))))
            for each in operations
        )

    def _probed(self, expression: Expression) -> Expression:
        def probe(line: int, keyword: str, outcome: bool) -> Callable[[], None]:
            words = ("was never empty", "never had an item") if keyword == "range" else _NEVER
            return self._add(Part.BRANCH, expression.at, f"`{keyword}` on template line {line} {words[outcome]}").record

        if not expression.text:
            return expression
        return compile_template(expression.at, expression.text, Budget(sys.maxsize), probe)
