"""What the manager runs: components, and among them reconcilers."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Generic, TypeVar

import structlog

from api.errors import UserError
from reconciler.controllers import metrics
from reconciler.kube.queue import WorkQueue

K = TypeVar("K", bound=Hashable)
log = structlog.get_logger()


class Component:
    """One part of the controller. It overrides the stages that it needs, which are in their order here."""

    async def serve(self) -> None:
        """Runs from the start of the process, in a standby too."""

    async def prepare(self) -> None:
        """Is awaited once the caches are synced, before any class is compiled."""

    async def start(self) -> None:
        """Runs once every component is prepared, in a standby too."""

    async def take_over(self) -> None:
        """Is awaited after winning the Lease, before any write. A cache may predate the last leader's writes."""

    async def lead(self) -> None:
        """Runs while this process is the leader."""

    def after_relist(self) -> None:
        """Is called when every kind has been listed again. What was derived from the caches may predate a restore."""

    def resync(self) -> None:
        """Is called at each sync period, and when writes may go on after a stop."""

    async def drain(self) -> None:
        """Is awaited when the process is asked to stop, in a standby too, while the caches still run."""

    def readiness_fault(self) -> str | None:
        return None


class Reconciler(Component, ABC, Generic[K]):
    """A component with a work queue. Each reconcile is timed and counted, and one that fails is retried."""

    queue: WorkQueue[K]
    failure: str  # What the log says when a reconcile fails.

    @abstractmethod
    async def reconcile(self, key: K) -> None:
        """Reconciles one key. Raises UserError to be retried after a back-off."""

    def is_due(self, key: K) -> bool:
        """Returns whether a queued key needs a reconcile now."""
        return True

    def log_fields(self, key: K) -> dict[str, str]:
        return {"object": str(key)}

    async def lead(self) -> None:
        self.resync()
        await self.queue.run(self.process)

    async def process(self, key: K) -> None:
        try:
            if not self.is_due(key):
                return
            with metrics.RECONCILE_DURATION.labels(self.queue.name).time():
                await self.reconcile(key)
        except UserError as error:
            metrics.RECONCILES.labels(self.queue.name, "error").inc()
            log.warning(self.failure, **self.log_fields(key), error=str(error), retry_in=round(self.retry(key), 1))
        else:
            metrics.RECONCILES.labels(self.queue.name, "success").inc()
            self.queue.forget(key)

    def retry(self, key: K) -> float:
        """Queues a key that failed, and returns the delay."""
        return self.queue.retry(key)
