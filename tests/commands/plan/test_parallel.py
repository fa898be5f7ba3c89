"""Work that is spread over processes."""

import os

from reconciler.commands.plan import parallel


async def test_each_item_is_done_once_and_what_needs_the_server_is_done_here(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})

    async def one(item):
        if item % 7 == 0 and parallel.is_forked():
            raise parallel.NeedsServer
        return item, os.getpid()

    async def many(items):
        return [await one(item) for item in items]

    items = range(3 * parallel.SMALLEST_SHARE)
    results = await parallel.spread(items, one, many)
    assert sorted(item for item, _ in results) == list(items)
    assert {item for item, pid in results if pid != os.getpid()} == {item for item in items if item % 3 and item % 7}
