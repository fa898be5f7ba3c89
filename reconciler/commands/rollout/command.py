"""`topologist rollout`."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated

from cyclopts import App, Parameter
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from reconciler.commands.flags import DEFAULT_TARGET, Duration, Target
from reconciler.commands.rollout import steering
from reconciler.commands.rollout.diff import show_differences
from reconciler.commands.rollout.steering import Rollout
from reconciler.commands.terminal import printable
from reconciler.core.rollout.revisions import Revision
from reconciler.kube import config
from reconciler.kube.client import Client

app = App(name="rollout", help="Follow and steer the rollout of a class change.")

Class = Annotated[str, Parameter(name="CLASS", help="The ClusterClass's name.")]
ClassNamespace = Annotated[
    str | None, Parameter(name=("--namespace", "-n"), help="The class's namespace. Default: the context's.")
]

_POLL_SECONDS = 1
_CLUSTERS_SHOWN = 15
_EXIT_STATUS = {"Complete": 0, "Halted": 1, "Held": 1}
_STYLES = {
    "Complete": "green",
    "Halted": "red",
    "Held": "red",
    "Failed": "red",
    "Blocked": "yellow",
    "Paused": "yellow",
}


@asynccontextmanager
async def _opened(target: Target, namespace: str | None, name: str) -> AsyncIterator[tuple[Client, Rollout]]:
    async with Client(await config.load(target.kubeconfig, target.context)) as client:
        yield client, await steering.read(client, namespace or client.connection.namespace, name)


@app.command(sort_key=0)
async def status(
    cls: Class,
    /,
    *,
    namespace: ClassNamespace = None,
    watch: Annotated[bool, Parameter(name=("--watch", "-w"), help="--watch=false prints the state once.")] = True,
    timeout: Annotated[Duration, Parameter(help="Give up after this long. Default: never.")] = 0,
    target: Target = DEFAULT_TARGET,
) -> int:
    """Follow the rollout to its end. Exits with 1 if it halts, is held or outlasts --timeout."""
    deadline = time.monotonic() + timeout
    async with _opened(target, namespace, cls) as (client, current):
        with _display() as show:
            while True:
                show(current)
                ending = _EXIT_STATUS.get(current.state[0]) if current.is_current else None
                if ending is not None or not watch:
                    return ending or 0
                if timeout and time.monotonic() >= deadline:
                    break
                await asyncio.sleep(_POLL_SECONDS)
                current = await steering.read(client, current.cls.namespace, cls)
    Console(stderr=True).print("The rollout did not finish within --timeout.", highlight=False)
    return 1


@app.command(sort_key=1)
async def history(
    cls: Class,
    /,
    *,
    namespace: ClassNamespace = None,
    diff: Annotated[bool, Parameter(help="Also show each field that changed between revisions.")] = False,
    show_values: Annotated[bool, Parameter(help="With --diff, print values that may be secret too.")] = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """List the class's revisions."""
    async with _opened(target, namespace, cls) as (_, current):
        counts = {each.revision: len(each.clusters) for each in current.policy.status.pins}
    rows = [("REVISION", "NAME", "CREATED", "CLUSTERS", "STATE", "CHANGED")]
    revisions = current.index.history(current.cls)
    for before, each in zip([None, *revisions], revisions, strict=False):
        created, state = each.object["metadata"]["creationTimestamp"], ", ".join(_roles(current, each))
        changed = ", ".join(steering.changes(before, each)) if before else ""
        rows.append((str(each.number), each.name, created, str(counts.get(each.name, 0)), state or "-", changed or "-"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()))
    if diff:
        show_differences(revisions, show_values=show_values)


@app.command(sort_key=2)
async def pause(cls: Class, /, *, namespace: ClassNamespace = None, target: Target = DEFAULT_TARGET) -> None:
    """Give no Cluster another revision. Those that are rolling finish."""
    async with _opened(target, namespace, cls) as (client, current):
        for policy, changed in await steering.set_paused(client, current, paused=True):
            print(f"{policy} {'paused' if changed else 'is already paused'}")


