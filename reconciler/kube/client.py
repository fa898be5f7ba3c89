"""The Kubernetes API's verbs, with plain JSON in and out."""

import random
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple, Self

from aiohttp import ClientResponse

from api.objects import Json, Object, dig, name_of, present
from reconciler.kube import wire
from reconciler.kube.config import Connection
from reconciler.kube.errors import Unreachable, refusal
from reconciler.kube.resource import LEASES, Resource
from reconciler.kube.transport import NETWORK_ERRORS, Request, Transport

PAGE_SIZE = 500
IDLE_TIMEOUT = 90.0
SHORTEST_WATCH, _LONGEST_WATCH = 0.7, 0.85  # As shares of the idle timeout.

_WRITES = {  # Each one's method, content type, and verb in metrics and errors.
    "create": ("POST", "application/json", "create"),
    "update": ("PUT", "application/json", "update"),
    "delete": ("DELETE", "application/json", "delete"),
    "apply": ("PATCH", "application/apply-patch+yaml", "apply"),
    "merge_patch": ("PATCH", "application/merge-patch+json", "patch"),
    "json_patch": ("PATCH", "application/json-patch+json", "patch"),
}


class Page(NamedTuple):
    items: list[Object]
    resource_version: str


class WatchEvent(NamedTuple):
    type: str  # ADDED, MODIFIED, DELETED or BOOKMARK
    object: Object


