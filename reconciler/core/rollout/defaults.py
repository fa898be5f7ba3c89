"""Removes the defaults that one revision wrote into a Cluster, when the next has no place for them.

Left there, a default inside an object would fail the next revision's validation, and a whole variable would keep a bad
default from the later revision that corrects it.
"""

from collections.abc import Sequence

from api.objects import Json, Object, same
from reconciler.compat.schema import Schema
from reconciler.compat.schema.structure import child
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.variables import rewritten
from reconciler.core.roles import Role


def without_stale_defaults(cluster: Object, left: Blueprint, entered: Blueprint) -> Object:
    old, new = _schemas(left), _schemas(entered)

    def cleaned(_: Role, given: Sequence[Object]) -> Sequence[Object]:
        kept = [
            {**each, "value": _pruned(each.get("value"), old[name], new[name])} if name in old and name in new else each
            for each in given
            if (name := each["name"]) in new or not _is_default(each.get("value"), old.get(name))
        ]
        return given if same(kept, given) else kept

    return rewritten(cluster, cleaned)


def _schemas(blueprint: Blueprint) -> dict[str, Object]:
    return {each["name"]: each["definitions"][0]["schema"]["openAPIV3Schema"] for each in blueprint.variables}


def _is_default(value: Json, schema: Object | None) -> bool:
    return schema is not None and "default" in schema and same(value, Schema(schema).default(None))


def _pruned(value: Json, old: Object | None, new: Object | None) -> Json:
    if old is None or new is None:
        return value
    if isinstance(value, list):
        return [_pruned(item, child(old, 0), child(new, 0)) for item in value]
    if isinstance(value, dict):
        return {
            key: _pruned(part, child(old, key), child(new, key))
            for key, part in value.items()
            if child(new, key) is not None or not _is_default(part, child(old, key))
        }
    return value
