"""Decides whether an object has changed: from the cache if it can, by a dry run if a wrong guess is costly."""

import hashlib
from collections.abc import Mapping
from enum import IntEnum
from typing import TypeAlias

from pydantic_core import to_json

from api import keys
from api.objects import Json, Object, dig, present, put, same
from reconciler.core.crd_index import CrdIndex
from reconciler.core.plan.changes import (
    ABSENT,
    API_VERSION,
    Change,
    beyond_defaults,
    differences,
    has_moved,
    moves_version,
    value_differences,
)
from reconciler.core.plan.impact.rules import Rules, worst
from reconciler.core.questions import Asking, DryRun, ask
from reconciler.core.roles import Role

# By `memory_key`, the digests of differences that the server has shown to be known no-ops.
KnownNoOps: TypeAlias = Mapping[str, frozenset[bytes]]


class Confirm(IntEnum):
    """Which apparent changes a dry run must confirm."""

    NOTHING = 0
    ROTATIONS = 1
    REPLACEMENTS = 2
    EVERYTHING = 3


def update_request(desired: Object, current: Object) -> Object:
    """Builds an update's apply request. It has the uid, so it cannot revive an object that was deleted meanwhile."""
    uid = current["metadata"].get("uid")
    return put(desired, ("metadata", "uid"), uid) if uid else desired


def memory_key(role: Role, desired: Object, stored: Object) -> str:
    """Returns the key for known no-ops. Templates with the same requested and stored specs share one."""
    if not role.is_copy:
        return str(stored["metadata"].get("uid"))
    pair = to_json([desired["apiVersion"], desired["kind"], desired.get("spec"), stored.get("spec")])
    return hashlib.blake2b(pair, digest_size=16).hexdigest()


def with_learnt(known: KnownNoOps, role: Role, request: Object, stored: Object) -> KnownNoOps:
    """Records what still differs after the server has stored a request as a known no-op: it will always differ."""
    if not (lasting := frozenset(change.digest for change in differences(request, stored))):
        return known
    key = memory_key(role, request, stored)
    return {**known, key: lasting | known.get(key, frozenset()) if role.is_copy else lasting}


def is_futile(successor: Object, predecessor: Object | None) -> bool:
    """Returns whether a new template equals the one it replaces, as when a webhook acts on creation alone."""
    return predecessor is not None and same(successor.get("spec"), predecessor.get("spec"))


class Comparer:
    def __init__(self, known_no_ops: KnownNoOps, crd_index: CrdIndex, rules: Rules) -> None:
        self._known, self._crd_index, self.rules = known_no_ops, crd_index, rules
        self.known_no_ops: dict[str, frozenset[bytes]] = {}  # Only for the objects compared, so that it cannot grow.
        self._rotations: dict[bytes, list[Change]] = {}  # Those that the server has confirmed, and stores as asked.

    def changes(self, role: Role, desired: Object, current: Object, confirm: Confirm) -> Asking[list[Change]]:
        """Returns what applying `desired` would change. The server confirms any new value in a template's spec."""
        apparent = differences(desired, current)
        if not apparent:
            return []
        key = memory_key(role, desired, current)
        known = self.known_no_ops.setdefault(key, self._known.get(key, frozenset()))
        changes = self.rules.ruled(role, self.suspected(key, desired, current, apparent), confirmed=False)
        is_stored = "resourceVersion" in current["metadata"]  # Not so for an object that a simulation has written.
        if not changes or not is_stored or confirm < _needs(role, changes):
            return changes
        # Workers of one class often have equal templates, and one dry run then confirms the rotation of them all. If a
        # webhook treats one of them differently, the executor sees that in its new template and withdraws the rotation.
        twin = to_json([key, current["metadata"].get("managedFields")]) if confirm is Confirm.ROTATIONS else b""
        if altered := self._rotations.get(twin):
            return self._rotation(role, changes, altered)
        applied = yield from ask(DryRun(_dry_run_request(desired, current), current))
        if applied is None:
            return changes
        if role.is_copy and (altered := (yield from _spec_changes(desired, current, applied))):
            if twin and same(applied.get("spec"), desired.get("spec")):
                self._rotations[twin] = altered
            return self._rotation(role, changes, altered)
        left, moved = differences(desired, applied), has_moved(current, applied)
        lasting = {change.path for change in left}

        def is_real(change: Change) -> bool:
            if change.path not in lasting:
                return True
            before, after = (dig(each, *change.path, default=ABSENT) for each in (current, applied))
            return not (role.is_copy and change.in_spec) and not same(before, after)

        learnt = frozenset(change.digest for change in apparent if not moved and not is_real(change))
        self.known_no_ops[key] = known | learnt if role.is_copy else learnt  # Templates may share a key.
        real = list(filter(is_real, changes))
        if role.is_copy:  # The server found the spec the same, so all that is left to change there is who owns a field.
            real = [change._replace(after=change.before) if change.in_spec else change for change in real]
        else:
            real = [_as_stored(change, current, applied) for change in real]
            if moves_version(real):  # The old version's field names don't say what else the apply takes away.
                lost = value_differences(current.get("spec", ABSENT), applied.get("spec", ABSENT), ("spec",))
                real += [each for each in lost if not any(each.overlaps(known) for known in real if known.alters_value)]
        withheld = self._beyond_defaults(left, desired, applied) if moved else []
        return self.rules.ruled(role, real, confirmed=True, withheld=withheld)

    def _rotation(self, role: Role, changes: list[Change], altered: list[Change]) -> list[Change]:
        return self.rules.ruled(role, [*(each for each in changes if not each.in_spec), *altered], confirmed=True)

    def _beyond_defaults(self, changes: list[Change], desired: Object, stored: Object) -> list[Change]:
        schema = changes and self._crd_index.spec_defaults(desired["apiVersion"], desired["kind"])
        return beyond_defaults(changes, desired, stored, schema) if schema else changes

    def suspected(self, key: str, desired: Object, current: Object, apparent: list[Change]) -> list[Change]:
        """Returns the apparent changes that are neither known no-ops, under that `memory_key`, nor a CRD's defaults."""
        changes = [change for change in apparent if change.digest not in self.known_no_ops[key]]
        return self._beyond_defaults(changes, desired, current)


