"""`plan --against`: one set of files as the change, and another as what is there."""

import functools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from api.base import parse
from api.errors import UserError
from api.objects import Object, Ref, dig, labels_of, same
from api.replacement import ReplacementRule
from reconciler.commands.masking import Masking
from reconciler.commands.plan import inputs
from reconciler.commands.plan.applying import apply_cluster, authored
from reconciler.commands.plan.effects import Narrator
from reconciler.commands.plan.notes import Pair, new_rules, old_defaults, order_of_applying
from reconciler.commands.plan.pacing import pace
from reconciler.commands.plan.report import Action, ClusterReport, Edit, Effect, Field, Report
from reconciler.commands.samples import SAMPLED, sample_pairs
from reconciler.core.crd_index import CrdIndex
from reconciler.core.desired import variables
from reconciler.core.desired.blueprint import TOLERATED, Blueprint, class_of
from reconciler.core.desired.compiler import gates_for
from reconciler.core.desired.normalise import as_new
from reconciler.core.desired.scope import build_scope
from reconciler.core.gates import Gates
from reconciler.core.identity import cluster_of
from reconciler.core.plan.impact.ruling import Impact
from reconciler.core.plan.scaling import REPLICAS
from reconciler.core.questions import resolve
from reconciler.core.reader import ObjectSet, Reader, pool_key
from reconciler.core.roles import CLUSTER, CONTROL_PLANE, LIST_FIELDS, Role
from reconciler.core.rollout.overview import Rollouts
from reconciler.core.simulate import inventory
from reconciler.core.simulate.machines import Machines
from reconciler.core.simulate.replay import replay
from reconciler.core.simulate.simulation import Simulation, Subject, simulate
from reconciler.sources.files.fileset import FileSet


def plan_files(before: FileSet, after: FileSet, gates: Gates, masking: Masking) -> Report:
    old, new = inputs.relevant(before), inputs.relevant(after)
    if not old and not new:
        raise UserError("the files hold no ClusterClass, template or Cluster")
    pair = _Pair(before, after, gates, Narrator(masking, after))
    refs = sorted({ref for side in (old, new) for ref, obj in side.items() if _has_topology(ref, obj)})
    clusters = [pair.report(ref, old.get(ref), new.get(ref)) for ref in refs]
    samples = [] if clusters else list(sample_pairs(before, after))
    clusters += [pair.report(Ref.of(now), was, now) for was, now in samples]
    reported = {cluster.fails or cluster.not_evaluated for cluster in clusters}
    errors, warnings = _class_faults(before, after, new)
    errors = [error for error in errors if error not in reported]
    schedules, unpaced = pace(Rollouts(inputs.policies(after)), pair.subjects, clusters)
    notes = [
        *unpaced,
        *warnings,
        *new_rules(inputs.rules(before), inputs.rules(after)),
        *old_defaults(pair.subjects, new),
        *order_of_applying(old, new, pair.subjects),
        *after.crd_index.notes,
    ]
    notes += [SAMPLED] if samples else []
    notes += [] if clusters else ["the files hold no Cluster, and no class that a sample Cluster could be made of"]
    return Report(clusters, list(_edits(old, new)), errors, notes=notes, schedules=schedules, is_sampled=bool(samples))


def subject_in(files: FileSet, cluster: Object) -> Subject:
    try:
        return Subject(cluster, files.blueprint_for(cluster))
    except UserError as error:
        return Subject(cluster, error)


