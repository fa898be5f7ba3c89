"""What leaves the files, which a sync that prunes would delete."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from api import keys
from api.errors import Transient, UserError
from api.objects import Object, Ref, annotations_of, dig, is_deleting, labels_of
from reconciler.commands.plan import inputs
from reconciler.commands.plan.report import Action, ClusterReport, Effect
from reconciler.core import references
from reconciler.core.desired.blueprint import class_of
from reconciler.core.identity import whose
from reconciler.core.roles import CLUSTER, CONTROL_PLANE, LIST_FIELDS
from reconciler.core.simulate.inventory import Inventory
from reconciler.core.simulate.machines import Machines
from reconciler.sources import caches
from reconciler.sources.files import Document
from reconciler.sources.files.relevance import is_input
from reconciler.sources.snapshot import Snapshot

_NAMESPACE = ("", "Namespace")
# What keeps one tool from pruning an object. Which tool applies the files is not known, so it is only mentioned.
_KEPT_BY = {
    "kustomize.toolkit.fluxcd.io/prune": ("disabled", "Flux"),
    "argocd.argoproj.io/sync-options": ("Prune=false", "Argo CD"),
    "helm.sh/resource-policy": ("keep", "Helm"),
}


def removed(before: Sequence[Document], after: Mapping[Ref, Document]) -> dict[Ref, Object]:
    """Returns the Namespaces, the inputs and Cluster API's other objects that only the earlier files have."""
    found = {Ref.of(each.object): each.object for each in before}
    return {
        ref: obj
        for ref, obj in found.items()
        if ref not in after and (is_input(obj) or ref.group.endswith(keys.GROUP) or ref[:2] == _NAMESPACE)
    }


async def still_stored(snapshot: Snapshot, gone: Mapping[Ref, Object], *, everywhere: bool) -> list[Ref]:
    """Returns what pruning would delete, with the Clusters of a Namespace. What cannot be read is taken to exist."""
    clusters = [Ref.of(each) for each in snapshot.all(caches.CLUSTER) if not is_deleting(each)]
    namespaces = {ref.name for ref in gone if ref[:2] == _NAMESPACE}
    found = [ref for ref in clusters if ref in gone or ref.namespace in namespaces]
    for ref, obj in gone.items():
        if ref[:2] == inputs.CLASS_KIND or ref.kind.endswith("Template"):
            kind: caches.Kind = caches.CLUSTER_CLASS if ref[:2] == inputs.CLASS_KIND else (obj["apiVersion"], ref.kind)
            await snapshot.load([kind], [None if everywhere else ref.namespace])
            with suppress(UserError):
                if not snapshot.get(*kind, ref.namespace, ref.name):
                    continue
        found += [] if ref[:2] == inputs.CLUSTER_KIND else [ref]
    return found


async def deletion(snapshot: Snapshot, ref: Ref, *, is_in_files: bool, everywhere: bool) -> ClusterReport:
    """Reports the deletion of a live Cluster. It goes with its Namespace, unless it was in the files itself."""
    cluster = snapshot.get(*caches.CLUSTER, ref.namespace, ref.name)
    assert cluster
    what = "it" if is_in_files else "its Namespace"
    causes, count = [f"{what} is no longer in the files, so pruning deletes it with all its objects"], 0
    try:
        count = await _machines(snapshot, cluster, None if everywhere else ref.namespace)
    except UserError as error:
        if isinstance(error, Transient):
            raise
        causes.append(f"its machines are not counted: {error}")
    marks = {**labels_of(cluster), **annotations_of(snapshot.whole.get(ref, cluster))} if is_in_files else {}
    causes += [f"{tool} keeps it, for its {key}" for key, (on, tool) in _KEPT_BY.items() if on in marks.get(key, "")]
    effect = Effect(CLUSTER, "Cluster", Action.DELETES, cause="; ".join(causes))
    return ClusterReport(ref, (effect,), machines=Machines(deleted=count), labels=labels_of(cluster))


async def _machines(snapshot: Snapshot, cluster: Object, namespace: str | None) -> int:
    if not class_of(cluster):
        raise UserError("it has no topology")
    ref, owners = Ref.of(cluster), []
    await snapshot.load(caches.CHILD_KINDS, [namespace])
    if plane := references.target(cluster, references.CLUSTER_PATHS[CONTROL_PLANE]):
        kind = snapshot.crd_index.latest(plane.group, plane.kind), plane.kind
        await snapshot.load([kind], [namespace])
        owners += [(CONTROL_PLANE, obj) for obj in [snapshot.get(*kind, ref.namespace, plane.name)] if obj]
    for worker_kind, field in LIST_FIELDS.items():
        if snapshot.crd_index.find(keys.GROUP, worker_kind) or dig(cluster, "spec", "topology", "workers", field):
            for obj in snapshot.of_cluster(keys.API_VERSION, worker_kind, ref.namespace, ref.name):
                owners += [(identity.worker, obj)] if (identity := whose(obj)) and identity.worker else []
    inventory = Inventory(snapshot, ref)
    return sum(group.count for owner in owners for group in inventory.groups(*owner))
