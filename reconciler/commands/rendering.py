"""The objects that Clusters in files would get, for `render`, `test` and the Python API."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from api.errors import InvalidObject, UserError
from api.objects import Object, Ref
from api.text import first_few
from reconciler.commands.samples import SAMPLED, classes_in, sample_of
from reconciler.core.desired.blueprint import TOLERATED
from reconciler.core.gates import Gates
from reconciler.core.plan.steps import Create, PatchCluster, Plan
from reconciler.core.validation.fields import unknown_fields
from reconciler.sources.files.fileset import FileSet

_NAMES_SHOWN = 10


@dataclass(frozen=True)
class Rendering:
    clusters: dict[Ref, dict[str, Object]]  # Each Cluster's objects, by role.
    warnings: Sequence[str]
    notes: Sequence[str]


def render_files(files: FileSet, gates: Gates, names: Sequence[str] = ()) -> Rendering:
    """Renders the Clusters with these names, or all. Raises InvalidObject, which `files` can locate, or UserError."""
    clusters = files.clusters() or [sample_of(files, ref) for ref in classes_in(files)]
    if not clusters:
        raise UserError("the files hold no Cluster with a spec.topology, and no ClusterClass")
    if names:
        refs = [Ref.of(each) for each in clusters]
        chosen = {choose(refs, name, "Cluster") for name in names}
        clusters = [each for each in clusters if Ref.of(each) in chosen]
    rendered = {Ref.of(each): objects_by_role(files.first_plan(each, gates)) for each in clusters}
    notes = [*([] if files.clusters() else [SAMPLED]), *files.crd_index.notes]
    return Rendering(rendered, list(_warnings(files, clusters)), notes)


def objects_by_role(plan: Plan) -> dict[str, Object]:
    """Returns the Cluster, then its objects in the order of their creation."""
    steps = (step for kind in (PatchCluster, Create) for step in plan.steps if isinstance(step, kind))
    return {str(step.role): step.object for step in steps}


def choose(refs: Sequence[Ref], name: str, kind: str, remedy: str = "write NAMESPACE/NAME") -> Ref:
    """Returns the one object with this NAME or NAMESPACE/NAME or, for no name, the only one. Raises UserError."""
    if len(found := [ref for ref in refs if name in ("", ref.name, f"{ref.namespace}/{ref.name}")]) == 1:
        return found[0]
    known = first_few([f"{ref.namespace}/{ref.name}" for ref in found or refs], _NAMES_SHOWN) or "none"
    cause = f"more than one {kind} fits, so {remedy}" if found else f"there is no {kind} {name}"
    raise UserError(f"{cause}; the files have {known}")


def _warnings(files: FileSet, clusters: Sequence[Object]) -> Iterator[str]:
    for ref, document in files.documents.items():
        for finding in unknown_fields(document.object):
            yield files.explain(InvalidObject(ref, finding.path, finding.message))
    for blueprint in dict.fromkeys(map(files.blueprint_for, clusters)):
        yield from (f"{files.explain(warning)}; {TOLERATED}" for warning in blueprint.warnings())
