"""The `fleet` scenario: what a controller spends on each of the everyday changes."""

import statistics
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from api.errors import UserError
from api.objects import Object, name_of
from hack.bench.fleet import Fleet
from hack.bench.subject import Subject, count, percentile, report

_IDLE_EDITS = 20
_ADMISSION_PAUSE_SECONDS = 0.01


def run(fleet: Fleet, subject: Subject) -> None:
    create(fleet, subject)
    relabel(fleet, subject)
    rotate(fleet, subject)
    _edit_while_idle(fleet, subject)
    _edit_during_fan_out(fleet, subject)
    _admit_during_fan_out(fleet, subject)
    _start_cold(fleet, subject)


def start(fleet: Fleet, subject: Subject, *flags: str) -> None:
    """Creates the class, and starts the controller."""
    fleet.create_class()
    subject.start(*flags)
    subject.wait_for("the webhooks to be called", fleet.has_webhooks, 0.1)
    subject.settle("the controller to be idle", lambda: True)


def create(fleet: Fleet, subject: Subject, *flags: str) -> None:
    start(fleet, subject, *flags)
    measure("create", fleet, subject, fleet.create_clusters, fleet.is_created)


def relabel(fleet: Fleet, subject: Subject) -> None:
    measure("label change", fleet, subject, lambda: fleet.set_tier("gold"), lambda: fleet.has_tier("gold"))


def rotate(fleet: Fleet, subject: Subject) -> None:
    old = fleet.machine_templates()
    measure(
        "rotation", fleet, subject, fleet.switch_machine_template, lambda: old.isdisjoint(fleet.machine_templates())
    )


def measure(name: str, fleet: Fleet, subject: Subject, action: Callable[[], None], done: Callable[[], bool]) -> None:
    """Reports a phase. Its seconds run from the start of the action to the last write, by the API server's clock."""
    before, server_cpu, started = subject.usage(), subject.server_cpu_seconds(), time.time()
    action()
    acted = time.time()
    subject.settle(f"the end of phase '{name}'", done)
    requests, after = subject.requests(started), subject.usage()
    report(
        name,
        clusters=fleet.clusters,
        workers=fleet.workers,
        seconds=max(request.time for request in requests if request.is_write) - started,
        action_seconds=acted - started,
        **count(requests),
        cpu_seconds=after.cpu_seconds - before.cpu_seconds,
        server_cpu_seconds=subject.server_cpu_seconds() - server_cpu,
        start_mib=before.memory_mib,
        peak_mib=after.peak_mib,
    )


def time_edit(fleet: Fleet, subject: Subject, deployment: Object) -> float:
    """Scales a worker through its Cluster, and returns the milliseconds until its MachineDeployment follows."""
    started = time.monotonic()
    fleet.scale(deployment)
    subject.wait_for("an edit to be carried out", lambda: fleet.has_scaled(deployment), interval=0.005)
    return 1000 * (time.monotonic() - started)


def time_admissions(fleet: Fleet, stop: Event) -> list[tuple[float, float, bool]]:
    """Asks for admissions until `stop`. Returns each one's start, its milliseconds, and whether it was admitted."""
    samples = []
    while not stop.wait(_ADMISSION_PAUSE_SECONDS):
        began, admitted = time.time(), bool(fleet.admits())
        samples.append((began, 1000 * (time.time() - began), admitted))
    return samples


def _edit_while_idle(fleet: Fleet, subject: Subject) -> None:
    before, started = subject.usage(), time.time()
    edited = (fleet.first_deployment(number % fleet.clusters) for number in range(_IDLE_EDITS))
    latencies = [time_edit(fleet, subject, deployment) for deployment in edited]
    subject.settle("the edits to end", lambda: True)
    report(
        "one edit, idle",
        edits=len(latencies),
        median_ms=statistics.median(latencies),
        worst_ms=max(latencies),
        **count(subject.requests(started)),
        cpu_seconds=subject.usage().cpu_seconds - before.cpu_seconds,
    )


def _edit_during_fan_out(fleet: Fleet, subject: Subject) -> None:
    """`edits_in_fan_out` says how many began before the fan-out's last write: a small fleet's is over too soon."""
    indexes = dict.fromkeys(fleet.clusters * tenths // 10 for tenths in (9, 5, 7, 3, 1))
    edited = [fleet.first_deployment(index) for index in indexes]
    started = time.time()
    fleet.set_tier("silver")
    subject.wait_for("the fan-out to begin", lambda: bool(_fan_out(subject, started)), 0.02)
    edits = [(time.time(), time_edit(fleet, subject, deployment)) for deployment in edited]
    subject.settle("the fan-out to end", lambda: fleet.has_tier("silver"))
    ended = max(_fan_out(subject, started, but=set(map(name_of, edited))), default=started)
    latencies = [latency for _, latency in edits]
    report(
        "one edit, during a fan-out",
        edits=len(edits),
        edits_in_fan_out=sum(began < ended for began, _ in edits),
        median_ms=statistics.median(latencies),
        worst_ms=max(latencies),
    )


def _admit_during_fan_out(fleet: Fleet, subject: Subject) -> None:
    """Counts the admissions from the start of the edit to the class until the last write that it causes."""
    stop, started = Event(), time.time()
    with ThreadPoolExecutor(1) as pool:
        sampling = pool.submit(time_admissions, fleet, stop)
        try:
            fleet.set_tier("bronze")
            writes = fleet.clusters * fleet.workers
            subject.wait_for("the fan-out to end", lambda: len(_fan_out(subject, started)) >= writes, 0.5)
        finally:
            stop.set()
    subject.settle("the fan-out to end", lambda: fleet.has_tier("bronze"))
    ended, samples = max(_fan_out(subject, started)), sampling.result()
    if not all(admitted for _, _, admitted in samples):
        raise UserError("an ordinary Cluster was refused during the fan-out")
    latencies = [latency for began, latency, _ in samples if began < ended]
    report(
        "admission, during a fan-out",
        admissions=len(latencies),
        **({"median_ms": statistics.median(latencies), "p99_ms": percentile(latencies, 0.99)} if latencies else {}),
    )


def _fan_out(subject: Subject, since: float, but: Collection[str] = ()) -> list[float]:
    """Returns the time of each write to a MachineDeployment."""
    writes = (each for each in subject.requests(since) if each.is_write and each.resource == "machinedeployments")
    return [each.time for each in writes if each.name not in but]


def _start_cold(fleet: Fleet, subject: Subject) -> None:
    subject.close()
    subject.wait_for("the webhooks to be gone", lambda: bool(fleet.admits()), 0.05)
    edited = fleet.first_deployment(fleet.clusters - 1)
    fleet.scale(edited)
    measure("cold start", fleet, subject, subject.start, lambda: fleet.has_scaled(edited))
