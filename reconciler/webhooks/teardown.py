"""Refuses the core manager's teardown of a Cluster until `BeforeClusterDelete` has allowed it.

With its ClusterTopology gate off, the core manager does not wait for that hook. It retries a refused request, and does
so at once when the Cluster is annotated. Nothing is stored for the hold, so it ends when the webhook is removed.

The webhook configuration selects the requests: deleting what a Cluster owns or its ClusterResourceSetBinding, and
removing its finalizer.
"""

from api import keys
from api.errors import UserError
from api.objects import Object, Ref, dig, group_of
from api.text import first_few
from reconciler.compat.schema.violation import FORBIDDEN
from reconciler.core.desired.hooks import BEFORE_DELETE, SKIP_DELETE_HOOK, awaits_delete_hook
from reconciler.core.identity import owners
from reconciler.core.validation.finding import Finding
from reconciler.sources.caches import CLUSTER
from reconciler.sources.extensions.registry import Registry
from reconciler.webhooks.lookups import Lookups
from reconciler.webhooks.review import Response, Review

PATH = "/validate-teardown"
_BINDING = (f"addons.{keys.GROUP}", "ClusterResourceSetBinding")


class TeardownWebhook:
    def __init__(self, lookups: Lookups) -> None:
        self._lookups = lookups

    async def validate(self, review: Review) -> Response:
        if not (extensions := self._lookups.servers.extensions):
            return Response()
        for cluster in [review.old] if review.old else await self._clusters_of(review.subject):
            if awaits_delete_hook(cluster) and (cause := await _why_held(extensions.registry, Ref.of(cluster))):
                action = "deleted" if review.deletes else "removed"
                message = f"cannot be {action} yet: {cause}; {SKIP_DELETE_HOOK}"
                return Response([Finding("deletion-held", ("metadata", "finalizers"), message, FORBIDDEN)])
        return Response()

    async def _clusters_of(self, obj: Object) -> list[Object]:
        """Reads the object's Clusters from the server: the core manager may see a deletion before our watch does."""
        if (group_of(obj["apiVersion"]), obj["kind"]) == _BINDING:
            names = [dig(obj, "spec", "clusterName") or obj["metadata"]["name"]]
        else:
            names = [owner["name"] for owner in owners(obj, "Cluster")]
        await self._lookups.prepared.wait()
        caches = self._lookups.servers.caches
        return list(filter(None, [await caches.read(*CLUSTER, obj["metadata"]["namespace"], name) for name in names]))


async def _why_held(registry: Registry, cluster: Ref) -> str:
    """Says what the deletion waits for. Returns "" if no extension serves the hook in the Cluster's namespace."""
    try:
        names = [each.extension.name for each in await registry.serving(BEFORE_DELETE, cluster.namespace)]
    except UserError as error:
        return f"{cluster} may have to wait for hook {BEFORE_DELETE}: {error}"
    return f"{cluster} waits for hook {BEFORE_DELETE} of extension {first_few(sorted(names))}" if names else ""
