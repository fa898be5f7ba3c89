"""Lets a caller insist on extensions' answers, whatever their failure policies."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_INSISTS = ContextVar("insists on answers", default=False)


@contextmanager
def insisting() -> Iterator[None]:
    """Within it, in this task, `failurePolicy: Ignore` passes over nothing."""
    token = _INSISTS.set(True)
    try:
        yield
    finally:
        _INSISTS.reset(token)


def insists() -> bool:
    return _INSISTS.get()
