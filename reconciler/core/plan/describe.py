"""Steps in words, for logs and Events. They name fields, never values."""

from collections.abc import Sequence

from api.objects import name_of
from reconciler.core.plan.changes import value_differences
from reconciler.core.plan.steps import Create, Delete, PatchCluster, Repair, Step, Update

_FIELDS_SHOWN = 3


def describe(step: Step) -> str:
    subject = f"{step.object['kind']} {name_of(step.object)}"
    match step:
        case Create(predecessor=""):
            return f"Created {subject}"
        case Create():
            return f"Created {subject} to replace {step.predecessor}, as {fields_of(step)} changed"
        case Update():
            return f"Updated {subject} ({fields_of(step)})"
        case Delete():
            return f"Deleted {subject}"
        case Repair():
            return f"Repaired the managedFields of {subject}"
        case PatchCluster():
            return f"Updated {subject} ({fields_of(step)})"


def event_for(steps: Sequence[Step]) -> tuple[str, str]:
    """Returns the reason and message of a reconcile's one Event. Rotations come first, to survive truncation."""
    kinds = {type(step) for step in steps}
    reason = "TopologyCreate" if Create in kinds else "TopologyDelete" if Delete in kinds else "TopologyUpdate"
    ordered = sorted(steps, key=lambda step: not (isinstance(step, Create) and step.predecessor))
    return reason, "; ".join(map(describe, ordered))


def fields_of(step: Step) -> str:
    match step:
        case Create(predecessor=""):
            return "missing"
        case Delete():
            return "not wanted"
        case Repair():
            return "metadata.managedFields"
        case PatchCluster():
            changes = tuple(value_differences(step.current, step.object))
        case _:
            changes = step.changes
    paths = [change.field for change in changes]
    return ", ".join(paths[:_FIELDS_SHOWN]) + (
        f" and {len(paths) - _FIELDS_SHOWN} more" if paths[_FIELDS_SHOWN:] else ""
    )
