"""`topologist render`."""

import os
import sys

from api.errors import InvalidObject, UserError
from reconciler.commands.extension_flags import NO_EXTENSIONS, OfflineExtensions
from reconciler.commands.flags import NO_GATES, FeatureGates, Files, Namespace, Substitute
from reconciler.commands.terminal import printable
from reconciler.compat import goyaml
from reconciler.core.validation.fields import unknown_fields
from reconciler.sources import files
from reconciler.sources.files.fileset import FileSet
from reconciler.sources.files.render import first_reconcile, objects_of


def render(
    *,
    filename: Files,
    namespace: Namespace = "default",
    substitute: Substitute = False,
    feature_gates: FeatureGates = NO_GATES,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> None:
    """Print each Cluster in the files, and every object that `run` would create for it. Needs no API server."""
    documents = files.read(filename, namespace=namespace, substitute=os.environ if substitute else None)
    with extensions.answerer(documents) as answer:
        inputs = FileSet(documents, answer)
        if not inputs.clusters():
            raise UserError("the files hold no Cluster with a spec.topology")
        with inputs.locating():
            plans = [first_reconcile(inputs, cluster, feature_gates) for cluster in inputs.clusters()]
    for ref, document in inputs.documents.items():
        for finding in unknown_fields(document.object):
            located = inputs.explain(InvalidObject(ref, finding.path, finding.message))
            print(f"warning: {printable(located)}", file=sys.stderr)
    for note in inputs.notes:
        print(f"note: {printable(note)}", file=sys.stderr)
    sys.stdout.buffer.write(goyaml.dump_all([obj for plan in plans for obj in objects_of(plan)]).encode())
