"""Clusters of the example provider that were built without a class, as fresh JSON by `Kind/name`. Needs no server.

    objects = classless("prod", version="v1.34.0", workers={"general": 2, "gpu": 1}, pools={"spot": 1})
    objects = changed(objects, {"ExampleMachineTemplate/prod-gpu": {SIZE: "huge"}})      # from tests.support.previews
    objects |= running(objects)                       # the MachineSets and Machines that Cluster API would make
    adoptions = adopt_all(objects | inputs_of_class)  # the pure core, for every Cluster among them

Unedited, such a Cluster fits the example class with `image` set to noble.
"""

from api import keys
from api.objects import name_of
from reconciler.core.adopt.proof import adopt
from reconciler.core.adopt.survey import Fleet
from reconciler.core.crd_index import CrdIndex
from reconciler.core.desired.compiler import compile_class
from reconciler.core.gates import Gates
from reconciler.core.questions import resolve
from reconciler.core.references import reference_to
from reconciler.sandbox.provider import BOOTSTRAP, CONTROL_PLANE, INFRASTRUCTURE
from tests.support import example


def keyed(objects):
    return {f"{obj['kind']}/{name_of(obj)}": obj for obj in objects}


def _object(group, kind, name, spec):
    return {"apiVersion": f"{group}/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _template(group, kind, name, **spec):
    return _object(group, kind, name, {"template": {"spec": spec}})


def _worker(kind, cluster, version, replicas, config, machines):
    machine = {"clusterName": cluster, "version": version, "infrastructureRef": reference_to(machines)}
    template = {"spec": {**machine, "bootstrap": {"configRef": reference_to(config)}}}
    worker = _object(keys.GROUP, kind, name_of(config), {"clusterName": cluster, "replicas": replicas})
    worker["spec"]["template"] = template
    if kind == "MachineDeployment":
        labels = {keys.CLUSTER_NAME: cluster, keys.MACHINE_SET_DEPLOYMENT: name_of(config)}
        worker["spec"]["selector"], template["metadata"] = {"matchLabels": labels}, {"labels": dict(labels)}
    return [config, machines, worker]


def classless(name="demo", *, version=example.VERSION, replicas=3, workers=None, pools=None):
    def machines(suffix, size, disk):
        spec = {"size": size, "image": "noble", "disks": [{"sizeGiB": disk}]}
        return _template(INFRASTRUCTURE, "ExampleMachineTemplate", f"{name}-{suffix}", **spec)

    infrastructure = _object(INFRASTRUCTURE, "ExampleCluster", name, {"region": "north"})
    plane_machines = machines("plane", "medium", 40)
    spec = {"version": version, "replicas": replicas, "apiServerArgs": [{"name": "profiling", "value": "false"}]}
    spec["machineTemplate"] = {"spec": {"infrastructureRef": reference_to(plane_machines)}}
    plane = _object(CONTROL_PLANE, "ExampleControlPlane", f"{name}-plane", spec)
    refs = {"infrastructureRef": reference_to(infrastructure), "controlPlaneRef": reference_to(plane)}
    objects = [infrastructure, plane_machines, plane, _object(keys.GROUP, "Cluster", name, refs)]
    for worker, count in ({"general": 2} if workers is None else workers).items():
        spec = {"kubeletArgs": [{"name": "max-pods", "value": "110"}]}
        spec["files"] = [{"path": "/etc/motd", "content": f"Welcome to {name}"}]
        config = _template(BOOTSTRAP, "ExampleConfigTemplate", f"{name}-{worker}", **spec)
        objects += _worker("MachineDeployment", name, version, count, config, machines(worker, "large", 100))
    for pool, count in (pools or {}).items():
        spec = {"kubeletArgs": [{"name": "max-pods", "value": "30"}]}
        config = _object(BOOTSTRAP, "ExampleConfig", f"{name}-{pool}", spec)
        hosts = _object(INFRASTRUCTURE, "ExampleMachinePool", f"{name}-{pool}", {"size": "small", "image": "noble"})
        objects += _worker("MachinePool", name, version, count, config, hosts)
    return keyed(objects)


def health_check(name, cluster="demo", worker="demo-general"):
    checks = {"unhealthyNodeConditions": [{"type": "Ready", "status": "Unknown", "timeoutSeconds": 60}]}
    spec = {"clusterName": cluster, "selector": {"matchLabels": {keys.MACHINE_SET_DEPLOYMENT: worker}}}
    return keyed([_object(keys.GROUP, "MachineHealthCheck", name, {**spec, "checks": checks})])


def running(objects):
    """One MachineSet for each MachineDeployment, with one Machine."""
    made = []
    for deployment in (each for each in objects.values() if each["kind"] == "MachineDeployment"):
        spec, name = deployment["spec"], f"{name_of(deployment)}-set"
        labels = spec["template"]["metadata"]["labels"]
        shared = {key: spec[key] for key in ("clusterName", "selector", "template")}
        made.append(_object(keys.GROUP, "MachineSet", name, {**shared, "replicas": 1}))
        host = {"apiGroup": INFRASTRUCTURE, "kind": "ExampleMachine", "name": f"{name}-0"}
        made.append(
            _object(keys.GROUP, "Machine", f"{name}-0", {**spec["template"]["spec"], "infrastructureRef": host})
        )
        made[-2]["metadata"]["labels"], made[-1]["metadata"]["labels"] = (
            dict(labels),
            {**labels, keys.MACHINE_SET: name},
        )
    return keyed(made)


def fleet_of(objects):
    placed = ({**obj, "metadata": {**obj["metadata"], "namespace": "default"}} for obj in objects.values())
    return Fleet(placed, CrdIndex(example.provider_crds()))


def surveys_of(fleet):
    return [fleet.survey(obj) for obj in fleet.reader.objects.values() if obj["kind"] == "Cluster"]


def adopt_all(objects, given=None):
    """Adopts each Cluster into the only class among the objects."""
    fleet = fleet_of(objects)
    (cls,) = (obj for obj in fleet.reader.objects.values() if obj["kind"] == "ClusterClass")
    blueprint = resolve(compile_class(cls, fleet.reader, Gates())).result
    return [resolve(adopt(each, [blueprint], fleet.reader, Gates(), given or {})) for each in surveys_of(fleet)]
