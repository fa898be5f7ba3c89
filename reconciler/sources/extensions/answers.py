"""Answers `run`'s questions to extensions: failure policies, answers that are reused, and hooks' back-off."""

import time
from collections.abc import Iterable
from typing import NamedTuple

import structlog

from api.extension import Handler
from api.objects import Object
from reconciler.core.desired.hooks import AFTER_INITIALIZED
from reconciler.core.questions import CallExtension, CallHook, HookAnswer
from reconciler.sources.extensions.calls import Caller, Reply
from reconciler.sources.extensions.memo import Memo, key_of
from reconciler.sources.extensions.protocol import PATCH_HOOKS, Extension
from reconciler.sources.extensions.registry import Registry
from reconciler.sources.extensions.transport import NoAnswer

ANSWER_LIFETIME = 600  # Of variables and upgrade plans.
_IGNORED = Reply({})
log = structlog.get_logger()


class _Hold(NamedTuple):
    until: float
    message: str
    by: frozenset[str]  # The extensions that asked for it.


class ExtensionAnswers:
    def __init__(self, registry: Registry, caller: Caller) -> None:
        self.registry, self.caller = registry, caller
        self._patches, self._others = Memo(), Memo(ANSWER_LIFETIME)
        self._holds: dict[tuple[str, str], _Hold] = {}  # By hook and the Cluster's uid.

    def resync(self) -> None:
        self._patches.clear()
        self._holds = {key: hold for key, hold in self._holds.items() if hold.until > time.monotonic()}

    def release(self, extension: str) -> None:
        """Ends the back-off that the extension asked for."""
        self._holds = {key: hold for key, hold in self._holds.items() if extension not in hold.by}

    async def call(self, question: CallExtension, *, may_ignore: bool) -> Object:
        """Calls a named handler, or reuses its answer. `may_ignore` lets its failure policy apply."""
        registration = await self.registry.named(question.handler, question.subject.namespace)
        handler = registration.extension.handler(question.handler, question.hook)
        memo, key = self._memo(question), key_of(question, registration.revision)
        if (response := memo.get(key)) is not None:
            return response
        reply = await self._call(registration.extension, handler, question, may_ignore=may_ignore)
        if reply is not _IGNORED:
            memo.put(key, reply.response)
        return reply.response

    def forget(self, questions: Iterable[CallExtension]) -> None:
        """Makes these calls again next time. Only the core can tell that a successful answer is unusable."""
        for question in questions:
            if registration := self.registry.known(question.handler):
                self._memo(question).forget(key_of(question, registration.revision))

    def _memo(self, question: CallExtension) -> Memo:
        return self._patches if question.hook in PATCH_HOOKS else self._others

    async def call_hook(self, question: CallHook) -> HookAnswer:
        key = question.hook, question.request["cluster"]["metadata"]["uid"]
        if (hold := self._holds.get(key)) and (remaining := hold.until - time.monotonic()) > 0:
            return HookAnswer(max(remaining, 1), hold.message)
        self._holds.pop(key, None)
        replies = [
            (each.extension.name, await self._call(each.extension, handler, question, may_ignore=True))
            for each in await self.registry.serving(question.hook, question.subject.namespace)
            for handler in each.extension.serving(question.hook)
        ]
        delays = [(name, reply.retry_after) for name, reply in replies if reply.retry_after]
        if not delays or question.hook == AFTER_INITIALIZED:
            return HookAnswer()
        delay = max(min(seconds for _, seconds in delays), 1)  # A negative one blocks too.
        message = ", ".join(reply.message for _, reply in replies if reply.message)
        self._holds[key] = _Hold(time.monotonic() + delay, message, frozenset(name for name, _ in delays))
        return HookAnswer(delay, message)

    async def _call(
        self, extension: Extension, handler: Handler, question: CallExtension | CallHook, *, may_ignore: bool
    ) -> Reply:
        settings = question.settings if isinstance(question, CallExtension) else {}
        try:
            return await self.caller.call(extension, handler, question.request, settings)
        except NoAnswer as error:
            if handler.failure_policy != "Ignore" or not may_ignore:
                raise
            log.warning("Going on, since the handler's failurePolicy is Ignore", error=str(error))
            return _IGNORED
