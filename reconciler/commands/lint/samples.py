"""Clusters to try a class with, when the files have none of it."""

from collections.abc import Iterator

from api import keys
from api.objects import Json, Object, dig, present
from reconciler.compat.schema.keywords import read_keywords
from reconciler.core.desired.blueprint import Blueprint, worker_classes
from reconciler.core.roles import LIST_FIELDS

_NAME = "sample"
_VERSION = "v1.34.0"
_NETWORK = {
    "serviceDomain": "cluster.local",
    "pods": {"cidrBlocks": ["192.168.0.0/16"]},
    "services": {"cidrBlocks": ["10.128.0.0/12"]},
}
_METADATA = {"labels": {"sample": "true"}, "annotations": {"sample": "true"}}
_STAND_INS: dict[str, Json] = {"string": "sample", "boolean": False}


def sample_clusters(blueprint: Blueprint) -> Iterator[Object]:
    """Builds two Clusters, each with a worker of every class: a minimal one, and one that sets every example too."""
    schemas = {
        each["name"]: read_keywords(dig(each["definitions"][0], "schema", "openAPIV3Schema"))[0]
        for each in blueprint.variables
    }
    least, most = (
        {
            name: value
            for name, schema in schemas.items()
            if (value := _value(schema, blueprint.definitions[name].required, examples)) is not None
        }
        for examples in (False, True)
    )
    yield _cluster(blueprint, least)
    if most != least:
        yield _cluster(blueprint, most)


def _value(schema: Object, required: bool, examples: bool) -> Json:
    """Picks a sample value for a variable. None leaves it unset, so that its default applies."""
    needed = required and schema.get("default") is None
    if schema.get("example") is not None and (needed or examples):
        return schema["example"]
    if schema.get("type") == "object" and (needed or (examples and _has_examples(schema))):
        fields = {
            name: _value(below, name in schema.get("required", ()), examples)
            for name, below in schema.get("properties", {}).items()
        }
        return {name: value for name, value in fields.items() if value is not None} | (schema.get("default") or {})
    if not needed:
        return None
    if schema.get("enum"):
        return schema["enum"][0]
    if schema.get("type") == "array":
        item = _value(schema.get("items") or {}, True, examples)
        return [(schema.get("items") or {}).get("default") if item is None else item]
    return _STAND_INS.get(schema.get("type", "string"), schema.get("minimum", 1))


def _has_examples(schema: Object) -> bool:
    return schema.get("example") is not None or any(map(_has_examples, schema.get("properties", {}).values()))


def _cluster(blueprint: Blueprint, values: Object) -> Object:
    cls, machines = blueprint.cls, {"replicas": 1, "metadata": _METADATA}
    workers = {
        field: [
            {"name": f"{kind.lower()}-{index}", "class": worker.class_name, **machines}
            for index, worker in enumerate(worker_classes(cls, kind))
        ]
        for kind, field in LIST_FIELDS.items()
    }
    topology = present(
        classRef={"name": cls.metadata.name},
        version=(cls.spec.kubernetes_versions or [_VERSION])[-1],
        controlPlane=machines,
        workers=present(**workers),
        variables=[{"name": name, "value": value} for name, value in values.items()],
    )
    return {
        "apiVersion": keys.API_VERSION,
        "kind": "Cluster",
        "metadata": {"name": _NAME, "namespace": cls.metadata.namespace, **_METADATA},
        "spec": {"clusterNetwork": _NETWORK, "topology": topology},
    }
