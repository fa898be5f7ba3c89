"""What the core cannot know without I/O.

A function that needs an answer is a generator: it yields a question, and its caller sends the answer back or throws a
UserError in. Given the same answers it returns the same result, so the core stays pure.
"""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from api.errors import UserError
from api.objects import Object, Ref

T = TypeVar("T")


@dataclass(frozen=True)
class DryRun:
    """What would the API server store for this apply? Answer: the object, or None if there is no server to ask."""

    request: Object
    by_spec: bool = False  # A recent answer for another object of that kind, namespace and spec will do.


@dataclass(frozen=True)
class KubeletVersions:
    """Which versions do these Nodes of a workload cluster run? Answer: a set of versions."""

    cluster: Ref
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class CallExtension:
    """Call one named handler, which has no side effect, for the object `subject`. Answer: its successful response."""

    hook: str
    handler: str
    subject: Ref
    request: Object
    settings: Mapping[str, str]


@dataclass(frozen=True)
class CallHook:
    """Call every handler of a lifecycle hook. Answer: a HookAnswer."""

    hook: str
    subject: Ref
    request: Object


@dataclass(frozen=True)
class HookAnswer:
    """A hook blocks by asking to be called again."""

    retry_after: float = 0
    message: str = ""


@dataclass(frozen=True)
class Checkpoint:
    """No question, but a point in a long computation at which other work may run. Whoever answers never sees it."""


Question: TypeAlias = DryRun | KubeletVersions | CallExtension | CallHook
Asking: TypeAlias = Generator[Question | Checkpoint, Any, T]


def answer_offline(question: Question) -> Any:
    """The answers of a process that can reach nothing."""
    match question:
        case DryRun():
            return None
        case CallHook():
            return HookAnswer()
        case KubeletVersions():
            raise UserError("the workload cluster's Nodes cannot be read from here")
        case CallExtension():
            name = question.handler.partition(".")[2]
            raise UserError(f"extension {question.handler} is not available; give it with --extension {name}=URL")


def resolve(asking: Asking[T], answer: Callable[[Question], Any] = answer_offline) -> T:
    """Runs `asking` to its end."""
    try:
        question = next(asking)
        while True:
            try:
                reply = None if isinstance(question, Checkpoint) else answer(question)
            except UserError as error:
                question = asking.throw(error)
            else:
                question = asking.send(reply)
    except StopIteration as end:
        result: T = end.value
        return result
