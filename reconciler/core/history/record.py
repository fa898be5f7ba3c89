"""A Cluster's record: adding a change exactly once, bounding the size, and telling when a change has finished."""

from collections.abc import Collection, Mapping, Sequence

from pydantic_core import to_json

from api import keys, rollout
from api.base import parse
from api.history import MOST_ENTRIES, UNFINISHED, ClusterHistory, ClusterHistorySpec, Entry, Part
from api.objects import Object, dig, is_deleting, labels_of, name_of, without
from reconciler.core.history.causes import distinct
from reconciler.core.identity import owners
from reconciler.core.roles import CONTROL_PLANE, Role
from reconciler.core.rollout import health

MOST_BYTES = 32 * 1024


def is_of(stored: Object, cluster: Object) -> bool:
    """Returns whether the history is this Cluster's, not a deleted one's of that name. A restored one has no owner."""
    return all(owner["uid"] == cluster["metadata"]["uid"] for owner in owners(stored, "Cluster"))


def spec_of(stored: Object | None, cluster: Object) -> ClusterHistorySpec:
    return parse(ClusterHistory, stored).spec if stored and is_of(stored, cluster) else ClusterHistorySpec()


def to_store(spec: ClusterHistorySpec, stored: Object | None, cluster: Object) -> Object:
    """Returns the object to write, without the oldest entries if it is too large. The newest always stays."""
    entries = [entry.wire() for entry in spec.entries[-MOST_ENTRIES:]]
    while entries[1:] and len(to_json(entries)) > MOST_BYTES:
        del entries[0]
    dropped = (spec.dropped or 0) + len(spec.entries) - len(entries)
    rest = spec.model_copy(update={"entries": [], "dropped": dropped or None}).wire()
    is_open = spec.pending or any("finishedAt" not in entry for entry in entries)
    labels = without(labels_of(stored) if stored else {}, [UNFINISHED]) | {keys.CLUSTER_NAME: name_of(cluster)}
    meta = cluster["metadata"]
    metadata = {
        **without(stored["metadata"] if stored else {}, ["managedFields"]),
        "name": meta["name"],
        "namespace": meta["namespace"],
        "labels": labels | ({UNFINISHED: ""} if is_open else {}),
        "ownerReferences": [
            {"apiVersion": keys.API_VERSION, "kind": "Cluster", "name": meta["name"], "uid": meta["uid"]}
        ],
    }
    return {
        "apiVersion": rollout.API_VERSION,
        "kind": ClusterHistory.__name__,
        "metadata": metadata,
        "spec": {"entries": entries, **rest},
    }


def with_entry(entries: Sequence[Entry], new: Entry) -> list[Entry]:
    """Adds a change that was written. Adding it again changes nothing, and its later parts join the same entry."""
    same = [entry for entry in entries if entry.id == new.id]
    # A part that comes again once its entry has finished is another roll, as when a hand edit is put back twice.
    known = {
        _key(part) for each in same if not each.finished_at or each.finished_at >= new.started_at for part in each.parts
    }
    if not (parts := [part for part in new.parts if _key(part) not in known]):
        return list(entries)
    last = entries[-1] if entries else None
    edits = any(cause.type == "Edit" for cause in new.causes)
    if not last or last.id != new.id or edits or set(map(_key, parts)) & set(map(_key, last.parts)):
        return [*entries, new.model_copy(update={"parts": parts})]
    found = distinct([*last.causes, *(cause for cause in new.causes if not (cause.inferred and last.causes))])
    return [
        *entries[:-1],
        last.model_copy(update={"parts": [*last.parts, *parts], "causes": found, "finished_at": None}),
    ]


def has_finished(
    entry: Entry, cluster: Object, members: Mapping[Role, Object], machine_sets: Collection[Object]
) -> bool:
    """Returns whether the change is complete, by a rollout's measure. `members` are the control plane and workers."""
    by_name = {str(role): role for role in members}
    changed = {by_name[part.role]: part for part in entry.parts if part.role in by_name}
    if any(part.action == "Delete" and is_deleting(members[role]) for role, part in changed.items()):
        return False
    plane, upgrades = members.get(CONTROL_PLANE), CONTROL_PLANE in changed and changed[CONTROL_PLANE].to_version
    if upgrades and dig(plane, "status", "version") != dig(plane, "spec", "version"):  # It may count no machines.
        return False
    return not health.unfinished(cluster, {role: members[role] for role in changed}, machine_sets)


def _key(part: Part) -> tuple[str, str, str | None]:
    return part.role, part.action, part.to_version
