"""`run --observe`: the topology loop, comparing where it would write."""

import functools
from enum import StrEnum

import structlog

from api.errors import UserError
from api.objects import Object
from reconciler.controllers import metrics
from reconciler.controllers.clusters.memory import Memory
from reconciler.controllers.clusters.reconciler import ClusterLoop
from reconciler.controllers.clusters.triggers import Key
from reconciler.core.desired.blueprint import class_of
from reconciler.core.plan.compare import Confirm
from reconciler.core.plan.describe import fields_of
from reconciler.sources.caches import CLUSTER

log = structlog.get_logger()


class Verdict(StrEnum):
    IDENTICAL = "identical"
    DIFFERENT = "different"
    NOT_EVALUATED = "not_evaluated"


class ObserveLoop(ClusterLoop):
    confirm = Confirm.EVERYTHING

    def start(self) -> None:
        super().start()
        for verdict in Verdict:
            metrics.OBSERVED.labels(verdict).set_function(functools.partial(self._count, verdict))

    def _count(self, verdict: Verdict) -> float:
        """A Cluster counts before its first pass too, so that "all identical" cannot be true of half a fleet."""
        memories = (self.memories.get(Key.of(cluster)) for cluster in filter(class_of, self._caches.all(CLUSTER)))
        return sum(
            verdict == (memory.verdict[0] if memory and memory.verdict else Verdict.NOT_EVALUATED)
            for memory in memories
        )

    async def _pass(self, cluster: Object, memory: Memory) -> None:
        try:
            plan = await self._plan(cluster, memory)
        except Exception as error:
            _conclude(
                memory, Verdict.NOT_EVALUATED, str(error) if isinstance(error, UserError) else type(error).__name__
            )
            raise
        if plan is None or plan.upgrade_plans is None:
            _conclude(
                memory, Verdict.NOT_EVALUATED, plan.outcome.message if plan else "its class has not been judged yet"
            )
        elif plan.steps:
            _conclude(memory, Verdict.DIFFERENT, *(f"{step.role}: {fields_of(step)}" for step in plan.steps))
        else:
            _conclude(memory, Verdict.IDENTICAL)


def _conclude(memory: Memory, verdict: Verdict, *details: str) -> None:
    if memory.verdict != (verdict, *details):
        memory.verdict = (verdict, *details)
        log.info("Observed", verdict=verdict.value, details=list(details))
