"""Applies manifests to one namespace of the management cluster, and waits for its Cluster to come to rest."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta

from api.errors import Transient
from api.objects import Object, dig, name_of, same
from hack.edits.manifests import CLUSTER_NAME, CORE
from hack.edits.snapshot import Snapshot, is_observed
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.resource import Resource

_MANAGER = "check-plan"
_POLL_SECONDS = 2
_QUIET_SECONDS = 4
_UNRECONCILED_QUIET_SECONDS = 10  # A failure may be transient, and a blocked upgrade may only look so.
_TEMPLATE_QUIET_SECONDS = 7  # Longer than the default of `run --template-quiet-period`.


def _resource(kind: str, api_version: str = CORE) -> Resource:
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    return Resource(api_version, kind, plural, namespaced=kind != "Namespace")


_NAMESPACES, _CLUSTERS, _MACHINES = _resource("Namespace", "v1"), _resource("Cluster"), _resource("Machine")
_LISTED = (
    _resource("KubeadmControlPlane", f"controlplane.{CORE}"),
    _resource("MachineDeployment"),
    _resource("MachineSet"),
    _MACHINES,
)


class Stuck(Exception):
    """The Cluster did not get there in time."""


class LiveCluster:
    """A Cluster in a namespace that is created for it, and removed with it."""

    def __init__(self, client: Client, namespace: str, timeout: float) -> None:
        self._client, self.namespace, self._timeout = client, namespace, timeout
        self._applied: dict[tuple[str, str], Object] = {}
        self._serial = itertools.count()

    @classmethod
    async def in_new_namespace(cls, client: Client, prefix: str, timeout: float) -> "LiveCluster":
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": prefix}}
        return cls(client, name_of(await client.create(_NAMESPACES, namespace)), timeout)

    async def remove(self) -> None:
        """Deletes the Cluster before its namespace, as its controllers need their Secrets to finish."""

        async def is_gone() -> bool:
            return not await self._client.list(_CLUSTERS, self.namespace)

        for cluster in await self._client.list(_CLUSTERS, self.namespace):
            await self._pause(False)
            await self._client.delete(_CLUSTERS, self.namespace, CLUSTER_NAME, uid=cluster["metadata"]["uid"])
        try:
            await self._until("the Cluster is not deleted", is_gone)
        finally:
            namespace = await self._client.get(_NAMESPACES, "", self.namespace)
            await self._client.delete(_NAMESPACES, "", self.namespace, uid=namespace["metadata"]["uid"])

    async def apply(self, objects: list[Object]) -> str:
        """Applies the objects that differ from their last apply, and returns the API server's refusal, if any."""
        pending = [obj for obj in objects if not same(obj, self._applied.get(_key(obj)))]
        updated = [obj["kind"] for obj in pending if _key(obj) in self._applied]
        # A plan is for all the changes at once. Unpaused, the first could start a rollout that the second forbids.
        pauses = len(updated) > 1
        if pauses:
            await self._pause(True)
            await self._until("the Cluster is not paused", self._is_paused)
        try:
            for obj in pending:
                await self._apply(obj)
        except ApiError as error:
            return error.message
        finally:
            if any(kind.endswith("Template") for kind in updated):
                await asyncio.sleep(_TEMPLATE_QUIET_SECONDS)
            if pauses:
                await self._pause(False)
        return ""

    async def _apply(self, obj: Object) -> None:
        resource = _resource(obj["kind"], obj["apiVersion"])
        placed = obj | {"metadata": obj["metadata"] | {"namespace": self.namespace}}
        await self._write(lambda: self._client.apply(resource, placed, manager=_MANAGER))
        self._applied[_key(obj)] = obj

        async def is_compiled() -> bool:
            return is_observed(await self._client.get(resource, self.namespace, name_of(obj)))

        if obj["kind"] == "ClusterClass":
            await self._until("the class is not reconciled", is_compiled)

    async def rest(self) -> Snapshot:
        """Waits until every controller has seen the last apply, has nothing left to do, and has been quiet."""
        # An edit to the class leaves the Cluster's generation alone. Raising it, by a field that no Machine depends
        # on, shows when the Cluster has been reconciled since.
        await self._patch({"spec": {"clusterNetwork": {"serviceDomain": f"edit-{next(self._serial)}.local"}}})
        start = quiet_since = time.monotonic()
        last = None
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            snapshot, now = await self.snapshot(), time.monotonic()
            unfinished = snapshot.unfinished()
            state = unfinished, snapshot.generations, snapshot.reconciled.get("reason")
            quiet = _QUIET_SECONDS if snapshot.reconciled.get("status") == "True" else _UNRECONCILED_QUIET_SECONDS
            if unfinished or state != last:
                last, quiet_since = state, now
            elif now - quiet_since >= quiet:
                return snapshot
            if now - start > self._timeout:
                raise Stuck(f"{unfinished or 'objects keep changing'}; {snapshot.reconciled.get('message', '')}")

    async def snapshot(self) -> Snapshot:
        cluster = await self._client.get(_CLUSTERS, self.namespace, CLUSTER_NAME)
        return Snapshot(cluster, *[await self._client.list(resource, self.namespace) for resource in _LISTED])

    async def age_certificates(self, days: int) -> None:
        """Makes the certificates of the oldest control plane Machine expire in `days`."""
        machines = await self._client.list(_MACHINES, self.namespace, selector="cluster.x-k8s.io/control-plane")
        name = name_of(min(machines, key=lambda machine: machine["metadata"]["creationTimestamp"]))
        expiry = (datetime.now(UTC) + timedelta(days=days)).strftime("%Y-%m-%dT%H:%M:%SZ")
        patch = {"metadata": {"annotations": {"machine.cluster.x-k8s.io/certificates-expiry": expiry}}}
        await self._client.merge_patch(_MACHINES, self.namespace, name, patch)

        async def is_reported() -> bool:
            machine = await self._client.get(_MACHINES, self.namespace, name)
            return bool(dig(machine, "status", "certificatesExpiryDate") == expiry)

        await self._until("the Machine does not report its certificates' expiry", is_reported)

    async def _pause(self, paused: bool) -> None:
        await self._patch({"metadata": {"annotations": {"cluster.x-k8s.io/paused": "" if paused else None}}})

    async def _is_paused(self) -> bool:
        return (await self.snapshot()).reconciled.get("reason") == "Paused"

    async def _patch(self, patch: Object) -> None:
        await self._write(lambda: self._client.merge_patch(_CLUSTERS, self.namespace, CLUSTER_NAME, patch))

    async def _write(self, send: Callable[[], Awaitable[Object]]) -> None:
        """Repeats a write until it is made or refused. A webhook that times out on a busy server has not refused it."""

        async def is_written() -> bool:
            try:
                await send()
            except Transient:
                return False
            except ApiError as error:
                if error.status < 500:
                    raise
                return False
            return True

        await self._until("the API server keeps failing a write", is_written)

    async def _until(self, complaint: str, is_done: Callable[[], Awaitable[bool]]) -> None:
        deadline = time.monotonic() + self._timeout
        while not await is_done():
            if time.monotonic() > deadline:
                raise Stuck(complaint)
            await asyncio.sleep(_POLL_SECONDS / 2)


def _key(obj: Object) -> tuple[str, str]:
    return obj["kind"], name_of(obj)
