"""Runs a release's controller on a sandbox API server, and records what it stores and exposes in a folder."""

import argparse
import contextlib
import json
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from api.objects import Object, drop, name_of
from hack.release import shared
from hack.release.scenario import Scenario
from reconciler.sandbox.controller import environment, http_get
from reconciler.sandbox.crds import install_crds, sandbox_crds
from reconciler.sandbox.process import Process, exit_on_signals, free_port, wait_for
from reconciler.sandbox.server import Server, running_server


def record(server: Server, command: Sequence[str], folder: Path) -> None:
    api, env = server.api, environment(server.kubeconfig)
    install_crds(api, sandbox_crds())
    api.namespace = name_of(
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": shared.NAMESPACE}})
    )
    scenario = Scenario(api, lambda *args: subprocess.run([*command, *args, "-n", api.namespace], env=env, check=True))

    def settled() -> list[Object]:
        before = shared.stored(api)
        scenario.report()
        time.sleep(2)
        return before if before == shared.stored(api) else []

    with _running(server, command, shared.RUN_FLAGS, env):
        scenario.build()
        objects = wait_for("the objects to stop changing", settled)
        facts: Object = {"leases": list(map(name_of, api.list("Lease"))), "namesAfterBrake": scenario.release_brake()}
    with _running(server, command, shared.metrics_flags(server), env | shared.METRICS_ENV) as port:
        facts["metrics"] = shared.metrics(port)
    folder.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(drop(obj, ("metadata", "resourceVersion")), separators=(",", ":")) for obj in objects)
    (folder / "objects.jsonl").write_text("".join(f"{line}\n" for line in lines))
    (folder / "facts.json").write_text(json.dumps(facts, indent=1, sort_keys=True) + "\n")
    print(f"Recorded {len(objects)} objects and {len(facts['metrics'])} metrics in {folder}")


@contextlib.contextmanager
def _running(server: Server, command: Sequence[str], flags: Sequence[str], env: dict[str, str]) -> Iterator[int]:
    """Runs the controller, and yields the port of its metrics once it is ready."""
    metrics, health = free_port(), free_port()
    argv = [*command, "run", f"--diagnostics-address=127.0.0.1:{metrics}", f"--health-addr=127.0.0.1:{health}", *flags]
    with Process("the controller", argv, server.folder / "controller.log", env) as controller:

        def is_ready() -> bool:
            controller.check()
            return http_get(health, "/readyz")[0] == 200

        wait_for("the controller to be ready", is_ready)
        yield metrics


def main() -> None:
    parser = argparse.ArgumentParser(prog="hack/record-release", description=__doc__)
    parser.add_argument("folder", type=Path, help="such as tests/releases/NAME; relative to the checkout")
    parser.add_argument("command", nargs="+", help="the release's `topologist`; put -- before one that has flags")
    options = parser.parse_args()
    exit_on_signals()
    with running_server() as server:
        record(server, options.command, options.folder)


if __name__ == "__main__":
    main()
