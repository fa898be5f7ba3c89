"""Finds the rules of a variable that Cluster API refuses because they could cost too much."""

from collections.abc import Iterator

from api.objects import FieldPath, Object
from reconciler.compat.schema.cel.estimate import estimate
from reconciler.compat.schema.cel.extents import REQUEST_BYTES, extent_of, shortest
from reconciler.compat.schema.keywords import read_keywords
from reconciler.compat.schema.structure import RULES, subschemas
from reconciler.compat.schema.violation import FORBIDDEN, Violation

RULE_LIMIT = 10_000_000
VARIABLE_LIMIT = 100_000_000
_BOUNDS: dict[str | int, str] = {"items": "maxItems", "additionalProperties": "maxProperties"}
_REMEDY = "simplify it, or add maxItems, maxProperties and maxLength to the lists, maps and strings that it reads"


def check_costs(definition: Object) -> Iterator[Violation]:
    """Checks an `openAPIV3Schema` in which `check_definition` found no fault."""
    costs = list(_costs(read_keywords(definition)[0], (), 1))
    for path, cost in costs:
        if cost > RULE_LIMIT:
            yield Violation(path, FORBIDDEN, f"estimated {path[-1]} cost {_excess(cost, RULE_LIMIT)}; {_REMEDY}")
    if (total := sum(cost for _, cost in costs if cost <= RULE_LIMIT)) > VARIABLE_LIMIT:
        yield Violation((), FORBIDDEN, f"estimated cost of all its rules {_excess(total, VARIABLE_LIMIT)}; {_REMEDY}")


def _excess(cost: int, limit: int) -> str:
    return f"exceeds budget by a factor of {'more than 100' if cost > 100 * limit else f'{cost / limit:.3g}'}"


def _costs(node: Object, path: FieldPath, count: int | None) -> Iterator[tuple[FieldPath, int]]:
    """Yields each expression's cost. `count` is how many values the node can have, if its parents bound that."""
    if rules := node.get(RULES):
        extent = extent_of(node)
        times = REQUEST_BYTES // (shortest(node) + 1) if count is None else count
        for index, rule in enumerate(rules):
            yield (*path, RULES, index, "rule"), times * estimate(rule["rule"], extent)
            if message := rule.get("messageExpression"):
                yield (*path, RULES, index, "messageExpression"), estimate(message, extent)
    for steps, schema in subschemas(node):
        most = node.get(_BOUNDS[steps[0]]) if steps[0] in _BOUNDS else 1
        yield from _costs(schema, (*path, *steps), None if count is None or most is None else count * most)
