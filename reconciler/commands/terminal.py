"""Users' text on a terminal."""


def printable(text: str) -> str:
    """Escapes control characters other than line breaks, so that no text can drive the terminal."""
    return "".join(
        char if char.isprintable() or char == "\n" else char.encode("unicode_escape").decode() for char in text
    )