class Client:
    """Calls the Kubernetes API. Raises ApiError when the server refuses, and Unreachable when it does not answer."""

    def __init__(
        self,
        connection: Connection,
        qps: float = 0,
        burst: int = 0,
        field_manager: str = "topologist",
        timeout: float = 35.0,  # Admission webhooks may take 30 seconds.
        page_size: int = PAGE_SIZE,  # 0 makes each list one request.
    ) -> None:
        self.connection = connection
        self._field_manager, self._page_size = field_manager, page_size
        self._transport = Transport(connection, qps, burst, timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    @property
    def guard(self) -> Callable[[], None] | None:
        """Returns the hook run just before a write is sent, which may raise to stop it. Dry runs and Leases skip it."""
        return self._transport.guard

    @guard.setter
    def guard(self, guard: Callable[[], None] | None) -> None:
        self._transport.guard = guard

    async def get(self, resource: Resource, namespace: str, name: str) -> Object:
        path = resource.object_path(namespace, name)
        obj: Object = await self._transport.send(_read("get", resource, path, resource.describe(namespace, name), {}))
        return obj

    async def list(self, resource: Resource, namespace: str | None = None, *, selector: str = "") -> list[Object]:
        return [item async for page in self.pages(resource, namespace, selector=selector) for item in page.items]

    async def pages(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        selector: str = "",
        size: int | None = None,
        cached: bool = False,
    ) -> AsyncIterator[Page]:
        """Yields the pages of one consistent list, which holds every write that finished before it began.

        With `cached` it comes from the API server's own cache, which is much cheaper, may lag, and may be one page.
        """
        path, subject = resource.collection_path(namespace), resource.describe(namespace)
        first = present(limit=str(self._page_size if size is None else size), labelSelector=selector)
        query = {**first, "resourceVersion": "0"} if cached else first
        while True:
            answer = await self._transport.send(_read("list", resource, path, subject, query))
            items = answer["items"] or []
            for item in items:
                item["apiVersion"], item["kind"] = resource.api_version, resource.kind
            yield Page(items, answer["metadata"].get("resourceVersion", ""))
            if not (token := answer["metadata"].get("continue")):
                return
            query = {**first, "continue": token}

    @asynccontextmanager
    async def watch(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        since: str,
        selector: str = "",
        name: str = "",
        idle_timeout: float = IDLE_TIMEOUT,
    ) -> AsyncIterator[AsyncIterator[WatchEvent]]:
        """Streams the changes after the version `since`, until the server ends the stream."""
        # A quiet kind may get no bookmarks. Having the server hang up first tells a quiet stream from a dead one.
        lifetime = max(1, int(idle_timeout * random.uniform(SHORTEST_WATCH, _LONGEST_WATCH)))
        query = present(
            watch="true",
            resourceVersion=since,
            allowWatchBookmarks="true",
            timeoutSeconds=str(lifetime),
            labelSelector=selector,
            fieldSelector=name and f"metadata.name={name}",
        )
        request = _read("watch", resource, resource.collection_path(namespace), resource.describe(namespace), query)
        response = await self._transport.open_stream(request, idle_timeout)
        events = self._events(request, response)
        try:
            yield events
        finally:
            response.close()
            await events.aclose()

    async def _events(self, request: Request, response: ClientResponse) -> AsyncGenerator[WatchEvent, None]:
        lines = wire.Lines()
        try:
            while chunk := await response.content.readany():
                for line in lines.feed(chunk):
                    event = wire.decode(line)
                    if event["type"] == "ERROR":
                        raise refusal(request.action, event["object"].get("code", 500), event["object"])
                    yield WatchEvent(event["type"], event["object"])
        except NETWORK_ERRORS as error:
            raise self._transport.unreachable(request, error) from None
        except ValueError:
            raise Unreachable(request.action, "an event is not JSON") from None
        if lines.unfinished:
            raise Unreachable(request.action, "the stream ended within an event")

    async def create(self, resource: Resource, obj: Object, *, dry_run: bool = False) -> Object:
        namespace, name = _namespace(obj), dig(obj, "metadata", "name", default="")
        return await self._write("create", resource, namespace, name, obj, dry_run=dry_run)

    async def update(self, resource: Resource, obj: Object) -> Object:
        return await self._write("update", resource, _namespace(obj), name_of(obj), obj)

    async def apply(
        self, resource: Resource, obj: Object, *, manager: str, subresource: str = "", dry_run: bool = False
    ) -> Object:
        """Sends a server-side apply, which takes over any field that another manager holds."""
        query = {"fieldManager": manager, "force": "true"}
        return await self._write("apply", resource, _namespace(obj), name_of(obj), obj, subresource, dry_run, query)

    async def merge_patch(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        patch: Object,
        *,
        subresource: str = "",
        dry_run: bool = False,
    ) -> Object:
        return await self._write("merge_patch", resource, namespace, name, patch, subresource, dry_run)

    async def json_patch(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        patch: Sequence[Object],
        *,
        subresource: str = "",
        dry_run: bool = False,
    ) -> Object:
        return await self._write("json_patch", resource, namespace, name, patch, subresource, dry_run)

    async def delete(
        self, resource: Resource, namespace: str, name: str, *, uid: str, resource_version: str | None = None
    ) -> Object | None:
        """Deletes an object. Returns it if a finalizer or a grace period keeps it for now."""
        options = {"preconditions": {"uid": uid, **present(resourceVersion=resource_version)}}
        answer = await self._write("delete", resource, namespace, name, options, query={})
        meta = answer.get("metadata", {})
        held = meta.get("finalizers") or meta.get("deletionGracePeriodSeconds") != 0
        return answer if meta.get("deletionTimestamp") and held else None

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: Json = None,
        content_type: str = "application/json",
    ) -> Json:
        """Makes any other request that is answered in JSON, such as discovery. The caller quotes `path`."""
        data = None if method == "GET" else wire.encode({} if body is None else body)
        return await self._transport.send(
            Request(method, path, query or {}, method.lower(), "other", path, data, content_type)
        )

    async def _write(
        self,
        operation: str,
        resource: Resource,
        namespace: str,
        name: str,
        body: Json,
        subresource: str = "",
        dry_run: bool = False,
        query: Mapping[str, str] | None = None,
    ) -> Object:
        method, content_type, verb = _WRITES[operation]
        if method == "POST":
            path = resource.collection_path(namespace)
        else:
            path = resource.object_path(namespace, name, subresource)
        if query is None:
            query = {"fieldManager": self._field_manager}
        if method == "PATCH":
            # The default parses each body a second time for warnings, which we don't read. An apply of an unknown
            # field is refused all the same.
            query = {**query, "fieldValidation": "Ignore"}
        if dry_run:
            query, verb = {**query, "dryRun": "All"}, f"{verb}_dry_run"
        subject, data = resource.describe(namespace, name), wire.encode(body)
        request = Request(method, path, query, verb, str(resource), subject, data, content_type, resource == LEASES)
        answer: Object = await self._transport.send(request)
        return answer


def _read(verb: str, resource: Resource, path: str, subject: str, query: Mapping[str, str]) -> Request:
    return Request("GET", path, query, verb, str(resource), subject, for_lease=resource == LEASES)


def _namespace(obj: Object) -> str:
    return str(dig(obj, "metadata", "namespace", default=""))
