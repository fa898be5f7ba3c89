"""What Git should hold after an adoption, and what it should no longer hold."""

from collections.abc import Iterator

from api import keys, rollout
from api.objects import Object, Ref, annotations_of, labels_of, present, without
from reconciler.core.adopt.authorship import authored_spec
from reconciler.core.adopt.survey import Survey
from reconciler.core.validation.cluster_updates import SKIP_CLASS_CHECK

# What controllers and deployment tools put on the stored object.
_NOT_AUTHORED = (
    *(keys.CLUSTER_NAME, keys.OWNED, keys.LAST_APPLIED, keys.CONVERSION_DATA, keys.PENDING_HOOKS, keys.UPGRADE_STEP),
    *("kustomize.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/namespace", "argocd.argoproj.io/tracking-id"),
    *(SKIP_CLASS_CHECK, rollout.PIN, rollout.PROGRESS, rollout.RELEASED, rollout.UNTIL),
)


def cluster_for_git(cluster: Object, topology: Object) -> Object:
    """Keeps the references: whoever applies the Cluster owns them, so leaving them out would remove them."""
    metadata = present(
        name=cluster["metadata"]["name"],
        namespace=cluster["metadata"]["namespace"],
        labels=without(labels_of(cluster), _NOT_AUTHORED),
        annotations=without(annotations_of(cluster), _NOT_AUTHORED),
    )
    refs = {key: cluster["spec"][key] for key in ("infrastructureRef", "controlPlaneRef") if key in cluster["spec"]}
    spec = {**authored_spec(cluster), **refs, "topology": topology}
    return {"apiVersion": keys.API_VERSION, "kind": "Cluster", "metadata": metadata, "spec": spec}


def leaving_git(survey: Survey) -> Iterator[Ref]:
    """Yields the objects that the topology takes over. Deleting one would take the Cluster, or part of it, down."""
    for role, obj in survey.objects.items():
        if role not in survey.shared and keys.COPIED_FROM not in annotations_of(obj):
            yield Ref.of(obj)


def left_behind(survey: Survey) -> Iterator[Ref]:
    """Yields the shared templates that the Cluster has its own copy of."""
    for role, obj in survey.objects.items():
        if role in survey.shared or keys.COPIED_FROM in annotations_of(obj):
            ref = Ref.of(obj)
            yield ref if role in survey.shared else ref._replace(name=annotations_of(obj)[keys.COPIED_FROM])
