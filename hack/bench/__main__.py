"""Measures a controller on a fleet of the example class, in the sandbox. Prints one line of JSON a phase."""

import argparse
import contextlib
import shlex
import sys
from collections.abc import Iterator

from api.errors import UserError
from hack.bench import churn, commands, costly, floor, history, noise, paced, phases, update
from hack.bench.fleet import Fleet
from hack.bench.subject import Subject
from hack.bench.tenants import TENANTS
from reconciler.sandbox.controller import TOPOLOGIST
from reconciler.sandbox.crds import install_crds, sandbox_crds
from reconciler.sandbox.process import exit_on_signals
from reconciler.sandbox.server import Server, running_server


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "hack/benchmark", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    scenarios = "fleet", "floor", "update", "paced", "noise", "commands", "files", "history", "churn", "costly"
    add("scenario", nargs="?", choices=scenarios, default="fleet", help="what to measure")
    add(
        "--controller",
        metavar="COMMAND",
        default=f"{shlex.join(TOPOLOGIST)} run",
        help="run with KUBECONFIG set, and given the flags for leader election, webhooks and probes",
    )
    add("--command", default=shlex.join(TOPOLOGIST), help="files: the topologist to run")
    add("--clusters", type=positive, default=200, help="Clusters in the fleet")
    add("--workers", type=positive, default=2, help="MachineDeployments in each Cluster")
    add("--quiet", type=float, default=4, help="seconds without a request that end a phase")
    add("--timeout", type=positive, default=1800, help="seconds that a phase may take")
    add("--machines", type=positive, default=20_000, help="noise: Machines in the fleet")
    add("--rate", type=positive, default=200, help="noise: status updates a second")
    add("--seconds", type=positive, default=120, help="noise: how long it lasts")
    add("--runs", type=positive, default=5, help="floor, update, commands, files, history: how often each is run")
    add("--rounds", type=positive, default=10, help="churn: how often the fleet is created and deleted")
    add("--tenants", nargs="+", choices=TENANTS, default=list(TENANTS), metavar="NAME", help="costly: which to try")
    options = parser.parse_args()
    if options.quiet <= 0:
        parser.error("--quiet must be above 0")
    return options


@contextlib.contextmanager
def new_fleet(options: argparse.Namespace) -> Iterator[tuple[Server, Fleet]]:
    with running_server(audited=True) as server:
        install_crds(server.api, sandbox_crds())
        yield server, Fleet(server.api, options.clusters, options.workers)


@contextlib.contextmanager
def new_subject(options: argparse.Namespace) -> Iterator[tuple[Fleet, Subject]]:
    with (
        new_fleet(options) as (server, fleet),
        contextlib.closing(Subject(server, options.controller, options.quiet, options.timeout)) as subject,
    ):
        yield fleet, subject


def measure(options: argparse.Namespace) -> None:
    if options.scenario == "files":
        commands.run_on_files(shlex.split(options.command), options.clusters, options.workers, options.runs)
    elif options.scenario == "floor":
        with new_subject(options) as (fleet, subject):
            writes = floor.record(fleet, subject)
        for _ in range(options.runs):
            with new_fleet(options) as (server, fleet):
                floor.replay(server, fleet, writes)
    else:
        with new_subject(options) as (fleet, subject):
            measure_controller(options, fleet, subject)


def measure_controller(options: argparse.Namespace, fleet: Fleet, subject: Subject) -> None:
    match options.scenario:
        case "fleet":
            phases.run(fleet, subject)
        case "update":
            update.run(fleet, subject, options.runs)
        case "paced":
            paced.run(fleet, subject)
        case "noise":
            noise.run(fleet, subject, options.machines, options.rate, options.seconds)
        case "commands":
            commands.run(fleet, subject, options.runs)
        case "history":
            history.run(subject.server, fleet, options.runs)
        case "churn":
            churn.run(fleet, subject, options.rounds)
        case "costly":
            costly.run(fleet, subject, options.tenants)


if __name__ == "__main__":
    exit_on_signals()
    try:
        measure(parse())
    except UserError as error:
        sys.exit(f"hack/benchmark: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
