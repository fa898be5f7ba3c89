"""Kubernetes' rules for names, labels and annotations."""

import re
from collections.abc import Iterator

from api.objects import FieldPath, Object
from reconciler.compat.schema import formats
from reconciler.compat.schema.violation import INVALID, TOO_LONG, Violation

_WORD = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_MAX_ANNOTATIONS = 256 << 10
_WORD_RULE = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"


def is_qualified_name(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(_WORD.fullmatch(name)) and (not slash or formats.matches("k8s-long-name", prefix))


def is_label_value(text: str) -> bool:
    return not text or bool(_WORD.fullmatch(text))


def check_metadata(metadata: Object, path: FieldPath) -> Iterator[Violation]:
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    keys = [("labels", key) for key in labels if not is_qualified_name(key)]
    keys += [("annotations", key) for key in annotations if not is_qualified_name(key.lower())]
    for field, key in keys:
        yield Violation((*path, field), INVALID, f"key {key!r} must be an optional DNS name and '/', then {_WORD_RULE}")
    for key, value in labels.items():
        if not is_label_value(value):
            yield Violation((*path, "labels"), INVALID, f"the value of {key!r} must be {_WORD_RULE}")
    if sum(len(f"{key}{value}".encode()) for key, value in annotations.items()) > _MAX_ANNOTATIONS:
        yield Violation((*path, "annotations"), TOO_LONG, f"must hold at most {_MAX_ANNOTATIONS} bytes")
