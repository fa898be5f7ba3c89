"""Finds the revisions that may be deleted."""

from collections.abc import Iterable

from api.objects import Object
from reconciler.core.desired.blueprint import class_of
from reconciler.core.desired.variables import value_lists
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.pins import pin_of
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.revisions import Revision


def prunable(policy: Policy, index: RevisionIndex, clusters: Iterable[Object]) -> list[Revision]:
    """Returns the unused revisions beyond the policy's limit, and any kept for a class that it no longer names."""
    used, surplus = _in_use(policy, index, clusters), []
    for cls in policy.classes:
        unused = [each for each in reversed(index.history(cls)) if each.name not in used]
        surplus += unused[policy.spec.revision_history_limit :]
    names = {cls.name for cls in policy.classes}
    inherited = (each for each in index.revisions.values() if each.owners & names)
    return [*surplus, *(each for each in inherited if each.name not in used and not index.policies_for(each.cls))]


def _in_use(policy: Policy, index: RevisionIndex, clusters: Iterable[Object]) -> set[str]:
    used = {pin.revision for pin in policy.ledger.values()}
    for status in policy.status.classes:
        used.update(filter(None, (status.latest, status.target, status.stable)))
    ignored: set[str] = set()
    for cluster in clusters:
        pin, cls = pin_of(cluster), class_of(cluster)
        if pin and cls and cls.namespace == policy.ref.namespace and (revision := index.revisions.get(pin.revision)):
            used.add(pin.revision)
            given = {each["name"] for _, _, values in value_lists(cluster) for each in values}
            ignored |= given - revision.variables
    used |= {each.undone_to for each in index.revisions.values() if each.name in used and each.undone_to}
    # A Cluster may set a variable that its own revision lacks only while another revision defines it.
    family = [each for cls in policy.classes for each in reversed(index.history(cls))]
    for name in ignored:
        definers = [each.name for each in family if name in each.variables]
        if not used.intersection(definers):
            used.update(definers[:1])
    return used
