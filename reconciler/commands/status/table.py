"""The table of `status`."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from rich.text import Text

from reconciler.commands import screen
from reconciler.commands.status.inventory import UNKNOWN, Entry
from reconciler.commands.status.states import State

_STYLES = {
    State.FAILING: "bold red",
    State.UNAVAILABLE: "bold red",
    State.HELD: "magenta",
    State.PAUSED: "magenta",
    State.UNRECONCILED: "yellow",
    State.RECONCILED: "",
}
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))
_NARROWEST_CAUSE = 30
_GAP = 3


def age(since: datetime | None, now: datetime) -> str:
    if since is None:
        return "-"
    seconds = max(int((now - since).total_seconds()), 0)
    return next((f"{seconds // size}{unit}" for unit, size in _UNITS if seconds >= 2 * size), f"{seconds}s")


def _versions(entry: Entry) -> str:
    others = [each for each in entry.running_versions if each.lstrip("v") != entry.version.lstrip("v")]
    return f"{','.join(others)}->{entry.version}" if others else entry.version


_CELLS: Mapping[str, Callable[[Entry], object]] = {
    "NAMESPACE": lambda each: each.ref.namespace,
    "NAME": lambda each: each.ref.name,
    "CLASS": lambda each: "/".join(each.cls[2:]) if each.cls.namespace != each.ref.namespace else each.cls.name,
    "REVISION": lambda each: each.revision_number or each.revision,
    "VERSION": _versions,
    "UP-TO-DATE": lambda each: "{}/{}".format(*each.machines) if each.machines else UNKNOWN,
    "AVAILABLE": lambda each: each.available,
    "WAVE": lambda each: each.wave,
    "CONTROLLER": lambda each: each.controller,
    "STATE": lambda each: each.row.state,
    "BEHIND": lambda each: UNKNOWN if each.behind is None else "; ".join(each.behind),
    "AGE": lambda each: age(each.row.since, datetime.now(UTC)),
    "CAUSE": lambda each: each.row.cause,
}
BRIEF = ("NAME", "STATE", "AGE", "CAUSE")
INVENTORY = ("NAME", "CLASS", "REVISION", "VERSION", "UP-TO-DATE", "AVAILABLE", "WAVE", "STATE")
WIDE = (*INVENTORY, "CONTROLLER", "BEHIND", "AGE", "CAUSE")


class Table:
    """Formats rows under one header. A column only ever widens, so later rows of a watch line up."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns, self._widths = columns, [len(each) + _GAP for each in columns[:-1]]
        self._has_header = False

    def facts(self, entry: Entry) -> list[object]:
        """Returns what a row says, less what changes by time alone."""
        return [_CELLS[column](entry) for column in self._columns if column != "AGE"]

    def lines(self, entries: Sequence[Entry]) -> Iterator[Text]:
        """Yields the rows. On a terminal the last column wraps; elsewhere each Cluster is one line, for grep."""
        rows = [[str(_CELLS[column](each) or "-") for column in self._columns] for each in entries]
        self._widths = [max([width, *(len(row[at]) + _GAP for row in rows)]) for at, width in enumerate(self._widths)]
        if rows and not self._has_header:
            self._has_header = True
            yield from self._line(self._columns, "")
        for entry, row in zip(entries, rows, strict=True):
            yield from self._line(row, _STYLES.get(entry.row.state, "cyan"))

    def _line(self, cells: Sequence[str], style: str) -> Iterator[Text]:
        indent = sum(self._widths)
        room = shutil.get_terminal_size().columns - indent
        wraps = sys.stdout.isatty() and room >= _NARROWEST_CAUSE
        first, *rest = (textwrap.wrap(cells[-1], room) if wraps else None) or [cells[-1]]
        padded = [*map(str.ljust, cells, self._widths), first]
        yield screen.text(*zip(padded, (style if each == "STATE" else "" for each in self._columns), strict=True))
        yield from (screen.text(" " * indent, more) for more in rest)
