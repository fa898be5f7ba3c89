"""One schema, ready to default and validate values."""

import sys

from api.objects import Json, Object
from reconciler.compat.budget import Budget, size_of
from reconciler.compat.schema import constraints
from reconciler.compat.schema.defaults import through_doubles, with_defaults
from reconciler.compat.schema.keywords import read_keywords
from reconciler.compat.schema.rules import Rules
from reconciler.compat.schema.structure import EMBEDDED
from reconciler.compat.schema.violation import ABSENT, INVALID, Violation


class Schema:
    """A variable's `openAPIV3Schema` or, with `crd`, that of a whole resource.

    Construction is cheap: a pattern or a rule is compiled when a value first reaches it, and then kept.
    """

    def __init__(self, definition: Object, *, crd: bool = False) -> None:
        self._root, self._mistyped = ({**definition, EMBEDDED: True}, []) if crd else read_keywords(definition)
        self._crd = crd
        self._rules = Rules(self._root, type_check=not crd)

    def default(self, value: Json, budget: Budget | None = None) -> Json:
        """Fills in defaults, returning `value` itself if it lacks none. None takes the top-level default, if any."""
        defaulted = with_defaults(self._root, value, prune_nulls=self._crd, budget=budget)
        if budget:
            budget.spend(2 * size_of(defaulted))
        return defaulted if self._crd else through_doubles(defaulted)

    def validate(self, value: Json, old: Json = ABSENT, budget: Budget | None = None) -> list[Violation]:
        """Validates a defaulted value. Rules run only once its shape is right, and see `old` as `oldSelf`.

        Raises OverBudget, if it is given a budget.
        """
        if self._mistyped:
            return [Violation((), INVALID, f"its schema is invalid: {self._mistyped[0]}")]
        budget = budget or Budget(sys.maxsize)
        faults = list(constraints.check(self._root, value, (), budget))
        if self._crd or not faults:
            faults += constraints.unknown_fields(self._root, value, (), budget)
        return faults or self._rules.check(value, old, budget)
