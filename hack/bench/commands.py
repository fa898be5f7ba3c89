"""The `commands` scenario: how long a user waits for `render`, `plan`, `status` and `drift`."""

import functools
import json
import resource
import statistics
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from api.errors import UserError
from hack.bench import phases
from hack.bench.fleet import CLASS_NAMESPACE, Fleet
from hack.bench.subject import Subject, count, report
from reconciler.sandbox import example
from reconciler.sandbox.controller import TOPOLOGIST, environment
from reconciler.sandbox.server import Server
from reconciler.sandbox.standin import report_control_planes
from reconciler.sandbox.users import new_user

_PLAN_HAS_CHANGES = _HAS_DRIFT = 1
_DRIFTED_SHARE = 10


def run(server: Server, fleet: Fleet, subject: Subject, runs: int) -> None:
    _measure(server, "render", runs, "render", "-f", str(example.FOLDER))

    phases.create(fleet, subject)
    report_control_planes(fleet.api)
    subject.close()
    measure = functools.partial(_measure, server, clusters=fleet.clusters)
    measure("plan", runs, "plan", "-f", str(_write_relabelled_class(server.folder)), status=_PLAN_HAS_CHANGES)
    measure("status", runs, "status", "-A")
    measure("status, in full", runs, "status", "-A", "--all", "-o", "wide")
    measure("drift", runs, "drift", "-A")
    for index in range(0, fleet.clusters, _DRIFTED_SHARE):
        fleet.edit_by_hand(index)
    measure("drift, in a tenth of the fleet", runs, "drift", "-A", status=_HAS_DRIFT)


def _write_relabelled_class(folder: Path) -> Path:
    cluster_class = example.class_objects()[-1]
    cluster_class["spec"]["workers"]["machineDeployments"][0]["metadata"]["labels"]["tier"] = "gold"
    cluster_class["metadata"]["namespace"] = CLASS_NAMESPACE
    path = folder / "changed.json"
    path.write_text(json.dumps(cluster_class))
    return path


def _measure(server: Server, phase: str, runs: int, *args: str, status: int = 0, **facts: int) -> None:
    user = new_user(server, server.api)
    seconds, cpu_seconds = zip(*(_time(user.kubeconfig, args, status) for _ in range(runs)), strict=True)
    report(
        phase,
        **facts,
        runs=runs,
        median_seconds=statistics.median(seconds),
        worst_seconds=max(seconds),
        median_cpu_seconds=statistics.median(cpu_seconds),
        **{f"{name}_per_run": total / runs for name, total in count(user.requests()).items()},
    )


def _time(kubeconfig: Path, args: Sequence[str], status: int) -> tuple[float, float]:
    """Runs the command, and returns the seconds that it took and the CPU seconds that it used itself."""
    started, used = time.monotonic(), _cpu_of_children()
    result = subprocess.run([*TOPOLOGIST, *args], env=environment(kubeconfig), capture_output=True, text=True)
    if result.returncode != status or not result.stdout:
        raise UserError(f"topologist {args[0]} ended with status {result.returncode}:\n{result.stderr}")
    return time.monotonic() - started, _cpu_of_children() - used


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
