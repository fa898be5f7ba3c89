"""Removes pins that no policy manages, if that changes nothing. Otherwise they stay until a person acts."""

from contextlib import suppress

from api import rollout
from api.errors import UserError
from api.objects import Object, Ref, is_deleting
from reconciler.compat.jsonpatch import merge_patch
from reconciler.controllers.rollouts.revisions import RevisionManager
from reconciler.controllers.rollouts.store import Store
from reconciler.controllers.writer import Writer
from reconciler.core.plan import outcomes
from reconciler.core.rollout.pins import pin_of, with_pin
from reconciler.kube.events import EventRecorder
from reconciler.sources.caches import CLUSTER_CLASS, Caches


class Orphans:
    def __init__(
        self, caches: Caches, writer: Writer, events: EventRecorder, store: Store, revisions: RevisionManager
    ) -> None:
        self._caches, self._writer, self._events, self._store, self._revisions = (
            caches,
            writer,
            events,
            store,
            revisions,
        )
        self._warned: dict[Ref, set[tuple[str, str]]] = {}

    async def settle(self, cls: Ref) -> None:
        await self._caches.load([CLUSTER_CLASS], cls.namespace)
        index, current = await self._store.load(cls.namespace, for_pin=True), None
        with suppress(UserError):
            current = self._revisions.current_name(cls)
        if index.policies_for(cls) or not current:
            return
        ours = filter(self._writer.handover.is_ours, self._caches.clusters_of(cls))
        pinned = [each for each in ours if pin_of(each) and not is_deleting(each)]
        held = [each for each in pinned if (pin := index.binding_pin(each)) and pin.revision != current]
        self._warn(cls, held, current)
        # While one is held they all stay, so that a new policy can go on from where the last one stopped.
        if held or not pinned or not await self._revisions.is_current(cls, current):
            return
        for cluster in pinned:
            if not outcomes.paused(cluster):
                await self._writer.patch(cluster, merge_patch(cluster, with_pin(cluster, None)))

    def _warn(self, cls: Ref, held: list[Object], current: str) -> None:
        message = (
            f"A change to {cls} is held, and no RolloutPolicy will roll it out. "
            f"Create one, or remove annotation {rollout.PIN} to take the change now"
        )
        warned = self._warned.pop(cls, set())
        for cluster in held:
            mark = cluster["metadata"]["uid"], current
            self._warned.setdefault(cls, set()).add(mark)
            if mark not in warned:
                self._events.emit(cluster, "ChangeHeld", message, "Warning")
