"""Calls that share one process."""

import asyncio

import pytest
from yarl import URL

from api.errors import UserError
from reconciler.sandbox.certs import Authority
from reconciler.sources.extensions import calls, protocol
from reconciler.sources.extensions.registry import SharedRead
from reconciler.sources.extensions.transport import NoAnswer, Transport
from tests.support.extension import Extension, never
from tests.support.waiting import eventually_async


async def test_stuck_handlers_starve_no_other_and_our_own_queue_is_never_ignored(monkeypatch):
    monkeypatch.setattr(calls, "LONGEST_WAIT", 0.1)
    with Extension(Authority()) as server:
        for name in "abc":
            server.serve("GeneratePatches", never, name=name, timeoutSeconds=30)
        server.serve("ValidateTopology", lambda request: {"message": "here"})
        async with Transport() as transport:
            caller = calls.Caller(transport)
            extension = await caller.discover(protocol.Extension("vendor", URL(server.url), server.ca))
            *slow, quick = extension.handlers
            stuck = [asyncio.create_task(caller.call(extension, each, {}, {})) for each in slow * calls.CALLS_AT_ONCE]
            await eventually_async(lambda: len(server.requests("GeneratePatches")) == len(stuck))

            assert (await caller.call(extension, quick, {}, {})).message == "here"
            with pytest.raises(UserError, match=r"a\.vendor failed at GeneratePatches: it has been busy") as caught:
                await caller.call(extension, slow[0], {}, {})
            assert not isinstance(caught.value, NoAnswer)
            for task in stuck:
                task.cancel()
            await asyncio.wait(stuck)


async def test_callers_share_a_read_and_its_failure_but_never_one_that_began_before_them():
    reads = []

    async def read():
        reads.append(None)
        await asyncio.sleep(0)
        if len(reads) == 2:
            raise UserError("away")

    shared = SharedRead(read)
    first, *later = await asyncio.gather(*(shared() for _ in range(20)), return_exceptions=True)
    assert (first, set(map(str, later)), len(reads)) == (None, {"away"}, 2)
    await shared()
    assert len(reads) == 3
