"""Flags of `run`: metrics and probes."""

import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from prometheus_client import REGISTRY, disable_created_metrics

from api.errors import UserError
from reconciler.controllers.diagnostics.endpoints import (
    Address,
    serve_open_metrics,
    serve_probes,
    serve_protected_metrics,
)
from reconciler.controllers.manager import Manager, Service
from reconciler.controllers.metrics import FleetCollector
from reconciler.controllers.rollouts.metrics import RolloutCollector
from reconciler.kube.config import Connection
from reconciler.sources.caches import CLUSTER
from reconciler.webhooks.certificates import Certificate


@Parameter(name="*", group="Diagnostics")
@dataclass(frozen=True, kw_only=True)
class DiagnosticsFlags:
    diagnostics_address: Annotated[
        str, Parameter(help="Where to serve /metrics; 0 for nowhere. Off loopback, it takes TLS and a token.")
    ] = "127.0.0.1:8443"
    diagnostics_cert_dir: Annotated[
        Path | None, Parameter(help="A folder with tls.crt and tls.key for it. Default: a self-signed certificate.")
    ] = None
    insecure_diagnostics: Annotated[bool, Parameter(help="Serve /metrics over plain HTTP, to anyone.")] = False
    health_addr: Annotated[str, Parameter(help="Where to serve /healthz and /readyz; 0 for nowhere.")] = (
        "127.0.0.1:9440"
    )
    per_cluster_metrics: Annotated[bool, Parameter(help="Add a series for each Cluster's condition.")] = False

    def services(self, manager: Manager, connection: Connection) -> Iterator[Service]:
        """Registers the metrics that are read from the caches, and yields the servers of metrics and probes."""
        disable_created_metrics()  # type: ignore[no-untyped-call]
        REGISTRY.register(FleetCollector(lambda: manager.caches.all(CLUSTER), per_cluster=self.per_cluster_metrics))
        REGISTRY.register(RolloutCollector(manager.caches))
        if health := Address.parse("--health-addr", self.health_addr):
            yield partial(serve_probes, health, manager)
        if address := Address.parse("--diagnostics-address", self.diagnostics_address):
            tls = self.tls(address)
            yield (
                partial(serve_protected_metrics, address, tls, connection)
                if tls
                else partial(serve_open_metrics, address)
            )

    def tls(self, address: Address) -> ssl.SSLContext | None:
        """Returns the TLS setup, or None if metrics are open. A given certificate protects them on loopback too."""
        if folder := self.diagnostics_cert_dir:
            if self.insecure_diagnostics:
                raise UserError("--insecure-diagnostics and --diagnostics-cert-dir cannot go together")
            return Certificate(folder / "tls.crt", folder / "tls.key").context
        if self.insecure_diagnostics or address.is_loopback:
            return None
        # Imported late: cryptography takes memory for good, and a Pod with a mounted certificate has no use for it.
        from reconciler.controllers.diagnostics.self_signed import self_signed_context

        return self_signed_context()
