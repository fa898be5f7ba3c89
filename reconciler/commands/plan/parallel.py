"""Spreads pure work over the cores. Forked processes inherit all that has been read, so only results are copied."""

import asyncio
import multiprocessing
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

SMALLEST_SHARE = 100
_MOST_PROCESSES = 4
_inherited: list[Callable[[int], Awaitable[Any]]] = []


class NeedsServer(Exception):
    """Raised in a forked process, whose connections are its parent's. The parent then does that item itself."""


def is_forked() -> bool:
    return bool(_inherited)


async def spread(
    items: Sequence[T], one: Callable[[T], Awaitable[R]], many: Callable[[Sequence[T]], Awaitable[list[R]]]
) -> list[R]:
    """The results, in no order. Other processes call `one` for each item of their share, and this one `many`."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1  # Elsewhere a fork is not safe.
    count = min(cores, _MOST_PROCESSES, len(items) // SMALLEST_SHARE)
    if count < 2:
        return await many(items)

    async def share(number: int) -> list[R | None]:
        results: list[R | None] = []
        for item in items[number::count]:
            try:
                results.append(await one(item))
            except NeedsServer:
                results.append(None)
        return results

    with ProcessPoolExecutor(count - 1, multiprocessing.get_context("fork"), _inherited.append, (share,)) as pool:
        others = {number: asyncio.wrap_future(pool.submit(_run_share, number)) for number in range(1, count)}
        done, left = await many(items[::count]), []
        for number, other in others.items():
            for item, result in zip(items[number::count], await other, strict=True):
                done += [] if result is None else [result]
                left += [item] if result is None else []
    return done + await many(left)


def _run_share(number: int) -> Any:
    async def run() -> Any:
        return await _inherited[0](number)

    return asyncio.run(run())
