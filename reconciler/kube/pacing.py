"""Ways to wait: a rate limit, a back-off, and a pause that lets other tasks run."""

import asyncio
import random
import time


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


def backoff(failures: int, first: float, longest: float) -> float:
    """Returns a delay that doubles with each failure. Jitter spreads out the retries of those that failed together."""
    return min(first * 2.0 ** min(failures, 32), longest / 1.2) * random.uniform(1, 1.2)
