"""Every write goes through here, so that the caches are never older than our own last write."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from api import keys, rollout
from api.errors import Transient, UserError
from api.objects import Object, Ref, name_of, put
from reconciler.controllers import metrics
from reconciler.core.handover import Handover
from reconciler.core.identity import cluster_of
from reconciler.core.plan.compare import update_request
from reconciler.core.plan.repair import needs_repair, repaired
from reconciler.kube.client import Client
from reconciler.kube.errors import Conflict, NotFound
from reconciler.kube.lease import Elector
from reconciler.kube.resource import Resource
from reconciler.kube.wire import now
from reconciler.sources.caches import CLUSTER, CLUSTERS, Caches

_CONFLICT_TRIES = 5


class Writer:
    def __init__(self, client: Client, caches: Caches, elector: Elector | None, *, read_only: bool) -> None:
        self.elector, self.leading = elector, False
        self.handover = Handover()
        self.stopped_by = ""  # Why the leader may not write: another topology controller is active, with no fence.
        self.resumed = asyncio.Event()
        self._client, self._caches, self._read_only = client, caches, read_only
        self._in_flight: Counter[Ref] = Counter()
        client.guard = self._check

    @property
    def enabled(self) -> bool:
        """Returns whether this process may now write to the Clusters that are ours, and to our own kinds."""
        return self.leading and not (self._read_only or self.stopped_by)

    @property
    def has_sole_charge(self) -> bool:
        """Returns whether it may also do what Cluster API does for every Cluster and class while its gate is on."""
        return self.enabled and not self.handover.upstream_active

    def resume(self) -> None:
        self.stopped_by = ""
        self.resumed.set()

    def _check(self) -> None:
        if not self.enabled:
            raise UserError(self.stopped_by or "this process does not write: it observes, stands by or is stopping")
        if self._caches.relists.under_way:
            raise Transient("nothing is written while the caches are listed again")
        if self.elector:
            self.elector.check()

    def _check_is_ours(self, obj: Object) -> None:
        """Stops a reconcile that was under way when its Cluster was handed back."""
        if not self.handover.upstream_active or obj["apiVersion"] == rollout.API_VERSION:
            return
        is_cluster = (obj["apiVersion"], obj["kind"]) == CLUSTER
        name = name_of(obj) if is_cluster else cluster_of(obj)
        cluster = self._caches.cluster(obj["metadata"]["namespace"], name) if name else None
        if not name or (cluster and not self.handover.is_ours(cluster)):
            raise Transient(f"{Ref.of(obj)} is left to Cluster API's own topology controller")

    async def acknowledge_hand_back(self, cluster: Object) -> None:
        """Removes the label by which the API server refuses our writes to a Cluster that was handed back."""
        metadata = {"resourceVersion": cluster["metadata"]["resourceVersion"], "labels": {keys.CONTROLLER: None}}
        await self._send(cluster, self._client.merge_patch(CLUSTERS, *Ref.of(cluster)[2:], {"metadata": metadata}))

    def is_writing(self, obj: Object) -> bool:
        """Returns whether a change to `obj` that is heard of now is likely our own."""
        return Ref.of(obj) in self._in_flight

    async def create(self, obj: Object) -> Object:
        """Creates an object. Raises Conflict if the name is taken, where a plain apply would take that object over."""
        # The server ignores the resourceVersion of an object that it creates, and no stored object has this one.
        request = put(obj, ("metadata", "resourceVersion"), "1")
        async with self._writing("create", obj) as resource:
            return await self._send(obj, self._client.apply(resource, request, manager=keys.FIELD_MANAGER))

    async def update(self, obj: Object, current: Object) -> Object:
        async with self._writing("update", obj) as resource:
            request = update_request(obj, current)
            return await self._send(obj, self._client.apply(resource, request, manager=keys.FIELD_MANAGER))

    async def delete(self, obj: Object, *, if_unchanged: bool = False) -> None:
        meta, lingering = obj["metadata"], None
        version = meta["resourceVersion"] if if_unchanged else None
        async with self._writing("delete", obj) as resource:
            with suppress(NotFound):
                lingering = await self._client.delete(
                    resource, meta["namespace"], meta["name"], uid=meta["uid"], resource_version=version
                )
            if lingering:
                self._record(lingering)
            elif informer := self._caches.find_informer(obj):
                informer.forget(obj)

    async def patch(self, obj: Object, patch: Object, subresource: str = "") -> Object:
        """Sends a merge patch that applies only to the resourceVersion of `obj`."""
        meta = obj["metadata"]
        patch = put(patch, ("metadata", "resourceVersion"), meta["resourceVersion"])
        async with self._writing(subresource or "patch", obj) as resource:
            return await self._send(
                obj, self._client.merge_patch(resource, meta["namespace"], meta["name"], patch, subresource=subresource)
            )

    async def edit(
        self, obj: Object, patch_for: Callable[[Object], Object | None], subresource: str = ""
    ) -> Object | None:
        """Patches by `patch_for(latest)` until no conflict remains. None if the object is gone."""
        uid, tries = obj["metadata"]["uid"], 0
        while patch := patch_for(obj):
            try:
                return await self.patch(obj, patch, subresource)
            except (Conflict, NotFound):
                latest = await self.refresh(obj)
                if latest is None or latest["metadata"]["uid"] != uid:
                    return None
                obj, tries = latest, tries + 1
                if tries == _CONFLICT_TRIES:
                    raise
        return obj

    async def repair(self, obj: Object) -> None:
        """Repairs managedFields from the server's copy, since the cache keeps too little of them."""
        namespace, name = obj["metadata"]["namespace"], name_of(obj)
        async with self._writing("repair", obj) as resource:
            live = await self._client.get(resource, namespace, name)
            patch = [
                {"op": "add", "path": "/metadata/managedFields", "value": repaired(live, now())},
                {"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]},
            ]
            stored = self._record(await self._client.json_patch(resource, namespace, name, patch))
            if needs_repair(stored):  # Or each reconcile would repair them again, at once and for ever.
                raise UserError(f"the API server does not keep the managedFields of {Ref.of(obj)}")

    async def refresh(self, obj: Object) -> Object | None:
        """Returns the object of that name as the server has it now, which the cache then knows too."""
        namespace, name = obj["metadata"]["namespace"], name_of(obj)
        if informer := self._caches.find_informer(obj):
            return await informer.refresh(namespace, name)
        return await self._caches.read(obj["apiVersion"], obj["kind"], namespace, name)

    async def refresh_all(self, api_version: str, kind: str, namespace: str, selector: str) -> None:
        """Tells the cache of the objects with these labels that the server has now."""
        for obj in await self._client.list(self._caches.resource(api_version, kind), namespace, selector=selector):
            self._record(obj)

    async def _send(self, obj: Object, write: Awaitable[Object]) -> Object:
        """Awaits a write to `obj`, and has its cache check the response for a version that went back."""
        if not (informer := self._caches.find_informer(obj)):
            return await write
        mark = informer.mark(obj["metadata"]["namespace"], name_of(obj))
        informer.check(stored := await write, mark)
        return self._record(stored)

    def _record(self, obj: Object) -> Object:
        """Caches the server's response and returns it, since the cache may already have someone else's later write."""
        if informer := self._caches.find_informer(obj):
            informer.record(obj)
        return obj

    @asynccontextmanager
    async def _writing(self, action: str, obj: Object) -> AsyncIterator[Resource]:
        self._check_is_ours(obj)
        ref = Ref.of(obj)
        self._in_flight[ref] += 1
        try:
            yield self._caches.resource(obj["apiVersion"], obj["kind"])
        except UserError:
            metrics.WRITE_FAILURES.labels(action).inc()
            raise
        else:
            metrics.WRITES.labels(action).inc()
        finally:
            self._in_flight[ref] -= 1
            if not self._in_flight[ref]:
                del self._in_flight[ref]
