"""Long computations take turns, off the event loop."""

import asyncio
import threading

import pytest

from reconciler.kube.pacing import Background


async def test_a_short_computation_overtakes_endless_ones_which_end_when_cancelled():
    background, ended = Background(), threading.Semaphore(0)

    def endless(pause):
        try:
            while True:
                pause()
        finally:
            ended.release()

    tasks = [asyncio.create_task(background.run(endless)) for _ in range(3)]
    await asyncio.sleep(0)
    assert await background.run(lambda pause: pause() or "done") == "done"
    with pytest.raises(ZeroDivisionError):
        await background.run(lambda pause: 1 / 0)
    for task in tasks:
        task.cancel()
    for _ in tasks:
        assert await asyncio.to_thread(ended.acquire, timeout=30)
