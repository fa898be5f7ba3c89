"""Builds a RolloutPolicy's status."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from api.errors import UserError
from api.objects import Object, Ref, dig
from api.rollout import Approval, ClassStatus, ClusterProgress, Failure, Pins, RolloutPolicyStatus, WaveStatus
from reconciler.core.desired.release import UNVERIFIED
from reconciler.core.plan.conditions import Outcome, with_condition
from reconciler.core.rollout.calendar import format_time
from reconciler.core.rollout.class_state import ClassState
from reconciler.core.rollout.decision import Decision, Standing, State, Wait
from reconciler.core.rollout.index import Conflicting, RevisionIndex
from reconciler.core.rollout.member import Member, Pace
from reconciler.core.rollout.pins import Phase
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.roster import Roster

READY, PROGRESSING, HALTED = "Ready", "Progressing", "Halted"
COMPLETE = "Complete"
# These limits keep the policy under the 1.5 MB that an object may have, even if the whole fleet fails.
_MOST_WITHOUT_PROGRESS = 100
_LONGEST_MESSAGE = 300
_NAMES_SHOWN = 5


def held_status(policy: Policy, cause: UserError, now: str) -> Object:
    """Returns the status of a held policy. The rest is kept, since the ledger is needed when the hold ends."""
    reason = "Conflict" if isinstance(cause, Conflicting) else "Invalid"
    conditions = {READY: Outcome("False", reason, str(cause)), PROGRESSING: Outcome("False", "Held", str(cause))}
    return _with_conditions(policy, policy.object.get("status") or {}, conditions, now)


def running_status(
    roster: Roster,
    states: Mapping[Ref, ClassState],
    members: Sequence[Member],
    decision: Decision,
    pace: Pace,
    share: str,
    unpaced: Mapping[str, str],
) -> Object:
    """Returns the status. `unpaced` says how each Cluster that the rollout has not started replaces machines."""
    policy, index, now = roster.policy, roster.index, format_time(roster.now)
    by_wave = defaultdict(list)
    for member in members:
        by_wave[member.wave].append((member, decision.standings[member.name]))
    waves = [_wave(roster, name, by_wave[number]) for number, name in enumerate(policy.wave_names)]
    status = RolloutPolicyStatus(
        share=share,
        clusters=len(members),
        updated=sum(each.updated for each in waves),
        rolling=sum(pin.phase is Phase.ROLLING for pin in decision.pins.values()),
        budget=pace.budget,
        wave=None if decision.wave is None else policy.wave_names[decision.wave],
        classes=[_class(cls, state, index) for cls, state in states.items() if state.latest],
        waves=waves,
        active=_active(policy, members, decision),
        failures=[
            Failure(cluster=each.name, message=each.failure[:_LONGEST_MESSAGE], changes=sorted(each.changes))
            for each in sorted(decision.kept, key=lambda each: each.name)
        ],
        approvals=[
            Approval.model_validate(each.wire())
            for cls in policy.classes
            for revision in index.history(cls)
            for each in revision.approvals
            if each.contents
        ],
        unpaced=_some(unpaced) or None,
        pins=_ledger(decision),
    )
    ready = _ready(states, index)
    conditions = {
        READY: ready,
        PROGRESSING: _progressing(status, ready, decision, pace),
        HALTED: Outcome("True", "ClusterFailed", _failures(decision))
        if decision.halted_by
        else Outcome("False", "NoFailure"),
    }
    before = {"conditions": dig(policy.object, "status", "conditions") or []}
    return _with_conditions(policy, status.wire() | before, conditions, now)


def _wave(roster: Roster, name: str, members: Sequence[tuple[Member, Standing]]) -> WaveStatus:
    """Counts a wave's Clusters. A window is missed if it closed while a Cluster waited, for whatever cause."""
    now, behind = roster.now, [member for member, each in members if each.is_behind and member.calendar.windows]
    since = next((each.pending_since for each in roster.policy.status.waves if each.name == name), None)
    since = (since or format_time(now)) if behind else None
    began = datetime.fromisoformat(since).timestamp() if since else now
    missed = sum(each.calendar.opening(began).closes <= now < each.calendar.opening(now).opens for each in behind)
    return WaveStatus(
        name=name,
        clusters=len(members),
        updated=sum(each.state in (State.UPDATED, State.SOAKING) and not each.is_behind for _, each in members),
        awaiting_approval=sum(each.waits[:1] == (Wait.APPROVAL,) for _, each in members) or None,
        pending_since=since,
        missed_window=missed or None,
    )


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


