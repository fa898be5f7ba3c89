"""Plans the changes that Clusters are waiting with, for the person who approves them."""

from collections.abc import Sequence

from api.objects import Object, Ref
from reconciler.commands.masking import Masking
from reconciler.commands.plan.effects import Narrator
from reconciler.commands.plan.inputs import gates_of
from reconciler.commands.plan.report import Report
from reconciler.core.gates import Gates
from reconciler.core.questions import drive
from reconciler.core.rollout.member import Member
from reconciler.core.rollout.pins import Pin
from reconciler.core.rollout.roster import Roster
from reconciler.core.simulate.simulation import Subject, simulate
from reconciler.sources.dryruns import SnapshotDryRuns
from reconciler.sources.files.fileset import FileSet
from reconciler.sources.managers import gates_beside, list_managers
from reconciler.sources.snapshot import Snapshot


async def plan_pending(snapshot: Snapshot, roster: Roster, waiting: Sequence[tuple[Member, Object]]) -> Report:
    await snapshot.read_crds()
    gates = gates_beside(await list_managers(snapshot.client) or (), Gates())
    narrator, dry_runs, reports = Narrator(Masking(), FileSet([])), SnapshotDryRuns(snapshot), []
    namespaces = {Ref.of(cluster).namespace for _, cluster in waiting}
    for member, cluster in waiting:
        target = member.target or member.pin.revision
        blueprint = roster.blueprint(cluster, target)
        await snapshot.load_for([blueprint], [None] if len(namespaces) > 1 else namespaces)
        subject = Subject(roster.moved(cluster, member.pin, Pin(target)), blueprint)
        result = await drive(simulate(subject, snapshot, gates_of(gates, subject)), dry_runs.answerer(cluster))
        reports.append(narrator.report(result))
    return Report(reports, unconfirmed=list(dry_runs.unconfirmed()))
