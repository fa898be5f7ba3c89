"""A Cluster's variable values: defaulted, then validated."""

import itertools
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from api import keys
from api.errors import InvalidObject
from api.objects import FieldPath, Json, Object, Ref, dig, drop, format_path, put
from reconciler.compat.budget import Budget, OverBudget
from reconciler.compat.schema import ABSENT, Violation
from reconciler.core.desired.definitions import Definition
from reconciler.core.roles import CLUSTER, CONTROL_PLANE, LIST_FIELDS, Role

TOPOLOGY = ("spec", "topology")
VARIABLES = (*TOPOLOGY, "variables")
_OVERRIDES = ("variables", "overrides")
_FAULTS_SHOWN = 5
_VALUE_UNITS = 20
_REMEDY = "use fewer or smaller values, or simpler schemas and rules"
_MAY_BE_STORED = "if your file does not have it, it is a default stored in the Cluster: remove it with kubectl edit"


def with_defaults(cluster: Object, definitions: Mapping[str, Definition], budget: Budget | None = None) -> Object:
    """Returns the Cluster with defaults in its variables and overrides: the same object if it had them all.

    Past the budget, values are left as they are, and `violations` with the same budget reports that.
    """
    budget = budget or Budget()
    values = dig(cluster, *VARIABLES) or []
    given = {variable["name"] for variable in values}
    absent = [
        {"name": name, "value": definition.default}
        for name, definition in definitions.items()
        if name not in given and definition.default is not None
    ]
    if absent:
        cluster = put(cluster, VARIABLES, [*values, *absent])
    return rewritten(cluster, lambda _, entries: [_default_value(each, definitions, budget) for each in entries])


def rewritten(cluster: Object, rewrite: Callable[[Role, Sequence[Object]], Sequence[Object]]) -> Object:
    """Returns the Cluster with each list of variables and overrides rewritten: the same object if none changes."""
    for role, path, entries in list(value_lists(cluster)):
        kept = list(rewrite(role, entries))
        if len(kept) != len(entries) or any(map(operator.is_not, kept, entries)):
            cluster = _with_list(cluster, path, kept)
    return cluster


def _with_list(parent: Object, path: FieldPath, entries: list[Object]) -> Object:
    head = tuple(map(str, itertools.takewhile(lambda step: isinstance(step, str), path)))
    if head == path:
        return put(parent, head, entries) if entries else drop(parent, head)
    workers, index = dig(parent, *head), int(path[len(head)])
    return put(parent, head, [*workers[:index], _with_list(workers[index], _OVERRIDES, entries), *workers[index + 1 :]])


def violations(
    cluster: Object,
    definitions: Mapping[str, Definition],
    old: Object | None = None,
    ignored: Collection[str] = (),
    budget: Budget | None = None,
) -> Iterator[Violation]:
    """Lists the faults in a defaulted Cluster's variables. Transition rules run only against an `old` one."""
    budget = budget or Budget()
    if budget.is_exceeded:
        cause = f"filling in the variables' defaults exceeds the budget of {budget.limit:,} units; {_REMEDY}"
        yield Violation(TOPOLOGY, "FieldValueForbidden", cause)
        return
    before = {role: values for role, _, values in value_lists(old)} if old else {}
    for role, path, values in value_lists(cluster):
        if role == CLUSTER:
            given = {variable["name"] for variable in values}
            for name in (name for name, definition in definitions.items() if definition.required and name not in given):
                yield Violation(path, "FieldValueRequired", f"variable {name} is required")
        old_values = {variable["name"]: variable.get("value") for variable in before.get(role, ())}
        for index, variable in enumerate(values):
            try:
                if variable["name"] in definitions or not _is_ignored(role, variable["name"], ignored):
                    yield from _check(variable, (*path, index), definitions, old_values, budget)
            except OverBudget as error:
                yield Violation(
                    (*path, index), "FieldValueForbidden", f"variable {variable['name']}: {error}; {_REMEDY}"
                )
                return


def check(
    cluster: Object, definitions: Mapping[str, Definition], ignored: Collection[str] = (), budget: Budget | None = None
) -> None:
    """Raises for the first violation, and mentions the next few."""
    if found := list(violations(cluster, definitions, ignored=ignored, budget=budget)):
        further = [f"{format_path(each.path)}: {each.message}" for each in found[1:_FAULTS_SHOWN]]
        if len(found) > _FAULTS_SHOWN:
            further.append(f"and {len(found) - _FAULTS_SHOWN} more")
        if dig(cluster, "spec", "infrastructureRef") and found[0].path[: len(VARIABLES) + 1][:-1] == VARIABLES:
            further.append(_MAY_BE_STORED)
        raise InvalidObject(Ref.of(cluster), found[0].path, "; ".join([found[0].message, *further]))


def value_lists(cluster: Object) -> Iterator[tuple[Role, FieldPath, Sequence[Object]]]:
    """Returns the Cluster's own variables and each list of overrides: whose it is, where it is, and its entries."""
    yield CLUSTER, VARIABLES, dig(cluster, *VARIABLES) or []
    path = (*TOPOLOGY, "controlPlane", *_OVERRIDES)
    yield CONTROL_PLANE, path, dig(cluster, *path) or []
    for kind, field in LIST_FIELDS.items():
        for index, worker in enumerate(dig(cluster, *TOPOLOGY, "workers", field) or []):
            where = (*TOPOLOGY, "workers", field, index, *_OVERRIDES)
            yield Role(kind, worker["name"]), where, dig(worker, *_OVERRIDES) or []


def _is_ignored(role: Role, name: str, ignored: Collection[str]) -> bool:
    return name in ignored or (role == CLUSTER and name == keys.CONTROLLER)


def _check(
    variable: Object,
    path: FieldPath,
    definitions: Mapping[str, Definition],
    old_values: Mapping[str, Json],
    budget: Budget,
) -> Iterator[Violation]:
    name, value = variable["name"], variable.get("value")
    budget.spend(_VALUE_UNITS)
    if name not in definitions:
        known = f"it defines {', '.join(definitions)}" if definitions else "it defines none"
        budget.spend(100 + len(known) // 4)
        yield Violation((*path, "name"), "FieldValueInvalid", f"variable {name} is not defined by the class; {known}")
        return
    schema = definitions[name].schema
    for fault in schema.validate(value, old_values.get(name, ABSENT), budget):
        yield replace(fault, path=(*path, "value", *fault.path), message=f"variable {name}: {fault.message}")


def _default_value(variable: Object, definitions: Mapping[str, Definition], budget: Budget) -> Object:
    if not (definition := definitions.get(variable["name"])):
        return variable
    given = variable.get("value")
    try:
        budget.spend(_VALUE_UNITS)
        value = definition.schema.default(definition.default if given is None else given, budget)
    except OverBudget:
        return variable
    return variable if value is given else {**variable, "value": value}
