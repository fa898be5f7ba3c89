"""Proves that the other controller would change nothing, by simulating it on each Cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from api.errors import Transient, UserError
from api.objects import Object, Ref
from reconciler.commands.masking import Masking
from reconciler.commands.plan.effects import Narrator
from reconciler.commands.plan.inputs import gates_of
from reconciler.commands.plan.report import ClusterReport, Report
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.gates import Gates
from reconciler.core.handover import Handover, InCharge, has_variable, is_marked, marked
from reconciler.core.questions import drive
from reconciler.core.rollout.index import revision_name
from reconciler.core.rollout.overview import Rollouts
from reconciler.core.rollout.pins import Pin
from reconciler.core.simulate.simulation import Subject, simulate
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS
from reconciler.sources.dryruns import SnapshotDryRuns
from reconciler.sources.files.fileset import FileSet
from reconciler.sources.rollouts import load_rollouts
from reconciler.sources.snapshot import Classes, Snapshot
from reconciler.sources.trim import identity_inputs, trimmer

_CLUSTER_METADATA = ("builtin", "cluster", "metadata")


@dataclass(frozen=True)
class Proven:
    """A Cluster as it was simulated."""

    cluster: Object
    inputs: Sequence[Object]  # Its live class and that class's templates.
    pin: Pin | None  # The revision that it must start on.


@dataclass(frozen=True)
class Proof:
    report: Report
    clusters: Mapping[Ref, Proven] = field(default_factory=dict)
    waits_for: str = ""  # A revision that a Cluster needs, and that topologist has yet to record.

    @property
    def holds(self) -> bool:
        return not (self.report.changing or self.report.has_errors or self.report.unconfirmed)


async def prove(snapshot: Snapshot, gates: Mapping[Ref, Gates], *, marks: bool) -> Proof:
    """Simulates each Cluster with the gates of the controller that is to get it.

    With `marks`, each gets the marker, and starts on its class as it is, whatever a policy has recorded of it.
    """
    if not gates:
        return Proof(Report([]))
    await snapshot.read_crds()
    await snapshot.require([CLUSTER, CLUSTER_CLASS], [None])
    rollouts, classes = await load_rollouts(snapshot.client), Classes(snapshot, snapshot, everywhere=True)
    unpinned = rollouts.under(Handover(upstream_active=True, fence_fault="no pin binds"))
    subjects, proven, waits = {}, {}, []
    for ref, own in gates.items():
        if not (cluster := snapshot.get(*CLUSTER, *ref[2:])) or not class_of(cluster):
            raise UserError(f"{ref} is gone")
        is_fresh, live, pin = marks and not has_variable(cluster), await classes.of(cluster), None
        subjects[ref] = await classes.subject(cluster, unpinned if own.upstream or is_fresh else rollouts)
        if is_fresh and isinstance(live, Blueprint):
            try:
                pin, wait = _first_pin(live, rollouts)
                waits.append(wait)
            except UserError as error:
                subjects[ref] = Subject(cluster, error)
        inputs = [live.object, *live.templates.values()] if isinstance(live, Blueprint) else []
        proven[ref] = Proven(cluster, inputs, pin)
    blueprints = {each.blueprint for each in subjects.values() if isinstance(each.blueprint, Blueprint)}
    await snapshot.load_for(blueprints, [None])
    dry_runs = SnapshotDryRuns(snapshot)
    reports: list[ClusterReport] = []
    for ref, subject in sorted(subjects.items()):
        states = _with_each_label(subject, gates[ref], marks=marks)
        found = [await _report(each, snapshot, gates[ref], dry_runs) for each in states]
        reports.append(next((each for each in found if each.effects or each.fails), found[0]))
    report = Report(reports, unconfirmed=[*dry_runs.unconfirmed(), *rollouts.notes])
    return Proof(report, proven, next(filter(None, waits), ""))


def _with_each_label(subject: Subject, gates: Gates, *, marks: bool) -> list[Subject]:
    """Returns the Cluster with each label that its next controller will see, if a patch may read its labels."""
    if not (isinstance(subject.blueprint, Blueprint) and subject.blueprint.may_read(_CLUSTER_METADATA)):
        return [subject]
    labels = [InCharge.TOPOLOGIST if marks else None]
    labels += [InCharge.CLUSTER_API] if gates.upstream and is_marked(subject.cluster) else []
    return [replace(subject, cluster=marked(subject.cluster, label)) for label in labels]


def _first_pin(live: Blueprint, rollouts: Rollouts) -> tuple[Pin | None, str]:
    """Returns the pin that changes nothing, if a policy names the class, and what must come before it is written."""
    cls = live.cls.ref
    index = rollouts.index(cls.namespace)
    if not (policy := index.policy_for(cls)):
        return None, ""
    name = revision_name(live)
    if name not in index.revisions or index.latest(cls) != name:
        return Pin(name), f"{policy.ref} has not recorded {cls} as it is now: see `topologist rollout status`"
    if not (target := index.target(name)) or target.name != name:
        raise UserError(f"revision {name} was undone, so {policy.ref} would take it back; revert {cls} first")
    return Pin(name), ""


async def _report(subject: Subject, snapshot: Snapshot, gates: Gates, dry_runs: SnapshotDryRuns) -> ClusterReport:
    result = await drive(simulate(subject, snapshot, gates_of(gates, subject)), dry_runs.answerer(subject.cluster))
    if isinstance(result.error, Transient):
        raise result.error
    report = Narrator(Masking(), FileSet([])).report(result)
    return replace(report, effects=(*report.effects, *report.pending), pending=())


async def check_still_true(snapshot: Snapshot, proven: Proven) -> Object:
    """Returns the Cluster as it is now. Raises UserError if it, its class or a template has been edited since."""
    for obj in *proven.inputs, proven.cluster:
        latest = await snapshot.client.get(snapshot.resource(obj["apiVersion"], obj["kind"]), *Ref.of(obj)[2:])
        if identity_inputs(trimmer(obj["apiVersion"], obj["kind"])(latest)) != identity_inputs(obj):
            raise Transient(f"{Ref.of(obj)} was edited after the check")
    return latest
