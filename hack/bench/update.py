"""The `update` scenario: what users notice of a rolling update of the controller's two replicas."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from hack.bench import phases, webhooks
from hack.bench.fleet import Fleet
from hack.bench.service import Service, running_service
from hack.bench.subject import Subject, report
from reconciler.sandbox.client import ApiError

_REPLICAS = 2
_PRE_STOP_SECONDS = 5  # As in the chart.
_EDIT_PAUSE_SECONDS = 0.05


def run(fleet: Fleet, subject: Subject, runs: int) -> None:
    phases.create(fleet, subject)
    with running_service() as service:
        _add_replica(subject, service)
        webhooks.register(subject.server, service.port)
        for _ in range(runs):
            subject.settle("the replicas to be idle", lambda: True)
            _measure(fleet, subject, service)


def _measure(fleet: Fleet, subject: Subject, service: Service) -> None:
    stop = Event()
    with ThreadPoolExecutor(2) as pool:
        admitting = pool.submit(phases.time_admissions, fleet, stop)
        editing = pool.submit(_time_edits, fleet, subject, stop)
        try:
            for _ in range(_REPLICAS):
                _add_replica(subject, service)
                old = subject.replicas.pop(0)
                service.endpoints = [each.webhook_port for each in subject.replicas]
                time.sleep(_PRE_STOP_SECONDS)
                old.stop()
            time.sleep(subject.quiet)
        finally:
            stop.set()
    admissions, edits = admitting.result(), editing.result()
    report(
        "rolling update",
        clusters=fleet.clusters,
        admissions=len(admissions) + len(edits),
        failed_admissions=sum(not admitted for _, _, admitted in admissions) + edits.count(None),
        worst_admission_ms=max(latency for _, latency, _ in admissions),
        worst_edit_ms=max(filter(None, edits)),
    )


def _add_replica(subject: Subject, service: Service) -> None:
    subject.wait_for("a new replica to be ready", subject.add_replica().is_ready, 0.1)
    service.endpoints = [each.webhook_port for each in subject.replicas]


def _time_edits(fleet: Fleet, subject: Subject, stop: Event) -> list[float | None]:
    """Edits one Cluster after another until `stop`. Returns each edit's milliseconds, or None for a refused one."""
    latencies: list[float | None] = []
    indexes = itertools.cycle(range(fleet.clusters))
    while not stop.wait(_EDIT_PAUSE_SECONDS):
        try:
            latencies.append(phases.time_edit(fleet, subject, fleet.first_deployment(next(indexes))))
        except ApiError:
            latencies.append(None)
    return latencies
