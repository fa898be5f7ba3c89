"""JSON as the API server reads and writes it."""

import json
import re
import sys
from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic_core import from_json, to_json

from api.objects import Json

_SERVER_MAX_DEPTH = 10_000
_MISREAD_BY_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def decode(data: bytes) -> Json:
    try:
        return from_json(data)
    except ValueError as error:
        if "recursion limit" not in str(error):
            raise
    # The fast parser stops at 200 levels. One object that is nested deeper must not block the list of all the others.
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _SERVER_MAX_DEPTH)
    try:
        return json.loads(data)
    finally:
        sys.setrecursionlimit(limit)


def encode(value: Json) -> bytes:
    """Encodes JSON that means the same when read as YAML, which is how the server reads an apply."""
    data = to_json(value)
    if data.isascii() and b"\x7f" not in data:
        return data
    return _MISREAD_BY_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Lines:
    """Splits a stream into lines of any length. aiohttp's own reader has a limit that a legal object can pass."""

    def __init__(self) -> None:
        self.unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines and self.unfinished:
            lines[0] = b"".join([*self.unfinished, lines[0]])
            self.unfinished.clear()
        if rest:
            self.unfinished.append(rest)
        return filter(None, lines)
