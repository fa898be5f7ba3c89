"""Converts Clusters and ClusterClasses from v1beta1 to v1beta2, as Cluster API's conversion webhook does."""

import json

from api import keys
from api.base import loose_ref
from api.duration import parse_duration
from api.errors import InvalidObject
from api.fields import INT32_MAX
from api.moves import Move, apply_moves, discarded, path_before, within
from api.objects import FieldPath, Json, Object, dig, drop, group_of, present, without

V1BETA1 = f"{keys.GROUP}/v1beta1"


def _seconds(duration: Json) -> int:
    return min(int(parse_duration(duration)), INT32_MAX)


def _group(api_version: Json) -> str:
    if not isinstance(api_version, str):
        raise ValueError("must be a string")
    return group_of(api_version)


def _failure_domains(by_name: Json) -> list[Object] | None:
    if not isinstance(by_name, dict) or not all(isinstance(domain, dict) for domain in by_name.values()):
        raise ValueError("must map names to objects")
    return [{"name": name, "controlPlane": False, **by_name[name]} for name in sorted(by_name)] or None


def _unless_zero(value: Json) -> Json:
    return value or None


_REF_EXTRAS = [Move("namespace"), Move("uid"), Move("resourceVersion"), Move("fieldPath")]
_TEMPLATE = [*within("ref", *_REF_EXTRAS), Move("ref", "templateRef")]
_OBJECT_REF = [*_REF_EXTRAS, Move("apiVersion", "apiGroup", _group)]
_NAMING = Move("namingStrategy", "naming")
_TIMEOUTS = [
    Move(name, f"deletion.{name}Seconds", _seconds)
    for name in ("nodeDrainTimeout", "nodeVolumeDetachTimeout", "nodeDeletionTimeout")
]
_CHECKS = [
    *within("unhealthyConditions.*", Move("timeout", "timeoutSeconds", _seconds)),
    *within("unhealthyMachineConditions.*", Move("timeout", "timeoutSeconds", _seconds)),
    *within("remediationTemplate", *_REF_EXTRAS),
    Move("enable", "enabled"),
    Move("nodeStartupTimeout", "checks.nodeStartupTimeoutSeconds", _seconds),
    Move("unhealthyConditions", "checks.unhealthyNodeConditions"),
    Move("unhealthyMachineConditions", "checks.unhealthyMachineConditions"),
    Move("maxUnhealthy", "remediation.triggerIf.unhealthyLessThanOrEqualTo"),
    Move("unhealthyRange", "remediation.triggerIf.unhealthyInRange"),
    Move("remediationTemplate", "remediation.templateRef"),
]
_HEALTH_CHECK = [*within("machineHealthCheck", *_CHECKS), Move("machineHealthCheck", "healthCheck")]
_STRATEGY = [
    Move("strategy.rollingUpdate.deletePolicy", "deletion.order"),
    Move("strategy.remediation.maxInFlight", "healthCheck.remediation.maxInFlight"),
    Move("strategy", "rollout.strategy"),
]
_OVERRIDES = within("variables.overrides.*", Move("definitionFrom"))
_WORKER_CLASS = [
    Move("template.metadata", "metadata"),
    Move("template.bootstrap", "bootstrap"),
    Move("template.infrastructure", "infrastructure"),
    *within("bootstrap", *_TEMPLATE),
    *within("infrastructure", *_TEMPLATE),
    _NAMING,
    *_TIMEOUTS,
]
_VARIABLE_METADATA = Move("metadata", "deprecatedV1Beta1Metadata")
_CONDITIONS = [Move("conditions", "deprecated.v1beta1.conditions"), Move("v1beta2.conditions", "conditions")]

_MOVES = {
    "Cluster": [
        *within("spec.infrastructureRef", *_OBJECT_REF),
        *within("spec.controlPlaneRef", *_OBJECT_REF),
        *within("spec.controlPlaneEndpoint", Move("port", "port", _unless_zero)),
        *within("spec.clusterNetwork", Move("apiServerPort", "apiServerPort", _unless_zero)),
        *within(
            "spec.topology",
            Move("class", "classRef.name"),
            Move("classNamespace", "classRef.namespace"),
            Move("rolloutAfter"),
            *within("variables.*", Move("definitionFrom")),
            *within("controlPlane", *_TIMEOUTS, *_HEALTH_CHECK, *_OVERRIDES),
            *within("workers.machineDeployments.*", *_TIMEOUTS, *_HEALTH_CHECK, *_STRATEGY, *_OVERRIDES),
            *within("workers.machinePools.*", *_TIMEOUTS, *_OVERRIDES),
        ),
        *within(
            "status",
            *_CONDITIONS,
            Move("v1beta2.controlPlane", "controlPlane"),
            Move("v1beta2.workers", "workers"),
            Move("infrastructureReady", "initialization.infrastructureProvisioned"),
            Move("controlPlaneReady", "initialization.controlPlaneInitialized"),
            Move("failureReason", "deprecated.v1beta1.failureReason"),
            Move("failureMessage", "deprecated.v1beta1.failureMessage"),
            Move("failureDomains", "failureDomains", _failure_domains),
        ),
    ],
    "ClusterClass": [
        *within(
            "spec",
            *within("infrastructure", *_TEMPLATE),
            Move("infrastructureNamingStrategy", "infrastructure.naming"),
            *within("controlPlane", *_TEMPLATE, _NAMING, *_TIMEOUTS, *_HEALTH_CHECK),
            *within("controlPlane.machineInfrastructure", *_TEMPLATE),
            *within("workers.machineDeployments.*", *_WORKER_CLASS, *_HEALTH_CHECK, *_STRATEGY),
            *within("workers.machinePools.*", *_WORKER_CLASS),
            *within("variables.*", _VARIABLE_METADATA),
            *within(
                "patches.*.external",
                Move("generateExtension", "generatePatchesExtension"),
                Move("validateExtension", "validateTopologyExtension"),
            ),
        ),
        *within("status", *_CONDITIONS, *within("variables.*.definitions.*", _VARIABLE_METADATA)),
    ],
}

