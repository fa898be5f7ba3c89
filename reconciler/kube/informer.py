"""Keeps a cache up to date: list, then watch, and recover from whatever ends the watch."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from enum import Enum, StrEnum, auto
from types import MappingProxyType

import structlog

from api.errors import UserError
from api.objects import Object
from reconciler.kube import metrics
from reconciler.kube.cache import Cache, Indexer
from reconciler.kube.client import IDLE_TIMEOUT, PAGE_SIZE, Client
from reconciler.kube.errors import ApiError, NotFound, Unreachable, redacted
from reconciler.kube.pacing import TimeSlice, backoff
from reconciler.kube.resource import Resource

FIRST_DELAY = 0.1
LONGEST_DELAY = 15.0
HEALTHY_SECONDS = 1.0  # A watch that lasts this long resets the back-off.

log = structlog.get_logger()


class State(Enum):
    LISTING = auto()
    WATCHING = auto()


class Ending(StrEnum):
    """Why a list or a watch stopped."""

    CLOSED = auto()
    CUT = auto()
    SILENT = auto()
    EXPIRED = auto()
    THROTTLED = auto()
    UNAUTHORIZED = auto()
    FORBIDDEN = auto()
    NOT_FOUND = auto()
    UNREACHABLE = auto()
    ERROR = auto()


_ENDING_BY_STATUS = {
    401: Ending.UNAUTHORIZED,
    403: Ending.FORBIDDEN,
    404: Ending.NOT_FOUND,
    410: Ending.EXPIRED,
    429: Ending.THROTTLED,
}


def advance(state: State, ending: Ending) -> State:
    # A server that was away may have been restored from a backup. It would accept our version and then say nothing.
    return state if ending in (Ending.CLOSED, Ending.CUT, Ending.THROTTLED) else State.LISTING


def _ending(error: Exception, streaming: bool) -> Ending:
    if isinstance(error, Unreachable):
        if streaming:
            return Ending.SILENT if error.timed_out else Ending.CUT
        return Ending.UNREACHABLE
    return _ENDING_BY_STATUS.get(error.status, Ending.ERROR) if isinstance(error, ApiError) else Ending.ERROR


class Informer(Cache):
    """Keeps one cache up to date. While `error` is set, the cache keeps what it last knew."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        *,
        namespace: str | None = None,
        selector: str = "",
        trim: Callable[[Object], Object] = lambda obj: obj,
        indexes: Mapping[str, Indexer] = MappingProxyType({}),
        page_size: int = PAGE_SIZE,
        idle_timeout: float = IDLE_TIMEOUT,
    ) -> None:
        super().__init__(resource, namespace, selector, trim, indexes)
        self.error: Exception | None = None
        self._client, self._page_size, self._idle_timeout = client, page_size, idle_timeout
        self._last_good = time.monotonic()
        self._failures = 0
        self._first_list_ended = asyncio.Event()
        self._awaiting_list: list[asyncio.Future[None]] = []
        self._interruption: asyncio.Timeout | None = None

    @property
    def staleness(self) -> float:
        """Returns seconds since the watch was last known good. On a quiet kind it climbs towards the idle timeout."""
        return time.monotonic() - self._last_good

    async def wait_synced(self) -> None:
        """Waits for the first list, and raises the latest error if it has failed so far."""
        await self._first_list_ended.wait()
        if self.error and not self.synced:
            raise self.error.with_traceback(None)

    async def relist(self) -> None:
        """Waits for a list that begins after this call, and raises its error if it fails."""
        listed = asyncio.get_running_loop().create_future()
        self._awaiting_list.append(listed)
        if self._interruption and not self._interruption.expired():
            self._interruption.reschedule(0)
        await listed

    async def refresh(self, namespace: str, name: str) -> Object | None:
        """Asks the server about one object. None if it is gone, or outside this cache's namespace or selector."""
        key = (namespace if self.resource.namespaced else "", name)
        known = self._table.entries.get(key)
        try:
            self.record(await self._client.get(self.resource, namespace, name))
        except NotFound:
            if known:  # One that has appeared since may be newer than the answer.
                self.forget({"metadata": {"namespace": key[0], "name": name, "uid": known.uid}})
        return self.get(namespace, name)

    async def run(self) -> None:
        with (
            metrics.WATCH_STALENESS.sampling(str(self.resource), lambda: self.staleness),
            metrics.CACHE_OBJECTS.sampling(str(self.resource), lambda: len(self._table.entries)),
        ):
            state = State.LISTING
            while True:
                state = await self._step(State.LISTING if self._awaiting_list else state)

    async def _step(self, state: State) -> State:
        ending = None
        if state is State.LISTING and not (ending := await self._list()):
            return State.WATCHING
        async with self._until_relist():
            ending = ending or await self._watch()
            metrics.WATCH_RESTARTS.labels(str(self.resource), ending).inc()
            await self._back_off()
        return advance(state, ending) if ending else State.LISTING

    async def _list(self) -> Ending | None:
        waiters, self._awaiting_list = self._awaiting_list, []
        ending = None
        try:
            await self.replace(
                self._client.pages(self.resource, self.namespace, selector=self.selector, size=self._page_size)
            )
            self._is_good()
        except Exception as error:
            ending = self._failed(error, streaming=False)
        except asyncio.CancelledError:
            self._awaiting_list += waiters
            raise
        self._first_list_ended.set()
        for waiter in waiters:
            if waiter.cancelled():
                continue
            if self.error:
                waiter.set_exception(self.error)
            else:
                waiter.set_result(None)
        return ending

    async def _watch(self) -> Ending:
        opened, time_slice = None, TimeSlice()
        try:
            async with self._client.watch(
                self.resource,
                self.namespace,
                since=str(self._position),
                selector=self.selector,
                idle_timeout=self._idle_timeout,
            ) as events:
                opened = time.monotonic()
                self._is_good()
                async for event in events:
                    self.deliver(event)
                    self._last_good = time.monotonic()
                    if time_slice.spent:
                        await time_slice.renew()
        except Exception as error:
            return self._failed(error, streaming=opened is not None)
        finally:
            if opened and time.monotonic() - opened >= HEALTHY_SECONDS:
                self._failures = 0
        self._is_good()
        return Ending.CLOSED

    async def _back_off(self) -> None:
        self._failures += 1
        if self._failures > 1:
            await asyncio.sleep(backoff(self._failures - 2, FIRST_DELAY, LONGEST_DELAY))

    @asynccontextmanager
    async def _until_relist(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(0 if self._awaiting_list else None) as self._interruption:
                yield
        except TimeoutError:
            pass
        finally:
            self._interruption = None

    def _is_good(self) -> None:
        self.error, self._last_good = None, time.monotonic()

    def _failed(self, error: Exception, streaming: bool) -> Ending:
        ending = _ending(error, streaming)
        if not isinstance(error, UserError):
            log.error("Watch failed", resource=str(self.resource), **redacted(error))
        elif ending is not Ending.EXPIRED and str(error) != str(self.error):
            log.warning("Watch interrupted", resource=str(self.resource), error=str(error))
        self.error = error
        return ending
