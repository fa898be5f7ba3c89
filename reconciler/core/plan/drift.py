"""Finds the fields of a generated object that someone else set or co-owns, from its managedFields."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from api import keys
from api.objects import FieldPath, Json, Object, annotations_of, dig, same
from reconciler.core.desired.variables import TOPOLOGY
from reconciler.core.identity import applied_entry
from reconciler.core.plan.changes import ABSENT
from reconciler.core.plan.ownership import item_index, other_entries
from reconciler.core.plan.repair import PLACEHOLDER
from reconciler.core.plan.scaling import REPLICAS
from reconciler.core.roles import LIST_FIELDS, Role

# A client that names no field manager gets its program's name, and released controllers are all called `manager`.
_CONTROLLER = re.compile(rf"manager|topologist|(capi|cluster-api)-.+|cap[a-z0-9]+-(controller-)?manager|{PLACEHOLDER}")
_BY_HAND = "kubectl"
_AUTOSCALER = "cluster-autoscaler"
_AUTOSCALED = (keys.AUTOSCALER_MIN, keys.AUTOSCALER_MAX, keys.REPLICAS_MANAGED_BY)
_LIFECYCLE = (("metadata", "ownerReferences"), ("metadata", "finalizers"))
_STRING_MAPS = ("f:labels", "f:annotations")


class Claim(NamedTuple):
    """One field that a manager other than the topology owns. An item of a list may count as one field."""

    path: FieldPath
    keys: tuple[str, ...]  # The same path as managedFields spell it, which finds a list's item in any other object.
    entry: Object  # Of managedFields.
    is_shared: bool  # The topology owns it too.

    @property
    def manager(self) -> str:
        return str(self.entry.get("manager") or "an unnamed manager")

    @property
    def time(self) -> str | None:
        """Returns when the manager last changed any field of this object. The API server keeps no time for each."""
        return self.entry.get("time")

    @property
    def author(self) -> str:
        return f"{self.manager} at {self.time or 'a time that was not recorded'}"

    def value_in(self, obj: Object) -> Json:
        return _follow(obj, self.keys)[1]


def is_controller(entry: Object) -> bool:
    """Returns whether an entry of managedFields has the name of a topology controller, Cluster API or a provider."""
    return bool(_CONTROLLER.fullmatch(entry.get("manager", "")))


def foreign_entries(obj: Object) -> list[Object]:
    """Returns the entries of managedFields that are neither the topology's, nor Cluster API's, nor a provider's.

    A provider is known by its name, or by the fact that it writes the object's status.
    """
    entries = [each for each in other_entries(obj, None) if not is_controller(each)]
    if not entries:
        return []
    reporters = {
        each.get("manager") for each in obj["metadata"]["managedFields"] if each.get("subresource") == "status"
    }
    return [each for each in entries if each.get("manager") not in reporters or _is_by_hand(each)]


def claims(obj: Object, entries: Sequence[Object]) -> Iterator[Claim]:
    """Yields the fields that these entries of the object's managedFields own."""
    ours = dig(applied_entry(obj), "fieldsV1") or {}
    everyone = [each["fieldsV1"] for each in other_entries(obj, None)] if entries else []
    for entry in entries:
        for at in _leaves(entry["fieldsV1"], ours):
            path, value = _follow(obj, at)
            # Whoever added a map owns the map itself, and goes on doing so once its own keys have gone.
            is_granular = isinstance(value, dict) and at[-1][0] == "f" and (at[-1] in _STRING_MAPS or not value)
            if is_granular or (at[-1][0] == "f" and any(dig(fields, *at) for fields in everyone)):
                continue
            if path[0] != "status":
                yield Claim(path, at, entry, dig(ours, *at) is not None)


def drift_of(cluster: Object, role: Role, obj: Object) -> list[Claim]:
    """Returns the fields that someone else owns, less those that a controller or an autoscaler should set."""

    def is_expected(claim: Claim) -> bool:
        if claim.path[:2] in _LIFECYCLE:
            return not _is_by_hand(claim.entry)
        if claim.path != REPLICAS or not role.is_worker or _has_replicas(cluster, role):
            return False
        return claim.manager == _AUTOSCALER or any(key in annotations_of(obj) for key in _AUTOSCALED)

    return [claim for claim in claims(obj, foreign_entries(obj)) if not is_expected(claim)]


def overwritten(stored: Object, desired: Object) -> Iterator[Claim]:
    """Yields the desired fields to which someone else has given another value."""
    for claim in claims(stored, foreign_entries(stored)):
        wanted = claim.value_in(desired)
        if not claim.is_shared and wanted is not ABSENT and not same(wanted, claim.value_in(stored)):
            yield claim


def removed(stored: Object, desired: Object, owned_before: Object) -> Iterator[FieldPath]:
    """Yields the desired fields that the topology once owned and that have gone. No manager is recorded for that."""
    for at in _leaves(owned_before, {}):
        path, wanted = _follow(desired, at)
        if wanted is not ABSENT and _follow(stored, at)[1] is ABSENT:
            yield path


def _is_by_hand(entry: Object) -> bool:
    return str(entry.get("manager", "")).startswith(_BY_HAND)


def _has_replicas(cluster: Object, role: Role) -> bool:
    workers = dig(cluster, *TOPOLOGY, "workers", LIST_FIELDS[role.kind]) or ()
    return any(each["name"] == role.name and "replicas" in each for each in workers)


def _leaves(fields: Object, ours: Object, at: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yields each field of a managedFields tree. A list's item is one field, unless `ours` has only a part of it."""
    for key, below in fields.items():
        if key == ".":
            continue
        is_whole_item = key[0] == "k" and "." in below and ours.get(key, below) == below
        if is_whole_item or not below:
            yield (*at, key)
        else:
            yield from _leaves(below, ours.get(key, {}), (*at, key))


def _follow(value: Json, at: tuple[str, ...]) -> tuple[FieldPath, Json]:
    """Returns the path and the value that these keys of managedFields lead to. A missing item is shown as `*`."""
    path: list[str | int] = []
    for key in at:
        if key[0] == "f":
            path.append(key[2:])
            value = dig(value, key[2:], default=ABSENT)
        else:
            index = item_index(value, key) if isinstance(value, list) else None
            path.append("*" if index is None else index)
            value = ABSENT if index is None else value[index]
    return tuple(path), value
