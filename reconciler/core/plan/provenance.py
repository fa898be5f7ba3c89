"""Which of a draft's writes made a field what it is."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from api.objects import FieldPath, Json, Object, dig, overlap, put, same
from reconciler.compat import jsonpatch
from reconciler.core.desired.draft import Draft, Layer, Source, Write
from reconciler.core.plan.changes import ABSENT


class Link(NamedTuple):
    write: Write
    value: Json  # Of the field after the write, or ABSENT.
    whole: bool  # It decides all of the field, and so overrides the links before it.

    @property
    def contribution(self) -> Json:
        """Returns a key that is equal for two links that say the same, wherever they are in their class."""
        source = self.write.source
        said = self.value if self.whole else [self.write.path, self.write.value]
        return [source.layer.value, source.patch, said]


def value_at(value: Json, path: FieldPath) -> Json:
    for step in path:
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and str(step).isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return ABSENT
    return value


@functools.lru_cache(maxsize=8)  # Reporting one field asks several times: for its cause, and whether to mask it.
def chain(draft: Draft, path: FieldPath) -> Sequence[Link]:
    """Returns the writes to a finished draft's field, weakest first. A list item is followed as it moves."""
    writes = _touching(draft, path)
    states: list[Object] = [{}]
    for write in writes:
        states.append(_replayed(states[-1], write))
    links = []
    for write, before, after in reversed(list(zip(writes, states, states[1:], strict=False))):
        position, depth = _position_in_list(write, before, path), len(write.path) - 1
        if position is not None:
            index = int(path[depth])
            if write.op == "add" and position == index:
                links.append(Link(write, value_at(after, path), whole=True))
                break
            shift = 0 if position > index else -1 if write.op == "add" else 1
            path = (*path[:depth], index + shift, *path[depth + 1 :])
        elif _supplies(write, path) or not same(value_at(before, path), value_at(after, path)):
            covered = len(path) - len(write.path)
            links.append(Link(write, value_at(after, path), covered > 0 or (covered == 0 and write.op != "merge")))
    return _with_restorations_credited(links[::-1])


def in_force(links: Sequence[Link]) -> Sequence[Link]:
    """Returns the links that no later one overrides."""
    return links[max((index for index, link in enumerate(links) if link.whole), default=0) :]


def _touching(draft: Draft, path: FieldPath) -> list[Write]:
    """Returns the writes at, above or below a field. For an item of a list, those to any part of the list."""
    head = path[: next((depth for depth, step in enumerate(path) if isinstance(step, int)), len(path))]
    return [write for write in draft.writes if overlap(write.path, head)]


def variables_read(source: Source) -> list[str]:
    """Lists the variables read: built-in ones by path, others by name. `*` stands for all of them."""
    return sorted({".".join(path) if path[:1] == ("builtin",) else path[0] if path else "*" for path in source.reads})


def name_source(source: Source) -> str:
    """Names a source, in the same words for every Cluster of a class."""
    if source.layer is Layer.TOPOLOGY:
        return "the Cluster's topology"
    if source.ref is None:
        return "the controller"
    if source.layer is Layer.TEMPLATE:
        return f"template {source.ref.kind} {source.ref.name}"
    if source.layer is Layer.CLASS:
        return f"class {source.ref.name}"
    patch = f"patch {source.patch} (index {source.path[2]}) of class {source.ref.name}"
    return f"{patch}, by extension {source.extension}" if source.extension else patch


def _with_restorations_credited(links: list[Link]) -> list[Link]:
    """Credits a value that the controller restored after the patches, as none may change it, to its first source."""
    if not links or links[-1].write.source.layer is not Layer.SYSTEM:
        return links
    *earlier, last = links
    first = next((link for link in reversed(earlier) if same(link.value, last.value)), last)
    return earlier if earlier and first is earlier[-1] else [*earlier, first._replace(whole=last.whole)]


def _replayed(obj: Object, write: Write) -> Object:
    if write.op == "merge":
        return put(obj, write.path, {**(dig(obj, *write.path) or {}), **write.value})
    if write.op != "set":
        try:
            edited: Object = jsonpatch.edit(obj, write.op, write.path, write.value)
        except jsonpatch.PatchError:
            pass  # A merge patch creates the maps on its way, and removes what is not there.
        else:
            return edited
    return obj if write.op == "remove" else put(obj, write.path, write.value)


def _supplies(write: Write, path: FieldPath) -> bool:
    depth = len(write.path)
    return write.path == tuple(map(str, path[:depth])) and value_at(write.value, path[depth:]) is not ABSENT


def _position_in_list(write: Write, before: Object, path: FieldPath) -> int | None:
    """Returns where the write inserts into, or removes from, a list that `path` leads through."""
    parent, last = write.path[:-1], write.path[-1]
    if write.op not in ("add", "remove") or len(path) <= len(parent) or parent != tuple(map(str, path[: len(parent)])):
        return None
    if not isinstance(items := value_at(before, parent), list) or not isinstance(path[len(parent)], int):
        return None
    position = len(items) if last == "-" else int(last)
    return position if position >= 0 else position + len(items) + (write.op == "add")
