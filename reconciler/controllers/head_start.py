"""At a start, sees to Clusters that were edited meanwhile before the whole fleet is listed."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress

from api.objects import Object, Ref
from reconciler.controllers.classes import ClassReconciler
from reconciler.controllers.clusters.reconciler import ClusterReconciler
from reconciler.controllers.clusters.triggers import Key, awaits_reconcile
from reconciler.controllers.writer import Writer
from reconciler.core.desired.blueprint import class_of
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS, Caches

MOST_CLUSTERS = 3  # Each may cost a list of every kind in its namespace.
LARGEST_SHARE = 1 / 4  # Of the fleet, in one namespace. To list a larger one twice would gain little.
SECONDS = 5  # The rest of the fleet waits no longer. To be cut short is to be killed, which every pass survives.


def choose(fleet: Sequence[Object]) -> list[Object]:
    sizes = Counter(Key.of(cluster).namespace for cluster in fleet)
    edited = (cluster for cluster in fleet if class_of(cluster) and awaits_reconcile(cluster))
    return [each for each in edited if sizes[Key.of(each).namespace] <= LARGEST_SHARE * len(fleet)][:MOST_CLUSTERS]


async def head_start(caches: Caches, writer: Writer, classes: ClassReconciler, clusters: ClusterReconciler) -> None:
    """One ordinary pass each, while the caches are deferred and no queue runs."""
    chosen = choose(caches.all(CLUSTER))

    async def judge(cls: Ref) -> None:
        await caches.load([CLUSTER_CLASS], cls.namespace)
        await classes.reconcile(cls)

    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS):
                await _each(map(judge, set(filter(None, map(class_of, chosen)))))
                writer.leading = True
                await _each(clusters.reconcile(Key.of(cluster)) for cluster in chosen)
    finally:
        writer.leading = False
        classes.forget_all()  # A class counts as judged only once its kinds are listed everywhere.


async def _each(passes: Iterable[Awaitable[None]]) -> None:
    """Whatever fails is tried again, and reported, by its queue."""
    await asyncio.gather(*passes, return_exceptions=True)
