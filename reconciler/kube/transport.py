"""Sends one request, with credentials, a rate limit, a timeout, retries and the guard on writes."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from urllib.parse import urlencode

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from api.objects import Json
from reconciler.kube import metrics, wire
from reconciler.kube.config import Connection
from reconciler.kube.credentials import Identity
from reconciler.kube.errors import ApiError, Unreachable, refusal
from reconciler.kube.pacing import RateLimit, backoff
from reconciler.kube.socks import ProxyRefused

MAX_IN_FLIGHT = 100
FAULT_RETRIES = 2
THROTTLE_RETRIES = 5
MAX_RETRY_AFTER = 60
CONNECT_TIMEOUT = 10.0

# Compression would cost both ends more CPU than it saves on a cluster's network.
_HEADERS = (("Accept", "application/json"), ("Accept-Encoding", "identity"), ("User-Agent", "topologist"))
NETWORK_ERRORS = (aiohttp.ClientError, OSError)


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str]
    verb: str
    resource: str
    subject: str
    body: bytes | None = None
    content_type: str = "application/json"
    for_lease: bool = False

    @property
    def writes(self) -> bool:
        return self.method != "GET" and "dryRun" not in self.query

    @property
    def action(self) -> str:
        return f"{self.verb} {self.subject}"


class _Body(aiohttp.BytesPayload):
    """A body that records whether it was sent. aiohttp reads it once connected: the last moment to refuse a write."""

    sent = False
    guard: Callable[[], None] | None = None
    refusal: Exception | None = None

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        if self.sent or self.refusal:
            # aiohttp repeats a PUT or DELETE whose connection broke, though the server may have acted on it.
            raise aiohttp.ServerDisconnectedError
        try:
            if self.guard:
                self.guard()
        except Exception as error:
            self.refusal = error
            raise
        self.sent = True
        await super().write_with_length(writer, content_length)


class Transport:
    def __init__(self, connection: Connection, qps: float, burst: int, timeout: float) -> None:
        self.guard: Callable[[], None] | None = None
        self._connection = connection
        self._rate_limit = RateLimit(qps, burst) if qps > 0 else None
        self._in_flight = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._timeout = aiohttp.ClientTimeout(total=timeout, connect=CONNECT_TIMEOUT)
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        self._closed = False

    async def close(self) -> None:
        self._closed = True
        for session in self._sessions.values():
            await session.close()

    async def send(self, request: Request) -> Json:
        _, content = await self._exchange(request, self._timeout, stream=False)
        try:
            return wire.decode(content)
        except ValueError:
            raise Unreachable(request.action, "the answer is not JSON", maybe_written=request.writes) from None

    async def open_stream(self, request: Request, idle_timeout: float) -> aiohttp.ClientResponse:
        """Sends a request, and returns the response with its body unread. The caller closes it."""
        timeout = aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT, sock_read=idle_timeout)
        response, _ = await self._exchange(request, timeout, stream=True)
        return response

    async def _exchange(
        self, request: Request, timeout: aiohttp.ClientTimeout, *, stream: bool
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        exempt = request.for_lease or stream
        credentials, may_reauthenticate = self._connection.credentials, True
        # A watch reports an error at once: its owner must know that the server was unreachable.
        fault_retries = 0 if stream else FAULT_RETRIES
        attempts = count()
        while True:
            attempt = next(attempts)
            if self._rate_limit and not exempt:
                await self._rate_limit.wait()
            try:
                async with nullcontext() if exempt else self._in_flight:
                    identity = await credentials.current()
                    response, content = await self._attempt(request, identity, timeout, stream)
            except Unreachable as error:
                if error.maybe_written or error.timed_out or attempt >= fault_retries:
                    raise
                await asyncio.sleep(backoff(attempt, 0.1, 1))
                continue
            if response.status < 300:
                return response, content
            if response.status == 401 and may_reauthenticate and await credentials.replace(identity):
                may_reauthenticate = False
            elif response.status == 429 and attempt < THROTTLE_RETRIES:
                await asyncio.sleep(_retry_after(response, attempt))
            elif response.status >= 500 and not request.writes and attempt < fault_retries:
                await asyncio.sleep(backoff(attempt, 0.1, 1))
            else:
                raise _refusal(request, response.status, content)

    async def _attempt(
        self, request: Request, identity: Identity, timeout: aiohttp.ClientTimeout, stream: bool
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        body = None if request.body is None else _Body(request.body, content_type=request.content_type)
        if body and request.writes and not request.for_lease:
            body.guard = self.guard
        query = f"?{urlencode(request.query)}" if request.query else ""
        started = time.monotonic()
        try:
            response = await self._session(request).request(
                request.method,
                URL(f"{self._connection.server}{request.path}{query}", encoded=True),
                data=body,
                headers=_HEADERS + identity.headers,
                ssl=identity.tls,
                server_hostname=self._connection.server_name,
                proxy=self._connection.http_proxy,
                timeout=timeout,
                allow_redirects=False,
                read_bufsize=2**18,
            )
            content = b"" if stream and response.status < 300 else await response.read()
        except NETWORK_ERRORS as error:
            if body and body.refusal:
                raise body.refusal from None
            _count(request, "timeout" if isinstance(error, TimeoutError) else "error", started)
            raise self.unreachable(request, error, sent=bool(body and body.sent)) from None
        _count(request, response.status, started)
        return response, content

    def _session(self, request: Request) -> aiohttp.ClientSession:
        if self._closed:
            raise Unreachable(request.action, "the client is closed")
        # The Lease has connections of its own, so that it never has to try each dead one in a large pool.
        if request.for_lease not in self._sessions:
            self._sessions[request.for_lease] = self._connection.new_session()
        return self._sessions[request.for_lease]

    def unreachable(self, request: Request, error: Exception, *, sent: bool = False) -> Unreachable:
        return Unreachable(
            request.action,
            f"no answer from {self._connection.server}: {_cause(error)}",
            maybe_written=sent and request.writes,
            timed_out=isinstance(error, TimeoutError),
        )


def _cause(error: Exception) -> str:
    # aiohttp's own text may hold the request's headers, or a proxy's password.
    match error:
        case TimeoutError():
            return "timed out"
        case aiohttp.ClientConnectorCertificateError():
            return f"its certificate is not trusted ({getattr(error.certificate_error, 'verify_message', 'invalid')})"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientConnectorDNSError():
            return "no such host"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case ProxyRefused():
            return "the SOCKS proxy refused the connection"
        case aiohttp.ClientConnectorError(errno=int(errno)):
            return os.strerror(errno).lower()
    return "the connection broke"


def _refusal(request: Request, status: int, content: bytes) -> ApiError:
    body = None
    with suppress(ValueError):
        body = wire.decode(content)
    return refusal(request.action, status, body, write=request.writes)


def _retry_after(response: aiohttp.ClientResponse, attempt: int) -> float:
    seconds = response.headers.get("Retry-After", "")
    return min(int(seconds), MAX_RETRY_AFTER) if seconds.isdecimal() else backoff(attempt, 0.25, 4)


def _count(request: Request, code: int | str, started: float) -> None:
    increment, observe = _series(request.verb, request.resource, code)
    increment()
    observe(time.monotonic() - started)


@lru_cache(maxsize=1024)
def _series(verb: str, resource: str, code: int | str) -> tuple[Callable[[], None], Callable[[float], None]]:
    return metrics.API_REQUESTS.labels(verb, resource, code).inc, metrics.API_REQUEST_DURATION.labels(verb).observe
