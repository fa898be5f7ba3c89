"""What `topologist rollout status` reads and shows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from api.text import first_few
from reconciler.commands.rollout import steering
from reconciler.commands.rollout.steering import Rollout
from reconciler.commands.terminal import printable
from reconciler.core.rollout.status import COMPLETE
from reconciler.core.rollout.timetable import turns
from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden, NotFound

_ROWS_SHOWN = 15
_NAMES_SHOWN = 8
_ORDER = ("Failed", "Blocked", "Rolling", "Soaking")
_STYLES = {
    COMPLETE: "green",
    **dict.fromkeys(("Halted", "Held", "Failed"), "red"),
    **dict.fromkeys(("Blocked", "Paused", "AwaitingApproval", "OutsideWindow"), "yellow"),
}
Row = tuple[str, str, str]


@dataclass(frozen=True)
class Progress:
    rollout: Rollout
    is_current: bool  # The policy's status reflects every edit so far.
    waiting: Sequence[Row] = ()
    unread: str = ""


async def read(client: Client, current: Rollout, last: Progress | None) -> Progress:
    """Reads the Clusters if the policy has changed, or if it reports Complete, which may be out of date."""
    is_complete = current.state[0] == COMPLETE
    if last and last.rollout.policy.object == current.policy.object and not is_complete:
        return Progress(current, current.is_current, last.waiting, last.unread)
    if current.state[0] in ("Held", ""):
        return Progress(current, current.is_current)
    try:
        found = await steering.read_members(client, current)
        is_stale = (
            is_complete
            and current.is_current
            and (any(member.behind for member, _ in found) or await steering.has_newer_template(client, current.latest))
        )
    except (Forbidden, NotFound) as error:
        return Progress(current, current.is_current, unread=f"Changes that wait may be missing here: {error}")
    roster, groups = current.rollouts.roster(current.policy), defaultdict(list)
    by_name = turns(current.policy, [member for member, _ in found], roster.now)
    for member, cluster in sorted(found, key=lambda each: (each[0].wave, each[0].name)):
        active = current.policy.active.get(member.name)
        if (turn := by_name.get(member.name)) and (not active or active.state == "Soaking"):
            groups[f"in wave {turn.wave}, for {roster.change_of(cluster, member)}: {turn}"].append(member.name)
    waiting = [(first_few(names, _NAMES_SHOWN), "Waiting", cause) for cause, names in groups.items()]
    return Progress(current, current.is_current and not is_stale, waiting)


@contextmanager
def display() -> Iterator[Callable[[Progress], None]]:
    """Shows progress: one redrawn view on a terminal, and elsewhere each line when it is new."""
    console = Console()
    if console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:
            yield lambda progress: live.update(_view(progress), refresh=True)
        return
    shown: list[str] = []

    def show(progress: Progress) -> None:
        clusters = [": ".join(filter(None, row)) for row in _rows(progress)]
        lines = [_heading(progress.rollout), *clusters, *_notes(progress), ": ".join(_summary(progress))]
        for line in lines:
            if line not in shown:
                print(printable(line), flush=True)
        shown[:] = lines

    yield show


def _view(progress: Progress) -> RenderableType:
    status, waves, clusters = progress.rollout.policy.status, Table.grid(padding=(0, 2)), Table.grid(padding=(0, 2))
    for wave in filter(lambda each: each.clusters, status.waves):
        label = Text(printable(wave.name), style="bold" if wave.name == status.wave else "")
        waves.add_row(label, ProgressBar(wave.clusters, wave.updated, width=30), f"{wave.updated}/{wave.clusters}")
    for name, state, message in _rows(progress):
        clusters.add_row(Text(printable(name)), Text(state, style=_STYLES.get(state, "")), Text(printable(message)))
    state, message = _summary(progress)
    summary = Text.assemble((state, f"bold {_STYLES.get(state, '')}"), f": {printable(message)}")
    tables = [Padding(table, (1, 0, 0, 2), expand=False) for table in (clusters, waves) if table.row_count]
    notes = [Text(printable(each)) for each in _notes(progress)]
    return Group(Text(_heading(progress.rollout)), *tables, "", *notes, summary)


def _heading(current: Rollout) -> str:
    latest = current.index.revisions.get(current.index.latest(current.cls) or "")
    if not latest or not (target := current.index.target(latest.name)):
        return str(current.cls)
    undone = f", in place of {latest.number}, which was undone" if target is not latest else ""
    return f"{current.cls}, revision {steering.named(target)}{undone}"


def _rows(progress: Progress) -> list[Row]:
    """Lists the Clusters that are not updated, failures first."""
    status = progress.rollout.policy.status
    kept = {each.cluster: each.message for each in status.failures}
    rows = [(name, "Failed", message) for name, message in kept.items()]
    for each in sorted(status.active, key=lambda each: _ORDER.index(each.state)):
        if each.state != "Failed" or each.cluster not in kept:
            rows.append((each.cluster, each.state, each.message))
    return [*_first(rows), *_first(progress.waiting)]


def _first(rows: Sequence[Row]) -> list[Row]:
    return [*rows[:_ROWS_SHOWN], *([(f"and {len(rows) - _ROWS_SHOWN} more", "", "")] if rows[_ROWS_SHOWN:] else [])]


def _notes(progress: Progress) -> Iterator[str]:
    current, status = progress.rollout, progress.rollout.policy.status
    yield from (steering.described(each) for each in status.approvals)
    yield from (f"Wave {each.name} has missed a maintenance window" for each in status.waves if each.missed_window)
    if undo := current.index.undo_of(current.index.latest(current.cls)):
        yield undo[0].upper() + undo[1:]
    if status.unpaced and status.unpaced not in current.state[1]:
        yield f"Not paced: {status.unpaced}"
    if status.unpaced and not current.policy.paces("Cluster"):
        yield "To pace edits to Clusters, such as Kubernetes upgrades, add Cluster to the policy's spec.paces"
    yield from filter(None, [progress.unread])


def _summary(progress: Progress) -> tuple[str, str]:
    if not progress.is_current:
        return "Waiting", "the controller has not seen the last change yet"
    status, (state, message) = progress.rollout.policy.status, progress.rollout.state
    if state in ("Rolling", "Soaking", "Paused", "AwaitingApproval", "OutsideWindow"):
        message += f"; wave {status.wave}, {status.rolling} of {status.budget} slots in use"
    return state, message
