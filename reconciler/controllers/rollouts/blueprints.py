"""Gives each Cluster the blueprint of its revision, for the topology loop and for admission."""

from api import rollout
from api.errors import UserError
from api.objects import Object, Ref, dig
from reconciler.controllers.manager import Manager
from reconciler.controllers.rollouts.store import POLICY, REVISION, Store
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.pins import pin_of
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.revisions import Revision
from reconciler.kube.queue import Priority
from reconciler.sources.caches import CLUSTER_CLASS


class PinnedBlueprints:
    def __init__(self, manager: Manager, store: Store) -> None:
        self._newest, self._store, self._caches = manager.clusters.blueprints, store, manager.caches
        self._triggers, self._observes = manager.clusters.triggers, manager.settings.observe
        manager.caches.subscribe(self._on_change)

    async def __call__(self, cluster: Object) -> Blueprint | None:
        cls, meta = class_of(cluster), cluster["metadata"]
        assert cls
        stored = self._caches.cluster(meta["namespace"], meta.get("name", "")) if "resourceVersion" in meta else None
        # An update on its way through admission may have dropped the pin, which will then be put back.
        pinned = stored if stored and pin_of(stored) and not pin_of(cluster) else cluster
        index = await self._store.load(cls.namespace, for_pin=bool(pin_of(pinned)))
        policies = index.policies_for(cls)
        if policies and not self._observes and self._store.is_foreign(policies[0]):
            raise _refusal(policies[0])
        if pin := index.binding_pin(cluster) or (pin_of(pinned) if policies else None):
            return await self._of_revision(cluster, cls, pin.revision)
        if not (policy := index.policy_for(cls)):
            return await self._newest(cluster)
        return await self._before_pin(cluster, policy, index, waits=cluster is stored and not self._observes)

    async def _before_pin(
        self, cluster: Object, policy: Policy, index: RevisionIndex, *, waits: bool
    ) -> Blueprint | None:
        """The topology loop waits for the pin, whose arrival queues the Cluster. Others get what it is going to be."""
        cls = class_of(cluster)
        assert cls
        status = policy.class_status(cls)
        if not (pin := index.due_pin(cluster, policy, status.latest if status else None)):
            newest = await self._newest(cluster)  # Raises if the class is the reason that there is no revision.
            return None if waits else newest
        return None if waits else await self._of_revision(cluster, cls, pin.revision)

    async def _of_revision(self, cluster: Object, cls: Ref, name: str) -> Blueprint:
        await self._caches.load([CLUSTER_CLASS], cls.namespace)
        if name not in self._store.index(cls.namespace).revisions and self._store.is_installed(REVISION):
            # Each kind has a watch of its own, so a pin can arrive before its revision.
            await self._store.revisions(cls.namespace).refresh(cls.namespace, name)
        return self._store.index(cls.namespace).blueprint(cluster, name, self._store.live_class(cls))

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        if not obj or obj["apiVersion"] != rollout.API_VERSION or _bearing(old) == _bearing(new):
            return
        index = self._store.index(obj["metadata"]["namespace"])
        # One policy can hold another's classes, and one class's revisions bear on the Clusters that came from it.
        classes = {cls for policy in index.policies for cls in policy.classes}
        if obj["kind"] == POLICY[1]:
            classes.update(Policy(old).classes if old else ())
        else:
            classes.add(Revision(obj).cls)
        for cls in classes:
            for cluster in self._caches.clusters_of(cls):
                self._triggers.add(cluster, Priority.BACKGROUND)


def _bearing(obj: Object | None) -> object:
    """What of a policy or a revision a blueprint depends on."""
    return obj and (
        obj["metadata"]["uid"],
        obj["metadata"]["generation"],
        dig(obj, "status", "share"),
        bool(dig(obj, "status", "clusters")),
    )


def _refusal(policy: Policy) -> UserError:
    return UserError(
        f"{policy.ref} is run by the controller for another share of the fleet ({policy.status.share}), and a budget "
        "cannot span shares. Give each share a class and a policy of its own. If the shares have changed, delete the "
        "policy and create it again"
    )
