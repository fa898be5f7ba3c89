"""Registers the Cluster and ClusterClass webhooks as they are shipped, at a loopback port."""

import base64
from pathlib import Path

import yaml

from api.objects import Object, name_of
from reconciler.sandbox.server import Server
from reconciler.webhooks import teardown

UNCHECKED = "unchecked"  # A namespace that the webhooks leave out, so that it can store what they would refuse.
_SHIPPED = Path(__file__).parents[2] / "config/base/webhooks/webhooks.yaml"


def register(server: Server, port: int) -> None:
    """Registers them, or moves them to another port. Cluster API's webhooks have the same paths."""
    checked = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [UNCHECKED]}
    for configuration in _shipped():
        entries = [
            {
                **each,
                "clientConfig": {
                    "url": f"https://127.0.0.1:{port}{path}",
                    "caBundle": base64.b64encode(server.authority.cert).decode(),
                },
                "namespaceSelector": {"matchExpressions": [checked]},
            }
            for each in configuration["webhooks"]
            if (path := each["clientConfig"]["service"]["path"]) != teardown.PATH
        ]
        server.api.apply({**configuration, "webhooks": entries})


def unregister(server: Server) -> None:
    for configuration in _shipped():
        if server.api.find(configuration["kind"], name_of(configuration)):
            server.api.delete(configuration["kind"], name_of(configuration))


def _shipped() -> list[Object]:
    return list(yaml.safe_load_all(_SHIPPED.read_text()))
