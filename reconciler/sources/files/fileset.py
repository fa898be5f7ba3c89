"""A set of files as the API server would hold them: converted, defaulted, and able to say where a fault is."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from api import keys
from api.base import parse
from api.clusterclass import ClusterClass
from api.conversion import is_convertible, source_path, to_v1beta2
from api.errors import InvalidObject, UserError
from api.objects import FieldPath, Json, Object, Ref, dig, format_path, same, version_of
from reconciler.compat.schema import Schema
from reconciler.core.crd_index import CrdIndex
from reconciler.core.desired import blueprint as blueprints
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.definitions import definition_faults
from reconciler.core.desired.metadata import is_string_map
from reconciler.core.gates import Gates
from reconciler.core.questions import Question, answer_offline, resolve
from reconciler.core.reader import Missing, ObjectSet
from reconciler.sources.files import Document

Answerer = Callable[[Question], Any]


class FileSet:
    def __init__(self, documents: Sequence[Document], answer: Answerer = answer_offline) -> None:
        self.answer = answer
        self.notes: list[str] = []  # What had to be assumed.
        self.documents: dict[Ref, Document] = {}
        for document in documents:
            first = self.documents.setdefault(Ref.of(document.object), document)
            if not same(first.object, document.object):
                raise UserError(f"{document.where()}: {Ref.of(first.object)} is also at {first.where()}, and differs")
        self.crd_index = CrdIndex(map(_checked_crd, self._of_kind("apiextensions.k8s.io", "CustomResourceDefinition")))
        self._schemas: dict[tuple[str, str], Schema | None] = {}
        self._blueprints: dict[Ref, Blueprint] = {}

    @functools.cached_property
    def reader(self) -> ObjectSet:
        with self.locating():
            return ObjectSet(self._stored(document.object) for document in self.documents.values())

    def clusters(self) -> list[Object]:
        """Those with a topology."""
        clusters = (obj for ref, obj in self.reader.objects.items() if ref[:2] == (keys.GROUP, "Cluster"))
        return [cluster for cluster in clusters if dig(cluster, "spec", "topology") is not None]

    def schema(self, api_version: str, kind: str) -> Schema | None:
        """From its CRD, if that is among the files."""
        if (api_version, kind) not in self._schemas:
            versions = dig(self.crd_index.find(api_version.rpartition("/")[0], kind), "spec", "versions") or []
            found = [
                dig(each, "schema", "openAPIV3Schema") for each in versions if each["name"] == version_of(api_version)
            ]
            self._schemas[api_version, kind] = Schema(found[0], crd=True) if found and found[0] else None
        return self._schemas[api_version, kind]

    def blueprint_for(self, cluster: Object) -> Blueprint:
        """For a Cluster that is known to parse."""
        ref = blueprints.class_of(cluster)
        assert ref
        if ref not in self.reader.objects:
            raise Missing(Ref.of(cluster), ("spec", "topology", "classRef"), keys.API_VERSION, ref)
        return self.blueprint(ref)

    def blueprint(self, ref: Ref) -> Blueprint:
        if ref not in self._blueprints:
            cls = parse(ClusterClass, self.reader.objects[ref])
            for path, _, message in definition_faults(cls.spec.variables):
                raise InvalidObject(ref, ("spec", "variables", *path), message)
            building = blueprints.build(cls, self.reader, gates_for(cls, Gates()), self._contract)
            self._blueprints[ref] = resolve(building, self.answer)
        return self._blueprints[ref]

    def written_path(self, ref: Ref, path: FieldPath) -> FieldPath:
        """A v1beta2 path as it is spelt in the file."""
        written = self.documents[ref].object
        return source_path(written, path) if is_convertible(written) else path

    def explain(self, error: InvalidObject) -> str:
        """The error with its file and line, and advice where a placeholder or a namespace is the likely cause."""
        if not (document := self.documents.get(error.ref)):
            return str(error)
        path = self.written_path(error.ref, error.path)
        advice = document.hint(path) if path else ""
        if isinstance(error, Missing) and not advice:
            namesakes = [
                ref for ref in self.documents if ref._replace(namespace="") == error.target._replace(namespace="")
            ]
            if namesakes:
                at = ("metadata", "namespace")
                hint = document.hint(at) or self.documents[namesakes[0]].hint(at)
                advice = hint or f"the files have {namesakes[0]}; -n sets the namespace of objects that name none"
            else:
                advice = "give its file with -f"
        message = ": ".join(filter(None, (document.where(path), str(error.ref), format_path(path), error.cause)))
        return f"{message}; {advice}" if advice else message

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Gives the errors raised within their file and line."""
        try:
            yield
        except InvalidObject as error:
            raise UserError(self.explain(error)) from None

    def _of_kind(self, group: str, kind: str) -> list[Document]:
        return [document for ref, document in self.documents.items() if ref[:2] == (group, kind)]

    def _stored(self, obj: Object) -> Object:
        ref = Ref.of(obj)
        for field in "labels", "annotations":
            if not isinstance(obj["metadata"].get(field) or {}, dict):
                raise InvalidObject(ref, ("metadata", field), "must map names to strings")
        if ref.group == keys.GROUP:
            return to_v1beta2(obj) if ref.kind in ("Cluster", "ClusterClass") else obj
        schema = self.schema(obj["apiVersion"], ref.kind)
        defaulted: Object = schema.default(obj) if schema else obj
        return defaulted

    def _contract(self, api_version: str, kind: str) -> str:
        if self.crd_index.find(api_version.rpartition("/")[0], kind):
            return self.crd_index.contract(api_version, kind)
        contract = "v1beta2" if version_of(api_version) == "v1beta2" else "v1beta1"
        note = f"no CRD for {kind} was given, so contract {contract} is inferred from its apiVersion"
        self.notes += [] if note in self.notes else [note]
        return contract


def gates_for(cls: ClusterClass, gates: Gates) -> Gates:
    """A class that uses an extension can only ever run with gate RuntimeSDK, so previews take that as given."""
    uses_extension = cls.spec.upgrade.external.generate_upgrade_plan_extension or any(
        each.external for each in cls.spec.patches
    )
    return replace(gates, runtime_sdk=True) if uses_extension else gates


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
    """Only as far as defaulting walks it."""
    if node is None:
        return
    if not isinstance(node, dict) or not isinstance(properties := node.get("properties") or {}, dict):
        raise UserError(f"{document.where(path)}: {Ref.of(document.object)}: {format_path(path)}: is not a schema")
    for name, child in properties.items():
        _check_schema(document, (*path, "properties", name), child or {})
    for keyword in "items", "additionalProperties":
        if not isinstance(node.get(keyword), bool):
            _check_schema(document, (*path, keyword), node.get(keyword))
