"""Tries each patch of a class on made-up Clusters, to find the faults that no given Cluster shows."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice, zip_longest

from pydantic_core import to_json

from api.errors import UserError
from api.objects import Json, Object
from reconciler.commands.lint.problem import Problem
from reconciler.commands.lint.settings import Setting, Settings
from reconciler.commands.lint.trial import NO_PATCH, try_out
from reconciler.compat.budget import LIMIT, Budget
from reconciler.core.desired.coverage import Coverage, Part
from reconciler.core.desired.inline import Expression, InlinePatch, Values
from reconciler.core.desired.variables import with_defaults
from reconciler.core.gates import Gates
from reconciler.core.validation.clusters import check_variables
from reconciler.sources.files.fileset import FileSet

Sample = tuple[Setting, ...]

# For a patch's condition, and as many again for its values.
_SINGLES, _COMBINATIONS = 64, 32
_SHARE_SET = 0.75
_MOST_SAMPLES = 3000
_MOST_WORK = 6 * LIMIT


class _Exhausted(Exception):
    """The limit on samples or on work for one class was reached."""


class Exploration:
    """Varies the variables that one patch reads at a time. The other patches run too, as it may build on them."""

    def __init__(self, files: FileSet, coverage: Coverage, settings: Settings, gates: Gates) -> None:
        self._files, self._coverage, self._blueprint, self._gates = files, coverage, coverage.blueprint, gates
        self._settings = settings
        self._left, self._work_limit = _MOST_SAMPLES, files.work + _MOST_WORK
        self._outcomes: dict[bytes, dict[object, Problem] | None] = {}
        self._found: dict[object, Problem] = {}

    def problems(self) -> Iterator[Problem]:
        """Yields warnings. Each fault comes with the fewest settings that were found to cause it."""
        cls, index = self._blueprint.cls, 0
        try:
            base = self._working_base()
            for index, patch in enumerate(self._blueprint.patches):
                if any(each for _, each in patch.definitions) and not self._explore(index, patch, base):
                    name = cls.spec.patches[index].name
                    cause = f"nothing enables patch {name}; correct its enabledIf, or give a Cluster that does"
                    yield Problem("patch-not-reached", cls.ref, ("spec", "patches", index, "enabledIf"), cause)
        except _Exhausted:
            cause = "the limit on samples was reached, so this patch and those after it were not fully tried"
            yield Problem("not-checked", cls.ref, ("spec", "patches", index), cause)
        yield from self._found.values()

    def working_cluster(self) -> Object:
        """Returns a sample in which no patch lacks a value, as far as one is found."""
        with suppress(_Exhausted):
            return self._settings.cluster(self._working_base())
        return self._settings.cluster(())

    def _working_base(self) -> Sample:
        """Finds settings under which no patch lacks a value, since such a failure would hide what lies behind it."""
        base: Sample = ()
        self._try(base)
        for patch in self._blueprint.patches:
            for expression in patch.expressions:
                works = partial(self._evaluates, expression)
                if not works(base):
                    *singles, everything = _variations(base, self._settings.choices([expression]))
                    # A real Cluster's values satisfy the CEL rules, which made-up ones may not.
                    samples = everything, _joined(base, self._settings.as_given(expression)), *singles
                    working = next(filter(works, samples), None)
                    base = base if working is None else _shrunk(working, works, keeping=base)
        return base

    def _evaluates(self, expression: Expression, sample: Sample) -> bool:
        outcome = self._outcome(sample)
        return outcome is not None and all(each.path != expression.at for each in outcome.values())

    def _explore(self, index: int, patch: InlinePatch, start: Sample) -> bool:
        """Returns False if nothing enables the patch, and no failure explains that."""
        if condition := patch.enabled_if:
            if not self._evaluates(condition, start):
                return True
            choices = self._settings.choices([condition])
            for sample in _variations(start, choices):
                self._try(sample)
            samples = chain(_variations(start, choices), _combinations(start, choices, seed=index))
            enables = partial(self._enables, index, condition)
            if (enabling := next(filter(enables, samples), None)) is None:
                has_failed = any(each.path in ((), condition.at) for each in self._found.values())
                return has_failed or self._coverage.has_run(index)
            start = _shrunk(enabling, enables, keeping=start)
        choices = self._settings.choices([each for each in patch.expressions if each is not condition])
        for sample in _variations(start, choices):
            self._try(sample)
        for sample in _combinations(start, choices, seed=index):
            if any(each.part is Part.BRANCH and each.at[2] == index for each in self._coverage.missed()):
                self._try(sample)
        return True

    def _enables(self, index: int, condition: Expression, sample: Sample) -> bool:
        """Renders with the patch's condition alone, which sees the built-in variables of each selected template."""
        outcomes = []

        def spy(values: Values, budget: Budget) -> Json:
            outcomes.append(condition.evaluate(values, budget) is True)
            return False

        alone = replace(self._blueprint.patches[index], enabled_if=replace(condition, evaluate=spy))
        patches = [alone if position == index else NO_PATCH for position in range(len(self._blueprint.patches))]
        self._charge()
        with suppress(UserError):  # Such as variables that break a rule.
            self._files.first_plan(
                self._settings.cluster(sample), self._gates, replace(self._blueprint, patches=patches)
            )
        return any(outcomes)

    def _try(self, sample: Sample) -> None:
        for key, problem in (self._outcome(sample) or {}).items():
            if key not in self._found:
                self._found[key] = _with_sample(problem, sample)  # This stands if the samples run out.
                least = _shrunk(sample, partial(self._shows, key))
                self._found[key] = _with_sample((self._outcome(least) or {})[key], least)

    def _shows(self, key: object, sample: Sample) -> bool:
        return key in (self._outcome(sample) or {})

    def _outcome(self, sample: Sample) -> dict[object, Problem] | None:
        """Returns the faults by their keys, or None if the class's schemas and rules do not allow the sample."""
        cluster = with_defaults(self._settings.cluster(sample), self._blueprint.definitions)
        if (text := to_json(cluster)) not in self._outcomes:
            self._charge()
            is_valid = not any(check_variables(cluster, self._blueprint.definitions))
            self._outcomes[text] = {each.key: each for each in self._problems_of(cluster)} if is_valid else None
        return self._outcomes[text]

    def _problems_of(self, cluster: Object) -> Iterator[Problem]:
        ref = self._blueprint.cls.ref
        try:
            # A fault of the Cluster's own, such as a version that a provider refuses, says nothing about the class.
            problems = try_out(self._files, cluster, self._blueprint, self._gates, is_made_up=True)
            yield from (each for each in problems if each.ref == ref)
        except UserError as error:
            yield Problem.of_error(error, ref, [ref])

    def _charge(self) -> None:
        self._left -= 1
        if self._left < 0 or self._files.work > self._work_limit:
            raise _Exhausted


