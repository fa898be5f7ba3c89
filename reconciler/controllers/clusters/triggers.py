"""Which changes queue which Clusters, and how urgently."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from api import keys
from api.objects import Object, Ref, dig
from reconciler.controllers.writer import Writer
from reconciler.core.desired.blueprint import class_of
from reconciler.core.identity import cluster_of
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find
from reconciler.core.plan.outcomes import FAILED, HELD
from reconciler.core.roles import DEPLOYMENT
from reconciler.kube.queue import Priority, WorkQueue
from reconciler.sources import trim
from reconciler.sources.caches import CLUSTER, Caches

_NOT_CHILDREN = ("ClusterClass", "MachineSet")


class Key(NamedTuple):
    namespace: str
    name: str

    @classmethod
    def of(cls, cluster: Object) -> "Key":
        return cls(cluster["metadata"]["namespace"], cluster["metadata"]["name"])

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def _awaits_reconcile(cluster: Object) -> bool:
    """Returns whether it was edited since its last reconcile. A Cluster that never had one was not."""
    condition = find(cluster, TOPOLOGY_RECONCILED)
    return condition is not None and condition.get("observedGeneration") != cluster["metadata"]["generation"]


class Triggers:
    """Queues Clusters by priority: an edit to one Cluster first, then a class change's fan-out, then a resync."""

    def __init__(self, queue: WorkQueue[Key], caches: Caches, writer: Writer) -> None:
        self._echoes: dict[Key, list[str]] = {}  # For each reconcile under way: versions heard of during its writes.
        self._queue, self._caches, self._writer = queue, caches, writer
        caches.subscribe(self._on_change)
        caches.on_crd_change(self.add_stuck)

    def add_all(self) -> None:
        for cluster in filter(class_of, self._caches.all(CLUSTER)):
            self.add(cluster, Priority.IDLE)

    def add_class(self, cls: Ref) -> None:
        for cluster in self._caches.clusters_of(cls):
            self.add(cluster, Priority.BACKGROUND)

    def add_stuck(self) -> None:
        for cluster in self._caches.all(CLUSTER):
            if dig(find(cluster, TOPOLOGY_RECONCILED), "reason") in (FAILED, HELD):
                self.add(cluster, Priority.BACKGROUND)

    def add(self, cluster: Object, priority: Priority) -> None:
        """Queues a Cluster, at a higher priority if its own edit is not reconciled yet, as after a restart."""
        if _awaits_reconcile(cluster):
            priority = Priority.URGENT
        elif not find(cluster, TOPOLOGY_RECONCILED):
            priority = min(priority, Priority.BACKGROUND)
        if self._writer.leading:  # A new leader queues every Cluster anyway.
            self._queue.add(Key.of(cluster), priority)

    @contextmanager
    def during_reconcile(self, key: Key) -> Iterator[set[str]]:
        """Collects the resourceVersions that a reconcile writes. They queue nothing, so cannot cut a back-off short.

        An event can arrive before the answer to the write that caused it, so whose it was is known only at the end.
        """
        written: set[str] = set()
        self._echoes[key] = []
        try:
            yield written
        finally:
            if not written.issuperset(self._echoes.pop(key)):
                self._queue.add(key, Priority.NORMAL)

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        if not obj or not self._writer.leading:
            return
        is_core = obj["apiVersion"] == keys.API_VERSION
        if is_core and obj["kind"] == "Cluster":
            self._on_cluster(old, new, obj)
        elif not (is_core and obj["kind"] in _NOT_CHILDREN):
            self._on_child(old, new, obj)

    def _on_cluster(self, old: Object | None, new: Object | None, cluster: Object) -> None:
        if old and new and trim.cluster_inputs(old) == trim.cluster_inputs(new):
            return
        if old and new and self._writer.is_writing(cluster) and trim.others_inputs(old) == trim.others_inputs(new):
            return  # Our own status.
        if not (old and new and self._may_be_echo(Key.of(cluster), new)):
            self._queue.add(Key.of(cluster), Priority.URGENT if old else Priority.NORMAL)

    def _on_child(self, old: Object | None, new: Object | None, child: Object) -> None:
        if trim.serves_machine(child) or (old and new and trim.child_inputs(old) == trim.child_inputs(new)):
            return
        for name in filter(None, {cluster_of(each) for each in (old, new) if each}):
            key = Key(child["metadata"]["namespace"], name)
            if self._caches.cluster(*key) and not self._is_own_write(key, old, new, child):
                self._queue.add(key, Priority.NORMAL if old else Priority.BACKGROUND)

    def _is_own_write(self, key: Key, old: Object | None, new: Object | None, child: Object) -> bool:
        if new is None:  # A worker goes when clean-up drops its finalizer, which is no write of this reconcile.
            return key in self._echoes and self._writer.is_writing(child) and child["kind"] != DEPLOYMENT
        # The answer to our write may be the first that we hear of someone else's change to the status.
        return (not old or trim.status_inputs(old) == trim.status_inputs(new)) and self._may_be_echo(key, new)

    def _may_be_echo(self, key: Key, obj: Object) -> bool:
        if key not in self._echoes or not self._writer.is_writing(obj):
            return False
        self._echoes[key].append(obj["metadata"]["resourceVersion"])
        return True
