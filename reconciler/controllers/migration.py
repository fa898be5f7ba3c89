"""Rewrites ClusterClasses at their CRD's storage version, which the core manager does only with its gate on.

Until then, a release of Cluster API that drops the old version cannot be installed.
"""

import asyncio
from contextlib import suppress

import structlog

from api import keys
from api.errors import UserError
from api.objects import Object, dig, name_of, version_of
from reconciler.controllers.component import Component
from reconciler.controllers.writer import Writer
from reconciler.kube.client import Client
from reconciler.kube.errors import Conflict, NotFound
from reconciler.kube.resource import Resource
from reconciler.sources.caches import CRDS, Caches

CLASS_CRD = f"clusterclasses.{keys.GROUP}"
_RETRY_SECONDS = 60
log = structlog.get_logger()


def storage_version(crd: Object) -> str:
    return str(next(version["name"] for version in crd["spec"]["versions"] if version["storage"]))


def old_stored_versions(crd: Object) -> list[str]:
    return [version for version in dig(crd, "status", "storedVersions") or () if version != storage_version(crd)]


class ClassMigration(Component):
    def __init__(self, client: Client, caches: Caches, writer: Writer) -> None:
        self._client, self._writer, self._due = client, writer, asyncio.Event()
        self._was_held = False  # While upstream's controller was active.
        caches.crds.subscribe(self._on_crd)

    def resync(self) -> None:
        if self._was_held:
            self._due.set()

    def _on_crd(self, _: Object | None, new: Object | None) -> None:
        if new and name_of(new) == CLASS_CRD:
            self._due.set()

    async def lead(self) -> None:
        failure = ""
        while True:
            self._due.clear()
            self._was_held = not self._writer.has_sole_charge
            try:
                if not self._was_held:
                    await _migrate(self._client)
                failure = ""
            except UserError as error:
                if str(error) != failure:
                    log.warning("Cannot migrate stored ClusterClasses", error=str(error))
                failure = str(error)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), _RETRY_SECONDS if failure else None)


async def _migrate(client: Client) -> None:
    try:
        crd = await client.get(CRDS, "", CLASS_CRD)
    except NotFound:
        return
    storage, outdated = storage_version(crd), old_stored_versions(crd)
    served = {version["name"] for version in crd["spec"]["versions"] if version["served"]}
    resource = Resource(f"{keys.GROUP}/{storage}", "ClusterClass", "clusterclasses")
    for cls in await client.list(resource):
        with suppress(NotFound):
            if not await _forget_unserved(client, resource, cls, served) and outdated:
                await _rewrite(client, resource, cls)
    if outdated:
        # With the CRD's version, since another storage version may have come in meanwhile.
        patch = {"metadata": _version(crd), "status": {"storedVersions": [storage]}}
        await client.merge_patch(CRDS, "", CLASS_CRD, patch, subresource="status")
        log.info("Migrated stored ClusterClasses", to=storage)


async def _rewrite(client: Client, resource: Resource, cls: Object) -> None:
    """Stores the object anew with an empty patch. A patch to the status meets no webhook that could refuse it."""
    with suppress(Conflict):  # Someone else has just stored it.
        patch = {"metadata": _version(cls)}
        await client.merge_patch(resource, cls["metadata"]["namespace"], name_of(cls), patch, subresource="status")


async def _forget_unserved(client: Client, resource: Resource, cls: Object, served: set[str]) -> bool:
    """Drops managedFields entries at unserved versions, which would fail every apply. Returns whether it wrote."""
    entries = cls["metadata"].get("managedFields") or []
    kept = [entry for entry in entries if version_of(entry["apiVersion"]) in served]
    if kept == entries:
        return False
    # With no entry left, the next apply would invent a manager that shares every field for ever.
    placeholder = {**entries[0], "apiVersion": resource.api_version, "fieldsV1": {"f:metadata": {"f:name": {}}}}
    patch = {"metadata": {**_version(cls), "managedFields": kept or [placeholder]}}
    await client.merge_patch(resource, cls["metadata"]["namespace"], name_of(cls), patch)
    return True


def _version(obj: Object) -> Object:
    return {"resourceVersion": obj["metadata"]["resourceVersion"]}
