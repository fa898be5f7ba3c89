"""Removes pins that no policy manages, if that changes nothing. Otherwise they stay until a person acts."""

import math
from contextlib import suppress

from api import rollout
from api.errors import UserError
from api.objects import Object, Ref, is_deleting
from reconciler.compat.jsonpatch import merge_patch
from reconciler.controllers.rollouts.revisions import RevisionManager
from reconciler.controllers.rollouts.store import Store
from reconciler.controllers.writer import Writer
from reconciler.core.desired import release
from reconciler.core.desired.variables import with_defaults
from reconciler.core.plan import outcomes
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.pins import pin_of, with_pin
from reconciler.kube.events import EventRecorder
from reconciler.sources.caches import CLUSTER_CLASS, Caches


class Orphans:
    def __init__(
        self, caches: Caches, writer: Writer, events: EventRecorder, store: Store, revisions: RevisionManager
    ) -> None:
        self._caches, self._writer, self._events = caches, writer, events
        self._store, self._revisions = store, revisions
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
        held = [each for each in pinned if self._is_held(each, index, current)]
        self._warn(cls, held, current)
        # While one is held they all stay, so that a new policy can go on from where the last one stopped.
        if held or not pinned or not await self._revisions.is_current(cls, current):
            return
        for cluster in pinned:
            if not outcomes.paused(cluster):
                await self._writer.patch(cluster, merge_patch(cluster, with_pin(cluster, None)))

    def _is_held(self, cluster: Object, index: RevisionIndex, current: str) -> bool:
        """Returns whether its pin keeps it from another revision, or from an edit of its own."""
        if (pin := index.binding_pin(cluster)) and pin.revision != current:
            return True
        if not release.released(cluster) and release.released_until(cluster) == math.inf:
            return False
        if not pin or pin.until < math.inf or current not in index.revisions:
            return True
        blueprint = index.blueprint(cluster, current, None)
        return release.is_withheld(with_defaults(cluster, blueprint.definitions), blueprint, paced=True)

    def _warn(self, cls: Ref, held: list[Object], current: str) -> None:
        message = (
            f"A change to {cls} or to this Cluster is held, and no RolloutPolicy will roll it out. "
            f"Create one, or remove annotation {rollout.PIN} to take the change now"
        )
        warned = self._warned.pop(cls, set())
        for cluster in held:
            mark = cluster["metadata"]["uid"], current
            self._warned.setdefault(cls, set()).add(mark)
            if mark not in warned:
                self._events.emit(cluster, "ChangeHeld", message, "Warning")
