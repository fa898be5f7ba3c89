"""Checks templates, and the objects made from them, against the CRDs among the files."""

import functools
from collections.abc import Iterator

from pydantic_core import from_json, to_json

from api.objects import FieldPath, Object, Ref, format_path, without
from reconciler.commands.lint.drafts import NO_VALUE
from reconciler.commands.lint.problem import Problem
from reconciler.commands.lint.standins import may_be_stand_in
from reconciler.compat.schema import Schema, Violation
from reconciler.compat.schema.violation import NOT_SUPPORTED, REQUIRED
from reconciler.core.desired.draft import Draft, Layer, Write
from reconciler.core.plan.provenance import value_at
from reconciler.core.validation.fields import violations
from reconciler.sources.files.fileset import FileSet


def check_template(template: Object, files: FileSet) -> Iterator[Problem]:
    for fault, caveat in _faults(template, files):
        rule = "unknown-field" if fault.unknown_field else "crd-refuses"
        is_error = not (caveat or fault.unknown_field)
        yield Problem(rule, Ref.of(template), fault.path, f"{fault.message}{caveat}", is_error, fault.message)


def check_draft(draft: Draft, cluster: Ref, files: FileSet, *, is_made_up: bool = False) -> Iterator[Problem]:
    """Checks a draft against its CRD, and attributes each fault to the last write that reached its field."""
    for fault, caveat in _faults(draft.object, files):
        message = f"{draft.object['kind']} would be refused: {format_path(fault.path)} {fault.message}{caveat}"
        write = next((each for each in reversed(draft.writes) if _reaches(each, fault.path, draft)), None)
        if is_made_up and not (write and _is_certain(fault, write, draft)):
            continue
        if not write or not write.source.ref:
            yield Problem("crd-refuses", cluster, (), message, not caveat, message)
        elif write.source.layer is not Layer.TEMPLATE:
            message = f"after patch {write.source.patch}, {message}" if write.source.patch else message
            yield Problem("crd-refuses", write.source.ref, write.source.path, message, not caveat, message)
        else:
            # The API server drops a template's unknown field when it stores it, so that one never gets further.
            rule, path = "unknown-field" if fault.unknown_field else "crd-refuses", fault.path[len(write.path) :]
            is_error = not (caveat or fault.unknown_field)
            yield Problem(rule, write.source.ref, (*write.source.path, *path), message, is_error, fault.message)


def _is_certain(fault: Violation, write: Write, draft: Draft) -> bool:
    """Returns whether the patch would have this fault with real values too, and not only with made-up ones."""
    value = value_at(draft.object, fault.path)
    if fault.unknown_field or fault.wrong_type:
        return value not in (None, NO_VALUE)  # Other rules report these.
    if fault.kind == NOT_SUPPORTED:
        return value != NO_VALUE and not may_be_stand_in(value)
    return fault.kind != REQUIRED and not write.source.reads


def _faults(obj: Object, files: FileSet) -> Iterator[tuple[Violation, str]]:
    """Finds schema faults, each with how a provider's webhook, which runs before the CRD's check, may fix it."""
    if schema := files.schema(obj["apiVersion"], obj["kind"]):
        yield from _cached_faults(schema, to_json(obj))


# Most objects are the same from one sample Cluster to the next.
@functools.lru_cache(maxsize=64)
def _cached_faults(schema: Schema, text: bytes) -> list[tuple[Violation, str]]:
    return list(_validate(schema, from_json(text)))


def _validate(schema: Schema, obj: Object) -> Iterator[tuple[Violation, str]]:
    stored = schema.default(without(obj, ("status",)))
    for fault in violations(schema, obj):
        if fault.kind == REQUIRED:
            yield fault, ", unless the provider's webhook fills in a default"
        elif not fault.unknown_field and value_at(stored, fault.path) in ([], {}, ""):
            yield fault, ", unless the provider's webhook drops or fills in the empty value"
        else:
            yield fault, ""


def _reaches(write: Write, path: FieldPath, draft: Draft) -> bool:
    """Returns whether a write reaches the field. List items are matched by value, as later insertions shift them."""
    shared = path[: len(write.path)]
    if shared and isinstance(shared[-1], int) and shared[:-1] == write.path[:-1]:
        return bool(value_at(draft.object, shared) == write.value)
    return tuple(map(str, shared)) == write.path
