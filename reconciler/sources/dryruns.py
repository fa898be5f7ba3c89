"""Asks the API server what it would store: once for each distinct change, however many Clusters share it."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import Any, NamedTuple

from api import keys
from api.errors import UserError
from api.objects import Json, Object, Ref, annotations_of, dig, drop, put, same, without
from reconciler.core.plan.changes import ABSENT, Change, value_differences
from reconciler.core.questions import CallExtension, CallHook, HookAnswer, KubeletVersions, Question
from reconciler.core.simulate.overlay import applied
from reconciler.kube.errors import ApiError, Conflict, Forbidden, NotFound
from reconciler.sources import refusals, workload
from reconciler.sources.snapshot import Snapshot

MAX_DRY_RUNS = 300
_NO_PERMISSION = "these credentials may not dry-run {kind}"
_OVER_LIMIT = f"{{kind}} needs more than the {MAX_DRY_RUNS} dry runs that one plan makes"


class _Reply(NamedTuple):
    """What a server did with one request, in a form that carries over to the like of it."""

    additions: tuple[Change, ...] = ()  # To the spec, beyond the CRD's defaults.
    refusal: str = ""
    unconfirmed: str = ""


class DryRuns:
    """Where the server cannot be asked, the CRD's defaults stand in for it, and `unconfirmed` says so."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._sent = snapshot, 0
        self._replies: dict[Hashable, asyncio.Task[_Reply]] = {}
        self._forbidden: set[tuple[str, str, str]] = set()
        self._doubts: set[str] = set()

    def unconfirmed(self) -> list[str]:
        return sorted(self._doubts)

    def answerer(self, cluster: Object) -> Callable[[Question], Awaitable[Any]]:
        """For the questions about one Cluster."""
        after_baseline: Ref | None = None

        async def answer(question: Question) -> Any:
            nonlocal after_baseline
            if isinstance(question, KubeletVersions):
                return await workload.kubelet_versions(self._snapshot.client, question)
            if isinstance(question, CallExtension):
                return await self._snapshot.call_extension(question)
            if isinstance(question, CallHook):
                return HookAnswer()  # A preview never calls one.
            request, ref = question.request, Ref.of(question.request)
            stored = self._snapshot.get(request["apiVersion"], *ref[1:])
            assert stored
            # The planner sends what is stored as a baseline, and may then repeat its question to find what is noise.
            is_baseline, is_repeat = request.get("spec") is stored.get("spec"), after_baseline == ref
            after_baseline = ref if is_baseline else None
            return await self._update(request, stored, cluster, is_baseline=is_baseline, is_repeat=is_repeat)

        return answer

    async def admit(self, result: Object, stored: Object | None) -> Object:
        """A class, template or Cluster as the server would store it. Raises UserError if it would refuse it."""
        client, resource, ref = (
            self._snapshot.client,
            self._snapshot.resource(result["apiVersion"], result["kind"]),
            Ref.of(result),
        )
        local = self._snapshot.with_defaults(result)
        if stored is None:
            return await self._ask(ref, "create", local, result, lambda: client.create(resource, result, dry_run=True))
        patch: Object = {}
        for change in _alterations(stored, result, ()):
            patch = put(patch, change.path, None if change.after is ABSENT else change.after)
        # Clusters of one class that get the same edit are taken to get the same verdict.
        key = (repr(patch), repr(dig(stored, "spec", "topology", "classRef"))) if ref.kind == "Cluster" else ref
        return await self._ask(
            key, "patch", local, result, lambda: client.merge_patch(resource, *ref[2:], patch, dry_run=True)
        )

    async def create(self, obj: Object, cluster: Object) -> None:
        """Raises UserError if the server would refuse the object."""
        client, resource = self._snapshot.client, self._snapshot.resource(obj["apiVersion"], obj["kind"])
        key = ("create", *_origin(obj), _digests(value_differences(ABSENT, obj.get("spec", ABSENT))))
        local = self._snapshot.with_defaults(obj)
        await self._ask(key, "create", local, cluster, lambda: client.create(resource, obj, dry_run=True))

    async def _update(
        self, request: Object, stored: Object, cluster: Object, *, is_baseline: bool, is_repeat: bool
    ) -> Object:
        local = self._snapshot.with_defaults(applied(drop(request, ("metadata", "annotations", keys.DRY_RUN)), stored))
        digests = _digests(_edits(stored, local))
        if not digests and not is_baseline:
            return local  # The difference was a default within a list.
        client, resource = self._snapshot.client, self._snapshot.resource(request["apiVersion"], request["kind"])
        return await self._ask(
            (*_origin(request), digests, is_repeat),
            "patch",
            local,
            cluster,
            lambda: client.apply(resource, request, manager=keys.FIELD_MANAGER, dry_run=True),
        )

    async def _ask(
        self, key: Hashable, verb: str, local: Object, cluster: Object, send: Callable[[], Awaitable[Object]]
    ) -> Object:
        """`local`, with whatever the server added to the first request that had this key."""
        if is_first := key not in self._replies:
            self._replies[key] = asyncio.create_task(self._send(verb, local, cluster, send))
        reply = await self._replies[key]
        if reply.refusal:
            raise UserError(f"the API server would refuse the {local['kind']}: {reply.refusal}")
        if reply.unconfirmed:
            self._doubts.add(reply.unconfirmed.format(kind=local["kind"]))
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
        except ApiError as error:
            if isinstance(error, Forbidden) and "cannot" in str(error):
                self._forbidden.add(right)
                return _Reply(unconfirmed=_NO_PERMISSION)
            if isinstance(error, NotFound | Conflict):
                return _Reply(unconfirmed="a {kind} has no namespace yet, or changed while it was being checked")
            if refusals.is_transient(error):
                raise
            return _Reply(refusal=str(refusals.explain(error, local, cluster)).partition(": ")[2])
        return _Reply(tuple(_alterations(local.get("spec", ABSENT), answer.get("spec", ABSENT), ("spec",))))


def _alterations(sent: Json, stored: Json, path: tuple[str, ...]) -> Iterator[Change]:
    """Exact, in that an empty map differs from none."""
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


def _edits(stored: Object, local: Object) -> Iterator[Change]:
    for path in ("metadata", "labels"), ("metadata", "annotations"), ("spec",):
        yield from value_differences(dig(stored, *path) or {}, dig(local, *path) or {}, path)


def _digests(changes: Iterator[Change]) -> frozenset[bytes]:
    """Without the names of a Cluster and its objects, which differ throughout a fleet and decide nothing."""

    def is_name(path: tuple[str, ...]) -> bool:
        refers = len(path) > 1 and path[-1] == "name" and path[-2].endswith("Ref")
        return refers or path[-1:] in (("clusterName",), (keys.CLUSTER_NAME,), (keys.IDENTITY,))

    return frozenset((c._replace(before=None, after=None) if is_name(c.path) else c).digest for c in changes)
