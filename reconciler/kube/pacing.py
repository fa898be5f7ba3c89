"""Ways to wait: a rate limit, a back-off, and pauses that let other tasks run."""

import asyncio
import heapq
import itertools
import random
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import TypeVar

T = TypeVar("T")


class RateLimit:
    """A token bucket. Callers go in the order in which they came."""

    def __init__(self, qps: float, burst: int) -> None:
        self._qps, self._burst = qps, max(burst, 1)
        self._tokens, self._filled = float(self._burst), time.monotonic()

    async def wait(self) -> None:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._filled) * self._qps) - 1
        self._filled = now
        if self._tokens < 0:
            await asyncio.sleep(-self._tokens / self._qps)


class TimeSlice:
    """Lets a long computation share the event loop, without the cost of yielding to it on every item."""

    SECONDS = 0.01

    def __init__(self) -> None:
        self._ends = time.monotonic() + self.SECONDS

    @property
    def spent(self) -> bool:
        return time.monotonic() > self._ends

    async def renew(self) -> None:
        await asyncio.sleep(0)
        self._ends = time.monotonic() + self.SECONDS


class Background:
    """Shares the processor among long computations, so that any number of them delays the event loop as one does."""

    # Computations take turns until they have had this many, so a short one never waits for a long one to end. After
    # that they finish in order of arrival, so that only one holds much memory.
    _FAIR_TURNS = 12
    # The event loop waits this long for the interpreter's lock after each system call. Python's default is 5 ms.
    _SWITCH_SECONDS = 0.0005

    def __init__(self) -> None:
        self._turnstile = asyncio.Lock()
        self._arrivals = itertools.count()
        self._guard = threading.Lock()
        self._waiting: list[tuple[int, int, threading.Event]] = []
        self._is_busy = False

    async def renew(self, time_slice: TimeSlice) -> None:
        """Renews the slice of a computation on the event loop. Only one goes on in each turn of the loop."""
        async with self._turnstile:
            await time_slice.renew()

    async def run(self, work: Callable[[Callable[[], None]], T]) -> T:
        """Runs `work` in a thread. It is given a function to call often, which waits for its turn or cancels it."""
        sys.setswitchinterval(self._SWITCH_SECONDS)
        result, abandoned = Future[T](), threading.Event()
        result.set_running_or_notify_cancel()
        threading.Thread(target=self._work, args=(work, result, abandoned), daemon=True).start()
        try:
            return await asyncio.wrap_future(result)
        finally:
            abandoned.set()

    def _work(self, work: Callable[[Callable[[], None]], T], result: Future[T], abandoned: threading.Event) -> None:
        arrival, turns = next(self._arrivals), itertools.count(1)

        def pause() -> None:
            if abandoned.is_set():
                raise CancelledError
            self._wait(min(next(turns), self._FAIR_TURNS), arrival, has_turn=True)

        self._wait(0, arrival, has_turn=False)
        try:
            result.set_result(work(pause))
        except Exception as error:
            result.set_exception(error)
        finally:
            with self._guard:
                self._hand_over()

    def _wait(self, turns: int, arrival: int, *, has_turn: bool) -> None:
        turn = threading.Event()
        with self._guard:
            heapq.heappush(self._waiting, (turns, arrival, turn))
            if has_turn or not self._is_busy:
                self._hand_over()
        turn.wait()

    def _hand_over(self) -> None:
        self._is_busy = bool(self._waiting)
        if self._waiting:
            heapq.heappop(self._waiting)[2].set()


def backoff(failures: int, first: float, longest: float) -> float:
    """Returns a delay that doubles with each failure. Jitter spreads out the retries of those that failed together."""
    return min(first * 2.0 ** min(failures, 32), longest / 1.2) * random.uniform(1, 1.2)
