"""What the webhooks read. They answer for every Cluster, also those that a sharded process does not cache."""

import asyncio
import math
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from api import keys
from api.base import parse
from api.clusterclass import ClusterClass
from api.errors import UserError
from api.objects import Object, Ref, dig, group_of
from reconciler.controllers.blueprints import Blueprints
from reconciler.controllers.rollouts.store import Store
from reconciler.core import references
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.desired.definitions import Definition, compile_definitions
from reconciler.core.plan.conditions import find
from reconciler.core.reader import ObjectSet, Reader, Unreadable
from reconciler.core.roles import CONTROL_PLANE
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.validation.cluster_updates import Running
from reconciler.sources.answers import Servers
from reconciler.sources.caches import CHILD_KINDS, CLUSTER, CLUSTER_CLASS, Kind
from reconciler.sources.rollouts import load_rollouts
from reconciler.sources.settings import Settings

_CLASS_WAIT_SECONDS = 2
_POLL_SECONDS = 0.05
_SAME_REQUEST_SECONDS = 1
_MOST_DEFAULTED = 1024


@dataclass(frozen=True)
class Basis:
    """The class that a Cluster is validated against: its pinned revision, if it has one."""

    live_class: Object
    cls: ClusterClass
    definitions: Mapping[str, Definition] | None  # None until the class has been reconciled.
    ignored_variables: frozenset[str] = frozenset()


