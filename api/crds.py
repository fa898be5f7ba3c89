"""CustomResourceDefinitions, generated from models."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from api import extension, keys, machines, status
from api.base import Model, Resource
from api.cluster import Cluster
from api.clusterclass import ClusterClass
from api.fields import INT32_MAX
from api.objects import Object, group_of, present, version_of, without


class Column(NamedTuple):
    """A column of `kubectl get`."""

    name: str
    path: str
    type: str = "string"


def condition_column(name: str, condition_type: str) -> Column:
    return Column(name, f'.status.conditions[?(@.type=="{condition_type}")].status')


def crd(
    model: type[Resource],
    api_version: str,
    *,
    status: type[Model] | None = None,
    plural: str | None = None,
    namespaced: bool = True,
    short_names: Sequence[str] = (),
    categories: Sequence[str] = ("cluster-api",),
    columns: Sequence[Column] = (),
    scale: bool = False,
    contracts: Sequence[str] = (),
) -> Object:
    """Builds the CRD of the kind that `model` is named for. `contracts` are its provider contracts, such as v1beta2."""
    kind, group, version = model.__name__, group_of(api_version), version_of(api_version)
    plural = plural or f"{kind.lower()}s"
    schema = _root_schema(model, status)
    printed = [*columns, Column("Age", ".metadata.creationTimestamp", "date")]
    served = present(
        name=version,
        served=True,
        storage=True,
        additionalPrinterColumns=[{"name": name, "jsonPath": path, "type": type_} for name, path, type_ in printed],
        subresources=_subresources(schema, scale),
        schema={"openAPIV3Schema": schema},
    )
    names = present(
        kind=kind,
        listKind=f"{kind}List",
        plural=plural,
        singular=kind.lower(),
        shortNames=list(short_names),
        categories=list(categories),
    )
    labels = {f"{keys.GROUP}/{contract}": version for contract in contracts}
    scope = "Namespaced" if namespaced else "Cluster"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": present(name=f"{plural}.{group}", labels=labels),
        "spec": {"group": group, "names": names, "scope": scope, "versions": [served]},
    }


def _root_schema(model: type[Resource], status: type[Model] | None) -> Object:
    schema = structural_schema(model)
    # The API server owns these three, and refuses a CRD that says more about metadata.
    standard = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    properties = {**schema["properties"], **standard, **present(status=status and structural_schema(status))}
    required = [name for name in schema["required"] if name not in standard]
    return {**without(schema, ["required"]), "properties": properties, **present(required=required)}


def _subresources(schema: Object, scale: bool) -> Object:
    if "status" not in schema["properties"]:
        return {}
    if not scale:
        return {"status": {}}
    paths = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    if "selector" in schema["properties"]["status"]["properties"]:
        paths["labelSelectorPath"] = ".status.selector"
    return {"status": {}, "scale": paths}


def structural_schema(model: type[Model]) -> Object:
    """Returns the model's schema in Kubernetes' subset of OpenAPI: no references, and a type at every node."""
    schema = model.model_json_schema()
    return _structural(without(schema, ["$defs"]), schema.get("$defs", {}))


def _structural(node: Object, definitions: Mapping[str, Object]) -> Object:
    if "$ref" in node:
        return _structural({**definitions[node["$ref"].rpartition("/")[2]], **without(node, ["$ref"])}, definitions)
    if {"type": "null"} in node.get("anyOf", ()):
        [when_set] = [choice for choice in node["anyOf"] if choice != {"type": "null"}]
        return _structural({**without(node, ["anyOf"]), **when_set}, definitions)
    schema = {key: value for key, value in node.items() if key != "title" and value is not None}
    if schema.get("additionalProperties") is False:  # A CRD may not say that: it prunes unknown fields.
        del schema["additionalProperties"]
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "properties" in schema:
        schema["properties"] = {name: _structural(child, definitions) for name, child in schema["properties"].items()}
    if schema.get("additionalProperties") is True or not {"type", "anyOf"} & schema.keys():
        return {**without(schema, ["additionalProperties"]), "x-kubernetes-preserve-unknown-fields": True}
    for key in ("items", "additionalProperties"):
        if key in schema:
            schema[key] = _structural(schema[key], definitions)
    if schema.get("type") == "array":
        schema.setdefault("x-kubernetes-list-type", "atomic")
    return _with_width(schema) if schema.get("type") == "integer" else schema


def _with_width(schema: Object) -> Object:
    """Replaces the bounds of a 32-bit integer with the format `int32`."""
    implied = [key for key, bound in (("minimum", -INT32_MAX - 1), ("maximum", INT32_MAX)) if schema.get(key) == bound]
    fits = schema.get("maximum", INT32_MAX + 1) <= INT32_MAX
    return {**without(schema, implied), "format": "int32" if fits else "int64"}


def cluster_api_crds() -> list[Object]:
    """Returns stand-ins for Cluster API's own CRDs, for an API server that has no Cluster API."""
    cluster = Column("Cluster", ".spec.clusterName")
    phase = Column("Phase", ".status.phase")
    group = [
        cluster,
        Column("Desired", ".spec.replicas", "integer"),
        Column("Ready", ".status.readyReplicas", "integer"),
        Column("Version", ".spec.template.spec.version"),
    ]
    topology = [
        Column("ClusterClass", ".spec.topology.classRef.name"),
        condition_column("Reconciled", "TopologyReconciled"),
        Column("Version", ".spec.topology.version"),
    ]

    def core(
        model: type[Resource], state: type[Model], short_names: list[str], columns: list[Column], scale: bool = False
    ) -> Object:
        plural = "clusterclasses" if model is ClusterClass else None
        return crd(
            model,
            keys.API_VERSION,
            status=state,
            plural=plural,
            short_names=short_names,
            columns=columns,
            scale=scale,
            contracts=["v1beta2"],
        )

    return [
        core(Cluster, status.ClusterStatus, ["cl"], topology),
        core(ClusterClass, status.ClusterClassStatus, ["cc"], [condition_column("Variables Ready", "VariablesReady")]),
        core(machines.MachineDeployment, status.MachineDeploymentStatus, ["md"], group, scale=True),
        core(machines.MachineSet, status.MachineSetStatus, ["ms"], group, scale=True),
        core(machines.MachinePool, status.MachinePoolStatus, ["mp"], group, scale=True),
        core(machines.Machine, status.MachineStatus, ["ma"], [cluster, phase, Column("Version", ".spec.version")]),
        core(machines.MachineHealthCheck, status.MachineHealthCheckStatus, ["mhc", "mhcs"], [cluster]),
        crd(
            extension.ExtensionConfig,
            extension.API_VERSION,
            status=extension.ExtensionConfigStatus,
            namespaced=False,
            short_names=["ext"],
            columns=[condition_column("Discovered", "Discovered")],
            contracts=["v1beta2"],
        ),
    ]
