"""Refuses folders where kustomize would give other Clusters, classes or templates than the files hold."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from api.errors import UserError
from api.objects import FieldPath, Object, Ref, format_path
from reconciler.sources.files.document import Document
from reconciler.sources.files.kustomization import FILE_NAMES, Kustomization, flux_changes, is_flux, kustomization_in
from reconciler.sources.files.relevance import is_input
from reconciler.sources.files.sources import Source, read_source

_CHANGES = "changes a Cluster, class or template"


class Overlays:
    """The kustomizations among some files. `parse` gives a file's documents, and `objects` its Kubernetes objects."""

    def __init__(
        self,
        found: Sequence[Source],
        parse: Callable[[Source], Iterator[Document]],
        objects: Callable[[Source], list[Document]],
    ) -> None:
        self._parse, self._objects = parse, objects
        self._named = {source.file for source in found if source.named}
        self._loaded: dict[str, Kustomization] = {}
        self._real = functools.cache(os.path.realpath)
        loaded = (self._load(source) for source in found if os.path.basename(source.file) in FILE_NAMES)
        self._given = [each for each in loaded if not is_flux(each.document.object)]
        self._settings = {
            self._real(file) for each in self._given for file in (each.document.file, *each.settings_files())
        }
        self._inputs: dict[str, list[Document]] = {}
        self.notes: dict[str, None] = {}

    def is_settings(self, source: Source) -> bool:
        """Reports whether a file that was found in a folder is a kustomization, or one of its patches."""
        return self._real(source.file) in self._settings and not source.named

    def check(self, documents: Sequence[Document]) -> None:
        """Raises UserError unless kustomize would give the same inputs as `documents`, which the files hold."""
        inputs = [each for each in documents if is_input(each.object)]
        _check_flux([each for each in documents if each.file not in self._named], [each.object for each in inputs])
        for document in inputs:
            self._inputs.setdefault(self._real(document.file), []).append(document)
        given = set(self._inputs)
        for root in self._given:
            reached = self._build(root, [], set())
            for document in reached:
                if self._real(document.file) not in given:
                    cause = f"lists {Ref.of(document.object)} in {document.file}, which is not among the files"
                    raise _refusal(root, (), cause, "give that file too")
            files, directory = {self._real(each.file) for each in reached}, self._real(root.directory)
            for document in inputs if root.lists_resources else ():
                real = self._real(document.file)
                if real not in files and document.file not in self._named and Path(real).is_relative_to(directory):
                    cause = f"leaves out {Ref.of(document.object)} in {document.file}"
                    raise _refusal(root, (), cause, "name that file with -f")

    def _build(self, each: Kustomization, inherited: list[Document], above: set[str]) -> list[Document]:
        """Returns the inputs that a kustomization reaches. A component also acts on those of the one that lists it."""
        above = above | {self._real(each.directory)}
        reached: list[Document] = []
        for at, path in each.listed():
            nested = kustomization_in(path)
            if nested and self._real(path) not in above:
                child = self._loaded.get(self._real(nested)) or self._load(read_source(nested))
                reached += self._build(child, [*inherited, *reached] if child.is_component else [], above)
            elif os.path.isfile(path):
                reached += self._inputs_in(path)
            elif not nested:
                self._note(each, at, "is remote or missing")
        for at in each.generators():
            self._note(each, at, "is not run")
        for at in each.changes([document.object for document in (*inherited, *reached)]):
            other = "give that namespace with -n" if at == ("namespace",) else ""
            raise _refusal(each, at, _CHANGES, other)
        return list({id(document): document for document in reached}.values())

    def _load(self, source: Source) -> Kustomization:
        documents = (each for each in self._parse(source) if isinstance(each.object, dict))
        loaded = Kustomization(next(documents, Document({}, source.file, lambda _: 1, False)))
        return self._loaded.setdefault(self._real(source.file), loaded)

    def _inputs_in(self, file: str) -> list[Document]:
        if (real := self._real(file)) not in self._inputs:
            self._inputs[real] = [each for each in self._objects(read_source(file)) if is_input(each.object)]
        return self._inputs[real]

    def _note(self, each: Kustomization, at: FieldPath, cause: str) -> None:
        remedy = f"if it holds a Cluster, class or template, use -k {each.directory}"
        self.notes[f"{each.document.where(at)}: {format_path(at)}: {cause}, so it was not read; {remedy}"] = None


def _check_flux(documents: Sequence[Document], inputs: Sequence[Object]) -> None:
    for document in documents:
        for at in flux_changes(document, inputs):
            raise UserError(
                f"{document.where(at)}: {Ref.of(document.object)}: {format_path(at)}: {_CHANGES}; "
                "run `flux build kustomization`, which runs kustomize, and give its output with -f -"
            )


def _refusal(each: Kustomization, at: FieldPath, cause: str, other_remedy: str) -> UserError:
    where = ": ".join(filter(None, (each.document.where(at), format_path(at))))
    remedy = f"use -k {each.directory} to run `kustomize build {each.directory}`"
    return UserError(f"{where}: {cause}; {remedy}" + (f", or {other_remedy}" if other_remedy else ""))
