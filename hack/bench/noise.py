"""The `noise` scenario: a steady stream of status updates, none of which changes a topology's inputs."""

import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from api import keys
from api.objects import Object, name_of
from hack.bench import phases
from hack.bench.fleet import Fleet
from hack.bench.subject import Subject, count, report
from reconciler.sandbox.client import Api
from reconciler.sandbox.controller import http_get
from reconciler.sandbox.standin import report_control_planes

_SENDERS = 16
_MEMORY_SAMPLES = 10


def run(fleet: Fleet, subject: Subject, machines: int, rate: float, seconds: float) -> None:
    phases.create(fleet, subject)
    report_control_planes(fleet.api)
    deployments = fleet.deployments()
    members = [_machine(owner, number) for number, owner in zip(range(machines), itertools.cycle(deployments))]
    fleet.create_all(members)
    subject.settle("the Machines to be taken in", lambda: True)

    before, started = subject.usage(), time.time()
    noise = _Noise(fleet.api, members, deployments, rate, started, started + seconds)
    with ThreadPoolExecutor(_SENDERS) as pool:
        sent = pool.map(noise.send, range(_SENDERS))
        memory, probes = _observe(subject, started, seconds)
        updates = sum(sent)
    elapsed = time.time() - started
    report(
        "noise",
        machines=machines,
        seconds=elapsed,
        updates_per_second=updates / elapsed,
        **count(subject.requests(started)),
        cpu_share=(subject.usage().cpu_seconds - before.cpu_seconds) / elapsed,
        memory_mib=[round(mib, 1) for mib in (before.memory_mib, *memory)],
        **_probe_figures(probes),
    )


def _machine(deployment: Object, number: int) -> Object:
    template = deployment["spec"]["template"]
    metadata = {
        "name": f"machine-{number}",
        "namespace": deployment["metadata"]["namespace"],
        "labels": {**template["metadata"]["labels"], keys.MACHINE_SET_DEPLOYMENT: name_of(deployment)},
    }
    return {"apiVersion": keys.API_VERSION, "kind": "Machine", "metadata": metadata, "spec": template["spec"]}


@dataclass(frozen=True)
class _Noise:
    api: Api
    machines: list[Object]
    deployments: list[Object]
    rate: float
    start: float
    end: float

    def send(self, first: int) -> int:
        """One sender's share of the schedule. Returns how many it sent, which is fewer if the server lags."""
        numbers = range(first, int((self.end - self.start) * self.rate), _SENDERS)
        for sent, number in enumerate(numbers):
            time.sleep(max(0, self.start + number / self.rate - time.time()))
            if time.time() > self.end:
                return sent
            self._update(number)
        return len(numbers)

    def _update(self, number: int) -> None:
        """Nine in ten go to a Machine. Each says something new, or the server would send no event."""
        targets, index = (self.machines, number) if number % 10 else (self.deployments, number // 10)
        target = targets[index % len(targets)]
        condition = {
            "type": "Heartbeat",
            "status": "True",
            "reason": "Beating",
            "message": f"beat {number}",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }
        self.api.status(target["kind"], name_of(target), {"conditions": [condition]}, target["metadata"]["namespace"])


def _observe(subject: Subject, started: float, seconds: float) -> tuple[list[float], list[tuple[int, float]]]:
    """Resident memory at even intervals, and the status and milliseconds of a few probes a second."""
    memory, probes = [], []
    for sample in range(1, _MEMORY_SAMPLES + 1):
        while (remaining := started + seconds * sample / _MEMORY_SAMPLES - time.time()) > 0:
            asked, status = time.monotonic(), http_get(subject.replicas[0].health_port, "/healthz")[0]
            probes.append((status, 1000 * (time.monotonic() - asked)))
            time.sleep(min(remaining, 0.25))
        memory.append(subject.usage().memory_mib)
    subject.check()
    return memory, probes


def _probe_figures(probes: list[tuple[int, float]]) -> dict[str, float]:
    latencies = [latency for _, latency in probes]
    return {
        "probes_failed": sum(status != 200 for status, _ in probes),
        "probe_median_ms": statistics.median(latencies),
        "probe_worst_ms": max(latencies),
    }
