"""What the caches keep of each kind, and which changes to that are inputs of a Cluster."""

from collections.abc import Callable, Mapping

from api import keys, rollout
from api.objects import Json, Object, annotations_of, dig, labels_of, present, put, without
from reconciler.compat.schema.defaults import only_defaults
from reconciler.core.identity import owners
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find
from reconciler.core.plan.drift import foreign_entries
from reconciler.core.plan.impact.rules import MACHINE_SET_FIELDS
from reconciler.core.plan.repair import PLACEHOLDER
from reconciler.sources.sharing import shared

_METADATA = ("name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp")
_SPEC_SCHEMA = ("schema", "openAPIV3Schema", "properties", "spec")
_OTHER_MANAGERS = [{"manager": "others"}]
_MACHINE_LABELS = (keys.CLUSTER_NAME, keys.OWNED, keys.DEPLOYMENT_NAME, keys.POOL_NAME, keys.MACHINE_SET_DEPLOYMENT)
_MACHINE_CONDITIONS = ("Ready", "HealthCheckSucceeded", "UpToDate")
_CONFIG_NAME = ("spec", "bootstrap", "configRef", "name")
# How far a control plane or a worker has come with a change. Rollouts read these; the topology does not.
_PROGRESS = (
    "observedGeneration",
    "replicas",
    "upToDateReplicas",
    "updatedReplicas",
    "readyReplicas",
    "availableReplicas",
)


def trimmer(api_version: str, kind: str) -> Callable[[Object], Object]:
    if api_version == rollout.API_VERSION:
        return _whole
    own = {"Cluster": _whole, "ClusterClass": _whole, "Machine": _machine, "MachineSet": _machine_set}
    return own.get(kind, _child) if api_version == keys.API_VERSION else _child


def in_detail(api_version: str, kind: str) -> Callable[[Object], Object]:
    """Returns a trimmer for a command. It also keeps who else owns a field and since when, and a Machine's state."""
    trimmed = trimmer(api_version, kind)

    def machine(obj: Object) -> Object:
        kept = trimmed(obj)
        conditions = [
            _pick(found, "type", "status", "reason") for each in _MACHINE_CONDITIONS if (found := find(obj, each))
        ]
        status = {
            **kept.get("status", {}),
            **_pick(obj.get("status") or {}, "certificatesExpiryDate"),
            "conditions": conditions,
        }
        return put(kept | {"status": status}, _CONFIG_NAME, dig(obj, *_CONFIG_NAME))

    def other(obj: Object) -> Object:
        entries = obj["metadata"].get("managedFields") or ()
        kept = [_detailed_entry(each) for each in entries]
        return put(trimmed(obj), ("metadata", "managedFields"), kept) if kept else trimmed(obj)

    return {"Machine": machine, "MachineSet": trimmed}.get(kind, other)


def trim_crd(crd: Object) -> Object:
    spec, conditions = crd["spec"], dig(crd, "status", "conditions") or []
    established = any(each["type"] == "Established" and each["status"] == "True" for each in conditions)
    # Any CRD that a class can use has a contract label. A cluster may have hundreds of others, each a megabyte.
    is_ours = spec["group"] == keys.GROUP or any(label.startswith(f"{keys.GROUP}/v") for label in labels_of(crd))
    versions = [
        {"name": each["name"], "served": each["served"] and established}
        | present(specDefaults=only_defaults(dig(each, *_SPEC_SCHEMA) or {}) if is_ours else None)
        for each in spec["versions"]
    ]
    return {
        "metadata": _pick(crd["metadata"], "name", "labels"),
        "spec": {"group": spec["group"], "names": _pick(spec["names"], "kind", "plural"), "versions": versions},
    }


def serves_machine(obj: Object) -> bool:
    """Returns whether it serves a Machine, whose bootstrap config can have a pool's kind and inherits our labels."""
    return any(owner["kind"] == "Machine" for owner in obj["metadata"].get("ownerReferences") or ())


def identity_inputs(obj: Object) -> Json:
    """Returns a key that is equal for two versions of a class or a template that say the same."""
    meta = obj["metadata"]
    return meta["uid"], meta.get("generation"), labels_of(obj), annotations_of(obj)


