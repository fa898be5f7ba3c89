"""Traces a field of an object that kustomize built to the resource or the patch that holds its value."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping

from api.errors import UserError
from api.objects import FieldPath, Json, Object, Ref, dig, name_of, same
from reconciler.compat import goyaml
from reconciler.core.plan.changes import ABSENT
from reconciler.core.plan.provenance import value_at
from reconciler.sources.files.document import Document, Place
from reconciler.sources.files.kustomization import Kustomization, kustomization_in, may_select
from reconciler.sources.files.sources import Source, read_source

ORIGIN = "config.kubernetes.io/origin"
Parse = Callable[[Source], list[Document]]  # Gives a file's documents, and the items of those that are lists.
_Patch = tuple[Json, Document]  # The target, and a strategic merge patch or one operation of a JSON patch.


class Origins:
    """Reads nothing until a place is asked for. Where it cannot tell, the place is the kustomization itself."""

    def __init__(self, root: str, annotations: Callable[[], tuple[str, Mapping[Ref, str]]], parse: Parse) -> None:
        self._root, self._read_annotations, self._parse = root, annotations, parse
        self._documents = functools.cache(self._read)
        self._resource = functools.cache(self._find_resource)
        self._patches = functools.cache(self._find_patches)
        self._listed = functools.cache(lambda file: [self._named(path) for _, path in self._settings(file).listed()])

    def place(self, built: Object, path: FieldPath) -> Place:
        resource = self._resource(Ref.of(built))
        if isinstance(resource, Place):
            return resource
        while path and value_at(built, path) is ABSENT:
            path = path[:-1]
        written = _counterpart(path, built, resource.object)
        if path and not _holds(resource.object, written, built, path):
            for target, patch in reversed(self._patches(self._named(self._root), resource.file) or ()):
                if _is_for(target, patch.object, resource.object, built) and (at := _sets(patch.object, built, path)):
                    return patch.place(at)
        return resource.place(written)

    @functools.cached_property
    def _annotations(self) -> tuple[str, Mapping[Ref, str]]:
        try:
            return self._read_annotations()
        except UserError:  # Such as a kustomize from before `buildMetadata`.
            return "", {}

    def _find_resource(self, ref: Ref) -> Document | Place:
        start, annotations = self._annotations
        try:
            origin = goyaml.load(annotations.get(ref, ""))
        except goyaml.YamlError:
            origin = None
        path = dig(origin, "path") or dig(origin, "configuredIn")
        if not isinstance(path, str):
            return Place(self._root, 1)
        if repository := dig(origin, "repo"):
            return Place(f"{_without_login(str(repository))}/{path}", 0)
        if "://" in path:
            return Place(_without_login(path[path.index("http") :] if "http" in path else path), 0)
        file = self._named(os.path.join(start, path))
        alike = [each for each in self._documents(file) if each.object.get("kind") == ref.kind]
        # An overlay may have added to its name, or changed its namespace.
        named = [each for each in alike if _name(each.object) in ref.name] or (alike if len(alike) == 1 else [])
        return max(
            named,
            key=lambda each: (len(_name(each.object)), dig(each.object, "metadata", "namespace") == ref.namespace),
            default=Place(file, 1),
        )

    def _find_patches(self, file: str, resource: str) -> list[_Patch] | None:
        """Returns a kustomization's patches in their order, or None if it has no bearing on the resource's file."""
        settings, listed = self._settings(file), self._listed(file)
        nested = [self._named(each) for each in map(kustomization_in, listed) if each]
        below = [(self._settings(each), self._patches(each, resource)) for each in nested]
        reaches = resource in listed or any(found is not None and not each.is_component for each, found in below)
        if not reaches and not settings.is_component:
            return None
        return [*(patch for _, found in below for patch in found or ()), *self._own_patches(settings)]

    def _own_patches(self, settings: Kustomization) -> Iterator[_Patch]:
        for at, target, file, text in settings.patches():
            if file:
                yield from ((target, each) for each in self._documents(self._named(file)))
                continue
            line, inline = settings.document.line_of(at), Source(settings.document.file, text)
            for each in self._parsed(inline):
                yield target, Document(each.object, each.file, functools.partial(_fixed, line), False)

    def _settings(self, file: str) -> Kustomization:
        return Kustomization(next(iter(self._documents(file)), Document({}, file, lambda _: 1, False)))

    def _read(self, file: str) -> list[Document]:
        return self._parsed(read_source(file)) if os.path.isfile(file) else []

    def _parsed(self, source: Source) -> list[Document]:
        try:
            return self._parse(source)
        except UserError:  # kustomize could read it, so it only goes without a line.
            return []

    def _named(self, path: str) -> str:
        """Names a file as the user named the folder: from the working directory, or in full."""
        real = os.path.realpath(path)
        return real if os.path.isabs(self._root) else os.path.relpath(real)


def _fixed(line: int, _: FieldPath) -> int:
    return line


def _name(obj: Object) -> str:
    return str(dig(obj, "metadata", "name"))


def _without_login(url: str) -> str:
    scheme, slashes, rest = url.partition("://")
    return f"{scheme}{slashes}{rest.rpartition('@')[2]}".partition("?")[0]


def _is_for(target: Json, patch: Object, resource: Object, built: Object) -> bool:
    if target:
        return may_select(target, resource) or may_select(target, built)
    return patch.get("kind") == built["kind"] and _name(patch) in (_name(resource), name_of(built))


def _sets(patch: Object, built: Object, path: FieldPath) -> FieldPath | None:
    """Returns where a patch has the value that the built object has at `path`, or a part of that value."""
    if "op" not in patch:
        at = _counterpart(path, built, patch)
        return at if _holds(patch, at, built, path) else None
    steps = [step.replace("~1", "/").replace("~0", "~") for step in str(patch.get("path")).split("/")[1:]]
    # An item may have moved within its list since.
    if not all(isinstance(ours, int) or ours == theirs for ours, theirs in zip(path, steps, strict=False)):
        return None
    at, field = ("value", *path[len(steps) :]), (*path, *steps[len(path) :])
    return at if "value" in patch and _holds(patch, at, built, field) else None


def _holds(source: Object, at: FieldPath, built: Object, path: FieldPath) -> bool:
    return same(value_at(source, at), value_at(built, path))


def _counterpart(path: FieldPath, built: Json, source: Json) -> FieldPath:
    """Returns the path in a source, where an item of a list that has a name may be at another index."""
    steps: list[str | int] = []
    for step in path:
        built = value_at(built, (step,))
        if isinstance(step, int) and isinstance(source, list) and (name := _item_name(built)):
            step = next((index for index, each in enumerate(source) if _item_name(each) == name), len(source))
        source = value_at(source, (step,))
        steps.append(step)
    return tuple(steps)


def _item_name(item: Json) -> Json:
    return dig(item, "name", default=dig(item, "class"))
