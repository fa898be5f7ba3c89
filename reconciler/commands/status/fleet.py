"""Reads what `status` shows, with one list for each kind."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from api import keys
from api.objects import Object, Ref, dig
from reconciler.core import references
from reconciler.core.desired.blueprint import class_of
from reconciler.core.desired.variables import TOPOLOGY
from reconciler.core.identity import cluster_of
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, LIST_FIELDS, POOL
from reconciler.core.rollout.overview import Rollouts
from reconciler.core.rollout.stored_defaults import schemas_of
from reconciler.kube.client import Client
from reconciler.kube.discovery import discover
from reconciler.kube.errors import Forbidden, NotFound
from reconciler.kube.resource import Resource
from reconciler.sources.caches import CLASSES
from reconciler.sources.fence import load_handover
from reconciler.sources.managers import list_managers
from reconciler.sources.rollouts import load_rollouts


@dataclass
class Fleet:
    clusters: Sequence[Object]
    rollouts: Rollouts
    knows_controllers: bool = False
    # The rest is read only for the inventory.
    schemas: dict[Ref, dict[str, Object]] = field(default_factory=dict)  # Of each class's variables.
    planes: dict[Ref, Object] = field(default_factory=dict)
    workers: dict[tuple[str, str | None], list[Object]] = field(default_factory=lambda: defaultdict(list))
    unread: dict[str, str] = field(default_factory=dict)  # By kind, why.

    @property
    def notes(self) -> list[str]:
        return [*self.rollouts.notes, *(f"cannot read {kind}: {why}" for kind, why in sorted(self.unread.items()))]


def control_plane_of(cluster: Object) -> Ref | None:
    return references.target(cluster, references.CLUSTER_PATHS[CONTROL_PLANE])


def worker_kinds(cluster: Object) -> set[str]:
    """Returns the kinds of worker to look for. Pools are optional in Cluster API, and so is the right to read them."""
    return {DEPLOYMENT, POOL} if dig(cluster, *TOPOLOGY, "workers", LIST_FIELDS[POOL]) else {DEPLOYMENT}


class FleetReader:
    def __init__(self, client: Client, namespace: str | None, *, in_detail: bool) -> None:
        self._client, self._namespace, self._in_detail = client, namespace, in_detail
        self._resources = {
            (keys.GROUP, kind): Resource(keys.API_VERSION, kind, f"{kind.lower()}s") for kind in (DEPLOYMENT, POOL)
        } | {(keys.GROUP, CLASSES.kind): CLASSES}

    async def read(self, clusters: Sequence[Object]) -> Fleet:
        if not clusters:
            return Fleet(clusters, Rollouts())
        # A Cluster's class, and so its policy, may be in another namespace.
        class_namespaces = {cls.namespace for cls in map(class_of, clusters) if cls}
        class_namespace = min(class_namespaces) if len(class_namespaces) == 1 else None
        managers = await list_managers(self._client)
        handover = await load_handover(self._client, managers or (), clusters)
        rollouts = (await load_rollouts(self._client, class_namespace)).under(handover)
        fleet = Fleet(clusters, rollouts, knows_controllers=managers is not None or handover.upstream_active)
        if self._in_detail:
            await self._read_details(fleet, class_namespace)
        return fleet

    async def _read_details(self, fleet: Fleet, class_namespace: str | None) -> None:
        planes = {ref[:2] for ref in map(control_plane_of, fleet.clusters) if ref}
        workers = {(keys.GROUP, kind) for cluster in fleet.clusters for kind in worker_kinds(cluster)}
        classes, *lists = await asyncio.gather(
            self._list(fleet, keys.GROUP, CLASSES.kind, class_namespace),
            *(self._list(fleet, *key, self._namespace) for key in (*planes, *workers)),
        )
        fleet.schemas = {Ref.of(each): schemas_of(each) for each in classes}
        for obj in (each for listed in lists for each in listed):
            if Ref.of(obj)[:2] in planes:
                fleet.planes[Ref.of(obj)] = obj
            else:
                fleet.workers[obj["metadata"]["namespace"], cluster_of(obj)].append(obj)

    async def _list(self, fleet: Fleet, group: str, kind: str, namespace: str | None) -> list[Object]:
        try:
            if (group, kind) not in self._resources:
                self._resources[group, kind] = await discover(self._client, group, kind)
            return await self._client.list(self._resources[group, kind], namespace)
        except (Forbidden, NotFound) as error:
            fleet.unread[kind] = str(error)
            return []
