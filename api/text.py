"""Users' text in a line of output."""


def printable(text: str) -> str:
    """Escapes control characters, line breaks included, so that no text can drive a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
