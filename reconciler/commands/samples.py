"""Sample Clusters for `plan` and `render`, where the files have classes and no Cluster."""

from collections.abc import Iterator
from contextlib import suppress

from api import keys
from api.errors import UserError
from api.objects import Object, Ref, dig, drop, put
from reconciler.commands.lint.exploration import Exploration
from reconciler.commands.lint.samples import sample_cluster, sample_variables
from reconciler.commands.lint.settings import Settings
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.coverage import Coverage
from reconciler.core.desired.variables import TOPOLOGY, VARIABLES
from reconciler.core.gates import Gates
from reconciler.sources.files.fileset import FileSet

SAMPLED = (
    "the files hold no Cluster, so a sample Cluster stands in for each class, as in lint: it has one worker of each "
    "worker class, and each variable's example, its default or a made-up value"
)
_LONGEST_NAME = 63


def classes_in(files: FileSet) -> list[Ref]:
    return [ref for ref in files.documents if ref[:2] == (keys.GROUP, "ClusterClass")]


def sample_of(files: FileSet, cls: Ref) -> Object:
    """Returns the first of lint's samples that renders, or else the last. Raises UserError for an unusable class."""
    blueprint = files.blueprint(cls)
    for sample in _candidates(files, blueprint):
        with suppress(UserError):
            files.first_plan(sample, Gates(), blueprint)
            break
    if not classes_in(files)[1:]:
        return sample
    return put(sample, ("metadata", "name"), f"sample-{cls.name}"[:_LONGEST_NAME].rstrip("-."))


def _candidates(files: FileSet, blueprint: Blueprint) -> Iterator[Object]:
    """Yields samples with the examples, then without. Patches often need a variable that the class calls optional."""
    for examples in True, False:
        values = sample_variables(blueprint, examples=examples)
        yield sample_cluster(blueprint, values)
        yield Exploration(files, Coverage(blueprint), Settings(blueprint, values, {}), Gates()).working_cluster()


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
    """Keeps the version and the values that still fit, and adds only what is required: a new example is no edit."""
    was, now = ({each["name"]: each for each in dig(side, *VARIABLES) or ()} for side in (old, new))
    entries = []
    for name, definition in blueprint.definitions.items():
        if name in was and not definition.schema.validate(definition.schema.default(was[name]["value"])):
            entries.append(was[name])
        elif name in now and (name in was or (definition.required and definition.default is None)):
            entries.append(now[name])
    new = put(new, VARIABLES, entries) if entries else drop(new, VARIABLES)
    return put(new, (*TOPOLOGY, "version"), dig(old, *TOPOLOGY, "version"))
