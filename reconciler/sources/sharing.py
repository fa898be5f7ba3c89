"""Keeps one copy of a JSON value that recurs across a fleet, such as a template's spec or an object's field list."""

import functools
from contextlib import suppress

from pydantic_core import from_json, to_json

from api.objects import Json

# These bound what stays in memory after its objects are gone, and the work for a value that does not recur.
MOST_BYTES = 32 * 1024
_MOST_VALUES = 1024
_LEVELS = 3


def shared(value: Json, levels: int = _LEVELS) -> Json:
    """Returns an equal value, which the caller must not change. Maps that differ share their equal parts."""
    if isinstance(value, dict | list):
        with suppress(ValueError):  # It is nested more deeply than the library can handle.
            if len(text := to_json(value)) <= MOST_BYTES:
                return _parsed(text, levels)
    return value


@functools.lru_cache(maxsize=_MOST_VALUES)
def _parsed(text: bytes, levels: int) -> Json:
    value = from_json(text)
    if levels and isinstance(value, dict):
        return {key: shared(part, levels - 1) for key, part in value.items()}
    return value
