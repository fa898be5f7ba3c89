"""Plans one reconcile of one Cluster, without writing. Every command uses it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from api import keys
from api.errors import InvalidObject, Unavailable, UserError
from api.objects import Object, annotations_of, dig, is_deleting, same
from reconciler.compat.budget import Budget
from reconciler.core.desired import hooks as hook
from reconciler.core.desired import release
from reconciler.core.desired import state as desired_state
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.hooks import Hooks, annotate
from reconciler.core.desired.observed import Observed
from reconciler.core.desired.scope import build_scope
from reconciler.core.desired.upgrade_state import WORKER_VERSION, read_upgrade_state
from reconciler.core.desired.upgrades import Decision, Mark, UpgradeState, decide
from reconciler.core.gates import Gates
from reconciler.core.plan import conditions, outcomes, restores
from reconciler.core.plan.changes import Change, moves_version
from reconciler.core.plan.compare import Comparer, Confirm, KnownNoOps
from reconciler.core.plan.holds import BRAKE, by_rollout
from reconciler.core.plan.impact.rules import Rules, worst
from reconciler.core.plan.privacy import masked_refusal
from reconciler.core.plan.refused import Refused
from reconciler.core.plan.repair import needs_repair
from reconciler.core.plan.scaling import outside_range, scaling_steps
from reconciler.core.plan.steps import Create, Delete, Hold, PatchCluster, Plan, Repair, Step, Update
from reconciler.core.plan.writes import Restriction, Writes
from reconciler.core.questions import Asking, DryRun, ask, metered
from reconciler.core.reader import Reader
from reconciler.core.roles import CLUSTER, CONTROL_PLANE, INFRASTRUCTURE_CLUSTER, POOL, Role
from reconciler.core.versions import VersionError

_NODE_POLL_SECONDS = 30


@dataclass(frozen=True)
class Options:
    gates: Gates = field(default_factory=Gates)
    confirm: Confirm = Confirm.ROTATIONS
    known_no_ops: KnownNoOps = field(default_factory=dict)  # From the last plan, and from writes since.
    stopped: Mapping[Role, str] = field(default_factory=dict)  # Objects to leave alone, to end a loop, and why.
    now: float = math.inf  # The Unix time. By default, every wait for a restore is over, and so is any window.
    paced: bool = False  # A RolloutPolicy paces the edits to this Cluster.


def plan_without_class(cluster: Object, gates: Gates) -> Asking[Plan | None]:
    """Plans a Cluster that is paused or being deleted. Returns None for any other, which needs `plan_cluster`."""
    if paused := outcomes.paused(cluster):
        return Plan(paused)
    if not is_deleting(cluster):
        return None
    hooks = Hooks(cluster, enabled=gates.runtime_sdk)
    if not (hooks.enabled and hook.awaits_delete_hook(cluster)) or (yield from hooks.blocks_deletion()):
        return Plan(outcomes.deleting(hooks), recheck_after=_retry_after(hooks))
    return Plan(outcomes.deleting(hooks), (PatchCluster(annotate(cluster, {keys.OK_TO_DELETE: ""}), cluster),))


def plan_cluster(
    cluster: Object, blueprint: Blueprint, reader: Reader, options: Options, budget: Budget | None = None
) -> Asking[Plan]:
    """Plans one reconcile. Raises UserError for invalid input, and then only the condition may be written."""
    budget = budget or Budget()
    scope = yield from metered(budget, lambda: build_scope(cluster, blueprint, options.gates, budget))
    observed, hooks = Observed(scope, reader), Hooks(scope.object, enabled=options.gates.runtime_sdk)
    if scope.is_new and (yield from hooks.blocks(hook.BEFORE_CREATE)):
        defaults = _patch(cluster, scope.object)
        return Plan(outcomes.creation_blocked(hooks), defaults, recheck_after=_retry_after(hooks))
    awaited = restores.awaited_workers(observed, options.now)
    try:
        state, unknown = yield from read_upgrade_state(observed, hooks)
        state = replace(state, rolling=state.rolling.union(awaited))  # One may come back at an earlier version.
        held = BRAKE if state.braked else by_rollout(observed, state, options.now, paced=options.paced)
        state = replace(state, braked=bool(held), awaits_turn=bool(held) and not state.braked)
        decision = yield from decide(state, hooks)
    except VersionError as error:
        raise InvalidObject(scope.ref, ("spec", "topology", "version"), str(error)) from None

    desired = yield from desired_state.compute(
        observed, _annotated(scope.object, state, decision, hooks), decision.versions
    )
    yield from _late_hooks(observed, state, decision, hooks)
    desired = replace(desired, cluster=_annotated(desired.cluster, state, decision, hooks))

    restrictions = _restrictions(observed, held, decision, hooks, stuck=bool(unknown))
    restrictions |= {role: Restriction(restores.wait_cause(until), total=True) for role, until in awaited.items()}
    scalable = tuple(
        role for role in scope.members if role not in options.stopped and decision.marks.get(role) is not Mark.DEFERRED
    )
    comparer = Comparer(options.known_no_ops, reader.crd_index, Rules(observed, desired.drafts))
    writes = Writes(observed, desired, comparer, options.confirm, restrictions, options.stopped)
    # Pending hooks and the current upgrade step are written to the Cluster before the write that they belong to.
    linked = scope.cluster.spec.infrastructure_ref and scope.cluster.spec.control_plane_ref
    writes.steps += _patch(cluster, desired.cluster) if linked else ()
    try:
        yield from writes.single(INFRASTRUCTURE_CLUSTER)
        yield from writes.member(CONTROL_PLANE)
        writes.steps += () if linked else _patch(cluster, desired.cluster)
        yield from writes.workers()
    except Refused as error:
        raise Refused(str(error), scaling_steps(scalable, desired.drafts, observed.objects)) from None

    holds = (*_held_versions(observed, held, decision, hooks, comparer.rules), *writes.holds)
    repairs = [Repair(role, obj) for role, obj in {CLUSTER: cluster, **observed.objects}.items() if needs_repair(obj)]
    polls = any(role.kind == POOL for role in state.rolling)
    refusal = (
        (yield from _refused_worker(holds, writes)) if state.control_plane and state.control_plane.provisioning else ""
    )
    outcome = outcomes.held(holds) or outcomes.progress(observed, state, decision, hooks, unknown, refusal)
    workers = {role: observed.objects[role] for role in observed.workers()}
    ends = (*awaited.values(), release.released_until(cluster))
    waits = [until - options.now for until in ends if options.now < until < math.inf]
    at_rest = outcome == outcomes.SUCCEEDED and not (holds or repairs or hooks.enabled)
    return Plan(
        outcome=replace(outcome, notes=tuple(outside_range(workers, writes.steps))),
        is_final=at_rest and not any(_changes_inputs(step, blueprint) for step in writes.steps),
        # Nothing else is decided on managedFields that are known to be wrong.
        steps=tuple(repairs or writes.steps),
        holds=holds,
        deferred=frozenset(role for role, mark in decision.marks.items() if mark is Mark.DEFERRED),
        awaited=frozenset(awaited),
        upgrade_plans=state.plans,
        recheck_after=_retry_after(hooks, *waits, *([_NODE_POLL_SECONDS] if polls else [])),
        desired=desired.drafts,
        observed=observed.objects,
        blueprint=blueprint,
        scalable=() if repairs else scalable,
        known_no_ops=comparer.known_no_ops,
    )


def _refused_worker(holds: Sequence[Hold], writes: Writes) -> Asking[str]:
    """Finds out why a worker is missing. One that was refused on creation then waits for the control plane."""
    for hold in holds:
        try:
            if isinstance(hold.step, Create) and not hold.step.predecessor:
                yield from ask(DryRun(hold.step.object, None))
        except UserError as error:
            role, scope = hold.step.role, writes.observed.scope
            cause = masked_refusal(str(error), writes.desired.drafts[role], None, scope.blueprint, scope.object)
            return "" if isinstance(error, Unavailable) else f"failed to create worker {role.parent}: {cause}"
    return ""


def _changes_inputs(step: Step, blueprint: Blueprint) -> bool:
    """Returns whether the next reconcile may find more to do after the step.

    Patches see a rotated template's new name one reconcile later, and a move to another apiVersion may take two writes.
    """
    if not isinstance(step, Update):
        return isinstance(step, Delete)
    return moves_version(step.changes) or bool(worst(step.changes) and blueprint.reads_template_names)


def _patch(cluster: Object, desired: Object) -> tuple[Step, ...]:
    return () if same(cluster, desired) else (PatchCluster(desired, cluster),)


def _retry_after(hooks: Hooks, *others: float) -> float | None:
    return min((*(answer.retry_after for answer in hooks.blocking.values()), *others), default=None)


def _annotated(cluster: Object, now: UpgradeState, decision: Decision, hooks: Hooks) -> Object:
    """Records the upgrade step, which Cluster API's controllers read to allow Machines at an intermediate version."""
    # A hold stops an upgrade before its first hook, and kubeadm's provider must go on scaling and remediating.
    under_way = hook.AFTER_UPGRADE in hooks.pending or (bool(now.plans) and (now.braked or not hooks.enabled))
    step = decision.versions[CONTROL_PLANE] if under_way else None
    cluster = hooks.marked(cluster)
    return (
        cluster
        if annotations_of(cluster).get(keys.UPGRADE_STEP) == step
        else annotate(cluster, {keys.UPGRADE_STEP: step})
    )


