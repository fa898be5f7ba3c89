"""Records Kubernetes Events in the background. They are best effort: nothing waits for one, and none is retried."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from api.objects import Object, present
from reconciler.kube import metrics, wire
from reconciler.kube.client import Client
from reconciler.kube.resource import EVENTS

BUFFER_SIZE = 4096
MAX_MESSAGE_LENGTH = 1024
BUSY_INTERVAL = 0.25

log = structlog.get_logger()


class EventRecorder:
    def __init__(self, client: Client, component: str) -> None:
        self._client, self._component = client, component
        self._buffer: asyncio.Queue[Object] = asyncio.Queue(BUFFER_SIZE)
        self._serial = 0

    def emit(self, obj: Object, reason: str, message: str, type: str = "Normal") -> None:
        try:
            self._buffer.put_nowait(self._event(obj, reason, message, type))
        except asyncio.QueueFull:
            metrics.EVENTS_DROPPED.labels("buffer_full").inc()

    async def run(self, is_busy: Callable[[], bool] = lambda: False) -> None:
        """Sends the buffered Events: only a few a second while `is_busy`, so that other writes are not slowed."""
        while True:
            event = await self._buffer.get()
            if is_busy() and self._buffer.qsize() < BUFFER_SIZE // 2:
                await asyncio.sleep(BUSY_INTERVAL)
            try:
                await self._client.create(EVENTS, event)
            except Exception as error:  # The client's guard may raise anything.
                metrics.EVENTS_DROPPED.labels("failed").inc()
                log.debug("Dropped an Event", reason=event["reason"], error=type(error).__name__)
            finally:
                self._buffer.task_done()

    async def flush(self, timeout: float) -> None:
        """Waits until `run` has sent what is buffered, or the time is up."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._buffer.join(), timeout)

    def _event(self, obj: Object, reason: str, message: str, severity: str) -> Object:
        meta = obj["metadata"]
        self._serial = max(self._serial + 1, time.time_ns())
        now = wire.now()
        identity = {field: meta.get(field) for field in ("namespace", "name", "uid", "resourceVersion")}
        return {
            "apiVersion": EVENTS.api_version,
            "kind": EVENTS.kind,
            "metadata": {
                "namespace": meta.get("namespace") or "default",
                "name": f"{meta['name'][:230].rstrip('.-')}.{self._serial:x}",
            },
            "involvedObject": present(apiVersion=obj["apiVersion"], kind=obj["kind"], **identity),
            "reason": reason,
            "message": message if len(message) <= MAX_MESSAGE_LENGTH else message[: MAX_MESSAGE_LENGTH - 3] + "...",
            "type": severity,
            "source": {"component": self._component},
            "reportingComponent": self._component,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
