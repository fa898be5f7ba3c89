"""Checks a Cluster or a class as the API server itself would: for unknown fields, and for broken limits."""

import functools
from collections.abc import Iterator, Sequence

from api import keys
from api.base import Resource, parse
from api.cluster import Cluster
from api.clusterclass import ClusterClass
from api.conversion import V1BETA1, is_convertible, source_path, to_v1beta2
from api.crds import structural_schema
from api.errors import InvalidObject
from api.objects import FieldPath, Json, Object, dig, format_path, without
from reconciler.compat.schema import Schema, Violation, formats
from reconciler.compat.schema.keywords import read_keywords
from reconciler.compat.schema.metadata import check_metadata
from reconciler.compat.schema.structure import entries
from reconciler.compat.schema.violation import TYPE_INVALID
from reconciler.core.validation.finding import Finding, from_violations, unparsable

MODELS: dict[str, type[Resource]] = {"Cluster": Cluster, "ClusterClass": ClusterClass}
_METADATA = (
    *("name", "generateName", "namespace", "uid", "resourceVersion", "generation", "selfLink", "labels", "annotations"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
    *("ownerReferences", "finalizers", "managedFields"),
)


def unknown_fields(written: Object) -> Iterator[Finding]:
    """Finds the fields of a Cluster or a class, at either API version, that would be dropped. Other kinds have none.

    Paths are those of v1beta2; `api.conversion.source_path` gives them as written.
    """
    obj = to_v1beta2(written)
    if obj["apiVersion"] != keys.API_VERSION or obj["kind"] not in MODELS:
        return
    for key in without(obj["metadata"], _METADATA):
        yield Finding("unknown-field", ("metadata", key), "is not a field of metadata")
    if is_convertible(written):
        yield from _newer_fields(written, written.get("spec"), ("spec",))
    yield from from_violations("unknown-field", (each for each in _violations(obj) if each.unknown_field))
    for index, variable in entries(dig(obj, "spec", "variables")):
        if isinstance(schema := dig(variable, "schema", "openAPIV3Schema"), dict):
            for path in _dropped(schema, read_keywords(schema)[0], ()):
                at = ("spec", "variables", index, "schema", "openAPIV3Schema", *path)
                yield Finding("unknown-field", at, "is not a keyword of a variable's schema")


def check_limits(written: Object) -> list[Finding]:
    """Checks a Cluster or a class against its CRD's limits. If there is no finding, its model parses."""
    if written["apiVersion"] not in (keys.API_VERSION, V1BETA1):
        return [Finding("schema", ("apiVersion",), f"must be {keys.API_VERSION} or {V1BETA1}")]
    obj = to_v1beta2(written)
    # v1beta1 has looser limits, and what it accepts is stored without another check.
    faults = [] if is_convertible(written) else [each for each in _violations(obj) if not each.unknown_field]
    try:
        parse(MODELS[obj["kind"]], obj)
    except InvalidObject as error:
        return list(from_violations("schema", faults)) or [unparsable(error)]
    return list(from_violations("schema", faults))


def check_own_metadata(resource: Resource) -> Iterator[Finding]:
    """Checks an object's metadata as the API server does for every kind, before a webhook sees it."""
    metadata = resource.metadata
    if not formats.matches("k8s-long-name", metadata.name):
        yield Finding("metadata", ("metadata", "name"), "must be a DNS subdomain: lowercase letters, digits, - and .")
    yield from from_violations("metadata", check_metadata(metadata.wire(), ("metadata",)))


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


def _violations(obj: Object) -> list[Violation]:
    schema = _schema(obj["kind"])
    return root_causes(schema.validate(schema.default(without(obj, ("status",)))))


@functools.cache
def _schema(kind: str) -> Schema:
    definition = structural_schema(MODELS[kind])
    return Schema(
        {"type": "object", "required": ["spec"], "properties": {"spec": definition["properties"]["spec"]}}, crd=True
    )


def _dropped(given: Json, kept: Json, path: FieldPath) -> Iterator[FieldPath]:
    known = dict(entries(kept))
    for step, part in entries(given) if type(given) is type(kept) else ():
        if step in known:
            yield from _dropped(part, known[step], (*path, step))
        elif part is not None:
            yield (*path, step)
