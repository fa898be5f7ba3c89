"""Writes revisions: takes one of each class that has settled, marks those that complete, and prunes the old."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import structlog

from api import rollout
from api.errors import UserError
from api.objects import Object, Ref, dig, is_deleting, name_of, present
from api.rollout import ClassStatus
from reconciler.controllers.manager import Runtime
from reconciler.controllers.rollouts.store import POLICY, REVISION, Store
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.plan.class_status import owners_with_class
from reconciler.core.rollout.class_state import Head
from reconciler.core.rollout.pins import pin_of
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.pruning import prunable
from reconciler.core.rollout.revisions import Revision, content_of, name_for
from reconciler.kube.errors import Conflict
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS
from reconciler.sources.refusals import is_passing
from reconciler.sources.trim import identity_inputs

log = structlog.get_logger()


@dataclass(frozen=True)
class _Sighting:
    blueprint: Blueprint
    content: Object
    name: str
    since: float


class Keeper:
    def __init__(self, runtime: Runtime, store: Store) -> None:
        self._runtime, self._store, self._caches = runtime, store, runtime.caches
        self._sightings: dict[Ref, _Sighting] = {}
        # Each class as its Clusters last followed it, until a policy has taken them on.
        self._followed: dict[Ref, _Sighting] = {}
        runtime.classes.subscribe(self._note_followed)
        runtime.caches.subscribe(self._on_change)
        runtime.resyncs.append(self._renew_followed)

    def current_name(self, cls: Ref) -> str | None:
        """What a revision of the class would be called. None while it is being judged; raises if it cannot be used."""
        sighting = self._sight(cls)
        return sighting.name if sighting else None

    async def is_still(self, cls: Ref, name: str) -> bool:
        """Whether the server has no edit to the class or a template that is on its way to being another revision."""
        sighting, live = self._sight(cls), self._store.live_class(cls)
        if not sighting or not live:
            return False
        for obj in live, *sighting.blueprint.templates.values():
            await self._runtime.writer.refresh(obj)
        return self.current_name(cls) == name and not self._has_newer_templates(sighting)

    async def head(self, policy: Policy, cls: Ref) -> Head:
        await self._caches.load([CLUSTER_CLASS], cls.namespace)
        status, live = policy.class_status(cls), self._store.live_class(cls)
        head = Head(live, status.latest if status else None)
        if live is None or is_deleting(live):
            self._sightings.pop(cls, None)
            return head
        if head.paused:
            return replace(head, problem=f"{cls} is paused")
        # A class that the policy takes on is caught as its Clusters have it, without an edit that came alongside.
        is_new = not status and not any(map(pin_of, self._caches.clusters_of(cls)))
        followed = self._followed.get(cls) if is_new else None
        try:
            if not (sighting := followed or self._sight(cls)):
                return replace(head, settling=True)
            if status and (unsettled := self._unsettled(head, sighting)):
                return unsettled
            await self._take(live, sighting, _undo_of(status, sighting.name))
        except UserError as error:
            if is_passing(error):
                raise
            return replace(head, problem=str(error))
        if is_new:
            await self.complete(cls, self._store.directory(cls.namespace).revisions[sighting.name])
        return Head(live, sighting.name, settling=followed is not None)

    async def share_ownership(self, policy: Policy, classes: Sequence[Object]) -> None:
        """A class may be deleted as soon as its Clusters name another, while they still wait on its revisions."""
        for cls in policy.classes:
            for revision in self._store.directory(cls.namespace).history(cls):
                await self._runtime.writer.edit(revision.object, lambda latest: _owners_patch(latest, classes))

    async def complete(self, cls: Ref, revision: Revision) -> bool:
        """Makes it the revision that new Clusters start on, and says whether that is news."""
        last = self._store.directory(cls.namespace).last_completed(revision.cls)
        if (last and last.name == revision.name) or revision.cls != cls:
            return False
        when = datetime.now(UTC)
        with suppress(ValueError):  # The last leader's clock may have been ahead of ours.
            when = max(when, datetime.fromisoformat(last.completed if last else "") + timedelta(microseconds=1))
        annotations = {rollout.COMPLETED: f"{when:%Y-%m-%dT%H:%M:%S.%fZ}", rollout.UNDONE_TO: None}
        await self._runtime.writer.patch(revision.object, {"metadata": {"annotations": annotations}})
        return True

    async def prune(self, policy: Policy) -> None:
        directory = self._store.directory(policy.ref.namespace)
        doomed = prunable(policy, directory, self._caches.all(CLUSTER))
        if doomed and self._runtime.settings.selector:  # A Cluster may have left our share with its pin on.
            doomed = prunable(policy, directory, await self._all_clusters())
        for revision in doomed:
            await self._runtime.writer.delete(revision.object, if_unchanged=True)
            log.info(f"Pruned {Ref.of(revision.object)}")

    async def _all_clusters(self) -> list[Object]:
        client, resource = self._runtime.client, self._caches.resource(*CLUSTER)
        return [
            each for scope in self._runtime.settings.namespaces or [""] for each in await client.list(resource, scope)
        ]

    def _note_followed(self, cls: Ref) -> None:
        """From the moment that a policy names the class, no Cluster follows its edits."""
        policies = self._store.directory(cls.namespace).policies_for(cls)
        with suppress(UserError):  # Nor does any follow a class that cannot be used.
            if not self._store.live_class(cls):
                self._followed.pop(cls, None)
                self._sightings.pop(cls, None)
            elif any(each.class_status(cls) for each in policies):
                self._followed.pop(cls, None)
            elif not policies and (sighting := self._sight(cls)):
                self._followed[cls] = sighting

    def _renew_followed(self) -> None:
        """Cluster API's own controller, which knows no policy, may have been active."""
        self._followed.clear()
        for cls in self._caches.all(CLUSTER_CLASS):
            self._note_followed(Ref.of(cls))

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        for obj in old, new:
            if obj and (obj["apiVersion"], obj["kind"]) == POLICY:
                for cls in Policy(obj).classes:
                    self._note_followed(cls)

    def _sight(self, cls: Ref) -> _Sighting | None:
        blueprint, live = self._runtime.classes.blueprint(cls), self._store.live_class(cls)
        if not blueprint or not live:
            return None
        last = self._sightings.get(cls)
        if not last or last.blueprint is not blueprint:
            content = content_of(live, blueprint)
            self._sightings[cls] = _Sighting(blueprint, content, name_for(content), time.monotonic())
        return self._sightings[cls]

    def _has_newer_templates(self, sighting: _Sighting) -> bool:
        for template in sighting.blueprint.templates.values():
            meta = template["metadata"]
            now = self._caches.get(template["apiVersion"], template["kind"], meta["namespace"], meta["name"])
            if not now or identity_inputs(now) != identity_inputs(template):
                return True
        return False

    def _unsettled(self, head: Head, sighting: _Sighting) -> Head | None:
        """A sync may edit the class first and its templates after, which the class loop would take for two edits."""
        if self._has_newer_templates(sighting):
            return replace(head, settling=True)
        wait = sighting.since + self._runtime.settings.template_quiet_period - time.monotonic()
        return replace(head, settling=True, settles_in=wait) if wait > 0 and sighting.name != head.latest else None

    async def _take(self, cls: Object, sighting: _Sighting, annotations: Object) -> None:
        namespace = cls["metadata"]["namespace"]
        directory = self._store.directory(namespace)
        if sighting.name in directory.revisions:
            return
        number = 1 + max((each.number for each in directory.history(Ref.of(cls))), default=0)
        metadata = {"name": sighting.name, "namespace": namespace, **present(annotations=annotations)}
        revision = {
            "apiVersion": REVISION[0],
            "kind": REVISION[1],
            "metadata": metadata | {"ownerReferences": owners_with_class({"metadata": {}}, cls)},
            "spec": sighting.content | {"number": number},
        }
        informer = self._store.revisions(namespace)
        try:
            informer.record(await self._runtime.client.create(informer.resource, revision))
        except Conflict:
            if not await informer.refresh(namespace, sighting.name):
                raise
        else:
            log.info(f"Created {Ref.of(revision)}", cluster_class=f"{namespace}/{name_of(cls)}", number=number)


def _undo_of(status: ClassStatus | None, name: str) -> Object:
    """An undone revision that someone deletes is taken again, since the class still is that. It must stay undone."""
    if status and status.latest == name and status.target not in (None, name):
        return {rollout.UNDONE_TO: status.target}
    return {}


def _owners_patch(revision: Object, classes: Iterable[Object]) -> Object | None:
    owners = before = dig(revision, "metadata", "ownerReferences")
    for cls in classes:
        owners = owners_with_class({"metadata": {"ownerReferences": owners}}, cls) or owners
    return None if owners is before else {"metadata": {"ownerReferences": owners}}
