"""The two webhooks for Clusters.

An update is never refused for a fault that the Cluster already had, unless it edits the topology. Otherwise a changed
or missing class would block the controller's own writes, a pause, and the removal of a finalizer.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from api.base import parse
from api.cluster import Cluster
from api.clusterclass import ClusterClass
from api.errors import InvalidObject, UserError
from api.objects import Json, Object, dig, format_path, put, same
from reconciler.compat.budget import Budget
from reconciler.compat.schema.violation import FORBIDDEN
from reconciler.core.desired.blueprint import class_of
from reconciler.core.desired.normalise import VERSION, with_version_prefix
from reconciler.core.desired.release import withholds_version
from reconciler.core.desired.variables import TOPOLOGY, with_defaults
from reconciler.core.handover import with_marker_kept
from reconciler.core.questions import drive, metered
from reconciler.core.validation import cluster_updates as updates
from reconciler.core.validation.class_updates import check_compatible
from reconciler.core.validation.clusters import CLASS_REF, check_cluster, check_variables
from reconciler.core.validation.finding import Finding, unparsable
from reconciler.core.validation.stored_values import with_advice
from reconciler.sources.answers import LiveAnswerer
from reconciler.webhooks.lookups import Basis, Lookups
from reconciler.webhooks.review import Response, Review

_NODES_SECONDS = 5


class ClusterWebhooks:
    def __init__(self, lookups: Lookups) -> None:
        self._gates, self._lookups = lookups.gates, lookups

    async def mutate(self, review: Review) -> Response:
        old, cluster = review.old, with_version_prefix(review.subject)
        if review.deletes or not class_of(cluster) or _same_topology(review.subject, old) or _is_misshapen(cluster):
            return Response()
        cluster = with_marker_kept(cluster, old)
        basis, budget = await self._lookups.basis_to_default(cluster), Budget()
        checking = metered(budget, lambda: _defaulted(cluster, old, basis, budget))
        cluster, findings = await drive(checking, LiveAnswerer(self._lookups.servers))
        return Response(findings, topology=None if cluster is review.subject else dig(cluster, *TOPOLOGY))

    async def validate(self, review: Review) -> Response:
        if review.deletes:
            return Response()
        try:
            cluster = parse(Cluster, review.subject)
        except InvalidObject as error:
            is_inherited = review.old and same(review.old.get("spec"), review.subject.get("spec"))
            return Response([] if is_inherited else [unparsable(error)])
        needs_class = cluster.spec.topology and not _same_topology(review.subject, review.old)
        basis = await self._lookups.basis_to_validate(review.subject) if needs_class else None
        findings = list(check_cluster(cluster, basis.cls if basis else None, self._gates))
        warnings = _class_warnings(review, basis) if needs_class else []
        if review.old:
            if needs_class and not basis:
                findings.append(Finding("class-missing", CLASS_REF, f"{class_of(review.subject)} does not exist"))
            findings = await self._check_update(review.old, review.subject, basis, findings)
            if cluster.spec.topology and updates.SKIP_VERSION_CHECK in cluster.metadata.annotations:
                warnings.append(f"the version is not checked, since annotation {updates.SKIP_VERSION_CHECK} is set")
        return Response(findings, warnings)

    async def _check_update(
        self, before: Object, after: Object, basis: Basis | None, standing: list[Finding]
    ) -> list[Finding]:
        if not standing and same(before.get("spec"), after.get("spec")):
            return []  # Most updates are of labels, annotations or finalizers.
        try:
            old, new = parse(Cluster, before), parse(Cluster, after)
        except InvalidObject:
            return standing  # Fixing a Cluster that was stored unreadable must be possible.
        if same(_without_variables(dig(before, *TOPOLOGY)), _without_variables(dig(after, *TOPOLOGY))):
            inherited = set(check_cluster(old, basis.cls if basis else None, self._gates))
            return [*(each for each in standing if each not in inherited), *updates.check_fields_kept(old, new)]
        findings = [*standing, *updates.check_fields_kept(old, new)]
        if basis and old.spec.topology:
            if updates.changes_version(old, new) and withholds_version(before):
                before = await self._as_it_runs(before)
                old = parse(Cluster, before)
            step = list(updates.check_version_step(old, new, basis.cls))
            findings += await self._check_version(before, step) if updates.changes_version(old, new) else step
            if class_of(before) != class_of(after):  # A pin may still be on a revision of the class that it leaves.
                findings += await self._check_rebase(before, parse(ClusterClass, basis.live_class))
        return findings

    async def _as_it_runs(self, cluster: Object) -> Object:
        """Returns the Cluster at its control plane's version. A later one that still waits may be changed or undone."""
        with suppress(UserError):
            if version := dig((await self._lookups.running(cluster)).control_plane, "spec", "version"):
                return put(cluster, VERSION, version)
        return cluster

    async def _check_version(self, old: Object, step: list[Finding]) -> list[Finding]:
        try:
            running = await self._lookups.running(old)
        except UserError as error:
            return step or [updates.unknown_progress(str(error))]
        findings = step or await self._check_at_rest(old, running)
        return [updates.with_way_out(each, old, running.control_plane) for each in findings]

    async def _check_at_rest(self, old: Object, running: updates.Running) -> list[Finding]:
        try:
            async with asyncio.timeout(_NODES_SECONDS):
                return await drive(updates.check_at_rest(old, running), LiveAnswerer(self._lookups.servers, old))
        except TimeoutError:
            return [updates.unknown_progress(f"the workload cluster did not answer within {_NODES_SECONDS} seconds")]

    async def _check_rebase(self, old: Object, cls: ClusterClass) -> Iterable[Finding]:
        ref = class_of(old)
        assert ref
        if not (previous := await self._lookups.read_class(ref)):
            cause = f"cannot be changed, since {ref} no longer exists to compare the new class with"
            return [Finding("class-missing", CLASS_REF, cause, FORBIDDEN)]
        return [
            Finding(
                each.rule,
                CLASS_REF,
                f"{cls.ref} is not compatible with {ref}: {format_path(each.path)} {each.message}",
                each.kind,
            )
            for each in check_compatible(parse(ClusterClass, previous), cls)
        ]


