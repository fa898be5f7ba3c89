"""Answers the core's questions for the controller: from the API server, workload clusters and runtime extensions."""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias, TypeVar

from pydantic_core import to_json

from api import keys
from api.errors import UserError
from api.objects import Object, Ref, same
from reconciler.compat.schema.defaults import with_defaults
from reconciler.core.gates import Gates
from reconciler.core.questions import (
    Answerer,
    CallExtension,
    CallHook,
    Compute,
    DryRun,
    HookAnswer,
    KubeletVersions,
    drive,
)
from reconciler.core.reader import Reader
from reconciler.core.simulate.simulation import Simulation, Subject, simulate
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.pacing import Background, TimeSlice
from reconciler.kube.resource import Resource
from reconciler.sources import refusals, workload
from reconciler.sources.caches import Caches
from reconciler.sources.dryruns import DryRuns
from reconciler.sources.extensions.answers import ExtensionAnswers

T = TypeVar("T")
ReleaseSlot: TypeAlias = Callable[[], AbstractAsyncContextManager[None]]

_SHARED_SECONDS = 10
_MOST_SHARED = 256
_SLICES_IN_SLOT = 10  # After these, a reconcile lets those that are queued go ahead.


class Servers:
    """The servers that the controller can ask. `extensions` is None without gate RuntimeSDK."""

    def __init__(self, client: Client, caches: Caches, extensions: ExtensionAnswers | None = None) -> None:
        self.client, self.caches, self.extensions = client, caches, extensions
        self.background = Background()
        self._shared: dict[bytes, Object] = {}
        self._shared_until = 0.0

    def resource(self, api_version: str, kind: str) -> Resource:
        return self.caches.resource(api_version, kind)

    def with_defaults(self, obj: Object) -> Object:
        schema = self.caches.crd_index.spec_defaults(obj["apiVersion"], obj["kind"]) if "spec" in obj else None
        return {**obj, "spec": with_defaults(schema, obj["spec"], prune_nulls=False)} if schema else obj

    async def dry_run(self, request: Object) -> Object:
        resource = self.resource(request["apiVersion"], request["kind"])
        return await self.client.apply(resource, request, manager=keys.FIELD_MANAGER, dry_run=True)

    async def shared_dry_run(self, request: Object) -> Object:
        """Reuses a recent answer. After a class change, many Clusters of a namespace have the same old template."""
        key = to_json([request["apiVersion"], request["kind"], request["metadata"]["namespace"], request.get("spec")])
        if time.monotonic() > self._shared_until or len(self._shared) > _MOST_SHARED:
            self._shared, self._shared_until = {}, time.monotonic() + _SHARED_SECONDS
        if (answer := self._shared.get(key)) is None:
            answer = await self.dry_run(request)
            if same(answer.get("spec"), request.get("spec")):  # What a webhook adds may be for one object alone.
                self._shared[key] = answer
        return answer


@dataclass
class LiveAnswerer(Answerer):
    """Answers for one reconcile or one simulation."""

    servers: Servers
    cluster: Object | None = None  # Its variables' values are kept out of errors.
    release_slot: ReleaseSlot = nullcontext  # Entered while waiting for anything but our own API server.
    # Only a reconcile that writes calls lifecycle hooks and honours `failurePolicy: Ignore`. A simulation without an
    # extension's patches could look like a no-op, and every machine would be replaced once the extension is back.
    writes: bool = False
    shared: DryRuns | None = None  # For a simulation that decides no write, and shares its dry runs with others.
    _called: list[CallExtension] = field(default_factory=list)
    _time_slice: TimeSlice = field(default_factory=TimeSlice)
    _slices: int = 0

    async def simulate(
        self,
        subject: Subject,
        reader: Reader,
        gates: Gates,
        before: Subject | None = None,
        *,
        attribute_in_place: bool = True,
    ) -> Simulation:
        """Runs a simulation. As in a reconcile, an object that the caches lack is first looked for on the server."""
        simulating = partial(simulate, subject, reader, gates, before, attribute_in_place=attribute_in_place)
        result, sought = await drive(simulating(), self), set[Ref]()
        while reader is self.servers.caches and await self.servers.caches.look_for(result.error, sought):
            result = await drive(simulating(), self)
        if result.error:
            self.note_failure()
        return result

    async def dry_run(self, question: DryRun) -> Object | None:
        if self.shared and self.cluster:
            return await self.shared.apply(question, self.cluster)
        try:
            return await (self.servers.shared_dry_run if question.by_spec else self.servers.dry_run)(question.request)
        except ApiError as error:
            raise refusals.explain(error, question.request, self.cluster) from None

    async def kubelet_versions(self, question: KubeletVersions) -> set[str]:
        async with self.release_slot():
            return await workload.kubelet_versions(self.servers.client, question)

    async def call_extension(self, question: CallExtension) -> Object:
        self._called.append(question)
        async with self.release_slot():
            return await self._extensions(question.hook).call(question, may_ignore=self.writes)

    async def call_hook(self, question: CallHook) -> HookAnswer:
        if not self.writes:
            return await super().call_hook(question)
        async with self.release_slot():
            return await self._extensions(question.hook).call_hook(question)

    async def checkpoint(self) -> None:
        if self._time_slice.spent:
            self._slices += 1
            async with self.release_slot() if self._slices > _SLICES_IN_SLOT else nullcontext():
                await self.servers.background.renew(self._time_slice)

    async def compute(self, question: Compute[T]) -> T:
        async with self.release_slot():
            return await self.servers.background.run(question.run)

    def note_failure(self) -> None:
        if self.servers.extensions:
            self.servers.extensions.forget(self._called)

    def _extensions(self, hook: str) -> ExtensionAnswers:
        if self.servers.extensions is None:
            raise UserError(f"{hook} needs gate RuntimeSDK")
        return self.servers.extensions
