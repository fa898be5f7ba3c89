"""Works out which of a plan's changes a RolloutPolicy paces, and names those that it does not."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from api.objects import Object, Ref
from reconciler.commands.plan.notes import Pair
from reconciler.commands.plan.report import ClusterReport
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.release import parts_of
from reconciler.core.desired.variables import with_defaults
from reconciler.core.rollout.index import revision_name
from reconciler.core.rollout.overview import Rollouts, Schedule
from reconciler.core.simulate.simulation import Subject
from reconciler.core.validation.class_updates import clusters_named

_EDITS = {"Class": "a class", "Cluster": "a Cluster, such as a Kubernetes upgrade,"}


def pace(
    rollouts: Rollouts, pairs: Iterable[Pair], reports: Sequence[ClusterReport]
) -> tuple[list[Schedule], list[str]]:
    """Returns each policy's schedule, and a note for the Clusters that would lose machines outside it."""
    by_ref, paced = {each.ref: each for each in reports}, []
    unpaced: dict[tuple[Ref, str], list[Object]] = defaultdict(list)
    for before, after in pairs:
        report, policy = by_ref[Ref.of(after.cluster)], rollouts.policy_of(after.cluster)
        if not (before and policy and report.needs_slot):
            continue
        edited, machines = _edited(before, after), report.machines
        paced += [after.cluster] if any(map(policy.paces, edited)) else []
        for kind in edited if machines.replaced or machines.may_be_replaced or machines.deleted else ():
            # A revision waits with the Cluster's own edit, but not the other way round.
            if not policy.paces(kind) and (kind == "Cluster" or "Cluster" not in edited):
                unpaced[policy.ref, kind].append(after.cluster)
    notes = [
        f"not paced: {policy} has no {kind} in spec.paces, so an edit to {_EDITS[kind]} goes ahead at once "
        f"({clusters_named(clusters)})"
        for (policy, kind), clusters in unpaced.items()
    ]
    return rollouts.schedules(paced), notes


def _edited(before: Subject, after: Subject) -> list[str]:
    """Returns what was edited: `Class`, `Cluster` or both. A rebase counts as an edit to the class."""
    was, blueprint = before.blueprint, after.blueprint
    if not isinstance(was, Blueprint) or not isinstance(blueprint, Blueprint):
        return list(_EDITS)
    old, new = (parts_of(with_defaults(each.live[0], blueprint.definitions), blueprint) for each in (before, after))
    is_edited = any(name != "classRef" for digest, name in new.items() if digest not in old)
    return [*(["Class"] if revision_name(was) != revision_name(blueprint) else []), *(["Cluster"] if is_edited else [])]
