"""Finds the defaults that are stored in a Cluster and that its class has changed since."""

from collections.abc import Iterator, Mapping, Sequence

from api.objects import FieldPath, Json, Object, dig, same
from reconciler.compat.schema import Schema
from reconciler.compat.schema.structure import child, entries
from reconciler.core.desired.variables import TOPOLOGY, value_lists
from reconciler.core.plan.drift import is_controller
from reconciler.core.plan.ownership import fields_at, other_entries

_CLASS_REF = ("fieldsV1", *(f"f:{step}" for step in (*TOPOLOGY, "classRef")))


def schemas_of(cls: Object) -> dict[str, Object]:
    """Returns each variable's schema. Only the status has those of extensions, and only the spec is never behind."""
    found = {each["name"]: each["definitions"][0] for each in dig(cls, "status", "variables") or ()}
    found |= {each["name"]: each for each in dig(cls, "spec", "variables") or ()}
    return {name: dig(each, "schema", "openAPIV3Schema") or {} for name, each in found.items()}


def changed_defaults(cluster: Object, schemas: Mapping[str, Object]) -> list[FieldPath] | None:
    """Returns each such variable or property, or None if the Cluster has lost the record of who set its values.

    A stored default is a value that none of the Cluster's authors owns: a webhook or a controller filled it in.
    """
    everyone = other_entries(cluster, None)
    authors = [each for each in everyone if not is_controller(each) or _names_class(each)]
    found: list[FieldPath] = []
    for _, at, values in value_lists(cluster):
        owners = [each["fieldsV1"] for each in authors] if values else []
        node: Json = cluster
        for step in at if values else ():
            node = node[step]
            owners = _below(step, node, owners)
        for index, variable in enumerate(values):
            if any(not fields for fields in owners):
                break  # At v1beta1, the list may be owned as a whole.
            value, name = variable.get("value"), variable["name"]
            found += _changed(
                value, schemas.get(name), _below("value", value, _below(index, variable, owners)), (name,)
            )
    if found and not any(map(_names_class, authors)):
        return None
    return list(dict.fromkeys(found))


def _names_class(entry: Object) -> bool:
    """Returns whether the entry owns the reference to the class, as an operator that makes Clusters does."""
    return dig(entry, *_CLASS_REF) is not None or dig(entry, *_CLASS_REF[:-1], "f:class") is not None


def _below(step: str | int, value: Json, owners: Sequence[Object]) -> list[Object]:
    return [found for fields in owners if (found := fields_at(step, value, fields)) is not None]


def _changed(value: Json, schema: Object | None, owners: Sequence[Object], path: FieldPath) -> Iterator[FieldPath]:
    if schema is None:
        return
    if not owners and "default" in schema:
        if not same(value, Schema(schema).default(None)):
            yield path
    elif isinstance(value, dict):  # A list is owned as a whole, so nothing says which parts of it are defaults.
        for key, each in entries(value):
            # A key that the schema does not name is a part of the value, and so is not shown.
            step = key if key in schema.get("properties", ()) else "*"
            yield from _changed(each, child(schema, key), _below(key, each, owners), (*path, step))
