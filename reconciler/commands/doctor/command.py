"""`topologist doctor`."""

from collections.abc import Iterator

from reconciler.commands.doctor.diagnosis import Diagnosis, diagnose
from reconciler.commands.doctor.survey import survey
from reconciler.commands.flags import DEFAULT_TARGET, Target
from reconciler.commands.terminal import printable
from reconciler.kube import config
from reconciler.kube.client import Client


async def doctor(*, target: Target = DEFAULT_TARGET) -> int:
    """Say which step of the switch a management cluster is at, what is wrong, and what comes next.

    It changes nothing. The exit status is 0 if there is no fault, 1 if there is one, and 2 if it could not tell.
    """
    async with Client(await config.load(target.kubeconfig, target.context)) as client:
        diagnosis = diagnose(await survey(client))
    paragraphs = ("\n".join(map(printable, lines)) for lines in _paragraphs(diagnosis))
    print("\n\n".join(filter(None, paragraphs)))
    return 1 if diagnosis.faults else 0


def _paragraphs(diagnosis: Diagnosis) -> Iterator[list[str]]:
    step = diagnosis.step
    if step:
        yield [str(step), step.meaning]
    yield [*(f"fault: {each}" for each in diagnosis.faults), *(f"warning: {each}" for each in diagnosis.warnings)]
    if diagnosis.faults:
        yield ["Next: fix each fault before going on, or back. The commands are in docs/switching.md."]
    elif step:
        ways = ("Next", step.onward or "nothing; the switch is done."), ("Back", step.back)
        yield [f"{way}: {what}" for way, what in ways if what]
