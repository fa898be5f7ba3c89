"""Which sources carry a variable's value, and which keys of a field's path may therefore be one."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from api.objects import FieldPath, Json, Object, dig
from reconciler.compat.schema.structure import entries
from reconciler.core.desired import variables
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.draft import Draft, Source
from reconciler.core.plan.changes import ABSENT
from reconciler.core.plan.provenance import value_at
from reconciler.core.plan.redact import MASK, redact

_MOST_EXAMINED = 200  # Of the keys that a refusal names. Any more are masked, whatever their source.


def is_private(source: Source, shown: Collection[str] = ()) -> bool:
    """Returns whether it may carry a built-in annotation, or the value of a variable other than those `shown`."""
    return bool(source.extension) or _reads_values(source.reads, shown)


def masked_path(
    path: FieldPath, draft: Draft, blueprint: Blueprint, cluster: Object, shown: Collection[str] = ()
) -> FieldPath:
    """Masks the keys that a patch may have made from a variable. The class's own words stay.

    Every patch for the object's kind counts, so a key stays masked while a disabled patch's field is removed.
    """
    kinds = draft.object["kind"], f"{draft.object['kind']}Template"
    for selector, operations in (each for patch in blueprint.patches for each in patch.definitions):
        for operation in operations if selector.kind in kinds else ():
            at = operation.path if draft.role.is_copy else operation.path[2:]
            if _is_below(path, at) and _reads_values(operation.value.reads, shown):
                path = _masked_from(len(at), path, [blueprint], str(value_at(blueprint.object, operation.value.at)))
    # Nothing says what an extension's keys are made from, or those of a patch that has left the class.
    if path[0] == "spec" and (
        value_at(draft.object, path) is ABSENT or any(each.source.extension for each in draft.writes)
    ):
        listed = (each for *_, items in variables.value_lists(cluster) for each in items)
        values = [each.get("value") for each in listed if each["name"] not in shown]
        own_keys = {each[-1] for each in _paths(values)} - set(_property_names(list(blueprint.variables)))
        path = (
            *path[:2],
            *(step if isinstance(step, int) else redact(step, values, list(own_keys)) for step in path[2:]),
        )
    return path


def masked_refusal(message: str, draft: Draft, stored: Object | None, blueprint: Blueprint, cluster: Object) -> str:
    """Masks the same keys in what the API server says about an object, since it names the field that it refuses."""
    paths = chain(_paths(draft.object), _paths(dig(stored, "spec"), ("spec",)))
    named = (path for path in paths if path[-1] and str(path[-1]) in message)
    private = {
        str(path[-1])
        for count, path in enumerate(named)
        if count >= _MOST_EXAMINED or masked_path(path, draft, blueprint, cluster)[-1] != path[-1]
    }
    for key in sorted(private, key=len, reverse=True):
        message = re.sub(rf"(?<![\w-]){re.escape(key)}(?![\w-])", MASK, message)
    return message


def masked_cluster_path(path: FieldPath, blueprints: Iterable[Blueprint], shown: Collection[str] = ()) -> FieldPath:
    """Masks the keys within a variable's value, unless its schema names them. Lists of variables go by name."""
    depth = variable_depth(path)
    return _masked_from(depth, path, blueprints, "") if depth and path[depth - 1] not in shown else path


def variable_depth(path: FieldPath) -> int:
    """Returns how many steps of a Cluster's path, whose lists go by name, lead to a variable's value. 0 if none do."""
    if path[:3] == variables.VARIABLES:
        return 4 if path[3:] else 0
    at = next((at for at in range(3, len(path) - 2) if path[at : at + 2] == ("variables", "overrides")), None)
    return at + 3 if at and path[:2] == variables.TOPOLOGY else 0


def _masked_from(depth: int, path: FieldPath, blueprints: Iterable[Blueprint], template: str) -> FieldPath:
    known = set(_property_names([variable for each in blueprints for variable in each.variables]))

    def is_public(step: str | int) -> bool:
        return isinstance(step, int) or step in known or bool(re.search(_as_key(step), template))

    return (*path[:depth], *(step if is_public(step) else MASK for step in path[depth:]))


def _as_key(word: str) -> str:
    return rf"""(?:^|[\s{{}},])["']?{re.escape(word)}["']?\s*:"""


def _is_below(path: FieldPath, at: tuple[str, ...]) -> bool:
    """Returns whether a patch at `at` can reach the path. An item may have moved within its list since."""
    return len(path) > len(at) and all(
        isinstance(one, int) or one == other for one, other in zip(path, at, strict=False)
    )


def _property_names(node: Json) -> Iterator[str]:
    if isinstance(properties := dig(node, "properties"), dict):
        yield from properties
    for _, each in entries(node):
        yield from _property_names(each)


def _paths(value: Json, at: FieldPath = ()) -> Iterator[FieldPath]:
    """Yields the path of each key of a map."""
    for step, each in entries(value):
        if isinstance(step, str):
            yield (*at, step)
        yield from _paths(each, (*at, step))


def _reads_values(reads: Iterable[tuple[str, ...]], shown: Collection[str]) -> bool:
    def is_plain_builtin(path: tuple[str, ...]) -> bool:
        return path[:1] == ("builtin",) and len(path) > 2 and (path[2] != "metadata" or path[3:4] == ("labels",))

    return not all(is_plain_builtin(path) or (path and path[0] in shown) for path in reads)
