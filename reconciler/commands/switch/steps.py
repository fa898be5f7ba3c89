"""Takes a procedure's steps in order, and checks the management cluster after each as `doctor` does."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from api.errors import Transient, UserError
from reconciler.commands.doctor.diagnosis import diagnose
from reconciler.commands.doctor.survey import Survey, survey
from reconciler.kube.client import Client

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class NotYet(Transient):
    """A step has to wait for something that should come by itself."""


async def _nothing(_: Survey) -> None:
    pass


@dataclass(frozen=True)
class Step:
    """One step. Its state is all in the API server, so a procedure that was interrupted starts from the top."""

    title: str
    is_due: bool  # A step that is done is only checked.
    take: Callable[[Survey], Awaitable[None]]
    check: Callable[[Survey], Awaitable[None]] = _nothing  # Raises NotYet until the step has taken effect.
    # Whether any fault stops the procedure here. Otherwise only a new one does, so a broken topologist can be left.
    is_strict: bool = False


async def take(
    client: Client, first: Survey, steps: Sequence[Step], timeout: float, say: Callable[[str], None]
) -> None:
    known, latest = set(diagnose(first).faults), None
    for number, step in enumerate(steps, 1):

        async def settled(found: Survey, step: Step = step) -> None:
            await step.check(found)
            diagnosis = diagnose(found)
            faults = [each for each in diagnosis.faults if each not in diagnosis.cluster_faults]
            if faults := [each for each in faults if step.is_strict or each not in known]:
                raise NotYet("; ".join(faults))

        if step.is_due:
            say(f"{number}. {step.title}...")
        deadline = time.monotonic() + timeout
        try:
            if step.is_due:
                await _until_done(client, step.take, latest, deadline, say)
            latest = await _until_done(client, settled, None if step.is_due else latest, deadline, say)
        except UserError as error:
            error.add_note(
                f"Stopped at step {number}. Run the same command again to go on, or the opposite one to go back."
            )
            raise


async def _until_done(
    client: Client,
    action: Callable[[Survey], Awaitable[None]],
    found: Survey | None,
    deadline: float,
    say: Callable[[str], None],
) -> Survey:
    """Tries the action, first on `found` if that is given. Returns the survey on which it succeeded."""
    pause, said = _FIRST_PAUSE, ""
    while True:
        try:
            found = found or await survey(client)
            if found.unread:
                raise NotYet(found.unread[0])
            await action(found)
            return found
        except Transient as error:
            if time.monotonic() > deadline:
                raise UserError(f"--timeout ran out: {error}") from None
            if pause == _LONGEST_PAUSE and said != (said := str(error)):
                say(f"   waiting: {error}")
        await asyncio.sleep(pause)
        found, pause = None, min(pause * 2, _LONGEST_PAUSE)
