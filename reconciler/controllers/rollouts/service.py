"""Attaches rollouts to `run`. They have no flags: a RolloutPolicy turns them on."""

from prometheus_client import REGISTRY

from reconciler.controllers.manager import Runtime
from reconciler.controllers.rollouts.blueprints import PinnedBlueprints
from reconciler.controllers.rollouts.metrics import RolloutCollector
from reconciler.controllers.rollouts.reconciler import RolloutLoop
from reconciler.controllers.rollouts.store import Store


def install(runtime: Runtime) -> None:
    store = Store(runtime)
    runtime.clusters.blueprints = PinnedBlueprints(runtime, store)
    loop = RolloutLoop(runtime, store)
    runtime.preparations.append(store.start)
    runtime.takeovers.append(store.catch_up)
    runtime.leader_services.append(loop.run)
    runtime.resyncs.append(loop.add_all)
    runtime.queues.append(loop.queue)
    REGISTRY.register(RolloutCollector(runtime.caches))
