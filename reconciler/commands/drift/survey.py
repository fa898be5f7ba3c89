"""Reads the objects of the selected Clusters, with one list for each kind, and finds their drift."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from api import keys
from api.errors import UserError
from api.objects import Object, Ref, is_deleting
from api.text import first_few
from reconciler.commands.drift.findings import Finding, Topology, findings_of
from reconciler.commands.plan.inputs import gates_of
from reconciler.commands.status.fleet import worker_kinds
from reconciler.core import members, references
from reconciler.core.desired import state
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.desired.observed import Observed
from reconciler.core.desired.scope import build_scope
from reconciler.core.desired.upgrade_state import version_in_spec
from reconciler.core.gates import Gates
from reconciler.core.identity import cluster_of
from reconciler.core.plan.drift import Claim, drift_of
from reconciler.core.plan.impact.rules import Rules
from reconciler.core.plan.repair import needs_repair
from reconciler.core.questions import drive
from reconciler.core.roles import Role
from reconciler.core.simulate.simulation import Subject
from reconciler.sources.caches import CHILD_KINDS, CLUSTER_CLASS, Kind
from reconciler.sources.fence import load_handover
from reconciler.sources.managers import gates_beside, list_managers
from reconciler.sources.rollouts import load_rollouts
from reconciler.sources.snapshot import MACHINE, Classes, Snapshot

_OBJECTS_NAMED = 5


@dataclass
class Survey:
    snapshot: Snapshot
    namespace: str | None  # None for all.
    ignored_managers: Collection[str]
    findings: list[Finding] = field(default_factory=list)
    objects: int = 0  # How many were checked.
    _unread: dict[tuple[str, str], str] = field(default_factory=dict)  # By group and kind, why.
    _skipped: dict[str, list[Ref]] = field(default_factory=lambda: defaultdict(list))  # By why.

    @property
    def unchecked(self) -> list[str]:
        """Says what could not be checked, and why."""
        kinds = [f"no {kind} was checked: {cause}" for (_, kind), cause in sorted(self._unread.items())]
        objects = (
            f"{first_few(list(map(str, refs)), _OBJECTS_NAMED)}: {cause}" for cause, refs in self._skipped.items()
        )
        return [*kinds, *(f"not checked: {each}" for each in objects)]

    async def run(self, clusters: Sequence[Object], gates: Gates) -> None:
        await self._load(clusters)
        by_cluster, drifted = self.snapshot.members(), []
        for cluster in sorted(clusters, key=Ref.of):
            objects = self._checkable(cluster, by_cluster.get(Ref.of(cluster)[2:], []))
            self.objects += len(objects)
            if any(self._claims(cluster, role, obj) for role, obj in objects.items()):
                drifted.append((cluster, objects))
        if not drifted:
            return  # So a healthy fleet needs no class, and calls no extension.
        subjects, gates = await self._subjects([cluster for cluster, _ in drifted], gates)
        for (cluster, objects), subject in zip(drifted, subjects, strict=True):
            topology = await self._topology(subject, gates)
            # The class may have an object at another apiVersion than the one that was listed first.
            for role, obj in {**objects, **(topology.observed if isinstance(topology, Topology) else {})}.items():
                self.findings += findings_of(cluster, role, obj, self._claims(cluster, role, obj), topology)

    def _claims(self, cluster: Object, role: Role, obj: Object) -> list[Claim]:
        return [each for each in drift_of(cluster, role, obj) if each.manager not in self.ignored_managers]

    async def _load(self, clusters: Sequence[Object]) -> None:
        """Lists the workers and health checks, and then each kind that something refers to."""
        await self.snapshot.read_crds()
        wanted = {(keys.GROUP, kind) for each in clusters for kind in (*worker_kinds(each), "MachineHealthCheck")}
        selected, referrers, tried = {Ref.of(each)[2:] for each in clusters}, list(clusters), set[tuple[str, str]]()
        while wanted := (wanted | {ref[:2] for each in referrers for ref in references.targets(each)}) - tried:
            tried |= wanted
            listed = (obj for kind in await self._list(wanted) for obj in self.snapshot.all(kind))
            referrers = [obj for obj in listed if (obj["metadata"]["namespace"], cluster_of(obj)) in selected]

    async def _list(self, wanted: Iterable[tuple[str, str]]) -> list[Kind]:
        kinds: dict[tuple[str, str], Kind] = {}
        for group, kind in wanted:
            try:
                api_version = keys.API_VERSION if group == keys.GROUP else self.snapshot.crd_index.latest(group, kind)
                kinds[group, kind] = api_version, kind
            except UserError as error:
                self._unread[group, kind] = str(error)
        await self.snapshot.load(kinds.values(), [self.namespace])
        for key, each in kinds.items():
            if failure := self.snapshot.failure(each, self.namespace):
                self._unread[key] = str(failure)
        return list(kinds.values())

    def _checkable(self, cluster: Object, candidates: Collection[Object]) -> Mapping[Role, Object]:
        """Returns the Cluster's objects whose managers are known, and notes the others."""
        by_ref, found = {Ref.of(each): each for each in candidates}, {}
        for role, ref in members.referenced(cluster, candidates).items():
            if ref not in by_ref:
                if ref[:2] not in self._unread and not is_deleting(cluster):
                    self._skipped["missing, or no longer labelled as its Cluster's"].append(ref)
            elif needs_repair(by_ref[ref]):
                self._skipped["its managedFields were lost, as after a restore"].append(ref)
            else:
                found[role] = by_ref[ref]
        return found

    async def _subjects(self, clusters: Sequence[Object], gates: Gates) -> tuple[list[Subject], Gates]:
        """Returns each Cluster with the class or the revision that the controller in charge reconciles it from."""
        snapshot, class_namespaces = self.snapshot, {cls.namespace for cls in map(class_of, clusters) if cls}
        class_namespace = class_namespaces.pop() if len(class_namespaces) == 1 else None
        managers = await list_managers(snapshot.client) or ()
        gates, handover = gates_beside(managers, gates), await load_handover(snapshot.client, managers, clusters)
        rollouts = (await load_rollouts(snapshot.client, class_namespace)).under(handover)
        await snapshot.load([CLUSTER_CLASS], [class_namespace])
        classes = Classes(snapshot, snapshot, everywhere=class_namespace is None)
        subjects = [await classes.subject(each, rollouts) for each in clusters]
        blueprints = {each.blueprint for each in subjects if isinstance(each.blueprint, Blueprint)}
        kinds = {*CHILD_KINDS, *(kind for each in blueprints for kind in each.kinds)}
        await snapshot.load(kinds - {MACHINE}, [self.namespace])
        return subjects, gates

    async def _topology(self, subject: Subject, gates: Gates) -> Topology | UserError:
        """Computes what the topology asks of each object at its present version, or returns why that fails."""
        if isinstance(subject.blueprint, UserError):
            return subject.blueprint
        try:
            scope = build_scope(subject.cluster, subject.blueprint, gates_of(gates, subject))
            observed = Observed(scope, self.snapshot)
            versions = {
                role: version_in_spec(role, observed.objects.get(role)) or scope.topology.version
                for role in scope.members
            }
            desired = await drive(state.compute(observed, scope.object, versions), self.snapshot.answerer)
        except UserError as error:
            return error
        return Topology(observed.objects, desired.drafts, Rules(observed, desired.drafts))
