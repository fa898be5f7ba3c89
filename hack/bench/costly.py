"""The `costly` scenario: how long everything else waits while costly Clusters are reconciled or admitted."""

import itertools
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from api.errors import UserError
from api.objects import Object, put
from hack.bench import phases
from hack.bench.fleet import Fleet
from hack.bench.subject import Subject, report
from hack.bench.tenants import TENANTS
from hack.bench.webhooks import UNCHECKED
from reconciler.sandbox import example
from reconciler.sandbox.client import Api
from reconciler.sandbox.controller import http_get
from reconciler.sandbox.roles import reconciled_condition

_COPIES = 2
_IDLE_SECONDS = 10
_PAUSE_SECONDS = 0.1


def run(fleet: Fleet, subject: Subject, tenants: Iterable[str]) -> None:
    """Reports the waits with no costly Cluster, and then with each tenant's, stored and sent for admission."""
    fleet.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": UNCHECKED}})
    for template in example.class_objects()[:-1]:
        fleet.api.create(put(template, ("metadata", "namespace"), UNCHECKED))
    phases.create(fleet, subject, f"--leader-elect-retry-period={_PAUSE_SECONDS}s")

    _measure("none", fleet, subject, partial(time.sleep, _IDLE_SECONDS))
    for number, name in enumerate(tenants):
        _measure(name, fleet, subject, partial(_be_costly, fleet, subject, f"costly-{number}", *TENANTS[name]()))


def _be_costly(fleet: Fleet, subject: Subject, name: str, cls: Object, cluster: Object) -> None:
    """Stores the class and its Clusters, waits for their conditions, and asks for the admission of both."""
    api = fleet.api
    cluster = put(cluster, ("spec", "topology", "classRef"), {"name": name, "namespace": UNCHECKED})
    names = [f"{name}-{copy}" for copy in range(_COPIES)]
    for obj, each in (cls, name), *((cluster, each) for each in names):
        api.create({**obj, "metadata": {"name": each, "namespace": UNCHECKED}})
    for each in names:
        subject.wait_for(f"the condition of {each}", partial(_has_condition, api, each), interval=0.5)
    for obj in cls, cluster:
        fleet.admits({**obj, "metadata": {"name": name}})
    for each in names:
        api.delete("Cluster", each, UNCHECKED)


def _has_condition(api: Api, name: str) -> bool:
    return bool(reconciled_condition(api.get("Cluster", name, UNCHECKED)))


def _measure(tenant: str, fleet: Fleet, subject: Subject, load: Callable[[], None]) -> None:
    def probe() -> None:
        if any(http_get(subject.replicas[0].health_port, path)[0] != 200 for path in ("/healthz", "/readyz")):
            raise UserError(f"a probe failed beside the tenant {tenant}")

    def admit() -> None:
        if not fleet.admits():
            raise UserError(f"an ordinary Cluster was refused beside the tenant {tenant}")

    def scale() -> None:
        fleet.scale(deployment := fleet.first_deployment(0))
        subject.wait_for("a worker to scale", partial(fleet.has_scaled, deployment), interval=0.02)

    def worst(action: Callable[[], object]) -> float:
        seconds: list[float] = []
        while not (seconds and loading.done()):
            asked = time.monotonic()
            action()
            seconds.append(time.monotonic() - asked)
            time.sleep(_PAUSE_SECONDS)
        return max(seconds)

    actions = {"probes": probe, "admission": admit, "scaling": scale}
    started = time.time()
    with ThreadPoolExecutor(1 + len(actions)) as pool:
        loading = pool.submit(load)
        waits = dict(zip(actions, pool.map(worst, actions.values()), strict=True))
        loading.result()
    ended = time.time()
    renewals = [started, *(each for each in subject.renewals() if started < each < ended), ended]
    waits["lease"] = max(later - earlier for earlier, later in itertools.pairwise(renewals)) - _PAUSE_SECONDS
    figures = {f"{name}_worst_seconds": seconds for name, seconds in waits.items()}
    report("costly", tenant=tenant, seconds=ended - started, **figures, load_average=os.getloadavg()[0])
