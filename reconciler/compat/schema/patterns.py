"""Regular expressions in Go's dialect, RE2, which match in linear time."""

from functools import lru_cache
from typing import Any

from reconciler.compat.budget import Budget

_REFUSAL_UNITS = 1_000_000  # A pattern may be refused only once its program has outgrown RE2's limit.
_LONGEST_SEARCH = 3_000_000


class TextTooLong(Exception):
    """A search could hold up other work: its worst case is the length of the text times the size of the pattern."""


def for_search(pattern: str, text: str, budget: Budget) -> Any:
    """Compiles a pattern, and charges for one search of `text` in advance, since that cannot be interrupted."""
    budget.spend_once(("pattern text", pattern), 200 + 10 * len(pattern))
    try:
        regex = compiled(pattern)
    except ValueError as error:
        budget.spend(_REFUSAL_UNITS if "too large" in str(error) else 200 + len(pattern))
        raise
    budget.spend_once(("pattern", pattern), 4 * regex.programsize)
    if (units := 30 + regex.programsize * len(text) // 32) > _LONGEST_SEARCH:
        raise TextTooLong
    budget.spend(units)
    return regex


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    """Compiles a pattern, or raises ValueError if it is invalid."""
    import re2  # Most commands meet no pattern, and need not wait for this import.

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None
