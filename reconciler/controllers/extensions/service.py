"""Keeps the registry of runtime extensions up to date, and queues what depends on it."""

from contextlib import suppress

from api.errors import UserError
from api.objects import Object, Ref, dig, labels_of, name_of
from reconciler.controllers.classes import ClassReconciler
from reconciler.controllers.clusters.triggers import Triggers
from reconciler.controllers.component import Component
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find
from reconciler.kube.queue import Priority
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS, Caches
from reconciler.sources.extensions.answers import ExtensionAnswers
from reconciler.sources.extensions.protocol import config_name


class ExtensionService(Component):
    def __init__(self, answers: ExtensionAnswers, caches: Caches, classes: ClassReconciler, triggers: Triggers) -> None:
        self._answers, self._registry = answers, answers.registry
        self._caches, self._classes, self._triggers = caches, classes, triggers
        self._registry.on_change = self._on_extension
        self._registry.namespaces.subscribe(self._on_namespace)

    async def serve(self) -> None:
        self._caches.relists.add(self._registry.configs)
        async with self._answers.caller.transport:
            await self._registry.configs.run()

    async def prepare(self) -> None:
        with suppress(UserError):  # It fails what needs an extension, when that asks.
            await self._registry.configs.wait_synced()
        self._registry.update()

    def resync(self) -> None:
        self._answers.resync()

    def _on_extension(self, name: str) -> None:
        """Queues the classes that name it, their Clusters, and any Cluster that a hook may have held up."""
        self._answers.release(name)
        for cls in self._caches.all(CLUSTER_CLASS):
            if name in _extensions_of(cls):
                self._classes.queue.add(Ref.of(cls))
                self._triggers.add_class(Ref.of(cls))
        for cluster in self._caches.all(CLUSTER):
            if dig(find(cluster, TOPOLOGY_RECONCILED), "status") == "False":
                self._triggers.add(cluster, Priority.BACKGROUND)

    def _on_namespace(self, old: Object | None, new: Object | None) -> None:
        if not old or not new or labels_of(old) == labels_of(new):
            return
        for cls in self._caches.all(CLUSTER_CLASS):
            if cls["metadata"]["namespace"] == name_of(new):
                self._classes.queue.add(Ref.of(cls))
        for cluster in self._caches.all(CLUSTER):
            if cluster["metadata"]["namespace"] == name_of(new):
                self._triggers.add(cluster, Priority.BACKGROUND)


def _extensions_of(cls: Object) -> set[str]:
    users = [dig(cls, "spec", "upgrade"), *(dig(cls, "spec", "patches") or ())]
    fields = (field for user in users for field in (dig(user, "external") or {}).items())
    return {config_name(handler) for key, handler in fields if key.endswith("Extension")}
