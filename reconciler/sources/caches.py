"""Watch caches of every kind that a topology touches, each started when it is first needed."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import TypeAlias

from api import keys
from api.errors import UserError
from api.objects import Object, Ref
from reconciler.core.crd_index import CrdIndex, UnknownKind
from reconciler.core.desired.blueprint import class_of
from reconciler.core.identity import cluster_of
from reconciler.core.reader import Missing, Unreadable, pool_key
from reconciler.kube.cache import Indexer
from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden, NotFound
from reconciler.kube.informer import Informer
from reconciler.kube.relists import Relists
from reconciler.kube.resource import Resource
from reconciler.kube.tasks import Spawn
from reconciler.sources import rules, trim
from reconciler.sources.settings import Settings

Kind: TypeAlias = tuple[str, str]  # apiVersion and kind.
Listener: TypeAlias = Callable[[Object | None, Object | None], None]

CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False)
CLUSTERS = Resource(keys.API_VERSION, "Cluster", "clusters")
CLASSES = Resource(keys.API_VERSION, "ClusterClass", "clusterclasses")
CLUSTER: Kind = (keys.API_VERSION, "Cluster")
CLUSTER_CLASS: Kind = (keys.API_VERSION, "ClusterClass")
POOL: Kind = (keys.API_VERSION, "MachinePool")
CHILD_KINDS: tuple[Kind, ...] = tuple(
    (keys.API_VERSION, kind)
    for kind in ("MachineDeployment", "MachinePool", "MachineHealthCheck", "MachineSet", "Machine")
)
CRD_PAGE_SIZE = 25  # A CRD can be a megabyte.


def _by_cluster(obj: Object) -> Iterator[tuple[str, str]]:
    if cluster := cluster_of(obj):
        yield obj["metadata"]["namespace"], cluster


def _by_class(cluster: Object) -> Iterator[object]:
    return filter(None, [class_of(cluster)])


async def _first_list(informer: Informer) -> None:
    with suppress(UserError):  # The informer keeps its error, for whoever reads from it.
        await informer.wait_synced()


class Caches:
    """Implements the core's `Reader`. Provider kinds are not filtered by label, so it can tell if a name is free."""

    def __init__(self, client: Client, settings: Settings, spawn: Spawn) -> None:
        self.crd_index = CrdIndex()
        self.crds = Informer(client, CRDS, trim=trim.trim_crd, page_size=CRD_PAGE_SIZE)
        self.crds.subscribe(self._on_crd)
        self.relists = Relists(self.crds)
        self._client, self._settings, self._spawn = client, settings, spawn
        self._informers: dict[tuple[str, str, str | None], Informer] = {}
        self._tasks: dict[Informer, asyncio.Task[None]] = {}
        self._listeners: list[Listener] = []
        self._crd_listeners: list[Callable[[], None]] = []
        self._index_is_due = False
        self._rules = Informer(client, rules.RULES)
        self._rules.subscribe(self._on_crd)

    def subscribe(self, listener: Listener) -> None:
        """Calls `listener(old, new)` on every change to an object of any kind."""
        self._listeners.append(listener)

    def on_crd_change(self, listener: Callable[[], None]) -> None:
        """Calls `listener()` when `crd_index` has changed, by a CRD or a ReplacementRule."""
        self._crd_listeners.append(listener)

    async def start(self) -> None:
        """Starts the caches. Raises if CRDs cannot be listed; any other unreadable kind fails only what needs it."""
        if self.crds not in self._tasks:
            self._tasks[self.crds] = self._spawn(self.crds.run())
        await self.crds.wait_synced()
        self._index_crds()
        if self._rules in self._tasks:
            await _first_list(self._rules)
            self._index_crds()
        await self.load_everywhere([CLUSTER, CLUSTER_CLASS, *CHILD_KINDS])

    async def load(self, kinds: Iterable[Kind], namespace: str) -> None:
        """Waits until each kind has been listed, or has failed to be."""
        if pending := [each for each in self.watch(kinds, namespace) if not each.synced]:
            await asyncio.gather(*map(_first_list, pending))

    def watch(self, kinds: Iterable[Kind], namespace: str) -> list[Informer]:
        """Watches the kinds that are not watched yet, and skips any that no CRD serves."""
        informers = []
        for kind in kinds:
            key = (*kind, self._scope(namespace))
            if key not in self._informers:
                try:
                    self._informers[key] = self._start(self.resource(*kind), key[2])
                except Unreadable:
                    continue
            informers.append(self._informers[key])
        return informers

    async def load_everywhere(self, kinds: Collection[Kind]) -> None:
        await asyncio.gather(*(self.load(kinds, namespace) for namespace in self._settings.namespaces or [""]))

    def informers(self, kind: Kind | None = None) -> list[Informer]:
        return [informer for key, informer in self._informers.items() if kind in (None, key[:2])]

    def all(self, kind: Kind) -> list[Object]:
        return [obj for informer in self.informers(kind) for obj in informer.all()]

    def informer(self, api_version: str, kind: str, namespace: str) -> Informer:
        """Returns the kind's informer. Raises Unreadable unless its objects can be trusted."""
        informer = self._informers.get((api_version, kind, self._scope(namespace)))
        if informer is None:
            self.resource(api_version, kind)
            raise Unreadable(f"{kind} is not being watched yet")
        if (
            not informer.synced
            or isinstance(informer.error, Forbidden | NotFound)
            or self.relists.left_behind(informer)
        ):
            cause = informer.error if isinstance(informer.error, UserError) else "its list has not finished"
            raise Unreadable(f"cannot read {kind}: {cause}")
        return informer

    def resource(self, api_version: str, kind: str) -> Resource:
        try:
            return Resource(api_version, kind, self.crd_index.plural(api_version, kind))
        except UnknownKind as error:
            raise Unreadable(str(error)) from None

    def find_informer(self, obj: Object) -> Informer | None:
        return self._informers.get((obj["apiVersion"], obj["kind"], self._scope(obj["metadata"]["namespace"])))

    def get(self, api_version: str, kind: str, namespace: str, name: str) -> Object | None:
        return self.informer(api_version, kind, namespace).get(namespace, name)

    def of_cluster(self, api_version: str, kind: str, namespace: str, cluster: str) -> Collection[Object]:
        return self.informer(api_version, kind, namespace).by_index("cluster", (namespace, cluster))

    def pools(self, namespace: str, cluster: str) -> Collection[Object]:
        return self.informer(*POOL, namespace).by_index("pools", (namespace, cluster))

    async def read(self, api_version: str, kind: str, namespace: str, name: str) -> Object | None:
        """Reads one object from the server, past the caches and their selectors."""
        try:
            return await self._client.get(self.resource(api_version, kind), namespace, name)
        except NotFound:
            return None

    async def relist(self, *kinds: Kind) -> None:
        """Lists these kinds again. One that fails keeps its error, for whoever reads from it."""
        informers = (informer for kind in kinds for informer in self.informers(kind))
        await asyncio.gather(*(informer.relist() for informer in informers), return_exceptions=True)

    async def look_for(self, error: UserError | None, sought: set[Ref]) -> bool:
        """Asks the server for a missing object, which its watch may not have delivered yet. True means try again."""
        if not isinstance(error, Missing) or (target := error.target) in sought:
            return False
        sought.add(target)
        if not await self.informer(error.api_version, target.kind, target.namespace).refresh(*target[2:]):
            # Or the referrer has moved on to another template, and we have only heard of the old one's deletion.
            for informer in self.informers():
                if informer.resource.kind == error.ref.kind != "Cluster" and informer.get(*error.ref[2:]):
                    await informer.refresh(*error.ref[2:])
        return True

    def cluster(self, namespace: str, name: str) -> Object | None:
        """Returns the cached Cluster, or None if it is missing or another process manages it."""
        informer = self._informers.get((*CLUSTER, self._scope(namespace)))
        return informer.get(namespace, name) if informer else None

    def clusters_of(self, cls: object) -> list[Object]:
        """Returns the Clusters that name the class with this Ref."""
        return [cluster for informer in self.informers(CLUSTER) for cluster in informer.by_index("class", cls)]

    def _scope(self, namespace: str) -> str | None:
        return namespace if self._settings.namespaces else None

    def _start(self, resource: Resource, namespace: str | None) -> Informer:
        kind = resource[:2]
        indexes: dict[str, Indexer] = {"class": _by_class} if kind == CLUSTER else {"cluster": _by_cluster}
        indexes |= {"pools": pool_key} if kind == POOL else {}
        selector = {CLUSTER: self._settings.selector, (keys.API_VERSION, "Machine"): keys.OWNED}.get(kind, "")
        informer = Informer(
            self._client, resource, namespace=namespace, selector=selector, trim=trim.trimmer(*kind), indexes=indexes
        )
        informer.subscribe(self._announce)
        self.relists.add(informer)
        self._tasks[informer] = self._spawn(informer.run())
        return informer

    def _announce(self, old: Object | None, new: Object | None) -> None:
        for listener in self._listeners:
            listener(old, new)

    def _on_crd(self, old: Object | None, new: Object | None) -> None:
        if old != new and not self._index_is_due:
            self._index_is_due = True  # CRDs come in batches.
            asyncio.get_running_loop().call_soon(self._index_crds)

    def _index_crds(self) -> None:
        self._index_is_due, self.crd_index = False, CrdIndex(self.crds.all())
        self._watch_rules()
        for key, informer in list(self._informers.items()):
            try:
                self.resource(*key[:2])
            except Unreadable:
                self._tasks.pop(informer).cancel()
                self.relists.remove(informer)
                del self._informers[key]
        for namespace in self._settings.namespaces or [""]:
            self.watch([CLUSTER, CLUSTER_CLASS, *CHILD_KINDS], namespace)
        for listener in self._crd_listeners:
            listener()

    def _watch_rules(self) -> None:
        if not rules.are_installed(self.crd_index):
            if task := self._tasks.pop(self._rules, None):
                task.cancel()
            return
        if self._rules not in self._tasks:
            self._tasks[self._rules] = self._spawn(self._follow_rules())
        self.crd_index.rules = rules.watched_rules(self._rules)

    async def _follow_rules(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._rules.run())
            await _first_list(self._rules)
            while not self._rules.synced:  # noqa: ASYNC110 (a list that is empty tells no subscriber)
                await asyncio.sleep(1)
            self._index_crds()
