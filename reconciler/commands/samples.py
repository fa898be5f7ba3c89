"""Sample Clusters for `plan` and `render`, where the files have classes and no Cluster."""

from collections.abc import Iterator
from contextlib import suppress

from api import keys
from api.errors import UserError
from api.objects import Object, Ref, dig, put
from reconciler.commands.lint.samples import sample_clusters
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.variables import TOPOLOGY, VARIABLES
from reconciler.sources.files.fileset import FileSet

SAMPLED = (
    "the files hold no Cluster, so a sample Cluster stands in for each class, as in lint: it has one worker of each "
    "worker class, and each variable's example or else its default"
)
_LONGEST_NAME = 63


def classes_in(files: FileSet) -> list[Ref]:
    return [ref for ref in files.documents if ref[:2] == (keys.GROUP, "ClusterClass")]


def sample_of(files: FileSet, cls: Ref) -> Object:
    """Returns the fullest of lint's samples. Raises UserError if the class cannot be used."""
    *_, sample = sample_clusters(files.blueprint(cls))
    if not classes_in(files)[1:]:
        return sample
    return put(sample, ("metadata", "name"), f"sample-{cls.name}"[:_LONGEST_NAME].rstrip("-."))


def sample_pairs(before: FileSet, after: FileSet) -> Iterator[tuple[Object | None, Object]]:
    """Yields a Cluster before the change, if its class could be used then, and after it, for each usable class."""
    for cls in classes_in(after):
        old = new = None
        with suppress(UserError):  # A plan reports the faults of a class by themselves.
            new = sample_of(after, cls)
            old = sample_of(before, cls) if cls in before.documents else None
        if old and new:
            yield put(old, ("metadata",), new["metadata"]), _carried_over(old, new, after.blueprint(cls))
        elif new:
            yield None, new


def _carried_over(old: Object, new: Object, blueprint: Blueprint) -> Object:
    """Keeps the version, and the values that still fit: a Cluster does not change because an example does."""
    was = {each["name"]: each for each in dig(old, *VARIABLES) or ()}

    def value(entry: Object) -> Object:
        kept = was.get(entry["name"])
        schema = blueprint.definitions[entry["name"]].schema
        return kept if kept and not any(schema.validate(schema.default(kept["value"]))) else entry

    if entries := dig(new, *VARIABLES):
        new = put(new, VARIABLES, [value(each) for each in entries])
    return put(new, (*TOPOLOGY, "version"), dig(old, *TOPOLOGY, "version"))
