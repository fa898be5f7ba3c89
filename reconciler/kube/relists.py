"""Lists a group of caches again, all of them, whenever the API server may have been restored from a backup.

Each kind has a watch of its own, so after a restore one cache can show the restored state while another still shows
the state that was lost. Whoever reads several of them waits until they agree again.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from reconciler.kube import metrics
from reconciler.kube.informer import Informer, Sign
from reconciler.kube.pacing import backoff

PATIENCE = 20.0  # Seconds after the last list that succeeded, for which a kind that fails holds up the others.
_RETRY_SECONDS = 1.0
_TOGETHER_SECONDS = 2.0  # Two watches that break within this time have lost their server.
_CALM_SECONDS = 10.0

log = structlog.get_logger()


async def _any_of(*events: asyncio.Event) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


class Relists:
    def __init__(self, probe: Informer) -> None:
        """Starts a group with one informer, whose list shows that the server is back and is always waited for."""
        self.under_way = False
        self._probe = probe
        self._members: set[Informer] = set()
        self._listeners: list[Callable[[], None]] = []
        self._last_break: tuple[Informer | None, float] = None, -math.inf
        self._due = asyncio.Event()
        self._last_listed = 0.0
        self.add(probe)

    def add(self, informer: Informer) -> None:
        self._members.add(informer)
        informer.on_sign = lambda sign: self._note(informer, sign)

    def remove(self, informer: Informer) -> None:
        self._members.discard(informer)

    def subscribe(self, listener: Callable[[], None]) -> None:
        """Calls `listener` as the lists begin, before any cache changes."""
        self._listeners.append(listener)

    def left_behind(self, informer: Informer) -> bool:
        """Returns whether the others have been listed again and this one could not be."""
        return informer.outdated and not self.under_way

    async def run(self, finish: Callable[[], None]) -> None:
        """Calls `finish` each time that the caches agree again, or one that was left behind catches up."""
        repeats, ended = 0, -math.inf
        while True:
            await _any_of(self._due, *(each.up_to_date for each in self._members if each.outdated))
            repeats = repeats + 1 if time.monotonic() - ended < _CALM_SECONDS else 0
            while self._due.is_set():
                self._due.clear()
                await self._wait_for(self._probe, math.inf)
                readable = [each for each in self._members if each.synced or not each.error]
                await asyncio.gather(*(self._wait_for(each, PATIENCE) for each in readable))
                if repeats:  # A server that keeps contradicting itself must not be listed without a pause.
                    await asyncio.sleep(backoff(repeats, 0.05, _CALM_SECONDS))
            self.under_way, ended = False, time.monotonic()
            behind = sorted(str(each.resource) for each in self._members if each.outdated)
            log.info("Caches are synced again", unreadable=behind)
            finish()

    async def _wait_for(self, informer: Informer, patience: float) -> None:
        while informer.outdated and informer in self._members:
            if informer.error:
                if time.monotonic() - self._last_listed > patience:
                    return
                informer.interrupt()  # Ends its back-off, which grew while the server was away.
            with suppress(TimeoutError):
                await asyncio.wait_for(informer.up_to_date.wait(), _RETRY_SECONDS)
        self._last_listed = time.monotonic()

    def _note(self, informer: Informer, sign: Sign) -> None:
        if sign is Sign.BROKEN_WATCH:
            (other, when), self._last_break = self._last_break, (informer, time.monotonic())
            if other is informer or time.monotonic() - when > _TOGETHER_SECONDS:
                return
        for each in self._members:
            each.invalidate()
        self._due.set()
        if not self.under_way:
            self.under_way = True
            metrics.RELISTS.labels(sign).inc()
            log.info("Listing every kind again", resource=str(informer.resource), reason=sign.value)
            for listener in self._listeners:
                listener()