def _as_stored(change: Change, current: Object, applied: Object) -> Change:
    """Corrects a change by the server's answer: a field that we drop may have another owner, or a default."""
    before, after = (dig(each, *change.path, default=ABSENT) for each in (current, applied))
    if change.path == API_VERSION:
        return change
    if same(before, after):
        return change._replace(after=change.before)
    return change._replace(after=after) if change.after is ABSENT and not isinstance(after, list | dict) else change


def _needs(role: Role, changes: list[Change]) -> Confirm:
    """Returns the lowest level that dry-runs these changes."""
    if role.is_copy and any(change.in_spec or change.path == API_VERSION for change in changes):
        return Confirm.ROTATIONS
    return Confirm.REPLACEMENTS if worst(changes) else Confirm.EVERYTHING


def _spec_changes(desired: Object, current: Object, applied: Object) -> Asking[list[Change]]:
    def against(stored: Object) -> list[Change]:
        return list(value_differences(stored.get("spec", ABSENT), applied.get("spec", ABSENT), ("spec",)))

    def is_asked_for(change: Change) -> bool:
        return same(change.after, dig(desired, *change.path, default=ABSENT))

    if not (changes := against(current)):
        return []
    # The stored template goes through the server too, so that a provider's new defaults don't look like a change.
    by_spec = any(map(is_asked_for, changes))
    baseline = yield from ask(DryRun(_dry_run_request(current, current), current, by_spec))
    changes = against(baseline or current)
    if changes and not any(map(is_asked_for, changes)):
        # Every new value is the server's own. One that differs from call to call, such as a timestamp, is noise.
        again = (yield from ask(DryRun(_dry_run_request(desired, current), current, again=True))) or applied
        return [each for each in changes if _is_signal(each.before, each.after, dig(again, *each.path, default=ABSENT))]
    return changes


def _is_signal(before: Json, first: Json, second: Json) -> bool:
    """Returns whether `before` differs from two answers to one request in a place where those agree."""
    if same(first, second):
        return not same(before, first)
    sides = (before, first, second)
    if all(isinstance(side, dict) for side in sides):
        return any(_is_signal(*(side.get(key, ABSENT) for side in sides)) for key in before | first | second)
    if all(isinstance(side, list) for side in sides):
        return len(set(map(len, sides))) > 1 or any(map(_is_signal, *sides))
    return False


def _dry_run_request(obj: Object, current: Object) -> Object:
    """Builds a dry-run request, with the annotation that tells providers' webhooks to skip immutability checks."""
    meta = obj["metadata"]
    metadata = present(
        **{key: meta.get(key) for key in ("name", "namespace", "labels", "ownerReferences")},
        annotations={**(meta.get("annotations") or {}), keys.DRY_RUN: ""},
    )
    body: Object = {key: obj[key] for key in ("apiVersion", "kind", "spec") if key in obj}
    return update_request({**body, "metadata": metadata}, current)
