"""Limits our writes while Cluster API's own topology controller is active: two writers could undo each other.

With a fence in the API server we write to the Clusters that were handed over, and without one to nothing.
"""

import asyncio

import structlog
from prometheus_client import Gauge

from api import keys
from api.errors import UserError
from api.objects import Object, Ref, labels_of
from reconciler.controllers.component import Component
from reconciler.controllers.writer import Writer
from reconciler.core.desired.blueprint import class_of
from reconciler.core.handover import Handover, has_variable
from reconciler.core.identity import cluster_of
from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden
from reconciler.kube.informer import Informer
from reconciler.kube.tasks import Spawn
from reconciler.sources import fence
from reconciler.sources.caches import CLUSTER, Caches
from reconciler.sources.managers import CORE, DEPLOYMENTS, PODS, ManagerProcess
from reconciler.sources.settings import Settings

UPSTREAM_ACTIVE = Gauge("topologist_upstream_active", "1 while Cluster API's own topology controller stops our writes.")

_ACTIVE = "Cluster API's own topology controller is active"
_UNREAD = "the fence has not been read yet"
_RETRY_SECONDS = 1
_FORBIDDEN_RETRY_SECONDS = 60
# An event on any of these makes upstream reconcile a Cluster, whether or not the Cluster itself passes its filter.
_TRIGGERS = ("Cluster", "ClusterClass", "MachineDeployment", "MachinePool")
log = structlog.get_logger()


class UpstreamGuard(Component):
    """Watches upstream's manager: its Deployment warns before a Pod starts, and its Pods show when the last stops."""

    def __init__(self, client: Client, caches: Caches, writer: Writer, spawn: Spawn, settings: Settings) -> None:
        self._caches, self._writer, self._spawn, self._settings = caches, writer, spawn, settings
        self._namespace = namespace = settings.core_namespace
        self._informers = [
            Informer(client, resource, namespace=namespace, selector=CORE) for resource in (DEPLOYMENTS, PODS)
        ]
        # The fence is watched only once there is another controller.
        self._fence = [Informer(client, kind, selector=fence.LABEL) for kind in (fence.POLICIES, fence.BINDINGS)]
        self._watches_fence = False
        self._answered = {informer: asyncio.Event() for informer in (*self._informers, *self._fence)}
        self._gated_on: list[ManagerProcess] = []

    async def serve(self) -> None:
        await asyncio.gather(*map(self._follow, self._informers))

    async def _follow(self, informer: Informer) -> None:
        """Watches one kind. Only a refusal lets us go on without an answer, as other failures may be transient."""
        while True:
            watching = self._spawn(informer.run())
            try:
                await informer.relist()
            except UserError as error:
                watching.cancel()
                if isinstance(error, Forbidden):
                    self._answered[informer].set()
                    self._review()
                await asyncio.sleep(_FORBIDDEN_RETRY_SECONDS if isinstance(error, Forbidden) else _RETRY_SECONDS)
            else:
                informer.subscribe(lambda _old, _new: self._review())
                self._answered[informer].set()
                self._review()
                return

    async def prepare(self) -> None:
        for informer in self._informers:
            await self._answered[informer].wait()
        self._log_if_core_is_unseen()
        self._caches.subscribe(self._on_change)
        self._review()
        for informer in self._fence if self._watches_fence else ():
            await self._answered[informer].wait()

    def _log_if_core_is_unseen(self) -> None:
        if hidden := [informer for informer in self._informers if not informer.synced]:
            cause = str(hidden[0].error)
            log.warning("Cannot tell whether Cluster API's topology controller is active; going on", cause=cause)
        elif not any(informer.all() for informer in self._informers):
            log.info("Found no Cluster API core manager; going on", namespace=self._namespace, selector=CORE)

    def _review(self) -> None:
        managers = [ManagerProcess.of(obj) for informer in self._informers for obj in informer.all()]
        self._gated_on = [manager for manager in managers if manager.runs_topologies]
        rivals = list(filter(self._overlaps, self._gated_on))
        is_active = bool(rivals) or fence.is_upstream_away(managers, self._caches.all(CLUSTER))
        handover = Handover(is_active, self._fence_fault(rivals) if is_active else "")
        before, self._writer.handover = self._writer.handover, handover
        UPSTREAM_ACTIVE.set(bool(handover.fence_fault))
        if handover == before:
            return
        if handover.fence_fault:
            found = str(rivals[0].ref) if rivals else f"namespace {self._namespace}, once it is back"
            self._writer.stopped_by = f"{_ACTIVE}, in {found}"
            if handover.fence_fault != _UNREAD and before.fence_fault in ("", _UNREAD):
                log.error(f"{_ACTIVE}; writing nothing", found=found, fence=handover.fence_fault)
            return
        if is_active:
            log.info(f"{_ACTIVE}; reconciling only the Clusters that were handed over")
        else:
            log.info("Cluster API's own topology controller has stopped; resuming")
        self._writer.resume()

    def _fence_fault(self, rivals: list[ManagerProcess]) -> str:
        if not self._watches_fence:
            self._watches_fence = True
            for informer in self._fence:
                self._spawn(self._follow(informer))
        if not all(self._answered[informer].is_set() for informer in self._fence):
            return _UNREAD
        if hidden := [informer for informer in self._fence if not informer.synced]:
            return f"cannot read the fence: {hidden[0].error}"
        return fence.fence_fault((obj for informer in self._fence for obj in informer.all()), rivals)

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        filtered = (manager for manager in self._gated_on if manager.value("watch-filter"))
        moves = bool(old and has_variable(old)) != bool(new and has_variable(new))
        if moves or any(self._reaches(manager, old) != self._reaches(manager, new) for manager in filtered):
            self._review()

    def _overlaps(self, manager: ManagerProcess) -> bool:
        if manager.value("watch-filter"):
            objects = (obj for kind in _TRIGGERS for obj in self._caches.all((keys.API_VERSION, kind)))
            return any(self._reaches(manager, obj) for obj in objects)
        theirs, ours = manager.value("namespace"), self._settings.namespaces
        return not theirs or not ours or theirs in ours

    def _reaches(self, manager: ManagerProcess, obj: Object | None) -> bool:
        """Returns whether `obj` leads a manager with a watch filter to something that we write."""
        if not obj or obj["apiVersion"] != keys.API_VERSION or obj["kind"] not in _TRIGGERS:
            return False
        ref, wanted = Ref.of(obj), manager.value("watch-filter")
        if manager.value("namespace") not in ("", ref.namespace):
            return False
        passes = labels_of(obj).get(keys.WATCH_FILTER) == wanted
        if ref.kind == "ClusterClass":
            return passes and bool(self._settings.watch_filter in ("", wanted) or self._caches.clusters_of(ref))
        if ref.kind == "Cluster":
            cls = class_of(obj)
            return cls is not None and (passes or self._class_label(cls) == wanted)
        return passes and self._caches.cluster(ref.namespace, cluster_of(obj) or "") is not None

    def _class_label(self, ref: Ref) -> str | None:
        informers = self._caches.informers((keys.API_VERSION, "ClusterClass"))
        found = next(filter(None, (informer.get(ref.namespace, ref.name) for informer in informers)), None)
        return labels_of(found).get(keys.WATCH_FILTER) if found else None
