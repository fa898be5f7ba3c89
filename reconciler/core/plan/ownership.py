"""What server-side apply does where several managers own fields of one object, read off its managedFields."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from pydantic_core import from_json

from api.objects import FieldPath, Json, Object, dig, same
from reconciler.compat.schema.structure import entries


def other_entries(stored: Object, own: Object | None) -> list[Object]:
    """Returns the entries of managedFields besides `own`, less those of the status."""
    found = dig(stored, "metadata", "managedFields") or ()
    return [each for each in found if each is not own and each.get("fieldsV1") and each.get("subresource") != "status"]


def merged(stored: Json, asked: Json, owned: Object, others: Sequence[Object]) -> Json:
    """Returns `asked` applied over `stored`. What was `owned` and is not asked for goes, unless `others` own it too.

    A list is merged by item if some manager owns single items of it. Otherwise it is replaced whole.
    """
    if asked is stored or not stored:
        return asked
    if isinstance(asked, dict) and isinstance(stored, dict):
        kept = _left({key: each for key, each in stored.items() if key not in asked}, owned, others)
        return kept | {
            key: merged(stored.get(key), each, *_below(key, each, owned, others)) for key, each in asked.items()
        }
    if not (isinstance(asked, list) and isinstance(stored, list)):
        return asked
    selectors = [key for fields in (owned, *others) for key in fields if key[0] in "kv"]
    if not selectors:
        return asked
    names = list(_selector(selectors[0])) if selectors[0][0] == "k" else None

    def identity(item: Json) -> Json:
        return [dig(item, name) for name in names] if names else item

    rest, placed = dict(enumerate(stored)), []
    for item in asked:
        found = next((index for index, each in rest.items() if same(identity(each), identity(item))), len(stored))
        old = rest.pop(found, None)
        placed.append((found, merged(old, item, *_below(0, old, owned, others))))
    left = [(index, each) for index, item in rest.items() for each in _left([item], owned, others)]
    keeps_order = all(one[0] <= following[0] for one, following in itertools.pairwise(placed))
    return [
        item for _, item in (sorted([*placed, *left], key=lambda each: each[0]) if keeps_order else [*placed, *left])
    ]


def owned_part(value: Json, fields: Object) -> Json:
    """Returns the part of `value` that a managedFields tree names."""
    if fields.keys() <= {"."} or not isinstance(value, dict | list):
        return value
    parts = {step: owned_part(each, below) for step, each, below in _owned_children(value, fields)}
    return parts if isinstance(value, dict) else list(parts.values())


def owned_paths(value: Json, fields: Object, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yields the path in `value` of each field that the tree owns as a whole."""
    if not fields and not (isinstance(value, dict) and value):
        yield path
    for step, each, below in _owned_children(value, fields):
        yield from owned_paths(each, below, (*path, step))


def managers_of(stored: Object, path: tuple[str, ...], own: Object | None) -> list[str]:
    """Names the managers, besides the entry `own`, that own the field or a part of it."""
    steps = [f"f:{step}" for step in path]
    return sorted({each["manager"] for each in other_entries(stored, own) if dig(each, "fieldsV1", *steps) is not None})


def fields_at(step: str | int, value: Json, fields: Object) -> Object | None:
    """Returns what the tree owns of one field of a map, or of one item of a set or a keyed list."""
    found: Object | None = fields.get(f"f:{step}" if isinstance(step, str) else _item_key(value, fields))
    return found


def item_index(items: Sequence[Json], key: str) -> int | None:
    """Finds the item of a set or a keyed list that a key of managedFields stands for."""
    return next((index for index, item in enumerate(items) if _is_item(item, key)), None)


def _item_key(item: Json, fields: Object) -> str:
    return next((key for key in fields if _is_item(item, key)), "")


def _is_item(item: Json, key: str) -> bool:
    if key[0] == "k":
        return isinstance(item, dict) and _selector(key).items() <= item.items()
    return key[0] == "v" and same(item, _selector(key))


def _left(stored: Json, owned: Object, others: Sequence[Object]) -> Json:
    """Returns what stays of a map or a list when a manager gives up what it `owned` of it."""
    kept = {}
    for step, value in entries(stored):
        own, theirs = fields_at(step, value, owned), _below(step, value, owned, others)[1]
        if own is None or (theirs and not own):
            kept[step] = value
        elif isinstance(step, int) and theirs:  # An item that someone else has a part of keeps its keys.
            kept[step] = _selector(_item_key(value, owned)) | _left(value, own, theirs)
        elif isinstance(step, str) and own and (rest := _left(value, own, theirs)):
            kept[step] = rest
    return kept if isinstance(stored, dict) else list(kept.values())


def _below(step: str | int, value: Json, owned: Object, others: Sequence[Object]) -> tuple[Object, list[Object]]:
    theirs = (fields_at(step, value, each) for each in others)
    return fields_at(step, value, owned) or {}, [each for each in theirs if each is not None]


def _owned_children(value: Json, fields: Object) -> Iterator[tuple[str | int, Json, Object]]:
    for step, each in entries(value):
        if (below := fields_at(step, each, fields)) is not None:
            yield step, each, below


@functools.lru_cache(maxsize=4096)
def _selector(key: str) -> Json:
    return from_json(key[2:])
