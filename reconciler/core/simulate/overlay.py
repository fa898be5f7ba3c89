"""A reader in which steps have been taken, on top of one that stays as it is."""

from collections.abc import Collection, Iterable

from api import keys
from api.objects import Object, Ref, dig, drop, group_of, is_deleting, put
from reconciler.core.crd_index import CrdIndex
from reconciler.core.identity import applied_entry
from reconciler.core.plan import ownership
from reconciler.core.plan.repair import repaired
from reconciler.core.plan.steps import Create, Delete, PatchCluster, Repair, Step, Update
from reconciler.core.reader import ObjectSet, Reader
from reconciler.core.roles import CLUSTER, CONTROL_PLANE, POOL, Role

_APPLIED_METADATA = ("labels", "annotations", "ownerReferences")


class Overlay:
    """A `Reader` that simulates the API server and the providers, as far as the planner can tell."""

    def __init__(self, base: Reader) -> None:
        self._base, self._written = base, ObjectSet()
        self._hidden: set[Ref] = set()
        self._rolled = False

    @property
    def crd_index(self) -> CrdIndex:
        return self._base.crd_index

    def get(self, api_version: str, kind: str, namespace: str, name: str) -> Object | None:
        reader = self._written if Ref(group_of(api_version), kind, namespace, name) in self._hidden else self._base
        return reader.get(api_version, kind, namespace, name)

    def of_cluster(self, api_version: str, kind: str, namespace: str, cluster: str) -> Collection[Object]:
        if self._rolled and (api_version, kind) == (keys.API_VERSION, "Machine"):
            return ()  # The planner reads Machines only to find one at an old version.
        found = self._base.of_cluster(api_version, kind, namespace, cluster)
        if not self._hidden:
            return found
        kept = (obj for obj in found if Ref.of(obj) not in self._hidden)
        return [*kept, *self._written.of_cluster(api_version, kind, namespace, cluster)]

    def pools(self, namespace: str, cluster: str) -> Collection[Object]:
        kept = (pool for pool in self._base.pools(namespace, cluster) if Ref.of(pool) not in self._hidden)
        return [*kept, *self._written.pools(namespace, cluster)]

    def add(self, obj: Object) -> None:
        self._hidden.add(Ref.of(obj))
        self._written.add(obj)

    def remove(self, ref: Ref) -> None:
        self._hidden.add(ref)
        self._written.remove(ref)

    def written(self, ref: Ref) -> Object:
        return self._written.objects[ref]

    def has_changed(self, ref: Ref) -> bool:
        return ref in self._hidden

    def take(self, step: Step, cluster: Object) -> Object:
        """Applies the step, and returns the Cluster after it."""
        match step:
            case Create() | Update():
                self.add(applied(step.object, step.current if isinstance(step, Update) else {}))
            case Delete():
                self.remove(Ref.of(step.object))
            case PatchCluster():
                return step.object
            case Repair():
                fixed = put(step.object, ("metadata", "managedFields"), repaired(step.object, now=""))
                if step.role == CLUSTER:
                    return fixed
                self.add(fixed)
        return cluster

    def finish_rollouts(self, objects: Iterable[tuple[Role, Object]]) -> None:
        """Simulates the providers, by finishing every rollout and deletion that is under way."""
        self._rolled = True
        for role, obj in objects:
            if role.is_worker and is_deleting(obj):
                self.remove(Ref.of(obj))
            elif role == CONTROL_PLANE:
                self.add(put(drop(obj, ("status", "versions")), ("status", "version"), dig(obj, "spec", "version")))
            elif role.is_worker and role.kind == POOL:
                self.add(drop(obj, ("status", "nodeRefs")))


def applied(request: Object, stored: Object) -> Object:
    """Returns what a server-side apply leaves, if no default or webhook adds to it."""
    metadata = {key: request["metadata"][key] for key in _APPLIED_METADATA if request["metadata"].get(key)}
    body = {"metadata": metadata} | ({"spec": request["spec"]} if "spec" in request else {})
    previous = applied_entry(stored) if stored else None
    entry = {
        "manager": keys.FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": request["apiVersion"],
        "fieldsV1": _fields(body),
    }
    others = [each for each in dig(stored, "metadata", "managedFields") or () if each is not previous]
    theirs = [each["fieldsV1"] for each in ownership.other_entries(stored, previous)]
    merged: Object = ownership.merged(stored, request, dig(previous, "fieldsV1") or {}, theirs)
    return put(drop(merged, ("metadata", "resourceVersion")), ("metadata", "managedFields"), [*others, entry])


def _fields(value: Object) -> Object:
    return {
        "f:" + key: _fields(each) if isinstance(each, dict) else {} for key, each in value.items() if each is not None
    }
