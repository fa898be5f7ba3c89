"""A desired object in the making, which remembers where each field came from."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from api.objects import FieldPath, Json, Object, Ref, dig, put
from reconciler.core.roles import Role


class Layer(Enum):
    TEMPLATE = "template"
    CLASS = "class"
    TOPOLOGY = "topology"
    PATCH = "patch"
    SYSTEM = "system"


class Source(NamedTuple):
    layer: Layer
    ref: Ref | None = None  # The template, class or Cluster that says so.
    path: FieldPath = ()  # Where it says so.
    patch: str = ""
    extension: str = ""
    reads: frozenset[tuple[str, ...]] = frozenset()  # The variables that a patch's value is computed from.

    def below(self, *path: str | int) -> "Source":
        return Source(self.layer, self.ref, (*self.path, *path))


SYSTEM = Source(Layer.SYSTEM)


class Write(NamedTuple):
    """One step on the way to an object. Only a patch's path reaches into a list, with a number or `-` as text."""

    path: tuple[str, ...]
    value: Json
    source: Source
    op: str = "set"  # Or `merge` for labels and annotations, or a patch's `add`, `replace` or `remove`.


class Draft:
    """Builds a desired object. Values are shared with the inputs, so each write copies its path."""

    def __init__(self, role: Role, api_version: str, kind: str, namespace: str, name: str) -> None:
        self.role = role
        self.object: Object = {
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": name, "namespace": namespace},
        }
        self.writes: list[Write] = []  # Weakest first.

    def set(self, path: tuple[str, ...], value: Json, source: Source = SYSTEM) -> None:
        """Sets a field. Does nothing for None, which stands for unset."""
        if value is not None:
            self.object = put(self.object, path, value)
            self.writes.append(Write(path, value, source))

    def merge(self, path: tuple[str, ...], entries: Mapping[str, str] | None, source: Source = SYSTEM) -> None:
        if entries:
            self.object = put(self.object, path, {**(dig(self.object, *path) or {}), **entries})
            self.writes.append(Write(path, entries, source, "merge"))