def cluster_inputs(cluster: Object) -> Json:
    """Returns a Cluster's inputs. They include our part of the status, so it is restored if someone overwrites it."""
    status, meta = cluster.get("status"), cluster["metadata"]
    ours = (
        find(cluster, TOPOLOGY_RECONCILED),
        dig(status, "controlPlane", "upgradePlan"),
        dig(status, "workers", "upgradePlan"),
    )
    return others_inputs(cluster), meta.get("managedFields"), ours


def others_inputs(cluster: Object) -> Json:
    """Returns the inputs that no write of our status changes."""
    initialized = dig(find(cluster, "ControlPlaneInitialized"), "status")
    return identity_inputs(cluster), cluster["metadata"].get("deletionTimestamp"), initialized


def child_inputs(obj: Object) -> Json:
    metadata = without(obj["metadata"], ("resourceVersion", "finalizers"))
    return metadata, obj.get("spec"), status_inputs(obj)


def status_inputs(child: Object) -> Json:
    return without(child.get("status") or {}, _PROGRESS)


def _whole(obj: Object) -> Object:
    return {**obj, "metadata": _metadata(obj)}


def _child(obj: Object) -> Object:
    """Trims a worker, a health check, or an object of any provider's kind."""
    kept = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": _metadata(obj)}
    if serves_machine(obj):
        return kept
    status = _pick(obj.get("status") or {}, "version", "versions", *_PROGRESS)
    if obj["kind"] == "MachineDeployment":
        status.pop("versions", None)  # Its Machines say the same, and sooner.
    if nodes := dig(obj, "status", "nodeRefs"):
        status["nodeRefs"] = [_pick(node, "name") for node in nodes]
    return kept | _pick_shared(obj, "spec") | present(status=status)


def _machine(obj: Object) -> Object:
    # The label holds a hash where the MachineSet's name is long.
    machine_set = next(({keys.MACHINE_SET: owner["name"]} for owner in owners(obj, "MachineSet")), {})
    metadata = _pick(obj["metadata"], "name", "namespace", "creationTimestamp", "deletionTimestamp") | present(
        labels=_pick(labels_of(obj), *_MACHINE_LABELS, keys.CONTROL_PLANE, keys.MACHINE_SET) | machine_set,
        annotations=_pick(obj["metadata"].get("annotations") or {}, keys.IDENTITY),
    )
    kept = {
        "apiVersion": keys.API_VERSION,
        "kind": "Machine",
        "metadata": metadata,
        "spec": _pick(obj.get("spec") or {}, "version"),
    }
    kubelet = dig(obj, "status", "nodeInfo", "kubeletVersion")
    return put(kept, ("status", "nodeInfo", "kubeletVersion"), kubelet) if kubelet else kept


def _machine_set(obj: Object) -> Object:
    kept = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": _metadata(obj)}
    for path in ("spec", "replicas"), ("status", "replicas"), *MACHINE_SET_FIELDS:
        kept = put(kept, path, dig(obj, *path))
    return kept


def _metadata(obj: Object) -> Object:
    """Trims metadata. Of managedFields it keeps our entry, one that calls for a repair, and those of hand edits."""
    meta = obj["metadata"]
    entries = meta.get("managedFields") or []
    kept = [_entry(entry) for entry in entries if entry.get("manager") in (keys.FIELD_MANAGER, PLACEHOLDER)]
    kept += map(_entry, foreign_entries(obj) if kept else ())
    annotations = without(meta.get("annotations") or {}, (keys.LAST_APPLIED,))
    return (
        _pick(meta, *_METADATA)
        | _pick_shared(meta, "labels", "ownerReferences", "finalizers")
        | present(annotations=shared(annotations), managedFields=kept or (entries and _OTHER_MANAGERS))
    )


def _entry(entry: Object) -> Json:
    return shared(without(entry, ("time", "fieldsType")))


def _detailed_entry(entry: Object) -> Json:
    if entry.get("subresource") == "status":
        return _pick(entry, "manager", "subresource")
    return _entry(entry) if entry.get("manager") == keys.FIELD_MANAGER else _entry(entry) | _pick(entry, "time")


def _pick(mapping: Mapping[str, Json], *names: str) -> Object:
    return {name: mapping[name] for name in names if name in mapping}


def _pick_shared(mapping: Mapping[str, Json], *names: str) -> Object:
    return {name: shared(mapping[name]) for name in names if name in mapping}
