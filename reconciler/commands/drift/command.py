"""`topologist drift`."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from cyclopts import Parameter
from rich.text import Text

from api.objects import Object
from reconciler.commands import screen
from reconciler.commands.drift.findings import Finding
from reconciler.commands.drift.survey import Survey
from reconciler.commands.extension_flags import NO_EXTENSIONS, OfflineExtensions
from reconciler.commands.flags import DEFAULT_TARGET, NO_GATES, ClusterName, FeatureGates, Target
from reconciler.commands.selection import EVERY_CLUSTER, Selection
from reconciler.kube import config
from reconciler.kube.client import Client
from reconciler.sources.snapshot import Snapshot

_DRIFTED, _UNCHECKED = 1, 2


async def drift(
    *cluster: ClusterName,
    output: Annotated[Literal["text", "json", "yaml"], Parameter(name=("--output", "-o"))] = "text",
    ignore_manager: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    selection: Selection = EVERY_CLUSTER,
    feature_gates: FeatureGates = NO_GATES,
    target: Target = DEFAULT_TARGET,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> int:
    """List the fields of Clusters' objects that someone else set or co-owns, and how to remove each. Changes nothing.

    Exits with 1 if there is any, and otherwise with 2 if something could not be checked.

    Parameters
    ----------
    cluster
        Check only these Clusters: NAME or NAMESPACE/NAME.
    output
        The output format. None prints a field's value.
    ignore_manager
        Leave out the fields of this field manager. Repeatable.
    """
    selection, names = selection.with_names(cluster)
    connection = await config.load(target.kubeconfig, target.context)
    async with Client(connection, page_size=0) as client, extensions.live(client) as answerer:
        clusters = await selection.clusters(client, names)
        survey = Survey(Snapshot(client, answerer), selection.scope(client), ignore_manager)
        if clusters:
            await survey.run(clusters, feature_gates)
    flags = [f"--{name}={value}" for name, value in vars(target).items() if value]
    drifted = len({each.cluster for each in survey.findings})
    if output == "text":
        among = f"{screen.counted(len(clusters), 'Cluster')}{selection.place(client)}"
        summary = _summary(survey, drifted, among) if clusters else selection.nothing(client)
        screen.show([*_lines(survey.findings, flags), screen.text(summary)])
    else:
        counts = {"clusters": len(clusters), "drifted": drifted, "objectsChecked": survey.objects}
        items = [_as_json(each, flags) for each in survey.findings]
        screen.write_data(output, {"items": items, "summary": counts, "unchecked": survey.unchecked})
    screen.warn(survey.unchecked)
    return _DRIFTED if survey.findings else _UNCHECKED if survey.unchecked else 0


def _summary(survey: Survey, drifted: int, among: str) -> str:
    checked = screen.counted(survey.objects, "object")
    if survey.findings:
        return f"Drift in {screen.counted(len(survey.findings), 'field')}, in {drifted:,} of {among}."
    if survey.unchecked:
        return f"Whether there is drift in {among} is unknown: {checked} had none, and others could not be checked."
    return f"No drift in the {checked} of {among}."


def _lines(findings: Sequence[Finding], flags: Sequence[str]) -> Iterator[Text]:
    for (cluster, role, obj), of_object in itertools.groupby(
        findings, lambda each: (each.cluster, each.role, each.object)
    ):
        yield screen.text((f"{cluster}, {role}", "bold"), f": {obj.kind} {obj.name}")
        for remedy, group in itertools.groupby(of_object, lambda each: each.remedy):
            yield from (
                screen.text((f"  {each.field}", "yellow"), f": {each.kind} by {each.claim.author}") for each in group
            )
            yield screen.text(f"    {remedy.advice}")
            if command := remedy.command(flags):
                yield screen.text((f"      {command}", "cyan"))
        yield Text()


def _as_json(finding: Finding, flags: Sequence[str]) -> Object:
    return {
        "namespace": finding.cluster.namespace,
        "cluster": finding.cluster.name,
        "role": str(finding.role),
        "kind": finding.object.kind,
        "name": finding.object.name,
        "field": finding.field,
        "drift": finding.kind.value,
        "manager": finding.claim.manager,
        "time": finding.claim.time,
        "remedy": finding.remedy.advice,
        "command": finding.remedy.command(flags),
    }
