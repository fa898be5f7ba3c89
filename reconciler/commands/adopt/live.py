"""`adopt` against a management cluster: reads the Clusters' namespaces, and has the API server confirm the proof."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from api import keys, rollout
from api.base import parse
from api.clusterclass import ClusterClass
from api.errors import InvalidObject, Transient, UserError
from api.objects import Object, Ref, annotations_of, drop, group_of, labels_of, name_of, put, same
from reconciler.commands.adopt.request import Proposal, Request
from reconciler.commands.adopt.writing import check_admission
from reconciler.core import references
from reconciler.core.adopt.generation import generate_class
from reconciler.core.adopt.proof import Adoption, adopt
from reconciler.core.adopt.survey import Fleet, Survey
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.compiler import compile_class
from reconciler.core.desired.variables import TOPOLOGY
from reconciler.core.plan.changes import ABSENT, value_differences
from reconciler.core.plan.refused import Refused
from reconciler.core.questions import DryRun, drive
from reconciler.core.reader import ObjectSet
from reconciler.core.rollout.revisions import content_of
from reconciler.core.simulate.overlay import applied
from reconciler.sources.caches import CHILD_KINDS, CLUSTER, CLUSTER_CLASS
from reconciler.sources.dryruns import SnapshotAnswerer, SnapshotDryRuns
from reconciler.sources.managers import gates_beside, list_managers
from reconciler.sources.rollouts import load_rollouts
from reconciler.sources.snapshot import Classes, Snapshot

_OTHER_NAME = "choose another name for the class"


async def propose(snapshot: Snapshot, request: Request) -> Proposal:
    await snapshot.read_crds()
    request = replace(request, gates=gates_beside(await list_managers(snapshot.client) or (), request.gates))
    stored = await Classes(snapshot, snapshot, everywhere=False).named(request.cls)
    if isinstance(stored, UserError):
        raise stored
    if stored is None and not request.is_new:
        raise UserError(f"{request.cls} not found; --new-class writes one")
    namespaces = {ref.namespace for ref in (*request.clusters, *([request.cls] if request.is_new else []))}
    fleet = await _read(snapshot, namespaces, stored.kinds if stored else ())
    surveys, generated, unconfirmed = request.surveys(fleet), [], set[str]()
    if request.is_new:
        if obstructed := Proposal.obstructed(surveys):
            return obstructed
        generated = generate_class(request.cls.name, request.cls.namespace, surveys)
        # An interrupted run has left the same class.
        if stored and not same(stored.cls.spec.wire(), parse(ClusterClass, generated[-1]).spec.wire()):
            raise InvalidObject(request.cls, (), f"exists, with other content; use --class, or {_OTHER_NAME}")
    blueprint = stored or await _as_admitted(snapshot, fleet, generated, request, unconfirmed)
    blueprints = await _revisions(snapshot, blueprint) if stored else [blueprint]
    adoptions = []
    for survey in surveys:
        adoption = await _prove(_Answerer(snapshot, fleet.reader, survey, unconfirmed), blueprints, request)
        if stored and adoption.steps and not adoption.refusals:
            adoption = replace(adoption, refusals=await check_admission(snapshot, adoption, unconfirmed))
        adoptions.append(adoption)
    return Proposal(adoptions, generated, sorted(unconfirmed))


async def _read(snapshot: Snapshot, namespaces: Collection[str], versions: Collection[tuple[str, str]]) -> Fleet:
    """Lists whole objects, and every kind that they refer to: any of them may share a template."""
    index, own = snapshot.crd_index, (CLUSTER, CLUSTER_CLASS, *CHILD_KINDS)
    chosen = {(group_of(version), kind): version for version, kind in (*versions, *own)}
    objects: list[Object] = []
    listed: set[tuple[str, str]] = set()
    wanted = {(keys.GROUP, kind) for _, kind in own}
    while wanted := {each for each in wanted - listed if index.find(*each)}:
        for group, kind in sorted(wanted):
            try:
                version = chosen.get((group, kind)) or index.latest(group, kind)
            except UserError:
                continue  # It follows no contract, which must not stop the Clusters that don't use it.
            for namespace in namespaces:
                objects += await snapshot.client.list(snapshot.resource(version, kind), namespace)
        listed |= wanted
        wanted = {ref[:2] for obj in objects for ref in _followed(obj)}
    return Fleet(objects, index)


def _followed(obj: Object) -> Iterable[Ref]:
    return references.targets(obj) if obj["kind"] != "Machine" or keys.CONTROL_PLANE in labels_of(obj) else ()


async def _as_admitted(
    snapshot: Snapshot, fleet: Fleet, generated: Sequence[Object], request: Request, unconfirmed: set[str]
) -> Blueprint:
    """Compiles the new class as the server would store it, with whatever it adds to the templates or drops."""
    dry_runs, objects = SnapshotDryRuns(snapshot), []
    for obj in generated:
        ref, kind = Ref.of(obj), (obj["apiVersion"], obj["kind"])
        if not snapshot.crd_index.find(*ref[:2]):
            raise UserError(f"no CRD defines {ref.kind}.{ref.group}, so its provider does not support classes")
        await snapshot.require([kind], [ref.namespace])
        if existing := snapshot.get(*kind, *ref[2:]):
            differs = any(each.after is not ABSENT for each in value_differences(existing.get("spec"), obj["spec"]))
            if differs or fleet.users[ref]:
                raise InvalidObject(ref, (), f"exists, and is not the template that the class needs; {_OTHER_NAME}")
        objects.append(existing or await dry_runs.admit(obj, None))
    unconfirmed.update(dry_runs.unconfirmed())
    compiling = compile_class(objects[-1], ObjectSet(objects, snapshot.crd_index), request.gates)
    if isinstance(result := (await drive(compiling, snapshot.answerer)).result, UserError):
        raise result
    return result


async def _revisions(snapshot: Snapshot, blueprint: Blueprint) -> list[Blueprint]:
    """Returns the class, after the revision that a RolloutPolicy would pin a newcomer to if that is another."""
    cls = blueprint.cls.ref
    if not snapshot.crd_index.find(rollout.GROUP, "RolloutPolicy"):
        return [blueprint]
    rollouts = await load_rollouts(snapshot.client, cls.namespace)
    if rollouts.notes:
        raise UserError(f"cannot tell which revision of {cls} a Cluster would get: {rollouts.notes[0]}")
    newcomer = {"apiVersion": keys.API_VERSION, "kind": "Cluster", "metadata": {"name": "", "namespace": cls.namespace}}
    newcomer = put(newcomer, (*TOPOLOGY, "classRef"), {"name": cls.name})
    if not (pinned := rollouts.index(cls.namespace).current(newcomer, blueprint.object)):
        return [blueprint]
    if isinstance(pinned.blueprint, UserError):
        raise pinned.blueprint
    return [blueprint] if same(content_of(pinned.blueprint), content_of(blueprint)) else [pinned.blueprint, blueprint]


async def _prove(answerer: "_Answerer", blueprints: Sequence[Blueprint], request: Request) -> Adoption:
    async def attempt() -> Adoption:
        return await drive(
            adopt(answerer.survey, blueprints, answerer.stored, request.gates, request.variables), answerer
        )

    adoption = await attempt()
    error = adoption.simulation.error if adoption.simulation else None
    if isinstance(error, Transient):
        raise error
    if not isinstance(error, Refused):
        return adoption
    answerer.past_refusals = True  # The first refusal has hidden every other difference.
    return replace(adoption, simulation=(await attempt()).simulation)


@dataclass
class _Answerer(SnapshotAnswerer):
    """Answers for objects that are yet to be handed over.

    A dry run of an apply would keep whatever their former managers own. So the apply is worked out here, and the
    server is asked what it would make of the result.
    """

    stored: ObjectSet
    survey: Survey
    unconfirmed: set[str]
    past_refusals: bool = False

    async def dry_run(self, question: DryRun) -> Object | None:
        dry_runs = SnapshotDryRuns(self.snapshot)
        with suppress(*([Refused] if self.past_refusals else [])):
            answer = await self._dry_run(dry_runs, question)
            self.unconfirmed.update(dry_runs.unconfirmed())
            return answer
        return None

    async def _dry_run(self, dry_runs: SnapshotDryRuns, question: DryRun) -> Object | None:
        request, current = question.request, question.current
        if current is None or name_of(current) != name_of(request):
            return await dry_runs.apply(question, self.survey.cluster)
        ref, result = Ref.of(current), applied(request, current)
        # A copy that is yet to be made has the spec of its original.
        stored = (
            self.stored.objects.get(ref)
            or self.stored.objects[ref._replace(name=annotations_of(current)[keys.COPIED_FROM])]
        )
        metadata = {**stored["metadata"], "labels": labels_of(result), "annotations": annotations_of(result)}
        answer = await dry_runs.admit({**stored, "metadata": metadata, "spec": result.get("spec", {})}, stored)
        return drop({**result, "spec": answer.get("spec", {})}, ("metadata", "annotations", keys.DRY_RUN))
