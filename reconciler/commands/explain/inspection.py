"""Gathers what `explain` shows from a management cluster."""

from api.errors import UserError
from api.objects import Object, Ref, is_deleting, name_of
from reconciler.commands.explain.explanation import Explanation
from reconciler.commands.plan.pacing import LoadPacing, pinned
from reconciler.commands.status import states
from reconciler.core import references
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.gates import Gates
from reconciler.core.identity import whose
from reconciler.core.plan import outcomes
from reconciler.core.plan.compare import Confirm
from reconciler.core.plan.planner import Options, plan_cluster
from reconciler.core.plan.steps import Plan
from reconciler.core.plan.strays import find_strays
from reconciler.core.roles import CONTROL_PLANE, CONTROL_PLANE_MACHINES, Role
from reconciler.core.simulate.holds import with_holds_confirmed
from reconciler.sources import refusals
from reconciler.sources.answers import resolve_async
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS
from reconciler.sources.dryruns import DryRuns
from reconciler.sources.files.fileset import gates_for
from reconciler.sources.snapshot import Classes, Snapshot


async def from_server(
    snapshot: Snapshot, name: str, namespace: str, gates: Gates, load_pacing: LoadPacing
) -> Explanation:
    """A Cluster that fails is still shown, as far as its objects can be found."""
    await snapshot.read_crds()
    await snapshot.require([CLUSTER], [namespace])
    if not (cluster := snapshot.get(*CLUSTER, namespace, name)):
        raise UserError(f"there is no Cluster {name} in namespace {namespace}; -n names another")
    if not (cls := class_of(cluster)):
        raise UserError(f"{Ref.of(cluster)} has no spec.topology")
    await snapshot.load([CLUSTER_CLASS], [cls.namespace])
    pacing = await load_pacing(snapshot.client, cls.namespace)
    found = pinned(pacing, cluster, snapshot) or await Classes(snapshot, snapshot, everywhere=False).of(cluster)
    blueprint = found if isinstance(found, Blueprint) else None
    await snapshot.load_for(filter(None, [blueprint]), [namespace])
    members = snapshot.members().get((namespace, name), [])
    try:
        plan, error = await _next_pass(snapshot, cluster, found, gates), ""
    except UserError as failure:
        if refusals.is_transient(failure):
            raise
        plan, error = Plan(outcomes.failed(failure), observed=_by_reference(cluster, members)), str(failure)
    strays = (
        sorted(map(Ref.of, find_strays(cluster, members))) if blueprint and snapshot.sees_referrers(namespace) else []
    )
    rollout = pacing.waits_for(cluster)
    waits = [*_waits_for(cluster, error), *([f"rollout: {rollout}"] if rollout else [])]
    return Explanation(cluster, plan, blueprint, error, waits, strays)


async def _next_pass(snapshot: Snapshot, cluster: Object, blueprint: Blueprint | UserError, gates: Gates) -> Plan:
    if isinstance(blueprint, UserError):
        raise blueprint
    asking = plan_cluster(cluster, blueprint, snapshot, Options(gates_for(blueprint.cls, gates), Confirm.EVERYTHING))
    answer = DryRuns(snapshot).answerer(cluster)
    return await resolve_async(with_holds_confirmed(await resolve_async(asking, answer), Confirm.EVERYTHING), answer)


def _waits_for(cluster: Object, error: str) -> list[str]:
    """Only the controller knows of a hook that blocks, or of a write that was refused."""
    waits = ["it is being deleted, so none of the changes below will be made"] if is_deleting(cluster) else []
    if paused := outcomes.paused(cluster):
        return [*waits, f"it is paused, so the changes below wait: {paused.message}"]
    if (row := states.row_of(cluster)) and row.cause != states.one_line(error):
        waits.append(f"reported as {row.state}: {row.cause}")
    return waits


def _by_reference(cluster: Object, members: list[Object]) -> dict[Role, Object]:
    by_ref = {Ref.of(obj): obj for obj in members}
    refs = {role: references.target(cluster, path) for role, path in references.CLUSTER_PATHS.items()}
    if (plane := refs[CONTROL_PLANE]) in by_ref:
        refs[CONTROL_PLANE_MACHINES] = references.machine_template(by_ref[plane])
    for obj in sorted(members, key=name_of):
        if (identity := whose(obj)) and (role := identity.worker) and role.kind == obj["kind"]:
            refs[role] = Ref.of(obj)
            refs |= {role.with_part(part): references.target(obj, at) for part, at in references.WORKER_PATHS.items()}
    return {role: by_ref[ref] for role, ref in refs.items() if ref in by_ref}
