"""Builds the components of `run`, and hands each what it needs. A new feature of the controller is added here."""

from reconciler.commands.extension_flags import ExtensionFlags
from reconciler.commands.run.flags import AdmissionFlags
from reconciler.controllers.blueprints import Blueprints
from reconciler.controllers.classes import ClassReconciler
from reconciler.controllers.cleanup import CleanupReconciler
from reconciler.controllers.clusters.observer import Observer
from reconciler.controllers.clusters.reconciler import ClusterReconciler
from reconciler.controllers.component import Component
from reconciler.controllers.extensions.discovery import DiscoveryReconciler
from reconciler.controllers.extensions.service import ExtensionService
from reconciler.controllers.guard import UpstreamGuard
from reconciler.controllers.history.reconciler import HistoryReconciler
from reconciler.controllers.history.recorder import Recorder
from reconciler.controllers.history.store import HistoryStore
from reconciler.controllers.manager import Manager
from reconciler.controllers.migration import ClassMigration
from reconciler.controllers.rollouts.reconciler import RolloutReconciler
from reconciler.controllers.rollouts.store import Store
from reconciler.controllers.strays import StraySweeper
from reconciler.controllers.writer import Writer
from reconciler.kube.client import Client
from reconciler.kube.events import EventRecorder
from reconciler.kube.lease import Elector
from reconciler.kube.tasks import Tasks
from reconciler.sources.answers import Servers
from reconciler.sources.caches import Caches
from reconciler.sources.extensions.answers import ExtensionAnswers
from reconciler.sources.extensions.calls import Caller
from reconciler.sources.extensions.registry import Registry
from reconciler.sources.extensions.transport import Transport
from reconciler.sources.settings import Settings
from reconciler.webhooks.lookups import Lookups
from reconciler.webhooks.server import WebhookServer


def new_manager(
    client: Client,
    settings: Settings,
    elector: Elector | None = None,
    admission: AdmissionFlags = AdmissionFlags(),
    extension_flags: ExtensionFlags = ExtensionFlags(),
) -> Manager:
    tasks, events = Tasks(), EventRecorder(client, "topologist")
    caches = Caches(client, settings, tasks.spawn)
    writer = Writer(client, caches, elector, read_only=settings.observe)
    extensions = None
    if settings.gates.runtime_sdk:
        caller = Caller(Transport(extension_flags.certificate()))
        extensions = ExtensionAnswers(Registry(client, caches, tasks.spawn), caller)
    servers = Servers(client, caches, extensions)

    store = Store(caches, writer, tasks.spawn, settings)
    classes = ClassReconciler(caches, writer, servers, settings)
    blueprints = Blueprints(caches, classes, store, observes=settings.observe)
    histories = HistoryStore(client, caches, tasks.spawn, settings)
    history = HistoryReconciler(histories, caches, writer)
    recorder = Recorder(histories, history, caches, store)
    reconciler = Observer if settings.observe else ClusterReconciler
    clusters = reconciler(caches, writer, servers, events, settings, blueprints, recorder)
    components: list[Component] = [store, classes, clusters, StraySweeper(client, caches, writer, clusters, settings)]
    if not settings.observe:
        components += [
            UpstreamGuard(client, caches, writer, tasks.spawn, settings),
            CleanupReconciler(client, caches, writer),
            history,
            RolloutReconciler(servers, writer, events, classes, store, settings),
        ]
        if not settings.namespaces:  # To call a migration finished, one must have seen the classes of every namespace.
            components.append(ClassMigration(client, caches, writer))
    if extensions:
        components.append(ExtensionService(extensions, caches, classes, clusters.triggers))
        if not (settings.observe or extension_flags.runtime_extension_read_only):
            components.append(DiscoveryReconciler(extensions, client, writer, tasks.spawn, settings))
    if port := admission.webhook_port:
        lookups = Lookups(servers, blueprints, store, settings)
        components.append(WebhookServer(lookups, admission.webhook_host, port, admission.certificate()))
    return Manager(components, tasks, caches, writer, events, settings.sync_period)
