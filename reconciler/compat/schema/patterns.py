"""Regular expressions in Go's dialect, RE2, which match in linear time."""

from functools import lru_cache
from typing import Any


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
