"""The four functions. Each calls what its command calls, and only converts the arguments and the result."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields

from api.errors import InvalidObject, UserError
from api.objects import Json, Ref, format_path
from reconciler.commands.lint.checks import lint_entries
from reconciler.commands.lint.report import rule_names
from reconciler.commands.masking import MASKED, Masking
from reconciler.commands.plan import report
from reconciler.commands.plan.against import plan_files
from reconciler.commands.rendering import render_files
from reconciler.core.gates import Gates
from reconciler.core.plan.changes import ABSENT
from reconciler.core.questions import OFFLINE
from reconciler.sources import files
from reconciler.sources.files.fileset import FileSet
from topologist._errors import LoadError, RenderError, TopologistError
from topologist._results import ByCluster, Change, ClusterPlan, FieldChange, Finding, Machines, Plan, Rendered

_Path = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Inputs:
    """The objects that `load` read. It can be used any number of times."""

    _documents: Sequence[files.Document] = field(repr=False)
    warnings: tuple[str, ...]
    """What the commands would print about the files, such as that one was skipped."""


def load(
    *paths: _Path,
    kustomize: _Path | Iterable[_Path] = (),
    namespace: str = "default",
    substitute: Mapping[str, str] | None = None,
) -> Inputs:
    """Reads files and directories as `-f` does, and builds the `kustomize` folders as `-k` does.

    `namespace` is that of objects that name none. `substitute` fills `${VAR}` placeholders. Raises LoadError.
    """
    folders = [kustomize] if isinstance(kustomize, str | os.PathLike) else list(kustomize)
    if not paths and not folders:
        raise LoadError("give a file, a directory or a folder to build with kustomize")
    warnings: list[str] = []
    with _raising(LoadError):
        documents = files.read(
            [os.fspath(each) for each in paths],
            kustomize=[os.fspath(each) for each in folders],
            namespace=namespace,
            substitute=substitute,
            warn=warnings.append,
        )
    return Inputs(documents, tuple(dict.fromkeys(warnings)))


def render(inputs: Inputs, *, cluster: str | None = None, feature_gates: str = "") -> Rendered:
    """Returns the objects that each Cluster would get, or only the one that `cluster` names.

    Raises RenderError for the first Cluster that fails.
    """
    given = _file_set(inputs)
    with _raising(TopologistError):
        try:
            result = render_files(given, Gates.parse(feature_gates), [] if cluster is None else [cluster])
        except InvalidObject as error:
            raise _render_error(given, error) from None
    clusters = {_key(ref): _copy(objects) for ref, objects in result.clusters.items()}
    return Rendered(clusters, (*result.warnings, *result.notes))


def plan(inputs: Inputs, *, against: Inputs, show_values: bool = False, feature_gates: str = "") -> Plan:
    """Returns what going from the files in `against` to those in `inputs` would do.

    A Cluster that would fail does not raise: check `Plan.errors`. Values that may be secret need `show_values`.
    """
    before, after = _file_set(against), _file_set(inputs)
    with _raising(TopologistError):
        result = plan_files(before, after, Gates.parse(feature_gates), Masking(show_values))
    clusters = {_key(each.ref): _cluster_plan(each) for each in result.clusters}
    errors = (*result.errors, *(f"{key}: {each.error}" for key, each in clusters.items() if each.error))
    return Plan(ByCluster(clusters), _machines(result), result.has_changes, errors, tuple(result.notes))


def lint(inputs: Inputs, *, ignore: str | Iterable[str] = (), feature_gates: str = "") -> list[Finding]:
    """Returns the mistakes in the files, in order, but for those of the rules in `ignore`."""
    with _raising(TopologistError):
        muted = rule_names(ignore if isinstance(ignore, str) else ",".join(ignore), "ignore")
        entries = lint_entries(inputs._documents, OFFLINE, Gates.parse(feature_gates), muted)
    return [Finding(**{each.name: getattr(entry, each.name) for each in fields(Finding)}) for entry in entries]


@contextmanager
def _raising(kind: type[TopologistError]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise kind("\n".join([str(error), *getattr(error, "__notes__", ())])) from None


def _file_set(inputs: Inputs) -> FileSet:
    with _raising(LoadError):
        return FileSet(inputs._documents)


def _render_error(given: FileSet, error: InvalidObject) -> RenderError:
    if error.ref not in given.documents:
        return RenderError(str(error), field=format_path(error.path))
    path = given.written_path(error.ref, error.path)
    place = given.documents[error.ref].place(path)
    return RenderError(given.explain(error), place.file, place.line, format_path(path))


def _key(ref: Ref) -> str:
    return f"{ref.namespace}/{ref.name}"


def _copy(value: Json) -> Json:
    """Copies a value, sharing nothing. Ours share parts with the inputs and each other, which deepcopy would keep."""
    return json.loads(json.dumps(value))


def _machines(result: report.Report | report.ClusterReport) -> Machines:
    total = result.machines + result.held_machines
    return Machines(**{each.name: getattr(total, each.name) for each in fields(Machines)})


def _cluster_plan(cluster: report.ClusterReport) -> ClusterPlan:
    changes = (
        Change(str(each.role), each.kind, each.action.value, tuple(map(_field, each.fields)), each.cause, each.held)
        for each in cluster.effects
    )
    return ClusterPlan(tuple(changes), _machines(cluster), cluster.fault)


def _field(change: report.Field) -> FieldChange:
    sides = change.before, change.after
    before, after = (None if side is ABSENT or side is MASKED else _copy(side) for side in sides)
    return FieldChange(format_path(change.path), before, after, any(side is MASKED for side in sides), change.cause)
