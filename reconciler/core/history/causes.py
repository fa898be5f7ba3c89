"""Says who changed an input, from the managedFields of the object that has it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from api.history import CHANGE_CAUSE, LONGEST_TEXT, MOST_CAUSES, MOST_MANAGERS, Cause, Entry, Manager
from api.objects import FieldPath, Json, Object, Ref, annotations_of, same
from reconciler.core.desired.variables import value_lists
from reconciler.core.history.inputs import Input, Suspects, child, locate
from reconciler.core.identity import applied_entry
from reconciler.core.plan.changes import ABSENT
from reconciler.core.plan.ownership import fields_at, other_entries
from reconciler.core.plan.redact import redact
from reconciler.core.rollout.calendar import format_time


def causes(
    found: Iterable[Suspects], live: Mapping[Ref, Object], cluster: Object, earlier: Sequence[Entry]
) -> list[Cause]:
    """Returns the causes, the certain ones first. `live` has those of the inputs' holders that could be read."""
    named = [cause for each in found for cause in _of_field(each, live, cluster, earlier)]
    return distinct(sorted(named, key=lambda cause: bool(cause.inferred)))


def distinct(found: Iterable[Cause]) -> list[Cause]:
    first: dict[tuple[str, str, str], Cause] = {}
    for cause in found:
        first.setdefault((cause.type, cause.name, cause.object), cause)
    return list(first.values())[:MOST_CAUSES]


def _of_field(
    found: Suspects, live: Mapping[Ref, Object], cluster: Object, earlier: Sequence[Entry]
) -> Iterator[Cause]:
    rolls = (
        entry.started_at
        for entry in earlier
        if any(part.role == str(found.role) and part.action != "ScaleDown" for part in entry.parts)
    )
    since = max(found.since, *rolls, "")
    holders = [(each, _current(each, live)) for each in found.inputs]
    known = [(each, holder, _owners(each, holder)) for each, holder in holders]
    known = [each for each in known if each[0].type != "Edit" or each[2]]
    if not found.proven and found.baseline:  # No input has changed, so the cause is elsewhere if it can be.
        known = [each for each in known if each[0].type in ("Edit", "Extension")] or known
    is_certain = found.proven or len({each[:2] for each, *_ in known}) == 1
    if not is_certain:
        known = [each for each in known if _may_have_changed(*each, since)] or [
            each
            for each in known
            if not each[2]  # What was removed has no owner, and so no time.
        ]
    values = [_values(each) for each in (cluster, found.baseline.cluster if found.baseline else {})]
    for each, holder, owners in known:
        likely = [] if owners or not found.proven else _likely_removers(each, holder, found)
        managers = sorted(owners or likely, key=lambda entry: entry.get("time", ""), reverse=True)[:MOST_MANAGERS]
        yield Cause(
            type=each.type,
            name=each.name,
            object=str(Ref.of(each.holder)),
            generation=holder["metadata"].get("generation") if holder else None,
            managers=[Manager(name=entry.get("manager", ""), time=entry.get("time")) for entry in managers],
            change_cause=_change_cause(holder, since, values, managers, earlier) if holder and each.paths else None,
            inferred=bool(likely) or not is_certain or None,
        )


def _current(each: Input, live: Mapping[Ref, Object]) -> Object | None:
    """Returns the live holder, unless the input was edited again, as a class is while Clusters wait for a wave."""
    holder = live.get(Ref.of(each.holder))
    return holder if holder and all(same(locate(holder, at), locate(each.holder, at)) for at in each.paths) else None


def _owners(each: Input, holder: Object | None) -> list[Object]:
    entries = other_entries(holder, applied_entry(holder) if each.type == "Edit" else None) if holder else []
    return [entry for entry in entries if any(_owns(entry["fieldsV1"], holder, path) for path in each.paths)]


def _owns(fields: Object, value: Json, path: FieldPath) -> bool:
    """Returns whether a tree of managedFields owns the field, a part of it, or an atomic value that holds it."""
    for step in path:
        if not fields:
            return True
        item = child(value, step)
        below = None if item is ABSENT else fields_at(0 if isinstance(value, list) else step, item, fields)
        if below is None:
            return False
        fields, value = below, item
    return True


def _may_have_changed(each: Input, holder: Object | None, owners: Sequence[Object], since: str) -> bool:
    if holder is None or each.type == "Extension":
        return True
    meta = holder["metadata"]
    if meta.get("generation") == 1 and meta["creationTimestamp"] <= since and each.paths[0][0] == "spec":
        return False  # It was never edited. Times are in seconds, and one sync may create a class and its Clusters.
    return any(entry.get("time", since) >= since for entry in owners)


def _likely_removers(each: Input, holder: Object | None, found: Suspects) -> list[Object]:
    """Finds who applied the object since the field was last seen. A removal by any other verb leaves no trace."""
    if not holder or not found.baseline or any(locate(holder, path) is not ABSENT for path in each.paths):
        return []
    seen = format_time(found.baseline.time)
    return [
        entry
        for entry in other_entries(holder, None)
        if entry.get("operation") == "Apply"
        and entry.get("time", "") >= seen
        and any(_owns(entry["fieldsV1"], holder, path[:2]) for path in each.paths)
    ]


def _change_cause(
    holder: Object, since: str, values: Json, managers: Sequence[Object], earlier: Sequence[Entry]
) -> str | None:
    """Returns the annotation, unless it was left there by an earlier change."""
    if not (text := annotations_of(holder).get(CHANGE_CAUSE)):
        return None
    text = redact(text, values)[:LONGEST_TEXT]  # `kubectl --record` writes the whole command line.
    path = ("metadata", "annotations", CHANGE_CAUSE)
    writers = [entry for entry in other_entries(holder, None) if _owns(entry["fieldsV1"], holder, path)]
    is_old = bool(writers) and all(entry.get("time", since) < since for entry in writers)
    is_anothers = not {each.get("manager") for each in writers} & {each.get("manager") for each in managers}
    was_used = any(cause.change_cause == text for entry in earlier for cause in entry.causes)
    return None if is_old or (was_used and is_anothers) else text


def _values(cluster: Object) -> list[Json]:
    return [each.get("value") for *_, entries in value_lists(cluster) for each in entries]
