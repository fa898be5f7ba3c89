"""Which controller has a Cluster. The controller, its webhooks and every command ask here.

While Cluster API's topology controller runs, a Cluster is handed to topologist by a label and a variable, both named
`topologist.dev/controller`. No class can define a variable with a dot in its name, and Cluster API's controller
stops at an undefined variable before it calls a hook or writes an object. Admission policies select by the label.
"""

from dataclasses import dataclass, replace
from enum import StrEnum

from api import keys
from api.objects import Object, dig, drop, is_deleting, labels_of, put
from reconciler.core.gates import Gates

_LABEL = ("metadata", "labels", keys.CONTROLLER)
_VARIABLES = ("spec", "topology", "variables")


class InCharge(StrEnum):
    """A topology controller. The first two are the label's values."""

    TOPOLOGIST = "topologist"
    CLUSTER_API = "cluster-api"  # As a label, it stays from a hand-back until topologist has seen it.
    NOBODY = "nobody"


@dataclass(frozen=True)
class Handover:
    """How a management cluster is divided between the two controllers. By default, topologist has all of it."""

    upstream_active: bool = False
    fence_fault: str = ""  # Why the API server cannot be relied on to keep the two apart.

    def who_has(self, cluster: Object) -> InCharge:
        if not self.upstream_active:
            return InCharge.TOPOLOGIST
        # Cluster API's controller calls the delete hook before it looks at the variables.
        if not has_variable(cluster) or is_deleting(cluster):
            return InCharge.CLUSTER_API
        is_fenced = label_of(cluster) == InCharge.TOPOLOGIST and not self.fence_fault
        return InCharge.TOPOLOGIST if is_fenced else InCharge.NOBODY

    def is_ours(self, cluster: Object) -> bool:
        return self.who_has(cluster) is InCharge.TOPOLOGIST

    def gates_for(self, cluster: Object, gates: Gates) -> Gates:
        """Returns the gates that simulate the Cluster's own controller. Nobody's gets the one that holds nothing."""
        return gates if self.is_ours(cluster) else replace(gates, upstream=True)

    def why_nobody(self) -> str:
        """Says why neither controller reconciles a Cluster that `who_has` gives to nobody, and what to do."""
        cause = self.fence_fault or f"it has the variable {keys.CONTROLLER} without the label"
        return f"{cause}: run `topologist switch to-topologist` or `to-upstream` for it"


def label_of(cluster: Object) -> str | None:
    return labels_of(cluster).get(keys.CONTROLLER)


def has_variable(cluster: Object) -> bool:
    return any(map(_is_marker, _variables(cluster)))


def is_marked(cluster: Object) -> bool:
    """Returns whether the Cluster has any part of a hand-over's marker."""
    return has_variable(cluster) or label_of(cluster) == InCharge.TOPOLOGIST


def marked(cluster: Object, to: InCharge | None) -> Object:
    """Returns the Cluster as it is once handed to that controller. None removes the label and the variable."""
    cluster = put(cluster, _LABEL, to.value) if to else drop(cluster, _LABEL)
    if has_variable(cluster) == (to is InCharge.TOPOLOGIST):
        return cluster
    entries = [each for each in _variables(cluster) if not _is_marker(each)]
    entries += [{"name": keys.CONTROLLER, "value": True}] if to is InCharge.TOPOLOGIST else []
    return put(cluster, _VARIABLES, entries) if entries else drop(cluster, _VARIABLES)


def with_marker_kept(cluster: Object, old: Object | None) -> Object:
    """Puts the variable back after an update that dropped it, as one does that replaces the list of variables."""
    is_dropped = old and has_variable(old) and not has_variable(cluster) and dig(cluster, *_VARIABLES[:-1])
    return marked(cluster, InCharge.TOPOLOGIST) if is_dropped and label_of(cluster) == InCharge.TOPOLOGIST else cluster


def _variables(cluster: Object) -> list[Object]:
    entries = dig(cluster, *_VARIABLES)
    return entries if isinstance(entries, list) else []


def _is_marker(entry: Object) -> bool:
    return bool(dig(entry, "name") == keys.CONTROLLER)