def _same_topology(cluster: Object, old: Object | None) -> bool:
    return old is not None and same(dig(cluster, *TOPOLOGY), dig(old, *TOPOLOGY))


def _defaulted(
    cluster: Object, old: Object | None, basis: Basis | None, budget: Budget
) -> tuple[Object, list[Finding]]:
    """Returns the Cluster with its defaults, and the faults in its variables."""
    if not basis or basis.definitions is None:
        return cluster, []
    cluster = with_defaults(cluster, basis.definitions, budget)
    # A transition rule such as `self == oldSelf` must not keep a class's new default out.
    if old and class_of(old) == class_of(cluster):
        # What the old values cost must not keep out the edit that makes them cheaper.
        mark, only_defaults = budget.mark(), _same_topology(cluster, with_defaults(old, basis.definitions, budget))
        budget.refund(mark)
        if only_defaults:
            return cluster, []
    findings = list(check_variables(cluster, basis.definitions, old, basis.ignored_variables, budget))
    return cluster, with_advice(findings, cluster, old) if old else findings


def _is_misshapen(cluster: Object) -> bool:
    """Returns whether it is malformed. The API server's schema check, after mutation, gives a better refusal."""
    try:
        parse(Cluster, cluster)
    except InvalidObject as error:
        return error.path[-1] != "value"  # A variable with no value may yet get its default.
    return False


def _without_variables(node: Json) -> Json:
    if isinstance(node, list):
        return [_without_variables(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: value if key == "metadata" else _without_variables(value)
        for key, value in node.items()
        if key != "variables"
    }


def _class_warnings(review: Review, basis: Basis | None) -> list[str]:
    ref = class_of(review.subject)
    if not basis:
        return [] if review.old else [f"{ref} does not exist yet, so the Cluster was not checked against it"]
    if basis.definitions is None:
        return [f"{ref} is not ready for this Cluster yet, so variables were neither defaulted nor checked"]
    return []
