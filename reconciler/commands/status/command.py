"""`topologist status`."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from cyclopts import Parameter
from rich.text import Text

from api import keys
from api.objects import Json, Ref
from api.text import first_few
from reconciler.commands import screen
from reconciler.commands.flags import DEFAULT_TARGET, ClusterName, Target
from reconciler.commands.selection import EVERY_CLUSTER, Selection
from reconciler.commands.status import states, table
from reconciler.commands.status.filters import NO_FILTERS, Filters
from reconciler.commands.status.fleet import FleetReader
from reconciler.commands.status.inventory import Entry, entries_of
from reconciler.commands.status.states import State
from reconciler.commands.status.watching import WatchingClient
from reconciler.core.handover import InCharge
from reconciler.core.plan.conditions import find
from reconciler.kube import config
from reconciler.kube.client import Client

Format: TypeAlias = Literal["wide", "json", "yaml", "name"]
_UNDECIDED = 2
_CLUSTERS_NAMED = 5
_CONTROLLERS = InCharge.TOPOLOGIST, InCharge.CLUSTER_API


async def status(
    *cluster: ClusterName,
    every: Annotated[bool, Parameter(name="--all")] = False,
    output: Annotated[Format | None, Parameter(name=("--output", "-o"))] = None,
    watch: Annotated[bool, Parameter(name=("--watch", "-w"))] = False,
    selection: Selection = EVERY_CLUSTER,
    filters: Filters = NO_FILTERS,
    target: Target = DEFAULT_TARGET,
) -> int:
    """List the Clusters that need a look, or with --all, a name, -l or a filter, what each one runs.

    The gravest come first. Exits with 2 if a filter could not be applied to some Cluster.

    Parameters
    ----------
    cluster
        List these Clusters: NAME or NAMESPACE/NAME.
    every
        List healthy Clusters too, with class, revision, version, machines up to date, availability and wave.
    output
        The output format. None prints a variable's value. Default: a table.
    watch
        Keep watching, and print each Cluster again when it changes.
    """
    filters.check()
    selection, names = selection.with_names(cluster)
    every = every or bool(cluster) or selection.selector is not None or filters != NO_FILTERS
    columns: tuple[str, ...] = table.WIDE if output == "wide" else table.INVENTORY if every else table.BRIEF
    columns += ("BEHIND",) if filters.behind and "BEHIND" not in columns else ()
    printer = _Printer(output, table.Table(("NAMESPACE", *columns) if selection.all_namespaces else columns))
    connection = await config.load(target.kubeconfig, target.context)
    async with WatchingClient(connection) if watch else Client(connection, page_size=0) as client:
        reader = FleetReader(client, selection.scope(client), in_detail=every or output is not None)

        async def look(*, is_first: bool) -> _View:
            fleet = await reader.read(await selection.clusters(client, names, required=is_first))
            return _View.of(entries_of(fleet), filters, fleet.notes, every=every)

        view = await look(is_first=True)
        while isinstance(client, WatchingClient):
            printer.changes(view, client.notes())
            await client.change()
            view = await look(is_first=False)
    printer.once(view, _summary(view, selection.place(client)) if view.entries else selection.nothing(client))
    return _UNDECIDED if view.undecided else 0


@dataclass(frozen=True)
class _View:
    entries: Sequence[Entry]  # Every selected Cluster.
    matching: Sequence[Entry]  # Those that pass the filters.
    listed: Sequence[Entry]
    undecided: Sequence[Entry]  # Those to which a filter could not be applied.
    notes: Sequence[str]

    @classmethod
    def of(cls, entries: Sequence[Entry], filters: Filters, unread: Sequence[str], *, every: bool) -> "_View":
        answers = [(each, filters.matches(each)) for each in entries]
        matching, undecided = ([each for each, answer in answers if answer is wanted] for wanted in (True, None))
        listed = [each for each in matching if every or each.row.state is not State.RECONCILED]
        unreported = [each for each in matching if each.row.state is State.RECONCILED and _lacks_availability(each)]
        notes = [
            *unread,
            *([f"cannot tell whether the filters match {_named(undecided)}"] if undecided else []),
            *(
                [f"Cluster API has not reported whether these are Available: {_named(unreported)}"]
                if unreported
                else []
            ),
        ]
        return cls(entries, matching, listed, undecided, notes)

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(each.row.state.value for each in self.matching))


def _lacks_availability(entry: Entry) -> bool:
    return find(entry.cluster, states.AVAILABLE) is None


def _named(entries: Sequence[Entry]) -> str:
    return first_few([f"{each.ref.namespace}/{each.ref.name}" for each in entries], _CLUSTERS_NAMED)


def _summary(view: _View, place: str) -> str:
    total = f"{screen.counted(len(view.entries), 'Cluster')}{place}"
    if len(view.matching) < len(view.entries):
        total = f"{len(view.matching):,} of {total} {'matches' if len(view.matching) == 1 else 'match'}"
    by_state = ", ".join(f"{count:,} {state}" for state, count in view.counts.items())
    unknown = f" For {len(view.undecided):,} more it is unknown." if view.undecided else ""
    ours, theirs = ([each for each in view.matching if each.controller == who] for who in _CONTROLLERS)
    divided = f" topologist has {_named(ours)}; Cluster API has {_named(theirs)}." if ours and theirs else ""
    return f"{total}{': ' if by_state else ''}{by_state}.{unknown}{divided}"


class _Printer:
    def __init__(self, output: Format | None, rows: table.Table) -> None:
        self._output, self._table = output, rows
        self._shown: dict[Ref, Json] = {}  # In a watch, what was last printed of each Cluster that is listed.
        self._notes: Sequence[str] = ()

    def once(self, view: _View, summary: str) -> None:
        if self._output in ("json", "yaml"):
            counts = {"clusters": len(view.entries), "matching": len(view.matching), "states": view.counts}
            items = [each.as_json() for each in view.listed]
            screen.write_data(self._output, {"items": items, "summary": counts, "warnings": list(view.notes)})
        else:
            self._each(view.listed)
            screen.show([*([Text()] if view.listed else []), screen.text(summary)] if self._output != "name" else [])
        screen.warn(view.notes)

    def changes(self, view: _View, failing_watches: Sequence[str]) -> None:
        """Prints each Cluster that has changed, and once more one that is no longer listed."""
        listed = {each.ref: self._facts(each) for each in view.listed}
        changed = (each for each in view.entries if listed.get(each.ref) != self._shown.get(each.ref))
        self._each(list(changed))
        gone = sorted(self._shown.keys() - {each.ref for each in view.entries})
        notes = [*view.notes, *failing_watches]
        screen.warn(
            [
                *(f"{ref} is gone, or no longer selected" for ref in gone),
                *(each for each in notes if each not in self._notes),
            ]
        )
        self._shown, self._notes = listed, notes

    def _facts(self, entry: Entry) -> Json:
        return self._table.facts(entry) if self._output in (None, "wide") else entry.as_json()

    def _each(self, entries: Sequence[Entry]) -> None:
        if self._output == "name":
            screen.write("".join(f"cluster.{keys.GROUP}/{each.ref.name}\n" for each in entries))
        elif self._output in ("json", "yaml"):
            for each in entries:
                screen.write_data(self._output, each.as_json(), in_stream=True)
        else:
            screen.show(self._table.lines(entries))
        sys.stdout.flush()
