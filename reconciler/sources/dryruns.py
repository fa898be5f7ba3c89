"""Asks the API server what it would store: once for each distinct change, however many Clusters share it."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from pydantic_core import to_json

from api import keys
from api.objects import Json, Object, Ref, annotations_of, dig, drop, name_of, put, same, without
from reconciler.core.identity import applied_entry
from reconciler.core.plan.changes import ABSENT, Change, value_differences
from reconciler.core.plan.refused import Refused
from reconciler.core.questions import Answerer, CallExtension, DryRun, KubeletVersions, MachineConfigs
from reconciler.core.simulate.overlay import applied
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, Conflict, NotFound, RbacDenied, TryAgain
from reconciler.kube.resource import Resource
from reconciler.sources import refusals, workload
from reconciler.sources.snapshot import Snapshot

MAX_DRY_RUNS = 300
_NO_PERMISSION = "these credentials may not dry-run {kind}"
_OVER_LIMIT = f"{{kind}} needs more than the {MAX_DRY_RUNS} dry runs that one plan makes"


class _Reply(NamedTuple):
    """What a server did with one request, in a form that can be reused for similar requests."""

    additions: tuple[Change, ...] = ()  # To the spec, beyond the CRD's defaults.
    refusal: str = ""
    unconfirmed: str = ""


class Server(Protocol):
    """An API server, and what is known of its CRDs."""

    client: Client

    def resource(self, api_version: str, kind: str) -> Resource: ...

    def with_defaults(self, obj: Object) -> Object: ...


class DryRuns:
    """Runs dry runs. If the server cannot be asked, it uses the CRD's defaults, and `unconfirmed` says so."""

    def __init__(self, server: Server) -> None:
        self._server, self._sent = server, 0
        self._replies: dict[Hashable, asyncio.Task[_Reply]] = {}
        self._forbidden: set[tuple[str, str, str]] = set()
        self._unconfirmed: set[str] = set()

    def unconfirmed(self) -> list[str]:
        return sorted(self._unconfirmed)

    async def admit(self, result: Object, stored: Object | None) -> Object:
        """Returns a class, template or Cluster as the server would store it. Raises UserError if it would refuse it."""
        client, resource, ref = (
            self._server.client,
            self._server.resource(result["apiVersion"], result["kind"]),
            Ref.of(result),
        )
        local = self._server.with_defaults(result)
        if stored is None:
            return (
                await self._ask(ref, "create", local, result, lambda: client.create(resource, result, dry_run=True))
                or local
            )
        patch: Object = {}
        for change in _alterations(stored, result, ()):
            patch = put(patch, change.path, None if change.after is ABSENT else change.after)
        # Clusters of one class that get the same edit are assumed to get the same response.
        key = (repr(patch), repr(dig(stored, "spec", "topology", "classRef"))) if ref.kind == "Cluster" else ref
        return (
            await self._ask(
                key, "patch", local, result, lambda: client.merge_patch(resource, *ref[2:], patch, dry_run=True)
            )
            or local
        )

    async def apply(self, question: DryRun, cluster: Object) -> Object | None:
        """Returns what the server would store, or None if only it can tell and it cannot be asked.

        Raises UserError if it would refuse the request.
        """
        request, current = question.request, question.current
        client, resource = self._server.client, self._server.resource(request["apiVersion"], request["kind"])
        if current is None or name_of(current) != name_of(request):
            local = self._server.with_defaults(request)
            edits = value_differences(dig(current, "spec", default=ABSENT), local.get("spec", ABSENT))
            key = ("create", *_origin(request), _digests(edits))
            return (
                await self._ask(key, "create", local, cluster, lambda: client.create(resource, request, dry_run=True))
                or local
            )
        local = self._server.with_defaults(applied(drop(request, ("metadata", "annotations", keys.DRY_RUN)), current))
        digests = _digests(_edits(current, local))
        is_converted = dig(applied_entry(current), "apiVersion", default=request["apiVersion"]) != request["apiVersion"]
        if not digests and not is_converted and request.get("spec") is not current.get("spec"):
            return local  # The difference was a default within a list.
        answer = await self._ask(
            (*_origin(request), digests, _context(current, local), question.again),
            "patch",
            local,
            cluster,
            lambda: client.apply(resource, request, manager=keys.FIELD_MANAGER, dry_run=True),
        )
        return answer or (None if is_converted else local)

    async def _ask(
        self, key: Hashable, verb: str, local: Object, cluster: Object, send: Callable[[], Awaitable[Object]]
    ) -> Object | None:
        """Returns `local`, plus whatever the server added to the first request that had this key. None if unasked."""
        if is_first := key not in self._replies:
            self._replies[key] = asyncio.create_task(self._send(verb, local, cluster, send))
        reply = await self._replies[key]
        if reply.refusal:
            raise Refused(f"the API server would refuse the {local['kind']}: {reply.refusal}")
        if reply.unconfirmed:
            self._unconfirmed.add(reply.unconfirmed.format(kind=local["kind"]))
            return None
        if not is_first and not all(same(dig(local, *c.path, default=ABSENT), c.before) for c in reply.additions):
            return await self._ask((key, repr(local.get("spec"))), verb, local, cluster, send)
        for change in reply.additions:
            local = _with(local, change.path, change.after)
        return local

    async def _send(self, verb: str, local: Object, cluster: Object, send: Callable[[], Awaitable[Object]]) -> _Reply:
        right = (verb, local["kind"], local["metadata"]["namespace"])
        if right in self._forbidden or self._sent >= MAX_DRY_RUNS:
            return _Reply(unconfirmed=_NO_PERMISSION if right in self._forbidden else _OVER_LIMIT)
        self._sent += 1
        try:
            answer = await send()
        except RbacDenied:
            self._forbidden.add(right)
            return _Reply(unconfirmed=_NO_PERMISSION)
        except (NotFound, Conflict):
            return _Reply(unconfirmed="a {kind} has no namespace yet, or changed while it was being checked")
        except TryAgain:
            raise
        except ApiError as error:
            return _Reply(refusal=": ".join(filter(None, (error.summary, refusals.cause(error, local, cluster)))))
        return _Reply(tuple(_alterations(local.get("spec", ABSENT), answer.get("spec", ABSENT), ("spec",))))


