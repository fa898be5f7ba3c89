"""Runs one case's Cluster, and its edit, through the code of `render`, `plan` and admission."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from api.base import parse
from api.cluster import Cluster
from api.clusterclass import ClusterClass
from api.errors import InvalidObject, Unavailable, UserError
from api.objects import Object, Ref
from reconciler.commands.masking import Masking
from reconciler.commands.plan.against import plan_files
from reconciler.commands.plan.report import ClusterReport
from reconciler.commands.rendering import objects_by_role
from reconciler.commands.test.subjects import Side, Subjects
from reconciler.commands.test.suites import Test
from reconciler.core.desired.compiler import gates_for
from reconciler.core.desired.variables import with_defaults
from reconciler.core.gates import Gates
from reconciler.core.validation.class_updates import check_compatible, check_users
from reconciler.core.validation.classes import check_class
from reconciler.core.validation.cluster_updates import check_version_step
from reconciler.core.validation.clusters import check_cluster, check_variables
from reconciler.core.validation.finding import Finding


@dataclass(frozen=True)
class Outcome:
    objects: Mapping[str, Object] = field(default_factory=dict)  # By role.
    report: ClusterReport | None = None  # If there is an edit.
    error: str = ""  # With its file and line.
    cause: str = ""  # What an expected error is looked for in. Empty for an error that no case may expect.


def outcome_of(test: Test, subjects: Subjects, gates: Gates) -> Outcome:
    """Raises UserError if the case cannot be run, so that a mistake in it never counts as an expected error."""
    before = subjects.given(test)
    after = subjects.edited(test, before) if test.case.has_edit else None
    outcome = _rendered(before, None, gates)
    if after is None:
        return outcome
    if outcome.error:
        return Outcome(error=f"before the edit: {outcome.error}")
    if (outcome := _rendered(after, before, gates)).error:
        return outcome
    [report] = plan_files(before, after, gates, Masking(everything=True)).clusters
    if report.not_evaluated:
        raise UserError(f"{test.where()}: {report.not_evaluated}")
    error = report.fails or report.fails_already
    return Outcome(outcome.objects, report, error, error)


def _rendered(side: Side, before: Side | None, gates: Gates) -> Outcome:
    try:
        for ref, finding in _refusals(side, before, gates):
            if finding.rule != "feature-gate":  # Files don't say which gates a controller runs with.
                raise InvalidObject(ref, finding.path, finding.message)
        return Outcome(objects_by_role(side.first_plan(side.cluster, gates)))
    except Unavailable as error:
        raise UserError(side.explain(error)) from None
    except UserError as error:
        return Outcome(error=side.explain(error), cause=str(error))


def _refusals(side: Side, before: Side | None, gates: Gates) -> Iterator[tuple[Ref, Finding]]:
    """Yields what admission would refuse in the Cluster or the edit, as far as that can be told without a server."""
    cluster, blueprint = parse(Cluster, side.cluster), side.blueprint_for(side.cluster)
    definitions, cls = blueprint.definitions, blueprint.cls
    findings, old = list(check_cluster(cluster, cls, gates)), None
    if before:
        was = before.blueprint_for(before.cluster)
        if was.cls != cls:
            yield from ((cls.ref, each) for each in _class_refusals(was.cls, cls, side.cluster, gates))
        findings += check_version_step(parse(Cluster, before.cluster), cluster, cls)
        # Transition rules see the stored values, and run only when the Cluster itself is edited.
        if before.cluster != side.cluster:
            old = with_defaults(before.cluster, was.definitions)
    findings += check_variables(with_defaults(side.cluster, definitions), definitions, old)
    yield from ((cluster.ref, each) for each in findings)


def _class_refusals(old: ClusterClass, new: ClusterClass, cluster: Object, gates: Gates) -> Iterator[Finding]:
    """Checks an edit to the Cluster's class, or a move to another class."""
    yield from check_compatible(old, new)
    if old.ref == new.ref:
        yield from check_users(old, new, [cluster])
        stored = set(check_class(old, gates_for(old, gates)))
        yield from (each for each in check_class(new, gates_for(new, gates)) if each not in stored)
