"""`topologist render`."""

import os
import sys

from api.errors import InvalidObject, UserError
from api.objects import Object, Ref
from reconciler.commands.extension_flags import NO_EXTENSIONS, OfflineExtensions
from reconciler.commands.flags import (
    NO_GATES,
    FeatureGates,
    Files,
    Kustomize,
    Namespace,
    Substitute,
    check_namespace,
    require_input,
)
from reconciler.commands.samples import SAMPLED, classes_in, sample_of
from reconciler.commands.terminal import printable
from reconciler.compat import goyaml
from reconciler.core.desired.blueprint import TOLERATED
from reconciler.core.plan.steps import Create, PatchCluster, Plan
from reconciler.core.validation.fields import unknown_fields
from reconciler.sources import files
from reconciler.sources.files.fileset import FileSet


def render(
    *,
    filename: Files = (),
    kustomize: Kustomize = (),
    namespace: Namespace = "default",
    substitute: Substitute = False,
    feature_gates: FeatureGates = NO_GATES,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> None:
    """Print each Cluster in the files, and every object that `run` would create for it. Needs no API server."""
    require_input(filename, kustomize)
    documents = files.read(
        filename, kustomize=kustomize, namespace=namespace, substitute=os.environ if substitute else None
    )
    check_namespace(namespace, (Ref.of(each.object) for each in documents))
    with extensions.answerer(documents) as answerer:
        inputs = FileSet(documents, answerer)
        with inputs.locating():
            clusters = inputs.clusters() or [sample_of(inputs, ref) for ref in classes_in(inputs)]
            if not clusters:
                raise UserError("the files hold no Cluster with a spec.topology, and no ClusterClass")
            if not inputs.clusters():
                print(f"note: {SAMPLED}", file=sys.stderr)
            plans = [inputs.first_plan(cluster, feature_gates) for cluster in clusters]
    for ref, document in inputs.documents.items():
        for finding in unknown_fields(document.object):
            located = inputs.explain(InvalidObject(ref, finding.path, finding.message))
            print(f"warning: {printable(located)}", file=sys.stderr)
    for blueprint in dict.fromkeys(map(inputs.blueprint_for, clusters)):
        for warning in blueprint.warnings():
            print(f"warning: {printable(inputs.explain(warning))}; {TOLERATED}", file=sys.stderr)
    for note in inputs.crd_index.notes:
        print(f"note: {printable(note)}", file=sys.stderr)
    sys.stdout.buffer.write(goyaml.dump_all([obj for plan in plans for obj in _objects_of(plan)]).encode())


def _objects_of(plan: Plan) -> list[Object]:
    """Returns the Cluster, then its objects in the order of their creation."""
    return [step.object for kind in (PatchCluster, Create) for step in plan.steps if isinstance(step, kind)]