def _active(policy: Policy, members: Sequence[Member], decision: Decision) -> list[ClusterProgress]:
    """Lists the active Clusters, including every one with progress, since this is the ledger's record of it."""
    listed, others, by_name = [], 0, {each.name: each for each in members}
    tried = {each.name: each.changes for each in policy.trials if not each.is_kept}
    for name, standing in sorted(decision.standings.items(), key=lambda each: (each[1].state != State.FAILED, each[0])):
        progress = decision.pins[name].progress
        if standing.state in (State.UPDATED, State.WAITING) or (not progress and others >= _MOST_WITHOUT_PROGRESS):
            continue
        others += not progress
        fields: Object = {
            "cluster": name,
            "state": standing.state.value,
            "message": standing.message[:_LONGEST_MESSAGE],
        }
        if progress or standing.state is State.FAILED:
            fields |= _trial(policy, by_name[name], tried.get(name, frozenset()), decision)
        listed.append(ClusterProgress.model_validate(fields | {"progress": progress and str(progress)}))
    return listed


def _trial(policy: Policy, member: Member, tried: frozenset[str], decision: Decision) -> Object:
    """Returns what the Cluster tries, and in which wave. The revision alone is left out, as the ledger has it."""
    pin, last = decision.pins[member.name], policy.active.get(member.name)
    wave = last.wave if last else None
    if pin.phase is Phase.ROLLING and pin.progress != member.pin.progress:
        tried, wave = tried & member.wants | member.pending, policy.wave_names[member.wave]
    elif not pin.progress:
        tried = frozenset(member.pending)
    elif not last:  # The status was lost, as in a `clusterctl move`.
        tried = frozenset(member.given)
    elif pin.revision != member.pin.revision and member.pin.revision in tried:
        tried = tried - {member.pin.revision} | {pin.revision}
    is_implied = tried == {pin.revision if pin.progress else member.target}
    return {"wave": wave, "changes": [] if is_implied else sorted(tried)}


def _ledger(decision: Decision) -> list[Pins]:
    clusters = defaultdict(list)
    for name, pin in decision.pins.items():
        clusters[pin.revision, UNVERIFIED in pin.released].append(name)
    return [
        Pins(revision=key[0], clusters=sorted(clusters[key]), unverified=key[1] or None) for key in sorted(clusters)
    ]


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
    by_state: dict[State, dict[str, str]] = defaultdict(dict)
    for name, standing in decision.standings.items():
        by_state[standing.state][name] = standing.message
    count = f"{status.updated} of {status.clusters} Clusters are updated"
    count += f". Not paced: {status.unpaced}" if status.unpaced else ""
    settling = Outcome("True", Wait.SYNC.value, "an edit waits for the rest of its sync")
    if decision.failures:
        return Outcome("False", HALTED, _failures(decision))
    if ready.status == "Unknown" or any(each.settling for each in status.classes):
        return settling
    if decision.wave is None:
        return Outcome("False", COMPLETE, count) if ready.status == "True" else Outcome("False", "Held", ready.message)
    if pace.paused:
        return Outcome("False", "Paused", count)
    if by_state[State.ROLLING] or by_state[State.SOAKING]:
        return Outcome("True", "Rolling" if by_state[State.ROLLING] else "Soaking", count)
    if by_state[State.BLOCKED]:
        return Outcome("False", "Blocked", _some(by_state[State.BLOCKED]))
    first = {each.waits[0] if each.waits else None for each in decision.standings.values() if each.is_behind}
    if Wait.SYNC in first:
        return settling
    wait = next((each for each in (None, Wait.APPROVAL, Wait.WINDOW) if each in first), None)
    return Outcome("False", wait.value, count) if wait else Outcome("True", "Rolling", count)


def _failures(decision: Decision) -> str:
    told = _some({name: decision.failures[name] for name in decision.halted_by})
    advice = "To go on although that Cluster has not recovered, run `topologist rollout resume CLASS --without CLUSTER`"
    return f"{told}. {advice}" if decision.kept else told


def _some(messages: Mapping[str, str]) -> str:
    told = [f"Cluster {name}: {messages[name][:_LONGEST_MESSAGE]}" for name in list(messages)[:_NAMES_SHOWN]]
    return "; ".join([*told, *([f"and {len(messages) - len(told)} more"] if len(messages) > len(told) else [])])


def _with_conditions(policy: Policy, status: Object, outcomes: Mapping[str, Outcome], now: str) -> Object:
    generation = policy.object["metadata"]["generation"]
    conditions = {"conditions": status.get("conditions") or []}
    for condition_type, outcome in outcomes.items():
        conditions = with_condition(conditions, condition_type, outcome, generation, now)
    return status | {"conditions": conditions["conditions"], "observedGeneration": generation}
