"""Clusters to try a class with, when the files have none of it."""

import re
from collections.abc import Iterator

from api import keys
from api.objects import Json, Object, dig, present, without
from reconciler.commands.lint.standins import stand_in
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
_MOST_ITEMS = 100
_WORKER_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def sample_clusters(blueprint: Blueprint) -> Iterator[Object]:
    """Builds two Clusters, each with a worker of every class: a minimal one, and one that sets every example too."""
    least, most = (sample_variables(blueprint, examples=examples) for examples in (False, True))
    yield sample_cluster(blueprint, least)
    if most != least:
        yield sample_cluster(blueprint, most)


def schemas_of(blueprint: Blueprint) -> dict[str, Object]:
    return {
        each["name"]: read_keywords(dig(each["definitions"][0], "schema", "openAPIV3Schema"))[0]
        for each in blueprint.variables
    }


def sample_variables(blueprint: Blueprint, *, examples: bool = False) -> Object:
    """Picks values for the required variables that have no default, and optionally for those with an example."""
    return {
        name: value
        for name, schema in schemas_of(blueprint).items()
        if (value := _value(schema, blueprint.definitions[name].required, examples)) is not None
    }


def _value(schema: Object, required: bool, examples: bool, position: int = 0) -> Json:
    """Picks a sample value for a variable. None leaves it unset, so that its default applies."""
    needed = required and schema.get("default") is None
    if schema.get("example") is not None and (needed or examples) and not position:
        return schema["example"]
    if schema.get("type") == "object" and not schema.get("enum") and (needed or (examples and _has_examples(schema))):
        return _fields(schema, examples, position) | (schema.get("default") or {})
    if not needed:
        return None
    if schema.get("type") == "array" and not schema.get("enum"):
        count = min(max(schema.get("minItems", 1), 1), schema.get("maxItems", _MOST_ITEMS), _MOST_ITEMS)
        return [_item(schema.get("items") or {}, examples, position + index) for index in range(count)]
    return stand_in(schema, position)


def least_value(schema: Object, position: int = 0) -> Json:
    """Picks a value with as few fields and items as the schema allows, whatever its default."""
    return _value(without(schema, ("default",)), True, False, position)


def _item(schema: Object, examples: bool, position: int) -> Json:
    if schema.get("default") is not None and not position:
        return schema["default"]
    return _value(without(schema, ("default",)), True, examples, position)


def _fields(schema: Object, examples: bool, position: int) -> Object:
    """Picks an object's required fields, and as many others as `minProperties` or one of its alternatives asks for."""
    alternatives = [*schema.get("allOf", ()), *schema.get("anyOf", ())[:1], *schema.get("oneOf", ())[:1]]
    required = [name for each in (schema, *alternatives) for name in each.get("required", ())]
    properties, least = schema.get("properties", {}), min(schema.get("minProperties", 0), _MOST_ITEMS)
    values = {name: _value(below, name in required, examples, position) for name, below in properties.items()}
    fields = {name: value for name, value in values.items() if value is not None}
    for name in (*required, *properties, *(f"{_NAME}{index}" for index in range(least))):
        if name not in fields and (name not in properties if name in required else len(fields) < least):
            fields[name] = _item(properties.get(name) or schema.get("additionalProperties") or {}, examples, position)
    return fields


def _has_examples(schema: Object) -> bool:
    return schema.get("example") is not None or any(map(_has_examples, schema.get("properties", {}).values()))


def _worker_name(kind: str, index: int, worker_class: str) -> str:
    """Names a worker after its class, so that its role is predictable, if that makes a valid name."""
    return worker_class if _WORKER_NAME.fullmatch(worker_class) else f"{kind.lower()}-{index}"


def sample_cluster(blueprint: Blueprint, values: Object) -> Object:
    """Builds a Cluster with these variables, and a worker of every class."""
    cls, machines = blueprint.cls, {"replicas": 1, "metadata": _METADATA}
    workers = {
        field: [
            {"name": _worker_name(kind, index, worker.class_name), "class": worker.class_name, **machines}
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
