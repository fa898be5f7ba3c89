"""The `costly` scenario: how long everything else waits while costly Clusters are reconciled or admitted."""

import base64
import itertools
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import yaml

from api.errors import UserError
from api.objects import Object, put
from hack.bench.fleet import Fleet
from hack.bench.subject import Subject, report
from hack.bench.tenants import TENANTS
from reconciler.sandbox import example
from reconciler.sandbox.client import Api, ApiError
from reconciler.sandbox.controller import http_get
from reconciler.sandbox.process import free_port
from reconciler.sandbox.roles import reconciled_condition
from reconciler.sandbox.server import Server

_WEBHOOKS = Path(__file__).parents[2] / "config/base/webhooks/webhooks.yaml"
_UNCHECKED = "unchecked"  # A namespace that the webhooks leave out, so that it can store what they would refuse.
_COPIES = 2
_IDLE_SECONDS = 10
_PAUSE_SECONDS = 0.1


def run(server: Server, fleet: Fleet, subject: Subject, tenants: Iterable[str]) -> None:
    """Reports the waits with no costly Cluster, and then with each tenant's, stored and sent for admission."""
    api, port = fleet.api, free_port()
    server.authority.serving().write(server.folder, "webhook")
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _UNCHECKED}})
    for template in example.class_objects()[:-1]:
        api.create(put(template, ("metadata", "namespace"), _UNCHECKED))
    fleet.create()
    subject.start(
        *("--leader-elect", f"--leader-elect-retry-period={_PAUSE_SECONDS}s", f"--webhook-port={port}"),
        *(f"--webhook-cert-dir={server.folder}", "--webhook-cert-name=webhook.crt", "--webhook-key-name=webhook.key"),
    )
    subject.settle("the Clusters to be created", fleet.is_created)
    _register(server, port)
    subject.wait_for("the webhooks to be called", lambda: _admit(fleet)["spec"]["topology"].get("variables"), 0.1)

    _measure("none", fleet, subject, partial(time.sleep, _IDLE_SECONDS))
    for number, name in enumerate(tenants):
        _measure(name, fleet, subject, partial(_be_costly, api, subject, f"costly-{number}", *TENANTS[name]()))


def _register(server: Server, port: int) -> None:
    """Registers the webhooks as they are shipped, at a loopback port."""
    checked = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [_UNCHECKED]}
    for configuration in yaml.safe_load_all(_WEBHOOKS.read_text()):
        for webhook in configuration["webhooks"]:
            url = f"https://127.0.0.1:{port}{webhook['clientConfig']['service']['path']}"
            webhook["clientConfig"] = {"url": url, "caBundle": base64.b64encode(server.authority.cert).decode()}
            webhook["namespaceSelector"] = {"matchExpressions": [checked]}
        server.api.create(configuration)


def _be_costly(api: Api, subject: Subject, name: str, cls: Object, cluster: Object) -> None:
    """Stores the class and its Clusters, waits for their conditions, and asks for the admission of both."""
    cluster = put(cluster, ("spec", "topology", "classRef"), {"name": name, "namespace": _UNCHECKED})
    names = [f"{name}-{copy}" for copy in range(_COPIES)]
    for obj, each in (cls, name), *((cluster, each) for each in names):
        api.create({**obj, "metadata": {"name": each, "namespace": _UNCHECKED}})
    for each in names:
        subject.wait_for(f"the condition of {each}", partial(_has_condition, api, each), interval=0.5)
    for obj in cls, cluster:
        with suppress(ApiError):
            _dry_run(api, {**obj, "metadata": {"name": name}})
    for each in names:
        api.delete("Cluster", each, _UNCHECKED)


def _has_condition(api: Api, name: str) -> bool:
    return bool(reconciled_condition(api.get("Cluster", name, _UNCHECKED)))


def _measure(tenant: str, fleet: Fleet, subject: Subject, load: Callable[[], None]) -> None:
    def probe() -> None:
        if (port := subject.health_port) and any(http_get(port, path)[0] != 200 for path in ("/healthz", "/readyz")):
            raise UserError(f"a probe failed beside the tenant {tenant}")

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

    actions = {"probes": probe, "admission": partial(_admit, fleet), "scaling": scale}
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


def _admit(fleet: Fleet) -> Object:
    return _dry_run(fleet.api, fleet.cluster("ordinary", fleet.api.namespace))


def _dry_run(api: Api, obj: Object) -> Object:
    answer: Object = api.request("POST", f"{api.path(obj['kind'])}?dryRun=All", obj)
    return answer
