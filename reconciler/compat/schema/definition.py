"""Validates the schema of a ClusterClass variable, as Cluster API does before it accepts a class."""

from collections.abc import Iterator

from api.objects import FieldPath, Object
from reconciler.compat.budget import Budget, size_of
from reconciler.compat.schema import constraints, patterns
from reconciler.compat.schema.keywords import read_keywords
from reconciler.compat.schema.metadata import check_metadata
from reconciler.compat.schema.rules import Rules, check_rule_definitions
from reconciler.compat.schema.structure import INT_OR_STRING, PRESERVE, RULES, branches, lies_under, subschemas
from reconciler.compat.schema.violation import ABSENT, FORBIDDEN, INVALID, NOT_SUPPORTED, REQUIRED, Violation

_TYPES = ("array", "boolean", "integer", "number", "object", "string")
_NOT_IN_BRANCHES = ("type", "default", "description", "additionalProperties", INT_OR_STRING, PRESERVE, RULES)
_INTEGER_OR_STRING = [{"type": "integer"}, {"type": "string"}]


def check_definition(definition: Object, budget: Budget | None = None) -> list[Violation]:
    """Returns the violations in one `openAPIV3Schema`, with paths inside it. Raises OverBudget."""
    budget = budget or Budget()
    budget.spend(10 * size_of(definition))
    root, mistyped = read_keywords(definition)
    if mistyped:
        return mistyped
    nodes = list(_nodes(root, ()))
    metadata = [
        fault for path, node in nodes for fault in check_metadata(node.get("x-metadata") or {}, (*path, "x-metadata"))
    ]
    # Each stage relies on those before it: a default cannot be checked against a rule that does not compile.
    for stage in (_structure, check_rule_definitions, _samples):
        if faults := [fault for path, node in nodes for fault in stage(node, path, budget)]:
            return metadata + faults
    return metadata


def _nodes(node: Object, path: FieldPath) -> Iterator[tuple[FieldPath, Object]]:
    yield path, node
    for steps, schema in subschemas(node):
        yield from _nodes(schema, (*path, *steps))


def _structure(node: Object, path: FieldPath, budget: Budget) -> Iterator[Violation]:
    budget.spend(100 + 10 * len(path))
    kind = node.get("type")
    if not kind and not node.get(INT_OR_STRING) and not node.get(PRESERVE):
        yield Violation((*path, "type"), REQUIRED, f"is required unless {INT_OR_STRING} or {PRESERVE} is true")
    if kind and kind not in _TYPES:
        yield Violation((*path, "type"), NOT_SUPPORTED, f"must be one of {', '.join(_TYPES)}")
    if kind == "array" and "items" not in node:
        yield Violation((*path, "items"), REQUIRED, "is required for an array")
    if node.get(INT_OR_STRING) and node.get(PRESERVE):
        yield Violation((*path, PRESERVE), INVALID, f"must be false if {INT_OR_STRING} is true")
    if node.get("properties") and "additionalProperties" in node:
        yield Violation(path, FORBIDDEN, "additionalProperties and properties are mutually exclusive")
    yield from _pattern(node, path, budget)
    for steps, schema in branches(_without_int_or_string(node)):
        yield from _branch(schema, (*path, *steps), budget)


def _without_int_or_string(node: Object) -> Object:
    """Removes the one way that branches may name types: integer or string, in anyOf or in the first entry of allOf."""
    if node.get("anyOf") == _INTEGER_OR_STRING:
        node = {**node, "anyOf": []}
    if node.get("allOf") and node["allOf"][0].get("anyOf") == _INTEGER_OR_STRING:
        first, *rest = node["allOf"]
        node = {**node, "allOf": [{**first, "anyOf": []}, *rest]}
    return node


def _branch(node: Object, path: FieldPath, budget: Budget) -> Iterator[Violation]:
    budget.spend(100)
    refusal = "is not allowed inside allOf, anyOf, oneOf or not"
    for keyword in _NOT_IN_BRANCHES:
        if node.get(keyword) or (keyword in ("default", "additionalProperties") and node.get(keyword) is not None):
            yield Violation((*path, keyword), FORBIDDEN, refusal)
    if "metadata" in node.get("properties", {}):
        yield Violation((*path, "properties", "metadata"), FORBIDDEN, refusal)
    yield from _pattern(node, path, budget)
    yield from _samples(node, path, budget)
    for steps, schema in (*subschemas(node), *branches(node)):
        yield from _branch(schema, (*path, *steps), budget)


def _pattern(node: Object, path: FieldPath, budget: Budget) -> Iterator[Violation]:
    if node.get("pattern"):
        try:
            patterns.for_search(node["pattern"], "", budget)
        except ValueError as error:
            yield Violation((*path, "pattern"), INVALID, f"must be a regular expression in RE2 syntax: {error}")


def _samples(node: Object, path: FieldPath, budget: Budget) -> Iterator[Violation]:
    """Validates the values that a schema itself holds against it, as written and with no nested default filled in."""
    rules = Rules(node)
    # Cluster API accepts any default inside a map, so classes in use may have such a fault.
    if (default := node.get("default")) is not None and not lies_under("additionalProperties", path):
        place = (*path, "default")
        faults = [
            *constraints.unknown_fields(node, default, place, budget),
            *constraints.check(node, default, place, budget),
        ]
        # A default is also compared with itself, as in an update that leaves it alone.
        yield from faults or rules.check(default, default, budget, place)
    samples: list[tuple[FieldPath, object]] = [(("example",), node.get("example"))]
    samples += [(("enum", index), choice) for index, choice in enumerate(node.get("enum", ()))]
    for steps, sample in samples:
        if sample is not None:
            faults = list(constraints.check(node, sample, (*path, *steps), budget))
            yield from faults or (rules.check(sample, ABSENT, budget, (*path, *steps)) if node.get(RULES) else ())
