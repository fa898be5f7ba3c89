"""A management cluster read once, with one list for each kind however large the fleet is."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from api import keys
from api.base import parse
from api.clusterclass import ClusterClass
from api.errors import Transient, UserError
from api.objects import Object, Ref, dig, name_of
from reconciler.compat.schema import Schema
from reconciler.core.crd_index import CrdIndex, UnknownKind
from reconciler.core.desired import blueprint as blueprints
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.compiler import compile_class
from reconciler.core.gates import Gates
from reconciler.core.identity import cluster_of
from reconciler.core.plan.strays import REFERRER_KINDS, find_strays
from reconciler.core.questions import Answerer, MachineConfigs, drive
from reconciler.core.reader import Missing, ObjectSet, Reader, Unreadable
from reconciler.core.rollout.overview import Rollouts
from reconciler.core.simulate.simulation import Subject
from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden, NotFound
from reconciler.kube.resource import Resource
from reconciler.sources import rules, trim
from reconciler.sources.caches import CHILD_KINDS, CLUSTER, CLUSTER_CLASS, CRD_PAGE_SIZE, CRDS, POOL, Kind

MACHINE: Kind = (keys.API_VERSION, "Machine")
_CLASS_REF = ("spec", "topology", "classRef")


class Snapshot:
    """A `Reader` of the kinds that have been loaded. It sends nothing but reads."""

    def __init__(self, client: Client, answerer: Answerer) -> None:
        self.client, self.answerer = client, answerer  # The answerer calls runtime extensions.
        self.crd_index = CrdIndex()
        self.rules: list[Object] | None = []  # The stored ReplacementRules. None if they may not be read.
        self.whole: dict[Ref, Object] = {}  # With all of their metadata.
        self._keep_whole: Collection[Ref] = ()
        self._kinds: dict[Kind, ObjectSet] = {}
        self._loaded: dict[tuple[Kind, str | None], UserError | None] = {}  # None for a namespace stands for all.
        self._schemas: dict[Kind, Schema] = {}
        self._configs: dict[tuple[str, str, str | None], asyncio.Task[dict[str, dict[str, Object]]]] = {}

    def keep_whole(self, refs: Collection[Ref]) -> None:
        """Keeps these objects whole. Of others, only what the planner reads is kept."""
        self._keep_whole = refs

    async def read_crds(self, given_rules: Collection[Object] = ()) -> None:
        """Reads the CRDs and the ReplacementRules. Given rules count beside the stored ones."""
        crds = []
        async for page in self.client.pages(CRDS, size=CRD_PAGE_SIZE):
            for crd in page.items:
                crds.append(trim.trim_crd(crd))
                self._keep_schemas(crd)
        self.crd_index = CrdIndex(crds)
        self.rules = await rules.list_rules(self.client, self.crd_index)
        self.crd_index.rules = None if self.rules is None else rules.specs([*self.rules, *given_rules])
        for kind in CLUSTER, CLUSTER_CLASS:
            if not self.crd_index.find(keys.GROUP, kind[1]):
                raise UserError(f"{self.client.connection.server} has no Cluster API: no CRD defines {kind[1]}")

    def resource(self, api_version: str, kind: str) -> Resource:
        return Resource(api_version, kind, self.crd_index.plural(api_version, kind))

    def with_defaults(self, obj: Object) -> Object:
        """Adds the defaults of the object's CRD. What a webhook would add is known only to the server."""
        schema = self._schemas.get((obj["apiVersion"], obj["kind"]))
        return {**obj, "spec": schema.default(obj["spec"])} if schema and obj.get("spec") is not None else obj

    async def load(self, kinds: Iterable[Kind], namespaces: Collection[str | None]) -> None:
        """Lists these kinds. A kind that may not be read fails only what needs it."""
        wanted = {(kind, namespace) for kind in kinds for namespace in namespaces}
        await asyncio.gather(*(self._list(*key) for key in wanted if not self._is_loaded(*key)))

    async def require(self, kinds: Collection[Kind], namespaces: Collection[str | None]) -> None:
        """Loads these kinds, and raises UserError unless all can be read."""
        await self.load(kinds, namespaces)
        for error in filter(None, (self.failure(kind, namespace) for kind in kinds for namespace in namespaces)):
            raise error

    async def load_for(self, found: Iterable[Blueprint], namespaces: Collection[str | None]) -> None:
        """Loads the kinds that Clusters of these classes have."""
        await self.load({*CHILD_KINDS, *(kind for blueprint in found for kind in blueprint.kinds)}, namespaces)

    def failure(self, kind: Kind, namespace: str | None) -> UserError | None:
        return self._loaded.get((kind, namespace))

    def strays(self, namespace: str, name: str, members: Collection[Object]) -> list[Ref]:
        """Finds a Cluster's strays. Nothing is one unless every object that could refer to it has been read."""
        cluster = self.get(*CLUSTER, namespace, name)
        refused = (kind for (kind, _), error in self._loaded.items() if isinstance(error, Forbidden))
        unread = {kind[1] for kind in refused if not self._has(kind, None) and not self._has(kind, namespace)}
        # Without a Cluster to name it, a control plane may be of any kind that a class makes.
        if unread & set(REFERRER_KINDS) if cluster else unread:
            return []
        return sorted(map(Ref.of, find_strays(cluster, members)))

    async def machine_configs(self, question: MachineConfigs) -> Mapping[str, Object]:
        """Answers from one list for each namespace, or for all if Machines were listed in all."""
        namespace = question.cluster.namespace
        key = question.api_version, question.kind, None if self._has(MACHINE, None) else namespace
        if key not in self._configs:
            self._configs[key] = asyncio.create_task(self._list_configs(*key))
        return (await self._configs[key]).get(namespace, {})

    def all(self, kind: Kind) -> list[Object]:
        return list(self._kinds[kind].objects.values()) if kind in self._kinds else []

    def members(self) -> dict[tuple[str, str], list[Object]]:
        """Returns every object that could be a stray or keep one in use, by the namespace and name of its Cluster."""
        found: dict[tuple[str, str], list[Object]] = {}
        for kind in self._kinds.keys() - {CLUSTER, CLUSTER_CLASS, MACHINE}:
            for obj in self.all(kind):
                if name := cluster_of(obj):
                    found.setdefault((obj["metadata"]["namespace"], name), []).append(obj)
        return found

    def get(self, api_version: str, kind: str, namespace: str, name: str) -> Object | None:
        return self._readable((api_version, kind), namespace).get(api_version, kind, namespace, name)

    def of_cluster(self, api_version: str, kind: str, namespace: str, cluster: str) -> Collection[Object]:
        return self._readable((api_version, kind), namespace).of_cluster(api_version, kind, namespace, cluster)

    def pools(self, namespace: str, cluster: str) -> Collection[Object]:
        return self._readable(POOL, namespace).pools(namespace, cluster)

    async def _list_configs(self, api_version: str, kind: str, namespace: str | None) -> dict[str, dict[str, Object]]:
        found: dict[str, dict[str, Object]] = {}
        with suppress(Forbidden, NotFound, UnknownKind):  # The plan then says "may replace" where it cannot tell.
            async for page in self.client.pages(
                self.resource(api_version, kind), namespace, selector=keys.CONTROL_PLANE
            ):
                for each in page.items:
                    found.setdefault(each["metadata"]["namespace"], {})[name_of(each)] = each.get("spec") or {}
        return found

    def _is_loaded(self, kind: Kind, namespace: str | None) -> bool:
        return (kind, namespace) in self._loaded or self._has(kind, None)

    def _has(self, kind: Kind, namespace: str | None) -> bool:
        return (kind, namespace) in self._loaded and not self._loaded[kind, namespace]

    def _readable(self, kind: Kind, namespace: str) -> ObjectSet:
        if self._has(kind, None) or self._has(kind, namespace):
            return self._kinds[kind]
        cause = self._loaded.get((kind, namespace)) or self._loaded.get((kind, None)) or "it was not listed"
        raise Unreadable(f"cannot read {kind[1]}: {cause}")

    async def _list(self, kind: Kind, namespace: str | None) -> None:
        objects, trimmed = self._kinds.setdefault(kind, ObjectSet()), trim.in_detail(*kind)
        try:
            selector = keys.OWNED if kind == MACHINE else ""
            # Reading a whole fleet from etcd would take longer than planning it. Machines are too many for one page.
            cached = namespace is None and kind not in (CLUSTER, CLUSTER_CLASS, MACHINE)
            async for page in self.client.pages(self.resource(*kind), namespace, cached=cached, selector=selector):
                for obj in page.items:
                    if Ref.of(obj) in self._keep_whole:
                        self.whole[Ref.of(obj)] = obj
                    objects.add(trimmed(obj))
        except (Forbidden, NotFound, UnknownKind) as error:
            self._loaded[kind, namespace] = error
        else:
            self._loaded[kind, namespace] = None

    def _keep_schemas(self, crd: Object) -> None:
        spec = crd["spec"]
        if any(label.startswith(f"{keys.GROUP}/") for label in crd["metadata"].get("labels") or ()):
            for version in spec["versions"]:
                if found := dig(version, "schema", "openAPIV3Schema", "properties", "spec"):
                    self._schemas[f"{spec['group']}/{version['name']}", spec["names"]["kind"]] = Schema(found, crd=True)


