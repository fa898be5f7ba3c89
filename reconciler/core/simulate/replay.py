"""Runs the planner on one Cluster, reconcile after reconcile, until nothing is left to do. It writes nothing."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from api.errors import Unavailable, UserError
from api.objects import Object, Ref
from reconciler.compat.budget import LIMIT, Budget
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.gates import Gates
from reconciler.core.plan import outcomes
from reconciler.core.plan.changes import differences
from reconciler.core.plan.compare import Confirm, KnownNoOps, is_futile, memory_key, with_learnt
from reconciler.core.plan.describe import fields_of
from reconciler.core.plan.planner import Options, plan_cluster
from reconciler.core.plan.steps import Create, Plan, Update
from reconciler.core.questions import Asking, DryRun, ask
from reconciler.core.reader import Reader
from reconciler.core.roles import Role
from reconciler.core.simulate.overlay import Overlay

# An upgrade writes to each worker once for each version on its way. Anything else settles in two or three reconciles.
MAX_WRITES_PER_OBJECT = 6
# Each reconcile has the controller's own budget, so that the two fail alike. This bounds their sum.
MAX_WORK = 100 * LIMIT


@dataclass(frozen=True)
class Replay:
    plans: tuple[Plan, ...]  # The first is what the controller would do now. Empty if that one fails.
    cluster: Object  # After the last plan, as is `reader`.
    reader: Overlay
    error: UserError | None = None  # Why the reconcile after the last plan would fail.

    @property
    def existing(self) -> Mapping[Role, Object]:
        """Returns the Cluster's objects before any step."""
        return self.plans[0].observed if self.plans else {}

    @property
    def objects(self) -> Mapping[Role, Object]:
        """Returns the Cluster's objects after the last step."""
        last = self.plans[-1]  # It deletes nothing, or it would not be the last.
        written = (step for step in last.steps if isinstance(step, Create | Update))
        return {**last.observed, **{step.role: self.reader.written(Ref.of(step.object)) for step in written}}


def replay(
    cluster: Object, blueprint: Blueprint | UserError, reader: Reader, gates: Gates, known: KnownNoOps
) -> Asking[Replay]:
    """Plans until nothing is left, assuming that every rollout succeeds. An error becomes the result's `error`."""
    overlay, plans, writes = Overlay(reader), list[Plan](), Counter[tuple[Role, str]]()
    if isinstance(blueprint, UserError):
        return Replay((), cluster, overlay, blueprint)
    work = 0
    try:
        while True:
            budget, options = Budget(), Options(gates, Confirm.EVERYTHING, known)
            plan = yield from plan_cluster(cluster, blueprint, overlay, options, budget)
            if (work := work + budget.spent) > MAX_WORK:
                raise Unavailable(f"simulating its reconciles exceeds the budget of {MAX_WORK:,} units")
            _check_progress(plan, writes)
            known = plan.known_no_ops
            if futile := (yield from _try_creations(plan)):
                known = {**known, **futile}
                continue
            plans.append(plan)
            for step in plan.steps:
                cluster = overlay.take(step, cluster)
                if isinstance(step, Update):
                    known = with_learnt(known, step.role, step.object, overlay.written(Ref.of(step.object)))
            if _is_last(plans):
                return Replay(tuple(plans), cluster, overlay)
            if not plan.steps:
                overlay.finish_rollouts(plan.observed.items())
    except UserError as error:
        return Replay(tuple(plans), cluster, overlay, error)


def _try_creations(plan: Plan) -> Asking[KnownNoOps]:
    """Dry-runs each creation, and returns the differences behind any rotation that the executor would withdraw."""
    futile = {}
    for step in (step for step in plan.steps if isinstance(step, Create)):
        predecessor = plan.observed.get(step.role)
        stored = yield from ask(DryRun(step.object, predecessor))
        if stored and predecessor and is_futile(stored, predecessor):
            digests = (change.digest for change in differences(step.object, predecessor) if change.in_spec)
            futile[memory_key(step.role, step.object, predecessor)] = frozenset(digests)
    return futile


def _is_last(plans: list[Plan]) -> bool:
    plan = plans[-1]
    if plan.outcome == outcomes.SUCCEEDED:
        return not plan.steps or plan.is_final
    # The providers have been simulated between two idle plans, so what still waits does so for a person.
    return len(plans) > 1 and not plan.steps and not plans[-2].steps


def _check_progress(plan: Plan, writes: Counter[tuple[Role, str]]) -> None:
    stage = repr(plan.upgrade_plans)
    for step in plan.steps:
        writes[step.role, stage] += 1
        if writes[step.role, stage] > MAX_WRITES_PER_OBJECT:
            raise UserError(f"{step.role} would never settle: {fields_of(step)} changes again after every write")
