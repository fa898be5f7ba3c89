"""Brings a Cluster that a person wrote or exported into the form in which the controller would first see it."""

import functools

from api.objects import Object, dig, drop, put
from reconciler.core import references
from reconciler.core.desired.variables import TOPOLOGY

VERSION = (*TOPOLOGY, "version")
_SET_BY_SERVER = ("resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "managedFields")


def with_version_prefix(cluster: Object) -> Object:
    """Adds the `v` to a version that lacks it, as admission does."""
    version = dig(cluster, *VERSION)
    return put(cluster, VERSION, f"v{version}") if isinstance(version, str) and version[:1] != "v" else cluster


def as_new(cluster: Object) -> Object:
    """Removes what a server added to an exported Cluster, including references to objects that files do not hold."""
    paths = ("status",), *(("metadata", key) for key in _SET_BY_SERVER), *references.CLUSTER_PATHS.values()
    return functools.reduce(drop, paths, cluster)
