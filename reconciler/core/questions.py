"""The questions that the core asks when it needs I/O, and the one loop that gets them answered.

A function that needs an answer is a generator, and asks with `answer = yield from ask(question)`. An error in
answering is raised at that line. Given the same answers the function returns the same result, so the core stays pure.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Generator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, TypeAlias, TypeVar

from api.errors import Unavailable, UserError
from api.objects import Object, Ref

T = TypeVar("T")


class ExtensionFailed(UserError):
    """A runtime extension refused a call, or cannot be used."""


class Question(ABC, Generic[T]):
    """A question whose answer has type T."""

    @abstractmethod
    def put_to(self, answerer: "Answerer") -> Awaitable[T]: ...


Asking: TypeAlias = Generator[Question[Any], Any, T]


@dataclass(frozen=True)
class DryRun(Question[Object | None]):
    """Asks what the API server would store for this apply. The answer is None if there is no server to ask."""

    request: Object
    current: Object | None  # The object that the request updates, or the template that it replaces.
    by_spec: bool = False  # A recent answer for another object of that kind, namespace and spec will do.
    again: bool = False  # The question was just asked, and is repeated to see whether the answer varies.

    def put_to(self, answerer: "Answerer") -> Awaitable[Object | None]:
        return answerer.dry_run(self)


@dataclass(frozen=True)
class KubeletVersions(Question[set[str]]):
    """Asks which versions these Nodes of a workload cluster run."""

    cluster: Ref
    nodes: tuple[str, ...]

    def put_to(self, answerer: "Answerer") -> Awaitable[set[str]]:
        return answerer.kubelet_versions(self)


@dataclass(frozen=True)
class CallExtension(Question[Object]):
    """Calls one named handler, which has no side effect, for `subject`. The answer is its successful response."""

    hook: str
    handler: str
    subject: Ref
    request: Object
    settings: Mapping[str, str]

    def put_to(self, answerer: "Answerer") -> Awaitable[Object]:
        return answerer.call_extension(self)


@dataclass(frozen=True)
class HookAnswer:
    """What a lifecycle hook answered. It blocks by asking to be called again."""

    retry_after: float = 0
    message: str = ""


@dataclass(frozen=True)
class CallHook(Question[HookAnswer]):
    """Calls every handler of a lifecycle hook."""

    hook: str
    subject: Ref
    request: Object

    def put_to(self, answerer: "Answerer") -> Awaitable[HookAnswer]:
        return answerer.call_hook(self)


@dataclass(frozen=True)
class MachineConfigs(Question[Mapping[str, Object]]):
    """Asks for the spec of each control plane Machine's bootstrap configuration, by name. Any may be left out."""

    api_version: str
    kind: str
    cluster: Ref

    def put_to(self, answerer: "Answerer") -> Awaitable[Mapping[str, Object]]:
        return answerer.machine_configs(self)


class CurrentTime(Question[datetime]):
    def put_to(self, answerer: "Answerer") -> Awaitable[datetime]:
        return answerer.current_time()


class Checkpoint(Question[None]):
    """Marks a point in a long computation at which other work may run."""

    def put_to(self, answerer: "Answerer") -> Awaitable[None]:
        return answerer.checkpoint()


class Answerer:
    """Answers questions without any I/O. A subclass overrides what it can reach."""

    async def dry_run(self, question: DryRun) -> Object | None:
        return None

    async def kubelet_versions(self, question: KubeletVersions) -> set[str]:
        raise Unavailable("the workload cluster's Nodes cannot be read from here")

    async def call_extension(self, question: CallExtension) -> Object:
        name = question.handler.partition(".")[2]
        raise Unavailable(f"extension {question.handler} is not available; give it with --extension {name}=URL")

    async def call_hook(self, question: CallHook) -> HookAnswer:
        """Takes the hook as not blocking. Hooks have side effects, so only a reconcile that writes calls them."""
        return HookAnswer()

    async def machine_configs(self, question: MachineConfigs) -> Mapping[str, Object]:
        return {}

    async def current_time(self) -> datetime:
        return datetime.now(UTC)

    async def checkpoint(self) -> None:
        pass

    def note_failure(self) -> None:
        """Records that the core failed after the answers given so far, which therefore should not be reused."""


OFFLINE = Answerer()


def ask(question: Question[T]) -> Asking[T]:
    answer: T = yield question
    return answer


async def drive(asking: Asking[T], answerer: Answerer) -> T:
    """Runs `asking` to its end, and returns its result."""
    try:
        question = next(asking)
        while True:
            try:
                answer = await question.put_to(answerer)
            except UserError as error:
                question = asking.throw(error)
            else:
                question = asking.send(answer)
    except StopIteration as end:
        result: T = end.value
        return result
    except UserError:
        answerer.note_failure()
        raise


def resolve(asking: Asking[T], answerer: Answerer = OFFLINE) -> T:
    """Calls `drive` without an event loop, for an answerer that never suspends."""
    try:
        drive(asking, answerer).send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("this answerer needs an event loop")
