"""Serves /metrics, /healthz and /readyz."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import ip_address
from typing import Self

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from api.errors import UserError
from reconciler.controllers.diagnostics.access import Reviewer
from reconciler.controllers.manager import Manager
from reconciler.kube.client import Client
from reconciler.kube.config import Connection

Handler = Callable[[web.Request], Awaitable[web.Response]]

METRICS = "/metrics"
_REVIEWS_A_SECOND = 10
_REVIEW_TIMEOUT = 10


@dataclass(frozen=True)
class Address:
    flag: str
    host: str  # Empty for all.
    port: int

    @classmethod
    def parse(cls, flag: str, text: str) -> Self | None:
        """Parses a listen address. Returns None for `0`, which disables the listener."""
        if text == "0":
            return None
        host, colon, port = text.rpartition(":")
        if not (colon and port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
            raise UserError(f"{flag}: {text!r} is not HOST:PORT, :PORT or 0")
        return cls(flag, host.strip("[]"), int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


async def serve_probes(address: Address, manager: Manager) -> None:
    await _serve(address, {"/healthz": _probe(manager.liveness_fault), "/readyz": _probe(manager.readiness_fault)})


async def serve_open_metrics(address: Address) -> None:
    await _serve(address, {METRICS: _metrics})


async def serve_protected_metrics(address: Address, tls: ssl.SSLContext, connection: Connection) -> None:
    # A client of its own: the controller's refuses every POST while it does not lead, and is needed for reconciles.
    async with Client(connection, _REVIEWS_A_SECOND, _REVIEWS_A_SECOND, timeout=_REVIEW_TIMEOUT) as client:
        reviewer = Reviewer(client, METRICS)

        async def handle(request: web.Request) -> web.Response:
            decision = await reviewer.decision(request.headers.get("Authorization", ""))
            if decision is HTTPStatus.OK:
                return await _metrics(request)
            challenge = {"WWW-Authenticate": "Bearer"} if decision is HTTPStatus.UNAUTHORIZED else None
            return web.Response(status=decision, text=decision.phrase, headers=challenge)

        await _serve(address, {METRICS: handle}, tls)


async def _metrics(_: web.Request) -> web.Response:
    return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})


def _probe(fault: Callable[[], str | None]) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        cause = fault()
        return web.Response(status=500 if cause else 200, text=cause or "ok")

    return handle


async def _serve(address: Address, routes: Mapping[str, Handler], tls: ssl.SSLContext | None = None) -> None:
    """Serves until cancelled."""
    app = web.Application()
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls).start()
        await asyncio.Future()
    except OSError as error:
        raise UserError(f"{address.flag}: cannot listen on {address.host}:{address.port}: {error.strerror}") from None
    finally:
        await runner.cleanup()
