"""Answers that need not be asked for again."""

import hashlib
import math
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable

from pydantic_core import from_json, to_json

from api import keys
from api.objects import Json, Object, drop
from reconciler.core.questions import CallExtension

MAX_BYTES = 32 * 2**20
_ENTRY_OVERHEAD = 256


class Memo:
    """Keeps responses compressed, and forgets the least recently used when it is full."""

    def __init__(
        self, lifetime: float = math.inf, max_bytes: int = MAX_BYTES, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._lifetime, self._max_bytes, self._clock = lifetime, max_bytes, clock
        self._entries: OrderedDict[bytes, tuple[bytes, float]] = OrderedDict()
        self._bytes = 0

    def get(self, key: bytes) -> Object | None:
        packed, expiry = self._entries.get(key, (b"", -math.inf))
        if self._clock() >= expiry:
            return None
        self._entries.move_to_end(key)
        response: Object = from_json(zlib.decompress(packed))
        return response

    def put(self, key: bytes, response: Object) -> None:
        self.forget(key)
        packed = zlib.compress(to_json(response), 1)
        self._entries[key] = packed, self._clock() + self._lifetime
        self._bytes += len(packed) + _ENTRY_OVERHEAD
        while self._bytes > self._max_bytes:
            self.forget(next(iter(self._entries)))

    def forget(self, key: bytes) -> None:
        if entry := self._entries.pop(key, None):
            self._bytes -= len(entry[0]) + _ENTRY_OVERHEAD

    def clear(self) -> None:
        self._entries.clear()
        self._bytes = 0


def key_of(question: CallExtension, revision: Json) -> bytes:
    """Returns a request's key, without resourceVersions, which every write changes, or our upgrade annotations."""
    request = question.request
    for path in ("resourceVersion",), ("annotations", keys.PENDING_HOOKS), ("annotations", keys.UPGRADE_STEP):
        request = drop(request, ("cluster", "metadata", *path))
    items = [drop(item, ("object", "metadata", "resourceVersion")) for item in request.get("items", ())]
    inputs = [question.hook, question.handler, revision, question.settings, {**request, "items": items}]
    return hashlib.sha256(to_json(inputs)).digest()
