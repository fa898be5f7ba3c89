"""What the core may read. Files, a snapshot of a cluster and the watch caches each provide it."""

from collections.abc import Collection, Iterable, Iterator
from typing import Protocol

from api import keys
from api.errors import InvalidObject, Unavailable
from api.objects import FieldPath, Object, Ref, dig, group_of
from reconciler.core.crd_index import CrdIndex
from reconciler.core.identity import cluster_of


class Unreadable(Unavailable):
    """Objects of a kind cannot be read at present, so their absence proves nothing."""


class Missing(InvalidObject):
    """A reference leads nowhere."""

    def __init__(self, referrer: Ref, path: FieldPath, api_version: str, target: Ref, advice: str = "") -> None:
        super().__init__(referrer, path, f"{target} not found{advice}")
        self.api_version, self.target = api_version, target


class Reader(Protocol):
    """Gives the core its inputs. Each method may raise Unreadable."""

    @property
    def crd_index(self) -> CrdIndex: ...

    def get(self, api_version: str, kind: str, namespace: str, name: str) -> Object | None: ...

    def of_cluster(self, api_version: str, kind: str, namespace: str, cluster: str) -> Collection[Object]:
        """Returns the objects of one kind that `identity.whose` gives to a Cluster."""

    def pools(self, namespace: str, cluster: str) -> Collection[Object]:
        """Returns every MachinePool that names the Cluster, also those outside its topology."""


def pool_key(obj: Object) -> Iterator[tuple[str, str]]:
    """Yields the namespace and the Cluster's name if `obj` is a MachinePool."""
    if (obj["apiVersion"], obj["kind"]) == (keys.API_VERSION, "MachinePool"):
        yield obj["metadata"].get("namespace", ""), str(dig(obj, "spec", "clusterName"))


class ObjectSet:
    """A reader of objects held in memory. It has no conversion, so an object answers at any version of its group."""

    def __init__(self, objects: Iterable[Object] = (), crd_index: CrdIndex | None = None) -> None:
        self.crd_index = crd_index or CrdIndex()
        self.objects: dict[Ref, Object] = {}
        self._members: dict[tuple[str, str, str, str | None], dict[str, Object]] = {}
        self._pools: dict[tuple[str, str], dict[str, Object]] = {}
        for obj in objects:
            self.add(obj)

    def add(self, obj: Object) -> None:
        ref = Ref.of(obj)
        self.remove(ref)
        self.objects[ref] = obj
        self._members.setdefault((*ref[:3], cluster_of(obj)), {})[ref.name] = obj
        for key in pool_key(obj):
            self._pools.setdefault(key, {})[ref.name] = obj

    def remove(self, ref: Ref) -> None:
        if obj := self.objects.pop(ref, None):
            del self._members[*ref[:3], cluster_of(obj)][ref.name]
            for key in pool_key(obj):
                del self._pools[key][ref.name]

    def get(self, api_version: str, kind: str, namespace: str, name: str) -> Object | None:
        return self.objects.get(Ref(group_of(api_version), kind, namespace, name))

    def of_cluster(self, api_version: str, kind: str, namespace: str, cluster: str) -> Collection[Object]:
        return list(self._members.get((group_of(api_version), kind, namespace, cluster), {}).values())

    def pools(self, namespace: str, cluster: str) -> Collection[Object]:
        return list(self._pools.get((namespace, cluster), {}).values())