def _with_sample(problem: Problem, sample: Sample) -> Problem:
    settings = ", ".join(map(str, sample)) or "no optional variable set"
    return replace(problem, message=f"{problem.message} (on a sample Cluster with {settings})", is_error=False)


def _joined(start: Sample, settings: Iterable[Setting]) -> Sample:
    return tuple({each.path: each for each in (*start, *settings)}.values())


def _variations(start: Sample, choices: Sequence[Sequence[Setting]]) -> Iterator[Sample]:
    """Yields `start`, then it with each setting in turn, then it with every field set."""
    yield start
    # Each field gets its first value before any gets its second, so that a long enum cannot crowd out the others.
    settings = filter(None, chain.from_iterable(zip_longest(*choices)))
    yield from (_joined(start, [each]) for each in islice(settings, _SINGLES))
    yield _joined(tuple(each[0] for each in choices), start)


def _combinations(start: Sample, choices: Sequence[Sequence[Setting]], seed: int) -> Iterator[Sample]:
    chance = random.Random(seed)
    for _ in range(_COMBINATIONS if choices[1:] else 0):
        yield _joined(tuple(chance.choice(each) for each in choices if chance.random() < _SHARE_SET), start)


def _shrunk(sample: Sample, holds: Callable[[Sample], bool], keeping: Sample = ()) -> Sample:
    """Drops settings until none can go without `holds` turning false."""
    size = None
    while size != len(sample):
        size = len(sample)
        for setting in reversed(sample):
            if setting not in keeping and holds(fewer := tuple(each for each in sample if each is not setting)):
                sample = fewer
    return sample
