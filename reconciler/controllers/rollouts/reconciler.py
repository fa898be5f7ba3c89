"""The rollout reconciler: for each policy it takes revisions, decides, records the decision, and then moves pins."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import structlog

from api import rollout
from api.errors import UserError
from api.objects import Object, Ref, dig, is_deleting, same
from reconciler.compat.jsonpatch import merge_patch
from reconciler.controllers.classes import ClassReconciler
from reconciler.controllers.component import Reconciler
from reconciler.controllers.rollouts.orphans import Orphans
from reconciler.controllers.rollouts.revisions import RevisionManager
from reconciler.controllers.rollouts.store import POLICY, WHOLE_FLEET, Store
from reconciler.controllers.rollouts.survey import Survey
from reconciler.controllers.rollouts.verdicts import RETRY_SECONDS, Verdicts
from reconciler.controllers.writer import Writer
from reconciler.core.desired.blueprint import class_of
from reconciler.core.identity import cluster_of
from reconciler.core.plan.conditions import find
from reconciler.core.roles import DEPLOYMENT
from reconciler.core.rollout import approvals, health
from reconciler.core.rollout import status as report
from reconciler.core.rollout.class_state import ClassState
from reconciler.core.rollout.decision import Decision, decide
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.member import Member, Pace
from reconciler.core.rollout.pins import Pin, key_of, pin_of
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.roster import Edits, Roster
from reconciler.kube.errors import ApiError, Conflict, NotFound, is_final
from reconciler.kube.events import EventRecorder
from reconciler.kube.queue import WorkQueue
from reconciler.kube.wire import now
from reconciler.sources import refusals
from reconciler.sources.answers import Servers
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS
from reconciler.sources.settings import Settings
from reconciler.sources.trim import identity_inputs

CONCURRENCY = 4
_WRITES_AT_ONCE = 8
_START_SECONDS = 5  # How long a new leader waits for its classes to be compiled.
# A reconcile looks at every Cluster of a policy, so changes that come together share one, and more so in a large fleet.
_GATHER_SECONDS, _GATHER_SECONDS_PER_CLUSTER = 0.1, 0.0005
log = structlog.get_logger()


class RolloutReconciler(Reconciler[Ref]):
    """Reconciles policies, and classes that have pinned Clusters but no policy."""

    failure = "Cannot roll out"

    def __init__(
        self,
        servers: Servers,
        writer: Writer,
        events: EventRecorder,
        classes: ClassReconciler,
        store: Store,
        settings: Settings,
    ) -> None:
        self.queue = WorkQueue("rollout", CONCURRENCY)
        self._caches, self._writer, self._events, self._store = servers.caches, writer, events, store
        self._revisions = RevisionManager(servers.client, self._caches, writer, classes, store, settings)
        self._verdicts = Verdicts(servers, settings.gates, self.queue.release_slot)
        self._edits, self._settings, self._started_by = Edits(), settings, 0.0
        self._orphans = Orphans(self._caches, writer, events, store, self._revisions)
        self._caches.subscribe(self._on_change)
        classes.subscribe(self._add_class)

    async def lead(self) -> None:
        self._started_by = time.monotonic() + _START_SECONDS
        self._add_all()
        await self.queue.run(self.process)

    def resync(self) -> None:
        self._revisions.resync()
        self._add_all()

    def _add_all(self) -> None:
        for policy in self._caches.all(POLICY):
            self.queue.add(Ref.of(policy))
        for cls in {class_of(cluster) for cluster in self._caches.all(CLUSTER) if pin_of(cluster)}:
            if cls:
                self._add_class(cls)

    def is_due(self, key: Ref) -> bool:
        return self._writer.enabled

    async def reconcile(self, key: Ref) -> None:
        await (self._run_policy(key) if key.kind == POLICY[1] else self._orphans.settle(key))

    async def _run_policy(self, ref: Ref) -> None:
        index = await self._store.load(ref.namespace)
        for informer in self._caches.informers(CLUSTER):
            # Raises for one that cannot be read, whose Clusters would seem to hold no slot and no revision.
            self._caches.informer(*CLUSTER, informer.namespace or "")
        policy = next((each for each in index.policies if each.ref == ref), None)
        if not policy or not self._is_ours(policy):
            return
        try:
            index.check(policy)
        except UserError as error:
            await self._record(policy, report.held_status(policy, error, now()))
            return
        states = {cls: await self._revisions.state(policy, cls) for cls in policy.classes}
        if any(each.is_compiling for each in states.values()) and (wait := self._started_by - time.monotonic()) > 0:
            self.queue.add(ref, after=wait)  # Or each restart would report an edit. The compiled class ends the wait.
            return
        await self._revisions.share_ownership(
            policy, [state.live for state in states.values() if state.is_active and state.live]
        )
        await self._roll(policy, states)
        for state in states.values():
            if state.settles_in or state.problem:
                self.queue.add(ref, after=state.settles_in or RETRY_SECONDS)

    async def _roll(self, policy: Policy, states: Mapping[Ref, ClassState]) -> None:
        clusters = await self._clusters(policy)
        index = self._store.index(policy.ref.namespace)
        roster = Roster(policy, index, states, time.time(), self._edits)
        survey = Survey(roster, self._caches, self._verdicts)
        members = await survey.members(list(clusters.values()))
        pace, roster.now = self._pace(policy, states, len(members)), time.time()
        decision = decide(members, pace, roster.now, roster.trials())
        if self._is_overtaken(policy, index):
            self.queue.add(policy.ref)
            return
        if not decision.kept:
            await self._complete(policy, states, members, clusters)
        roster.index = self._store.index(policy.ref.namespace)
        unpaced = survey.unpaced(members, clusters)
        # The ledger goes first. Then a pin that is lost is put back as it was last meant to be, and a pin whose
        # write has no known outcome shows as a difference, in this process or the next.
        status = report.running_status(roster, states, members, decision, pace, self._store.share, unpaced)
        if not (recorded := await self._record(policy, status)):
            return
        if decision.due is not None:
            self.queue.add(policy.ref, after=decision.due - time.time())
        if survey.is_partial or survey.has_errors:
            self.queue.add(policy.ref, after=0 if survey.is_partial else RETRY_SECONDS)
        await self._move(roster, members, decision, clusters)
        pending = {*(each.content for each in members), *(each.content for each in decision.kept)}
        for cls in (cls for cls, state in states.items() if state.is_active):
            # An approval that came since the Clusters were read may be of an edit that they don't have.
            for revision in (each for each in index.history(cls) if each.allowed):
                if patch := approvals.lapsing(revision.object, pending):
                    with suppress(Conflict):  # A new approval has queued another reconcile.
                        await self._writer.patch(revision.object, patch)
        if _history_inputs(recorded) != _history_inputs(policy):
            await self._revisions.prune(recorded)

    def _pace(self, policy: Policy, states: Mapping[Ref, ClassState], clusters: int) -> Pace:
        pace = policy.pace(clusters)
        settling = policy.paces("Cluster") and any(each.settling for each in states.values())
        return replace(pace, first_quiet=min(pace.quiet, self._settings.template_quiet_period), settling=settling)

    def _is_overtaken(self, policy: Policy, index: RevisionIndex) -> bool:
        """Returns whether the decision is out of date: a pause or an undo may have come while the planner worked."""
        latest = self._store.index(policy.ref.namespace)
        before, after = ([each.undone_to for each in view.revisions.values()] for view in (index, latest))
        return before != after or not any(each.object is policy.object for each in latest.policies)

    def _is_ours(self, policy: Policy) -> bool:
        """Returns whether this process runs the policy. A shard does only if it has some of the policy's Clusters."""
        if self._store.share in (WHOLE_FLEET, policy.status.share):
            return True
        is_new = not any(map(self._store.index(policy.ref.namespace).history, policy.classes))
        return not self._store.is_foreign(policy) and (is_new or any(map(self._caches.clusters_of, policy.classes)))

    async def _clusters(self, policy: Policy) -> dict[str, Object]:
        def cached() -> dict[str, Object]:
            every = (cluster for cls in policy.classes for cluster in self._caches.clusters_of(cls))
            return {
                key_of(cluster): cluster
                for cluster in filter(self._writer.handover.is_ours, every)
                if not is_deleting(cluster)
            }

        for name, cluster in cached().items():
            if name in policy.ledger and (pin := pin_of(cluster)) and pin.recorded != policy.ledger[name]:
                await self._writer.refresh(cluster)
        return cached()

    async def _complete(
        self,
        policy: Policy,
        states: Mapping[Ref, ClassState],
        members: Sequence[Member],
        clusters: Mapping[str, Object],
    ) -> None:
        unfinished = {class_of(clusters[each.name]) for each in members if not each.has_revision}
        for cls, state in states.items():
            target = self._store.index(cls.namespace).target(state.latest)
            if target and state.is_active and cls not in unfinished and await self._revisions.complete(cls, target):
                self._events.emit(policy.object, "RolloutComplete", f"Every Cluster has {target.name}")

    async def _record(self, policy: Policy, status: Object) -> Policy | None:
        """Writes the policy's status. Returns None if the policy has changed meanwhile, which queues it again."""
        before = policy.object.get("status") or {}
        if same(before, status):
            return policy
        try:
            written = await self._writer.patch(policy.object, {"status": merge_patch(before, status)}, "status")
        except (Conflict, NotFound):
            await self._writer.refresh(policy.object)
            return None
        was, halted = (find(each, report.HALTED) or {} for each in (policy.object, written))
        if halted.get("status") == "True" != was.get("status"):
            self._events.emit(written, "RolloutHalted", halted["message"], "Warning")
            log.warning("The rollout is halted", policy=key_of(written), cause=halted["message"])
        for each in Policy(written).status.approvals:
            if each not in policy.status.approvals:
                self._events.emit(written, each.kind, f"{each.kind} for {each.subject}, by {each.by} at {each.at}")
        return Policy(written)

    async def _move(
        self, roster: Roster, members: Sequence[Member], decision: Decision, clusters: Mapping[str, Object]
    ) -> None:
        slots, failures = asyncio.Semaphore(_WRITES_AT_ONCE), list[UserError]()

        async def move(member: Member) -> None:
            try:
                async with slots:
                    await self._pin(roster, clusters[member.name], member.pin, decision.pins[member.name])
            except UserError as error:
                failures.append(error)

        due = (each for each in members if pin_of(clusters[each.name]) != decision.pins[each.name] and not each.frozen)
        await asyncio.gather(*map(move, due))
        if failures:
            raise failures[0]

    async def _pin(self, roster: Roster, cluster: Object, before: Pin, after: Pin) -> None:
        def patch_for(latest: Object) -> Object | None:
            """Builds the pin patch, only for the Cluster as it was simulated. An edit has queued another reconcile."""
            return patch if identity_inputs(latest) == identity_inputs(cluster) else None

        patch = merge_patch(cluster, roster.moved(cluster, before, after))
        try:
            written = await self._writer.edit(cluster, patch_for)
        except ApiError as error:
            if not is_final(error):
                raise
            self._verdicts.note_refusal(cluster)
            raise refusals.explain(error, cluster, cluster) from None
        if written and pin_of(written) == after:
            log.info("Pinned", cluster=key_of(cluster), revision=after.revision, progress=str(after.progress or ""))

    def _add_class(self, cls: Ref) -> None:
        if policies := self._store.index(cls.namespace).policies_for(cls):
            self._add_policies(policies)
        elif any(map(pin_of, self._caches.clusters_of(cls))):
            self.queue.add(cls, after=_GATHER_SECONDS)

    def _add_policies(self, policies: Sequence[Policy]) -> None:
        for policy in policies:
            clusters = dig(policy.object, "status", "clusters", default=0)
            self.queue.add(policy.ref, after=max(_GATHER_SECONDS, clusters * _GATHER_SECONDS_PER_CLUSTER))

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        assert obj
        kind, namespace = (obj["apiVersion"], obj["kind"]), obj["metadata"]["namespace"]
        if kind == CLUSTER:
            self._verdicts.note_change(old, new)
            if not new:
                self._edits.forget(obj)
                self._verdicts.forget(obj)
            if not old or not new or _inputs(old) != _inputs(new) or _is_under_way(new):
                for version in filter(None, (old, new)):
                    self._add_cluster(version)
        elif name := cluster_of(obj):
            ends_verdict, cluster = self._verdicts.note_change(old, new), self._caches.cluster(namespace, name)
            if cluster and (ends_verdict or _is_under_way(cluster) or _starts_or_ends_replacing(old, new)):
                self._add_cluster(cluster)
        elif kind[0] == rollout.API_VERSION or kind == CLUSTER_CLASS or kind[1].endswith("Template"):
            self._add_policies(self._store.index(namespace).policies)
            for cls in Policy(old).classes if old and kind == POLICY and dig(new, "spec") != old["spec"] else ():
                self._add_class(cls)

    def _add_cluster(self, cluster: Object) -> None:
        if not (cls := class_of(cluster)):
            return
        if policies := self._store.index(cls.namespace).policies_for(cls):
            self._add_policies(policies)
        elif pin_of(cluster):
            self.queue.add(cls, after=_GATHER_SECONDS)


def _inputs(cluster: Object) -> object:
    states = health.was_paused(cluster), health.unavailability(cluster), health.disruption(cluster, ())
    return identity_inputs(cluster), is_deleting(cluster), states


def _starts_or_ends_replacing(old: Object | None, new: Object | None) -> bool:
    return dig(new or old, "kind") == DEPLOYMENT and health.is_replacing(old) != health.is_replacing(new)


def _history_inputs(policy: Policy) -> object:
    """Returns the inputs of pruning, which scans the whole fleet and so runs only when one of them changes."""
    return policy.status.observed_generation, policy.status.classes, policy.status.wave


def _is_under_way(cluster: Object) -> bool:
    return dig(cluster, "metadata", "annotations", rollout.PROGRESS) is not None
