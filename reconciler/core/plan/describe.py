"""Steps in words, for logs and Events. They name fields, never values."""

from collections.abc import Sequence

from api.objects import name_of
from api.text import first_few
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
        case Update() | PatchCluster():
            return f"Updated {subject} ({fields_of(step)})"
        case Delete():
            return f"Deleted {subject}"
        case Repair():
            return f"Repaired the managedFields of {subject}"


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
    return first_few([change.field for change in changes], _FIELDS_SHOWN)
