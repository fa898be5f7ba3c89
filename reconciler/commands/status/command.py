"""`topologist status`."""

import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from api import keys
from api.errors import UserError
from reconciler.commands import screen
from reconciler.commands.flags import DEFAULT_TARGET, Target
from reconciler.commands.status import states
from reconciler.commands.status.states import Row, State
from reconciler.core.desired.blueprint import class_of
from reconciler.kube import config
from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound
from reconciler.sources.caches import CLUSTERS
from reconciler.sources.rollouts import load_rollouts

_STYLES = {State.FAILING: "bold red", State.HELD: "magenta", State.PAUSED: "magenta", State.UNRECONCILED: "yellow"}
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))
_NARROWEST_CAUSE = 30


async def status(
    *,
    namespace: Annotated[str | None, Parameter(name=("--namespace", "-n"))] = None,
    all_namespaces: Annotated[bool, Parameter(name=("--all-namespaces", "-A"))] = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """List the Clusters that fail, are held or upgrade, with the cause and for how long.

    Parameters
    ----------
    namespace
        Default: the kubeconfig's.
    all_namespaces
        List the whole fleet.
    """
    connection = await config.load(target.kubeconfig, target.context)
    scope = None if all_namespaces else namespace or connection.namespace
    async with Client(connection) as client:
        try:
            clusters = list(filter(class_of, await client.list(CLUSTERS, scope)))
        except NotFound:
            raise UserError(f"{connection.server} does not serve Clusters at {keys.API_VERSION}") from None
        # A Cluster's class, and so its policy, may be in another namespace.
        homes = {cls.namespace for cls in map(class_of, clusters) if cls}
        rollouts = await load_rollouts(client, homes.pop() if len(homes) == 1 else None)
    rows = states.rows(clusters, rollouts.waits_for)
    table = [*_table(rows, with_namespace=all_namespaces), Text()] if rows else []
    screen.show([*table, screen.text(_summary(rows, len(clusters), scope))])


def _summary(rows: Sequence[Row], total: int, namespace: str | None) -> str:
    if not total:
        return f"No Cluster has a topology{f' in namespace {namespace}; -A lists all namespaces' if namespace else ''}."
    counts = {**Counter(row.state.value for row in rows), "reconciled": total - len(rows)}
    listed = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    return f"{screen.counted(total, 'Cluster')}{f' in namespace {namespace}' if namespace else ''}: {listed}."


def _table(rows: Sequence[Row], *, with_namespace: bool) -> Iterator[Text]:
    """Yields the rows. On a terminal a long cause wraps in its column; elsewhere each Cluster is one line, for grep."""
    now, start = datetime.now(UTC), 0 if with_namespace else 1
    cells = [("NAMESPACE", "NAME", "STATE", "AGE"), *((*row.ref[2:], row.state, age(row.since, now)) for row in rows)]
    widths = [max(len(line[column]) for line in cells) + 3 for column in range(4)][start:]
    room = max(shutil.get_terminal_size().columns - sum(widths), _NARROWEST_CAUSE)
    for line, cause in zip(cells, ["CAUSE", *(row.cause for row in rows)], strict=True):
        first, *rest = (textwrap.wrap(cause, room) if sys.stdout.isatty() else None) or [cause]
        styled = (_STYLES.get(cell, "cyan") if isinstance(cell, State) else "" for cell in line[start:])
        yield screen.text(*zip(map(str.ljust, line[start:], widths), styled, strict=True), first)
        yield from (screen.text(" " * sum(widths), more) for more in rest)


def age(since: datetime | None, now: datetime) -> str:
    if since is None:
        return "-"
    seconds = max(int((now - since).total_seconds()), 0)
    return next((f"{seconds // size}{unit}" for unit, size in _UNITS if seconds >= 2 * size), f"{seconds}s")
