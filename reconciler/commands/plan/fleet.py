"""`plan` against a management cluster: every Cluster that the files reach, with them and without."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from api.errors import Transient, UserError
from api.objects import Object, Ref
from reconciler.commands.masking import Masking
from reconciler.commands.plan import inputs, pruning
from reconciler.commands.plan.effects import Narrator
from reconciler.commands.plan.notes import Pair, new_rules, old_defaults, order_of_applying, who_is_in_charge
from reconciler.commands.plan.overlay import FileOverlay
from reconciler.commands.plan.pacing import pace
from reconciler.commands.plan.report import ClusterReport, Report
from reconciler.core.desired.blueprint import TOLERATED, Blueprint, class_of
from reconciler.core.gates import Gates
from reconciler.core.plan.refused import Refused
from reconciler.core.questions import drive
from reconciler.core.rollout.index import revision_name
from reconciler.core.rollout.overview import Rollouts
from reconciler.core.simulate.simulation import Simulation, Subject, simulate
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS
from reconciler.sources.dryruns import SnapshotDryRuns
from reconciler.sources.fence import load_handover
from reconciler.sources.files.fileset import FileSet
from reconciler.sources.managers import gates_beside, list_managers
from reconciler.sources.rollouts import load_rollouts
from reconciler.sources.snapshot import Classes, Snapshot

_CONCURRENCY = 8
_CONTROLLER_UNKNOWN = (
    "these credentials may not list Deployments, so it is assumed that topologist is in charge, and not Cluster API"
)


@dataclass(frozen=True)
class Options:
    gates: Gates
    masking: Masking
    progress: Callable[[str], None]
    removed: Mapping[Ref, Object] = field(default_factory=dict)  # What only the earlier files have.


async def plan_live(snapshot: Snapshot, files: FileSet, options: Options) -> Report:
    if not (given := inputs.relevant(files)) and not options.removed:
        raise UserError("the files hold no ClusterClass, template or Cluster")
    options.progress("Reading classes and Clusters")
    namespaces = await _read(snapshot, given, options.removed, inputs.rules(files))
    pruned = await pruning.still_stored(snapshot, options.removed, everywhere=None in namespaces)
    rollouts = await load_rollouts(snapshot.client, None if namespaces[1:] else namespaces[0])
    managers = await list_managers(snapshot.client)
    options = replace(options, gates=gates_beside(managers or (), options.gates))
    rollouts = rollouts.under(await load_handover(snapshot.client, managers or (), snapshot.all(CLUSTER)))
    report = await _FleetPlan(snapshot, files, given, pruned, namespaces, rollouts, options).run()
    relies_on_us = report.schedules or any(effect.held for each in report.clusters for effect in each.effects)
    return (
        replace(report, unconfirmed=[*report.unconfirmed, _CONTROLLER_UNKNOWN])
        if managers is None and relies_on_us
        else report
    )


async def _read(
    snapshot: Snapshot, given: dict[Ref, Object], removed: Collection[Ref], rules: list[Object]
) -> list[str | None]:
    """Loads Clusters, classes and the given kinds. Returns the namespaces that could be read, or [None] for all."""
    snapshot.keep_whole({*given, *removed})
    await snapshot.read_crds(rules)
    namespaces: list[str | None] = [None]
    await snapshot.load([CLUSTER, CLUSTER_CLASS], namespaces)
    if snapshot.failure(CLUSTER, None) or snapshot.failure(CLUSTER_CLASS, None):
        refs = *given, *removed, *filter(None, map(class_of, given.values()))
        namespaces = [*sorted({ref.name if ref.kind == "Namespace" else ref.namespace for ref in refs} - {""})]
        await snapshot.require([CLUSTER, CLUSTER_CLASS], namespaces)
    for ref, obj in given.items():
        await snapshot.require([(obj["apiVersion"], ref.kind)], [None if None in namespaces else ref.namespace])
    return namespaces


class _FleetPlan:
    def __init__(
        self,
        snapshot: Snapshot,
        files: FileSet,
        given: dict[Ref, Object],
        pruned: Collection[Ref],
        namespaces: Collection[str | None],
        rollouts: Rollouts,
        options: Options,
    ) -> None:
        self._snapshot, self._files, self._given, self._namespaces = snapshot, files, given, namespaces
        self._rollouts, self._options = rollouts, options
        self._dry_runs = SnapshotDryRuns(snapshot)
        self._overlay = FileOverlay(snapshot, files, given, pruned, self._dry_runs)
        self._deleted = {ref for ref in pruned if ref[:2] == inputs.CLUSTER_KIND}
        self._before, self._after = (
            Classes(snapshot, reader, everywhere=None in namespaces) for reader in (snapshot, self._overlay.reader)
        )
        self._narrator = Narrator(options.masking, files)

    async def run(self) -> Report:
        overlay = self._overlay
        await overlay.run(self._before, self._after, self._rollouts)
        pairs = [await self._pair(ref) for ref in self._clusters_reached()]
        self._options.progress(f"Reading the objects of {len(pairs)} Clusters")
        await self._read_objects(pairs)
        clusters, strays = self._with_strays(await self._compare_all(pairs))
        reported = {cluster.fails or cluster.not_evaluated for cluster in clusters}
        errors = [error for error in (*overlay.errors, *await self._class_errors()) if error not in reported]
        rollouts = self._rollouts.with_policies(inputs.policies(self._files), self._options.removed)
        schedules, unpaced = pace(rollouts, pairs, clusters)
        return Report(
            [*clusters, *await self._deletions()],
            overlay.edits,
            errors,
            self._unconfirmed(),
            [
                *who_is_in_charge(self._rollouts.handover, pairs),
                *unpaced,
                *await self._undone(),
                *overlay.notes,
                *self._warnings(pairs),
                *new_rules(self._snapshot.rules or (), inputs.rules(self._files)),
                *old_defaults(pairs, self._given),
                *order_of_applying(self._snapshot.whole, self._given, pairs),
            ],
            schedules,
            strays,
        )

    async def _deletions(self) -> list[ClusterReport]:
        removed, everywhere = self._options.removed, None in self._namespaces
        return [
            await pruning.deletion(self._snapshot, ref, is_in_files=ref in removed, everywhere=everywhere)
            for ref in sorted(self._deleted)
        ]

    def _unconfirmed(self) -> list[str]:
        found = [*dict.fromkeys(self._overlay.unconfirmed), *self._dry_runs.unconfirmed(), *self._rollouts.notes]
        if names := ", ".join(filter(None, self._namespaces)):
            found.append(f"these credentials may not list Clusters in all namespaces; only {names} was read")
        return found

    def _clusters_reached(self) -> list[Ref]:
        found = {
            Ref.of(cluster) for cluster in self._snapshot.all(CLUSTER) if class_of(cluster) in self._overlay.classes
        }
        for ref, obj in self._given.items():
            if ref[:2] == inputs.CLUSTER_KIND and (class_of(obj) or class_of(self._snapshot.whole.get(ref, obj))):
                found.add(ref)
        return sorted(found - self._deleted)

    async def _pair(self, ref: Ref) -> Pair:
        old, new = (reader.get(*CLUSTER, *ref[2:]) for reader in (self._snapshot, self._overlay.reader))
        assert new
        before = await self._before.subject(old, self._rollouts) if old and class_of(old) else None
        if old and (error := inputs.topology_refusal(old, new)):
            return before, Subject(new, error)
        cls = class_of(new)
        assert cls
        if self._gets_another_class(before, new):
            return before, self._rollouts.index(cls.namespace).after_edit(new, await self._after.of(new))
        return before, await self._before.subject(new, self._rollouts)

    def _gets_another_class(self, before: Subject | None, cluster: Object) -> bool:
        """Returns whether a class edit or a rebase changes its class. Under a policy that happens in its turn."""
        is_rebased = before is not None and class_of(before.cluster) != class_of(cluster)
        return is_rebased or self._overlay.changes_class(class_of(cluster))

    async def _undone(self) -> list[str]:
        classes = {ref: await self._after.named(ref) for ref in self._overlay.classes}
        usable = ((ref, each) for ref, each in classes.items() if isinstance(each, Blueprint))
        notes = (self._rollouts.index(ref.namespace).undo_of(revision_name(each)) for ref, each in usable)
        return list(filter(None, notes))

    async def _class_errors(self) -> list[str]:
        found = [await self._after.named(ref) for ref in self._overlay.classes]
        return [self._files.explain(error) for error in found if isinstance(error, UserError)]

    def _warnings(self, pairs: list[Pair]) -> list[str]:
        blueprints = dict.fromkeys(after.blueprint for _, after in pairs if isinstance(after.blueprint, Blueprint))
        faults = (self._files.explain(fault) for each in blueprints for fault in each.warnings())
        return [f"{fault}; {TOLERATED}" for fault in dict.fromkeys(faults)]

    async def _read_objects(self, pairs: list[Pair]) -> None:
        names = {Ref.of(after.cluster).namespace for _, after in pairs}
        found = {side.blueprint for pair in pairs for side in pair if side and isinstance(side.blueprint, Blueprint)}
        await self._snapshot.load_for(found, [None] if len(names) > 1 and None in self._namespaces else names)

    async def _compare_all(self, pairs: list[Pair]) -> list[ClusterReport]:
        waiting, reports = iter(pairs), []

        async def work() -> None:
            for pair in waiting:
                reports.append(await self._compare(*pair))
                self._options.progress(f"Planned {len(reports)} of {len(pairs)} Clusters")

        await asyncio.gather(*(work() for _ in range(_CONCURRENCY)))
        return sorted(reports, key=lambda report: report.ref)

    async def _compare(self, before: Subject | None, after: Subject) -> ClusterReport:
        handover = self._rollouts.handover
        gates = inputs.gates_of(handover.gates_for(after.cluster, self._options.gates), before, after)

        async def simulated(*, past_refusals: bool) -> Simulation:
            simulating = simulate(after, self._snapshot, gates, before)
            return await drive(simulating, self._dry_runs.answerer(after.cluster, past_refusals=past_refusals))

        result = await simulated(past_refusals=False)
        if isinstance(result.error, Transient):
            raise result.error
        if self._overlay.reader.has_changed(Ref.of(after.cluster)):  # An edit to a failing Cluster should fix it.
            result = replace(result, fails_already=False)
        report = replace(self._narrator.report(result), controller=handover.who_has(after.cluster))
        if report.fails and isinstance(result.error, Refused):
            return replace(report, refused=self._narrator.report(await simulated(past_refusals=True)).effects)
        return report

    def _with_strays(self, reports: list[ClusterReport]) -> tuple[list[ClusterReport], list[Ref]]:
        """Adds the strays, including those of Clusters that are gone from the same namespaces."""
        members, names = self._snapshot.members(), {report.ref.namespace for report in reports}

        def strays(namespace: str, name: str) -> tuple[Ref, ...]:
            return tuple(self._snapshot.strays(namespace, name, members.get((namespace, name), ())))

        gone = [key for key in sorted(members) if key[0] in names and not self._snapshot.get(*CLUSTER, *key)]
        orphans = [ref for key in gone for ref in strays(*key)]
        return [replace(report, strays=strays(*report.ref[2:])) for report in reports], orphans
