"""The pure core on plain objects, with no server.

made = created(example.class_objects(), example.cluster())      # role -> the object that a first pass creates
plan = plan_for(objects, cluster, stored)                       # one pass, over objects that exist already
"""

from api.base import parse
from api.clusterclass import ClusterClass
from reconciler.core.desired.compiler import assemble, read_templates
from reconciler.core.desired.definitions import discover
from reconciler.core.gates import Gates
from reconciler.core.plan.planner import Options, plan_cluster
from reconciler.core.plan.steps import Create, PatchCluster
from reconciler.core.questions import OFFLINE, resolve
from reconciler.core.reader import ObjectSet


def _placed(obj):
    return {**obj, "metadata": {"namespace": "team", **obj["metadata"]}}


def blueprint_of(class_objects, contract="v1beta2"):
    *templates, obj = map(_placed, class_objects)
    cls = parse(ClusterClass, obj)
    return assemble(obj, cls, read_templates(cls, ObjectSet(templates)), resolve(discover(cls, Gates())), contract)


def plan_for(class_objects, cluster, stored=(), *, contract="v1beta2", gates="", answerer=OFFLINE):
    cluster = _placed({**cluster, "metadata": {"uid": "cluster-uid", **cluster["metadata"]}})
    options = Options(Gates.parse(gates))
    return resolve(plan_cluster(cluster, blueprint_of(class_objects, contract), ObjectSet(stored), options), answerer)


def created(class_objects, cluster, **options):
    steps = plan_for(class_objects, cluster, **options).steps
    return {str(step.role): step.object for step in steps if isinstance(step, Create | PatchCluster)}


def add_patch(class_objects, kind, *operations, enabled_if=None, **match):
    """Appends an inline patch for the class's templates of that kind: by default, wherever they are used."""
    api_version = next(obj["apiVersion"] for obj in class_objects if obj["kind"] == kind)
    match = match or {
        "controlPlane": True,
        "infrastructureCluster": True,
        "machineDeploymentClass": {"names": ["*"]},
        "machinePoolClass": {"names": ["*"]},
    }
    patches = class_objects[-1]["spec"]["patches"]
    selector = {"apiVersion": api_version, "kind": kind, "matchResources": match}
    patch = {"name": f"patch-{len(patches)}", "definitions": [{"selector": selector, "jsonPatches": list(operations)}]}
    patches.append({**patch, "enabledIf": enabled_if} if enabled_if else patch)
    return class_objects


def add(path, value=None, **value_from):
    return {"op": "add", "path": path, **({"valueFrom": value_from} if value_from else {"value": value})}
