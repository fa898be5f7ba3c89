"""What the tests of previews share."""

import json
from collections import Counter
from typing import NamedTuple

from api import keys
from api.objects import name_of
from reconciler.sandbox.standin import report_control_planes
from tests.support import example
from tests.support.edits import edited
from tests.support.topology import Topology

CLASS, DEMO = "ClusterClass/example", "Cluster/demo"
WORKER_TEMPLATE, PLANE_TEMPLATE = "ExampleMachineTemplate/worker", "ExampleControlPlaneTemplate/example"
SIZE = "/spec/template/spec/size"
TIER = "/spec/workers/machineDeployments/0/metadata/labels/tier"
GENERAL = "/spec/topology/workers/machineDeployments/0"
WORKER, MACHINES = "MachineDeployment/general", "MachineDeployment/general/infrastructure"
READ_ONLY = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
_KINDS = (
    *("Cluster", "ClusterClass", "MachineDeployment", "MachinePool", "MachineHealthCheck", "Event"),
    *(crd["spec"]["names"]["kind"] for crd in example.provider_crds()),
)


class Result(NamedTuple):
    code: int
    out: str
    err: str = ""

    @property
    def json(self):
        return json.loads(self.out)

    def cluster(self, name="demo"):
        return next(each for each in self.json["clusters"] if each["name"] == name)

    def actions(self, name="demo", part="changes"):
        return {(each["role"], each["action"]) for each in self.cluster(name)[part]}

    def fields(self, role, name="demo"):
        changes = (each for each in self.cluster(name)["changes"] if each["role"] == role)
        return {field["path"]: field for each in changes for field in each["fields"]}

    @property
    def machines(self):
        return {fate: count for fate, count in self.json["summary"]["machines"].items() if count}


def inputs(*clusters):
    """By `Kind/name`: the example class, and these Clusters or else `demo`."""
    objects = (*example.class_objects(), *(clusters or [example.cluster()]))
    return {f"{obj['kind']}/{name_of(obj)}": obj for obj in objects}


def changed(objects, edits):
    """`edits` maps a key to JSON pointers and their values."""
    return objects | {key: edited(objects[key], each) for key, each in edits.items()}


def build(api, running, objects):
    """Applies them, and returns once every Cluster is at rest."""
    for obj in objects.values():
        api.apply(obj)
    demos = [Topology(api, name_of(obj)) for obj in objects.values() if obj["kind"] == "Cluster"]
    for demo in demos:
        demo.report_control_plane()
    for demo in demos:
        demo.reconciled()
    report_control_planes(api)
    running.settle()


def resource_versions(api):
    return {(kind, name_of(obj)): obj["metadata"]["resourceVersion"] for kind in _KINDS for obj in api.list(kind)}


def made(requests):
    """The writes to Clusters and their objects. Finalizers and status are no part of a plan."""
    found = Counter()
    for each in requests:
        is_apply = f"fieldManager={keys.FIELD_MANAGER}" in each.uri
        if (
            each.code < 300
            and not each.subresource
            and (is_apply or each.verb == "delete" or each.resource == "clusters")
        ):
            verb = "delete" if each.verb == "delete" else "create" if each.code == 201 else "update"
            found[verb, each.resource, each.name] += 1
    return found
