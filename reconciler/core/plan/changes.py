"""What an apply would change in a stored object, read off its managedFields."""

import hashlib
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from pydantic_core import to_json

from api import keys
from api.objects import FieldPath, Json, Object, dig, drop, format_path, overlap, put, same
from reconciler.compat.schema.defaults import with_defaults
from reconciler.compat.schema.structure import MAP_TYPE, child
from reconciler.core.identity import applied_entry
from reconciler.core.plan.impact.ruling import IN_PLACE, Ruling
from reconciler.core.plan.ownership import fields_at, owned_part


class _Absent(Enum):
    ABSENT = "absent"


ABSENT = _Absent.ABSENT
API_VERSION = ("apiVersion",)
_METADATA = ("labels", "annotations", "ownerReferences")
# Conversion webhooks rewrite this annotation on every read, and the other is never stored.
_IGNORED = {("metadata", "annotations", keys.CONVERSION_DATA), ("metadata", "annotations", keys.DRY_RUN)}


class Change(NamedTuple):
    """One field. A list counts as one field. If the two values are the same, only its owner changes."""

    path: tuple[str, ...]
    before: Json
    after: Json
    ruling: Ruling = IN_PLACE
    masked_path: FieldPath = ()  # Set if a key in `path` may come from a variable's value.

    @property
    def field(self) -> str:
        """Names the field, for a log, an Event or a condition."""
        return format_path(self.masked_path or self.path)

    @property
    def alters_value(self) -> bool:
        return not same(self.before, self.after)

    @property
    def in_spec(self) -> bool:
        return self.path[0] == "spec"

    def overlaps(self, other: "Change") -> bool:
        return overlap(self.path, other.path)

    @property
    def digest(self) -> bytes:
        sides = [[] if side is ABSENT else [side] for side in (self.before, self.after)]
        return hashlib.blake2b(to_json([self.path, sides]), digest_size=16).digest()


def differences(desired: Object, stored: Object) -> list[Change]:
    """Lists what an apply would change: nothing if we own exactly the desired fields, values and apiVersion.

    Anything else only *seems* to be a change: defaulting and webhooks can keep what is stored from what was asked for.
    """
    entry = applied_entry(stored)
    changes = []
    if entry and entry.get("apiVersion") == desired["apiVersion"]:
        fields = entry.get("fieldsV1") or {}
    else:  # Field names mean nothing at another version.
        fields = {}
        changes.append(Change(API_VERSION, entry.get("apiVersion") if entry else ABSENT, desired["apiVersion"]))
    owned, asked, found = fields.get("f:metadata", {}), desired["metadata"], stored["metadata"]
    for key in _METADATA:
        value = asked.get(key) or ABSENT
        _compare(("metadata", key), value, found.get(key, ABSENT), owned.get(f"f:{key}"), changes)
    _compare(("spec",), desired.get("spec", ABSENT), stored.get("spec", ABSENT), fields.get("f:spec"), changes)
    if entry and not fields:
        # Those that the old version named the same way go too. Only a dry run shows the others.
        dropped: list[Change] = []
        _compare(
            ("spec",),
            desired.get("spec", ABSENT),
            stored.get("spec", ABSENT),
            dig(entry, "fieldsV1", "f:spec"),
            dropped,
        )
        changes += [each for each in dropped if each.after is ABSENT and not any(map(each.overlaps, changes))]
    return [change for change in changes if change.path not in _IGNORED]


def moves_version(changes: Iterable[Change]) -> bool:
    """Returns whether we applied the object at another apiVersion before."""
    return any(change.path == API_VERSION and change.before is not ABSENT for change in changes)


def has_moved(before: Object, after: Object) -> bool:
    """Returns whether an apply has taken our entry in managedFields from one apiVersion to another.

    That apply converts the object to the old version and back, so it may store less than the same apply will next time.
    """
    old, new = (dig(applied_entry(each), "apiVersion") for each in (before, after))
    return bool(old and new and old != new)


def beyond_defaults(changes: list[Change], desired: Object, stored: Object, schema: Object) -> list[Change]:
    """Drops the changes that are only the defaults of `schema`, within a list or a map that we own as a whole."""
    fields = dig(applied_entry(stored), "fieldsV1", "f:spec")
    if fields is None or "spec" not in desired:
        return changes
    left = differences({**desired, "spec": _defaulted(desired["spec"], fields, schema)}, stored)
    return [change for change in changes if any(map(change.overlaps, left))]


def value_differences(before: Json, after: Json, path: tuple[str, ...] = ()) -> Iterator[Change]:
    """Returns the differences between two values, whoever owns them."""
    if same(before, after):
        return
    maps = [side for side in (before, after) if isinstance(side, dict)]
    if any(maps) and (len(maps) == 2 or ABSENT in (before, after)):
        old, new = (side if isinstance(side, dict) else {} for side in (before, after))
        for key in old | new:
            yield from value_differences(old.get(key, ABSENT), new.get(key, ABSENT), (*path, key))
    else:
        yield Change(path, before, after)


def with_value(obj: Object, path: tuple[str, ...], value: Json) -> Object:
    """Returns `obj` with that value at the path, or without the field if the value is ABSENT."""
    return drop(obj, path) if value is ABSENT else put(obj, path, value)


def _defaulted(asked: Json, fields: Object | None, schema: Object | None) -> Json:
    """Adds defaults within values that we own whole. Elsewhere a default has no owner, and so is no difference."""
    if fields is None or schema is None or asked is None:
        return asked
    # A map that we once applied empty looks the same as an atomic one, but we have yet to own what we ask of it now.
    if not fields and not (isinstance(asked, dict) and asked and schema.get(MAP_TYPE) != "atomic"):
        return with_defaults(schema, asked, prune_nulls=False)
    if isinstance(asked, dict):
        return {key: _defaulted(each, fields.get(f"f:{key}"), child(schema, key)) for key, each in asked.items()}
    if isinstance(asked, list):
        return [_defaulted(item, fields_at(0, item, fields), child(schema, 0)) for item in asked]
    return asked


def _compare(path: tuple[str, ...], asked: Json, stored: Json, fields: Object | None, changes: list[Change]) -> None:
    """Compares stored and desired values. `fields` is None if we own nothing, and childless if we own the whole."""
    if asked is None and fields is None:  # Only the server knows whether it takes a null here.
        changes.append(Change(path, stored, None))
    if asked is ABSENT or asked is None:
        if fields is not None and stored is not ABSENT and stored is not None:
            changes += value_differences(owned_part(stored, fields), ABSENT, path)
        return
    if isinstance(asked, dict) and (_by_field(fields) or (asked and (fields is None or not isinstance(stored, dict)))):
        found, owned, unmatched = stored if isinstance(stored, dict) else {}, fields or {}, len(fields or ())
        for key, value in asked.items():
            there, below = found.get(key, ABSENT), owned.get("f:" + key)
            unmatched -= below is not None
            if below is None or not isinstance(value, str) or value != there:  # Most fields are equal strings of ours.
                _compare((*path, key), value, there, below, changes)
        for key, below in owned.items() if unmatched else ():
            if key != "." and key[2:] not in asked:
                _compare((*path, key[2:]), ABSENT, found.get(key[2:], ABSENT), below, changes)
        return
    ours = owned_part(stored, fields) if fields else stored
    if not same(ours, asked):
        changes += value_differences(ours, asked, path)
    # The server records no owner for an empty list whose items have keys.
    elif fields is None and asked != []:
        changes.append(Change(path, stored, asked))


def _by_field(fields: Object | None) -> bool:
    return fields is not None and len(fields) > ("." in fields) and next(reversed(fields))[0] in "f."
