"""`topologist plan`."""

import asyncio
import gc
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from cyclopts import Parameter

from api.errors import UserError
from reconciler.commands import screen
from reconciler.commands.app import ERROR
from reconciler.commands.extension_flags import NO_EXTENSIONS, OfflineExtensions
from reconciler.commands.flags import (
    DEFAULT_TARGET,
    NO_GATES,
    FeatureGates,
    Files,
    Kustomize,
    Namespace,
    Substitute,
    Target,
    Unmask,
    no_effect,
    require_input,
)
from reconciler.commands.masking import Masking
from reconciler.commands.plan import as_json as plan_json
from reconciler.commands.plan import as_text as plan_text
from reconciler.commands.plan.against import plan_files
from reconciler.commands.plan.as_markdown import as_markdown
from reconciler.commands.plan.report import Action, Report
from reconciler.commands.plan.sides import Paths
from reconciler.core.gates import Gates
from reconciler.sources.files.fileset import FileSet

_CHANGES = 1
_FAIL_ON = {
    "replace": {Action.REPLACES, Action.MAY_REPLACE, Action.REPLACES_LATER},
    "delete": {Action.DELETES, Action.SCALES_DOWN},
}
# A fleet is many objects with no cycles. At the default, the collector would keep walking them.
_COLLECT_EVERY = 1_000_000


def plan(
    *,
    filename: Files = (),
    kustomize: Kustomize = (),
    base: str | None = None,
    against: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    live: bool = False,
    namespace: Namespace = None,
    output: Annotated[Literal["text", "json", "markdown"], Parameter(name=("--output", "-o"))] = "text",
    fail_on: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    group_by: str | None = None,
    show_values: bool = False,
    unmask: Unmask = (),
    substitute: Substitute = False,
    feature_gates: FeatureGates = NO_GATES,
    target: Target = DEFAULT_TARGET,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> int:
    """Show what applying classes, templates and Clusters would do to every Cluster. Changes nothing.

    Exits with 0 if no Cluster changes, 1 if any does, and 2 for an error or a Cluster that would fail.

    Parameters
    ----------
    base
        Compare with the same paths in Git, as they were where HEAD branched from this ref, not with a cluster.
    against
        Compare with these files, not with a cluster. An object that only they have counts as deleted.
    live
        With --base or --against, still plan against the cluster, and show what pruning removed objects would delete.
    group_by
        Total the Clusters by their value of this label.
    output
        The output format.
    fail_on
        Exit with 1 only for these kinds of change: replace, delete, or replace,delete. Default: for any change.
    show_values
        Print values that may be secret too.
    """
    gc.set_threshold(_COLLECT_EVERY)
    failing = _actions(fail_on)
    require_input(filename, kustomize)
    paths = Paths(filename, kustomize, against, base, os.environ if substitute else None)
    if group_by == "":
        raise UserError("--group-by takes the key of a label")
    if live and not paths.has_earlier:
        no_effect(
            "--live", "a plan reads the cluster anyway, and sees what left the files only with --base or --against"
        )
    masking = Masking(show_values, unmask)
    if live or not paths.has_earlier:
        report = asyncio.run(_from_server(paths, namespace, target, extensions, feature_gates, masking))
    else:
        target.unused("--base and --against compare files, and read a cluster only with --live")
        with paths.opened(namespace) as sides, extensions.answerer([*sides.before, *sides.after]) as answerer:
            before, after = FileSet(sides.before, answerer), FileSet(sides.after, answerer)
            report = sides.noted(plan_files(before, after, feature_gates, masking))
    report = replace(report, group_by=group_by)
    for flag, cause in masking.idle_flags():
        no_effect(flag, cause)
    if group_by and not any(group_by in cluster.labels for cluster in report.clusters):
        no_effect(f"--group-by {group_by}", "no Cluster in the plan has that label")
    _print(report, output)
    if report.has_errors:
        return ERROR
    return _CHANGES if (report.has_changes if failing is None else failing & set(report.actions())) else 0


def _actions(fail_on: Sequence[str] | None) -> set[Action] | None:
    if fail_on is None:
        return None
    words = [word.strip() for given in fail_on for word in given.split(",")]
    for word in words:
        if word not in _FAIL_ON:
            raise UserError(f"--fail-on: unknown kind of change {word!r}; choose from {', '.join(_FAIL_ON)}")
    return {action for word in words for action in _FAIL_ON[word]}


async def _from_server(
    paths: Paths, namespace: str | None, target: Target, extensions: OfflineExtensions, gates: Gates, masking: Masking
) -> Report:
    # Imported here, so that a plan from files does not wait for the API client to load.
    from reconciler.commands.plan.fleet import Options, plan_live
    from reconciler.commands.plan.pruning import removed
    from reconciler.kube import config
    from reconciler.kube.client import Client
    from reconciler.sources.snapshot import Snapshot

    try:
        connection = await config.load(target.kubeconfig, target.context)
    except UserError as error:
        remedy = "without --live, no cluster is needed" if paths.has_earlier else "--against and --base need no cluster"
        raise UserError(f"{error}; {remedy}") from None
    with paths.opened(namespace, connection.namespace) as sides:
        given = FileSet(sides.after)
        gone = removed(sides.before, given.documents)
    async with Client(connection) as client, extensions.live(client) as answerer:
        with screen.progress() as progress:
            options = Options(gates, masking, progress, gone)
            return sides.noted(await plan_live(Snapshot(client, answerer), given, options))


def _print(report: Report, output: str) -> None:
    if output == "text":
        screen.show(plan_text.as_text(report))
    else:
        screen.write(plan_json.as_json(report) if output == "json" else as_markdown(report))
