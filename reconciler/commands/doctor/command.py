"""`topologist doctor`."""

from collections.abc import Iterator

from reconciler.commands.doctor.diagnosis import Diagnosis, Step, diagnose
from reconciler.commands.doctor.survey import survey
from reconciler.commands.flags import DEFAULT_TARGET, Target
from reconciler.commands.screen import counted
from reconciler.commands.terminal import printable
from reconciler.core.handover import InCharge
from reconciler.core.rollout.pins import key_of
from reconciler.kube import config
from reconciler.kube.client import Client

_DIVIDED = "Cluster API's topology controller runs, and topologist reconciles the Clusters that were handed to it."
_HAS = {
    InCharge.TOPOLOGIST: "topologist has",
    InCharge.CLUSTER_API: "Cluster API has",
    InCharge.NOBODY: "Neither controller has",
}


async def doctor(*, target: Target = DEFAULT_TARGET) -> int:
    """Say how far the switch has come, who has which Clusters, what is wrong, and what comes next.

    It changes nothing. The exit status is 0 if there is no fault, 1 if there is one, and 2 if it could not tell.
    """
    async with Client(await config.load(target.kubeconfig, target.context)) as client:
        diagnosis = diagnose(await survey(client))
    paragraphs = ("\n".join(map(printable, lines)) for lines in _paragraphs(diagnosis))
    print("\n\n".join(filter(None, paragraphs)))
    return 1 if diagnosis.faults else 0


def who_has_which(diagnosis: Diagnosis) -> list[str]:
    """Names every Cluster, unless one controller has them all."""
    had = {_HAS[who]: sorted(map(key_of, clusters)) for who, clusters in diagnosis.clusters.items() if clusters}
    if len(had) == 1:
        return [f"{has} {'all ' if names[1:] else ''}{counted(len(names), 'Cluster')}." for has, names in had.items()]
    return [f"{has} {counted(len(names), 'Cluster')}: {', '.join(names)}." for has, names in had.items()]


def _paragraphs(diagnosis: Diagnosis) -> Iterator[list[str]]:
    step = diagnosis.step
    is_divided = step is not Step.HANDED_OVER and bool(diagnosis.clusters.get(InCharge.TOPOLOGIST))
    if step:
        yield [str(step), _DIVIDED if is_divided else step.meaning]
    yield who_has_which(diagnosis)
    yield [*(f"fault: {each}" for each in diagnosis.faults), *(f"warning: {each}" for each in diagnosis.warnings)]
    if diagnosis.faults:
        yield ["Next: fix each fault before you switch in either direction. See docs/reference/handover.md."]
    elif is_divided:
        yield [
            "Next: `topologist switch to-topologist`, with more Clusters or --all.",
            "Back: `topologist switch to-upstream`.",
        ]
    elif step:
        ways = ("Next", step.onward or "nothing; the switch is done."), ("Back", step.back)
        yield [f"{way}: {what}" for way, what in ways if what]
