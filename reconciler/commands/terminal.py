"""Users' text on a terminal."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches

from api.errors import UserError
from api.text import printable

__all__ = ["did_you_mean", "print_error", "print_warning", "printable"]


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns a hint to add to a message, or nothing if no known word is close."""
    return "".join(f"; did you mean {each}?" for each in get_close_matches(word, known, n=1))


def print_warning(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def print_error(error: UserError) -> None:
    """Prints an error as one line. Its notes, such as the end of a program's log, follow indented."""
    print(f"error: {printable(str(error))}", file=sys.stderr)
    for note in getattr(error, "__notes__", ()):
        for line in note.splitlines():
            print(f"  {printable(line)}", file=sys.stderr)
