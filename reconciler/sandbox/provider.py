"""The CRDs of an example provider. Its fields are few, but have the shapes that make real ones hard to apply."""

from api.keys import GROUP
from api.objects import Object

INFRASTRUCTURE = f"infrastructure.{GROUP}"
CONTROL_PLANE = f"controlplane.{GROUP}"
BOOTSTRAP = f"bootstrap.{GROUP}"
CONTROL_PLANE_KINDS = ("ExampleControlPlane", "LegacyControlPlane")


def _object(**properties: Object) -> Object:
    return {"type": "object", "properties": properties}


def _list(items: Object, key: str | None = None) -> Object:
    """Returns a list's schema. Server-side apply merges a keyed list item by item, and replaces any other whole."""
    if key is None:
        return {"type": "array", "items": items, "x-kubernetes-list-type": "atomic"}
    items = {**items, "required": [key]}
    return {"type": "array", "items": items, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


_STRING = {"type": "string"}
_INTEGER = {"type": "integer"}
_STRING_MAP = {"type": "object", "additionalProperties": _STRING}
_FREE_FORM = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_METADATA = _object(labels=_STRING_MAP, annotations=_STRING_MAP)

_CLUSTER = {
    "region": _STRING,
    "controlPlaneEndpoint": _object(host=_STRING, port=_INTEGER),
    "subnets": _list(_object(name=_STRING, cidr=_STRING), key="name"),
}
_MACHINE = {
    "image": _STRING,
    "size": _STRING,
    "disks": _list(_object(sizeGiB={**_INTEGER, "minimum": 1}, type={**_STRING, "default": "ssd"})),
    "networks": _list(_object(name=_STRING, cidr=_STRING), key="name"),
    "tags": _STRING_MAP,
}
_CONFIG = {
    "files": _list(_object(path=_STRING, content=_STRING, permissions={**_STRING, "default": "0644"})),
    "commands": _list(_STRING),
    "kubeletArgs": _list(_object(name=_STRING, value=_STRING), key="name"),
}
_PLACEMENT = {
    "readinessGates": _list(_object(conditionType=_STRING, polarity=_STRING), key="conditionType"),
    "taints": _list(_object(key=_STRING, value=_STRING, effect=_STRING, propagation=_STRING)),
}
_TIMEOUTS = ("nodeDrainTimeout", "nodeVolumeDetachTimeout", "nodeDeletionTimeout")


def _control_plane(**machine_template: Object) -> dict[str, Object]:
    return {
        "version": _STRING,
        "replicas": _INTEGER,
        "rollout": _object(after={**_STRING, "format": "date-time"}),
        "apiServerArgs": _list(_object(name=_STRING, value=_STRING), key="name"),
        "machineTemplate": _object(metadata=_METADATA, **machine_template),
    }


_CONTROL_PLANE = _control_plane(
    spec=_object(
        infrastructureRef=_object(apiGroup=_STRING, kind=_STRING, name=_STRING),
        deletion=_object(**{f"{timeout}Seconds": _INTEGER for timeout in _TIMEOUTS}),
        **_PLACEMENT,
    )
)
_LEGACY_CONTROL_PLANE = _control_plane(
    infrastructureRef=_object(apiVersion=_STRING, kind=_STRING, name=_STRING, namespace=_STRING),
    **dict.fromkeys(_TIMEOUTS, _STRING),
    **_PLACEMENT,
)


def provider_crds() -> list[Object]:
    """Returns the CRDs of each kind and its template. Every spec also has `settings`, which takes anything."""
    return [
        *_with_template(INFRASTRUCTURE, "ExampleCluster", _CLUSTER),
        *_with_template(INFRASTRUCTURE, "ExampleMachine", _MACHINE),
        *_with_template(INFRASTRUCTURE, "ExampleMachinePool", _MACHINE),
        *_with_template(BOOTSTRAP, "ExampleConfig", _CONFIG),
        *_with_template(CONTROL_PLANE, "ExampleControlPlane", _CONTROL_PLANE),
        *_with_template(CONTROL_PLANE, "LegacyControlPlane", _LEGACY_CONTROL_PLANE, contract="v1beta1"),
    ]


def _with_template(group: str, kind: str, fields: dict[str, Object], contract: str = "v1beta2") -> list[Object]:
    spec = _object(**fields, settings=_FREE_FORM)
    template = _object(template=_object(metadata=_METADATA, spec=spec))
    return [_crd(group, kind, contract, spec), _crd(group, f"{kind}Template", contract, template)]


def _crd(group: str, kind: str, contract: str, spec: Object) -> Object:
    """Builds a CRD that is served at one version, which is named after its contract."""
    plural = f"{kind.lower()}s"
    schema = _object(apiVersion=_STRING, kind=_STRING, metadata={"type": "object"}, spec=spec, status=_FREE_FORM)
    version = {"name": contract, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "labels": {f"{GROUP}/{contract}": contract}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "categories": ["cluster-api"]},
            "versions": [{**version, "schema": {"openAPIV3Schema": schema}}],
        },
    }
