"""Where one object of a topology refers to another."""

from collections.abc import Iterator

from api.objects import Json, Object, Ref, dig, group_of, name_of
from reconciler.core.roles import BOOTSTRAP, CONTROL_PLANE, INFRASTRUCTURE, INFRASTRUCTURE_CLUSTER

CLUSTER_PATHS = {INFRASTRUCTURE_CLUSTER: ("spec", "infrastructureRef"), CONTROL_PLANE: ("spec", "controlPlaneRef")}
# A MachineSet has the same layout as a worker.
WORKER_PATHS = {
    INFRASTRUCTURE: ("spec", "template", "spec", "infrastructureRef"),
    BOOTSTRAP: ("spec", "template", "spec", "bootstrap", "configRef"),
}
CONTROL_PLANE_PATHS = {
    "v1beta2": ("spec", "machineTemplate", "spec", "infrastructureRef"),
    "v1beta1": ("spec", "machineTemplate", "infrastructureRef"),
}
_ALL_PATHS = (*CLUSTER_PATHS.values(), *WORKER_PATHS.values(), *CONTROL_PLANE_PATHS.values())


def reference_to(obj: Object) -> Object:
    return {"apiGroup": group_of(obj["apiVersion"]), "kind": obj["kind"], "name": name_of(obj)}


def target(referrer: Object, path: tuple[str, ...]) -> Ref | None:
    """Returns what `referrer` refers to at `path`, under either contract."""
    reference: Json = dig(referrer, *path)
    if not dig(reference, "kind") or not dig(reference, "name"):
        return None
    group = reference.get("apiGroup") or group_of(reference.get("apiVersion", ""))
    return Ref(group, reference["kind"], referrer["metadata"].get("namespace", ""), reference["name"])


def machine_template(control_plane: Object) -> Ref | None:
    """Returns the machine template's reference under either contract, as the object may be moving between them."""
    return next(filter(None, (target(control_plane, path) for path in CONTROL_PLANE_PATHS.values())), None)


def targets(referrer: Object) -> Iterator[Ref]:
    """Returns everything that a Cluster, a control plane, a worker or a MachineSet refers to."""
    return filter(None, (target(referrer, path) for path in _ALL_PATHS))


def machine_template_path(contract: str) -> tuple[str, ...]:
    return CONTROL_PLANE_PATHS["v1beta1" if contract == "v1beta1" else "v1beta2"]