class _Pair:
    def __init__(self, before: FileSet, after: FileSet, gates: Gates, narrator: Narrator) -> None:
        self._before, self._after, self._gates, self._narrator = before, after, gates, narrator
        self.subjects: list[Pair] = []
        self._same_inputs = functools.cache(_same_inputs)
        # What exists besides the Clusters' own objects: the rules, and MachinePools outside any topology.
        rules = [*inputs.rules(before), *inputs.rules(after)]  # The controller may have either when the change lands.
        pools = (obj for obj in after.reader.objects.values() if any(pool_key(obj)) and not cluster_of(obj))
        self._base = ObjectSet(pools, CrdIndex(rules=[parse(ReplacementRule, each).spec for each in rules]))

    def report(self, ref: Ref, old: Object | None, new: Object | None) -> ClusterReport:
        return replace(self._report(ref, old, new), labels=labels_of(new or old or {}))

    def _report(self, ref: Ref, old: Object | None, new: Object | None) -> ClusterReport:
        old, new = (each and as_new(authored(each)) for each in (old, new))
        if old and new and (error := inputs.topology_refusal(old, new)):
            return replace(self._narrator.failed(new, error), fails=self._after.explain(error))
        if old is None or not class_of(old):
            assert new
            return self._compared(new, self._base)
        subject = subject_in(self._before, old)
        if new and same(old, new) and self._is_untouched(subject, after := subject_in(self._after, new)):
            self.subjects.append((subject, after))
            assert isinstance(after.blueprint, Blueprint)
            self._narrator.masking.note_variables(after.blueprint)
            return ClusterReport(ref)
        creating = replay(subject.resumed, subject.blueprint, self._base, inputs.gates_of(self._gates, subject), {})
        built = resolve(creating, self._before.answerer)
        if built.error:
            return self._failing_before(old, new, Simulation(subject, built))
        objects = built.objects.items()
        count = sum(inventory.replicas(*each) for each in objects if inventory.has_machines(each[0]))
        if new is None:
            return _deletion(ref, count)
        built.reader.finish_rollouts(objects)
        # The Cluster was built as if it were not paused, so its file is applied again.
        defaulted = inputs.defaulted_variables(subject.blueprint)
        stored, cluster = (apply_cluster(built.cluster, each, old, defaulted) for each in (old, new))
        before = replace(subject, cluster=stored, is_assumed=True)
        if built.plans[-1].is_final and same(before.resumed, built.cluster):
            before = replace(before, at_rest=built.plans[-1])
        report = self._compared(cluster, built.reader, before)
        return _doubted(report, _spelt_out(old, stored, new, subject.blueprint), count)

    def _is_untouched(self, before: Subject, after: Subject) -> bool:
        """Returns whether an unedited Cluster needs no plan: it fits its class, and no input of it has changed."""
        was, now = before.blueprint, after.blueprint
        if not (isinstance(was, Blueprint) and isinstance(now, Blueprint) and self._same_inputs(was, now)):
            return False
        try:
            build_scope(after.cluster, now, inputs.gates_of(self._gates, after))
        except UserError:
            return False
        return True

    def _compared(self, cluster: Object, reader: Reader, before: Subject | None = None) -> ClusterReport:
        after = subject_in(self._after, cluster)
        self.subjects.append((before, after))
        simulating = simulate(after, reader, inputs.gates_of(self._gates, before, after), before)
        return self._narrator.report(resolve(simulating, self._after.answerer))

    def _failing_before(self, old: Object, new: Object | None, creation: Simulation) -> ClusterReport:
        """Reports on a Cluster that fails in the earlier files. The change that fixes it must still be able to pass."""
        assert creation.error
        ref, cause = Ref.of(old), self._before.explain(creation.error)
        if new is None:
            return _deletion(ref, sum(map(_replicas, _members(old).values())))
        fresh = self._compared(new, self._base)
        if fresh.fails or fresh.not_evaluated:
            return fresh
        if creation.is_unknown:
            return ClusterReport(ref, not_evaluated=f"its objects before the change are unknown: {cause}")
        return _fixed(old, new, cause)


def _same_inputs(was: Blueprint, now: Blueprint) -> bool:
    """Returns whether a class and its templates are unchanged. What an extension answers is not in the files."""
    objects = ([each.object, *each.templates.values()] for each in (was, now))
    return not gates_for(now.cls, Gates()).runtime_sdk and was.contract == now.contract and same(*objects)


def _spelt_out(old: Object, stored: Object, new: Object, blueprint: Blueprint | UserError) -> list[str]:
    """Names the variables that a patch reads, and that the edit sets to the default which was assumed for them."""
    was, assumed, now = (
        {each["name"]: each.get("value") for each in dig(cluster, *variables.VARIABLES) or ()}
        for cluster in (old, stored, new)
    )
    added = (name for name in now if name not in was and name in assumed and same(now[name], assumed[name]))
    return [name for name in added if isinstance(blueprint, Blueprint) and blueprint.may_read((name,))]


