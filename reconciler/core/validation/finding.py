"""What a rule reports."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from api.errors import InvalidObject
from api.objects import FieldPath
from reconciler.compat.schema import Violation
from reconciler.compat.schema.violation import INVALID


@dataclass(frozen=True)
class Finding:
    """One problem that a rule found. The message never quotes a variable's value."""

    rule: str  # Users mute a rule by this name, so it never changes.
    path: FieldPath
    message: str
    kind: str = INVALID  # Kubernetes' type of cause.
    # What a class's `messageExpression` says. It may hold a value, so only the one who sent that value may see it.
    detail: str = field(default="", repr=False)


def from_violations(rule: str, violations: Iterable[Violation]) -> Iterator[Finding]:
    return (Finding(rule, each.path, each.message, each.kind, each.detail) for each in violations)


def unparsable(error: InvalidObject) -> Finding:
    """Makes a Finding of what the models refuse: the CRDs' limits, empty or repeated names, and unknown operations."""
    return Finding("schema", error.path, error.cause)
