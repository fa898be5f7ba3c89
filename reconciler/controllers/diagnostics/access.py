"""Asks the API server whose a bearer token is, and whether they may read the metrics."""

import asyncio
import hashlib
import re
import time
from collections.abc import Callable
from http import HTTPStatus

import structlog

from api.errors import UserError
from api.objects import Object, dig, present
from reconciler.kube.client import Client
from reconciler.kube.resource import Resource

TOKEN_REVIEWS = Resource("authentication.k8s.io/v1", "TokenReview", "tokenreviews", namespaced=False)
ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", namespaced=False)

ALLOWED_SECONDS = 60
REFUSED_SECONDS = 30
MAX_REMEMBERED = 256
MAX_REVIEWS = 8
_BEARER = re.compile(r"bearer +([!-~]+)", re.IGNORECASE)
log = structlog.get_logger()


class _Decisions:
    """Caches the latest token reviews by digest. An expired one stays until a newer one needs its place."""

    def __init__(self, lifetime: float, clock: Callable[[], float]) -> None:
        self._lifetime, self._clock = lifetime, clock
        self.entries: dict[bytes, tuple[float, HTTPStatus]] = {}

    def current(self, digest: bytes) -> HTTPStatus | None:
        entry = self.entries.get(digest)
        return entry[1] if entry and self._clock() < entry[0] else None

    def add(self, digest: bytes, decision: HTTPStatus) -> None:
        if len(self.entries) >= MAX_REMEMBERED:
            del self.entries[next(iter(self.entries))]
        self.entries[digest] = self._clock() + self._lifetime, decision


class Reviewer:
    """Reviews bearer tokens. A flood of bad ones can neither evict a good one nor block its next review."""

    def __init__(self, client: Client, path: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._client, self._path = client, path
        self._allowed, self._refused = _Decisions(ALLOWED_SECONDS, clock), _Decisions(REFUSED_SECONDS, clock)
        self._reviews: dict[bytes, asyncio.Task[HTTPStatus]] = {}

    async def decision(self, authorization: str) -> HTTPStatus:
        """Returns OK for a request with this Authorization header, or the status to refuse it with."""
        if not (bearer := _BEARER.fullmatch(authorization)):
            return HTTPStatus.UNAUTHORIZED
        digest = hashlib.sha256(bearer[1].encode()).digest()
        if known := self._allowed.current(digest) or self._refused.current(digest):
            return known
        if digest not in self._reviews:
            if len(self._reviews) >= MAX_REVIEWS and digest not in self._allowed.entries:
                return HTTPStatus.TOO_MANY_REQUESTS
            self._reviews[digest] = asyncio.create_task(self._review(bearer[1], digest))
        return await asyncio.shield(self._reviews[digest])

    async def _review(self, token: str, digest: bytes) -> HTTPStatus:
        try:
            decision = await self._ask(token)
        except UserError as error:
            log.warning("Cannot check who asks for metrics", error=str(error))
            return HTTPStatus.SERVICE_UNAVAILABLE
        finally:
            del self._reviews[digest]
        self._allowed.entries.pop(digest, None)
        self._refused.entries.pop(digest, None)
        (self._allowed if decision is HTTPStatus.OK else self._refused).add(digest, decision)
        return decision

    async def _ask(self, token: str) -> HTTPStatus:
        identity = await self._submit(TOKEN_REVIEWS, {"token": token})
        if not identity.get("authenticated"):
            return HTTPStatus.UNAUTHORIZED
        user = identity["user"]
        subject = present(user=user["username"], **{key: user.get(key) for key in ("uid", "groups", "extra")})
        action = {"nonResourceAttributes": {"verb": "get", "path": self._path}}
        access = await self._submit(ACCESS_REVIEWS, subject | action)
        return HTTPStatus.OK if access.get("allowed") else HTTPStatus.FORBIDDEN

    async def _submit(self, resource: Resource, spec: Object) -> Object:
        review = {"apiVersion": resource.api_version, "kind": resource.kind, "spec": spec}
        status: Object = dig(await self._client.create(resource, review), "status", default={})
        return status
