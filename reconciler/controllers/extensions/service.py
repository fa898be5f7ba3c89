"""Attaches runtime extensions to `run`."""

import functools
from contextlib import suppress

from api.errors import UserError
from api.objects import Object, Ref, dig, labels_of, name_of
from reconciler.controllers.extensions.discovery import DiscoveryReconciler
from reconciler.controllers.manager import Manager
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find
from reconciler.kube.queue import Priority
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS
from reconciler.sources.extensions.answers import ExtensionAnswers
from reconciler.sources.extensions.calls import Caller
from reconciler.sources.extensions.protocol import config_name
from reconciler.sources.extensions.registry import Registry
from reconciler.sources.extensions.transport import ClientCertificate, Transport


def install(manager: Manager, certificate: ClientCertificate | None, *, read_only: bool) -> None:
    transport, observe = Transport(certificate), manager.settings.observe
    caller, registry = Caller(transport), Registry(manager.client, manager.caches, manager.spawn)
    answers = ExtensionAnswers(registry, caller, manager.caches, ignoring=not observe)

    async def watch() -> None:
        async with transport:
            await registry.configs.run()

    async def prepare() -> None:
        with suppress(UserError):  # It fails what needs an extension, when that asks.
            await registry.configs.wait_synced()
        registry.update()

    def on_change(name: str) -> None:
        answers.release(name)
        _requeue_users(manager, name)

    registry.on_change = on_change
    registry.namespaces.subscribe(functools.partial(_requeue_namespace, manager))
    manager.answers.extensions = answers
    manager.services.append(watch)
    manager.preparations.append(prepare)
    manager.resyncs.append(answers.resync)
    if not read_only and not observe:
        discovery = DiscoveryReconciler(manager, registry, caller)
        registry.awaits_discovery = discovery.awaits
        manager.leader_services.append(discovery.run)
        manager.resyncs.append(discovery.add_all)
        manager.queues.append(discovery.queue)


def _requeue_users(manager: Manager, extension: str) -> None:
    """The classes that name it and their Clusters, and any Cluster that a hook may have held up."""
    for cls in manager.caches.all(CLUSTER_CLASS):
        if extension in _extensions_of(cls):
            manager.classes.queue.add(Ref.of(cls))
            manager.clusters.triggers.add_class(Ref.of(cls))
    for cluster in manager.caches.all(CLUSTER):
        if dig(find(cluster, TOPOLOGY_RECONCILED), "status") == "False":
            manager.clusters.triggers.add(cluster, Priority.BACKGROUND)


def _requeue_namespace(manager: Manager, old: Object | None, new: Object | None) -> None:
    if not old or not new or labels_of(old) == labels_of(new):
        return
    for cls in manager.caches.all(CLUSTER_CLASS):
        if cls["metadata"]["namespace"] == name_of(new):
            manager.classes.queue.add(Ref.of(cls))
    for cluster in manager.caches.all(CLUSTER):
        if cluster["metadata"]["namespace"] == name_of(new):
            manager.clusters.triggers.add(cluster, Priority.BACKGROUND)


def _extensions_of(cls: Object) -> set[str]:
    users = [dig(cls, "spec", "upgrade"), *(dig(cls, "spec", "patches") or ())]
    fields = (field for user in users for field in (dig(user, "external") or {}).items())
    return {config_name(handler) for key, handler in fields if key.endswith("Extension")}
