"""Repairs managedFields that were lost, as after a restore.

The next apply would credit every field to a manager `before-first-apply`, which would then keep us from removing any.
"""

from pydantic_core import to_json

from api import keys
from api.objects import Json, Object, dig, put
from reconciler.core.identity import applied_entry

PLACEHOLDER = "before-first-apply"
_SEED: Object = {"f:metadata": {"f:name": {}}}
_KUBEADM_ARGUMENTS = (
    *(("clusterConfiguration", part, "extraArgs") for part in ("apiServer", "controllerManager", "scheduler")),
    ("clusterConfiguration", "etcd", "local", "extraArgs"),
    *((part, "nodeRegistration", "kubeletExtraArgs") for part in ("initConfiguration", "joinConfiguration")),
)


def needs_repair(obj: Object) -> bool:
    """Returns whether managedFields need repair. Those of an object that was never stored do not."""
    entries = obj["metadata"].get("managedFields") or ()
    return "resourceVersion" in obj["metadata"] and (not entries or any(_is_unwanted(obj, each) for each in entries))


def repaired(obj: Object, now: str) -> list[Object]:
    """Returns the new managedFields, from an object that has all of its own."""
    kept = [entry for entry in obj["metadata"].get("managedFields") or () if not _is_unwanted(obj, entry)]
    seed = {"apiVersion": obj["apiVersion"], "time": now, "fieldsType": "FieldsV1"}
    if obj["kind"] == "Cluster":
        return kept or [{**seed, "manager": "topologist", "operation": "Update", "fieldsV1": _SEED}]
    if applied_entry(obj):
        return kept
    return [*kept, {**seed, "manager": keys.FIELD_MANAGER, "operation": "Apply", "fieldsV1": _claimed(obj) or _SEED}]


def _is_unwanted(obj: Object, entry: Object) -> bool:
    """Returns whether to drop an entry. Old Cluster API releases applied the Cluster; such an apply now strips it."""
    return entry.get("manager") == PLACEHOLDER or (
        obj["kind"] == "Cluster" and entry.get("manager") == keys.FIELD_MANAGER
    )


def _claimed(obj: Object) -> Object:
    """Returns the fields to claim: kubeadm's arguments are keyed by name and value, so unowned ones outlive an edit."""
    fields: Object = {}
    for below in _KUBEADM_ARGUMENTS if obj["kind"] == "KubeadmControlPlane" else ():
        path = ("spec", "kubeadmConfigSpec", *below)
        if arguments := dig(obj, *path):
            fields = put(fields, tuple(f"f:{key}" for key in path), _argument_fields(arguments))
    return fields


def _argument_fields(arguments: Json) -> Object:
    if isinstance(arguments, dict):
        return {f"f:{name}": {} for name in arguments}
    return {
        f"k:{to_json({'name': each['name'], 'value': each['value']}).decode()}": {".": {}, "f:name": {}, "f:value": {}}
        for each in arguments
    }
