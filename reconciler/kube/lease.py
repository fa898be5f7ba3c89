"""Leader election on a Lease."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import structlog

from api.errors import UserError
from api.objects import Object, dig
from reconciler.kube import metrics
from reconciler.kube.client import Client
from reconciler.kube.errors import Conflict, NotFound
from reconciler.kube.resource import LEASES

log = structlog.get_logger()


class LeadershipLost(UserError):
    """This process may not write: another one may be the leader."""


class Elector:
    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        identity: str,
        lease_duration: float = 15,
        renew_deadline: float = 10,
        retry_period: float = 2,
    ) -> None:
        if not lease_duration > renew_deadline > retry_period > 0:
            raise UserError("leader election needs lease duration > renew deadline > retry period > 0")
        self._client, self._namespace, self._name, self._identity = client, namespace, name, identity
        self._lease_duration, self._renew_deadline, self._retry_period = lease_duration, renew_deadline, retry_period
        self._lease: Object | None = None  # The Lease as it was last seen.
        self._taken_until = -math.inf  # When another holder's claim runs out, by our own clock.
        self._leading_until = -math.inf
        self._gauge = metrics.LEADER.labels(name)
        self._log = log.bind(lease=f"{namespace}/{name}")

    def check(self) -> None:
        """Raises unless we are the leader. It reads the clock, so it is right even if the process was just unfrozen."""
        if time.monotonic() >= self._leading_until:
            raise self._lost()

    @asynccontextmanager
    async def lead(self) -> AsyncIterator[None]:
        """Waits for the Lease and holds it. If it is lost, cancels the body and raises LeadershipLost."""
        await self._acquire()
        self._log.info("Became the leader", identity=self._identity)
        self._gauge.set(1)
        term = asyncio.timeout(self._leading_until - time.monotonic())
        renewing = asyncio.create_task(self._keep_renewing(term))
        try:
            async with term:
                yield
        except TimeoutError:
            if not term.expired():
                raise
        finally:
            renewing.cancel()
            self._leading_until = -math.inf
            self._gauge.set(0)
            if not term.expired():
                await self._release()
        if term.expired():
            raise self._lost()

    async def _acquire(self) -> None:
        while True:
            try:
                if await self._claim(fresh=True):
                    return
                await self._wait_for_vacancy()
            except Conflict:
                await asyncio.sleep(self._retry_period / 10)  # Another standby acquired it first.
            except (UserError, TimeoutError) as error:
                self._log.warning("Cannot acquire the Lease", error=str(error) or "timed out")
                await asyncio.sleep(self._retry_period)

    async def _wait_for_vacancy(self) -> None:
        """Returns when the Lease is released or seems to have run out. The caller reads it again to be sure."""
        loop = asyncio.get_running_loop()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._taken_until - time.monotonic()) as expiry:
                if self._lease:
                    since = self._lease["metadata"]["resourceVersion"]
                    async with self._client.watch(LEASES, self._namespace, since=since, name=self._name) as events:
                        async for event in events:
                            if event.type in ("ADDED", "MODIFIED"):
                                self._observe(event.object)
                                expiry.reschedule(loop.time() + self._taken_until - time.monotonic())
                await asyncio.sleep(self._retry_period)

    async def _keep_renewing(self, term: asyncio.Timeout) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(self._retry_period)
            if time.monotonic() >= self._leading_until:
                return  # The term is over, and a late renewal must not reopen it.
            try:
                if not await self._renew():
                    self._leading_until = -math.inf
            except (UserError, TimeoutError) as error:
                self._log.warning("Cannot renew the Lease", error=str(error) or "timed out")
            if term.expired():
                self._leading_until = -math.inf
                return
            term.reschedule(loop.time() + max(0, self._leading_until - time.monotonic()))

    async def _renew(self) -> bool:
        try:
            return await self._claim(fresh=False)
        except (Conflict, NotFound):  # Someone edited it, or the answer to our last renewal was lost.
            return await self._claim(fresh=True)

    async def _claim(self, fresh: bool) -> bool:
        """Takes or renews the Lease, unless another holds it."""
        # Half the deadline, so that one request that hangs leaves time for another.
        async with asyncio.timeout(self._renew_deadline / 2):
            if fresh:
                await self._read()
            began = time.monotonic()
            if began < self._taken_until:
                return False
            write = self._client.update if self._lease else self._client.create
            self._observe(await write(LEASES, self._claimed()))
        self._leading_until = began + self._renew_deadline
        return True

    async def _release(self) -> None:
        try:
            async with asyncio.timeout(self._renew_deadline / 2):
                while await self._read() == self._identity and self._lease:
                    spec = {**self._lease["spec"], "holderIdentity": "", "leaseDurationSeconds": 1}
                    with suppress(Conflict):  # A renewal was still in flight.
                        await self._client.update(LEASES, {**self._lease, "spec": spec})
                        return
        except (UserError, TimeoutError) as error:
            self._log.warning("Cannot release the Lease", error=str(error) or "timed out")

    async def _read(self) -> str:
        """Reads the Lease, and returns its holder."""
        try:
            self._observe(await self._client.get(LEASES, self._namespace, self._name))
        except NotFound:
            self._lease = None  # Whoever held it does not know yet, so their claim stands until it runs out.
        return _holder(self._lease)

    def _observe(self, lease: Object) -> None:
        if _holder(lease) in ("", self._identity):
            self._taken_until = -math.inf
        elif lease["spec"] != dig(self._lease, "spec"):
            # Counted from when we saw it change: the holder's clock may disagree with ours.
            self._taken_until = time.monotonic() + lease["spec"].get("leaseDurationSeconds", self._lease_duration)
        self._lease = lease

    def _claimed(self) -> Object:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = dict(dig(self._lease, "spec", default={}))
        if _holder(self._lease) != self._identity:
            spec.update(acquireTime=now, leaseTransitions=spec.get("leaseTransitions", -1) + 1)
        spec.update(holderIdentity=self._identity, renewTime=now, leaseDurationSeconds=math.ceil(self._lease_duration))
        metadata = dig(self._lease, "metadata", default={"namespace": self._namespace, "name": self._name})
        return {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": metadata, "spec": spec}

    def _lost(self) -> LeadershipLost:
        return LeadershipLost(f"this process does not hold the Lease {self._namespace}/{self._name}")


def _holder(lease: Object | None) -> str:
    return str(dig(lease, "spec", "holderIdentity", default=""))