def _late_hooks(observed: Observed, now: UpgradeState, decision: Decision, hooks: Hooks) -> Asking[None]:
    if observed.scope.is_new:
        hooks.add_pending(hook.AFTER_INITIALIZED)
    elif dig(conditions.find(observed.scope.object, "ControlPlaneInitialized"), "status") == "True":
        yield from hooks.still_pending(hook.AFTER_INITIALIZED)
    plane = now.control_plane
    at_rest = plane and not (plane.provisioning or plane.upgrading or decision.marks or now.rolling)
    if at_rest and not hooks.pending & {hook.AFTER_CONTROL_PLANE, hook.AFTER_WORKERS}:
        yield from hooks.still_pending(hook.AFTER_UPGRADE, kubernetesVersion=now.target)


def _restrictions(
    observed: Observed, held: str, decision: Decision, hooks: Hooks, *, stuck: bool
) -> dict[Role, Restriction]:
    """Decides what must wait. Changes wait for a pending version, to share its rollout, unless it may never come."""
    roles = [INFRASTRUCTURE_CLUSTER, CONTROL_PLANE, *observed.workers()] if held else []
    restrictions = dict.fromkeys(roles, Restriction(held, total=False))
    for role, mark in decision.marks.items():
        if mark is Mark.PENDING_CREATE or (mark is not Mark.STARTING and not held):
            total = not stuck or mark is not Mark.PENDING
            restrictions[role] = Restriction(outcomes.wait_cause(mark, hooks), total, by_upgrade=True)
    return restrictions


def _held_versions(observed: Observed, held: str, decision: Decision, hooks: Hooks, rules: Rules) -> list[Hold]:
    holds, target = [], observed.scope.topology.version
    for role, mark in decision.marks.items():
        if mark in (Mark.PENDING, Mark.DEFERRED):
            current, path = observed.objects[role], WORKER_VERSION if role.is_worker else ("spec", "version")
            changes = rules.ruled(role, [Change(path, decision.versions[role], target)], confirmed=True)
            update = Update(role, current, current, tuple(changes))
            is_held = held and mark is Mark.PENDING
            holds.append(Hold(update, held) if is_held else Hold(update, outcomes.wait_cause(mark, hooks), True))
    return holds
