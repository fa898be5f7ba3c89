"""Adds to each member of a policy what its change would do, and how far it has come with it."""

import asyncio
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from api import keys
from api.errors import UserError
from api.objects import Object, Ref
from reconciler.controllers.rollouts.verdicts import Verdict, Verdicts
from reconciler.core.reader import Unreadable
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT
from reconciler.core.rollout import health
from reconciler.core.rollout.member import Effect, Member
from reconciler.core.rollout.pins import Phase, Pin
from reconciler.core.rollout.roster import Roster
from reconciler.kube.pacing import TimeSlice
from reconciler.sources.caches import Caches

# A reconcile that planned a whole fleet, or waited on a slow extension for each Cluster, would delay a halt, a pause or
# a new Cluster. Each reconcile also looks at every Cluster, so in a large fleet the limits on first tries grow with it.
VERDICTS_PER_RECONCILE, _VERDICTS_GROW_ABOVE = 50, 500
SECONDS_PER_RECONCILE, _SECONDS_GROW_ABOVE = 5.0, 2000
_UNAPPLIED = "the change has not been applied yet"
_PENDING = Verdict(Effect.UNKNOWN)


class _Budget:
    """How much planning one reconcile may still do."""

    def __init__(self, clusters: int = 0) -> None:
        self._verdicts = VERDICTS_PER_RECONCILE * max(1, clusters / _VERDICTS_GROW_ABOVE)
        self._seconds = SECONDS_PER_RECONCILE * max(1, clusters / _SECONDS_GROW_ABOVE)

    def covers(self, pin: Pin) -> bool:
        """Returns whether a Cluster may be planned. One in progress ignores the count, or it would seem unfinished."""
        return self._seconds > 0 and (self._verdicts > 0 or pin.progress is not None)

    @contextmanager
    def spending(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._verdicts -= 1
            self._seconds -= time.monotonic() - began


class Survey:
    """Surveys Clusters for one reconcile. `is_partial` asks for another at once, and `has_errors` for one later."""

    def __init__(self, roster: Roster, caches: Caches, verdicts: Verdicts) -> None:
        self.is_partial = self.has_errors = False
        self._roster, self._caches, self._verdicts = roster, caches, verdicts
        # Separate, so that Clusters which keep failing cannot keep the others from their first simulation.
        self._first_tries, self._retries = _Budget(roster.policy.status.clusters or 0), _Budget()

    async def members(self, clusters: Sequence[Object]) -> list[Member]:
        """Returns the policy's members, leaving out any Cluster for which there is no revision yet."""
        found, time_slice = [], TimeSlice()
        for cluster in clusters:
            found += [(member, cluster)] if (member := self._roster.member(cluster)) else []
            if time_slice.spent:
                await time_slice.renew()
        found.sort(key=lambda each: _urgency(each[0]))
        members = []
        for member, cluster in found:
            members.append(member if member.frozen else await self._with_verdict(member, cluster))
            if time_slice.spent:
                await time_slice.renew()
        return members

    def unpaced(self, members: Sequence[Member], clusters: Mapping[str, Object]) -> dict[str, str]:
        """Says how each Cluster that holds no slot is replacing machines."""
        found = {}
        for name in sorted(each.name for each in members if each.phase is not Phase.ROLLING):
            deployments: Collection[Object] = ()
            with suppress(Unreadable):  # The Cluster reconciler reports that.
                deployments = self._children(clusters[name], DEPLOYMENT)
            if how := health.disruption(clusters[name], deployments):
                found[name] = how
        return found

    async def _with_verdict(self, member: Member, cluster: Object) -> Member:
        if member.done:
            self._verdicts.forget(cluster)
            return replace(member, available=False) if health.unavailability(cluster) else member
        verdict = await self._verdict(cluster, member.pin, member.target) if member.behind and member.target else None
        if verdict:
            # A policy for Clusters alone lets a revision go at once, unless it would take an edit with it.
            is_free = not (self._roster.policy.paces("Class") or member.edited or member.stopped)
            effect = Effect.IN_PLACE if is_free and verdict.effect is Effect.REPLACES else verdict.effect
            member = replace(member, effect=effect, obstacle=verdict.obstacle)
        progress, fault, down = member.pin.progress, health.failure(cluster), health.unavailability(cluster)
        member = replace(member, available=not down)
        if not progress:
            return member
        if progress.phase is not Phase.ROLLING:
            return replace(member, fault=fault or down, healthy_since=health.healthy_since(cluster))
        if fault and health.may_be_stale(cluster, progress.since, self._roster.now):
            self.has_errors = True
            return replace(member, unfinished=fault)
        verdict = await self._verdict(cluster, member.pin, member.pin.revision)
        if verdict.parents and (member.edited or member.stopped):
            # It is held, so it only has to finish the step that it is in.
            stopping = verdict.effect is Effect.REPLACES and not health.is_held(cluster)
            return replace(member, fault=fault, stopping=stopping, unfinished=await self._lag(cluster, verdict))
        return replace(member, fault=fault, unfinished=await self._unfinished(cluster, verdict))

    async def _unfinished(self, cluster: Object, verdict: Verdict) -> str:
        """Says what the Cluster has yet to do. A pin changes no generation, so only the planner can tell."""
        if verdict.effect is Effect.REPLACES and not verdict.obstacle:
            return await self._lag(cluster, verdict) or _UNAPPLIED
        if verdict.effect is not Effect.IN_PLACE:
            return verdict.obstacle or _UNAPPLIED
        return await self._lag(cluster, verdict)

    async def _lag(self, cluster: Object, verdict: Verdict) -> str:
        meta = cluster["metadata"]
        parents = {
            role: self._caches.get(api_version, kind, meta["namespace"], name)
            for role, (api_version, kind, name) in verdict.parents.items()
        }
        if (plane := parents.get(CONTROL_PLANE)) and health.needs_conditions(plane):  # The caches keep none.
            parents[CONTROL_PLANE] = await self._read(plane)
        if gone := next((role for role, parent in parents.items() if not parent), None):
            return f"{gone} is gone"
        found = {role: each for role, each in parents.items() if each}
        return health.unfinished(cluster, found, *(self._children(cluster, kind) for kind in ("MachineSet", "Machine")))

    def _children(self, cluster: Object, kind: str) -> Collection[Object]:
        return self._caches.of_cluster(keys.API_VERSION, kind, *Ref.of(cluster)[2:])

    async def _read(self, cached: Object) -> Object | None:
        try:
            return await self._caches.read(cached["apiVersion"], *Ref.of(cached)[1:])
        except UserError:
            self.has_errors = True
            return cached

    async def _verdict(self, cluster: Object, pin: Pin, revision: str) -> Verdict:
        try:
            blueprint = self._roster.blueprint(cluster, revision)
            last, is_due = self._verdicts.known(cluster, blueprint)
            if last and not is_due:
                verdict = last
            elif (budget := self._retries if last else self._first_tries).covers(pin):
                await asyncio.sleep(0)  # Planning may never wait for anything, and admission shares this event loop.
                with budget.spending():
                    moved = self._roster.moved(cluster, pin, Pin(revision))
                    verdict = await self._verdicts.ask(cluster, moved, blueprint)
            else:
                self.is_partial = True
                return last or _PENDING
            # Where edits are paced, the one that ends a deferral waits for a turn of its own.
            if self._roster.policy.paces("Cluster"):
                verdict = verdict.without_deferred or verdict
        except UserError as error:
            verdict = Verdict(Effect.REFUSED, str(error))
        self.has_errors |= verdict.is_error
        return verdict


def _urgency(member: Member) -> tuple[object, ...]:
    return not member.pin.progress, not (member.promised or member.promoted), member.wave, member.name
