"""Writes revisions: takes one of each class that has settled, marks those that complete, and prunes the old."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import structlog

from api import rollout
from api.errors import Transient, UserError
from api.objects import Object, Ref, dig, is_deleting, name_of, present
from api.rollout import ClassStatus
from reconciler.controllers.classes import ClassReconciler
from reconciler.controllers.rollouts.store import POLICY, REVISION, Store
from reconciler.controllers.writer import Writer
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.plan.class_status import owners_with_class
from reconciler.core.rollout.class_state import ClassState
from reconciler.core.rollout.pins import pin_of
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.pruning import prunable
from reconciler.core.rollout.revisions import Revision, content_of, name_for
from reconciler.kube.client import Client
from reconciler.kube.errors import Conflict
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS, Caches
from reconciler.sources.settings import Settings
from reconciler.sources.trim import identity_inputs

log = structlog.get_logger()


@dataclass(frozen=True)
class _Candidate:
    blueprint: Blueprint
    content: Object
    name: str
    since: float


class RevisionManager:
    def __init__(
        self, client: Client, caches: Caches, writer: Writer, classes: ClassReconciler, store: Store, settings: Settings
    ) -> None:
        self._client, self._caches, self._writer = client, caches, writer
        self._classes, self._store, self._settings = classes, store, settings
        self._candidates: dict[Ref, _Candidate] = {}
        # Each class as its Clusters last followed it, until a policy has taken them on.
        self._followed: dict[Ref, _Candidate] = {}
        classes.subscribe(self._note_followed)
        caches.subscribe(self._on_change)

    def current_name(self, cls: Ref) -> str | None:
        """Returns the class's revision name, or None while it is being compiled. Raises if it cannot be used."""
        candidate = self._candidate(cls)
        return candidate.name if candidate else None

    async def is_current(self, cls: Ref, name: str) -> bool:
        """Returns whether the server has no newer edit to the class or a template that will become another revision."""
        candidate, live = self._candidate(cls), self._store.live_class(cls)
        if not candidate or not live:
            return False
        for obj in live, *candidate.blueprint.templates.values():
            await self._writer.refresh(obj)
        return self.current_name(cls) == name and not self._has_newer_templates(candidate)

    async def state(self, policy: Policy, cls: Ref) -> ClassState:
        await self._caches.load([CLUSTER_CLASS], cls.namespace)
        status, live = policy.class_status(cls), self._store.live_class(cls)
        state = ClassState(live, status.latest if status else None)
        if live is None or is_deleting(live):
            self._candidates.pop(cls, None)
            return state
        if state.paused:
            return replace(state, problem=f"{cls} is paused")
        # A class that the policy takes on is recorded as its Clusters have it, without an edit that came alongside.
        pins = [pin_of(each) for each in self._caches.clusters_of(cls)] if not status else []
        followed = self._followed.get(cls) if not status and not (pins and all(pins)) else None
        try:
            if not (candidate := followed or self._candidate(cls)):
                return replace(state, settling=True, is_compiling=True)
            if status and (unsettled := self._unsettled(state, candidate)):
                return unsettled
            await self._take(live, candidate, _undo_of(status, candidate.name))
            await self._drop_lapsed_undo(cls, candidate.name)
        except UserError as error:
            if isinstance(error, Transient):
                raise
            return replace(state, problem=str(error))
        if followed and not any(pins):
            await self.complete(cls, self._store.index(cls.namespace).revisions[candidate.name])
        return ClassState(live, candidate.name, settling=followed is not None, is_followed=followed is not None)

    async def share_ownership(self, policy: Policy, classes: Sequence[Object]) -> None:
        """Shares revisions among classes: one may be deleted while its former Clusters still use its revisions."""
        for cls in policy.classes:
            for revision in self._store.index(cls.namespace).history(cls):
                await self._writer.edit(revision.object, lambda latest: _owners_patch(latest, classes))

    async def complete(self, cls: Ref, revision: Revision) -> bool:
        """Makes it the revision that new Clusters start on, and says whether that changed anything."""
        last = self._store.index(cls.namespace).last_completed(revision.cls)
        if (last and last.name == revision.name) or revision.cls != cls:
            return False
        when = datetime.now(UTC)
        with suppress(ValueError):  # The last leader's clock may have been ahead of ours.
            when = max(when, datetime.fromisoformat(last.completed if last else "") + timedelta(microseconds=1))
        annotations = {rollout.COMPLETED: f"{when:%Y-%m-%dT%H:%M:%S.%fZ}", rollout.UNDONE_TO: None}
        await self._writer.patch(revision.object, {"metadata": {"annotations": annotations}})
        return True

    async def prune(self, policy: Policy) -> None:
        index = self._store.index(policy.ref.namespace)
        doomed = prunable(policy, index, self._caches.all(CLUSTER))
        if doomed and self._settings.selector:  # A Cluster may have left our shard while pinned.
            doomed = prunable(policy, index, await self._all_clusters())
        for revision in doomed:
            await self._writer.delete(revision.object, if_unchanged=True)
            log.info(f"Pruned {Ref.of(revision.object)}")

    async def _drop_lapsed_undo(self, cls: Ref, name: str) -> None:
        """Removes a lapsed undo. Call it before the status names this revision again, which would revive the undo."""
        index = self._store.index(cls.namespace)
        if index.has_lapsed_undo(revision := index.revisions[name]):
            await self._writer.patch(revision.object, {"metadata": {"annotations": {rollout.UNDONE_TO: None}}})

    async def _all_clusters(self) -> list[Object]:
        client, resource = self._client, self._caches.resource(*CLUSTER)
        return [each for scope in self._settings.namespaces or [""] for each in await client.list(resource, scope)]

    def _note_followed(self, cls: Ref) -> None:
        """Records the class as its Clusters follow it. Once a policy names the class, none follows its edits."""
        policies = self._store.index(cls.namespace).policies_for(cls)
        with suppress(UserError):  # Nor does any follow a class that cannot be used.
            if not self._store.live_class(cls):
                self._followed.pop(cls, None)
                self._candidates.pop(cls, None)
            elif any(each.class_status(cls) for each in policies):
                self._followed.pop(cls, None)
            elif not policies and (candidate := self._candidate(cls)):
                self._followed[cls] = candidate

    def resync(self) -> None:
        """Records anew what Clusters follow: Cluster API's controller, which ignores policies, may have run."""
        self._followed.clear()
        for cls in self._caches.all(CLUSTER_CLASS):
            self._note_followed(Ref.of(cls))

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        for obj in old, new:
            if obj and (obj["apiVersion"], obj["kind"]) == POLICY:
                for cls in Policy(obj).classes:
                    self._note_followed(cls)

    def _candidate(self, cls: Ref) -> _Candidate | None:
        blueprint, live = self._classes.blueprint(cls), self._store.live_class(cls)
        if not blueprint or not live:
            return None
        last = self._candidates.get(cls)
        if not last or last.blueprint is not blueprint:
            content = content_of(blueprint)
            self._candidates[cls] = _Candidate(blueprint, content, name_for(content), time.monotonic())
        return self._candidates[cls]

    def _has_newer_templates(self, candidate: _Candidate) -> bool:
        for template in candidate.blueprint.templates.values():
            meta = template["metadata"]
            now = self._caches.get(template["apiVersion"], template["kind"], meta["namespace"], meta["name"])
            if not now or identity_inputs(now) != identity_inputs(template):
                return True
        return False

    def _unsettled(self, state: ClassState, candidate: _Candidate) -> ClassState | None:
        """Returns the class's state while it settles: a sync may edit it before its templates, which is one edit."""
        if self._has_newer_templates(candidate):
            return replace(state, settling=True)
        wait = candidate.since + self._settings.template_quiet_period - time.monotonic()
        return replace(state, settling=True, settles_in=wait) if wait > 0 and candidate.name != state.latest else None

    async def _take(self, cls: Object, candidate: _Candidate, annotations: Object) -> None:
        namespace = cls["metadata"]["namespace"]
        index = self._store.index(namespace)
        if candidate.name in index.revisions:
            return
        number = 1 + max((each.number for each in index.history(Ref.of(cls))), default=0)
        metadata = {"name": candidate.name, "namespace": namespace, **present(annotations=annotations)}
        revision = {
            "apiVersion": REVISION[0],
            "kind": REVISION[1],
            "metadata": metadata | {"ownerReferences": owners_with_class({"metadata": {}}, cls)},
            "spec": candidate.content | {"number": number},
        }
        informer = self._store.revisions(namespace)
        try:
            informer.record(await self._client.create(informer.resource, revision))
        except Conflict:
            if not await informer.refresh(namespace, candidate.name):
                raise
        else:
            log.info(f"Created {Ref.of(revision)}", cluster_class=f"{namespace}/{name_of(cls)}", number=number)


def _undo_of(status: ClassStatus | None, name: str) -> Object:
    """Finds the undo to carry over: a deleted revision that still matches the class is retaken, and stays undone."""
    if status and status.latest == name and status.target not in (None, name):
        return {rollout.UNDONE_TO: status.target}
    return {}


def _owners_patch(revision: Object, classes: Iterable[Object]) -> Object | None:
    owners = before = dig(revision, "metadata", "ownerReferences")
    for cls in classes:
        owners = owners_with_class({"metadata": {"ownerReferences": owners}}, cls) or owners
    return None if owners is before else {"metadata": {"ownerReferences": owners}}
