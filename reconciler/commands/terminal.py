"""Users' text on a terminal."""

import sys

from api.errors import UserError
from api.text import printable

__all__ = ["print_error", "print_warning", "printable"]


def print_warning(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def print_error(error: UserError) -> None:
    """Prints an error as one line. Its notes, such as the end of a program's log, follow indented."""
    print(f"error: {printable(str(error))}", file=sys.stderr)
    for note in getattr(error, "__notes__", ()):
        for line in note.splitlines():
            print(f"  {printable(line)}", file=sys.stderr)
