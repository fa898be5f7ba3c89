"""Flags of `run`: admission webhooks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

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

    def certificate(self) -> Certificate:
        return Certificate(
            self.webhook_cert_dir / self.webhook_cert_name, self.webhook_cert_dir / self.webhook_key_name
        )
