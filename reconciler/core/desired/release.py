"""Says whether a rollout has released the edits to a Cluster, so that they may replace machines.

A release is a set of digests, one for each part of the Cluster. The rollout writes it to an annotation. While the
Cluster has any other content, the planner holds whatever would replace or delete machines.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from datetime import datetime

from api import keys, rollout
from api.objects import Json, Object, annotations_of, dig, labels_of, without
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.normalise import VERSION
from reconciler.core.desired.variables import TOPOLOGY
from reconciler.core.roles import CONTROL_PLANE, LIST_FIELDS, Role

# A release that has one of these beside its digests matches no Cluster, and so holds it.
UNVERIFIED = "unverified"  # It is not known what the Cluster runs.
STOPPED = "stopped"  # It gave up its slot part of the way through a change.

_SCOPES = ("controlPlane", "machineDeployment", "machinePool")
_SIZES = (keys.AUTOSCALER_MIN, keys.AUTOSCALER_MAX)
# Controllers write these to the Cluster, some of them in the course of an upgrade.
_BOOKKEEPING = (keys.LAST_APPLIED, keys.CONVERSION_DATA, keys.UPGRADE_STEP, keys.PENDING_HOOKS, keys.PAUSED)


def digest(*values: Json) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:10]


def parts_of(cluster: Object, blueprint: Blueprint) -> Mapping[str, str]:
    """Names, by its digest, each part of a defaulted Cluster whose change could replace machines."""
    return {digest(name, value): name for name, value in _parts(cluster, blueprint)}


def _parts(cluster: Object, blueprint: Blueprint) -> Iterator[tuple[str, Json]]:
    """Leaves out replicas and labels, unless a patch may read them. So scaling neither waits nor ends an approval."""
    topology = dig(cluster, *TOPOLOGY)
    variables = {each["name"]: each.get("value") for each in topology.get("variables") or ()}
    variables.pop(keys.CONTROLLER, None)  # A switch of controllers is no edit.
    members = {CONTROL_PLANE: topology.get("controlPlane") or {}}
    for kind, field in LIST_FIELDS.items():
        members |= {Role(kind, each["name"]): each for each in dig(topology, "workers", field) or ()}
    yield "version", topology.get("version")
    yield "classRef", topology.get("classRef")
    yield "clusterNetwork", dig(cluster, "spec", "clusterNetwork")
    yield "the list of variables", sorted(variables)
    yield "the list of workers", [*map(str, members)]  # Their order says which of them an annotation holds back.
    yield from ((f"variable {name}", value) for name, value in variables.items())
    reads_replicas, reads_metadata = (
        blueprint.may_read(*(("builtin", scope, field) for scope in _SCOPES)) for field in ("replicas", "metadata")
    )
    for role, entry in members.items():
        annotations = without(dig(entry, "metadata", "annotations") or {}, _SIZES)
        metadata = entry.get("metadata") if reads_metadata else annotations
        yield str(role), [without(entry, ("metadata", *(() if reads_replicas else ("replicas",)))), metadata]
    if blueprint.may_read(("builtin", "cluster", "metadata")):
        annotations = without(annotations_of(cluster), _BOOKKEEPING)
        own = {key: value for key, value in annotations.items() if not key.startswith(keys.OWN_PREFIX)}
        yield "metadata", [without(labels_of(cluster), (keys.CLUSTER_NAME, keys.OWNED)), own]


def released(cluster: Object) -> frozenset[str]:
    """Returns the Cluster's release. It is part of the pin, and means nothing without one."""
    annotations = annotations_of(cluster)
    text = annotations.get(rollout.RELEASED, "") if annotations.get(rollout.PIN) else ""
    return frozenset(filter(None, text.split(",")))


def released_until(cluster: Object) -> float:
    """Returns the Unix time at which the release ends. One that cannot be read has ended."""
    annotations = annotations_of(cluster)
    if not annotations.get(rollout.PIN) or rollout.UNTIL not in annotations:
        return math.inf
    try:
        return datetime.strptime(annotations[rollout.UNTIL], "%Y-%m-%dT%H:%M:%S%z").timestamp()
    except ValueError:
        return 0


def is_withheld(cluster: Object, blueprint: Blueprint, *, paced: bool) -> bool:
    """Returns whether a defaulted Cluster has content that is not released. If `paced`, it needs a release."""
    found = released(cluster)
    return (paced or bool(found)) and found != parts_of(cluster, blueprint).keys()


def withholds_version(cluster: Object) -> bool:
    found = released(cluster)
    return bool(found) and digest("version", dig(cluster, *VERSION)) not in found
