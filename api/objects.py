"""Kubernetes objects as plain JSON. Nothing here mutates its arguments: objects are shared between Clusters."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

Json: TypeAlias = Any
Object: TypeAlias = dict[str, Any]
FieldPath: TypeAlias = tuple[str | int, ...]


class Ref(NamedTuple):
    """Names one object, whichever API version it is read at."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, obj: Object) -> "Ref":
        meta = obj["metadata"]
        return cls(group_of(obj["apiVersion"]), obj["kind"], meta.get("namespace", ""), meta["name"])

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def version_of(api_version: str) -> str:
    return api_version.rpartition("/")[2]


def name_of(obj: Object) -> str:
    name: str = obj["metadata"]["name"]
    return name


def labels_of(obj: Object) -> Mapping[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Object) -> Mapping[str, str]:
    return obj["metadata"].get("annotations") or {}


def is_deleting(obj: Object) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))


def dig(value: Json, *keys: str, default: Json = None) -> Json:
    """Returns the value under a chain of map keys, or `default` if the chain ends early."""
    for key in keys:
        if not isinstance(value, dict) or key not in value:
            return default
        value = value[key]
    return value


def put(obj: Json, keys: tuple[str, ...], value: Json) -> Object:
    """Returns a copy of `obj` with `value` under `keys`. Only that path is copied, and missing maps are created."""
    root = parent = obj.copy() if isinstance(obj, dict) else {}
    for key in keys[:-1]:
        child = parent.get(key)
        parent[key] = child.copy() if isinstance(child, dict) else {}
        parent = parent[key]
    parent[keys[-1]] = value
    return root


def drop(obj: Object, keys: tuple[str, ...]) -> Object:
    """Returns `obj` without the value under `keys`, and without the maps that this leaves empty."""
    if keys[0] not in obj:
        return obj
    if keys[1:]:
        child = obj[keys[0]]
        rest = drop(child, keys[1:]) if isinstance(child, dict) else child
        if rest is child:
            return obj
        if rest:
            return {**obj, keys[0]: rest}
    return without(obj, keys[:1])


def without(mapping: Mapping[str, Json], keys: Iterable[str]) -> Object:
    rest = dict(mapping)
    for key in keys:
        rest.pop(key, None)
    return rest


def present(**fields: Json) -> Object:
    """Returns the fields that are set. Zero and false count as set; null and empty strings, lists and maps do not."""
    return {key: value for key, value in fields.items() if value or value == 0}


def same(left: Json, right: Json) -> bool:
    """Compares two values as JSON does. Python's `==` treats true as equal to 1."""
    return left is right or (left == right and _same_booleans(left, right))


def _same_booleans(left: Json, right: Json) -> bool:
    """Checks that two values that are equal in Python have their booleans in the same places."""
    if left is right or isinstance(left, str):
        return True
    if isinstance(left, dict):
        return all(map(_same_booleans, left.values(), map(right.__getitem__, left)))
    if isinstance(left, list):
        return all(map(_same_booleans, left, right))
    return isinstance(left, bool) == isinstance(right, bool)


def overlap(one: FieldPath, other: FieldPath) -> bool:
    """Reports whether one field is, or lies within, the other."""
    return one[: len(other)] == other[: len(one)]


def format_path(path: FieldPath) -> str:
    """Formats a path as Kubernetes does: `spec.files[0].path`, `metadata.labels[example.com/team]`."""
    parts = (
        f".{part}" if isinstance(part, str) and part.replace("-", "_").isidentifier() else f"[{part}]" for part in path
    )
    return "".join(parts).removeprefix(".")
