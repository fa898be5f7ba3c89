"""What a plan says besides its changes: who is in charge, defaults that Clusters keep, and the order of applying."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from api.base import parse
from api.clusterclass import ClusterClass
from api.errors import InvalidObject
from api.objects import Object, Ref, dig, format_path, name_of, same
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.desired.variables import VARIABLES
from reconciler.core.handover import Handover, InCharge
from reconciler.core.simulate.simulation import Subject
from reconciler.core.validation.class_updates import check_users, clusters_named

Pair = tuple[Subject | None, Subject]  # A Cluster before the change, and after it.


def who_is_in_charge(handover: Handover, pairs: Iterable[Pair]) -> Iterator[str]:
    """Says which controller has which Clusters, while Cluster API's own runs."""
    if not handover.upstream_active:
        return
    had: dict[InCharge, list[Object]] = defaultdict(list)
    for _, after in pairs:
        had[handover.who_has(after.cluster)].append(after.cluster)
    if ours := had.get(InCharge.TOPOLOGIST):
        yield f"topologist is in charge of {clusters_named(ours)}"
    if theirs := had.get(InCharge.CLUSTER_API):
        which = f" of {clusters_named(theirs)}" if len(had) > 1 else ""
        ignores = "it ignores brakes, pins and RolloutPolicies"
        yield f"Cluster API's own topology controller is in charge{which}, and {ignores}"
    if neither := had.get(InCharge.NOBODY):
        yield f"neither controller reconciles {clusters_named(neither)}, as {handover.why_nobody()}"


def old_defaults(pairs: Iterable[Pair], given: Mapping[Ref, Object]) -> Iterator[str]:
    """Counts the Clusters that have stored a default which their class changes, unless their file sets it."""
    keeping: dict[tuple[Ref, str], list[Object]] = defaultdict(list)
    for before, after in pairs:
        if not (before and isinstance(before.blueprint, Blueprint) and isinstance(after.blueprint, Blueprint)):
            continue
        written = {each["name"] for each in dig(given.get(Ref.of(after.cluster)), *VARIABLES) or ()}
        for entry in dig(after.cluster, *VARIABLES) or ():
            old, new = (side.definitions.get(entry["name"]) for side in (before.blueprint, after.blueprint))
            is_old = (
                old and new and old.default is not None and same(entry.get("value"), old.schema.default(old.default))
            )
            if old and new and is_old and entry["name"] not in written and not same(old.default, new.default):
                keeping[after.blueprint.cls.ref, entry["name"]].append(after.cluster)
    for (cls, name), clusters in keeping.items():
        yield (
            f"{cls} changes the default of variable {name}, but the old one stays in {len(clusters):,} of its "
            f"Clusters, where it is stored ({clusters_named(clusters)}); set the variable in a Cluster to move it"
        )


def new_rules(old: Iterable[Object], new: Iterable[Object]) -> Iterator[str]:
    """Names the ReplacementRules that the change brings, since the plan's impacts depend on them."""
    known = {name_of(each): each["spec"] for each in old}
    for rule in (each for each in new if not same(known.get(name_of(each)), each["spec"])):
        name = f"ReplacementRule {name_of(rule)}"
        if name_of(rule) in known:
            yield f"the files change {name}; this plan goes by the graver of its two versions"
        else:
            yield f"the files add {name}, and this plan relies on it; apply it first"


def order_of_applying(old: Mapping[Ref, Object], new: Mapping[Ref, Object], pairs: Iterable[Pair]) -> Iterator[str]:
    """Finds the class edits that admission refuses until their Clusters have been edited."""
    sides = [(before.live[0], after.live[0]) for before, after in pairs if before]
    for ref in (ref for ref in new if ref.kind == "ClusterClass" and ref in old):
        users = [pair for pair in sides if class_of(pair[0]) == ref]
        try:
            classes = parse(ClusterClass, old[ref]), parse(ClusterClass, new[ref])
        except InvalidObject:
            continue  # It is reported as an error, or admission lets any fix through.
        if not any(check_users(*classes, [after for _, after in users if class_of(after) == ref])):
            for finding in check_users(*classes, [before for before, _ in users]):
                cause = f"{format_path(finding.path)}: {finding.message}"
                yield f"the Clusters must be applied first; until then admission refuses {ref}: {cause}"
