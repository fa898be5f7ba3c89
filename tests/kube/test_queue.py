import asyncio
from collections import defaultdict

import pytest
from structlog.testing import capture_logs

from reconciler.kube.queue import Priority, WorkQueue
from tests.kube.helpers import growth, metric

URGENT, NORMAL, BACKGROUND, IDLE = Priority


async def settle():
    for _ in range(50):
        await asyncio.sleep(0)


class Clock:
    def __init__(self):
        self.now, self.timers = 0, []

    def time(self):
        return self.now

    def call_at(self, when, callback):
        handle = asyncio.Handle(callback, (), asyncio.get_running_loop())
        self.timers.append((when, handle, callback))
        return handle

    async def advance(self, seconds):
        self.now += seconds
        for timer in [timer for timer in self.timers if timer[0] <= self.now]:
            self.timers.remove(timer)
            if not timer[1].cancelled():
                timer[2]()
        await settle()


class Bench:
    """A queue whose handlers each wait until they are told to finish."""

    def __init__(self, spawn, concurrency=1, background=None):
        self.clock, self.started, self.gates = Clock(), [], defaultdict(asyncio.Queue)
        self.queue = WorkQueue("test", concurrency, background, clock=self.clock)
        self.running = spawn(self.queue.run(self.handle))

    async def handle(self, key):
        self.started.append(key)
        if key.startswith("slow"):
            async with self.queue.release_slot():
                await self.gates[f"{key} answers"].get()
            self.started.append(f"{key} resumed")
        if await self.gates[key].get():
            raise ValueError("hunter" + "2")

    async def add(self, *keys, priority=NORMAL, after=0):
        for key in keys:
            self.queue.add(key, priority, after)
        await settle()

    async def finish(self, *keys, fail=False):
        for key in keys:
            self.gates[key].put_nowait(fail)
        await settle()


@pytest.fixture
def bench(spawn):
    return lambda *args: Bench(spawn, *args)


async def test_keys_go_by_priority_then_in_order_and_duplicates_merge_upwards(bench):
    b = bench()
    await b.add("first")
    for key, priority in ("d", IDLE), ("c", BACKGROUND), ("b1", NORMAL), ("b2", NORMAL), ("a", IDLE):
        await b.add(key, priority=priority)
    await b.add("a", priority=URGENT)
    await b.add("b1", priority=IDLE)
    assert len(b.queue) == metric("queue_depth", queue="test") == 5
    await b.finish("first", "a", "b1", "b2", "c", "d")
    assert b.started == ["first", "a", "b1", "b2", "c", "d"]
    assert b.queue.idle


async def test_timers_merge_to_the_soonest(bench):
    b = bench()
    for after in 10, 2, 5:
        await b.add("a", after=after)
    await b.clock.advance(1.9)
    assert b.started == []
    await b.clock.advance(0.1)
    await b.finish("a")
    await b.clock.advance(60)
    assert b.started == ["a"]


@pytest.mark.parametrize(("waited", "order"), [(1, ["normal", "sweep"]), (60, ["sweep", "normal"])])
async def test_an_urgent_timer_promotes_a_key_only_when_it_rings(bench, waited, order):
    b = bench()
    await b.add("first")
    await b.add("sweep", priority=BACKGROUND)
    await b.add("sweep", priority=URGENT, after=60)
    await b.add("normal")
    await b.clock.advance(waited)
    await b.finish("first", "sweep", "normal")
    assert b.started[1:] == order


async def test_a_key_added_while_in_hand_runs_once_more_afterwards(bench):
    b = bench(4)
    await b.add("a")
    await b.add("a", "a")
    await b.clock.advance(7)
    assert (b.started, len(b.queue), b.queue.longest_running) == (["a"], 1, 7)
    await b.finish("a", "a")
    assert (b.started, b.queue.idle, b.queue.longest_running) == (["a", "a"], True, 0)


async def test_background_work_leaves_a_slot_for_an_urgent_key(bench):
    b = bench(3, 2)
    await b.add("a", "b", "c", priority=BACKGROUND)
    await b.add("urgent", "another", priority=URGENT)
    assert b.started == ["a", "b", "urgent"]


async def test_back_off_doubles_to_a_limit_until_it_is_reset(bench):
    queue, retries = bench().queue, growth("queue_retries_total", queue="test")
    delays = [queue.retry("a") for _ in range(2000)]
    assert all(0.5 * 2**n <= delay <= 0.6 * 2**n for n, delay in enumerate(delays[:9]))
    assert all(250 <= delay <= 300 for delay in delays[9:])
    assert len(set(delays[9:])) > 1
    queue.forget("a")
    assert queue.retry("a") <= 0.6
    assert retries() == 2001


async def test_an_exception_is_retried_and_logged_without_its_text(bench):
    b = bench()
    await b.add("a")
    with capture_logs() as logs:
        await b.finish("a", fail=True)
    assert (logs[0]["error"], b.started) == ("ValueError", ["a"])
    assert logs[0]["frames"][-1].endswith("in handle")
    assert "hunter2" not in str(logs)
    await b.clock.advance(0.6)
    assert b.started == ["a", "a"]


async def test_a_handler_that_stands_aside_frees_its_slot_and_comes_back_before_new_keys(bench):
    b = bench()
    await b.add("slow", "a", "b")
    await b.add("slow")
    await b.finish("slow answers")
    assert b.started == ["slow", "a"]
    await b.finish("a")
    assert b.started == ["slow", "a", "slow resumed"]


async def test_aside_does_nothing_outside_a_handler(bench):
    b = bench()
    await b.add("a", "b")
    async with b.queue.release_slot():
        await settle()
    assert b.started == ["a"]


async def test_drain_starts_nothing_and_waits_for_those_in_hand(bench, spawn):
    b = bench()
    await b.add("slow", "a", "b")
    assert not await b.queue.drain(0)
    draining = spawn(b.queue.drain(60))
    await b.finish("a", "slow answers", "slow")
    assert await draining
    assert b.started == ["slow", "a", "slow resumed"]


async def test_cancelling_the_run_cancels_its_handlers(bench):
    b = bench()
    await b.add("slow", "a")
    b.running.cancel()
    await settle()
    assert b.running.cancelled()
    assert b.queue.idle


async def test_one_handler_starts_in_each_turn_of_the_loop(spawn):
    queue, turn, started_in = WorkQueue("test", 20), 0, []

    async def compute(_):
        started_in.append(turn)

    for key in range(40):
        queue.add(key)
    spawn(queue.run(compute))
    while not queue.idle:
        turn += 1
        await asyncio.sleep(0)
    assert len(set(started_in)) == 40
