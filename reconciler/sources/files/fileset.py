"""A set of files as the API server would hold them: converted, defaulted, and able to say where a fault is."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from api import keys
from api.base import parse
from api.cluster import Cluster
from api.conversion import is_convertible, source_path, to_v1beta2
from api.errors import InvalidObject, UserError
from api.objects import FieldPath, Json, Object, Ref, dig, drop, format_path, group_of, labels_of, version_of
from reconciler.compat.budget import Budget
from reconciler.compat.schema import Schema
from reconciler.core.crd_index import CrdIndex
from reconciler.core.desired import blueprint as blueprints
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.compiler import compile_class, gates_for
from reconciler.core.desired.metadata import is_string_map
from reconciler.core.desired.normalise import as_new, with_version_prefix
from reconciler.core.gates import Gates
from reconciler.core.plan.planner import Options, plan_cluster
from reconciler.core.plan.steps import Plan
from reconciler.core.questions import OFFLINE, Answerer, resolve
from reconciler.core.reader import Missing, ObjectSet
from reconciler.sources.files import Document, duplicates


class _FileCrds(CrdIndex):
    """The CRDs among the files. The contract of a kind that has none is inferred, and `notes` says so."""

    def __init__(self, crds: Iterable[Object]) -> None:
        super().__init__(crds)
        self.notes: dict[str, None] = {}

    def check_contract(self, group: str, kind: str) -> None:
        """Accepts every CRD. In a provider's sources they lack the label, which kustomize adds."""

    def contract(self, api_version: str, kind: str) -> str:
        crd = self.find(group_of(api_version), kind)
        if crd and any(label.startswith(f"{keys.GROUP}/v") for label in labels_of(crd)):
            return super().contract(api_version, kind)
        contract = "v1beta2" if version_of(api_version) == "v1beta2" else "v1beta1"
        cause = f"the CRD for {kind} has no contract label" if crd else f"no CRD for {kind} was given"
        self.notes[f"{cause}, so contract {contract} is inferred from its apiVersion"] = None
        return contract


