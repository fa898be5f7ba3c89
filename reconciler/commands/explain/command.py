"""`topologist explain`."""

import asyncio
import os
from typing import Annotated

from cyclopts import Parameter

from api.errors import UserError
from reconciler.commands import screen
from reconciler.commands.explain import as_text
from reconciler.commands.explain import explanation as explanations
from reconciler.commands.explain.explanation import Explanation
from reconciler.commands.extension_flags import NO_EXTENSIONS, OfflineExtensions
from reconciler.commands.flags import (
    DEFAULT_TARGET,
    NO_GATES,
    ClusterName,
    FeatureGates,
    Kustomize,
    Substitute,
    Target,
    Unmask,
    no_effect,
    qualified,
)
from reconciler.commands.masking import Masking
from reconciler.core.gates import Gates
from reconciler.sources import files
from reconciler.sources.files.fileset import FileSet


def explain(
    cluster: ClusterName,
    role: str | None = None,
    field: str | None = None,
    /,
    *,
    filename: Annotated[list[str] | None, Parameter(name=("--filename", "-f"), consume_multiple=True)] = None,
    kustomize: Kustomize = (),
    namespace: Annotated[str | None, Parameter(name=("--namespace", "-n"))] = None,
    show_values: bool = False,
    unmask: Unmask = (),
    substitute: Substitute = False,
    feature_gates: FeatureGates = NO_GATES,
    target: Target = DEFAULT_TARGET,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> None:
    """Show a Cluster's objects and what each waits for, or where a field comes from. Changes nothing.

    Parameters
    ----------
    cluster
        The Cluster's name, or NAMESPACE/NAME.
    role
        One of its objects, such as ControlPlane or MachineDeployment/general/infrastructure.
    field
        A path such as spec.template.spec.image, the end of one, or the key of a label.
    filename
        Read these files, not a cluster: a file, a directory, or - for standard input. Repeatable.
    namespace
        The Cluster's namespace. Default: that of the kubeconfig's context.
    show_values
        Print values that may be secret too.
    """
    namespace, name = qualified(cluster, namespace)
    from_files = bool(filename or kustomize)
    if from_files:
        target.unused("with -f or -k, no cluster is read")
    elif substitute:
        no_effect("--substitute", "no files were given")
    if role is None and (show_values or unmask):
        no_effect("--show-values" if show_values else "--unmask", "values are shown only for a role")
    documents = files.read(
        filename or (),
        kustomize=kustomize,
        namespace=namespace or "default",
        substitute=os.environ if substitute else None,
    )
    with (extensions if from_files else NO_EXTENSIONS).answerer(documents) as answerer:
        given = FileSet(documents, answerer)
        found = explanations.from_files(given, name, namespace, feature_gates) if from_files else None
    found = found or asyncio.run(_from_server(name, namespace, target, extensions, feature_gates))
    if role is None:
        screen.show(as_text.tree(found))
        return
    if found.error or not found.blueprint:
        raise UserError(found.error)
    if not (draft := found.plan.desired.get(chosen := found.find_role(role))):
        raise UserError(f"{chosen} is no longer in the topology, so no input sets its fields")
    masking = Masking(show_values, unmask)
    fields = as_text.Fields(found, found.blueprint, draft, given.place, masking.of([(found.cluster, found.blueprint)]))
    for flag, cause in masking.idle_flags():
        no_effect(flag, cause)
    screen.show(list(fields.all() if field is None else fields.named(field)))


async def _from_server(
    name: str, namespace: str | None, target: Target, extensions: OfflineExtensions, gates: Gates
) -> Explanation:
    # Imported here, so that an explanation from files does not wait for the API client to load.
    from reconciler.commands.explain.inspection import from_server
    from reconciler.kube import config
    from reconciler.kube.client import Client
    from reconciler.sources.snapshot import Snapshot

    try:
        connection = await config.load(target.kubeconfig, target.context)
    except UserError as error:
        raise UserError(f"{error}; -f explains a Cluster in files") from None
    async with Client(connection) as client, extensions.live(client) as answerer:
        return await from_server(Snapshot(client, answerer), name, namespace or connection.namespace, gates)
