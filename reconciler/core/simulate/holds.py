"""What a plan holds, as a reader should see it."""

from dataclasses import replace

from reconciler.core.plan.compare import Comparer, Confirm
from reconciler.core.plan.steps import Create, Delete, Hold, Plan, Update
from reconciler.core.questions import Asking


def with_holds_confirmed(plan: Plan, confirm: Confirm) -> Asking[Plan]:
    """The planner asks nothing about an object that waits for an upgrade, so a mere default can look like a change."""
    holds = []
    for hold in plan.holds:
        step, current = hold.step, plan.observed.get(hold.step.role)
        is_version = isinstance(step, Update) and step.object is step.current
        if hold.by_upgrade and current and not is_version and not isinstance(step, Delete) and step.changes:
            real = yield from Comparer(plan.known_no_ops).changes(step.role, step.object, current, confirm)
            real = [change for change in real if any(map(change.overlaps, step.changes))]  # The others go ahead.
            if isinstance(step, Create):
                real = [change for change in real if change.in_spec and change.alters_value]
            holds += [replace(hold, step=replace(step, changes=tuple(real)))] if real else []
        else:
            holds.append(hold)
    return replace(plan, holds=tuple(holds))


def hold_cause(hold: Hold, plan: Plan) -> str:
    """A hook that blocks an upgrade is named only in the outcome."""
    hooks = [line for line in plan.outcome.message.split("\n  * ") if line.startswith("Following hooks")]
    return hooks[0] if hold.by_upgrade and hooks else hold.cause.replace(f"{hold.step.role.parent} ", "it ", 1)
