"""What `lint` finds, and the names of its rules."""

from collections.abc import Container
from dataclasses import dataclass

from api.errors import InvalidObject, UserError
from api.objects import FieldPath, Ref
from reconciler.core.validation.finding import Finding

MUTE_ANNOTATION = "topologist.dev/lint-ignore"
RULES = (
    # Those of admission.
    *("schema", "feature-gate", "metadata", "taint-key", "rollout-strategy", "health-check", "autoscaler-replicas"),
    *("cluster-name", "cluster-empty", "cidr", "version", "version-not-listed", "upgrade-concurrency", "worker-class"),
    *("variable-value", "variable-definition", "template-kind", "naming-template", "version-list", "template-syntax"),
    *("patch-name", "patch-source", "patch-selector", "patch-path", "patch-value", "patch-variable"),
    *("rule-cost", "work-budget", "schedule"),
    # Those that admission misses.
    *("unknown-field", "undefined-variable", "unused-variable", "unset-variable", "no-value", "null-value"),
    *("absent-list", "absent-path", "nested-list", "metadata-replaced", "endless-rotation", "crd-refuses"),
    *("render-fails", "missing-reference", "not-checked", "duplicate", "patch-not-reached"),
    *("policy-class", "empty-wave"),
)


@dataclass(frozen=True)
class Problem:
    rule: str
    ref: Ref
    path: FieldPath  # At v1beta2.
    message: str
    is_error: bool = False
    subject: str = ""  # Tells apart problems of one rule at one place, where the message differs with the Cluster.

    @property
    def key(self) -> object:
        """Returns what is equal for two reports of one fault."""
        return self.rule, self.ref, self.path, self.subject

    @classmethod
    def of_error(cls, error: UserError, fallback: Ref, known: Container[Ref]) -> "Problem":
        """Reports a failure at its field if that is in one of the `known` objects, and otherwise at `fallback`."""
        if isinstance(error, InvalidObject) and error.ref in known:
            return cls("render-fails", error.ref, error.path, error.cause, is_error=True)
        return cls("render-fails", fallback, (), str(error), is_error=True)

    @classmethod
    def of(cls, ref: Ref, finding: Finding) -> "Problem":
        # kubectl may be told to drop unknown fields, and files don't say which gates a controller runs with.
        is_error = finding.rule not in ("unknown-field", "feature-gate")
        return cls(finding.rule, ref, finding.path, finding.message, is_error, finding.message)
