"""Reads ClusterHistories, with one list however large the fleet is."""

from api import rollout
from api.errors import UserError
from api.objects import Object
from reconciler.core.history.record import is_of
from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden, NotFound
from reconciler.kube.resource import Resource
from reconciler.sources.caches import CLUSTERS

HISTORIES = Resource(rollout.API_VERSION, "ClusterHistory", "clusterhistories")
_UNPAGED = 0


async def list_histories(client: Client, namespace: str | None) -> list[Object]:
    try:
        return [each async for page in client.pages(HISTORIES, namespace, size=_UNPAGED) for each in page.items]
    except NotFound:
        raise _not_installed() from None
    except Forbidden as error:
        raise UserError(f"{error}{'' if namespace else '; -n lists one namespace'}") from None


async def read_history(client: Client, namespace: str, name: str) -> Object | None:
    """Returns a Cluster's history, or None if it has none yet."""
    try:
        cluster = await client.get(CLUSTERS, namespace, name)
    except NotFound:
        raise UserError(f"Cluster {namespace}/{name} not found; give its namespace as NAMESPACE/NAME") from None
    try:
        stored = await client.get(HISTORIES, namespace, name)
    except NotFound:
        try:  # A missing CRD gets the same answer, and must not pass for an empty history.
            await client.request("GET", HISTORIES.collection_path(namespace), query={"limit": "1"})
        except NotFound:
            raise _not_installed() from None
        return None
    return stored if is_of(stored, cluster) else None


def _not_installed() -> UserError:
    return UserError(f"no history is kept, as the CRD {HISTORIES} is not installed; apply config/crd/topologist")
