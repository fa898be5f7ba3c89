"""Reads and writes ClusterHistories. Only those with a change under way are watched, so a quiet fleet costs nothing."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from api import rollout
from api.history import UNFINISHED, ClusterHistorySpec
from api.objects import Object, drop, labels_of, same
from reconciler.controllers.clusters.triggers import Key
from reconciler.core.history import record
from reconciler.kube.client import Client
from reconciler.kube.errors import Conflict, NotFound
from reconciler.kube.informer import Informer
from reconciler.kube.tasks import Spawn
from reconciler.sources.caches import Caches
from reconciler.sources.history import HISTORIES
from reconciler.sources.settings import Settings

_CONFLICT_TRIES = 4


class HistoryStore:
    """Its watches are apart from the caches, so that no fault in them can hold a reconcile."""

    def __init__(self, client: Client, caches: Caches, spawn: Spawn, settings: Settings) -> None:
        self._client, self._caches, self._spawn = client, caches, spawn
        self._informers = {
            namespace: Informer(client, HISTORIES, namespace=namespace or None, selector=UNFINISHED, trim=_trim)
            for namespace in settings.namespaces or [""]
        }
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def is_installed(self) -> bool:
        return self._caches.crd_index.serves(rollout.GROUP, HISTORIES.kind)

    def subscribe(self, listener: Callable[[Object | None, Object | None], None]) -> None:
        for informer in self._informers.values():
            informer.subscribe(listener)

    def watch(self) -> None:
        """Starts the watches if the CRD is installed, and stops them if it is not."""
        if not self.is_installed:
            while self._tasks:
                self._tasks.pop().cancel()
        elif not self._tasks:
            self._tasks = [self._spawn(informer.run()) for informer in self._informers.values()]

    def relist(self) -> None:
        for informer in self._informers.values():
            informer.invalidate()

    def unfinished(self, key: Key) -> Object | None:
        informer = self._informer(key)
        return informer.get(*key) if informer else None

    def all_unfinished(self) -> list[Key]:
        return [Key.of(each) for informer in self._informers.values() for each in informer.all()]

    async def edit(self, cluster: Object, edit: Callable[[ClusterHistorySpec], Awaitable[ClusterHistorySpec]]) -> None:
        """Stores `edit(latest)` as the Cluster's record, if that differs, and tries again after a conflict."""
        key = Key.of(cluster)
        stored = self.unfinished(key) or await self._read(key)
        for tries_left in reversed(range(_CONFLICT_TRIES)):
            spec = await edit(record.spec_of(stored, cluster))
            wanted = record.to_store(spec, stored, cluster)
            if _is_stored(wanted, stored):
                return
            try:
                self._cache(key, await (self._client.update if stored else self._client.create)(HISTORIES, wanted))
                return
            except (Conflict, NotFound):
                if not tries_left:
                    raise
                stored = await self._read(key)

    async def _read(self, key: Key) -> Object | None:
        with suppress(NotFound):
            return self._cache(key, await self._client.get(HISTORIES, *key))
        return None

    def _cache(self, key: Key, stored: Object) -> Object:
        if informer := self._informer(key):
            informer.record(stored)
        return stored

    def _informer(self, key: Key) -> Informer | None:
        return self._informers.get("") or self._informers.get(key.namespace)


def _trim(history: Object) -> Object:
    return drop(history, ("metadata", "managedFields"))


def _is_stored(wanted: Object, stored: Object | None) -> bool:
    if stored is None:
        return not any(wanted["spec"].values())
    owners = (each["metadata"].get("ownerReferences") for each in (wanted, stored))
    return same(wanted["spec"], stored["spec"]) and labels_of(wanted) == labels_of(stored) and same(*owners)
