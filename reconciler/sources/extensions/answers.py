"""Answers `run`'s questions to extensions: failure policies, answers that are reused, and hooks' back-off."""

import time
from contextlib import suppress
from typing import NamedTuple

import structlog

from api import keys
from api.errors import UserError
from api.extension import Handler
from api.objects import Object, Ref, dig
from reconciler.core.desired.hooks import AFTER_INITIALIZED
from reconciler.core.questions import CallExtension, CallHook, HookAnswer
from reconciler.sources.caches import Caches
from reconciler.sources.extensions.calls import Caller, Reply
from reconciler.sources.extensions.memo import Memo, key_of
from reconciler.sources.extensions.protocol import PATCH_HOOKS, Extension
from reconciler.sources.extensions.registry import Registry
from reconciler.sources.extensions.strictness import insists
from reconciler.sources.extensions.transport import NoAnswer

ANSWER_LIFETIME = 600  # Of variables and upgrade plans.
_IGNORED = Reply({})
log = structlog.get_logger()


class _Hold(NamedTuple):
    until: float
    message: str
    by: frozenset[str]  # The extensions that asked for it.


class ExtensionAnswers:
    def __init__(self, registry: Registry, caller: Caller, caches: Caches, *, ignoring: bool) -> None:
        """Without `ignoring`, a failure counts whatever the handler's policy, lest half a result pass for whole."""
        self._registry, self._caller, self._caches, self._ignoring = registry, caller, caches, ignoring
        self._patches, self._others = Memo(), Memo(ANSWER_LIFETIME)
        self._holds: dict[tuple[str, str], _Hold] = {}  # By hook and the Cluster's uid.

    async def __call__(self, question: CallExtension | CallHook) -> Object | HookAnswer:
        return await (self._hook(question) if isinstance(question, CallHook) else self._named(question))

    def resync(self) -> None:
        self._patches.clear()
        self._holds = {key: hold for key, hold in self._holds.items() if hold.until > time.monotonic()}

    def release(self, extension: str) -> None:
        """Ends the back-off that it asked for."""
        self._holds = {key: hold for key, hold in self._holds.items() if extension not in hold.by}

    async def _named(self, question: CallExtension) -> Object:
        registration = await self._registry.named(question.handler, question.subject.namespace)
        handler = registration.extension.handler(question.handler, question.hook)
        memo = self._patches if question.hook in PATCH_HOOKS else self._others
        key = key_of(question, registration.revision)
        if self._is_blamed(question.subject, question.handler):
            memo.forget(key)
        if (response := memo.get(key)) is not None:
            return response
        reply = await self._call(registration.extension, handler, question)
        if reply is not _IGNORED:
            memo.put(key, reply.response)
        return reply.response

    def _is_blamed(self, subject: Ref, handler: str) -> bool:
        """Only the core can tell that a successful answer is unusable, and it says so in a condition."""
        obj = None
        with suppress(UserError):
            obj = self._caches.get(keys.API_VERSION, subject.kind, subject.namespace, subject.name)
        conditions = dig(obj, "status", "conditions") or ()
        return any(f"extension {handler} " in each.get("message", "") for each in conditions)

    async def _hook(self, question: CallHook) -> HookAnswer:
        key = question.hook, question.request["cluster"]["metadata"]["uid"]
        if (hold := self._holds.get(key)) and (remaining := hold.until - time.monotonic()) > 0:
            return HookAnswer(max(remaining, 1), hold.message)
        self._holds.pop(key, None)
        replies = [
            (each.extension.name, await self._call(each.extension, handler, question))
            for each in await self._registry.serving(question.hook, question.subject.namespace)
            for handler in each.extension.serving(question.hook)
        ]
        delays = [(name, reply.retry_after) for name, reply in replies if reply.retry_after]
        if not delays or question.hook == AFTER_INITIALIZED:
            return HookAnswer()
        delay = max(min(seconds for _, seconds in delays), 1)  # A negative one blocks too.
        message = ", ".join(reply.message for _, reply in replies if reply.message)
        self._holds[key] = _Hold(time.monotonic() + delay, message, frozenset(name for name, _ in delays))
        return HookAnswer(delay, message)

    async def _call(self, extension: Extension, handler: Handler, question: CallExtension | CallHook) -> Reply:
        settings = question.settings if isinstance(question, CallExtension) else {}
        try:
            return await self._caller.call(extension, handler, question.request, settings)
        except NoAnswer as error:
            if handler.failure_policy != "Ignore" or not self._ignoring or insists():
                raise
            log.warning("Going on, since the handler's failurePolicy is Ignore", error=str(error))
            return _IGNORED
