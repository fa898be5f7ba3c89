"""What an object becomes when a file is applied over it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from pydantic_core import from_json, to_json

from api import keys
from api.conversion import to_v1beta2
from api.errors import UserError
from api.objects import Json, Object, annotations_of, dig, drop, format_path, present, put, same, without
from reconciler.core import references
from reconciler.core.desired import variables
from reconciler.core.plan.changes import ABSENT, owned_part, value_differences
from reconciler.core.roles import CLUSTER, Role


def authored(obj: Object) -> Object:
    """Returns the part that an author decides. A file exported from a server has more."""
    meta = obj["metadata"]
    metadata = present(
        **{key: meta.get(key) for key in ("name", "namespace", "labels")},
        annotations=meta.get("annotations"),
    )
    return drop({**without(obj, ("status",)), "metadata": metadata}, ("metadata", "annotations", keys.LAST_APPLIED))


def last_applied(stored: Object) -> Object | None:
    """Returns the previous apply, from kubectl's annotation or the fields of the main server-side manager."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, UserError):  # Anyone can edit an annotation.
        return authored(to_v1beta2(from_json(annotations_of(stored)[keys.LAST_APPLIED])))
    owned = [
        entry.get("fieldsV1") or {}
        for entry in stored["metadata"].get("managedFields") or ()
        if entry.get("operation") == "Apply" and entry.get("manager") != keys.FIELD_MANAGER
    ]
    fields = max((each for each in owned if "f:spec" in each), key=lambda each: len(to_json(each)), default=None)
    return owned_part(stored, fields) if fields else None


def apply_over(stored: Object, given: Object, previous: Object | None) -> Object:
    """Applies `given`: it wins, what only `previous` had is removed, and the rest stays. Lists are replaced whole."""
    result: Object = _three_way(stored, authored(given), previous or {})
    return result


def apply_cluster(stored: Object, given: Object, previous: Object | None, defaulted: Collection[str]) -> Object:
    """Applies like `apply_over`, but keeps the references and the stored defaults of the variables in `defaulted`."""
    result = apply_over(stored, given, previous)
    for path in references.CLUSTER_PATHS.values():
        if reference := dig(stored, *path):
            result = put(result, path, reference)
    if not isinstance(dig(result, *variables.TOPOLOGY), dict):
        return result
    was, said = _values(stored), _values(previous or {})

    def with_stored(role: Role, entries: Sequence[Object]) -> Sequence[Object]:
        kept = [_with_stored_defaults(each, was.get(role, {}), said.get(role, {})) for each in entries]
        if role != CLUSTER:
            return kept
        named = {each["name"] for each in entries} | said[role].keys()
        kept += [each for name, each in was[role].items() if name in defaulted and name not in named]
        return (
            list(was[role].values()) if same({each["name"]: each for each in kept}, was[role]) else kept
        )  # Any order.

    return variables.rewritten(result, with_stored)


def left_in_place(stored: Object, given: Object) -> list[str]:
    """Returns the fields that an author may have meant to remove by leaving them out."""
    is_cluster = given["kind"] == "Cluster"
    at = variables.TOPOLOGY if is_cluster else ("spec",)
    changes = value_differences(dig(stored, *at) or {}, dig(given, *at) or {}, at)
    paths = (change.path for change in changes if change.after is ABSENT)
    return [format_path(path) for path in paths if not is_cluster or path != variables.VARIABLES]


def _three_way(stored: Json, given: Json, previous: Json) -> Json:
    if not isinstance(given, dict):
        return given
    stored, previous = (side if isinstance(side, dict) else {} for side in (stored, previous))
    result: Object = {}
    for key, value in (stored | given).items():
        if key in given:
            result |= {} if value is None else {key: _three_way(stored.get(key), value, previous.get(key))}
        elif key not in previous:
            result[key] = value
        elif isinstance(value, dict) and (rest := _three_way(value, {}, previous[key])):
            result[key] = rest
    return result


def _values(cluster: Object) -> dict[Role, dict[str, Object]]:
    return {role: {each["name"]: each for each in entries} for role, _, entries in variables.value_lists(cluster)}


def _with_stored_defaults(entry: Object, stored: Mapping[str, Object], previous: Mapping[str, Object]) -> Object:
    """Keeps the stored defaults within a value that the file leaves unchanged."""
    name = entry["name"]
    is_unedited = same(previous.get(name, entry), entry)
    return stored[name] if name in stored and is_unedited and _contains(stored[name], entry) else entry


def _contains(whole: Json, part: Json) -> bool:
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and _contains(whole[key], each) for key, each in part.items())
    if isinstance(whole, list) and isinstance(part, list):
        return len(whole) == len(part) and all(map(_contains, whole, part))
    return same(whole, part)
