"""Counts strays, and with gate SweepStrays deletes them."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime

import structlog

from api import keys
from api.errors import UserError
from api.objects import Object, Ref, dig, is_deleting
from reconciler.controllers import metrics
from reconciler.controllers.clusters.reconciler import ClusterReconciler
from reconciler.controllers.clusters.triggers import Key
from reconciler.controllers.component import Component
from reconciler.controllers.writer import Writer
from reconciler.core import references
from reconciler.core.identity import cluster_of
from reconciler.core.plan import outcomes
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find_current
from reconciler.core.plan.strays import find_strays
from reconciler.kube.client import Client
from reconciler.kube.informer import Informer
from reconciler.kube.pacing import TimeSlice
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS, Caches
from reconciler.sources.settings import Settings

LONGEST_INTERVAL = 60
log = structlog.get_logger()


class StraySweeper(Component):
    def __init__(
        self, client: Client, caches: Caches, writer: Writer, clusters: ClusterReconciler, settings: Settings
    ) -> None:
        self._client, self._caches, self._writer = client, caches, writer
        self._clusters, self._settings = clusters, settings
        self._kinds: set[str] = set()

    async def lead(self) -> None:
        while True:
            await asyncio.sleep(min(LONGEST_INTERVAL, self._settings.sync_period))
            found = await self._find()
            counts = Counter(obj["kind"] for strays in found.values() for obj in strays)
            self._kinds |= counts.keys()
            for kind in self._kinds:
                metrics.STRAYS.labels(kind).set(counts[kind])
            for key, strays in found.items() if self._settings.gates.sweep_strays and self._writer.enabled else ():
                try:
                    await self._sweep(key, strays)
                except UserError as error:
                    log.warning("Cannot sweep strays", cluster=str(key), error=str(error))

    def _informers(self) -> list[Informer]:
        skipped = (CLUSTER, CLUSTER_CLASS, (keys.API_VERSION, "Machine"))
        return [informer for informer in self._caches.informers() if informer.resource[:2] not in skipped]

    async def _find(self) -> dict[Key, list[Object]]:
        members, found, time_slice = defaultdict(list), {}, TimeSlice()
        for obj in [obj for informer in self._informers() for obj in informer.all()]:
            if name := cluster_of(obj):
                members[Key(obj["metadata"]["namespace"], name)].append(obj)
            if time_slice.spent:
                await time_slice.renew()
        for key, objects in members.items():
            cluster = self._caches.cluster(*key)
            # Under a selector, a Cluster that we don't see may be another process's.
            is_visible = not self._settings.selector and key.namespace in (self._settings.namespaces or [key.namespace])
            if (cluster or is_visible) and (strays := find_strays(cluster, objects)):
                found[key] = strays
            if time_slice.spent:
                await time_slice.renew()
        return found

    async def _sweep(self, key: Key, suspects: Sequence[Object]) -> None:
        """Deletes strays, only if their Cluster exists and is settled: in a restore, its objects can arrive first."""
        old = {obj["metadata"]["uid"] for obj in suspects if _age(obj) >= self._settings.stray_age}
        if not old or not (memory := self._clusters.memories.get(key)) or not _is_settled(self._caches.cluster(*key)):
            return
        async with memory.lock:  # Or a reconcile could adopt one as a template's successor while it is deleted.
            resources = {each.resource for each in self._informers() if each.namespace in (None, key.namespace)}
            live = [obj for resource in resources for obj in await self._client.list(resource, key.namespace)]
            cluster = await self._caches.read(*CLUSTER, *key)
            if not cluster or not _is_settled(cluster) or not self._writer.handover.is_ours(cluster):
                return
            strays = find_strays(cluster, [obj for obj in live if cluster_of(obj) == key.name])
            refs = set(map(Ref.of, strays))
            used_elsewhere = {ref for obj in live if Ref.of(obj) not in refs for ref in references.targets(obj)}
            for obj in strays:
                if obj["metadata"]["uid"] in old and Ref.of(obj) not in used_elsewhere:
                    await self._writer.delete(obj, if_unchanged=True)
                    metrics.STRAYS_DELETED.inc()
                    log.info(f"Deleted the stray {Ref.of(obj)}", cluster=str(key))


def _is_settled(cluster: Object | None) -> bool:
    if not cluster or outcomes.paused(cluster) or is_deleting(cluster):
        return False
    return bool(dig(find_current(cluster, TOPOLOGY_RECONCILED), "status") == "True")


def _age(obj: Object) -> float:
    return time.time() - datetime.fromisoformat(obj["metadata"]["creationTimestamp"]).timestamp()
