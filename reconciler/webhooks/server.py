"""Serves the webhooks over TLS."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler as HttpHandler
from prometheus_client import Counter

from api.errors import UserError
from api.objects import Object, Ref
from reconciler.controllers.component import Component
from reconciler.kube.errors import redacted
from reconciler.webhooks import teardown
from reconciler.webhooks.certificates import Certificate
from reconciler.webhooks.classes import ClassWebhook
from reconciler.webhooks.clusters import ClusterWebhooks
from reconciler.webhooks.lookups import Lookups
from reconciler.webhooks.review import Response, Review, answer, failure, read_review

Handler = Callable[[Review], Awaitable[Response]]

# A review holds an object twice, and the API server takes at most 3 MiB of one.
MAX_REVIEW_BYTES = 7 << 20
# The API server gives up after 10 seconds by default, and then cannot say why.
_DEADLINE_SECONDS = 9
_DRAIN_SECONDS, _QUIET_SECONDS, _SHUTDOWN_SECONDS = 10, 1, 3
REVIEWS = Counter("topologist_admission_reviews_total", "Requests to the webhooks.", ["webhook", "result"])
log = structlog.get_logger()


class WebhookServer(Component):
    def __init__(self, lookups: Lookups, host: str, port: int, certificate: Certificate) -> None:
        self._host, self._port, self._certificate = host, port, certificate
        self._lookups, self._listening = lookups, False
        self._draining, self._under_way, self._last_answer = False, 0, -math.inf
        clusters, classes = ClusterWebhooks(lookups), ClassWebhook(lookups)
        self._routes = [
            _kind_route("mutate", "Cluster", clusters.mutate),
            _kind_route("validate", "Cluster", clusters.validate),
            _kind_route("validate", "ClusterClass", classes.validate),
            _route(teardown.PATH, "validate-teardown", None, teardown.TeardownWebhook(lookups).validate),
        ]

    def readiness_fault(self) -> str | None:
        return None if self._listening else "the webhooks are not being served"

    async def start(self) -> None:
        self._lookups.prepared.set()

    async def drain(self) -> None:
        """Ends each connection with its next answer, until no more reviews come.

        The API server keeps its connections to a Pod that has left the Service, and repeats no review that it has sent.
        """
        self._draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while self._under_way or time.monotonic() - self._last_answer < _QUIET_SECONDS:  # noqa: ASYNC110
                    await asyncio.sleep(_QUIET_SECONDS / 10)

    @web.middleware
    async def _tracking(self, request: web.Request, handler: HttpHandler) -> web.StreamResponse:
        self._under_way += 1
        try:
            response = await handler(request)
        finally:
            self._under_way, self._last_answer = self._under_way - 1, time.monotonic()
        if self._draining:
            response.force_close()
        return response

    async def serve(self) -> None:
        app = web.Application(client_max_size=MAX_REVIEW_BYTES, middlewares=[self._tracking])
        app.add_routes(self._routes)
        runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=_SHUTDOWN_SECONDS)
        await runner.setup()
        try:
            await web.TCPSite(runner, self._host or None, self._port, ssl_context=self._certificate.context).start()
            self._listening = True
            await asyncio.Future()
        except OSError as error:
            raise UserError(f"--webhook-port: cannot listen on {self._host}:{self._port}: {error.strerror}") from None
        finally:
            self._listening = False
            await runner.cleanup()


def _kind_route(action: str, kind: str, handler: Handler) -> web.RouteDef:
    return _route(f"/{action}-cluster-x-k8s-io-v1beta2-{kind.lower()}", f"{action}-{kind.lower()}", kind, handler)


def _route(path: str, webhook: str, kind: str | None, handler: Handler) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        try:
            review = read_review(await _body(request), kind)
        except (UserError, web.HTTPException) as error:
            REVIEWS.labels(webhook, "malformed").inc()
            raise (web.HTTPBadRequest(text=str(error)) if isinstance(error, UserError) else error) from None
        result, reply = await _decide(handler, review)
        REVIEWS.labels(webhook, result).inc()
        return web.json_response(reply)

    return web.post(path, handle)


async def _body(request: web.Request) -> bytes:
    if (size := request.content_length or 0) > MAX_REVIEW_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_REVIEW_BYTES, size)
    try:
        async with asyncio.timeout(_DEADLINE_SECONDS):
            return await request.read()
    except (TimeoutError, ConnectionError):
        raise web.HTTPRequestTimeout from None


async def _decide(handler: Handler, review: Review) -> tuple[str, Object]:
    subject = str(Ref.of(review.subject))
    try:
        async with asyncio.timeout(_DEADLINE_SECONDS):
            verdict = await handler(review)
        return "refused" if verdict.findings else "allowed", answer(review, verdict)
    except TimeoutError:
        cause = f"it took more than {_DEADLINE_SECONDS} seconds"
    except UserError as error:
        cause = str(error)
    except Exception as error:
        log.error("Unexpected failure in a webhook", object=subject, **redacted(error))
        cause = f"unexpected {type(error).__name__}; it may be malformed, and the controller's log says where"
    log.warning("Cannot check a request", object=subject, error=cause)
    return "error", failure(review, f"cannot check {subject}: {cause}")
