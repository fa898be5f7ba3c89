"""Gives each Cluster its blueprint: that of its pinned revision, or else that of its class."""

from collections.abc import Callable

from api import rollout
from api.errors import UserError
from api.objects import Object, Ref, dig
from reconciler.controllers.classes import ClassReconciler
from reconciler.controllers.rollouts.store import POLICY, REVISION, Store
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.rollout.pins import pin_of, with_pin
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.revisions import Revision
from reconciler.sources.caches import CLUSTER_CLASS, Caches


class Blueprints:
    def __init__(self, caches: Caches, classes: ClassReconciler, store: Store, *, observes: bool) -> None:
        self._caches, self._classes, self._store, self._observes = caches, classes, store, observes
        self._listeners: list[Callable[[Ref], None]] = []
        caches.subscribe(self._on_change)

    def subscribe(self, listener: Callable[[Ref], None]) -> None:
        """Calls `listener` with a class whenever the blueprint of its Clusters may have changed."""
        self._listeners.append(listener)
        self._classes.subscribe(listener)

    async def to_reconcile(self, cluster: Object) -> Blueprint | None:
        """Returns the blueprint to use, or None while the Cluster waits for its class to compile or for its pin."""
        blueprint, cls = await self.of(cluster), class_of(cluster)
        awaits_pin = cls and not pin_of(cluster) and self._store.index(cls.namespace).policies_for(cls)
        return None if awaits_pin and not self._observes else blueprint

    def paces_edits(self, cluster: Object) -> bool:
        """Returns whether a policy paces the Cluster's own edits. Ask once it has a blueprint."""
        cls = class_of(cluster)
        return bool(cls and any(each.paces("Cluster") for each in self._store.index(cls.namespace).policies_for(cls)))

    async def of(self, cluster: Object) -> Blueprint | None:
        """Returns the blueprint that the Cluster has or is about to get. None while its class is being compiled."""
        cls, meta = class_of(cluster), cluster["metadata"]
        assert cls
        stored = self._caches.cluster(meta["namespace"], meta.get("name", "")) if "resourceVersion" in meta else None
        last_pin = pin_of(cluster) or (pin_of(stored) if stored else None)
        index = await self._store.load(cls.namespace, for_pin=bool(last_pin))
        if (policies := index.policies_for(cls)) and index.handover.is_ours(cluster):
            if not self._observes and self._store.is_foreign(policies[0]):
                raise _refusal(policies[0])
            # An update on its way through admission may have dropped the pin, which will then be put back.
            cluster = cluster if pin_of(cluster) else with_pin(cluster, last_pin)
        if not (pin := index.pin_for(cluster)):
            return await self._classes.blueprint_for(cluster)
        await self._caches.load([CLUSTER_CLASS], cls.namespace)
        if pin.revision not in index.revisions and self._store.is_installed(REVISION):
            # Each kind has a watch of its own, so a pin can arrive before its revision.
            await self._store.revisions(cls.namespace).refresh(cls.namespace, pin.revision)
        return self._store.index(cls.namespace).blueprint(cluster, pin.revision, self._store.live_class(cls))

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        if not obj or obj["apiVersion"] != rollout.API_VERSION or _inputs(old) == _inputs(new):
            return
        # One policy can hold another's classes, and one class's revisions matter to the Clusters that came from it.
        classes = {cls for policy in self._store.index(obj["metadata"]["namespace"]).policies for cls in policy.classes}
        if obj["kind"] == POLICY[1]:
            classes.update(Policy(old).classes if old else ())
        else:
            classes.add(Revision(obj).cls)
        for cls in classes:
            for listener in self._listeners:
                listener(cls)


def _inputs(obj: Object | None) -> object:
    """Returns the parts of a policy or a revision that a blueprint depends on."""
    status = dig(obj, "status") or {}
    return obj and (
        obj["metadata"]["uid"],
        obj["metadata"]["generation"],
        status.get("share"),
        bool(status.get("clusters")),
    )


def _refusal(policy: Policy) -> UserError:
    return UserError(
        f"{policy.ref} is run by the controller for another share of the fleet ({policy.status.share}), and a budget "
        "cannot span shares. Give each share a class and a policy of its own. If the shares have changed, delete the "
        "policy and create it again"
    )
