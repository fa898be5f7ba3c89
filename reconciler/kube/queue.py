"""A work queue of keys, with priorities, timers and back-off. No key is processed by two workers at once."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, NamedTuple, Protocol, TypeVar

import structlog

from reconciler.kube import metrics
from reconciler.kube.errors import redacted
from reconciler.kube.pacing import backoff

FIRST_RETRY = 0.5
LONGEST_RETRY = 300.0

K = TypeVar("K", bound=Hashable)
log = structlog.get_logger()


class Priority(IntEnum):
    """How urgent a key is. The lowest number goes first."""

    URGENT = 0
    NORMAL = 1
    BACKGROUND = 2
    IDLE = 3


class Cancellable(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    """The part of an event loop that keeps time."""

    def time(self) -> float: ...

    def call_at(self, when: float, callback: Callable[[], None], /) -> Cancellable: ...


class _Timer(NamedTuple):
    due: float
    handle: Cancellable


@dataclass(eq=False)
class _Turn:
    """One run of the handler."""

    priority: Priority
    started: float
    again: Priority | None = None  # Set if the key was added meanwhile.
    releases: int = 0
    over: bool = False


class WorkQueue(Generic[K]):
    def __init__(
        self, name: str, concurrency: int, background_concurrency: int | None = None, clock: Clock | None = None
    ) -> None:
        self.name = name
        self._concurrency = concurrency
        self._background_concurrency = background_concurrency or max(1, concurrency - 1)
        self._given_clock = clock
        self._due: dict[K, Priority] = {}
        self._lanes: list[OrderedDict[K, None]] = [OrderedDict() for _ in Priority]
        self._timers: dict[K, dict[Priority, _Timer]] = {}
        self._failures: dict[K, int] = {}
        self._processing: dict[K, _Turn] = {}
        self._with_slot: set[_Turn] = set()  # The runs that hold a worker slot.
        self._returning: deque[tuple[_Turn, asyncio.Future[None]]] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._wake = asyncio.Event()
        self._draining = self._paused = False
        self._turn: ContextVar[_Turn | None] = ContextVar(f"turn in {name}", default=None)

    def __len__(self) -> int:
        """Counts the keys that are due. Timers do not count."""
        return len(self._due) + sum(turn.again is not None for turn in list(self._processing.values()))

    @property
    def idle(self) -> bool:
        """Reports whether no key is due or being processed. Timers may still be set."""
        return not self._due and not self._processing

    @property
    def longest_running(self) -> float:
        return max((self._clock.time() - turn.started for turn in self._processing.values()), default=0.0)

    @property
    def _clock(self) -> Clock:
        return self._given_clock or asyncio.get_running_loop()

    def add(self, key: K, priority: Priority = Priority.NORMAL, after: float = 0.0) -> None:
        """Schedules one run within `after` seconds. Any run that starts from now on counts, and cancels the timer."""
        if after > 0:
            self._set_timer(key, priority, self._clock.time() + after)
        elif turn := self._processing.get(key):
            turn.again = priority if turn.again is None else min(turn.again, priority)
        elif (current := self._due.get(key)) is None or priority < current:
            if current is not None:
                del self._lanes[current][key]
            self._due[key] = priority
            self._lanes[priority][key] = None
            self._wake.set()

    def retry(self, key: K) -> float:
        """Adds the key after its back-off, and returns that delay."""
        failures = self._failures.get(key, 0)
        self._failures[key] = failures + 1
        delay, turn = backoff(failures, FIRST_RETRY, LONGEST_RETRY), self._processing.get(key)
        # Keys that keep failing must not crowd out a fresh edit.
        self.add(key, max(turn.priority, Priority.NORMAL) if turn else Priority.NORMAL, delay)
        metrics.QUEUE_RETRIES.labels(self.name).inc()
        return delay

    def forget(self, key: K) -> None:
        """Resets the key's back-off."""
        self._failures.pop(key, None)

    def pause(self) -> None:
        """Stops starting keys. They can still be added."""
        self._paused = True

    def restart(self) -> None:
        """Ends a pause. Handlers that began before it are cancelled, and their keys retried."""
        for task in self._tasks if self._paused else ():
            task.cancel()
        self._paused = False
        self._wake.set()

    async def run(self, handler: Callable[[K], Awaitable[None]]) -> None:
        """Runs until cancelled, and then cancels the handlers."""
        try:
            with (
                metrics.QUEUE_DEPTH.sampling(self.name, self.__len__),
                metrics.QUEUE_ACTIVE.sampling(self.name, self._processing.__len__),
            ):
                while True:
                    if self._resume_one() or self._start_one(handler):
                        await asyncio.sleep(0)  # Start one per iteration of the loop: each may compute for a while.
                    else:
                        self._wake.clear()
                        await self._wake.wait()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self._draining = False

    async def drain(self, timeout: float) -> bool:
        """Stops starting keys in this run, and returns whether those being processed finished in time."""
        self._draining = True
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)
        return not self._processing

    @asynccontextmanager
    async def release_slot(self) -> AsyncIterator[None]:
        """Releases the calling handler's worker slot during a slow wait. Its key still counts as being processed."""
        turn = self._turn.get()
        if not turn or turn.over:
            yield
            return
        turn.releases += 1
        self._free_slot(turn)
        try:
            yield
        finally:
            turn.releases -= 1
            if not turn.releases and not turn.over:
                await self._regain_slot(turn)

    async def _regain_slot(self, turn: _Turn) -> None:
        if (task := asyncio.current_task()) and task.cancelling():
            self._with_slot.add(turn)  # The queue may have stopped, and would never grant a slot.
            return
        granted = asyncio.get_running_loop().create_future()
        self._returning.append((turn, granted))
        self._wake.set()
        await granted

    def _set_timer(self, key: K, priority: Priority, due: float) -> None:
        # Each priority has its own timer, so that a later urgent one does not raise the priority of an earlier one.
        timers = self._timers.setdefault(key, {})
        if timer := timers.get(priority):
            if timer.due <= due:
                return
            timer.handle.cancel()

        def ring() -> None:
            del timers[priority]
            self.add(key, priority)

        timers[priority] = _Timer(due, self._clock.call_at(due, ring))

    def _has_slot(self, priority: Priority) -> bool:
        if len(self._with_slot) >= self._concurrency:
            return False
        if priority < Priority.BACKGROUND:
            return True
        return sum(turn.priority >= Priority.BACKGROUND for turn in self._with_slot) < self._background_concurrency

    def _free_slot(self, turn: _Turn) -> None:
        self._with_slot.discard(turn)
        self._wake.set()

    def _resume_one(self) -> bool:
        for turn, granted in self._returning:
            if granted.cancelled() or self._has_slot(turn.priority):
                self._returning.remove((turn, granted))
                if not granted.cancelled():
                    granted.set_result(None)
                if not turn.over and not turn.releases:
                    self._with_slot.add(turn)
                return True
        return False

    def _start_one(self, handler: Callable[[K], Awaitable[None]]) -> bool:
        lane = next(filter(None, self._lanes), None)
        if self._draining or self._paused or not lane or not self._has_slot(self._due[next(iter(lane))]):
            return False
        key, _ = lane.popitem(last=False)
        for timer in self._timers.pop(key, {}).values():
            timer.handle.cancel()
        turn = self._processing[key] = _Turn(self._due.pop(key), self._clock.time())
        self._with_slot.add(turn)
        task = asyncio.create_task(self._handle(handler, key, turn))
        self._tasks.add(task)
        task.add_done_callback(lambda _: self._finish(task, key, turn))
        return True

    async def _handle(self, handler: Callable[[K], Awaitable[None]], key: K, turn: _Turn) -> None:
        self._turn.set(turn)
        try:
            await handler(key)
        except Exception as error:
            delay = round(self.retry(key), 1)
            log.error("Handler failed", queue=self.name, key=str(key), retry_in=delay, **redacted(error))

    def _finish(self, task: asyncio.Task[None], key: K, turn: _Turn) -> None:
        if task.cancelled():
            self.retry(key)  # Its work is not done.
        turn.over = True
        self._tasks.remove(task)
        del self._processing[key]
        self._free_slot(turn)
        if turn.again is not None:
            self.add(key, turn.again)
