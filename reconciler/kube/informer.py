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
from reconciler.kube.client import IDLE_TIMEOUT, PAGE_SIZE, SHORTEST_WATCH, Client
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


class Sign(StrEnum):
    """A reason to think that the server was restored from a backup."""

    BROKEN_WATCH = auto()  # It ended before its time, and is resumed. One alone means little.
    LOST_WATCH = auto()  # It cannot be resumed.
    OLDER_VERSION = auto()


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
        self.on_sign: Callable[[Sign], None] = lambda _: None
        self.up_to_date = asyncio.Event()  # Clear from `invalidate` until a list that began after it has ended.
        self.up_to_date.set()
        self._invalidations = 0
        self._is_failing = False  # A lost watch has been reported, and none has lasted since.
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

    @property
    def outdated(self) -> bool:
        return not self.up_to_date.is_set()

    def invalidate(self) -> None:
        """Marks the contents as outdated, and lists again."""
        self._invalidations += 1
        self.up_to_date.clear()
        self.interrupt()

    def interrupt(self) -> None:
        """Ends the watch or the back-off, and lists again. A list that is under way goes on."""
        if self._interruption and not self._interruption.expired():
            self._interruption.reschedule(0)

    async def wait_synced(self) -> None:
        """Waits for the first list, and raises the latest error if it has failed so far."""
        await self._first_list_ended.wait()
        if self.error and not self.synced:
            raise self.error.with_traceback(None)

    async def relist(self) -> None:
        """Waits for a list that begins after this call, and raises its error if it fails."""
        listed = asyncio.get_running_loop().create_future()
        self._awaiting_list.append(listed)
        self.interrupt()
        await listed

    async def refresh(self, namespace: str, name: str) -> Object | None:
        """Asks the server about one object. None if it is gone, or outside this cache's namespace or selector."""
        key = (namespace if self.resource.namespaced else "", name)
        known, mark = self._table.entries.get(key), self.mark(namespace, name)
        try:
            obj = await self._client.get(self.resource, namespace, name)
            self.check(obj, mark)
            self.record(obj)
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
                state = await self._step(State.LISTING if self._awaiting_list or self.outdated else state)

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
        ending, invalidations = None, self._invalidations
        try:
            await self.replace(
                self._client.pages(self.resource, self.namespace, selector=self.selector, size=self._page_size)
            )
            self._record_success()
            if invalidations == self._invalidations:
                self.up_to_date.set()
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
                self._record_success()
                async for event in events:
                    self.deliver(event)
                    self._last_good = time.monotonic()
                    if time_slice.spent:
                        await time_slice.renew()
        except Exception as error:
            ending = self._failed(error, streaming=opened is not None)
        else:
            ending = Ending.CLOSED
            self._record_success()
        finally:
            lasted = time.monotonic() - opened if opened else 0
            if lasted >= HEALTHY_SECONDS:
                self._failures, self._is_failing = 0, False
        self._report_sign(ending, lasted)
        return ending

    def _report_sign(self, ending: Ending, lasted: float) -> None:
        """Reports a watch's end if a restore could be behind it. A kind whose watches keep failing does so once."""
        is_on_time = ending is Ending.CLOSED and lasted >= SHORTEST_WATCH * self._idle_timeout - 1
        if is_on_time or ending in (Ending.THROTTLED, Ending.FORBIDDEN, Ending.NOT_FOUND):
            return
        if ending in (Ending.CLOSED, Ending.CUT):
            self.on_sign(Sign.BROKEN_WATCH)
        elif ending is Ending.UNREACHABLE or not self._is_failing:
            self._is_failing = True
            self.on_sign(Sign.LOST_WATCH)

    def _went_back(self) -> None:
        if not self.outdated:
            self.on_sign(Sign.OLDER_VERSION)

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

    def _record_success(self) -> None:
        self.error, self._last_good = None, time.monotonic()

    def _failed(self, error: Exception, streaming: bool) -> Ending:
        ending = _ending(error, streaming)
        if not isinstance(error, UserError):
            log.error("Watch failed", resource=str(self.resource), **redacted(error))
        elif ending is not Ending.EXPIRED and str(error) != str(self.error):
            log.warning("Watch interrupted", resource=str(self.resource), error=str(error))
        self.error = error
        return ending
