"""Caches one kind's objects from lists, a watch and responses to our requests. Stale data never replaces newer."""

from collections.abc import AsyncIterable, Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import structlog

from api.objects import Object, labels_of
from api.selector import parse_selector
from reconciler.kube import metrics
from reconciler.kube.client import Page, WatchEvent
from reconciler.kube.errors import redacted
from reconciler.kube.pacing import TimeSlice
from reconciler.kube.resource import Resource

Key: TypeAlias = tuple[str, str]
Indexer: TypeAlias = Callable[[Object], Iterable[Hashable]]
Subscriber: TypeAlias = Callable[[Object | None, Object | None], None]

log = structlog.get_logger()


class _Entry(NamedTuple):
    """A cached object. Its version and uid are stored separately, so that trimming may drop them."""

    obj: Object
    version: int
    uid: str


class _Tombstone(NamedTuple):
    """Marks an object that we know to be deleted before the watch reports it."""

    version: int
    uid: str | None

    def covers(self, version: int, uid: str) -> bool:
        return version <= self.version or uid == self.uid


class Mark(NamedTuple):
    """An object's cached version, and the version up to which the cache has seen every change. 0 is unknown."""

    version: int
    position: int


class _Table:
    """Entries and their indexes."""

    def __init__(self, indexers: Mapping[str, Indexer], report: Callable[[Key, Exception], None]) -> None:
        self.entries: dict[Key, _Entry] = {}
        self.indexes: dict[str, dict[Hashable, dict[Key, Object]]] = {name: {} for name in indexers}
        self._indexers, self._report = indexers, report

    def object(self, key: Key) -> Object | None:
        entry = self.entries.get(key)
        return entry.obj if entry else None

    def set(self, key: Key, entry: _Entry | None) -> None:
        old = self.entries.get(key)
        if entry:
            self.entries[key] = entry
        elif old:
            del self.entries[key]
        for name, index in self.indexes.items():
            for value in self._values(name, key, old):
                if (bucket := index.get(value)) and bucket.pop(key, None) is not None and not bucket:
                    del index[value]
            if entry:
                for value in self._values(name, key, entry):
                    index.setdefault(value, {})[key] = entry.obj

    def _values(self, index: str, key: Key, entry: _Entry | None) -> Iterable[Hashable]:
        try:
            return frozenset(self._indexers[index](entry.obj)) if entry else ()
        except Exception as error:
            self._report(key, error)
            return ()