class SnapshotDryRuns(DryRuns):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._snapshot = snapshot

    def answerer(self, cluster: Object, *, past_refusals: bool = False) -> Answerer:
        """Returns the answerer for the questions about one Cluster. With `past_refusals`, a refusal is no error."""
        return _ClusterAnswerer(self._snapshot, self, cluster, past_refusals)


@dataclass
class SnapshotAnswerer(Answerer):
    """Answers a simulation's questions from a management cluster. A subclass adds dry runs."""

    snapshot: Snapshot

    async def machine_configs(self, question: MachineConfigs) -> Mapping[str, Object]:
        return await self.snapshot.machine_configs(question)

    async def kubelet_versions(self, question: KubeletVersions) -> set[str]:
        return await workload.kubelet_versions(self.snapshot.client, question)

    async def call_extension(self, question: CallExtension) -> Object:
        return await self.snapshot.answerer.call_extension(question)


@dataclass
class _ClusterAnswerer(SnapshotAnswerer):
    dry_runs: DryRuns
    cluster: Object
    past_refusals: bool

    async def dry_run(self, question: DryRun) -> Object | None:
        with suppress(*([Refused] if self.past_refusals else [])):
            return await self.dry_runs.apply(question, self.cluster)
        return None


def _alterations(sent: Json, stored: Json, path: tuple[str, ...]) -> Iterator[Change]:
    """Returns the exact differences: an empty map differs from none."""
    if isinstance(sent, dict) and isinstance(stored, dict):
        for key in sent | stored:
            yield from _alterations(sent.get(key, ABSENT), stored.get(key, ABSENT), (*path, key))
    elif not same(sent, stored):
        yield Change(path, sent, stored)


def _with(obj: Object, path: tuple[str, ...], value: Json) -> Object:
    if value is not ABSENT:
        return put(obj, path, value)
    rest = without(dig(obj, *path[:-1]), path[-1:])
    return put(obj, path[:-1], rest) if path[1:] else rest


def _origin(obj: Object) -> tuple[str, str, str]:
    return obj["apiVersion"], obj["kind"], annotations_of(obj).get(keys.CLONED_FROM_NAME, "")


def _context(stored: Object, local: Object) -> bytes:
    """Returns what decides an answer besides the edit: who owns which fields, and what `replicas` defaults from."""
    entries = (each for each in stored["metadata"].get("managedFields") or () if dig(each, "fieldsV1", "f:spec"))
    owned = [(each["manager"], each.get("apiVersion"), each["fieldsV1"]["f:spec"]) for each in entries]
    scaling = [annotations_of(local).get(key) for key in (keys.AUTOSCALER_MIN, keys.AUTOSCALER_MAX)]
    return to_json(
        [
            owned,
            scaling,
            dig(stored, "spec", "replicas") if any(scaling) and dig(local, "spec", "replicas") is None else None,
        ]
    )


def _edits(stored: Object, local: Object) -> Iterator[Change]:
    for path in ("metadata", "labels"), ("metadata", "annotations"), ("spec",):
        yield from value_differences(dig(stored, *path) or {}, dig(local, *path) or {}, path)


def _digests(changes: Iterator[Change]) -> frozenset[bytes]:
    """Digests changes without the names of a Cluster and its objects, which vary across a fleet and decide nothing."""

    def is_name(path: tuple[str, ...]) -> bool:
        refers = len(path) > 1 and path[-1] == "name" and path[-2].endswith("Ref")
        return refers or path[-1:] in (("clusterName",), (keys.CLUSTER_NAME,), (keys.IDENTITY,))

    return frozenset((c._replace(before=None, after=None) if is_name(c.path) else c).digest for c in changes)
