"""Finds where a kind is served, with the discovery requests that every user may make."""

from urllib.parse import quote

from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound
from reconciler.kube.resource import Resource


async def discover(client: Client, group: str, kind: str) -> Resource:
    """Returns the kind at the most preferred version that serves it. Raises NotFound if none does."""
    for version in (await client.request("GET", f"/apis/{quote(group, safe='')}")).get("versions") or ():
        api_version = version["groupVersion"]
        for each in (await client.request("GET", f"/apis/{quote(api_version)}"))["resources"]:
            if each["kind"] == kind and "/" not in each["name"]:
                return Resource(api_version, kind, each["name"], each["namespaced"])
    raise NotFound(f"discover {kind}.{group}", 404, "NotFound")
