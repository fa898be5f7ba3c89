"""A client whose lists come from watches, so that `status --watch` lists each kind only once."""

import asyncio
import logging
from contextlib import suppress

import structlog

from api.errors import UserError
from api.objects import Object
from reconciler.kube.client import Client
from reconciler.kube.config import Connection
from reconciler.kube.informer import Informer
from reconciler.kube.resource import Resource

_BATCH_SECONDS = 0.5
_PROBE_SECONDS = 2


class WatchingClient(Client):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, page_size=0)
        self._informers: dict[tuple[Resource, str | None, str], Informer] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._changed = asyncio.Event()
        # An informer would log to standard output. `notes` says the same.
        structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await super().__aexit__()

    def notes(self) -> list[str]:
        """Names each watch that is failing."""
        errors = (each.error for each in self._informers.values() if each.synced)
        return [f"what is shown may be out of date: {each}" for each in errors if isinstance(each, UserError)]

    async def change(self) -> None:
        """Waits until an object or the notes have changed, and a little longer for the changes that come with that."""
        before = self._health()
        while not self._changed.is_set() and self._health() == before:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _PROBE_SECONDS)
        await asyncio.sleep(_BATCH_SECONDS)
        self._changed.clear()

    def _health(self) -> tuple[object, ...]:
        return self.notes(), [each.synced for each in self._informers.values()]

    async def list(self, resource: Resource, namespace: str | None = None, *, selector: str = "") -> list[Object]:
        key = resource, namespace, selector
        if key not in self._informers:
            informer = self._informers[key] = Informer(
                self, resource, namespace=namespace, selector=selector, page_size=0
            )
            informer.subscribe(lambda *_: self._changed.set())
            self._tasks.append(asyncio.create_task(informer.run()))
        await self._informers[key].wait_synced()
        return self._informers[key].all()
