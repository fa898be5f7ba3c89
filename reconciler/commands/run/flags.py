"""The groups of flags that only `run` has."""

import hashlib
import secrets
import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators
from prometheus_client import REGISTRY, disable_created_metrics

from api.errors import UserError
from reconciler.commands.flags import Duration
from reconciler.controllers.diagnostics.endpoints import (
    Address,
    serve_open_metrics,
    serve_probes,
    serve_protected_metrics,
)
from reconciler.controllers.manager import Manager, Service
from reconciler.controllers.metrics import FleetCollector
from reconciler.controllers.rollouts.metrics import RolloutCollector
from reconciler.kube.client import Client
from reconciler.kube.config import Connection
from reconciler.kube.lease import Elector
from reconciler.sources.caches import CLUSTER
from reconciler.sources.settings import Settings
from reconciler.webhooks.certificates import Certificate

LEASE = "topologist"
_PORT = validators.Number(gte=0, lte=65535)


@Parameter(name="*", group="Leader election")
@dataclass(frozen=True, kw_only=True)
class ElectionFlags:
    leader_elect: Annotated[
        bool, Parameter(help="Elect a leader among the replicas, with a Lease. Only the leader writes.")
    ] = False
    leader_elect_lease_duration: Annotated[
        Duration, Parameter(help="How long a standby waits before it takes a Lease that is not renewed. Default: 15s.")
    ] = 15
    leader_elect_renew_deadline: Annotated[
        Duration, Parameter(help="How long the leader tries to renew its Lease before it stops. Default: 10s.")
    ] = 10
    leader_elect_retry_period: Annotated[
        Duration, Parameter(help="The time between attempts to take or renew the Lease. Default: 2s.")
    ] = 2
    leader_election_namespace: Annotated[
        str | None,
        Parameter(help="The namespace of the Lease. Default: that of the Pod, or of the kubeconfig's context."),
    ] = None

    def elector(self, client: Client, settings: Settings) -> Elector | None:
        """Builds the leader elector. An observer takes no Lease: it writes nothing and must not block a real leader."""
        if not self.leader_elect or settings.observe:
            return None
        return Elector(
            client,
            self.leader_election_namespace or client.connection.namespace,
            lease_name(settings),
            f"{socket.gethostname()}_{secrets.token_hex(4)}",
            self.leader_elect_lease_duration,
            self.leader_elect_renew_deadline,
            self.leader_elect_retry_period,
        )


def lease_name(settings: Settings) -> str:
    """Returns the Lease's name. Replicas with the same share of the fleet compete for the same Lease."""
    if not settings.namespaces and not settings.selector:
        return LEASE
    share = f"{','.join(sorted(settings.namespaces))}\n{settings.selector}"
    return f"{LEASE}-{hashlib.sha256(share.encode()).hexdigest()[:10]}"


@Parameter(name="*", group="Diagnostics")
@dataclass(frozen=True, kw_only=True)
class DiagnosticsFlags:
    diagnostics_address: Annotated[
        str, Parameter(help="The address of /metrics, or 0 to turn it off. Beyond loopback, it needs TLS and a token.")
    ] = "127.0.0.1:8443"
    diagnostics_cert_dir: Annotated[
        Path | None,
        Parameter(help="A folder with tls.crt and tls.key for /metrics. Default: a self-signed certificate."),
    ] = None
    insecure_diagnostics: Annotated[bool, Parameter(help="Serve /metrics over plain HTTP, to anyone.")] = False
    health_addr: Annotated[str, Parameter(help="The address of /healthz and /readyz, or 0 to turn them off.")] = (
        "127.0.0.1:9440"
    )
    per_cluster_metrics: Annotated[bool, Parameter(help="Export a metric series for each Cluster's condition.")] = False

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


@Parameter(name="*", group="Admission webhooks")
@dataclass(frozen=True, kw_only=True)
class AdmissionFlags:
    webhook_port: Annotated[
        int, Parameter(validator=_PORT, help="The port of the webhooks, or 0 to turn them off.")
    ] = 0
    webhook_host: Annotated[str, Parameter(help="The address that the webhooks listen on, or empty for all.")] = (
        "127.0.0.1"
    )
    webhook_cert_dir: Annotated[Path, Parameter(help="The folder of the serving certificate and its key.")] = Path(
        "/tmp/k8s-webhook-server/serving-certs"
    )
    webhook_cert_name: Annotated[str, Parameter(help="The certificate's file name in that folder.")] = "tls.crt"
    webhook_key_name: Annotated[str, Parameter(help="The key's file name in that folder.")] = "tls.key"

    def certificate(self) -> Certificate:
        return Certificate(
            self.webhook_cert_dir / self.webhook_cert_name, self.webhook_cert_dir / self.webhook_key_name
        )
