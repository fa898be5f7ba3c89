"""Puts the loops together and runs them. Optional features attach themselves here before it starts."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from typing import Any, TypeAlias

import structlog

from api.errors import UserError
from reconciler.controllers.classes import ClassReconciler
from reconciler.controllers.cleanup import CleanupReconciler
from reconciler.controllers.clusters.observer import Observer
from reconciler.controllers.clusters.reconciler import ClusterReconciler
from reconciler.controllers.strays import StraySweeper
from reconciler.controllers.writer import Writer
from reconciler.kube.client import Client
from reconciler.kube.events import EventRecorder
from reconciler.kube.lease import Elector
from reconciler.kube.queue import WorkQueue
from reconciler.sources.answers import Answers
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS, Caches
from reconciler.sources.settings import Settings

Service: TypeAlias = Callable[[], Coroutine[Any, Any, None]]

DRAIN_SECONDS = 10
_EVENT_FLUSH_SECONDS = 2
_START_RETRY_SECONDS = 1
# No request and no extension takes this long, so a pass that does is stuck in a way that a restart ends.
_STUCK_SECONDS = 1800
log = structlog.get_logger()


class Manager:
    def __init__(self, client: Client, settings: Settings, elector: Elector | None = None) -> None:
        self.client, self.settings, self.elector = client, settings, elector
        self._tasks = asyncio.TaskGroup()
        self._running: set[asyncio.Task[None]] = set()
        self._stopping = asyncio.Event()
        self.caches = Caches(client, settings, self.spawn)
        self.writer = Writer(client, self.caches)
        self.answers = Answers(client, self.caches)
        self.events = EventRecorder(client, "topologist")
        self.classes = ClassReconciler(self.caches, self.writer, self.answers, settings)
        loop = Observer if settings.observe else ClusterReconciler
        self.clusters = loop(self.caches, self.writer, self.answers, self.events, settings, self.classes.blueprint_for)
        self.classes.subscribe(self.clusters.triggers.add_class)
        self.cleanup = CleanupReconciler(client, self.caches, self.writer)
        self.strays = StraySweeper(client, self.caches, self.writer, self.clusters, settings)
        self.synced = asyncio.Event()

        self.services: list[Service] = []  # Run from the start, in a standby too.
        self.preparations: list[Service] = []  # Awaited once the Clusters are in, before any class is judged.
        self.takeovers: list[Service] = []  # Awaited on taking over from another leader, before any write.
        self.leader_services: list[Service] = []  # Run while we may write.
        self.resyncs: list[Callable[[], None]] = [self.classes.add_all, self.clusters.triggers.add_all]
        self.queues: list[WorkQueue[Any]] = [self.classes.queue, self.clusters.queue, self.cleanup.queue]
        self.guards: list[Callable[[], None]] = [self._check_writing]  # Each may refuse a write by raising UserError.
        self.readiness_checks: list[Callable[[], str | None]] = []
        client.guard = self._guard

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs until the runtime stops. An exception in it stops the runtime."""
        task = self._tasks.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def stop(self) -> None:
        """Lets the passes in hand finish, then ends `run`."""
        self._stopping.set()

    def liveness_fault(self) -> str | None:
        """Only what a restart would cure. An API server that is away is not such a thing."""
        stuck = [queue.name for queue in self.queues if queue.longest_running > _STUCK_SECONDS]
        return f"a pass in queue {stuck[0]} is stuck" if stuck else None

    def readiness_fault(self) -> str | None:
        """A standby is ready too, since it serves admission."""
        if not self.synced.is_set():
            return "the caches are not synced"
        return next(filter(None, (check() for check in self.readiness_checks)), None)

    async def run(self) -> None:
        try:
            async with self._tasks:
                for service in self.services:
                    self.spawn(service())
                main = self.spawn(self._main())
                await self._stopping.wait()
                if self.clusters.triggers.enabled:
                    await main
                for task in self._running:
                    task.cancel()
        except* UserError as failures:
            raise failures.exceptions[0] from None

    async def _main(self) -> None:
        await self._sync()
        for prepare in self.preparations:
            await prepare()
        log.info("Caches are synced", clusters=len(self.caches.all(CLUSTER)))
        self.spawn(self.classes.queue.run(self.classes.reconcile))
        self.synced.set()
        async with self.elector.lead() if self.elector else nullcontext():
            if self.elector:
                await self._catch_up()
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

    async def _catch_up(self) -> None:
        """A watch that lags could show us objects from before the last leader's writes."""
        self.classes.distrust_caches()
        self.clusters.distrust_caches()
        informers = [*self.caches.informers(CLUSTER), *self.caches.informers(CLUSTER_CLASS)]
        await asyncio.gather(*(informer.relist() for informer in informers), return_exceptions=True)
        for take_over in self.takeovers:
            await take_over()

    async def _lead(self) -> None:
        work: list[Service] = [lambda: self.clusters.queue.run(self.clusters.reconcile), self.strays.run, self._resync]
        if not self.settings.observe:
            self.writer.leading = True
            work += [lambda: self.cleanup.queue.run(self.cleanup.reconcile), self._send_events, *self.leader_services]
            self.resyncs.append(self.cleanup.add_all)
            self.cleanup.add_all()
        self.classes.add_all()
        self.clusters.start()
        tasks = [self.spawn(service()) for service in work]
        try:
            await self._stopping.wait()
            await asyncio.gather(*(queue.drain(DRAIN_SECONDS) for queue in self.queues))
            await self.events.flush(_EVENT_FLUSH_SECONDS)
        finally:
            self.writer.leading = False
            for task in tasks:
                task.cancel()

    async def _send_events(self) -> None:
        await self.events.run(is_busy=lambda: len(self.clusters.queue) > 0 and not self._stopping.is_set())

    async def _resync(self) -> None:
        while True:
            await asyncio.sleep(self.settings.sync_period)
            for resync in self.resyncs:
                resync()

    def _check_writing(self) -> None:
        if not self.writer.leading:
            raise UserError("this process does not write: it observes, stands by or is stopping")
        if self.elector:
            self.elector.check()

    def _guard(self) -> None:
        for guard in self.guards:
            guard()
