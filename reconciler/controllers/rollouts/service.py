"""Attaches rollouts to `run`. They have no flags: a RolloutPolicy turns them on."""

from prometheus_client import REGISTRY

from reconciler.controllers.manager import Manager
from reconciler.controllers.rollouts.blueprints import PinnedBlueprints
from reconciler.controllers.rollouts.metrics import RolloutCollector
from reconciler.controllers.rollouts.reconciler import RolloutReconciler
from reconciler.controllers.rollouts.store import Store


def install(manager: Manager) -> None:
    store = Store(manager)
    manager.clusters.blueprints = PinnedBlueprints(manager, store)
    loop = RolloutReconciler(manager, store)
    manager.preparations.append(store.start)
    manager.takeovers.append(store.catch_up)
    manager.leader_services.append(loop.run)
    manager.resyncs.append(loop.add_all)
    manager.queues.append(loop.queue)
    REGISTRY.register(RolloutCollector(manager.caches))
