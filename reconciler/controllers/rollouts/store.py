"""The controller's view of policies and revisions. Revisions are watched only once something needs one."""

from api import rollout
from api.errors import Transient
from api.objects import Object, Ref
from reconciler.controllers.component import Component
from reconciler.controllers.writer import Writer
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.revisions import Compiler
from reconciler.kube.informer import Informer
from reconciler.kube.tasks import Spawn
from reconciler.sources.caches import CLUSTER_CLASS, Caches, Kind
from reconciler.sources.settings import Settings

POLICY: Kind = (rollout.API_VERSION, "RolloutPolicy")
REVISION: Kind = (rollout.API_VERSION, "ClassRevision")
WHOLE_FLEET = "all"


class Store(Component):
    def __init__(self, caches: Caches, writer: Writer, spawn: Spawn, settings: Settings) -> None:
        flags = {"namespace": ",".join(settings.namespaces), "cluster-selector": settings.selector}
        self.share = " ".join(f"--{flag}={value}" for flag, value in flags.items() if value) or WHOLE_FLEET
        self._caches, self._spawn, self._compiler = caches, spawn, Compiler()
        self._writer = writer
        self._indexes: dict[str, RevisionIndex] = {}
        caches.subscribe(self._on_change)

    async def prepare(self) -> None:
        self._caches.on_crd_change(self._on_crd_change)
        await self._watch_policies()

    async def take_over(self) -> None:
        await self._caches.relist(POLICY, REVISION)  # A lagging watch could hide a ledger, a pause or an undo.

    def is_installed(self, kind: Kind) -> bool:
        return self._caches.crd_index.serves(rollout.GROUP, kind[1])

    async def load(self, namespace: str, *, for_pin: bool = False) -> RevisionIndex:
        """Loads policies and revisions. Raises UserError rather than miss a policy."""
        await self._check(POLICY, namespace)
        if for_pin or self.index(namespace).policies:
            await self._check(REVISION, namespace)
        return self.index(namespace)

    def index(self, namespace: str) -> RevisionIndex:
        """Returns the revision index from the caches. Only `load` says whether it can be trusted."""
        handover = self._writer.handover
        if namespace not in self._indexes or self._indexes[namespace].handover != handover:
            policies, revisions = (
                [each for each in self._caches.all(kind) if each["metadata"]["namespace"] == namespace]
                for kind in (POLICY, REVISION)
            )
            self._indexes[namespace] = RevisionIndex(policies, revisions, self._compiler, handover=handover)
        return self._indexes[namespace]

    def revisions(self, namespace: str) -> Informer:
        return self._caches.informer(*REVISION, namespace)

    def live_class(self, cls: Ref) -> Object | None:
        return self._caches.get(*CLUSTER_CLASS, cls.namespace, cls.name)

    def is_foreign(self, policy: Policy) -> bool:
        """Returns whether it is another process's. Keeping a budget needs a view of every Cluster that uses it."""
        return self.share not in (WHOLE_FLEET, policy.status.share) and bool(policy.status.clusters)

    async def _watch_policies(self) -> None:
        if self.is_installed(POLICY):
            await self._caches.load_everywhere([POLICY])

    def _on_crd_change(self) -> None:
        self._indexes.clear()
        self._spawn(self._watch_policies())

    async def _check(self, kind: Kind, namespace: str) -> None:
        if not self.is_installed(kind):
            return
        await self._caches.load([kind], namespace)
        informer = self._caches.informer(*kind, namespace)
        if kind == POLICY and informer.error:
            raise Transient(f"watch {informer.resource}: it is interrupted, so a policy could go unseen")

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        if obj and obj["apiVersion"] == rollout.API_VERSION:
            self._indexes.pop(obj["metadata"]["namespace"], None)
            if old and not new and obj["kind"] == REVISION[1]:
                self._compiler.forget(old)
