"""The controller being measured: a command that reconciles the cluster in KUBECONFIG and serves its webhooks."""

import contextlib
import json
import os
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hack.bench import webhooks
from reconciler.sandbox.audit import Request
from reconciler.sandbox.controller import environment, http_get
from reconciler.sandbox.process import Process, free_port, wait_for
from reconciler.sandbox.server import Server
from reconciler.sandbox.users import User, new_user


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float = 0
    memory_mib: float = 0
    peak_mib: float = 0


class Replica(Process):
    """One process of the controller, with leader election and webhooks. Cluster API's manager has the same flags."""

    def __init__(self, command: str, flags: Sequence[str], server: Server, user: User) -> None:
        self.health_port, self.webhook_port = free_port(), free_port()
        shipped = (
            "--leader-elect",
            "--diagnostics-address=0",
            f"--health-addr=127.0.0.1:{self.health_port}",
            f"--webhook-port={self.webhook_port}",
            f"--webhook-cert-dir={server.folder}",
        )
        argv, log = [*shlex.split(command), *shipped, *flags], server.folder / "controller.log"
        super().__init__("the controller", argv, log, environment(user.kubeconfig))

    def is_ready(self) -> bool:
        return http_get(self.health_port, "/readyz")[0] == 200


class Subject:
    def __init__(self, server: Server, command: str, quiet: float, timeout: float) -> None:
        self.server, self.quiet = server, quiet
        self.replicas: list[Replica] = []  # The oldest comes first.
        self._command, self._timeout = command, timeout
        self._user = new_user(server, server.api)
        server.authority.serving().write(server.folder)

    def start(self, *flags: str) -> None:
        """Starts the first replica, and sends admission to it."""
        webhooks.register(self.server, self.add_replica(*flags).webhook_port)

    def add_replica(self, *flags: str) -> Replica:
        self.replicas.append(Replica(self._command, flags, self.server, self._user))
        return self.replicas[-1]

    def close(self) -> None:
        """Kills every replica, and removes the webhooks and the Lease, so that nothing waits for a dead process."""
        if self.replicas:
            while self.replicas:
                self.replicas.pop().kill()
            webhooks.unregister(self.server)
            self.server.api.request("DELETE", self.server.api.path("Lease"))

    def check(self) -> None:
        """Raises if the controller has ended by itself."""
        for each in self.replicas:
            each.check()

    def usage(self) -> Usage:
        return _usage(self.replicas[0].pid) if self.replicas else Usage()

    def server_cpu_seconds(self) -> float:
        """Returns what the API server and etcd have used."""
        return sum(_usage(pid).cpu_seconds for pid in self.server.pids)

    def requests(self, since: float) -> list[Request]:
        """Watches and Leases aside, which go on whether or not there is work."""
        return [r for r in self._user.requests() if r.time >= since and r.verb != "watch" and r.resource != "leases"]

    def renewals(self) -> list[float]:
        """Returns the time of each write to a Lease."""
        return [r.time for r in self._user.requests() if r.resource == "leases" and r.verb in ("update", "patch")]

    def wait_for(self, what: str, done: Callable[[], bool], interval: float) -> None:
        def check() -> bool:
            self.check()
            return done()

        wait_for(what, check, self._timeout, interval)

    def settle(self, what: str, done: Callable[[], bool]) -> None:
        """Until the controller is quiet and `done`. That is asked only when it is quiet, so as not to slow it."""
        last = time.time()

        def is_settled() -> bool:
            nonlocal last
            last = max([last, *(request.time for request in self.requests(last))])
            if time.time() - last < self.quiet:
                return False
            last = time.time()
            return self._is_resting() and done() and not self.requests(last)

        self.wait_for(what, is_settled, interval=min(1, self.quiet / 2))

    def _is_resting(self) -> bool:
        """A pass over an unchanged fleet may make no request, yet its CPU must be counted."""
        before, pause = self.usage().cpu_seconds, self.quiet / 4
        time.sleep(pause)
        return self.usage().cpu_seconds - before < pause / 10


def _usage(leader: int) -> Usage:
    """Summed over the command's process group, without the guard that we put there."""
    ticks, memory, peak = 0, 0, 0
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, KeyError):  # Processes end as we look.
            stat = (folder / "stat").read_text().rpartition(")")[2].split()
            parent, group = int(stat[1]), int(stat[2])
            if group == leader and (parent != os.getpid() or int(folder.name) == leader):
                status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
                ticks += sum(map(int, stat[11:15]))
                memory += int(status["VmRSS"].split()[0])
                peak += int(status["VmHWM"].split()[0])
    return Usage(ticks / os.sysconf("SC_CLK_TCK"), memory / 1024, peak / 1024)


def count(requests: list[Request]) -> dict[str, int]:
    """Events are counted apart from the other requests."""
    events = sum(request.resource == "events" for request in requests)
    return {
        "requests": len(requests) - events,
        "writes": sum(request.is_write for request in requests),
        "dry_runs": sum(request.dry_run for request in requests),
        "events": events,
    }


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]


def report(phase: str, **figures: object) -> None:
    rounded = {name: round(value, 3) if isinstance(value, float) else value for name, value in figures.items()}
    print(json.dumps({"phase": phase, **rounded}), flush=True)
