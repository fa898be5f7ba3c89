"""Converts provider documents between v1alpha1 and v1alpha2."""

import json
import re

from api import keys
from api.base import loose_ref
from api.conversion import stored_copy
from api.errors import InvalidObject
from api.moves import Move, apply_moves, path_before, within
from api.objects import FieldPath, Json, Object, dig, drop, present, put

GROUP = "operator.cluster.x-k8s.io"
V1ALPHA1, V1ALPHA2 = f"{GROUP}/v1alpha1", f"{GROUP}/v1alpha2"
_OLD_KINDS = ("CoreProvider", "BootstrapProvider", "ControlPlaneProvider", "InfrastructureProvider")
_KINDS = {V1ALPHA1: _OLD_KINDS, V1ALPHA2: (*_OLD_KINDS, "AddonProvider", "IPAMProvider", "RuntimeExtensionProvider")}

_ANNOTATION = ("metadata", "annotations", keys.CONVERSION_DATA)
_ONLY_IN_V1ALPHA2 = [
    ("spec", "additionalDeployments"),
    ("spec", "manifestPatches"),
    ("spec", "patches"),
    ("spec", "fetchConfig", "oci"),
    ("spec", "manager", "additionalArgs"),
    ("spec", "manager", "metrics", "diagnosticsAddress"),
    ("spec", "manager", "metrics", "insecureDiagnostics"),
]
# A digest stays with the part before it, so that joining the parts gives the same text.
_IMAGE = re.compile(r"(?:(?P<repository>.+)/)?(?P<name>[^:@]+(?:@.+)?)(?::(?P<tag>.+))?")


def _join_image(image: Json) -> str:
    known = isinstance(image, dict) and image.keys() <= {"repository", "name", "tag"}
    if not known or not image.get("name") or not all(isinstance(part, str | None) for part in image.values()):
        raise ValueError("must have a name, and may have a repository and a tag, all strings")
    path = "/".join(filter(None, [image.get("repository"), image["name"]]))
    return ":".join(filter(None, [path, image.get("tag")]))


def _split_image(url: Json) -> Object:
    parts = _IMAGE.fullmatch(url) if isinstance(url, str) else None
    if not parts:
        raise ValueError("must be an image such as registry.example.com/manager:v1")
    return present(**parts.groupdict())


_CONTAINERS = "spec.deployment.containers.*"
_UP = [
    *within("spec", Move("secretName", "configSecret.name"), Move("secretNamespace", "configSecret.namespace")),
    *within(_CONTAINERS, Move("image", "imageUrl", _join_image)),
]
_DOWN = [
    *within("spec", Move("configSecret.name", "secretName"), Move("configSecret.namespace", "secretNamespace")),
    *within(_CONTAINERS, Move("imageUrl", "image", _split_image)),
]


def is_provider(obj: Object) -> bool:
    return loose_ref(obj).group == GROUP


def to_v1alpha2(obj: Object) -> Object:
    """Converts to v1alpha2. Only what v1alpha1 can't hold is restored from the annotation, so other edits are kept."""
    if _version(obj) == V1ALPHA2:
        return obj
    kept = stored_copy(obj)
    converted = apply_moves(drop(obj, _ANNOTATION), _UP)
    for path in _ONLY_IN_V1ALPHA2:
        if dig(kept, *path) is not None and dig(converted, *path) is None:
            converted = put(converted, path, dig(kept, *path))
    return {**converted, "apiVersion": V1ALPHA2}


def to_v1alpha1(obj: Object) -> Object:
    """Converts to v1alpha1. What that can't hold is saved in the annotation that the operator itself used for this."""
    if _version(obj) == V1ALPHA1:
        return obj
    if obj["kind"] not in _OLD_KINDS:
        raise InvalidObject(loose_ref(obj), ("kind",), f"v1alpha1 has only {', '.join(_OLD_KINDS)}")
    converted = apply_moves(drop(obj, _ANNOTATION), _DOWN)
    kept: Object = {}
    for path in _ONLY_IN_V1ALPHA2:
        if dig(converted, *path) is not None:
            kept, converted = put(kept, path, dig(converted, *path)), drop(converted, path)
    if kept:
        converted = put(converted, _ANNOTATION, json.dumps(kept, separators=(",", ":"), ensure_ascii=False))
        converted.setdefault("spec", {})
    return {**converted, "apiVersion": V1ALPHA1}


def source_path(obj: Object, path: FieldPath) -> FieldPath:
    """Returns the path in `obj` at which a field of `to_v1alpha2(obj)` is written."""
    return path_before(path, _UP) if obj["apiVersion"] == V1ALPHA1 else path


def _version(obj: Object) -> str:
    version: str = obj["apiVersion"]
    if version not in _KINDS:
        raise InvalidObject(loose_ref(obj), ("apiVersion",), f"must be {V1ALPHA1} or {V1ALPHA2}")
    if obj["kind"] not in _KINDS[version]:
        raise InvalidObject(loose_ref(obj), ("kind",), f"must be one of {', '.join(_KINDS[version])}")
    return version