class Cache:
    """Caches the objects of one kind. What it returns is shared: callers must not change it."""

    def __init__(
        self,
        resource: Resource,
        namespace: str | None,
        selector: str,
        trim: Callable[[Object], Object],
        indexes: Mapping[str, Indexer],
    ) -> None:
        self.resource, self.namespace, self.selector = resource, namespace, selector
        self.synced = False
        self._requirements = parse_selector(selector)
        self._trim, self._indexers = trim, indexes
        self._table = _Table(indexes, self._report)
        self._subscribers: list[Subscriber] = []
        self._position = 0  # The version up to which lists and the watch have delivered every change.
        self._tombstones: dict[Key, _Tombstone] = {}
        self._touched: set[Key] | None = None  # During a list: the keys that have changed since it began.
        self._unannounced: dict[Key, Object | None] = {}  # After a list: what subscribers last saw of each changed key.

    def get(self, namespace: str, name: str) -> Object | None:
        return self._table.object((namespace if self.resource.namespaced else "", name))

    def all(self) -> list[Object]:
        return [entry.obj for entry in self._table.entries.values()]

    def by_index(self, index: str, key: Hashable) -> list[Object]:
        bucket = self._table.indexes[index].get(key)
        return list(bucket.values()) if bucket else []

    def subscribe(self, callback: Subscriber) -> None:
        """Calls `callback(old, new)` for each later change. None stands for an object that does not exist."""
        self._subscribers.append(callback)

    def record(self, obj: Object) -> Object:
        """Stores the server's response to a write or a read, unless it is stale. Returns the newest known version."""
        key, version, uid = _identify(obj)
        if version > self._position and self._is_newer(key, version, uid):
            if self._selects(obj):
                self._change(key, _Entry(self._trimmed(key, obj), version, uid))
            elif key in self._table.entries:
                self._add_tombstone(key, _Tombstone(version, None))
        return self._table.object(key) or self._trimmed(key, obj)

    def mark(self, namespace: str, name: str) -> Mark:
        """Returns what the cache knows of one object's version. Call it before a request, to `check` the response."""
        key = (namespace if self.resource.namespaced else "", name)
        entry = self._table.entries.get(key)
        return Mark(entry.version if entry else 0, 0 if key in self._tombstones else self._position)

    def check(self, obj: Object, mark: Mark) -> None:
        """Detects a response that only a server restored from a backup could give."""
        _, version, _ = _identify(obj)
        if version < mark.version or (mark.version < version <= mark.position and self._selects(obj)):
            self._went_back()

    def _went_back(self) -> None:
        """Is called when the server contradicts what it said earlier, before the cache changes."""

    def forget(self, obj: Object) -> None:
        """Removes an object that no longer exists, but not a successor with the same name."""
        key, version, uid = _identify(obj)
        if entry := self._table.entries.get(key):
            if entry.uid == uid or entry.version < version:
                self._add_tombstone(key, _Tombstone(max(version, entry.version), uid))
        elif version > self._position and self._is_newer(key, version, uid):
            self._add_tombstone(key, _Tombstone(version, uid))

    def deliver(self, event: WatchEvent) -> None:
        """Applies the watch's next event."""
        if event.type == "BOOKMARK":
            self._position = max(self._position, int(event.object["metadata"]["resourceVersion"]))
            return
        key, version, uid = _identify(event.object)
        self._position = version
        if event.type != "DELETED":
            if self._is_newer(key, version, uid):
                self._change(key, _Entry(self._trimmed(key, event.object), version, uid))
        elif (entry := self._table.entries.get(key)) and entry.version <= version:
            self._change(key, None)
        elif (tombstone := self._tombstones.get(key)) and tombstone.version <= version:
            del self._tombstones[key]

    async def replace(self, pages: AsyncIterable[Page]) -> None:
        """Replaces the contents with a consistent list that has not begun yet. Readers see all of it or none of it."""
        table, position, time_slice = _Table(self._indexers, self._report), 0, TimeSlice()
        touched = self._touched = set()
        try:
            async for page in pages:
                position = int(page.resource_version)
                for obj in page.items:
                    self._add_listed(table, obj)
                    if time_slice.spent:
                        await time_slice.renew()
                page.items.clear()  # Or two untrimmed pages would be in memory at once.
        finally:
            self._touched = None
        self._swap(table, position, touched)
        for key in list(self._unannounced):
            if key in self._unannounced:
                self._announce(key, self._unannounced.pop(key))
            if time_slice.spent:
                await time_slice.renew()

    def _add_listed(self, table: _Table, obj: Object) -> None:
        key, version, uid = _identify(obj)
        entry = _Entry(self._trimmed(key, obj), version, uid)
        # Versions alone would not do: a server that was restored from a backup gives them out a second time.
        if (old := self._table.entries.get(key)) and old.version == version:
            with suppress(RecursionError):
                entry = old if old == entry else entry
        table.set(key, entry)

    def _swap(self, table: _Table, position: int, touched: set[Key]) -> None:
        # The list overrides whatever we knew before it began, even if its versions are lower, as after a restore.
        tombstones = {}
        for key in touched:
            ours, listed, tombstone = self._table.entries.get(key), table.entries.get(key), self._tombstones.get(key)
            if ours and ours.version > position:
                table.set(key, ours)
            elif tombstone and (tombstone.version > position or (listed and listed.uid == tombstone.uid)):
                table.set(key, None)
                tombstones[key] = tombstone
        before = self._table if self.synced else _Table({}, self._report)
        went_back = position < self._position
        for key in table.entries | before.entries:
            if (old := before.object(key)) is not table.object(key):
                self._unannounced.setdefault(key, old)
                ours, listed = before.entries.get(key), table.entries.get(key)
                went_back |= bool(ours and listed and listed.version < ours.version)
        if went_back:
            self._went_back()
        self._table, self._position, self._tombstones, self.synced = table, position, tombstones, True

    def _is_newer(self, key: Key, version: int, uid: str) -> bool:
        if entry := self._table.entries.get(key):
            return version > entry.version
        tombstone = self._tombstones.get(key)
        return not (tombstone and tombstone.covers(version, uid))

    def _selects(self, obj: Object) -> bool:
        if self.namespace and self.resource.namespaced and obj["metadata"].get("namespace") != self.namespace:
            return False
        return all(requirement.holds(labels_of(obj)) for requirement in self._requirements)

    def _add_tombstone(self, key: Key, tombstone: _Tombstone) -> None:
        self._tombstones[key] = tombstone
        self._change(key, None)

    def _change(self, key: Key, entry: _Entry | None) -> None:
        old = self._unannounced.pop(key, self._table.object(key))
        self._table.set(key, entry)
        if entry:
            self._tombstones.pop(key, None)
        if self._touched is not None:
            self._touched.add(key)
        if self.synced:
            self._announce(key, old)

    def _announce(self, key: Key, old: Object | None) -> None:
        new = self._table.object(key)
        if old is None and new is None:
            return
        for subscriber in self._subscribers:
            try:
                subscriber(old, new)
            except Exception as error:
                self._report(key, error)

    def _trimmed(self, key: Key, obj: Object) -> Object:
        try:
            return self._trim(obj)
        except Exception as error:
            self._report(key, error)
            return obj  # Leaving it out would make it look deleted.

    def _report(self, key: Key, error: Exception) -> None:
        metrics.CACHE_ERRORS.labels(str(self.resource)).inc()
        log.error("Cannot process a cached object", object=self.resource.describe(*key), **redacted(error))


def _identify(obj: Object) -> tuple[Key, int, str]:
    meta = obj["metadata"]
    return (meta.get("namespace", ""), meta["name"]), int(meta.get("resourceVersion") or 0), meta.get("uid", "")
