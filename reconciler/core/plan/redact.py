"""Takes values out of what the API server says about a request, which may end up in a condition or a log."""

import re
from collections.abc import Iterator

from api.objects import Json

MASK = "***"
MAX_LENGTH = 2000
_STRING = r'"(?:[^"\\]|\\.)*"'
# How Kubernetes quotes a value: after the type of a field error, and as Go prints one of the wrong type.
_FIELD_VALUE = re.compile(
    rf"((?:Invalid|Unsupported|Duplicate) value: )(?:{_STRING}|[\[{{].*[\]}}]|map\[.*\}}|[^:\n]*)"
)
_GO_VALUE = re.compile(r"(, got )&?[^\n]*|(duplicate entries for key )[^\n]*")
_QUOTED = re.compile(_STRING)
_SHORTEST_FRAGMENT = 8


def redact(message: str, *sources: Json) -> str:
    """Returns `message` without the values that it quotes, or any value found in `sources`."""
    message = _FIELD_VALUE.sub(rf"\1{MASK}", message[: 4 * MAX_LENGTH])
    message = _GO_VALUE.sub(rf"\1\2{MASK}", message)
    values = sorted({text for source in sources for text in _texts(source) if text.strip()}, key=len, reverse=True)

    def mask_fragment(match: re.Match[str]) -> str:
        """Masks part of a value, since a webhook may quote only the part that it objects to."""
        text = match[0][1:-1]
        return MASK if len(text) >= _SHORTEST_FRAGMENT and any(text in value for value in values) else match[0]

    message = _QUOTED.sub(mask_fragment, message)
    for value in values:
        if value in message:
            whole_word = len(value) < _SHORTEST_FRAGMENT
            pattern = rf"(?<![\w.\[]){re.escape(value)}(?!\w)" if whole_word else re.escape(value)
            message = re.sub(pattern, MASK, message)
    return message[:MAX_LENGTH]


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif isinstance(value, str):
        # Go escapes a line break when it quotes, so each line is looked for by itself as well.
        yield from (value, *map(str.strip, value.splitlines()))
    elif value is not None and not isinstance(value, bool):
        yield str(value)
