"""Output that has colour and progress on a terminal, and is plain text anywhere else."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from api.objects import Json
from reconciler.commands.masking import MASKED
from reconciler.commands.terminal import print_warning, printable
from reconciler.compat.goyaml import dump_all
from reconciler.core.plan.changes import ABSENT

_REDRAW_SECONDS = 0.1


def text(*parts: str | tuple[str, str]) -> Text:
    """Builds one line from parts that may have a style. Their content is always treated as plain text."""
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(words), style) for words, style in pairs))


def show(lines: Iterable[Text]) -> None:
    if sys.stdout.isatty():
        if lines := list(lines):
            Console(soft_wrap=True).print(Text("\n").join(lines))
    else:
        write("".join(f"{line.plain.rstrip()}\n" for line in lines))


def write(output: str) -> None:
    sys.stdout.buffer.write(output.encode(errors="backslashreplace"))


def write_data(form: str, value: Json, *, in_stream: bool = False) -> None:
    """Writes JSON or YAML. In a stream of values, each is one line of JSON or one document."""
    if form == "json":
        write(json.dumps(value, indent=None if in_stream else 2) + "\n")
    else:
        write(("---\n" if in_stream else "") + dump_all([value]))


def warn(notes: Iterable[str]) -> None:
    """Prints on standard error, after all that has been written to standard output."""
    sys.stdout.flush()
    for note in notes:
        print_warning(note)


def show_value(value: Json) -> str:
    if value is ABSENT or value is MASKED:
        return "(unset)" if value is ABSENT else "(masked)"
    return json.dumps(value, ensure_ascii=False)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Shows a line on standard error that is gone afterwards."""
    on_terminal, drawn_at = sys.stderr.isatty() and os.environ.get("TERM") != "dumb", 0.0

    def draw(message: str) -> None:
        if on_terminal:
            print(f"\r\x1b[K{message}", end="", file=sys.stderr, flush=True)

    def update(message: str) -> None:
        nonlocal drawn_at
        if time.monotonic() - drawn_at > _REDRAW_SECONDS:
            drawn_at = time.monotonic()
            draw(f"{message}...")

    try:
        yield update
    finally:
        draw("")
