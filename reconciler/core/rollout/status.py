"""What a policy's status says."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from api.errors import UserError
from api.objects import Object, Ref, dig
from api.rollout import ClassStatus, ClusterProgress, Pins, RolloutPolicyStatus, WaveStatus
from reconciler.core.plan.conditions import Outcome, with_condition
from reconciler.core.rollout.class_state import ClassState
from reconciler.core.rollout.decision import Decision, Member, Pace, State
from reconciler.core.rollout.index import Conflicting, RevisionIndex
from reconciler.core.rollout.pins import Phase
from reconciler.core.rollout.policy import Policy

READY, PROGRESSING, HALTED = "Ready", "Progressing", "Halted"
COMPLETE = "Complete"
# An object may take 1.5 MB, and a fault that a whole fleet shares needs telling only so often.
_MOST_WITHOUT_PROGRESS = 100
_LONGEST_MESSAGE = 300
_NAMES_SHOWN = 5


def held_status(policy: Policy, cause: UserError, now: str) -> Object:
    """Returns the status of a held policy. The rest is kept, since the ledger is needed when the hold ends."""
    reason = "Conflict" if isinstance(cause, Conflicting) else "Invalid"
    conditions = {READY: Outcome("False", reason, str(cause)), PROGRESSING: Outcome("False", "Held", str(cause))}
    return _with_conditions(policy, policy.object.get("status") or {}, conditions, now)


def running_status(
    policy: Policy,
    index: RevisionIndex,
    states: Mapping[Ref, ClassState],
    members: Sequence[Member],
    decision: Decision,
    pace: Pace,
    share: str,
    now: str,
) -> Object:
    updated = {name for name, each in decision.standings.items() if each.state in (State.UPDATED, State.SOAKING)}
    sizes = Counter(each.wave for each in members)
    done = Counter(each.wave for each in members if each.name in updated and not _is_behind(each, decision))
    status = RolloutPolicyStatus(
        share=share,
        clusters=len(members),
        updated=done.total(),
        rolling=sum(bool(pin.progress and pin.progress.phase is Phase.ROLLING) for pin in decision.pins.values()),
        budget=pace.budget,
        wave=None if decision.wave is None else policy.wave_names[decision.wave],
        classes=[_class(cls, state, index) for cls, state in states.items() if state.latest],
        waves=[WaveStatus(name=name, clusters=sizes[n], updated=done[n]) for n, name in enumerate(policy.wave_names)],
        active=_active(decision),
        pins=_ledger(decision),
    )
    ready = _ready(states, index)
    conditions = {
        READY: ready,
        PROGRESSING: _progressing(status, ready, decision, pace),
        HALTED: Outcome("True", "ClusterFailed", _some(decision, decision.halted_by))
        if decision.halted_by
        else Outcome("False", "NoFailure"),
    }
    before = {"conditions": dig(policy.object, "status", "conditions") or []}
    return _with_conditions(policy, status.wire() | before, conditions, now)


def _is_behind(member: Member, decision: Decision) -> bool:
    return decision.pins[member.name].revision != member.target


def _class(cls: Ref, state: ClassState, index: RevisionIndex) -> ClassStatus:
    target, stable = index.target(state.latest), index.stable(cls, state.latest)
    return ClassStatus(
        name=cls.name,
        generation=dig(state.live, "metadata", "generation"),
        settling=state.settling or None,
        latest=state.latest,
        target=target.name if target else None,
        stable=stable.name if stable else None,
    )


def _active(decision: Decision) -> list[ClusterProgress]:
    """Lists the active Clusters, including every one with progress, since this is the ledger's record of it."""
    listed, others = [], 0
    for name, standing in sorted(decision.standings.items(), key=lambda each: (each[1].state != State.FAILED, each[0])):
        progress = decision.pins[name].progress
        if standing.state in (State.UPDATED, State.WAITING) or (not progress and others >= _MOST_WITHOUT_PROGRESS):
            continue
        others += not progress
        fields = {"cluster": name, "state": standing.state.value, "message": standing.message[:_LONGEST_MESSAGE]}
        listed.append(ClusterProgress.model_validate(fields | {"progress": progress and str(progress)}))
    return listed


def _ledger(decision: Decision) -> list[Pins]:
    clusters = defaultdict(list)
    for name, pin in decision.pins.items():
        clusters[pin.revision].append(name)
    return [Pins(revision=revision, clusters=sorted(clusters[revision])) for revision in sorted(clusters)]


def _ready(states: Mapping[Ref, ClassState], index: RevisionIndex) -> Outcome:
    if problems := [state.problem for state in states.values() if state.problem]:
        return Outcome("False", "ClassUnusable", "; ".join(problems))
    absent = "; ".join(f"{cls} not found" for cls, state in states.items() if not state.live)
    if not any(state.live for state in states.values()):
        return Outcome("False", "ClassNotFound", absent)
    for state in states.values():
        latest = index.revisions.get(state.latest or "")
        if latest and not index.target(latest.name):
            message = f"revision {latest.name} was undone to {latest.undone_to}, which is missing"
            return Outcome("False", "RevisionNotFound", message)
    if any(state.live and not state.latest for state in states.values()):
        return Outcome("Unknown", "Starting", "a class has no revision yet")
    return Outcome("True", "Ready", absent)


def _progressing(status: RolloutPolicyStatus, ready: Outcome, decision: Decision, pace: Pace) -> Outcome:
    by_state = defaultdict(list)
    for name, standing in decision.standings.items():
        by_state[standing.state].append(name)
    count = f"{status.updated} of {status.clusters} Clusters are updated"
    if decision.halted_by:
        return Outcome("False", HALTED, _some(decision, decision.halted_by))
    if ready.status == "Unknown" or any(each.settling for each in status.classes):
        return Outcome("True", "Settling", "an edit waits for the rest of its sync")
    if decision.wave is None:
        return Outcome("False", COMPLETE, count) if ready.status == "True" else Outcome("False", "Held", ready.message)
    if pace.paused:
        return Outcome("False", "Paused", count)
    if not by_state[State.ROLLING] and by_state[State.SOAKING]:
        return Outcome("True", "Soaking", count)
    if not by_state[State.ROLLING] and by_state[State.BLOCKED]:
        return Outcome("False", "Blocked", _some(decision, by_state[State.BLOCKED]))
    return Outcome("True", "Rolling", count)


def _some(decision: Decision, names: Sequence[str]) -> str:
    told = [f"Cluster {name}: {decision.standings[name].message[:_LONGEST_MESSAGE]}" for name in names[:_NAMES_SHOWN]]
    return "; ".join([*told, *([f"and {len(names) - _NAMES_SHOWN} more"] if names[_NAMES_SHOWN:] else [])])


def _with_conditions(policy: Policy, status: Object, outcomes: Mapping[str, Outcome], now: str) -> Object:
    generation = policy.object["metadata"]["generation"]
    conditions = {"conditions": status.get("conditions") or []}
    for condition_type, outcome in outcomes.items():
        conditions = with_condition(conditions, condition_type, outcome, generation, now)
    return status | {"conditions": conditions["conditions"], "observedGeneration": generation}
