"""One read for many callers, none of whom gets an answer from before it asked."""

import asyncio
from collections.abc import Awaitable, Callable

from api.errors import UserError


class SharedRead:
    """Shares one read among callers. Those who call while a read is under way share the next."""

    def __init__(self, read: Callable[[], Awaitable[None]]) -> None:
        self._read, self._turn = read, asyncio.Lock()
        self._begun = self._ended = 0
        self._error: UserError | None = None

    async def __call__(self) -> None:
        too_early = self._begun
        async with self._turn:
            if self._ended <= too_early:
                self._begun += 1
                try:
                    await self._read()
                    self._error = None
                except UserError as error:  # Shared too, or each in the line would wait for a timeout of its own.
                    self._error = error
                self._ended = self._begun
            if self._error:
                raise self._error
