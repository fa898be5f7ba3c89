"""Takes the components of the controller through their stages: sync the caches, win the Lease, lead, and drain."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import nullcontext, suppress
from typing import Any, TypeAlias

import structlog

from api.errors import UserError
from reconciler.controllers.component import Component, Reconciler
from reconciler.controllers.writer import Writer
from reconciler.kube.events import EventRecorder
from reconciler.kube.tasks import Tasks
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS, Caches

Service: TypeAlias = Callable[[], Coroutine[Any, Any, None]]

DRAIN_SECONDS = 10
_EVENT_FLUSH_SECONDS = 2
_START_RETRY_SECONDS = 1
# No request and no extension takes this long, so a reconcile that does is stuck in a way that a restart ends.
_STUCK_SECONDS = 1800
log = structlog.get_logger()


class Manager:
    def __init__(
        self,
        components: Sequence[Component],
        tasks: Tasks,
        caches: Caches,
        writer: Writer,
        events: EventRecorder,
        sync_period: float,
    ) -> None:
        self.caches, self._components, self._tasks = caches, tuple(components), tasks
        self._writer, self._events, self._sync_period = writer, events, sync_period
        self._queues = [each.queue for each in components if isinstance(each, Reconciler)]
        self._stopping = asyncio.Event()
        self._is_prepared = False
        caches.relists.subscribe(self._pause)

    def stop(self) -> None:
        """Lets the reconciles under way finish, then ends `run`."""
        self._stopping.set()

    def liveness_fault(self) -> str | None:
        """Reports only what a restart would cure, and so not an API server that is away."""
        stuck = [queue.name for queue in self._queues if queue.longest_running > _STUCK_SECONDS]
        return f"a reconcile in queue {stuck[0]} is stuck" if stuck else None

    def readiness_fault(self) -> str | None:
        """Reports why the process is not ready. A standby is ready too, since it serves admission."""
        if not self._is_prepared:
            return "the caches are not synced"
        return next(filter(None, (each.readiness_fault() for each in self._components)), None)

    async def run(self, *services: Service) -> None:
        """Runs until `stop` is called. `services` are those that report on the manager itself, such as its probes."""
        try:
            async with self._tasks.running():
                for service in (*services, *(each.serve for each in self._components)):
                    self._tasks.spawn(service())
                self._tasks.spawn(self.caches.relists.run(self._resume))
                main = self._tasks.spawn(self._main())
                await self._stopping.wait()
                draining = [self._tasks.spawn(each.drain()) for each in self._components]
                await asyncio.gather(*draining, *([main] if self._writer.leading else []))
        except* UserError as failures:
            raise failures.exceptions[0] from None

    async def _main(self) -> None:
        await self._sync()
        for each in self._components:
            await each.prepare()
        log.info("Caches are synced", clusters=len(self.caches.all(CLUSTER)))
        for each in self._components:
            self._tasks.spawn(each.start())
        self._tasks.spawn(self._resync())
        self._is_prepared, elector = True, self._writer.elector
        async with elector.lead() if elector else nullcontext():
            if elector:
                await self.caches.relist(CLUSTER, CLUSTER_CLASS)
                for each in self._components:
                    await each.take_over()
            await self._lead()

    async def _sync(self) -> None:
        while True:
            try:
                await self.caches.start()
                break
            except UserError:  # The informer has logged it, and goes on trying.
                await asyncio.sleep(_START_RETRY_SECONDS)
        if not self.caches.informers(CLUSTER):
            log.warning("Cluster API's v1beta2 CRDs are not installed; waiting for them")

    async def _lead(self) -> None:
        self._writer.leading = True
        work = (*(each.lead() for each in self._components), self._events.run(self._is_busy))
        tasks = list(map(self._tasks.spawn, work))
        try:
            await self._stopping.wait()
            await asyncio.gather(*(queue.drain(DRAIN_SECONDS) for queue in self._queues))
            await self._events.flush(_EVENT_FLUSH_SECONDS)
        finally:
            self._writer.leading = False
            for task in tasks:
                task.cancel()

    def _pause(self) -> None:
        """Starts no reconcile while the caches are listed again. The writer refuses the writes of those under way."""
        for queue in self._queues:
            queue.pause()

    def _resume(self) -> None:
        for queue in self._queues:
            queue.restart()
        for each in self._components:
            each.after_relist()

    def _is_busy(self) -> bool:
        return (self.caches.relists.under_way or any(map(len, self._queues))) and not self._stopping.is_set()

    async def _resync(self) -> None:
        while True:
            self._writer.resumed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._writer.resumed.wait(), self._sync_period)
            for each in self._components:
                each.resync()
