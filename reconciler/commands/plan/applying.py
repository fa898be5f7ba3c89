"""What an object becomes when a file is applied over it."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from pydantic_core import from_json, to_json

from api import keys
from api.conversion import to_v1beta2
from api.errors import UserError
from api.objects import FieldPath, Json, Object, annotations_of, dig, drop, format_path, present, put, same, without
from reconciler.core import references
from reconciler.core.desired import variables
from reconciler.core.desired.definitions import Definition
from reconciler.core.identity import applied_entry
from reconciler.core.plan import ownership
from reconciler.core.plan.changes import ABSENT, value_differences
from reconciler.core.plan.provenance import value_at
from reconciler.core.roles import CLUSTER, Role


def authored(obj: Object) -> Object:
    """Returns the part that an author decides. A file exported from a server has more."""
    meta = obj["metadata"]
    metadata = present(
        **{key: meta.get(key) for key in ("name", "namespace", "labels")},
        annotations=meta.get("annotations"),
    )
    return drop({**without(obj, ("status",)), "metadata": metadata}, ("metadata", "annotations", keys.LAST_APPLIED))


def server_side_entry(stored: Object) -> Object | None:
    """Returns the managedFields entry of the main manager that applies the object server-side, if that is its way."""
    entries = ownership.other_entries(stored, applied_entry(stored))
    applies = (each for each in entries if each.get("operation") == "Apply" and "f:spec" in each["fieldsV1"])
    main = max(applies, key=lambda each: len(to_json(each["fieldsV1"])), default=None)
    if not main or keys.LAST_APPLIED not in annotations_of(stored) or main["manager"] == "kubectl":
        return main
    # Both ways have been used. kubectl's own server-side apply keeps the annotation up to date; others leave it behind.
    writers = (
        each
        for each in entries
        if each is not main
        and dig(each, "fieldsV1", "f:metadata", "f:annotations", f"f:{keys.LAST_APPLIED}") is not None
    )
    return None if any(each.get("time", "") >= main.get("time", "") for each in writers) else main


def is_client_side(stored: Object) -> bool:
    return keys.LAST_APPLIED in annotations_of(stored) and not server_side_entry(stored)


def last_applied(stored: Object) -> Object | None:
    """Returns the previous apply, from the fields of the main server-side manager or from kubectl's annotation."""
    entry = server_side_entry(stored)
    if not entry or entry.get("apiVersion") != stored["apiVersion"]:
        with suppress(ValueError, LookupError, TypeError, AttributeError, UserError):  # Anyone can edit an annotation.
            return authored(to_v1beta2(from_json(annotations_of(stored)[keys.LAST_APPLIED])))
    return ownership.owned_part(stored, entry["fieldsV1"]) if entry else None


def apply_stored(stored: Object, given: Object, defaulted: Collection[str] = ()) -> Object:
    """Applies `given` over an object from a server, in the way that it was applied before."""
    entry = server_side_entry(stored)
    if entry and entry.get("apiVersion") == stored["apiVersion"]:
        others = [each["fieldsV1"] for each in ownership.other_entries(stored, entry)]
        result: Object = ownership.merged(stored, apply_over({}, given, None), entry["fieldsV1"], others)
        return functools.reduce(drop, _nulls(authored(given), ()), result)
    if given["kind"] == "Cluster":
        return apply_cluster(stored, given, last_applied(stored), defaulted)
    return apply_over(stored, given, last_applied(stored))


def with_fresh_defaults(stored: Object, given: Object, definitions: Mapping[str, Definition]) -> Object:
    """Applies a Cluster client-side. That replaces each list that the file has, so its variables are defaulted anew."""
    was, result = _values(stored), variables.with_defaults(apply_over(stored, given, last_applied(stored)), definitions)
    return variables.rewritten(result, lambda role, entries: _in_stored_order(entries, was.get(role, {})))


def contested(stored: Object, given: Object) -> Iterator[tuple[str, str, bool]]:
    """Yields each field that a server-side apply contests, its other manager, and whether that is a conflict.

    If it is none, the file drops the field, and it stays.
    """
    entry = server_side_entry(stored)
    if not entry or entry.get("apiVersion") != stored["apiVersion"]:
        return
    others = [each for each in ownership.other_entries(stored, entry) if each.get("apiVersion") == stored["apiVersion"]]
    if not others:
        return
    own = set(ownership.owned_paths(stored, entry["fieldsV1"]))
    for other in others:
        for path in ownership.owned_paths(stored, other["fieldsV1"]):
            named, asked = _counterpart(path, stored, given)
            if path in own if asked is ABSENT else not same(asked, value_at(stored, path)):
                yield format_path(named), other["manager"], asked is not ABSENT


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
        return _in_stored_order(kept, was[role])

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


def _nulls(given: Json, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yields the fields that a file sets to null, which removes them whoever owns them."""
    for key, value in given.items() if isinstance(given, dict) else ():
        yield from [(*path, key)] if value is None else _nulls(value, (*path, key))


def _counterpart(path: FieldPath, stored: Json, given: Json) -> tuple[FieldPath, Json]:
    """Finds a stored field in `given`, where list items go by name. The returned path ends at a variable's value."""
    named: list[str | int] = []
    for step in path:
        stored = stored[step]
        name = dig(stored, "name", default=dig(stored, "class")) if isinstance(step, int) else None
        if isinstance(step, int) and isinstance(given, list):
            given = next(
                (
                    each
                    for each in given
                    if same(each, stored) or (name and name == dig(each, "name", default=dig(each, "class")))
                ),
                ABSENT,
            )
        else:
            given = value_at(given, (step,))
        named += [] if "value" in named else [name or step]
    return tuple(named), given


def _in_stored_order(entries: Sequence[Object], stored: Mapping[str, Object]) -> Sequence[Object]:
    return list(stored.values()) if same({each["name"]: each for each in entries}, stored) else entries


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
