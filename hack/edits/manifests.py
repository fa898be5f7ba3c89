"""Turns a lane's settings into the templates, the ClusterClass and the Cluster that a user would apply."""

import hashlib
import json

from api.objects import Object, name_of, present
from hack.edits import spelling
from hack.edits.settings import WORKER_CLASSES, WORKERS, changed, read

CORE = "cluster.x-k8s.io/v1beta2"
CLUSTER_NAME = "lab"
_TEMPLATES = {
    "infrastructure": ("infrastructure", "DevClusterTemplate"),
    "controlPlane": ("controlplane", "KubeadmControlPlaneTemplate"),
    "controlPlaneMachine": ("infrastructure", "DevMachineTemplate"),
    "workerMachine": ("infrastructure", "DevMachineTemplate"),
    "bootstrap": ("bootstrap", "KubeadmConfigTemplate"),
}


def manifests(settings: Object) -> list[Object]:
    """Returns the objects in the order to apply them."""
    templates = {role: _template(role, settings[role]) for role in _TEMPLATES}
    return [*templates.values(), _cluster_class(settings, templates), _cluster(settings)]


def _template(role: str, template: Object) -> Object:
    """Builds a template. Most are immutable, so its name comes from its content unless it `keepsName`."""
    group, kind = _TEMPLATES[role]
    version, spec = template["version"], template["spec"]
    if role == "controlPlane":
        spec = spelling.control_plane(spec, version)
    elif role == "bootstrap":
        spec = spelling.kubeadm_config(spec, version)
    body = present(metadata=template.get("metadata"), spec=spec)
    digest = hashlib.sha256(json.dumps([version, body, template.get("copy")], sort_keys=True).encode()).hexdigest()
    return {
        "apiVersion": f"{group}.cluster.x-k8s.io/{version}",
        "kind": kind,
        "metadata": {"name": role.lower() if template.get("keepsName") else f"{role.lower()}-{digest[:6]}"},
        "spec": {"template": body},
    }


def _cluster_class(settings: Object, templates: dict[str, Object]) -> Object:
    def ref(role: str) -> Object:
        template = templates[role]
        return {"apiVersion": template["apiVersion"], "kind": template["kind"], "name": name_of(template)}

    spec, workers = settings["class"]["spec"], read(settings, WORKER_CLASSES)
    refs = {"bootstrap": {"templateRef": ref("bootstrap")}, "infrastructure": {"templateRef": ref("workerMachine")}}
    filled = {
        "infrastructure templateRef": ref("infrastructure"),
        "controlPlane templateRef": ref("controlPlane"),
        "controlPlane machineInfrastructure templateRef": ref("controlPlaneMachine"),
        "workers machineDeployments": [{"class": name, **worker, **refs} for name, worker in workers.items()],
        "variables": [
            {"name": name, "required": False, "schema": {"openAPIV3Schema": schema}}
            for name, schema in spec["variables"].items()
        ],
        "patches": [
            _patch(name, patch, templates[patch["template"]], list(workers)) for name, patch in spec["patches"].items()
        ],
    }
    metadata = {"name": settings["class"]["name"]}
    return {"apiVersion": CORE, "kind": "ClusterClass", "metadata": metadata, "spec": changed(spec, filled)}


def _patch(name: str, patch: Object, template: Object, worker_classes: list[str]) -> Object:
    """Builds a patch that sets one of kubeadm's lists of commands."""
    match: Object = {"machineDeploymentClass": {"names": worker_classes}}
    path = "/spec/template/spec"
    if patch["template"] == "controlPlane":
        match, path = {"controlPlane": True}, f"{path}/kubeadmConfigSpec"
    selector = {"apiVersion": template["apiVersion"], "kind": template["kind"], "matchResources": match}
    operation = {"op": "add", "path": f"{path}/{patch['field']}", "valueFrom": {"template": f"- {patch['command']}"}}
    definitions = [{"selector": selector, "jsonPatches": [operation]}]
    return present(name=name, enabledIf=patch.get("enabledIf"), definitions=definitions)


def _cluster(settings: Object) -> Object:
    topology = "cluster spec topology"
    workers = [
        {"name": name, **_with_list(worker, "variables overrides")}
        for name, worker in (read(settings, WORKERS) or {}).items()
    ]
    settings = changed(settings, {WORKERS: workers or None, f"{topology} classRef name": settings["class"]["name"]})
    settings = _with_list(settings, f"{topology} variables")
    settings = _with_list(settings, f"{topology} controlPlane variables overrides")
    return {"apiVersion": CORE, "kind": "Cluster", **changed(settings["cluster"], {"metadata name": CLUSTER_NAME})}


def _with_list(owner: Object, path: str) -> Object:
    """Replaces the map of variables at `path` by a list of names and values."""
    variables = read(owner, path) or {}
    return changed(owner, {path: [{"name": name, "value": value} for name, value in variables.items()] or None})