@app.command(sort_key=3)
async def resume(cls: Class, /, *, namespace: ClassNamespace = None, target: Target = DEFAULT_TARGET) -> None:
    """Go on after a pause."""
    async with _opened(target, namespace, cls) as (client, current):
        for policy, changed in await steering.set_paused(client, current, paused=False):
            print(f"{policy} {'resumed' if changed else 'is not paused'}")
    if current.state[0] == "Halted":
        print(printable(f"It stays halted until this is fixed, superseded or undone: {current.state[1]}"))


@app.command(sort_key=4)
async def undo(
    cls: Class,
    /,
    *,
    namespace: ClassNamespace = None,
    to_revision: Annotated[str | None, Parameter(help="A number or a name. Default: the last that completed.")] = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Take the Clusters back to an earlier revision, and keep them there until the class changes."""
    async with _opened(target, namespace, cls) as (client, current):
        latest, wanted = await steering.undo(client, current, to_revision)
    if wanted is latest:
        print(f"{current.cls} rolls out its latest revision, {_named(latest)}")
    else:
        print(f"{current.cls} goes back to revision {_named(wanted)}, in place of {_named(latest)}")
    if current.policy.spec.paused:
        print(f"Nothing moves while the policy is paused: run `topologist rollout resume {cls}`")


def _named(revision: Revision) -> str:
    return f"{revision.number} ({revision.name})"


def _roles(current: Rollout, revision: Revision) -> Iterator[str]:
    status = current.policy.class_status(current.cls)
    if status:
        yield from (role for role in ("latest", "target", "stable") if getattr(status, role) == revision.name)
    if revision.undone_to:
        yield "undone"
    elif revision.completed and not (status and status.stable == revision.name):
        yield "completed"


@contextmanager
def _display() -> Iterator[Callable[[Rollout], None]]:
    """Shows progress: one redrawn view on a terminal, and elsewhere each line when it is new."""
    console = Console()
    if console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:
            yield lambda current: live.update(_view(current), refresh=True)
        return
    shown: list[str] = []

    def show(current: Rollout) -> None:
        clusters = [": ".join(filter(None, row)) for row in _cluster_rows(current)]
        lines = [_heading(current), *clusters, ": ".join(_summary(current))]
        for line in lines:
            if line not in shown:
                print(printable(line), flush=True)
        shown[:] = lines

    yield show


def _view(current: Rollout) -> RenderableType:
    status, waves, clusters = current.policy.status, Table.grid(padding=(0, 2)), Table.grid(padding=(0, 2))
    for wave in filter(lambda each: each.clusters, status.waves):
        label = Text(printable(wave.name), style="bold" if wave.name == status.wave else "")
        waves.add_row(label, ProgressBar(wave.clusters, wave.updated, width=30), f"{wave.updated}/{wave.clusters}")
    for name, state, message in _cluster_rows(current):
        clusters.add_row(Text(name), Text(state, style=_STYLES.get(state, "")), Text(printable(message)))
    state, message = _summary(current)
    summary = Text.assemble((state, f"bold {_STYLES.get(state, '')}"), f": {printable(message)}")
    tables = [Padding(table, (1, 0, 0, 2), expand=False) for table in (waves, clusters) if table.row_count]
    return Group(Text(_heading(current)), *tables, "", summary)


def _heading(current: Rollout) -> str:
    status = current.policy.class_status(current.cls)
    latest = current.index.revisions.get(status.latest or "") if status else None
    if not latest or not (target := current.index.target(latest.name)):
        return str(current.cls)
    undone = f", in place of {latest.number}, which was undone" if target is not latest else ""
    return f"{current.cls}, revision {_named(target)}{undone}"


def _cluster_rows(current: Rollout) -> list[tuple[str, str, str]]:
    active = sorted(current.policy.status.active, key=lambda each: each.state == "Soaking")
    rows = [(each.cluster, str(each.state), each.message) for each in active[:_CLUSTERS_SHOWN]]
    return [*rows, *([(f"and {len(active) - len(rows)} more", "", "")] if len(active) > len(rows) else [])]


def _summary(current: Rollout) -> tuple[str, str]:
    if not current.is_current:
        return "Waiting", "the controller has not seen the last change yet"
    status, (state, message) = current.policy.status, current.state
    if state in ("Rolling", "Soaking", "Paused"):
        message += f"; wave {status.wave}, {status.rolling} of {status.budget} slots in use"
    return state, message
