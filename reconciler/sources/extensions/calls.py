"""Calls one handler: waits for a slot, sends the request, checks the response, and counts it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from prometheus_client import Counter, Histogram

from api.errors import Unavailable, UserError
from api.extension import Handler
from api.objects import Json, Object, dig
from reconciler.core.desired.variables import value_lists
from reconciler.core.plan.redact import redact
from reconciler.core.questions import ExtensionFailed
from reconciler.sources.extensions import protocol
from reconciler.sources.extensions.protocol import CommonResponse, Extension
from reconciler.sources.extensions.transport import NoAnswer, Transport

CALLS_AT_ONCE = 50  # For each handler.
LONGEST_WAIT = 60

CALLS = Counter(
    "topologist_extension_calls_total",
    "Calls to runtime extensions. The result is success, blocking, failure, or error when no usable answer came.",
    ["extension", "hook", "result"],
)
CALL_DURATION = Histogram(
    "topologist_extension_call_duration_seconds",
    "Time that one call to a runtime extension took.",
    ["extension", "hook"],
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30),
)


@dataclass(frozen=True)
class Reply:
    response: Object
    retry_after: int = 0
    message: str = ""  # Without variables' values.


class Caller:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._slots: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(CALLS_AT_ONCE))

    async def discover(self, extension: Extension) -> Extension:
        """Returns the extension with the handlers that it says it has."""
        response = (await self.call(extension, protocol.discovery_handler(extension.name), {}, {})).response
        try:
            return replace(extension, handlers=protocol.discovered(extension.name, response))
        except UserError as error:
            raise UserError(f"extension {extension.name} failed at Discovery: {error}") from None

    async def call(self, extension: Extension, handler: Handler, request: Object, settings: Mapping[str, str]) -> Reply:
        """Calls a handler. Raises unless the status is Success, with the handler's name in the error."""
        hook = handler.request_hook.hook
        try:
            async with self._slot(handler):
                with CALL_DURATION.labels(extension.name, hook).time():
                    return await self._call(extension, handler, extension.envelop(hook, request, settings))
        except UserError as error:
            raise type(error)(f"extension {handler.name} failed at {hook}: {error}") from None

    async def _call(self, extension: Extension, handler: Handler, request: Object) -> Reply:
        labels = extension.name, handler.request_hook.hook
        try:
            response = await self.transport.post(extension, handler, request)
            common = _common(response)
        except UserError:
            CALLS.labels(*labels, "error").inc()
            raise
        message = common.message and redact(common.message, *_values_in(request))
        if common.status != "Success":
            CALLS.labels(*labels, "failure").inc()
            cause = "it answered Failure" if common.status == "Failure" else "its status is neither Success nor Failure"
            raise ExtensionFailed(f"{cause}: {message}" if message else cause)
        CALLS.labels(*labels, "blocking" if common.retry_after_seconds else "success").inc()
        return Reply(response, common.retry_after_seconds, message)

    @asynccontextmanager
    async def _slot(self, handler: Handler) -> AsyncIterator[None]:
        """Waits for a slot, outside the handler's timeout, or under `Ignore` our own queue would skip a call."""
        slots = self._slots[handler.name]
        try:
            async with asyncio.timeout(LONGEST_WAIT):
                await slots.acquire()
        except TimeoutError:
            raise Unavailable(f"it has been busy with earlier calls for {LONGEST_WAIT}s") from None
        try:
            yield
        finally:
            slots.release()


def _common(response: Object) -> CommonResponse:
    try:
        return protocol.read(CommonResponse, response)
    except UserError as error:
        raise NoAnswer(str(error)) from None


def _values_in(request: Object) -> Iterator[Json]:
    """Returns variables' values, and the templates' specs, into which earlier patches have put others."""
    items = request.get("items", [])
    lists = [
        *(each.get("variables") for each in (request, *items)),
        *(variables for _, _, variables in value_lists(request.get("cluster", {}))),
    ]
    yield from (each.get("value") for variables in lists for each in variables or () if each["name"] != "builtin")
    yield from (dig(item, "object", "spec") for item in items)
