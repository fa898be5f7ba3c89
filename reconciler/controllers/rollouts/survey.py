"""Turns the Clusters of one policy into the members that the decision is about."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from api import keys
from api.errors import UserError
from api.objects import Object, Ref
from reconciler.controllers.rollouts.verdicts import Verdict, Verdicts
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.plan import outcomes
from reconciler.core.roles import CONTROL_PLANE
from reconciler.core.rollout import health
from reconciler.core.rollout.class_state import ClassState
from reconciler.core.rollout.decision import Effect, Member
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.pins import Phase, Pin, key_of
from reconciler.core.rollout.policy import Policy
from reconciler.sources.caches import Caches

# A reconcile that planned a whole fleet, or waited on a slow extension for each Cluster, would delay a halt, a pause or
# a new Cluster.
VERDICTS_PER_RECONCILE = 50
SECONDS_PER_RECONCILE = 5.0
_PENDING = Verdict(Effect.UNKNOWN)


class _Budget:
    """How much planning one reconcile may still do."""

    def __init__(self) -> None:
        self._verdicts, self._seconds = VERDICTS_PER_RECONCILE, SECONDS_PER_RECONCILE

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

    def __init__(
        self, policy: Policy, index: RevisionIndex, states: Mapping[Ref, ClassState], caches: Caches, verdicts: Verdicts
    ) -> None:
        self.is_partial = self.has_errors = False
        self._policy, self._index, self._states = policy, index, states
        self._caches, self._verdicts = caches, verdicts
        # Separate, so that Clusters which keep failing cannot keep the others from their first simulation.
        self._first_tries, self._retries = _Budget(), _Budget()
        self._blueprints: dict[tuple[Ref, str], Blueprint] = {}

    async def members(self, clusters: Sequence[Object]) -> list[Member]:
        """Returns the policy's members, leaving out any Cluster for which there is no revision yet."""
        found = [(member, cluster) for cluster in clusters if (member := self._member(cluster))]
        found.sort(key=lambda each: (not each[0].pin.progress, not each[0].promised, each[0].wave, each[0].name))
        return [member if member.frozen else await self._with_verdict(member, cluster) for member, cluster in found]

    def moved(self, cluster: Object, before: Pin, after: Pin) -> Object:
        cls = class_of(cluster)
        assert cls
        return self._index.moved(cluster, before, after, self._states[cls].live)

    def blueprint(self, cluster: Object, revision: str) -> Blueprint:
        cls = class_of(cluster)
        assert cls
        if (cls, revision) not in self._blueprints:
            self._blueprints[cls, revision] = self._index.blueprint(cluster, revision, self._states[cls].live)
        return self._blueprints[cls, revision]

    def _member(self, cluster: Object) -> Member | None:
        cls, name = class_of(cluster), key_of(cluster)
        assert cls
        state = self._states[cls]
        if not (pin := self._index.pin_for(cluster, state.latest)):
            return None
        target, recorded = self._index.target(state.latest), self._policy.ledger.get(name)
        return Member(
            name,
            self._policy.wave_of(cluster),
            pin,
            target.name if target else None,
            returning=bool(target and target.name != state.latest and target.completed),
            promised=bool(recorded and recorded.progress and recorded.revision != pin.revision),
            frozen=self._frozen(cluster, pin, state),
        )

    def _frozen(self, cluster: Object, pin: Pin, state: ClassState) -> str:
        if outcomes.paused(cluster):
            return "the Cluster is paused"
        if state.paused:
            return "its class is paused"
        return "" if pin.revision in self._index.revisions else f"its revision {pin.revision} is missing"

    async def _with_verdict(self, member: Member, cluster: Object) -> Member:
        progress, fault = member.pin.progress, health.failure(cluster)
        if progress and progress.phase is not Phase.ROLLING:
            member = replace(member, fault=fault or health.unavailability(cluster))
        elif progress and fault and health.may_be_stale(cluster, progress.since, time.time()):
            member, self.has_errors = replace(member, unfinished=fault), True
        elif progress:
            member = replace(member, fault=fault, unfinished=await self._unfinished(cluster, member.pin))
        if member.behind and member.target:
            verdict = await self._verdict(cluster, member.pin, member.target)
            return replace(member, effect=verdict.effect, obstacle=verdict.obstacle)
        if not member.pin.progress:
            self._verdicts.forget(cluster)
        return member

    async def _unfinished(self, cluster: Object, pin: Pin) -> str:
        """Says what the Cluster has yet to do. A pin changes no generation, so only the planner can tell."""
        verdict, meta = await self._verdict(cluster, pin, pin.revision), cluster["metadata"]
        if verdict.effect is not Effect.IN_PLACE:
            return verdict.obstacle or "the change has not been applied yet"
        parents = {
            role: self._caches.get(api_version, kind, meta["namespace"], name)
            for role, (api_version, kind, name) in verdict.parents.items()
        }
        if (plane := parents.get(CONTROL_PLANE)) and health.needs_conditions(plane):  # The caches keep none.
            parents[CONTROL_PLANE] = await self._read(plane)
        machine_sets = self._caches.of_cluster(keys.API_VERSION, "MachineSet", meta["namespace"], meta["name"])
        if gone := next((role for role, parent in parents.items() if not parent), None):
            return f"{gone} is gone"
        return health.unfinished(cluster, {role: each for role, each in parents.items() if each}, machine_sets)

    async def _read(self, cached: Object) -> Object | None:
        try:
            return await self._caches.read(cached["apiVersion"], *Ref.of(cached)[1:])
        except UserError:
            self.has_errors = True
            return cached

    async def _verdict(self, cluster: Object, pin: Pin, revision: str) -> Verdict:
        try:
            blueprint = self.blueprint(cluster, revision)
            last, is_due = self._verdicts.known(cluster, blueprint)
            if last and not is_due:
                verdict = last
            elif (budget := self._retries if last else self._first_tries).covers(pin):
                await asyncio.sleep(0)  # Planning may never wait for anything, and admission shares this event loop.
                with budget.spending():
                    verdict = await self._verdicts.ask(cluster, self.moved(cluster, pin, Pin(revision)), blueprint)
            else:
                self.is_partial = True
                return last or _PENDING
        except UserError as error:
            verdict = Verdict(Effect.REFUSED, str(error))
        self.has_errors |= verdict.is_error
        return verdict