def _doubted(report: ClusterReport, names: list[str], count: int) -> ClusterReport:
    """Adds that machines may be replaced: a Cluster keeps the default that its class had when it was created."""
    machines = report.machines
    others = count - machines.replaced - machines.replaced_later - machines.deleted
    if not names or report.fails or report.not_evaluated or others <= 0:
        return report
    cause = (
        f"it now sets {', '.join(names)} to the class's default, and may have an older one stored; a live plan can tell"
    )
    effect = Effect(CLUSTER, "Cluster", Action.MAY_REPLACE, cause=cause)
    return replace(report, effects=(*report.effects, effect), machines=replace(machines, may_be_replaced=others))


def _has_topology(ref: Ref, obj: Object) -> bool:
    return ref[:2] == inputs.CLUSTER_KIND and class_of(obj) is not None


def _members(cluster: Object) -> dict[Role, Object]:
    """Returns the topology's entries for the control plane and each worker."""
    topology = dig(cluster, *variables.TOPOLOGY)
    found = {CONTROL_PLANE: topology.get("controlPlane") or {}}
    for kind, field in LIST_FIELDS.items():
        found |= {Role(kind, each["name"]): each for each in dig(topology, "workers", field) or ()}
    return found


def _replicas(member: Object) -> int:
    found = member.get("replicas")
    return max(found, 0) if isinstance(found, int) else 1


def _fixed(old: Object, new: Object, fault: str) -> ClusterReport:
    """Reports a fixed Cluster from its topologies alone. Kept machines may be replaced, so `--fail-on` errs safely."""
    cause = f"the change fixes it, but what it has now is unknown, as it fails in the earlier files: {fault}"
    effects, total = [Effect(CLUSTER, "Cluster", Action.MAY_REPLACE, cause=cause)], Machines()
    was, now = _members(old), _members(new)
    for role in was | now:
        before, after = (_replicas(side[role]) if role in side else 0 for side in (was, now))
        total += Machines.between({Impact.MAY_REPLACE: before}, after)
        if role not in was or role not in now:
            action, verb = (Action.CREATES, "is") if role in now else (Action.DELETES, "is not")
            effects.append(Effect(role, role.kind, action, cause=f"it {verb} in the Cluster's topology"))
        elif before != after:
            action = Action.SCALES_DOWN if after < before else Action.SCALES_UP
            field = Field(REPLICAS, before, after, "the Cluster's topology")
            effects.append(Effect(role, role.kind, action, (field,)))
    return ClusterReport(Ref.of(new), tuple(effects), machines=total)


def _deletion(ref: Ref, count: int) -> ClusterReport:
    effect = Effect(
        CLUSTER, "Cluster", Action.DELETES, cause="it is no longer in the files; all its objects go with it"
    )
    return ClusterReport(ref, (effect,), machines=Machines(deleted=count))


def _class_faults(before: FileSet, after: FileSet, objects: dict[Ref, Object]) -> tuple[list[str], list[str]]:
    """Returns errors and warnings. What only admission refuses is an error if this change brings it."""
    errors, warnings = [], []
    for ref in (ref for ref in objects if ref[:2] == inputs.CLASS_KIND):
        stored: set[str] = set()
        with suppress(UserError):
            stored = {each.cause for each in before.blueprint(ref).warnings()} if ref in before.documents else set()
        try:
            for fault in after.blueprint(ref).warnings():
                if fault.cause in stored:
                    warnings.append(f"{after.explain(fault)}; {TOLERATED}")
                else:
                    errors.append(after.explain(fault))
        except UserError as error:
            errors.append(after.explain(error))
    return errors, warnings


def _edits(old: dict[Ref, Object], new: dict[Ref, Object]) -> Iterator[Edit]:
    for ref in new | old:
        if ref not in old or ref not in new:
            yield Edit(ref, "added" if ref in new else "removed")
        elif not same(authored(old[ref]), authored(new[ref])):
            yield Edit(ref, "changed")
