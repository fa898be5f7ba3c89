"""`run --observe`: a Cluster reconciler that compares instead of writing."""

import functools
from enum import StrEnum

import structlog

from api.errors import UserError
from api.objects import Object
from reconciler.controllers import metrics
from reconciler.controllers.clusters.memory import Memory
from reconciler.controllers.clusters.reconciler import ClusterReconciler
from reconciler.controllers.clusters.triggers import Key
from reconciler.core.desired.blueprint import class_of
from reconciler.core.plan.compare import Confirm
from reconciler.core.plan.describe import fields_of
from reconciler.sources.caches import CLUSTER

log = structlog.get_logger()


class Comparison(StrEnum):
    IDENTICAL = "identical"
    DIFFERENT = "different"
    NOT_EVALUATED = "not_evaluated"


class Observer(ClusterReconciler):
    confirm = Confirm.EVERYTHING

    async def lead(self) -> None:
        for comparison in Comparison:
            metrics.OBSERVED.labels(comparison).set_function(functools.partial(self._count, comparison))
        await super().lead()

    def _count(self, comparison: Comparison) -> float:
        """Counts Clusters, even before their first reconcile, so that "all identical" cannot mean half a fleet."""
        memories = (self.memories.get(Key.of(cluster)) for cluster in filter(class_of, self._caches.all(CLUSTER)))
        return sum(
            comparison == (memory.comparison[0] if memory and memory.comparison else Comparison.NOT_EVALUATED)
            for memory in memories
        )

    async def _reconcile_cluster(self, cluster: Object, memory: Memory) -> None:
        try:
            plan = await self._plan(cluster, memory)
        except Exception as error:
            _conclude(
                memory, Comparison.NOT_EVALUATED, str(error) if isinstance(error, UserError) else type(error).__name__
            )
            raise
        if plan is None or plan.upgrade_plans is None:
            _conclude(
                memory,
                Comparison.NOT_EVALUATED,
                plan.outcome.message if plan else "its class has not been compiled yet",
            )
        elif plan.steps:
            _conclude(memory, Comparison.DIFFERENT, *(f"{step.role}: {fields_of(step)}" for step in plan.steps))
        else:
            _conclude(memory, Comparison.IDENTICAL)


def _conclude(memory: Memory, comparison: Comparison, *details: str) -> None:
    if memory.comparison != (comparison, *details):
        memory.comparison = (comparison, *details)
        log.info("Observed", comparison=comparison.value, details=list(details))
