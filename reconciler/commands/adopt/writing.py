"""Performs an adoption that has been proved. Run again after an interruption, it takes the steps that are left."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from api import keys
from api.errors import InvalidObject, UserError
from api.objects import Object, Ref, dig, put, same
from reconciler.compat.jsonpatch import merge_patch
from reconciler.core.adopt import handover
from reconciler.core.adopt.handover import Claim, Copy, Edit, Step, Until
from reconciler.core.adopt.proof import Adoption
from reconciler.core.adopt.survey import descendants
from reconciler.core.plan.conditions import find
from reconciler.core.plan.refused import Refused
from reconciler.kube.errors import ApiError, Conflict, NotFound
from reconciler.kube.resource import Resource
from reconciler.sources import refusals
from reconciler.sources.dryruns import SnapshotDryRuns
from reconciler.sources.snapshot import Snapshot

WAIT_SECONDS = 120
_POLL_SECONDS = 0.2
# A control plane reports nothing that shows that its cache has the new annotations of its machines.
_CACHE_SECONDS = 3
_ATTEMPTS = 10
_VERSION = ("metadata", "resourceVersion")


async def check_admission(snapshot: Snapshot, adoption: Adoption, unconfirmed: set[str]) -> list[UserError]:
    """Dry-runs the write that sets the topology, so that its refusal comes before any other write."""
    assert adoption.topology
    dry_runs, cluster = SnapshotDryRuns(snapshot), adoption.survey.cluster
    try:
        await dry_runs.admit(handover.with_topology(adoption.topology, cluster), cluster)
    except Refused as error:
        return [InvalidObject(adoption.survey.ref, (), str(error))]
    unconfirmed.update(dry_runs.unconfirmed())
    return []


class Writer:
    """Writes an object only while its spec is what the proof saw, apart from our own changes."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._client = snapshot, snapshot.client
        self._proved: dict[Ref, Object] = {}

    async def create_class(self, generated: Sequence[Object], adoptions: Iterable[Adoption]) -> None:
        for obj in generated:
            await self._take(Copy(obj), None)
        for adoption in (each for each in adoptions if each.steps):
            for error in await check_admission(self._snapshot, adoption, set()):
                raise error

    async def adopt(self, adoption: Adoption) -> None:
        survey, cluster = adoption.survey, adoption.survey.cluster
        if adoption.steps:
            assert adoption.topology
            self._proved = {Ref.of(obj): obj for obj in (cluster, *survey.objects.values(), *adoption.class_objects)}
            for step in adoption.steps:
                await self._take(step, cluster)
            await self._label(adoption, "MachineSet")
            await self._label(adoption, "Machine")
            for obj in list(self._proved.values()):
                await self._read(obj)
            await self._take(Edit(cluster, partial(handover.with_topology, adoption.topology)), cluster)
        self._proved = {}
        await self._take(Edit(cluster, handover.finished), cluster)

    async def _label(self, adoption: Adoption, kind: str) -> None:
        """Labels what exists by now. Whatever is made later gets the labels from its template."""
        survey = adoption.survey
        sets, machines = [
            await self._client.list(
                self._snapshot.resource(keys.API_VERSION, each),
                survey.ref.namespace,
                selector=f"{keys.CLUSTER_NAME}={survey.ref.name}",
            )
            for each in ("MachineSet", "Machine")
        ]
        for role in survey.members:
            found = descendants(role, survey.objects[role], sets, machines)[kind == "Machine"]
            for step in handover.labelling(survey.ref.name, role, found):
                await self._take(step, survey.cluster)

    async def _take(self, step: Step, cluster: Object | None) -> None:
        try:
            if isinstance(step, Copy):
                await self._create(step.object)
            else:
                await self._update(step)
        except ApiError as error:
            if not (isinstance(error, NotFound) and step.object["kind"] == "Machine"):  # That needs no label.
                raise refusals.explain(error, step.object, cluster) from None

    async def _create(self, obj: Object) -> None:
        try:
            stored = await self._get(obj)
        except NotFound:
            stored = await self._client.create(self._resource(obj), obj)
        self._proved[Ref.of(obj)] = stored

    async def _update(self, step: Claim | Edit) -> None:
        ref = Ref.of(step.object)
        for attempt in range(1, _ATTEMPTS + 1):
            with suppress(*([Conflict] if attempt < _ATTEMPTS else [])):  # Controllers keep writing the status.
                written = await self._write(step, await self._read(step.object))
                break
        if ref in self._proved:
            self._proved[ref] = written
        if isinstance(step, Edit) and step.until:
            await self._wait(written, step.until)

    async def _write(self, step: Claim | Edit, current: Object) -> Object:
        resource, version = self._resource(current), dig(current, *_VERSION)
        if isinstance(step, Claim):
            return await self._client.apply(resource, put(step.object, _VERSION, version), manager=keys.FIELD_MANAGER)
        if not (patch := merge_patch(current, step.change(current))):
            return current
        return await self._client.merge_patch(resource, *Ref.of(current)[2:], put(patch, _VERSION, version))

    async def _read(self, obj: Object) -> Object:
        current, proved = await self._get(obj), self._proved.get(Ref.of(obj))
        if proved and not all(same(dig(proved, *at), dig(current, *at)) for at in (("metadata", "uid"), ("spec",))):
            raise InvalidObject(Ref.of(obj), (), "has changed since the adoption was checked")
        return current

    async def _wait(self, obj: Object, until: Until) -> None:
        """Waits for the object's controller. One that has never reported on it is taken not to run."""
        if until is Until.CACHED:
            await asyncio.sleep(_CACHE_SECONDS if find(obj, "Paused") else 0)
            return
        is_done = _DONE[until]
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                while not is_done(obj):
                    await asyncio.sleep(_POLL_SECONDS)
                    obj = await self._get(obj)
        except TimeoutError:
            raise InvalidObject(Ref.of(obj), (), f"its controller has not reacted in {WAIT_SECONDS} seconds") from None

    async def _get(self, obj: Object) -> Object:
        return await self._client.get(self._resource(obj), *Ref.of(obj)[2:])

    def _resource(self, obj: Object) -> Resource:
        return self._snapshot.resource(obj["apiVersion"], obj["kind"])


def _is_observed(obj: Object) -> bool:
    generation = obj["metadata"]["generation"]
    return bool(dig(obj, "status", "observedGeneration", default=generation) >= generation)


def _is_paused(obj: Object) -> bool:
    condition = find(obj, "Paused")
    return not condition or condition["status"] == "True"


_DONE: dict[Until, Callable[[Object], bool]] = {Until.OBSERVED: _is_observed, Until.PAUSED: _is_paused}
