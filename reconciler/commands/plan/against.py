"""`plan --against`: one set of files as the change, and another as what is there."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from api.errors import InvalidObject, UserError
from api.objects import Object, Ref, dig, drop, same
from reconciler.commands.plan import inputs
from reconciler.commands.plan.applying import apply_cluster, authored
from reconciler.commands.plan.comparison import Subject, compare, foresee
from reconciler.commands.plan.effects import Narrator
from reconciler.commands.plan.report import Action, ClusterReport, Edit, Effect, Field, Report
from reconciler.core import references
from reconciler.core.desired import variables
from reconciler.core.desired.blueprint import class_of
from reconciler.core.gates import Gates
from reconciler.core.plan.compare import Confirm
from reconciler.core.questions import resolve
from reconciler.core.reader import ObjectSet
from reconciler.core.roles import CLUSTER, CONTROL_PLANE, LIST_FIELDS, Role
from reconciler.core.simulate import machines
from reconciler.core.simulate.forecast import Forecast
from reconciler.core.simulate.machines import Machines
from reconciler.sources.files.fileset import FileSet


def plan_files(before: FileSet, after: FileSet, gates: Gates, *, show_values: bool) -> Report:
    old, new = inputs.relevant(before), inputs.relevant(after)
    if not old and not new:
        raise UserError("the files hold no ClusterClass, template or Cluster")
    pair = _Pair(before, after, gates, Narrator(show_values, functools.partial(inputs.place, after)))
    refs = sorted({ref for side in (old, new) for ref, obj in side.items() if _has_topology(ref, obj)})
    clusters = [pair.report(ref, old.get(ref), new.get(ref)) for ref in refs]
    reported = {cluster.fails or cluster.not_evaluated for cluster in clusters}
    errors = [error for error in _class_errors(after, new) if error not in reported]
    notes = list(after.notes)
    notes += [] if clusters else ["the files hold no Cluster, so there is nothing for a class to act on"]
    return Report(clusters, list(_edits(old, new)), errors, notes=notes)


def as_new(cluster: Object) -> Object:
    """A Cluster that was exported from a server refers to objects that are not among the files."""
    return functools.reduce(drop, references.CLUSTER_PATHS.values(), authored(cluster))


def subject_in(files: FileSet, cluster: Object) -> Subject:
    try:
        return Subject(cluster, files.blueprint_for(cluster))
    except UserError as error:
        return Subject(cluster, error)


class _Pair:
    def __init__(self, before: FileSet, after: FileSet, gates: Gates, narrator: Narrator) -> None:
        self._before, self._after, self._gates, self._narrator = before, after, gates, narrator

    def report(self, ref: Ref, old: Object | None, new: Object | None) -> ClusterReport:
        if old is None or not class_of(old):
            assert new
            return self._compared(None, as_new(new), None)
        if new and not class_of(new):
            error = InvalidObject(ref, variables.TOPOLOGY, "cannot be removed from a Cluster")
            return ClusterReport(ref, fails=inputs.described(self._after, error))
        subject = subject_in(self._before, as_new(old))
        built = resolve(foresee(subject, ObjectSet(), self._gates, Confirm.NOTHING), self._before.answer)
        if built.error:
            return self._without_past(old, new, built)
        objects = built.passes[-1].observed.items()
        if new is None:
            return _deletion(ref, sum(machines.replicas(*each) for each in objects if machines.has_machines(each[0])))
        built.reader.play_providers(objects)
        # The Cluster was built as if it were not paused, so its file is applied again.
        defaulted = inputs.defaulted_variables(subject.blueprint)
        stored, cluster = (apply_cluster(built.cluster, as_new(each), as_new(old), defaulted) for each in (old, new))
        return self._compared(replace(subject, cluster=stored), cluster, built)

    def _compared(self, before: Subject | None, cluster: Object, built: Forecast | None) -> ClusterReport:
        reader = built.reader if built else ObjectSet()
        asking = compare(before, subject_in(self._after, cluster), reader, self._gates, self._narrator)
        result = resolve(asking, self._after.answer)
        if not result.error:
            return result.report
        cause = inputs.described(self._after, result.error)
        return replace(result.report, not_evaluated=cause) if result.is_unknown else replace(result.report, fails=cause)

    def _without_past(self, old: Object, new: Object | None, built: Forecast) -> ClusterReport:
        """The earlier files do not say what the Cluster has. The change that mends it must still be able to pass."""
        assert built.error
        ref, cause = Ref.of(old), inputs.described(self._before, built.error)
        if new is None:
            return _deletion(ref, sum(map(_replicas, _members(old).values())))
        fresh = self._compared(None, as_new(new), None)
        if fresh.fails or fresh.not_evaluated:
            return fresh
        if built.unknown:
            return ClusterReport(ref, not_evaluated=f"its objects before the change are unknown: {cause}")
        return _mended(old, new, cause)


def _has_topology(ref: Ref, obj: Object) -> bool:
    return ref[:2] == inputs.CLUSTER_KIND and class_of(obj) is not None


def _members(cluster: Object) -> dict[Role, Object]:
    """The topology's entries for the control plane and each worker."""
    topology = dig(cluster, *variables.TOPOLOGY)
    found = {CONTROL_PLANE: topology.get("controlPlane") or {}}
    for kind, field in LIST_FIELDS.items():
        found |= {Role(kind, each["name"]): each for each in dig(topology, "workers", field) or ()}
    return found


def _replicas(member: Object) -> int:
    found = member.get("replicas")
    return max(found, 0) if isinstance(found, int) else 1


def _mended(old: Object, new: Object, fault: str) -> ClusterReport:
    """Only the two topologies can be compared. Any machine that stays may be replaced, so `--fail-on` errs safely."""
    cause = f"the change mends it, but what it has now is unknown, as it fails in the earlier files: {fault}"
    effects, total = [Effect(CLUSTER, "Cluster", Action.MAY_REPLACE, cause=cause)], Machines()
    was, now = _members(old), _members(new)
    for role in was | now:
        before, after = (_replicas(side[role]) if role in side else 0 for side in (was, now))
        kept = min(before, after)
        total += Machines(may_be_replaced=kept, deleted=before - kept, created=after - kept)
        if role not in was or role not in now:
            action, verb = (Action.CREATES, "is") if role in now else (Action.DELETES, "is not")
            effects.append(Effect(role, role.kind, action, cause=f"it {verb} in the Cluster's topology"))
        elif before != after:
            action = Action.SCALES_DOWN if after < before else Action.SCALES_UP
            field = Field(machines.REPLICAS, before, after, "the Cluster's topology")
            effects.append(Effect(role, role.kind, action, (field,)))
    return ClusterReport(Ref.of(new), tuple(effects), machines=total)


def _deletion(ref: Ref, count: int) -> ClusterReport:
    effect = Effect(
        CLUSTER, "Cluster", Action.DELETES, cause="it is no longer in the files; all its objects go with it"
    )
    return ClusterReport(ref, (effect,), machines=Machines(deleted=count))


def _class_errors(files: FileSet, objects: dict[Ref, Object]) -> Iterator[str]:
    for ref in (ref for ref in objects if ref[:2] == inputs.CLASS_KIND):
        try:
            files.blueprint(ref)
        except UserError as error:
            yield inputs.described(files, error)


def _edits(old: dict[Ref, Object], new: dict[Ref, Object]) -> Iterator[Edit]:
    for ref in new | old:
        if ref not in old or ref not in new:
            yield Edit(ref, "added" if ref in new else "removed")
        elif not same(authored(old[ref]), authored(new[ref])):
            yield Edit(ref, "changed")
