"""Deletes the templates of a MachineDeployment or a MachineSet that goes, unless they are still in use."""

import structlog

from api import keys
from api.objects import Object, Ref, annotations_of, dig, is_deleting, labels_of
from reconciler.controllers.component import Reconciler
from reconciler.controllers.writer import Writer
from reconciler.core import references
from reconciler.core.identity import cluster_of, owners
from reconciler.core.roles import DEPLOYMENT
from reconciler.kube.client import Client
from reconciler.kube.queue import Priority, WorkQueue
from reconciler.sources.caches import CLUSTER, Caches

CONCURRENCY = 10
log = structlog.get_logger()


def with_finalizer(obj: Object) -> Object | None:
    finalizers, ours = obj["metadata"].get("finalizers") or [], keys.FINALIZERS[obj["kind"]]
    return None if ours in finalizers or is_deleting(obj) else {"metadata": {"finalizers": [*finalizers, ours]}}


def _without_finalizer(obj: Object) -> Object | None:
    finalizers, ours = obj["metadata"].get("finalizers") or [], keys.FINALIZERS[obj["kind"]]
    return {"metadata": {"finalizers": [each for each in finalizers if each != ours]}} if ours in finalizers else None


def _is_due(obj: Object) -> bool:
    return bool(cluster_of(obj) and (_without_finalizer(obj) if is_deleting(obj) else with_finalizer(obj)))


class CleanupReconciler(Reconciler[Ref]):
    """Cleans up templates. Finalizers are patched: upstream's next apply would strip one that we had applied."""

    failure = "Cannot clean up"

    def __init__(self, client: Client, caches: Caches, writer: Writer) -> None:
        self.queue = WorkQueue("cleanup", CONCURRENCY)
        self._client, self._caches, self._writer = client, caches, writer
        caches.subscribe(self._on_change)

    def resync(self) -> None:
        for kind in keys.FINALIZERS:
            for obj in filter(_is_due, self._caches.all((keys.API_VERSION, kind))):
                self.queue.add(Ref.of(obj), Priority.BACKGROUND)

    def log_fields(self, key: Ref) -> dict[str, str]:
        cached = (each.get(*key[2:]) for each in self._caches.informers((keys.API_VERSION, key.kind)))
        cluster = next(map(cluster_of, filter(None, cached)), None)
        return {"cluster": f"{key.namespace}/{cluster}", "object": str(key)}

    def is_due(self, key: Ref) -> bool:
        if self._writer.has_sole_charge and (obj := self._caches.get(keys.API_VERSION, *key[1:])) and _is_due(obj):
            return True
        self.queue.forget(key)
        return False

    async def reconcile(self, key: Ref) -> None:
        obj = self._caches.get(keys.API_VERSION, *key[1:])
        assert obj
        namespace, name = obj["metadata"]["namespace"], cluster_of(obj) or ""
        cluster = self._caches.cluster(namespace, name) and self._caches.get(*CLUSTER, namespace, name)
        if not is_deleting(obj):
            if cluster:
                await self._writer.edit(obj, with_finalizer)
            return
        # A Cluster that we don't see is another process's, unless it is gone. Then no one else would clean up.
        if cluster is None and await self._caches.read(*CLUSTER, namespace, name):
            return
        if dig(cluster, "spec", "paused") or keys.PAUSED in annotations_of(obj):
            return
        for ref in set(references.targets(obj)) - await self._in_use(obj):
            if self._caches.crd_index.find(ref.group, ref.kind):
                await self._delete(self._caches.crd_index.latest(ref.group, ref.kind), ref, name)
        if obj["kind"] == DEPLOYMENT:
            await self._delete(keys.API_VERSION, Ref.of(obj)._replace(kind="MachineHealthCheck"), name)
        await self._writer.edit(obj, _without_finalizer)

    async def _in_use(self, obj: Object) -> set[Ref]:
        """Asks the server what is in use, since a MachineSet that is not cached yet may need the template."""
        namespace, cluster = obj["metadata"]["namespace"], cluster_of(obj) or ""
        referrers = [
            each
            for kind in keys.FINALIZERS
            for each in self._caches.of_cluster(keys.API_VERSION, kind, namespace, cluster)
        ]
        if deployment := _deployment_of(obj):
            selector = f"{keys.MACHINE_SET_DEPLOYMENT}={deployment}"
            sets = await self._client.list(
                self._caches.resource(keys.API_VERSION, "MachineSet"), namespace, selector=selector
            )
            owner = (
                obj
                if obj["kind"] == DEPLOYMENT
                else await self._caches.read(keys.API_VERSION, DEPLOYMENT, namespace, deployment)
            )
            fresh = {Ref.of(each): each for each in filter(None, [owner, *sets])}
            referrers = [*fresh.values(), *(each for each in referrers if Ref.of(each) not in fresh)]
        return {ref for referrer in referrers if not is_deleting(referrer) for ref in references.targets(referrer)}

    async def _delete(self, api_version: str, ref: Ref, cluster: str) -> None:
        obj = await self._caches.read(api_version, ref.kind, ref.namespace, ref.name)
        if obj and cluster_of(obj) == cluster:
            await self._writer.delete(obj)
            log.info(f"Deleted {ref.kind} {ref.name}", cluster=f"{ref.namespace}/{cluster}")

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        if not obj or obj["apiVersion"] != keys.API_VERSION or not self._writer.has_sole_charge:
            return
        if obj["kind"] in keys.FINALIZERS and new and _is_due(new):
            self.queue.add(Ref.of(new))
        elif obj["kind"] == "Cluster" and (
            not old or not new or dig(old, "spec", "paused") != dig(new, "spec", "paused")
        ):
            key = obj["metadata"]["namespace"], obj["metadata"]["name"]
            for kind in keys.FINALIZERS:
                for informer in self._caches.informers((keys.API_VERSION, kind)):
                    for each in filter(_is_due, informer.by_index("cluster", key)):
                        self.queue.add(Ref.of(each))


def _deployment_of(obj: Object) -> str | None:
    names = (
        [obj["metadata"]["name"]] if obj["kind"] == DEPLOYMENT else [each["name"] for each in owners(obj, DEPLOYMENT)]
    )
    return names[0] if names else labels_of(obj).get(keys.MACHINE_SET_DEPLOYMENT)
