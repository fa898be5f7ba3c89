"""`topologist run` as a child process, observed through its probes and metrics."""

import contextlib
import http.client
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from reconciler.sandbox.process import Process, free_port, wait_for

# -P keeps a folder named `api` or `reconciler` in the user's working directory from shadowing ours.
TOPOLOGIST = (sys.executable, "-P", "-m", "reconciler.commands")


def http_get(port: int, path: str) -> tuple[int, str]:
    """Gets a path from a loopback port, and returns the status and body. The status is 0 if nothing answers."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, http.client.HTTPException):
            return 0, ""


class Controller(Process):
    def __init__(
        self, kubeconfig: Path, log: Path, flags: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> None:
        self.metrics_port, self.health_port = free_port(), free_port()
        addresses = (
            f"--diagnostics-address=127.0.0.1:{self.metrics_port}",
            f"--health-addr=127.0.0.1:{self.health_port}",
        )
        argv = [*TOPOLOGIST, "run", *addresses, *flags]
        super().__init__("topologist run", argv, log, {**environment(kubeconfig), **(env or {})})

    def probe(self, path: str) -> int:
        """Returns the HTTP status of `/healthz` or `/readyz`."""
        return http_get(self.health_port, path)[0]

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            self.check()
            return self.probe("/readyz") == 200

        wait_for("the controller to be ready", is_ready)

    def samples(self) -> list[Sample]:
        status, text = http_get(self.metrics_port, "/metrics")
        if status != 200:
            self.check()
            raise ConnectionError(f"the controller's /metrics answered {status or 'nothing'}")
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def environment(kubeconfig: Path) -> dict[str, str]:
    """Returns this process's environment, with KUBECONFIG set to the sandbox's and without proxy settings."""
    inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return {**inherited, "KUBECONFIG": str(kubeconfig)}
