"""The layout of `--help`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cyclopts.help import ColumnSpec, DefaultFormatter, HelpEntry, NameRenderer
from cyclopts.help.specs import AsteriskColumn, DescriptionColumn

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions


def _columns(console: "Console", options: "ConsoleOptions", entries: Sequence[HelpEntry]) -> tuple[ColumnSpec, ...]:
    """Returns the columns of cyclopts, with room for the longest flag, which it would break across lines."""
    words = (word for entry in entries for label in entry.display_labels_with_metavar for word in label.split())
    longest = max(map(len, words), default=0) + 2  # A line that continues another is indented.
    width = max(math.ceil(console.width * 0.35), longest)
    names = ColumnSpec(renderer=NameRenderer(max_width=width), style="cyclopts.name", no_wrap=True)
    return *([AsteriskColumn] if any(entry.required for entry in entries) else []), names, DescriptionColumn


FORMATTER = DefaultFormatter(column_specs=_columns)
