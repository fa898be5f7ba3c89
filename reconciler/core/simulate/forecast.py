"""Everything that the controller would do to one Cluster, pass after pass, until nothing is left to do.

    result = resolve(forecast(cluster, blueprint, world, gates))  # Or `resolve_async`, with a server to ask.
    result.error, result.impact, result.machines.replaced, result.steps, result.holds

It is pure, and the world stays as it is. It never asks for a lifecycle hook to be called.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from api.errors import UserError
from api.objects import Object, Ref
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.gates import Gates
from reconciler.core.plan import outcomes
from reconciler.core.plan.compare import Confirm, lasting_differences, memory_key
from reconciler.core.plan.describe import fields_of
from reconciler.core.plan.impact import Impact
from reconciler.core.plan.planner import Options, plan_cluster, plan_without_class
from reconciler.core.plan.steps import Hold, Plan, Step, Update
from reconciler.core.questions import Asking, CallExtension, CallHook, Checkpoint, DryRun, HookAnswer, Question
from reconciler.core.reader import Reader, Unreadable
from reconciler.core.roles import Role
from reconciler.core.simulate.holds import with_holds_confirmed
from reconciler.core.simulate.machines import Machines, count, impact_of
from reconciler.core.simulate.overlay import Overlay

__all__ = ["Forecast", "Machines", "forecast"]
T = TypeVar("T")
KnownNoOps: TypeAlias = Mapping[str, frozenset[bytes]]  # As in a plan: what a server has shown to be no change.

# An upgrade writes to each worker once for each version on its way. Anything else settles in two or three passes.
MAX_WRITES_PER_OBJECT = 6


@dataclass(frozen=True)
class Forecast:
    passes: tuple[Plan, ...]  # The first is what the controller would do now. Empty if that one fails.
    cluster: Object  # After the last pass, as is `reader`.
    reader: Overlay
    error: UserError | None = None  # Why the pass after the last would fail.
    unknown: bool = False  # The error is that something could not be read or called, so the controller may fare better.

    @functools.cached_property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for plan in self.passes for step in plan.steps)

    @property
    def holds(self) -> tuple[Hold, ...]:
        """What still waits in the end. It is not among the steps, nor counted in `impact` or `machines`."""
        return self.passes[-1].holds if self.passes and not self.error else ()

    @property
    def existing(self) -> Mapping[Role, Object]:
        """The Cluster's objects before any step."""
        return self.passes[0].observed if self.passes else {}

    @property
    def impact(self) -> Impact:
        """The worst that happens to a control plane or worker that exists now, even one with no machines."""
        impacts = (impact_of(step) for step in self.steps if step.role.parent in self.existing)
        return max(impacts, default=Impact.IN_PLACE)

    @functools.cached_property
    def machines_by_parent(self) -> Mapping[Role, Machines]:
        return count(self.steps, self.existing)

    @property
    def machines(self) -> Machines:
        return sum(self.machines_by_parent.values(), Machines())


def forecast(
    cluster: Object,
    blueprint: Blueprint,
    reader: Reader,
    gates: Gates,
    confirm: Confirm = Confirm.ROTATIONS,
    known_no_ops: KnownNoOps | None = None,
) -> Asking[Forecast]:
    """Raises no UserError: it becomes the result's `error`. A Cluster that is paused or being deleted has no steps."""
    overlay, passes = Overlay(reader), list[Plan]()
    relay = _Relay(overlay)
    if idle := (yield from relay.ask(plan_without_class(cluster, gates))):
        return Forecast((Plan(idle.outcome),), cluster, overlay)
    known_no_ops = known_no_ops or {}
    writes: dict[tuple[Role, str], int] = {}
    try:
        while True:
            plan = yield from relay.ask(
                plan_cluster(cluster, blueprint, overlay, Options(gates, confirm, known_no_ops))
            )
            _check_progress(plan, writes)
            passes.append(plan)
            for step in plan.steps:
                cluster = overlay.take(step, cluster)
            if _is_last(passes):
                passes[-1] = yield from relay.ask(with_holds_confirmed(plan, confirm))
                return Forecast(tuple(passes), cluster, overlay)
            known_no_ops = _learnt(plan, overlay)
            if not plan.steps:
                overlay.play_providers(plan.observed.items())
    except UserError as error:
        unknown = relay.extension_failed or isinstance(error, Unreadable)
        return Forecast(tuple(passes), cluster, overlay, error, unknown)


def _learnt(plan: Plan, overlay: Overlay) -> KnownNoOps:
    """As the controller does, it takes whatever still differs after a write for no change."""
    known_no_ops = dict(plan.known_no_ops)
    for step in (step for step in plan.steps if isinstance(step, Update)):
        if stored := overlay.get(step.object["apiVersion"], *Ref.of(step.object)[1:]):
            known_no_ops[memory_key(step.role, step.object, stored)] = lasting_differences(step.object, stored)
    return known_no_ops


def _is_last(passes: list[Plan]) -> bool:
    plan = passes[-1]
    if plan.outcome == outcomes.SUCCEEDED:
        # The last pass must have observed every object that the Cluster ends up with.
        return not plan.steps or (plan.is_final and all(isinstance(step, Update) for step in plan.steps))
    # The providers have been played between two idle passes, so what still waits does so for a person.
    return len(passes) > 1 and not plan.steps and not passes[-2].steps


def _check_progress(plan: Plan, writes: dict[tuple[Role, str], int]) -> None:
    stage = repr(plan.upgrade_plans)
    for step in plan.steps:
        writes[step.role, stage] = writes.get((step.role, stage), 0) + 1
        if writes[step.role, stage] > MAX_WRITES_PER_OBJECT:
            raise UserError(f"{step.role} would never settle: {fields_of(step)} changes again after every write")


@dataclass
class _Relay:
    """Passes on the questions that have no side effect, except those about objects that no server has seen."""

    overlay: Overlay
    extension_failed: bool = False

    def ask(self, asking: Asking[T]) -> Asking[T]:
        try:
            question = next(asking)
            while True:
                try:
                    reply = yield from self._reply(question)
                except UserError as error:
                    self.extension_failed |= isinstance(question, CallExtension)
                    question = asking.throw(error)
                else:
                    question = asking.send(reply)
        except StopIteration as end:
            result: T = end.value
            return result

    def _reply(self, question: Question | Checkpoint) -> Asking[object]:
        if isinstance(question, CallHook):
            return HookAnswer()
        if isinstance(question, DryRun) and Ref.of(question.request) in self.overlay.simulated:
            return None
        return (yield question)