class FileSet:
    def __init__(self, documents: Sequence[Document], answerer: Answerer = OFFLINE) -> None:
        self.answerer = answerer
        self.work = 0  # The units that `first_plan` has spent in all.
        self.documents: dict[Ref, Document] = {}
        for ref, (first, *others) in duplicates.definitions(documents).items():
            if others:
                raise UserError(f"{others[0].where()}: {ref} {duplicates.conflict(first)}")
            self.documents[ref] = first
        self._groups = duplicates.provider_groups(documents)
        crds = (each for each in self._of_kind(*duplicates.CRD) if duplicates.is_read(each, self._groups))
        self.crd_index = _FileCrds(map(_checked_crd, crds))
        self._schemas: dict[tuple[str, str], Schema | None] = {}
        self._blueprints: dict[Ref, Blueprint | UserError] = {}

    @functools.cached_property
    def reader(self) -> ObjectSet:
        return ObjectSet(self._stored_objects(), self.crd_index)

    def clusters(self) -> list[Object]:
        """Returns the Clusters that have a topology."""
        clusters = (obj for ref, obj in self.reader.objects.items() if ref[:2] == (keys.GROUP, "Cluster"))
        return [cluster for cluster in clusters if dig(cluster, "spec", "topology") is not None]

    def schema(self, api_version: str, kind: str) -> Schema | None:
        """Returns the schema from its CRD, if that is among the files."""
        if (api_version, kind) not in self._schemas:
            versions = dig(self.crd_index.find(group_of(api_version), kind), "spec", "versions") or []
            found = [
                dig(each, "schema", "openAPIV3Schema") for each in versions if each["name"] == version_of(api_version)
            ]
            self._schemas[api_version, kind] = Schema(found[0], crd=True) if found and found[0] else None
        return self._schemas[api_version, kind]

    def blueprint_for(self, cluster: Object) -> Blueprint:
        """Returns the blueprint for a Cluster that is known to parse."""
        ref = blueprints.class_of(cluster)
        assert ref
        if ref not in self.reader.objects:
            raise Missing(Ref.of(cluster), ("spec", "topology", "classRef"), keys.API_VERSION, ref)
        return self.blueprint(ref)

    def blueprint(self, ref: Ref) -> Blueprint:
        if ref not in self._blueprints:
            compiling = compile_class(self.reader.objects[ref], self.reader, Gates(runtime_sdk=True))
            self._blueprints[ref] = resolve(compiling, self.answerer).result
        if isinstance(found := self._blueprints[ref], UserError):
            raise found.with_traceback(None)
        return found

    def first_plan(self, cluster: Object, gates: Gates, blueprint: Blueprint | None = None) -> Plan:
        """Plans the reconcile that would create a Cluster's objects, from its class or else from `blueprint`."""
        parse(Cluster, cluster)
        blueprint = blueprint or self.blueprint_for(cluster)
        options, budget = Options(gates_for(blueprint.cls, gates)), Budget()
        try:
            return resolve(plan_cluster(as_new(cluster), blueprint, ObjectSet(), options, budget), self.answerer)
        finally:
            self.work += budget.spent

    def place(self, ref: Ref, path: FieldPath) -> str:
        """Returns `file:line` for a field of an object among the files, and nothing for any other object."""
        return self.documents[ref].where(self.written_path(ref, path)) if ref in self.documents else ""

    def written_path(self, ref: Ref, path: FieldPath) -> FieldPath:
        """Returns a v1beta2 path as it is spelt in the file."""
        written = self.documents[ref].object
        return source_path(written, path) if is_convertible(written) else path

    def explain(self, error: UserError) -> str:
        """Describes an error with its file and line, if it is in an object among the files."""
        if not isinstance(error, InvalidObject) or error.ref not in self.documents:
            return str(error)
        field = format_path(self.written_path(error.ref, error.path))
        message = ": ".join(filter(None, (self.place(error.ref, error.path), str(error.ref), field, error.cause)))
        return "; ".join(filter(None, (message, self.advice(error))))

    def advice(self, error: InvalidObject) -> str:
        """Suggests a remedy where a placeholder, a namespace or a file that was left out is the likely cause."""
        document, path = self.documents[error.ref], self.written_path(error.ref, error.path)
        if (advice := document.hint(path) if path else "") or not isinstance(error, Missing):
            return advice
        for ref, namesake in self.documents.items():
            if ref._replace(namespace="") == error.target._replace(namespace=""):
                hint = document.hint(("metadata", "namespace")) or namesake.hint(("metadata", "namespace"))
                return hint or f"the files have {ref}; -n sets the namespace of objects that name none"
        return "give its file with -f"

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Gives the errors raised within their file and line."""
        try:
            yield
        except InvalidObject as error:
            raise UserError(self.explain(error)) from None

    def _stored_objects(self) -> Iterator[Object]:
        for document in self.documents.values():
            try:
                yield self._stored(document.object)
            except InvalidObject as error:
                if duplicates.is_read(document, self._groups):
                    self._refuse(error)

    def _refuse(self, error: InvalidObject) -> None:
        """Handles an object that a server could not store."""
        raise UserError(self.explain(error)) from None

    def _of_kind(self, group: str, kind: str) -> list[Document]:
        return [document for ref, document in self.documents.items() if ref[:2] == (group, kind)]

    def _stored(self, obj: Object) -> Object:
        ref = Ref.of(obj)
        for field in "labels", "annotations":
            if not isinstance(obj["metadata"].get(field) or {}, dict):
                raise InvalidObject(ref, ("metadata", field), "must map names to strings")
        if ref.group == keys.GROUP:
            obj = to_v1beta2(obj) if ref.kind in ("Cluster", "ClusterClass") else obj
            return with_version_prefix(obj) if ref.kind == "Cluster" else drop(obj, ("metadata", "resourceVersion"))
        schema = self.schema(obj["apiVersion"], ref.kind)
        defaulted: Object = schema.default(obj) if schema else obj
        return defaulted


def _checked_crd(document: Document) -> Object:
    crd = document.object
    for path in ("spec", "group"), ("spec", "names", "kind"), ("spec", "names", "plural"):
        if not isinstance(dig(crd, *path), str):
            raise UserError(f"{document.where(path)}: {Ref.of(crd)}: {format_path(path)}: is required")
    if not is_string_map(crd["metadata"].get("labels") or {}):
        where = document.where(("metadata", "labels"))
        raise UserError(f"{where}: {Ref.of(crd)}: metadata.labels: must map names to strings")
    versions = crd["spec"].get("versions")
    if not isinstance(versions, list) or not all(dig(each, "name") for each in versions):
        raise UserError(
            f"{document.where(('spec', 'versions'))}: {Ref.of(crd)}: spec.versions: must list named versions"
        )
    for index, version in enumerate(versions):
        _check_schema(
            document,
            ("spec", "versions", index, "schema", "openAPIV3Schema"),
            dig(version, "schema", "openAPIV3Schema"),
        )
    return crd


def _check_schema(document: Document, path: FieldPath, node: Json) -> None:
    """Checks a schema, only as far as defaulting walks it."""
    if node is None:
        return
    if not isinstance(node, dict) or not isinstance(properties := node.get("properties") or {}, dict):
        raise UserError(f"{document.where(path)}: {Ref.of(document.object)}: {format_path(path)}: is not a schema")
    for name, child in properties.items():
        _check_schema(document, (*path, "properties", name), child or {})
    for keyword in "items", "additionalProperties":
        if not isinstance(node.get(keyword), bool):
            _check_schema(document, (*path, keyword), node.get(keyword))
