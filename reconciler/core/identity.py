"""Finds the Cluster and the worker that an object belongs to."""

from typing import NamedTuple

from api import keys
from api.objects import Object, annotations_of, group_of, labels_of
from reconciler.core.roles import NAME_LABELS, POOL, Role


class Identity(NamedTuple):
    """A Cluster in the object's own namespace, and the worker that the object is or serves, if any."""

    cluster: str
    worker: Role | None


def annotation(namespace: str, cluster: str, role: Role) -> str:
    return f"{namespace}/{cluster}/{role}"


def whose(obj: Object) -> Identity | None:
    """Identifies an object by its identity annotation, else by labels. Returns None if it is in no topology.

    An annotation that names another namespace came along with a copy or a restore, and says nothing about this one.
    """
    match annotations_of(obj).get(keys.IDENTITY, "").split("/"):
        case [namespace, cluster, kind, *rest] if cluster and namespace == obj["metadata"].get("namespace"):
            return Identity(cluster, Role(kind, rest[0]) if kind in NAME_LABELS and rest else None)
    labels = labels_of(obj)
    if keys.OWNED not in labels or not labels.get(keys.CLUSTER_NAME):
        return None
    workers = [Role(kind, labels[label]) for kind, label in NAME_LABELS.items() if labels.get(label)]
    # A user's label may name a worker of the other kind as well; the object's own kind settles it.
    workers.sort(key=lambda worker: worker.kind != obj["kind"])
    return Identity(labels[keys.CLUSTER_NAME], workers[0] if workers else None)


def cluster_of(obj: Object) -> str | None:
    identity = whose(obj)
    return identity.cluster if identity else None


def owners(obj: Object, kind: str) -> list[Object]:
    """Returns the owner references to one of Cluster API's own kinds."""
    references = obj["metadata"].get("ownerReferences") or ()
    return [owner for owner in references if owner["kind"] == kind and group_of(owner["apiVersion"]) == keys.GROUP]


def applied_entry(obj: Object) -> Object | None:
    """Returns the entry in managedFields that lists what a topology controller has applied."""
    for entry in obj["metadata"].get("managedFields") or ():
        if (
            entry.get("manager") == keys.FIELD_MANAGER
            and entry.get("operation") == "Apply"
            and not entry.get("subresource")
        ):
            found: Object = entry
            return found
    return None


def belongs_to(obj: Object, cluster: Object) -> bool:
    """Returns whether a referenced object is the Cluster's. An edited label is only drift if the rest is ours."""
    meta, named = cluster["metadata"], cluster_of(obj)
    if named == meta["name"]:
        return True
    if keys.IDENTITY in annotations_of(obj):
        return False
    made_by_us = bool(applied_entry(obj)) and any(owner["uid"] == meta.get("uid") for owner in owners(obj, "Cluster"))
    if keys.OWNED in labels_of(obj):
        return named is None or made_by_us  # That label alone is how a person hands an object to the topology.
    return made_by_us and obj["kind"] == "MachineHealthCheck"  # Upstream asks every other kind for the label.


def is_ours(obj: Object, cluster: Object) -> bool:
    """Returns whether it is this Cluster's, and not being deleted with an earlier Cluster or pool of that name."""
    meta = cluster["metadata"]
    claims = [*owners(obj, "Cluster"), *owners(obj, POOL)]
    return cluster_of(obj) == meta["name"] and all(owner["uid"] == meta.get("uid") for owner in claims)
