"""`topologist render`."""

import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from cyclopts import Parameter

from api.errors import UserError
from api.objects import Object, Ref
from api.text import first_few
from reconciler.commands.extension_flags import NO_EXTENSIONS, OfflineExtensions
from reconciler.commands.flags import NO_GATES, FeatureGates, Files, Kustomize, Namespace, Substitute, require_input
from reconciler.commands.reading import read_files
from reconciler.commands.rendering import render_files
from reconciler.commands.screen import write, write_data
from reconciler.commands.terminal import print_warning, printable
from reconciler.compat import goyaml
from reconciler.sources.files.fileset import FileSet

_ROLES_SHOWN = 30
_Repeatable = Annotated[tuple[str, ...], Parameter(consume_multiple=False, show_default=False)]


def render(
    *,
    filename: Files = (),
    kustomize: Kustomize = (),
    namespace: Namespace = "default",
    cluster: _Repeatable = (),
    role: _Repeatable = (),
    output: Annotated[Literal["yaml", "json"], Parameter(name=("--output", "-o"))] = "yaml",
    substitute: Substitute = False,
    feature_gates: FeatureGates = NO_GATES,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> None:
    """Print each Cluster in the files, and every object that `run` would create for it. Needs no API server.

    Parameters
    ----------
    cluster
        Only this Cluster: its name, or NAMESPACE/NAME. Repeatable.
    role
        Only this object of each, such as ControlPlane or `MachineDeployment/*/bootstrap`. Repeatable.
    output
        The output format. JSON is one List, as kubectl prints it.
    """
    require_input(filename, kustomize)
    documents = read_files(filename, kustomize, namespace, substitute=substitute)
    with extensions.answerer(documents) as answerer:
        inputs = FileSet(documents, answerer)
        with inputs.locating():
            result = render_files(inputs, feature_gates, cluster)
    by_cluster = _with_roles(result.clusters, role) if role else result.clusters
    for warning in result.warnings:
        print_warning(warning)
    for note in result.notes:
        print(f"note: {printable(note)}", file=sys.stderr)
    objects = [obj for by_role in by_cluster.values() for obj in by_role.values()]
    if output == "json":
        write_data("json", {"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        write(goyaml.dump_all(objects))


def _with_roles(clusters: dict[Ref, dict[str, Object]], patterns: Sequence[str]) -> dict[Ref, dict[str, Object]]:
    """Keeps the objects of these roles. A role that no Cluster has is refused, as it is probably misspelt."""
    known, chosen = list(dict.fromkeys(role for by_role in clusters.values() for role in by_role)), set()
    for pattern in patterns:
        if not (found := [role for role in known if _fits(role, pattern)]):
            raise UserError(f"--role: no Cluster has a role {pattern}; choose from {first_few(known, _ROLES_SHOWN)}")
        chosen.update(found)
    return {ref: {role: obj for role, obj in each.items() if role in chosen} for ref, each in clusters.items()}


def _fits(role: str, pattern: str) -> bool:
    return role.count("/") == pattern.count("/") and fnmatchcase(role.lower(), pattern.lower())
