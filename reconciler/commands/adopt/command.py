"""`topologist adopt`."""

import asyncio
import os
import sys
from collections.abc import Callable
from typing import Annotated

from cyclopts import Parameter

from api.errors import UserError
from reconciler.commands import screen
from reconciler.commands.adopt import from_files, output
from reconciler.commands.adopt.request import Proposal, Request, parse_variables
from reconciler.commands.extension_flags import NO_EXTENSIONS, OfflineExtensions
from reconciler.commands.flags import DEFAULT_TARGET, NO_GATES, FeatureGates, Substitute, Target
from reconciler.commands.plan.effects import Narrator
from reconciler.commands.screen import text
from reconciler.core.adopt.generation import TooDifferent
from reconciler.core.adopt.survey import ADOPTING
from reconciler.sources import files
from reconciler.sources.files.fileset import FileSet

_REFUSED = 1
_RUN_AGAIN = "Run the same command again to finish. Do not lift a pause that it has set: that could replace machines."


def adopt(
    cluster: list[str],
    /,
    *,
    class_: Annotated[str | None, Parameter(name="--class")] = None,
    new_class: str | None = None,
    apply: bool = False,
    filename: Annotated[list[str] | None, Parameter(name=("--filename", "-f"), consume_multiple=True)] = None,
    namespace: Annotated[str | None, Parameter(name=("--namespace", "-n"))] = None,
    variable: Annotated[tuple[str, ...], Parameter(consume_multiple=False, show_default=False)] = (),
    show_values: bool = False,
    substitute: Substitute = False,
    feature_gates: FeatureGates = NO_GATES,
    target: Target = DEFAULT_TARGET,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> int:
    """Bring Clusters that have no topology under a class, without replacing a Machine.

    Prints the YAML for Git on standard output, and the plan on standard error. Exits with 0 if every Cluster can be
    adopted, 1 if any is refused, and 2 for an error.

    Parameters
    ----------
    cluster
        Each one's name, or NAMESPACE/NAME.
    class_
        The class to adopt them into.
    new_class
        Write a class of this name for them.
    apply
        Do it. Without this, nothing is written.
    filename
        Read the Clusters, their objects and the class from these files, not from a cluster.
    namespace
        The namespace of the Clusters.
    variable
        NAME=VALUE, in YAML: a variable that cannot be read back from the objects. Repeatable.
    show_values
        Print values that may be secret in the plan too.
    """
    if (class_ is None) == (new_class is None):
        raise UserError("give either --class, to use a class that exists, or --new-class, to write one")
    if filename and (apply or target != DEFAULT_TARGET):
        raise UserError("-f uses no cluster, so --apply, --kubeconfig and --context do not go with it")
    if substitute and not filename:
        raise UserError("--substitute fills placeholders in files, so it needs -f")
    name, values = class_ or new_class or "", parse_variables(variable)

    def request_in(default: str) -> Request:
        return Request.of(cluster, name, namespace or default, is_new=not class_, variables=values, gates=feature_gates)

    try:
        if not filename:
            narrator = Narrator(show_values, FileSet([]))
            return asyncio.run(_on_server(request_in, target, extensions, narrator, apply=apply))
        documents = files.read(
            filename, namespace=namespace or "default", substitute=os.environ if substitute else None
        )
        with extensions.answerer(documents) as answerer:
            given = FileSet(documents, answerer)
            with given.locating():
                proposal = from_files.propose(given, request_in("default"))
        return _show(proposal, Narrator(show_values, given))
    except TooDifferent as error:
        output.tell(text(("These Clusters are too different for one class: ", "bold red"), str(error)))
        return _REFUSED


def _show(proposal: Proposal, narrator: Narrator) -> int:
    output.show_plan(proposal, narrator)
    if proposal.is_refused:
        return _REFUSED
    screen.write(output.for_git(proposal))
    sys.stdout.flush()
    return 0


async def _on_server(
    request_in: Callable[[str], Request],
    target: Target,
    extensions: OfflineExtensions,
    narrator: Narrator,
    *,
    apply: bool,
) -> int:
    # Imported here, so that an adoption from files does not wait for the API client to load.
    from reconciler.commands.adopt import live
    from reconciler.commands.adopt.writing import Writer
    from reconciler.kube import config
    from reconciler.kube.client import Client
    from reconciler.sources.snapshot import Snapshot

    connection = await config.load(target.kubeconfig, target.context)
    async with Client(connection, field_manager=ADOPTING) as client, extensions.live(client) as answerer:
        snapshot = Snapshot(client, answerer)
        proposal = await live.propose(snapshot, request_in(connection.namespace))
        if status := _show(proposal, narrator):
            return status
        if not apply:
            output.tell(text("Nothing was written. Add --apply to adopt."))
            return 0
        if proposal.unconfirmed:
            raise UserError(f"nothing is written without the API server's confirmation: {proposal.unconfirmed[0]}")
        writer = Writer(snapshot)
        try:
            if proposal.generated:
                await writer.create_class(proposal.generated, proposal.adoptions)
            for adoption in proposal.adoptions:
                await writer.adopt(adoption)
                output.tell(text(f"{adoption.survey.ref} is adopted."))
        except UserError as error:
            error.add_note(_RUN_AGAIN)
            raise
    return 0
