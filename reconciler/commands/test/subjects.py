"""Builds the files that one case runs on: the classes and templates, its Cluster, and its edit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from api import keys
from api.base import loose_ref
from api.errors import InvalidObject, UserError
from api.objects import FieldPath, Json, Object, Ref, dig, drop, put, same
from reconciler.commands.lint.samples import sample_cluster, sample_variables
from reconciler.commands.plan.inputs import CLASS_KIND, CLUSTER_KIND
from reconciler.commands.rendering import choose
from reconciler.commands.samples import classes_in
from reconciler.commands.test.cases import ObjectEdit
from reconciler.commands.test.suites import Test
from reconciler.compat import jsonpatch
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.desired.coverage import Coverage
from reconciler.core.desired.variables import VARIABLES
from reconciler.core.validation.fields import check_limits, unknown_fields
from reconciler.sources.files import Document
from reconciler.sources.files.fileset import FileSet
from reconciler.sources.files.relevance import is_input


class Subjects:
    """Holds what the cases share. Each class is compiled once, and records its coverage."""

    def __init__(self, files: FileSet) -> None:
        self.files = files
        self.classes = classes_in(files)
        if not self.classes:
            raise UserError("the files hold no ClusterClass; give the class and its templates with -f")
        self._clusters = [Ref.of(each) for each in files.clusters()]
        self._shared = {ref: each for ref, each in files.documents.items() if ref[:2] != CLUSTER_KIND}
        self._coverage: dict[Ref, Coverage] = {}

    def coverage(self, ref: Ref) -> Coverage:
        if ref not in self._coverage:
            with self.files.locating():
                self._coverage[ref] = Coverage(self.files.blueprint(ref))
        return self._coverage[ref]

    def given(self, test: Test) -> "Side":
        """Returns the files before any edit. Raises UserError for a mistake in the case."""
        cluster = self._cluster(test)
        written = cluster.object
        for path, given in ((), test.suite), (test.at, test.case):
            cluster = _with_variables(cluster, given.variables, test.document, (*path, "variables"))
        side = Side(self, self._shared, _checked(cluster, test.where()), self._compiled)
        if (ref := class_of(side.cluster)) not in self.classes:
            raise UserError(f"{test.where()}: the Cluster's class, {ref}, is not among the files; give it with -f")
        assert ref
        if test.case.class_name and ref != self._class(test):
            raise UserError(f"{test.where('class')}: the Cluster is of {ref}; remove `class`, or choose another")
        # Admission refuses any other misspelt variable, but one that is removed would go unnoticed.
        defined = [*self._compiled(ref).definitions, *(each["name"] for each in dig(written, *VARIABLES) or ())]
        for path, values in (test.at, test.case.variables), ((*test.at, "edit"), test.case.edit.variables):
            for name in (name for name, value in values.items() if value is None and name not in defined):
                raise UserError(f"{test.document.where((*path, 'variables', name))}: {ref} has no variable {name}")
        return side

    def edited(self, test: Test, before: "Side") -> "Side":
        """Returns the files after the case's edit."""
        edit, at, shared = test.case.edit, (*test.at, "edit"), dict(self._shared)
        cluster = _patched(before.document, edit.cluster, test.document, (*at, "cluster"))
        cluster = _with_variables(cluster, edit.variables, test.document, (*at, "variables"))
        for index, each in enumerate(edit.objects):
            ref = self._target(each, before, test.where("edit", "objects", index))
            shared[ref] = _patched(shared[ref], each.patch, test.document, (*at, "objects", index, "patch"))
        pairs = [(before.document, cluster), *((self._shared[ref], each) for ref, each in shared.items())]
        if not (changed := [new for old, new in pairs if not same(old.object, new.object)]):
            raise UserError(f"{test.where('edit')}: the edit changes nothing: the files say that already")
        for old, new in pairs:
            if any(new is each for each in changed):
                _checked(new, test.where("edit"), old)
        return Side(self, shared, cluster, None if edit.objects else self._compiled)

    def _compiled(self, ref: Ref) -> Blueprint:
        return self.coverage(ref).blueprint

    def _class(self, test: Test) -> Ref:
        name = test.case.class_name or test.suite.class_name
        where = test.where("class") if test.case.class_name or not name else test.document.where(("class",))
        return _choose(self.classes, name, "ClusterClass", where, "set `class`")

    def _cluster(self, test: Test) -> Document:
        """Starts from the last whole Cluster that the file and the case give, and merges in the parts after it."""
        cluster: Document | None = None
        layers = [((*path, "cluster"), each.cluster) for path, each in (((), test.suite), (test.at, test.case))]
        wholes = [index for index, (_, given) in enumerate(layers) if isinstance(given, str) or "kind" in given]
        for at, given in layers[max(wholes, default=0) :]:
            if isinstance(given, str):
                ref = _choose(self._clusters, given, "Cluster", test.document.where(at), "write NAMESPACE/NAME")
                cluster = self.files.documents[ref]
            elif "kind" in given:
                cluster = self._written(given, test, at)
            else:
                cluster = _patched(cluster or self._sample(test), given, test.document, at, may_rename=True)
        assert cluster
        return cluster

    def _sample(self, test: Test) -> Document:
        blueprint, line = self._compiled(self._class(test)), test.document.line_of(test.at)
        cluster = sample_cluster(blueprint, sample_variables(blueprint))
        return replace(test.document, object=cluster, line_of=lambda _: line)

    def _written(self, cluster: Object, test: Test, at: FieldPath) -> Document:
        if loose_ref(cluster)[:2] != CLUSTER_KIND or not isinstance(dig(cluster, "metadata", "name"), str):
            cause = f"a whole Cluster needs apiVersion {keys.API_VERSION}, kind Cluster and metadata.name"
            raise UserError(f"{test.document.where(at)}: {cause}")
        if not cluster["metadata"].get("namespace"):
            name = dig(cluster, "spec", "topology", "classRef", "name") or dig(cluster, "spec", "topology", "class")
            namesakes = [ref for ref in self.classes if ref.name == name]
            namespace = (namesakes[0] if len(namesakes) == 1 else self._class(test)).namespace
            cluster = put(cluster, ("metadata", "namespace"), namespace)
        return replace(test.document, object=cluster, line_of=lambda path: test.document.line_of((*at, *path)))

    def _target(self, edit: ObjectEdit, before: "Side", where: str) -> Ref:
        inputs = [ref for ref, each in self._shared.items() if is_input(each.object)]
        if not (refs := [ref for ref in inputs if ref.kind == edit.kind]):
            kinds = ", ".join(sorted({ref.kind for ref in inputs}))
            raise UserError(f"{where}: there is no {edit.kind} to edit; choose from {kinds}")
        own = class_of(before.cluster)
        assert own
        if own in refs and not edit.name:
            return own
        beside = [ref for ref in refs if ref.namespace == own.namespace and "/" not in edit.name]
        return _choose(beside or refs, edit.name, edit.kind, where, "set `name`")


