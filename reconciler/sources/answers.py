"""Answers the core's questions from the API server, workload clusters and runtime extensions."""

import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, TypeAlias, TypeVar

from pydantic_core import to_json

from api import keys
from api.errors import UserError
from api.objects import Object, same
from reconciler.core.questions import (
    Asking,
    CallExtension,
    CallHook,
    Checkpoint,
    DryRun,
    HookAnswer,
    KubeletVersions,
    Question,
)
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.pacing import TimeSlice
from reconciler.sources import refusals, workload
from reconciler.sources.caches import Caches

T = TypeVar("T")
ReleaseSlot: TypeAlias = Callable[[], AbstractAsyncContextManager[None]]
ExtensionCaller: TypeAlias = Callable[[CallExtension | CallHook], Awaitable[Any]]

_SHARED_SECONDS = 10
_MOST_SHARED = 256


async def resolve_async(asking: Asking[T], answer: Callable[[Question], Awaitable[Any]]) -> T:
    """Runs `asking` to its end."""
    time_slice = TimeSlice()
    try:
        question = next(asking)
        while True:
            if isinstance(question, Checkpoint):
                if time_slice.spent:
                    await time_slice.renew()
                question = next(asking)
                continue
            try:
                reply = await answer(question)
            except UserError as error:
                question = asking.throw(error)
            else:
                question = asking.send(reply)
    except StopIteration as end:
        result: T = end.value
        return result


class Answers:
    def __init__(self, client: Client, caches: Caches) -> None:
        self.extensions: ExtensionCaller | None = None  # Set with gate RuntimeSDK, without which none is asked for.
        self._client, self._caches = client, caches
        self._shared: dict[bytes, Object] = {}
        self._shared_until = 0.0

    async def resolve(
        self,
        asking: Asking[T],
        cluster: Object | None = None,
        release_slot: ReleaseSlot = nullcontext,
        *,
        hooks: bool = False,
    ) -> T:
        """Waits for anything but our own API server happen `release_slot`. Lifecycle hooks are called only with `hooks`."""

        async def answer(question: Question) -> Any:
            if isinstance(question, DryRun):
                return await (self._shared_dry_run if question.by_spec else self._dry_run)(question.request, cluster)
            if isinstance(question, CallHook) and not hooks:
                return HookAnswer()
            async with release_slot():
                if isinstance(question, KubeletVersions):
                    return await workload.kubelet_versions(self._client, question)
                if self.extensions is None:
                    raise UserError(f"{question.hook} needs gate RuntimeSDK")
                return await self.extensions(question)

        return await resolve_async(asking, answer)

    async def _shared_dry_run(self, request: Object, cluster: Object | None) -> Object:
        """In a sweep, many Clusters of a namespace leave the same template behind."""
        key = to_json([request["apiVersion"], request["kind"], request["metadata"]["namespace"], request.get("spec")])
        if time.monotonic() > self._shared_until or len(self._shared) > _MOST_SHARED:
            self._shared, self._shared_until = {}, time.monotonic() + _SHARED_SECONDS
        if (answer := self._shared.get(key)) is None:
            answer = await self._dry_run(request, cluster)
            if same(answer.get("spec"), request.get("spec")):  # What a webhook adds may be for one object alone.
                self._shared[key] = answer
        return answer

    async def _dry_run(self, request: Object, cluster: Object | None) -> Object:
        resource = self._caches.resource(request["apiVersion"], request["kind"])
        try:
            return await self._client.apply(resource, request, manager=keys.FIELD_MANAGER, dry_run=True)
        except ApiError as error:
            if refusals.is_transient(error):
                raise
            raise refusals.explain(error, request, cluster) from None
