"""Tells a user that a refused variable is stored in the Cluster, not written in their file, and how to remove it."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import to_json

from api import keys
from api.objects import FieldPath, Json, Object, dig, same
from reconciler.compat.jsonpatch import format_pointer
from reconciler.core.desired.variables import VARIABLES
from reconciler.core.validation.clusters import CLASS_REF
from reconciler.core.validation.finding import Finding

_CONTROLLERS = ("topologist", keys.FIELD_MANAGER, "manager")  # The last is how Cluster API's own patches are recorded.
_STORED = "This is not a line of your file: it is stored in the Cluster, as a default that was filled in earlier"


def with_advice(findings: Sequence[Finding], cluster: Object, old: Object) -> list[Finding]:
    """Adds the way out to the findings about stored defaults. The first gets one command that removes them all."""
    stored = {each: path for each in findings if (path := _stored_at(each.path, cluster, old))}
    if not stored:
        return list(findings)
    first, command = next(iter(stored)), _command(list(stored.values()), cluster, old)

    def advised(finding: Finding) -> Finding:
        advice = f". {_STORED}. {command}" if finding is first else f". {_STORED}"
        return replace(finding, message=finding.message + advice, detail=finding.detail and finding.detail + advice)

    return [advised(each) if each in stored else each for each in findings]


def _stored_at(path: FieldPath, cluster: Object, old: Object) -> FieldPath | None:
    """Returns where `old` has the value at fault, if the update keeps it as it is and no user manages it."""
    entry_path, below = path[: len(VARIABLES) + 1], path[len(VARIABLES) + 1 :]
    if entry_path[:-1] != VARIABLES:
        return None
    entry = _value_at(cluster, entry_path)
    index = next((i for i, each in enumerate(dig(old, *VARIABLES) or []) if each["name"] == entry["name"]), None)
    if index is None:
        return None
    # The whole variable is a default, or else a property of an object that a user gave.
    for part in (), below if len(below) > 1 else ():
        before = _value_at(old, (*VARIABLES, index, *part))
        if before is not None and same(before, _value_at(entry, part)) and not _is_managed(cluster, entry, part):
            return (*VARIABLES, index, *part)
    return None


def _is_managed(cluster: Object, variable: Object, part: FieldPath) -> bool:
    """Returns whether a user's field manager has set this part of a variable, or a value that holds it."""
    item = f"k:{to_json({'name': variable['name']}).decode()}"
    for entry in dig(cluster, "metadata", "managedFields") or ():
        fields = dig(entry, "fieldsV1", *(f"f:{key}" for key in VARIABLES))
        for step in item, *(f"f:{key}" for key in part):
            fields = fields.get(step) if fields else fields
        if fields is not None and entry.get("manager") not in _CONTROLLERS:
            return True
    return False


def _command(paths: Sequence[FieldPath], cluster: Object, old: Object) -> str:
    operations: list[Object] = []
    for path in sorted(set(paths), key=lambda path: (-int(path[len(VARIABLES)]), -len(path), str(path))):
        name = (*path[: len(VARIABLES) + 1], "name")
        operations.append({"op": "test", "path": _pointer(name), "value": _value_at(old, name)})
        operations.append({"op": "remove", "path": _pointer(path)})
    lead = "Remove it with"
    if not same(dig(cluster, *CLASS_REF), dig(old, *CLASS_REF)):
        lead = "The present class would fill it in again, so remove it and change the class in one request"
        operations.append({"op": "replace", "path": _pointer(CLASS_REF), "value": _value_at(cluster, CLASS_REF)})
    meta, patch = cluster["metadata"], to_json(operations).decode().replace("'", r"\u0027")
    return f"{lead}: kubectl patch cluster {meta['name']} -n {meta['namespace']} --type=json -p '{patch}'"


def _value_at(value: Json, path: FieldPath) -> Json:
    for step in path:
        is_item = isinstance(step, int) and isinstance(value, list) and step < len(value)
        value = value[step] if is_item else dig(value, str(step))
    return value


def _pointer(path: FieldPath) -> str:
    return format_pointer(tuple(map(str, path)))