class Side(FileSet):
    """The files with one Cluster, before or after an edit."""

    def __init__(
        self,
        subjects: Subjects,
        shared: Mapping[Ref, Document],
        cluster: Document,
        compiled: Callable[[Ref], Blueprint] | None,
    ) -> None:
        super().__init__([*shared.values(), cluster], subjects.files.answerer)
        self.document, self._compiled = cluster, compiled
        self.cluster = self.reader.objects[Ref.of(cluster.object)]

    def blueprint(self, ref: Ref) -> Blueprint:
        return self._compiled(ref) if self._compiled else super().blueprint(ref)


def _choose(refs: Sequence[Ref], name: str, kind: str, where: str, remedy: str) -> Ref:
    try:
        return choose(refs, name, kind, remedy)
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def _patched(target: Document, patch: Json, test: Document, at: FieldPath, *, may_rename: bool = False) -> Document:
    """Applies a merge patch or a JSON patch. The fields that a merge patch sets are then located in the test file."""
    obj = jsonpatch.merge(target.object, patch) if isinstance(patch, dict) else target.object
    for index, operation in enumerate(patch if isinstance(patch, list) else ()):
        try:
            obj = jsonpatch.apply(obj, operation)
        except jsonpatch.PatchError as error:
            raise UserError(f"{test.where((*at, index))}: {Ref.of(target.object)}: {error}") from None
    fixed = ("apiVersion",), ("kind",), ("metadata", "namespace"), *(() if may_rename else (("metadata", "name"),))
    if any(dig(obj, *each) != dig(target.object, *each) for each in fixed) or not dig(obj, "metadata", "name"):
        raise UserError(f"{test.where(at)}: cannot change {', '.join(each[-1] for each in fixed)} or remove the name")
    if patch and target.file == test.file:
        return replace(target, object=obj, line_of=lambda path: test.line_of((*at, *path)))
    return replace(target, object=obj)


def _with_variables(cluster: Document, values: Object, test: Document, at: FieldPath) -> Document:
    """Sets variables in place, and removes those that are null."""
    if not values:
        return cluster
    written = dig(cluster.object, *VARIABLES) or []
    if not isinstance(written, list) or not all(isinstance(dig(each, "name"), str) for each in written):
        raise UserError(f"{cluster.where(VARIABLES)}: spec.topology.variables: must list names and values")
    merged = {each["name"]: each for each in written}
    merged |= {name: {"name": name, "value": value} for name, value in values.items()}
    entries = [each for name, each in merged.items() if values.get(name, True) is not None]

    def line_of(path: FieldPath) -> int:
        name = entries[int(path[3])]["name"] if path[:3] == VARIABLES and path[3:] else None
        return test.line_of((*at, name, *path[5:])) if name and name in values else cluster.line_of(path)

    obj = put(cluster.object, VARIABLES, entries) if entries else drop(cluster.object, VARIABLES)
    return replace(cluster, object=obj, line_of=line_of if cluster.file == test.file else cluster.line_of)


def _checked(document: Document, where: str, old: Document | None = None) -> Document:
    """Refuses a malformed Cluster or class, and a misspelt field, which a server would drop. Faults in `old` pass."""
    if (ref := loose_ref(document.object))[:2] not in (CLUSTER_KIND, CLASS_KIND):
        return document

    def faults(obj: Object) -> list[InvalidObject]:
        return [InvalidObject(ref, each.path, each.message) for each in check_limits(obj) or unknown_fields(obj)]

    known = set(map(str, faults(old.object))) if old else set()
    for fault in (each for each in faults(document.object) if str(each) not in known):
        raise UserError(f"{where}: {fault}")
    if ref[:2] == CLUSTER_KIND and not dig(document.object, "spec", "topology"):
        raise UserError(f"{where}: {ref} has no spec.topology")
    return document
