"""Flags of `run`: admission webhooks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from reconciler.controllers.manager import Manager
from reconciler.webhooks.certificates import Certificate

_PORT = validators.Number(gte=0, lte=65535)


@Parameter(name="*", group="Admission webhooks")
@dataclass(frozen=True, kw_only=True)
class AdmissionFlags:
    webhook_port: Annotated[int, Parameter(validator=_PORT, help="Where to serve the webhooks; 0 for nowhere.")] = 0
    webhook_host: Annotated[str, Parameter(help="The address to listen on; empty for all.")] = "127.0.0.1"
    webhook_cert_dir: Annotated[Path, Parameter(help="The folder of the certificate and its key.")] = Path(
        "/tmp/k8s-webhook-server/serving-certs"
    )
    webhook_cert_name: Annotated[str, Parameter(help="The certificate's file in it.")] = "tls.crt"
    webhook_key_name: Annotated[str, Parameter(help="The key's file in it.")] = "tls.key"

    def install(self, manager: Manager) -> None:
        if self.webhook_port:
            from reconciler.webhooks.server import WebhookServer  # Late, so that a start without it is quicker.

            folder = self.webhook_cert_dir
            certificate = Certificate(folder / self.webhook_cert_name, folder / self.webhook_key_name)
            server = WebhookServer(manager, self.webhook_host, self.webhook_port, certificate)
            manager.services.append(server.run)
            manager.readiness_checks.append(server.readiness_fault)
