"""Moves what was written into each Cluster's record, and notes when it has finished."""

from collections import deque
from dataclasses import dataclass, field

from api import keys
from api.history import MOST_ENTRIES, ClusterHistorySpec, Entry, Pending
from api.objects import Object, is_deleting
from reconciler.controllers.clusters.triggers import Key
from reconciler.controllers.component import Reconciler
from reconciler.controllers.history.store import HistoryStore
from reconciler.controllers.writer import Writer
from reconciler.core import references
from reconciler.core.history import record
from reconciler.core.history.disruptions import stamp
from reconciler.core.identity import cluster_of, whose
from reconciler.core.plan import outcomes
from reconciler.core.roles import CONTROL_PLANE, WORKER_KINDS, Role
from reconciler.core.rollout import health
from reconciler.kube.queue import Priority, WorkQueue
from reconciler.kube.wire import now
from reconciler.sources.caches import CLUSTER, Caches

_CONCURRENCY = 4
_COALESCE_SECONDS = 0.2  # A roll changes a Cluster's objects in bursts.


@dataclass
class Attempt:
    """A change that this process set out to write, until its outcome is in the record."""

    uid: str  # The Cluster's.
    pending: Pending
    # By role, whether the part was written. One whose answer was lost is left out, and the server is asked.
    written: dict[str, bool] = field(default_factory=dict)
    is_over: bool = False


class HistoryReconciler(Reconciler[Key]):
    failure = "Cannot record history"

    def __init__(self, store: HistoryStore, caches: Caches, writer: Writer) -> None:
        self.queue = WorkQueue("history", _CONCURRENCY)
        self._store, self._caches, self._writer = store, caches, writer
        self._attempts: dict[Key, deque[Attempt]] = {}
        self._watching: set[Key] = set()
        store.subscribe(self._on_history)
        caches.subscribe(self._on_change)

    async def lead(self) -> None:
        self._caches.on_crd_change(self._store.watch)
        self._store.watch()
        await super().lead()

    def after_relist(self) -> None:
        self._store.relist()

    def resync(self) -> None:
        for key in {*self._store.all_unfinished(), *self._attempts}:
            self.queue.add(key, Priority.IDLE)

    def is_due(self, key: Key) -> bool:
        return self._writer.enabled

    def log_fields(self, key: Key) -> dict[str, str]:
        return {"cluster": str(key)}

    def begin(self, key: Key, attempt: Attempt) -> None:
        attempts = self._attempts.setdefault(key, deque(maxlen=MOST_ENTRIES))
        if attempts and attempts[-1].written and not any(attempts[-1].written.values()):
            attempts.pop()  # While nothing can be recorded, refusals must not push out what was written.
        attempts.append(attempt)

    def end(self, key: Key, attempt: Attempt) -> None:
        attempt.is_over = True
        self.queue.add(key)

    async def reconcile(self, key: Key) -> None:
        cluster, attempts = self._caches.cluster(*key), list(self._attempts.get(key, ()))
        if not cluster or not self._store.is_installed:
            self._attempts.pop(key, None)
            return
        # `clusterctl move` pauses a Cluster, and then copies its objects.
        if outcomes.paused(cluster) or is_deleting(cluster) or not (attempts or self._store.unfinished(key)):
            return

        async def edit(spec: ClusterHistorySpec) -> ClusterHistorySpec:
            settled = await self._with_finishes(await self.settled(spec, cluster), cluster)
            # A change that began meanwhile has a `pending` that is not due yet, and queues the key when it ends.
            return settled if attempts == list(self._attempts.get(key, ())) else spec

        if all(each.is_over for each in attempts):
            await self._store.edit(cluster, edit)
            if attempts == list(self._attempts.get(key, ())):
                self._attempts.pop(key, None)

    async def settled(self, spec: ClusterHistorySpec, cluster: Object) -> ClusterHistorySpec:
        """Returns the record with every part that was written, by this process or one before it, and none pending."""
        entries, meta = spec.entries, cluster["metadata"]
        attempts = [
            each for each in self._attempts.get(Key.of(cluster), ()) if each.is_over and each.uid == meta["uid"]
        ]
        if left := spec.pending:
            known = next((each.written for each in reversed(attempts) if each.pending.writes == left.writes), {})
            written = dict[str, bool]()
            for part, write in zip(left.entry.parts, left.writes, strict=False):
                if part.role not in known:
                    live = await self._caches.read(write.api_version, write.kind, meta["namespace"], write.name)
                    written[part.role] = stamp(part.action, live) != write.stamp
            entries = record.with_entry(entries, _only(left.entry, known | written))
        for each in attempts:
            entries = record.with_entry(entries, _only(each.pending.entry, each.written))
        return spec.model_copy(update={"entries": entries, "pending": None})

    async def _with_finishes(self, spec: ClusterHistorySpec, cluster: Object) -> ClusterHistorySpec:
        if health.unavailability(cluster) or not (plane := self._plane(cluster)):
            return spec
        key = Key.of(cluster)
        workers = (each for kind in WORKER_KINDS for each in self._caches.of_cluster(keys.API_VERSION, kind, *key))
        members = {identity.worker: each for each in workers if (identity := whose(each)) and identity.worker}
        sets = self._caches.of_cluster(keys.API_VERSION, "MachineSet", *key)
        entries = []
        for entry in spec.entries:
            finished = not entry.finished_at and record.has_finished(entry, cluster, members, sets)
            if finished and any(part.role == str(CONTROL_PLANE) for part in entry.parts):
                finished = record.has_finished(entry, cluster, await self._with_conditions(plane), sets)
            entries.append(entry.model_copy(update={"finished_at": now()}) if finished else entry)
        return spec.model_copy(update={"entries": entries})

    def _plane(self, cluster: Object) -> Object | None:
        if not (ref := references.target(cluster, references.CLUSTER_PATHS[CONTROL_PLANE])):
            return None
        found = (
            each.get(ref.namespace, ref.name) for each in self._caches.informers() if each.resource.kind == ref.kind
        )
        return next(filter(None, found), None)

    async def _with_conditions(self, plane: Object) -> dict[Role, Object]:
        if health.needs_conditions(plane):  # The caches keep none.
            plane = await self._caches.read(plane["apiVersion"], plane["kind"], *Key.of(plane)) or plane
        return {CONTROL_PLANE: plane}

    def _on_history(self, old: Object | None, new: Object | None) -> None:
        if old and not new:
            self._watching.discard(Key.of(old))
        elif new and not old:
            self._watching.add(Key.of(new))
            self.queue.add(Key.of(new), Priority.BACKGROUND)

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        if not (self._watching or self._attempts) or not (obj := new or old):
            return
        is_cluster = (obj["apiVersion"], obj["kind"]) == CLUSTER
        key = Key(obj["metadata"]["namespace"], obj["metadata"]["name"] if is_cluster else cluster_of(obj) or "")
        may_resume = is_cluster and old and key in self._attempts and outcomes.paused(old)
        if key in self._watching or may_resume:
            self.queue.add(key, Priority.BACKGROUND, after=_COALESCE_SECONDS)


def _only(entry: Entry, written: dict[str, bool]) -> Entry:
    return entry.model_copy(update={"parts": [part for part in entry.parts if written.get(part.role)]})
