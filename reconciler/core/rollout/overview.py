"""What commands and webhooks can tell from the policies and revisions of a fleet: who waits, and for what."""

import time
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from api import rollout
from api.errors import UserError
from api.objects import Object, Ref, dig, is_deleting
from reconciler.core.desired.blueprint import class_of
from reconciler.core.handover import Handover
from reconciler.core.plan.conditions import find
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.member import Member
from reconciler.core.rollout.pins import Phase, Pin, key_of, pin_of
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.revisions import Compiler
from reconciler.core.rollout.roster import Roster
from reconciler.core.rollout.timetable import Turn, stopped_by, turns


@dataclass(frozen=True)
class Schedule:
    """Describes how one policy would take some of its Clusters through a change."""

    policy: Ref
    waves: Mapping[str, Sequence[Ref]]  # By name and in order, without those that would be empty.
    budget: int  # Clusters at once.
    soak: str
    hold: str  # Why nothing would start at present, if so.
    turns: Mapping[Ref, Turn] = field(default_factory=dict)


@dataclass(frozen=True)
class Held:
    """A Cluster that a controller which knows no pins would change at once."""

    cluster: Ref
    pinned: str | None  # None while it waits for a pin.
    latest: str | None  # None if no policy says what the class is now.
    cause: str


class Rollouts:
    def __init__(
        self,
        policies: Sequence[Object] = (),
        revisions: Sequence[Object] = (),
        notes: Sequence[str] = (),
        *,
        handover: Handover = Handover(),  # noqa: B008 (frozen)
        now: float | None = None,
    ):
        self.notes = notes  # What could not be read. A cluster without the CRDs has no rollouts, and so no note.
        self._policies, self._revisions, self._compiler = policies, revisions, Compiler()
        self.handover, self._now = handover, time.time() if now is None else now
        self._rosters: dict[Policy, Roster] = {}
        self._indexes: dict[str, RevisionIndex] = {}

    def index(self, namespace: str) -> RevisionIndex:
        if namespace not in self._indexes:
            policies, revisions = (
                [each for each in objects if each["metadata"]["namespace"] == namespace]
                for objects in (self._policies, self._revisions)
            )
            self._indexes[namespace] = RevisionIndex(
                policies, revisions, self._compiler, "".join(self.notes[:1]), handover=self.handover
            )
        return self._indexes[namespace]

    def under(self, handover: Handover) -> "Rollouts":
        """Returns the same policies and revisions, with the Clusters divided otherwise."""
        return Rollouts(self._policies, self._revisions, self.notes, handover=handover, now=self._now)

    def with_policies(self, policies: Iterable[Object], pruned: Container[Ref] = ()) -> "Rollouts":
        """Returns the rollouts as they will be once these policies are applied, and the `pruned` ones deleted."""
        merged = {Ref.of(each): each for each in self._policies if Ref.of(each) not in pruned}
        for each in policies:
            stored = merged.get(Ref.of(each), {})
            paused = {"paused": dig(stored, "spec", "paused")}  # `rollout pause` sets it, and an apply leaves it.
            merged[Ref.of(each)] = each | {"spec": paused | each["spec"], "status": stored.get("status")}
        return Rollouts([*merged.values()], self._revisions, self.notes, handover=self.handover, now=self._now)

    def policy_of(self, cluster: Object) -> Policy | None:
        """Returns a policy that names the class of a Cluster of ours. It may be invalid, or one of several."""
        cls = self._class_if_ours(cluster)
        return next(iter(self.index(cls.namespace).policies_for(cls)), None) if cls else None

    def roster(self, policy: Policy) -> Roster:
        if policy not in self._rosters:
            self._rosters[policy] = Roster.as_recorded(policy, self.index(policy.ref.namespace), self._now)
        return self._rosters[policy]

    def members(self, policy: Policy, clusters: Iterable[Object]) -> list[tuple[Member, Object]]:
        """Returns those of the Clusters that a valid policy has pinned, each as its member."""
        own = (each for each in clusters if class_of(each) in policy.classes and pin_of(each) and not is_deleting(each))
        return [(member, each) for each in own if (member := self.roster(policy).member(each))]

    def waits_for(self, cluster: Object, others: Iterable[Object] = ()) -> str | None:
        """Says what the Cluster waits for in a sentence, or returns None if no rollout is pending for it.

        With the `others` of its fleet, the earliest start allows for the waves ahead of it.
        """
        if not (cls := self._class_if_ours(cluster)):
            return None
        index = self.index(cls.namespace)
        pin = index.binding_pin(cluster)
        if pin and self.notes:
            return f"pinned to revision {pin.revision}; {self.notes[0]}"
        if pin and pin.revision not in index.revisions:
            return f"held: its revision {pin.revision} is missing"
        try:
            policy = index.policy_for(cls)
        except UserError as error:
            return f"held: {error}"
        if policy:
            return self._waits_under(policy, cluster, cls, others)
        advice = f"create a policy, or remove annotation {rollout.PIN} to take the class as it is"
        return f"held on revision {pin.revision}, with no RolloutPolicy: {advice}" if pin else None

    def schedules(self, clusters: Iterable[Object]) -> list[Schedule]:
        """Returns each policy's schedule, leaving out Clusters that no policy governs."""
        governed: dict[Policy, list[Object]] = defaultdict(list)
        for cluster in clusters:
            if policy := self.policy_of(cluster):
                governed[policy].append(cluster)
        return [self._schedule(policy, governed[policy]) for policy in sorted(governed, key=lambda each: each.ref)]

    def held(self, clusters: Iterable[Object]) -> list[Held]:
        """Finds the held Clusters, going by what the controller last recorded of each class."""
        return sorted(filter(None, map(self._held, clusters)), key=lambda each: each.cluster)

    def _class_if_ours(self, cluster: Object) -> Ref | None:
        return class_of(cluster) if self.handover.is_ours(cluster) else None

    def _held(self, cluster: Object) -> Held | None:
        if not (cls := self._class_if_ours(cluster)):
            return None
        index = self.index(cls.namespace)
        pin, policies = index.binding_pin(cluster), index.policies_for(cls)
        latest = _recorded(policies[0], cls) if len(policies) == 1 else None
        if (pin and pin.revision == latest and not self._holds_edit(cluster, pin)) or not (pin or policies):
            return None
        otherwise = f"{cls} may have an edit that is in no revision yet"
        return Held(Ref.of(cluster), pin.revision if pin else None, latest, self.waits_for(cluster) or otherwise)

    def _holds_edit(self, cluster: Object, pin: Pin) -> bool:
        policy = self.policy_of(cluster)
        try:
            return bool(policy and any(member.behind for member, _ in self.members(policy, [cluster])))
        except UserError:
            return bool(pin.released)

    def _schedule(self, policy: Policy, clusters: Sequence[Object]) -> Schedule:
        try:
            self.index(policy.ref.namespace).check(policy)
        except UserError as error:
            return Schedule(policy.ref, {}, 0, "", str(error))
        waves: dict[str, list[Ref]] = {}
        members = {Ref.of(each): _about_to_change(policy, each) for each in clusters}
        for wave, ref in sorted((member.wave, ref) for ref, member in members.items()):
            waves.setdefault(policy.wave_names[wave], []).append(ref)
        budget = policy.pace(max(policy.status.clusters or 0, len(clusters))).budget
        found = turns(policy, members.values(), self._now)
        by_ref = {ref: found[member.name] for ref, member in members.items()}
        return Schedule(policy.ref, waves, budget, policy.spec.soak, stopped_by(policy), by_ref)

    def _waits_under(self, policy: Policy, cluster: Object, cls: Ref, others: Iterable[Object]) -> str | None:
        roster, name = self.roster(policy), key_of(cluster)
        if not (pin := pin_of(cluster)) or not (member := roster.member(cluster)):
            return f"waits for {policy.ref} to pin it to a revision"
        active = policy.active.get(name)
        if active and active.state in ("Failed", "Blocked"):
            return f"{active.state.lower()} on revision {pin.revision}: {active.message}"
        if pin.phase is Phase.ROLLING:
            return f"rolling to revision {pin.revision}" + (f": {active.message}" if active and active.message else "")
        if not member.target:
            return f"stays on revision {pin.revision} until {cls} has one to roll out"
        if member.behind:
            members = {each.name: each for each, _ in self.members(policy, others)} | {name: member}
            turn = turns(policy, members.values(), self._now)[name]
            return f"waits in wave {turn.wave} of {policy.ref} for {roster.change_of(cluster, member)}: {turn}"
        if pin.progress:
            return f"soaking on revision {pin.revision}, for {policy.spec.soak} in all"
        return roster.index.undo_of(roster.index.latest(cls))


def _about_to_change(policy: Policy, cluster: Object) -> Member:
    """Returns the Cluster as a member with a change that is yet to be applied, and so to be approved."""
    wave = policy.wave_of(cluster)
    calendar, unapproved = policy.calendar_of(cluster, wave), policy.needs_approval(wave)
    return Member(key_of(cluster), wave, Pin("before"), "after", calendar=calendar, unapproved=unapproved)


def _recorded(policy: Policy, cls: Ref) -> str | None:
    """Returns the revision that the class is now, unless the policy is in no state to know."""
    status, ready = policy.class_status(cls), find(policy.object, "Ready")
    is_stuck = ready is not None and ready["status"] != "True"
    return status.latest if status and not status.settling and not is_stuck else None