class Classes:
    """Compiles each class of a reader once. A class that cannot be used gives the error that says why."""

    def __init__(self, snapshot: Snapshot, reader: Reader, *, everywhere: bool) -> None:
        """Sets up the compiler. With `everywhere`, templates are listed in all namespaces at once."""
        self._snapshot, self._reader, self._everywhere = snapshot, reader, everywhere
        self._compiled: dict[Ref, Blueprint | UserError | None] = {}

    async def subject(self, cluster: Object, rollouts: Rollouts) -> Subject:
        """Returns the Cluster with what the controller reconciles it from: its revision, or else its class."""
        ref = blueprints.class_of(cluster)
        assert ref
        try:
            live_class = self._reader.get(*CLUSTER_CLASS, ref.namespace, ref.name)
        except Unreadable as error:
            return Subject(cluster, error)
        return rollouts.index(ref.namespace).current(cluster, live_class) or Subject(cluster, await self.of(cluster))

    async def of(self, cluster: Object) -> Blueprint | UserError:
        ref = blueprints.class_of(cluster)
        assert ref
        return await self.named(ref) or Missing(Ref.of(cluster), _CLASS_REF, keys.API_VERSION, ref)

    async def named(self, ref: Ref) -> Blueprint | UserError | None:
        """Returns the compiled class, or None if there is no such class."""
        if ref not in self._compiled:
            try:
                self._compiled[ref] = await self._compile(ref, None if self._everywhere else ref.namespace)
            except UserError as error:
                if isinstance(error, Transient):
                    raise
                self._compiled[ref] = error
        return self._compiled[ref]

    async def _compile(self, ref: Ref, namespace: str | None) -> Blueprint | UserError | None:
        await self._snapshot.load([CLUSTER_CLASS], [namespace])
        if not (obj := self._reader.get(*CLUSTER_CLASS, ref.namespace, ref.name)):
            return None
        refs = blueprints.template_refs(parse(ClusterClass, obj))
        await self._snapshot.load({(each.api_version, each.kind) for *_, each in refs}, [namespace])
        return (await drive(compile_class(obj, self._reader, Gates(runtime_sdk=True)), self._snapshot.answerer)).result
