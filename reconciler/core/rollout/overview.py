"""What commands and webhooks can tell from the policies and revisions of a fleet: who waits, and for what."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from api import rollout
from api.errors import UserError
from api.objects import Object, Ref
from reconciler.core.desired.blueprint import class_of
from reconciler.core.handover import Handover
from reconciler.core.plan.conditions import find
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.pins import Phase, key_of, pin_of
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.revisions import Compiler


@dataclass(frozen=True)
class Schedule:
    """Describes how one policy would take some of its Clusters through a change."""

    policy: Ref
    waves: Mapping[str, Sequence[Ref]]  # By name and in order, without those that would be empty.
    budget: int  # Clusters at once.
    soak: str
    hold: str  # Why nothing would start at present, if so.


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
    ):
        self.notes = notes  # What could not be read. A cluster without the CRDs has no rollouts, and so no note.
        self._policies, self._revisions, self._compiler = policies, revisions, Compiler()
        self.handover = handover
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
        return Rollouts(self._policies, self._revisions, self.notes, handover=handover)

    def waits_for(self, cluster: Object) -> str | None:
        """Says what the Cluster waits for in a sentence, or returns None if no rollout is pending for it."""
        if not (cls := class_of(cluster)) or not self.handover.is_ours(cluster):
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
            return _waits_under(policy, index, cluster, cls)
        advice = f"create a policy, or remove annotation {rollout.PIN} to take the class as it is"
        return f"held on revision {pin.revision}, with no RolloutPolicy: {advice}" if pin else None

    def schedules(self, clusters: Iterable[Object]) -> list[Schedule]:
        """Returns each policy's schedule, leaving out Clusters that no policy governs."""
        governed: dict[Policy, list[Object]] = defaultdict(list)
        for cluster in filter(self.handover.is_ours, clusters):
            if (cls := class_of(cluster)) and (policies := self.index(cls.namespace).policies_for(cls)):
                governed[policies[0]].append(cluster)
        return [self._schedule(policy, governed[policy]) for policy in sorted(governed, key=lambda each: each.ref)]

    def held(self, clusters: Iterable[Object]) -> list[Held]:
        """Finds the held Clusters, going by what the controller last recorded of each class."""
        return sorted(filter(None, map(self._held, clusters)), key=lambda each: each.cluster)

    def _held(self, cluster: Object) -> Held | None:
        if not (cls := class_of(cluster)) or not self.handover.is_ours(cluster):
            return None
        index = self.index(cls.namespace)
        pin, policies = index.binding_pin(cluster), index.policies_for(cls)
        latest = _recorded(policies[0], cls) if len(policies) == 1 else None
        if (pin and pin.revision == latest) or not (pin or policies):
            return None
        otherwise = f"revision {latest} was undone" if latest else f"{cls} may have an edit that is in no revision yet"
        return Held(Ref.of(cluster), pin.revision if pin else None, latest, self.waits_for(cluster) or otherwise)

    def _schedule(self, policy: Policy, clusters: Sequence[Object]) -> Schedule:
        try:
            self.index(policy.ref.namespace).check(policy)
        except UserError as error:
            return Schedule(policy.ref, {}, 0, "", str(error))
        waves: dict[str, list[Ref]] = {}
        for wave, ref in sorted((policy.wave_of(each), Ref.of(each)) for each in clusters):
            waves.setdefault(policy.wave_names[wave], []).append(ref)
        budget = policy.pace(max(policy.status.clusters or 0, len(clusters))).budget
        return Schedule(policy.ref, waves, budget, policy.spec.soak, _stopped(policy))


def _recorded(policy: Policy, cls: Ref) -> str | None:
    """Returns the revision that the class is now, unless the policy is in no state to know."""
    status, ready = policy.class_status(cls), find(policy.object, "Ready")
    is_stuck = ready is not None and ready["status"] != "True"
    return status.latest if status and not status.settling and not is_stuck else None


def _stopped(policy: Policy) -> str:
    if policy.spec.paused:
        return "the policy is paused"
    halted = find(policy.object, "Halted")
    return f"the rollout is halted: {halted['message']}" if halted and halted["status"] == "True" else ""


def _waits_under(policy: Policy, index: RevisionIndex, cluster: Object, cls: Ref) -> str | None:
    pin, target = pin_of(cluster), index.target(index.latest(cls))
    if not pin:
        return f"waits for {policy.ref} to pin it to a revision"
    active = policy.active.get(key_of(cluster))
    if active and active.state in ("Failed", "Blocked"):
        return f"{active.state.lower()} on revision {pin.revision}: {active.message}"
    if pin.progress and pin.progress.phase is Phase.ROLLING:
        return f"rolling to revision {pin.revision}" + (f": {active.message}" if active and active.message else "")
    if pin.progress:
        return f"soaking on revision {pin.revision}, for {policy.spec.soak} in all"
    if not target:
        return f"stays on revision {pin.revision} until {cls} has one to roll out"
    if pin.revision == target.name:
        return None
    wave, first = policy.wave_names[policy.wave_of(cluster)], policy.status.wave
    turn = f"wave {first} must finish first" if first and first != wave else "it needs a free slot"
    return f"waits in wave {wave} of {policy.ref} for revision {target.name}: {_stopped(policy) or turn}"
