"""The whole sandbox: an API server with the CRDs, the controller and the stand-in provider."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

from reconciler.sandbox.clusters import tend_clusters
from reconciler.sandbox.controller import Controller
from reconciler.sandbox.crds import install_crds, sandbox_crds
from reconciler.sandbox.server import Server, running_server


@dataclass(frozen=True)
class Sandbox:
    server: Server
    controller: Controller

    def tend(self) -> None:
        """Runs the stand-in provider once. Raises if any of the programs has ended."""
        self.server.check()
        self.controller.check()
        tend_clusters(self.server.api)

    def serve(self) -> NoReturn:
        while True:
            self.tend()
            time.sleep(0.5)


@contextlib.contextmanager
def running_sandbox(run_flags: Sequence[str] = ()) -> Iterator[Sandbox]:
    with running_server() as server:
        install_crds(server.api, sandbox_crds())
        with Controller(server.kubeconfig, server.folder / "controller.log", run_flags) as controller:
            controller.wait_until_ready()
            yield Sandbox(server, controller)
