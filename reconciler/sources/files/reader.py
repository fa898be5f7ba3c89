"""Turns the text of files into Kubernetes objects."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from api.errors import UserError
from api.objects import FieldPath, Json, Object, dig, format_path, group_of, put
from api.text import printable
from reconciler.compat import goyaml
from reconciler.sources.files import jsonstream
from reconciler.sources.files.builds import build
from reconciler.sources.files.charts import templates_by_line, without_chart_sources
from reconciler.sources.files.document import Document, Place
from reconciler.sources.files.kustomization import FILE_NAMES
from reconciler.sources.files.overlays import Overlays
from reconciler.sources.files.placeholders import Template, hint_for
from reconciler.sources.files.relevance import may_hold_input
from reconciler.sources.files.sources import Source, sources

Warn = Callable[[str], None]

_IDENTITY = (("apiVersion",), ("kind",), ("metadata", "name"))
_LETTER = "a lone y or n is read as text here, but as a boolean by kubectl; quote it, or write true or false"
_CLUSTER_SCOPED = ("CustomResourceDefinition", "ExtensionConfig", "Namespace")
# Settings of tools, which have a kind and sometimes a name, but are never sent to a cluster.
_TOOL_GROUPS = (
    "kustomize.config.k8s.io",
    "clusterctl.cluster.x-k8s.io",
    "bootstrap.aws.infrastructure.cluster.x-k8s.io",
)
_SUSPECTS = {
    "^```": "remove the Markdown fence",
    "\N{NO-BREAK SPACE}": "a non-breaking space stands here, where YAML needs a plain one",
    r"^ *//": "// starts no comment in YAML or JSON",
    r"\{\{": "{{ looks like a template: render it first, or quote it",
}


def _print_warning(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def _ignore(message: str) -> None:
    pass


def read(
    paths: Sequence[str],
    *,
    kustomize: Sequence[str] = (),
    namespace: str | None = None,
    substitute: Mapping[str, str] | None = None,
    quiet: bool = False,
    warn: Warn = _print_warning,
) -> list[Document]:
    """Returns the objects in files, directories and `-`, in order, then those that the `kustomize` folders build to.

    With `substitute`, placeholders take its values. Raises UserError for one of `paths` whose
    Clusters, classes or templates only kustomize or Helm can give.
    """
    found = without_chart_sources(sources(paths))
    warn = _ignore if quiet else warn
    reader = _Reader(namespace, substitute, warn)
    overlays = Overlays(found, partial(_parse, origins=None, warn=warn), _Reader(namespace, substitute, warn).objects)
    found = [source for source in found if not overlays.is_settings(source)]
    if substitute is not None:
        _check_set([Template(source.file, source.text) for source in found if _matters(source)], substitute)
    documents = [document for source in found for document in reader.objects(source)]
    overlays.check(documents)
    documents += _built(kustomize, reader.objects)
    for note in overlays.notes:
        warn(note)
    if reader.skipped:
        count = f"{len(reader.skipped)} files" if reader.skipped[1:] else "1 file"
        warn(f"skipped {count} that cannot be read, with no sign of a Cluster, class or template: {reader.skipped[0]}")
    return documents


def _built(folders: Sequence[str], objects: Callable[[Source], list[Document]]) -> list[Document]:
    def whole(source: Source) -> list[Document]:
        return objects(replace(source, named=True)) if source.text.strip() else []

    def parse(source: Source) -> list[Document]:
        return [item for document in _parse(source, None, _ignore) for item in _flatten(document)]

    return [document for folder in dict.fromkeys(folders) for document in build(folder, whole, parse)]


class _Reader:
    """Reads one file at a time. One that cannot be read, and does not matter, is skipped with its error kept."""

    def __init__(self, namespace: str | None, substitute: Mapping[str, str] | None, warn: Warn) -> None:
        self._namespace, self._substitute, self._warn = namespace, substitute, warn
        self.skipped: list[str] = []

    def objects(self, source: Source) -> list[Document]:
        try:
            filled, origins = (source, None) if self._substitute is None else next(_filled([source], self._substitute))
            documents = _objects(filled, origins, self._warn)
        except UserError as error:
            if _matters(source):
                raise
            self.skipped.append(str(error))
            return []
        return [_in_namespace(each, self._namespace) for each in documents] if self._namespace else documents


def _matters(source: Source) -> bool:
    return source.named or may_hold_input(source.text)


def read_whole(
    paths: Sequence[str], *, kustomize: Sequence[str] = (), substitute: Mapping[str, str] | None = None
) -> list[Document]:
    """Reads like `read`, but a file with any object gives all its documents, and each must have a type and a name."""

    def objects(*found: Source) -> list[Document]:
        texts = [(source, None) for source in found] if substitute is None else _filled(list(found), substitute)
        return [document for source, origins in texts for document in _all_documents(source, origins)]

    return [*objects(*sources(paths)), *_built(kustomize, objects)]


def _all_documents(source: Source, origins: list[int] | None) -> list[Document]:
    documents = [item for document in _parse(source, origins) for item in _flatten(document) if item.object]
    if not source.named and not any(_is_object(document.object) for document in documents):
        return []
    if not documents:
        raise UserError(f"{source.file}: holds no Kubernetes object")
    for document in documents:
        _check_identity(document)
    return documents


def _check_set(templates: list[Template], values: Mapping[str, str]) -> None:
    unset = {name: place for template in reversed(templates) for name, place in template.unset(values).items()}
    if unset:
        listed = ", ".join(f"{name} ({place})" for name, place in sorted(unset.items()))
        raise UserError(f"the environment has no value for {listed}")


def _filled(found: list[Source], values: Mapping[str, str]) -> Iterator[tuple[Source, list[int]]]:
    templates = [Template(source.file, source.text) for source in found]
    _check_set(templates, values)
    for source, template in zip(found, templates, strict=True):
        text, origins = template.fill(values)
        yield replace(source, text=text), origins


def _objects(source: Source, origins: list[int] | None, warn: Warn) -> list[Document]:
    documents = list(_parse(source, origins, warn))
    candidates = [item for document in documents for item in _flatten(document)]
    objects = [candidate for candidate in candidates if _is_object(candidate.object)]
    for candidate in candidates:
        if _is_meant_as_object(candidate.object, among_objects=bool(objects)):
            _check_identity(candidate)
    # An empty List is what kubectl prints when it finds nothing.
    if source.named and not objects and not any(_is_list(document.object) for document in documents):
        cause = "holds no Kubernetes object (one with apiVersion, kind and metadata.name)"
        if os.path.basename(source.file) in FILE_NAMES:
            cause = "is a kustomization; give its folder with -k, which runs `kustomize build`"
        raise UserError(f"{source.file}: {cause}")
    return objects


def parse_source(source: Source) -> list[Document]:
    """Returns the documents of a file that holds something other than Kubernetes objects. An empty one is None."""
    return list(_parse(replace(source, named=True), None))


def _parse(source: Source, origins: list[int] | None, warn: Warn = _print_warning) -> Iterator[Document]:
    def origin(line: int) -> int:
        return line if origins is None else origins[min(line, len(origins)) - 1]

    def locator(parsed: goyaml.Document, offset: int) -> Callable[[FieldPath], int]:
        return lambda path: origin(offset + parsed.line_of(path))

    def refusal(line: int, cause: str) -> UserError:
        # A parser often notices a fault one line late.
        nearby = "\n".join(source.text.split("\n")[max(line - 2, 0) : line])
        hints = [hint for sign, hint in _SUSPECTS.items() if re.search(sign, nearby, re.MULTILINE)]
        hints += [hint_for(nearby)] if origins is None else []
        return UserError("; ".join(filter(None, (f"{source.file}:{origin(line)}: {cause}", *hints))))

    if source.fault:
        raise UserError(source.fault)
    chunks, json_error, template_at = [(0, source.text)], None, templates_by_line(source.text)
    if source.text.lstrip().startswith(("{", "[")):
        try:
            chunks = jsonstream.split(source.text)
        except json.JSONDecodeError as error:
            json_error = error  # It may yet be YAML in flow style.
    for offset, text in chunks:
        try:
            for parsed in goyaml.load_all(text, as_typed=True):
                if parsed.letters and _matters(source):
                    warn(f"{source.file}:{origin(offset + parsed.letters[0])}: {_LETTER}")
                line_of, template = locator(parsed, offset), template_at(offset + parsed.line)
                printed = partial(_printed_by, template, source.file, line_of) if template else None
                yield Document(parsed.value, source.file, line_of, origins is not None, printed)
        except goyaml.YamlError as error:
            if json_error and source.file.endswith(".json"):
                raise refusal(json_error.lineno, f"invalid JSON: {json_error.msg.removesuffix(' at')}") from None
            related = f" (see line {origin(offset + error.related_line)})" if error.related_line else ""
            raise refusal(offset + error.line, error.cause + related) from None


def _printed_by(template: str, file: str, line_of: Callable[[FieldPath], int], path: FieldPath) -> Place:
    return Place(file, line_of(path), template)


def _flatten(document: Document) -> Iterator[Document]:
    """Returns a list's items, else the document itself. The API server leaves the type off a typed list's items."""
    value: Json = document.object
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten(_part(document, (index,), item))
    elif _is_list(value):
        kind = value["kind"]
        implied = {} if kind == "List" else {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
        for index, item in enumerate(value["items"]):
            yield from _flatten(_part(document, ("items", index), implied | item if isinstance(item, dict) else item))
    elif isinstance(value, dict):
        yield document


def _part(document: Document, prefix: FieldPath, value: Json) -> Document:
    origin = (lambda path: document.place((*prefix, *path))) if document.origin else None
    return replace(document, object=value, line_of=lambda path: document.line_of((*prefix, *path)), origin=origin)


def _is_list(value: Json) -> bool:
    kind = dig(value, "kind")
    return isinstance(kind, str) and kind.endswith("List") and isinstance(value.get("items"), list)


def _is_text(value: Json) -> bool:
    return isinstance(value, str) and value != ""


def _is_object(value: Object) -> bool:
    return all(_is_text(dig(value, *path)) for path in _IDENTITY) and group_of(value["apiVersion"]) not in _TOOL_GROUPS


def _is_meant_as_object(value: Object, *, among_objects: bool) -> bool:
    """Returns whether it is meant as an object, so that a typo cannot silently drop a Cluster, class or template."""
    api_version, kind = value.get("apiVersion"), value.get("kind")
    group = group_of(str(api_version))
    if group in _TOOL_GROUPS:
        return False
    if _is_text(api_version) and _is_text(kind):
        return _is_object(value) or group.endswith("cluster.x-k8s.io")
    has_body = "spec" in value or "metadata" in value
    return (
        group.endswith("cluster.x-k8s.io")
        or (has_body and (among_objects or str(kind).endswith(("Cluster", "ClusterClass", "Template"))))
        or dig(value, "spec", "topology") is not None
    )


def _check_identity(document: Document) -> None:
    optional = () if dig(document.object, "metadata", "namespace") in (None, "") else (("metadata", "namespace"),)
    for path in (*_IDENTITY, *optional):
        value = dig(document.object, *path)
        if not _is_text(value):
            cause = "is missing" if value in (None, "") else "must be a string; quote it"
            hint = document.hint(path)
            raise UserError(f"{document.where(path)}: {format_path(path)} {cause}" + (f"; {hint}" if hint else ""))


def _in_namespace(document: Document, namespace: str) -> Document:
    if document.object["metadata"].get("namespace") or document.object["kind"] in _CLUSTER_SCOPED:
        return document
    return replace(document, object=put(document.object, ("metadata", "namespace"), namespace))
