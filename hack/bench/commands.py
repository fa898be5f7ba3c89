"""The `commands` and `files` scenarios: how long a user waits for `render`, `plan`, `status` and `drift`."""

import functools
import resource
import shlex
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from api.errors import UserError
from api.objects import Object, put
from hack.bench import phases
from hack.bench.fleet import CLASS_NAMESPACE, Fleet, members
from hack.bench.subject import Subject, count, report
from reconciler.sandbox import example
from reconciler.sandbox.controller import TOPOLOGIST, environment
from reconciler.sandbox.process import private_folder
from reconciler.sandbox.server import Server
from reconciler.sandbox.standin import report_control_planes
from reconciler.sandbox.users import new_user

_PLAN_HAS_CHANGES = _HAS_DRIFT = 1
_DRIFTED_SHARE = 10


def run(fleet: Fleet, subject: Subject, runs: int) -> None:
    server = subject.server
    measure(server, "render", runs, "render", "-f", str(example.FOLDER))

    phases.create(fleet, subject)
    report_control_planes(fleet.api)
    subject.close()
    timed = functools.partial(measure, server, clusters=fleet.clusters)
    relabelled = _write(server.folder / "changed.yaml", _class_objects(tier="gold")[-1:])
    timed("plan", runs, "plan", "-f", relabelled, status=_PLAN_HAS_CHANGES)
    timed("status", runs, "status", "-A")
    timed("status, in full", runs, "status", "-A", "--all", "-o", "wide")
    timed("drift", runs, "drift", "-A")
    for index in range(0, fleet.clusters, _DRIFTED_SHARE):
        fleet.edit_by_hand(index)
    timed("drift, in a tenth of the fleet", runs, "drift", "-A", status=_HAS_DRIFT)


def run_on_files(command: Sequence[str], clusters: int, workers: int, runs: int) -> None:
    """Measures `plan --against`, for an edit to the class and for one to a single Cluster."""
    fleet, cls = members(clusters, workers), _class_objects(tier="standard")
    scaled = put(fleet[0], ("spec", "topology", "controlPlane", "replicas"), 5)
    edits = {"a label in the class": [*_class_objects(tier="gold"), *fleet], "one Cluster": [*cls, scaled, *fleet[1:]]}
    with private_folder() as folder:
        before = _write(folder / "before.yaml", [*cls, *fleet])
        for name, objects in edits.items():
            argv = [*command, "plan", "-f", _write(folder / "after.yaml", objects), "--against", before]
            report(f"plan --against, {name}", clusters=clusters, **_timings(argv, None, _PLAN_HAS_CHANGES, runs))


def _class_objects(tier: str) -> list[Object]:
    objects = [put(each, ("metadata", "namespace"), CLASS_NAMESPACE) for each in example.class_objects()]
    objects[-1]["spec"]["workers"]["machineDeployments"][0]["metadata"]["labels"]["tier"] = tier
    return objects


def _write(path: Path, objects: Sequence[Object]) -> str:
    path.write_text(yaml.safe_dump_all(objects))
    return str(path)


def measure(server: Server, phase: str, runs: int, *args: str, status: int = 0, **facts: int) -> None:
    user = new_user(server, server.api)
    timings = _timings([*TOPOLOGIST, *args], environment(user.kubeconfig), status, runs)
    requests = {f"{name}_per_run": total / runs for name, total in count(user.requests()).items()}
    report(phase, **facts, **timings, **requests)


def _timings(argv: Sequence[str], env: Mapping[str, str] | None, status: int, runs: int) -> dict[str, float]:
    seconds, cpu_seconds = zip(*(_time(argv, env, status) for _ in range(runs)), strict=True)
    return {
        "runs": runs,
        "median_seconds": statistics.median(seconds),
        "worst_seconds": max(seconds),
        "median_cpu_seconds": statistics.median(cpu_seconds),
    }


def _time(argv: Sequence[str], env: Mapping[str, str] | None, status: int) -> tuple[float, float]:
    """Runs the command, and returns the seconds that it took and the CPU seconds that it used itself."""
    started, used = time.monotonic(), _cpu_of_children()
    result = subprocess.run(argv, env=env, capture_output=True, text=True)
    if result.returncode != status or not result.stdout:
        raise UserError(f"{shlex.join(argv)} ended with status {result.returncode}:\n{result.stderr}")
    return time.monotonic() - started, _cpu_of_children() - used


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
