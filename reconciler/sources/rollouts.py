"""Reads a fleet's policies and revisions once, with two lists whatever its size."""

from api import rollout
from api.objects import Object
from reconciler.core.rollout.overview import Rollouts
from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden, NotFound
from reconciler.kube.resource import Resource

POLICIES = Resource(rollout.API_VERSION, "RolloutPolicy", "rolloutpolicies")
REVISIONS = Resource(rollout.API_VERSION, "ClassRevision", "classrevisions")


async def load_rollouts(client: Client, namespace: str | None = None) -> Rollouts:
    """Reads the namespace of the classes, or all. What may not be read is noted, and is no error."""
    found: list[list[Object]] = []
    notes = []
    for resource in POLICIES, REVISIONS:
        try:
            found.append(await client.list(resource, namespace))
        except (NotFound, Forbidden) as error:
            found.append([])
            notes += [f"rollouts are not shown: {error}"] if isinstance(error, Forbidden) else []
    return Rollouts(found[0], found[1], notes)
