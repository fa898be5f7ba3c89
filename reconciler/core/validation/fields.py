"""Checks a Cluster or a class as the API server itself would: for unknown fields, and for broken limits."""

import functools
from collections.abc import Iterator, Sequence

from api import keys
from api.base import Resource, parse
from api.cluster import Cluster
from api.clusterclass import ClusterClass
from api.conversion import V1BETA1, is_convertible, source_path, to_v1beta2
from api.errors import InvalidObject
from api.objects import FieldPath, Json, Object, dig, format_path, without
from reconciler.compat.budget import Budget
from reconciler.compat.schema import Schema, Violation, constraints, formats
from reconciler.compat.schema.keywords import read_keywords
from reconciler.compat.schema.metadata import check_metadata, is_qualified_name
from reconciler.compat.schema.structure import entries
from reconciler.compat.schema.violation import TYPE_INVALID
from reconciler.core.validation.crd_schemas import crd_schema
from reconciler.core.validation.finding import Finding, from_violations, unparsable

MODELS: dict[str, type[Resource]] = {"Cluster": Cluster, "ClusterClass": ClusterClass}
_METADATA = (
    *("name", "generateName", "namespace", "uid", "resourceVersion", "generation", "selfLink", "labels", "annotations"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
    *("ownerReferences", "finalizers", "managedFields"),
)
_METADATA_LISTS: dict[str, Object] = {
    "finalizers": {"type": "array", "items": {"type": "string"}},
    "ownerReferences": {
        "type": "array",
        "items": {"type": "object", "required": ["apiVersion", "kind", "name", "uid"]},
    },
}


def unknown_fields(written: Object) -> Iterator[Finding]:
    """Finds the fields of a Cluster or a class, at either API version, that would be dropped. Other kinds have none.

    Paths are those of v1beta2; `api.conversion.source_path` gives them as written.
    """
    obj = to_v1beta2(written)
    if obj["apiVersion"] != keys.API_VERSION or obj["kind"] not in MODELS:
        return
    yield from unknown_metadata(obj)
    if is_convertible(written):
        yield from _newer_fields(written, written.get("spec"), ("spec",))
    yield from from_violations("unknown-field", (each for each in _violations(obj) if each.unknown_field))
    for index, variable in entries(dig(obj, "spec", "variables")):
        if isinstance(schema := dig(variable, "schema", "openAPIV3Schema"), dict):
            for path in _dropped(schema, read_keywords(schema)[0], ()):
                at = ("spec", "variables", index, "schema", "openAPIV3Schema", *path)
                yield Finding("unknown-field", at, "is not a keyword of a variable's schema")


def unknown_metadata(obj: Object) -> Iterator[Finding]:
    for key in without(obj["metadata"], _METADATA):
        yield Finding("unknown-field", ("metadata", key), "is not a field of metadata")


def check_limits(written: Object) -> list[Finding]:
    """Checks a Cluster or a class against its CRD's limits, at its own version. If none is broken, its model parses.

    Paths may be those of either version: `api.conversion.source_path` leaves one of v1beta1 as it is.
    """
    if written["apiVersion"] not in (keys.API_VERSION, V1BETA1):
        return [Finding("schema", ("apiVersion",), f"must be {keys.API_VERSION} or {V1BETA1}")]
    findings = list(from_violations("schema", (each for each in _violations(written) if not each.unknown_field)))
    try:
        parse(MODELS[written["kind"]], to_v1beta2(written))
    except InvalidObject as error:
        return findings or [unparsable(error)]
    return findings


def check_own_metadata(obj: Object) -> Iterator[Finding]:
    """Checks an object's metadata as the API server does for every kind, before a webhook sees it."""
    try:
        metadata = parse(Resource, obj).metadata
    except InvalidObject as error:
        yield Finding("metadata", error.path, error.cause)
        return
    if not formats.matches("k8s-long-name", metadata.name):
        yield Finding("metadata", ("metadata", "name"), "must be a DNS subdomain: lowercase letters, digits, - and .")
    if metadata.namespace and not formats.matches("k8s-short-name", metadata.namespace):
        yield Finding("metadata", ("metadata", "namespace"), "must be a DNS label: lowercase letters, digits and -")
    yield from from_violations("metadata", check_metadata(metadata.wire(), ("metadata",)))
    for field, schema in _METADATA_LISTS.items():
        if (value := obj["metadata"].get(field)) is not None:
            yield from from_violations("metadata", constraints.check(schema, value, ("metadata", field), Budget()))
    for index, name in entries(obj["metadata"].get("finalizers")):
        if isinstance(name, str) and not is_qualified_name(name):
            yield Finding("metadata", ("metadata", "finalizers", index), "must be a name such as example.com/cleanup")


def violations(schema: Schema, obj: Object) -> list[Violation]:
    """Checks an object against a CRD's schema as the API server does: unknown fields are dropped before rules run."""
    stored = schema.default(without(obj, ("status",)))
    faults = schema.validate(stored)
    if faults and all(each.unknown_field for each in faults):
        faults += schema.validate(_pruned(stored, {each.path for each in faults}, ()))
    return root_causes(faults)


def root_causes(faults: Sequence[Violation]) -> list[Violation]:
    """Drops the violations that lie inside a value of the wrong type."""
    mistyped = {fault.path for fault in faults if fault.kind == TYPE_INVALID}
    return [fault for fault in faults if not any(fault.path[:length] in mistyped for length in range(len(fault.path)))]


def _newer_fields(written: Object, node: Json, path: FieldPath) -> Iterator[Finding]:
    """Finds v1beta2's own fields in a v1beta1 object, which our conversion would keep as they are."""
    for step, part in entries(node):
        at = (*path, step)
        if source_path(written, at) == at:
            yield from _newer_fields(written, part, at)
        else:
            yield Finding("unknown-field", at, f"is written as {format_path(at)}, which needs {keys.API_VERSION}")


def _pruned(node: Json, unknown: set[FieldPath], path: FieldPath) -> Json:
    kept = {step: _pruned(part, unknown, at) for step, part in entries(node) if (at := (*path, step)) not in unknown}
    return kept if isinstance(node, dict) else list(kept.values()) if isinstance(node, list) else node


def _violations(obj: Object) -> list[Violation]:
    return violations(_schema(obj["kind"], obj["apiVersion"]), obj)


@functools.cache
def _schema(kind: str, api_version: str) -> Schema:
    return Schema(crd_schema(MODELS[kind], api_version), crd=True)


def _dropped(given: Json, kept: Json, path: FieldPath) -> Iterator[FieldPath]:
    known = dict(entries(kept))
    for step, part in entries(given) if type(given) is type(kept) else ():
        if step in known:
            yield from _dropped(part, known[step], (*path, step))
        elif part is not None:
            yield (*path, step)
