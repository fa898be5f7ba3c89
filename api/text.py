"""Users' text in a line of output."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """Escapes control characters, line breaks included, so that no text can drive a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def first_few(names: Iterable[str], most: int = 3) -> str:
    """Lists only the first few names, so that a message stays short however large the fleet."""
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if listed[most:] else "")
