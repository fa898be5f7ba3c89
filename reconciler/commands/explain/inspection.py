"""Gathers what `explain` shows from a management cluster."""

from api.errors import Transient, UserError
from api.objects import Object, Ref, drop, is_deleting
from reconciler.commands.explain.explanation import Explanation
from reconciler.commands.plan.inputs import gates_of
from reconciler.commands.status import states
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.gates import Gates
from reconciler.core.handover import InCharge
from reconciler.core.members import by_role
from reconciler.core.plan import outcomes
from reconciler.core.plan.steps import Plan
from reconciler.core.questions import drive
from reconciler.core.simulate.simulation import simulate
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS
from reconciler.sources.dryruns import SnapshotDryRuns
from reconciler.sources.fence import load_handover
from reconciler.sources.managers import gates_beside, list_managers
from reconciler.sources.rollouts import load_rollouts
from reconciler.sources.snapshot import Classes, Snapshot


async def from_server(snapshot: Snapshot, name: str, namespace: str, gates: Gates) -> Explanation:
    """Explains a live Cluster. One that fails is still shown, as far as its objects can be found."""
    await snapshot.read_crds()
    await snapshot.require([CLUSTER], [namespace])
    if not (cluster := snapshot.get(*CLUSTER, namespace, name)):
        raise UserError(f"there is no Cluster {name} in namespace {namespace}; -n names another")
    if not (cls := class_of(cluster)):
        raise UserError(f"{Ref.of(cluster)} has no spec.topology")
    await snapshot.load([CLUSTER_CLASS], [cls.namespace])
    managers = await list_managers(snapshot.client) or ()
    handover = await load_handover(snapshot.client, managers, snapshot.all(CLUSTER))
    gates = handover.gates_for(cluster, gates_beside(managers, gates))
    rollouts = (await load_rollouts(snapshot.client, cls.namespace)).under(handover)
    undeleted = drop(cluster, ("metadata", "deletionTimestamp"))  # So that its objects are shown all the same.
    subject = await Classes(snapshot, snapshot, everywhere=False).subject(undeleted, rollouts)
    blueprint = subject.blueprint if isinstance(subject.blueprint, Blueprint) else None
    await snapshot.load_for(filter(None, [blueprint]), [namespace])
    members = snapshot.members().get((namespace, name), [])
    result = await drive(
        simulate(subject, snapshot, gates_of(gates, subject)), SnapshotDryRuns(snapshot).answerer(cluster)
    )
    if isinstance(result.error, Transient):
        raise result.error
    error, plans = str(result.error or ""), result.replay.plans
    plan = plans[0] if plans else Plan(outcomes.failed(error), observed=by_role(cluster, members))
    strays = snapshot.strays(namespace, name, members) if blueprint else []
    rollout = rollouts.waits_for(cluster, snapshot.all(CLUSTER))
    waits = [*_waits_for(cluster, error), *([f"rollout: {rollout}"] if rollout else [])]
    if handover.who_has(cluster) is InCharge.NOBODY:
        waits.append(f"neither controller reconciles it, as {handover.why_nobody()}")
    return Explanation(cluster, plan, blueprint, error, waits, strays)


def _waits_for(cluster: Object, error: str) -> list[str]:
    """Says what the Cluster waits for. Only the controller knows of a blocking hook or a refused write."""
    waits = ["it is being deleted, so none of the changes below will be made"] if is_deleting(cluster) else []
    if paused := outcomes.paused(cluster):
        waits.append(f"it is paused, so the changes below wait: {paused.message}")
    row = states.row_of(cluster)
    if row and row.cause != states.one_line(error) and (not paused or row.state is states.State.UNAVAILABLE):
        waits.append(f"reported as {row.state}: {row.cause}")
    return waits
