"""Reads kustomization files: what each one lists, and which objects it would change. Nothing is built."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from api.errors import UserError
from api.objects import FieldPath, Json, Object, dig, group_of
from reconciler.compat import goyaml
from reconciler.compat.schema import patterns
from reconciler.compat.schema.structure import entries
from reconciler.sources.files.document import Document
from reconciler.sources.files.relevance import is_input, is_input_kind, may_hold_input
from reconciler.sources.files.sources import read_source

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_PATCHES = ("patches", "patchesStrategicMerge", "patchesJson6902")
_CHANGE_ALL = ("namePrefix", "nameSuffix", "commonLabels", "labels", "commonAnnotations", "buildMetadata")
# These reach a custom resource only if `configurations` or `crds` points them at its fields.
_CONFIGURABLE = ("images", "replicas", "vars", "configMapGenerator", "secretGenerator")
_GENERATORS = ("helmCharts", "helmChartInflationGenerator", "generators")


@dataclass(frozen=True)
class Kustomization:
    document: Document

    @property
    def directory(self) -> str:
        return os.path.dirname(self.document.file) or "."

    @property
    def is_component(self) -> bool:
        return self.document.object.get("kind") == "Component"

    @property
    def lists_resources(self) -> bool:
        """Whether it says which files of its folder count. A component adds to what another lists."""
        return not self.is_component and ("resources" in self.document.object or "bases" in self.document.object)

    def listed(self) -> Iterator[tuple[FieldPath, str]]:
        """Yields the path of each resource, base and component. One that is remote does not exist."""
        for at, entry in self._entries("resources", "bases", "components"):
            yield at, self._path(str(entry))

    def generators(self) -> list[FieldPath]:
        """Lists the fields that make objects of any kind."""
        return [(field,) for field in _GENERATORS if self.document.object.get(field)]

    def settings_files(self) -> Iterator[str]:
        """Yields the files that hold its patches and settings, and so no objects."""
        for _, entry in self._entries(*_PATCHES, "replacements", "transformers", "generators", "configurations"):
            if isinstance(name := dig(entry, "path", default=entry), str):
                yield self._path(name)

    def patches(self) -> Iterator[tuple[FieldPath, Json, str, str]]:
        """Yields each patch's field and target, with its file or else its text."""
        for at, entry in self._entries(*_PATCHES):
            if isinstance(given := dig(entry, "patch") or dig(entry, "path") or entry, str):
                file, text = ("", given) if _is_inline(given) else (self._path(given), "")
                yield (*at, "patch"), dig(entry, "target"), file, text

    def changes(self, inputs: Sequence[Object]) -> Iterator[FieldPath]:
        """Yields each field that changes one of `inputs`, or that names a kind from which Clusters are computed."""
        settings = self.document.object
        for at, entry in self._entries(*_PATCHES):
            if self.patches_input(entry, inputs):
                yield at
        for at, entry in self._entries("replacements"):
            replacements = self._load(entry["path"]) if dig(entry, "path") else [entry]
            targets = [target for each in replacements for _, target in entries(dig(each, "targets"))]
            if any(_selects(dig(target, "select"), inputs) for target in targets):
                yield at
        if not inputs:
            return
        namespaces = {dig(obj, "metadata", "namespace") for obj in inputs if obj["kind"] != "ExtensionConfig"}
        if settings.get("namespace") and any(each != settings["namespace"] for each in namespaces):
            yield ("namespace",)
        configured = _CONFIGURABLE if settings.get("configurations") or settings.get("crds") else ()
        yield from ((field,) for field in (*_CHANGE_ALL, "transformers", *configured) if settings.get(field))

    def patches_input(self, entry: Json, inputs: Sequence[Object]) -> bool:
        """Reports whether a patch applies to an input, by its target or else by the kind that it is written as."""
        if target := dig(entry, "target"):
            return _selects(target, inputs)
        patches = self._load(dig(entry, "patch") or dig(entry, "path") or entry)
        return any(isinstance(each, dict) and (is_input(each) or _is_one_of(each, inputs)) for each in patches)

    def _load(self, given: Json) -> list[Json]:
        """Returns the documents of a file that it names, or of inline text. A list gives its items."""
        if not isinstance(given, str):
            return []
        is_inline = _is_inline(given)
        file = self.document.file if is_inline else self._path(given)
        text = given if is_inline else read_source(file).text
        try:
            values = [each.value for each in goyaml.load_all(text)]
        except goyaml.YamlError as error:
            if not may_hold_input(text):
                return []
            where = f"{file}: an inline patch" if is_inline else f"{file}:{error.line}"
            raise UserError(f"{where}: {error.cause}") from None
        return [item for value in values for item in (value if isinstance(value, list) else [value])]

    def _entries(self, *fields: str) -> Iterator[tuple[FieldPath, Json]]:
        for field in fields:
            yield from (((field, index), entry) for index, entry in entries(self.document.object.get(field)))

    def _path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.directory, name))


def kustomization_in(directory: str) -> str | None:
    return next((file for name in FILE_NAMES if os.path.isfile(file := os.path.join(directory, name))), None)


def _is_inline(patch: str) -> bool:
    return "\n" in patch or ": " in patch or patch.startswith(("{", "["))


def is_flux(obj: Object) -> bool:
    """Reports whether it is Flux's Kustomization, an object that is applied to a cluster."""
    return group_of(str(obj.get("apiVersion"))) == "kustomize.toolkit.fluxcd.io"


def flux_changes(document: Document, inputs: Sequence[Object]) -> Iterator[FieldPath]:
    """Yields the patches of Flux's Kustomization that change an input. Only one that names a kind can be told."""
    for index, patch in entries(dig(document.object, "spec", "patches")) if is_flux(document.object) else ():
        names_kind = not dig(patch, "target") or dig(patch, "target", "kind")
        if names_kind and Kustomization(document).patches_input(patch, inputs):
            yield "spec", "patches", index


def _is_one_of(patch: Object, inputs: Sequence[Object]) -> bool:
    return any((obj["apiVersion"], obj["kind"]) == (patch.get("apiVersion"), patch.get("kind")) for obj in inputs)


def _selects(target: Json, inputs: Sequence[Object]) -> bool:
    """Reports whether a target may select an input. Label and annotation selectors are assumed to match."""
    if not isinstance(target, dict):
        return False
    group, kind = target.get("group"), str(target.get("kind") or "")
    # Other projects have a kind Cluster too, so without a group only the objects themselves can tell.
    if (group or kind != "Cluster") and is_input_kind(str(group) if group else None, kind):
        return True
    return any(may_select(target, obj) for obj in inputs)


def may_select(target: Json, obj: Object) -> bool:
    """Reports whether a target's group, kind and name match an object."""
    found = group_of(str(obj.get("apiVersion"))), obj.get("kind"), dig(obj, "metadata", "name")
    wanted = (dig(target, key) for key in ("group", "kind", "name"))
    return all(map(_matches, wanted, map(str, found)))


def _matches(pattern: Json, text: str) -> bool:
    try:
        return not pattern or bool(patterns.compiled(str(pattern)).fullmatch(text))
    except ValueError:
        return True
