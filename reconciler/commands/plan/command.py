"""`topologist plan`."""

import asyncio
import functools
import gc
import os
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from cyclopts import Parameter

from api.errors import UserError
from reconciler.commands import screen
from reconciler.commands.app import ERROR
from reconciler.commands.extension_flags import NO_EXTENSIONS, OfflineExtensions
from reconciler.commands.flags import DEFAULT_TARGET, NO_GATES, FeatureGates, Files, Namespace, Substitute, Target
from reconciler.commands.plan import as_json as plan_json
from reconciler.commands.plan import as_text as plan_text
from reconciler.commands.plan.against import plan_files
from reconciler.commands.plan.report import Action, Report
from reconciler.core.gates import Gates
from reconciler.sources import files
from reconciler.sources.files.fileset import FileSet

_CHANGES = 1
_FAIL_ON = {
    "replace": {Action.REPLACES, Action.MAY_REPLACE, Action.REPLACES_LATER},
    "delete": {Action.DELETES, Action.SCALES_DOWN},
}
# A fleet is many objects with no cycles. At the default, the collector would keep walking them.
_COLLECT_EVERY = 200_000


def plan(
    *,
    filename: Files,
    against: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    namespace: Namespace = None,
    output: Annotated[Literal["text", "json", "markdown"], Parameter(name=("--output", "-o"))] = "text",
    fail_on: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    show_values: bool = False,
    substitute: Substitute = False,
    feature_gates: FeatureGates = NO_GATES,
    target: Target = DEFAULT_TARGET,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> int:
    """Show what applying classes, templates and Clusters would do to every Cluster. Changes nothing.

    Exits with 0 if no Cluster changes, 1 if any does, and 2 for an error or a Cluster that would fail.

    Parameters
    ----------
    against
        Compare with these files, not with a cluster. What they have and -f lacks counts as deleted.
    output
        The format.
    fail_on
        Exit with 1 only for these: replace, delete, or replace,delete.
    show_values
        Print values that may be secret too.
    """
    gc.set_threshold(_COLLECT_EVERY)
    failing = _actions(fail_on)
    read = functools.partial(files.read, substitute=os.environ if substitute else None)
    if against is None:
        report = asyncio.run(
            _from_server(
                lambda default: FileSet(read(filename, namespace=namespace or default)),
                target,
                extensions,
                feature_gates,
                show_values=show_values,
            )
        )
    else:
        if "-" in against and "-" in filename:
            raise UserError("-f and --against cannot both read standard input")
        before, after = (read(paths, namespace=namespace or "default") for paths in (against, filename))
        with extensions.answerer([*before, *after]) as answerer:
            report = plan_files(
                FileSet(before, answerer), FileSet(after, answerer), feature_gates, show_values=show_values
            )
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
    read: Callable[[str], FileSet], target: Target, extensions: OfflineExtensions, gates: Gates, *, show_values: bool
) -> Report:
    # Imported here, so that a plan from files does not wait for the API client to load.
    from reconciler.commands.plan.fleet import Options, plan_live
    from reconciler.kube import config
    from reconciler.kube.client import Client
    from reconciler.sources.snapshot import Snapshot

    try:
        connection = await config.load(target.kubeconfig, target.context)
    except UserError as error:
        raise UserError(f"{error}; --against compares with files and needs no cluster") from None
    given = read(connection.namespace)
    async with Client(connection) as client, extensions.live(client) as answerer:
        with screen.progress() as progress:
            return await plan_live(Snapshot(client, answerer), given, Options(gates, show_values, progress))


def _print(report: Report, output: str) -> None:
    if output == "text":
        screen.show(plan_text.as_text(report))
    else:
        screen.write(plan_json.as_json(report) if output == "json" else plan_text.as_markdown(report))