class Lookups:
    def __init__(self, servers: Servers, blueprints: Blueprints, store: Store, settings: Settings) -> None:
        self.servers, self.gates, self.prepared = servers, settings.gates, asyncio.Event()
        self._client, self._caches, self._settings = servers.client, servers.caches, settings
        self._blueprints, self._store = blueprints, store
        self._defaulted: dict[tuple[Ref, Ref | None], float] = {}  # When each Cluster's class was read for it.

    async def read_class(self, ref: Ref) -> Object | None:
        """Reads the class from the server: one `kubectl apply` may edit it and then a Cluster, faster than a watch."""
        await self.prepared.wait()
        if self._watches(ref.namespace):
            return await self._caches.informer(*CLUSTER_CLASS, ref.namespace).refresh(ref.namespace, ref.name)
        return await self._caches.read(*CLUSTER_CLASS, ref.namespace, ref.name)

    async def basis_to_default(self, cluster: Object) -> Basis | None:
        """Returns the Cluster's class as the server has it now, and notes that for the validation that comes next."""
        basis = await self._basis(cluster)
        if len(self._defaulted) > _MOST_DEFAULTED:
            self._defaulted.clear()
        self._defaulted[Ref.of(cluster), class_of(cluster)] = time.monotonic()
        return basis

    async def basis_to_validate(self, cluster: Object) -> Basis | None:
        """Returns the Cluster's class, from the cache if this process has just read it to default the Cluster."""
        ref = class_of(cluster)
        assert ref
        defaulted_at = self._defaulted.pop((Ref.of(cluster), ref), -math.inf)
        is_fresh = time.monotonic() - defaulted_at < _SAME_REQUEST_SECONDS and self._watches(ref.namespace)
        cached = self._caches.get(*CLUSTER_CLASS, ref.namespace, ref.name) if is_fresh else None
        return (cached and await self._ready_basis(cluster, cached)) or await self._basis(cluster)

    async def _basis(self, cluster: Object) -> Basis | None:
        """Returns the class to validate against, or None if it does not exist. Waits briefly for one just written."""
        ref, deadline = class_of(cluster), time.monotonic() + _CLASS_WAIT_SECONDS
        assert ref
        pause = _POLL_SECONDS
        while obj := await self.read_class(ref):
            basis = await self._ready_basis(cluster, obj)
            if basis or time.monotonic() + pause > deadline:
                return basis or Basis(obj, parse(ClusterClass, obj), None)
            await asyncio.sleep(pause)
            pause *= 1.5
        return None

    async def users(self, cls: Ref, *, afresh: bool = False) -> list[Object]:
        """Returns the Clusters in any namespace that name the class."""
        await self.prepared.wait()
        if not (afresh or self._settings.namespaces or self._settings.selector):
            return self._caches.informer(*CLUSTER, "").by_index("class", cls)
        pages = self._client.pages(self._caches.resource(*CLUSTER))
        return [cluster async for page in pages for cluster in page.items if class_of(cluster) == cls]

    async def running(self, cluster: Object) -> Running:
        """Reads what runs from the server: versions change seldom, and a stale answer lets upgrades overlap."""
        meta, plane = cluster["metadata"], None
        if ref := references.target(cluster, references.CLUSTER_PATHS[CONTROL_PLANE]):
            api_version = self._caches.crd_index.latest(ref.group, ref.kind)
            plane = await self._caches.read(api_version, ref.kind, ref.namespace, ref.name)
        selector = f"{keys.CLUSTER_NAME}={meta['name']},{keys.OWNED}"
        deployments, machines, pools = [
            await self._list((keys.API_VERSION, kind), meta["namespace"], selector)
            for kind in ("MachineDeployment", "Machine", "MachinePool")
        ]
        return Running(plane, deployments, machines, pools)

    async def reader(self, namespace: str, provider_kinds: Collection[Kind]) -> Reader:
        """Returns a reader of the objects of the Clusters in one namespace."""
        kinds = [*CHILD_KINDS, *provider_kinds]
        if self._watches(namespace):
            await self._caches.load(kinds, namespace)
            return self._caches
        return ObjectSet([obj for kind in kinds for obj in await self._list(kind, namespace)], self._caches.crd_index)

    async def revisions(self, namespace: str) -> RevisionIndex:
        if self._watches(namespace):
            return await self._store.load(namespace, for_pin=True)
        return (await load_rollouts(self._client, namespace)).index(namespace)

    async def blueprint(self, cluster: Object, namespace: str) -> Blueprint | None:
        """Returns what this process reconciles the Cluster from. `namespace` is that of its class."""
        if not self._watches(namespace):
            raise Unreadable(f"namespace {namespace} is not watched")
        return await self._blueprints.of(cluster)

    async def _list(self, kind: Kind, namespace: str, selector: str = "") -> list[Object]:
        """Lists a kind. A kind with no CRD has no objects."""
        if not self._caches.crd_index.find(group_of(kind[0]), kind[1]):
            return []
        return await self._client.list(self._caches.resource(*kind), namespace, selector=selector)

    def _watches(self, namespace: str) -> bool:
        """Returns whether we watch it. A blueprint elsewhere would start watches and take another shard's classes."""
        return not self._settings.namespaces or namespace in self._settings.namespaces

    async def _ready_basis(self, cluster: Object, obj: Object) -> Basis | None:
        namespace = obj["metadata"]["namespace"]
        # It fails if another shard runs the class's policy, or the class lacks a template but has its variables.
        with suppress(UserError):
            return _compiled(obj, await self.blueprint(cluster, namespace))
        current = (await load_rollouts(self._client, namespace)).index(namespace).current(cluster, obj)
        if current is None:
            return _reported(obj)
        if isinstance(current.blueprint, UserError):
            return Basis(obj, parse(ClusterClass, obj), None)  # A held Cluster never uses the newest variables.
        return _compiled(obj, current.blueprint)


def _compiled(obj: Object, blueprint: Blueprint | None) -> Basis | None:
    return Basis(obj, blueprint.cls, blueprint.definitions, blueprint.ignored_variables) if blueprint else None


def _reported(obj: Object) -> Basis | None:
    """Returns the variables in the class's status, if that is up to date."""
    ready = find(obj, "VariablesReady")
    if dig(obj, "status", "observedGeneration") != obj["metadata"]["generation"] or dig(ready, "status") != "True":
        return None
    return Basis(obj, parse(ClusterClass, obj), compile_definitions(obj["status"].get("variables") or []))