_MACHINE = [*within("infrastructureRef", *_OBJECT_REF), *within("bootstrap.configRef", *_OBJECT_REF), *_TIMEOUTS]
_WORKER = within(
    "spec", *within("template.spec", *_MACHINE), Move("minReadySeconds", "template.spec.minReadySeconds", _unless_zero)
)
_MACHINE_MOVES = {
    "MachineDeployment": [
        *_WORKER,
        *within(
            "spec",
            Move("strategy.remediation", "remediation"),
            *_STRATEGY,
            Move("rolloutAfter", "rollout.after"),
        ),
    ],
    "MachinePool": _WORKER,
    "MachineSet": _WORKER,
    "Machine": within("spec", *_MACHINE),
    "MachineHealthCheck": within("spec", *_CHECKS),
}

# These hold the user's own keys and values, where an empty string or object is a value like any other.
_FREE_FORM = {"value", "default", "example"}
_USER_KEYED = {"labels", "annotations", "settings", "attributes", "enum", "conditions"}
# An empty one of these differs from none.
_KEPT_EMPTY = {"spec", "external", "valueFrom", "items", "additionalProperties", "not", "openAPIV3Schema"}
# v1beta1 can't tell false from unset in these.
_PLAIN_BOOLEANS = {
    "paused",
    "definitionsConflict",
    "infrastructureProvisioned",
    "controlPlaneInitialized",
    "uniqueItems",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "x-kubernetes-preserve-unknown-fields",
    "x-kubernetes-int-or-string",
}


def is_convertible(obj: Object) -> bool:
    return obj.get("apiVersion") == V1BETA1 and obj.get("kind") in list(_MOVES)


def to_v1beta2(obj: Object) -> Object:
    """Converts a v1beta1 Cluster or ClusterClass to v1beta2, keeping unknown fields. Other objects are unchanged."""
    if not is_convertible(obj):
        return obj
    moved = apply_moves(obj, _MOVES[obj["kind"]])
    body = {key: moved[key] for key in ("spec", "status") if key in moved}
    consumed = drop(without(moved, body), ("metadata", "annotations", keys.CONVERSION_DATA))
    return {**consumed, "apiVersion": keys.API_VERSION, **_tidy(body, stored_copy(obj), "")}


def machines_to_v1beta2(obj: Object) -> Object:
    """Converts the fields of a v1beta1 worker, Machine or health check that a topology decides, and no others."""
    if obj["apiVersion"] != V1BETA1 or obj["kind"] not in _MACHINE_MOVES:
        return obj
    return {**apply_moves(obj, _MACHINE_MOVES[obj["kind"]]), "apiVersion": keys.API_VERSION}


def source_path(obj: Object, path: FieldPath) -> FieldPath:
    """Returns the path in `obj` at which a field of `to_v1beta2(obj)` is, or would be, written."""
    return path_before(path, _MOVES[obj["kind"]]) if is_convertible(obj) else path


def lost_fields(obj: Object) -> list[FieldPath]:
    """Lists the fields of a v1beta1 object that v1beta2 drops, except a reference to the object's own namespace."""
    implied = ("namespace", loose_ref(obj).namespace)
    return [path for path, value in discarded(obj, _MOVES[obj["kind"]]) if value and (path[-1], value) != implied]


def stored_copy(obj: Object) -> Json:
    """Returns what a conversion saved of the newer object that this one was made from, or None."""
    path = ("metadata", "annotations", keys.CONVERSION_DATA)
    try:
        return json.loads(dig(obj, *path, default="null"))
    except (TypeError, ValueError, RecursionError):
        raise InvalidObject(loose_ref(obj), path, "must be JSON") from None


def _tidy(node: Json, stored: Json, key: str) -> Json:
    """Removes the values that v1beta2 expresses by omission. `stored` is the same node in the stored copy."""
    if isinstance(node, list):
        twins = stored if isinstance(stored, list) and len(stored) == len(node) else [None] * len(node)
        return [_tidy(item, twin, key) for item, twin in zip(node, twins, strict=True)]
    if not isinstance(node, dict):
        return node
    if key == "properties":
        return {name: _tidy(schema, dig(stored, name), "items") for name, schema in node.items()}
    tidied = {}
    for name, value in node.items():
        if name not in _FREE_FORM | _USER_KEYED:
            value = _tidy(value, dig(stored, name), name)
        if _is_set(key, name, value) or (value is False and dig(stored, name) is False):
            tidied[name] = value
    if "schema" in node:
        tidied.setdefault("required", False)
    return tidied


def _is_set(parent: str, name: str, value: Json) -> bool:
    if value is False:
        return name not in _PLAIN_BOOLEANS and parent != "matchResources"
    if name in _KEPT_EMPTY or (name in _FREE_FORM and parent != "taints"):
        return value is not None
    return bool(present(value=value))
