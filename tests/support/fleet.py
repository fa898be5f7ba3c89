"""The `fleet` fixture: Clusters of the example class under a policy, and the part of their providers to play."""

import functools

from api import keys, rollout
from api.objects import annotations_of, dig, name_of
from reconciler.core.plan.conditions import find
from reconciler.sandbox.client import ApiError
from tests.support import example
from tests.support.topology import Topology
from tests.support.waiting import eventually

QUICK = "--template-quiet-period=300ms"
GOOD, BAD = "ubuntu-22.04", "bad"
LONG_AGO = "2026-01-01T00:00:00Z"
CANARY = {"name": "canary", "selector": {"matchLabels": {"stage": "canary"}}}


def policy(name="fleet", **spec):
    spec = {"classes": ["example"], "waves": [CANARY], "soak": "0s", **spec}
    return {"apiVersion": rollout.API_VERSION, "kind": "RolloutPolicy", "metadata": {"name": name}, "spec": spec}


def cluster(name):
    """Its name, less any digits, is its label `stage`."""
    return example.cluster(name, labels={"stage": name.rstrip("0123456789")})


def image_patch(image):
    """Gives every worker that image, whatever its Cluster says."""
    selector = {
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2",
        "kind": "ExampleMachineTemplate",
        "matchResources": {"machineDeploymentClass": {"names": ["*"]}},
    }
    value = {"valueFrom": image} if isinstance(image, dict) else {"value": image}
    operation = {"op": "add", "path": "/spec/template/spec/image", **value}
    return {"name": "release", "definitions": [{"selector": selector, "jsonPatches": [operation]}]}


class Fleet:
    def __init__(self, api, cli, kubeconfig):
        self.api, self.names = api, []
        self.cli = functools.partial(cli, kubeconfig=kubeconfig)
        self.most_at_once = 0

    def create(self, *names):
        self.api.create_all([*example.class_objects(), *map(cluster, names)])
        self.names += names

    def build(self):
        self.play_until(lambda: all(Topology(self.api, name).condition() for name in self.names))

    def govern(self, **spec):
        """Returns once every Cluster is built, well and pinned."""
        self.build()
        self.api.create(policy(**spec))
        self.play_until(lambda: self.state() == "Complete" and all(self.pins().values()))

    def release(self, image, *variables):
        spec = example.cluster_class()["spec"]
        edit = {"patches": [*spec["patches"], image_patch(image)], "variables": [*spec["variables"], *variables]}
        self.api.merge("ClusterClass", "example", {"spec": edit})

    def rollout(self, verb, *flags):
        return self.cli("rollout", verb, "example", "-n", self.api.namespace, *flags)

    def policy(self, name="fleet"):
        return self.api.get("RolloutPolicy", name)

    def state(self):
        return find(self.policy(), "Progressing")["reason"] if self.policy().get("status") else None

    def numbers(self):
        return {name_of(each): each["spec"]["number"] for each in self.api.list("ClassRevision")}

    def pins(self):
        """By Cluster, the number of its revision."""
        pins = {name_of(each): annotations_of(each).get(rollout.PIN) for each in self.api.list("Cluster")}
        numbers = self.numbers()
        return {name: numbers.get(pin, pin) for name, pin in pins.items()}

    def has(self, number):
        return self.state() == "Complete" and set(self.pins().values()) == {number}

    def images(self):
        return {each["spec"]["clusterName"]: self._image(each) for each in self.api.list("MachineDeployment")}

    def bump(self, version, *names):
        for name in names:
            self.api.merge("Cluster", name, {"spec": {"topology": {"version": version}}})

    def running(self):
        """By Cluster, the versions of its control plane and its worker."""
        planes = {
            each["metadata"]["labels"][keys.CLUSTER_NAME]: each["spec"]["version"]
            for each in self.api.list("ExampleControlPlane")
        }
        workers = (each["spec"] for each in self.api.list("MachineDeployment"))
        return {
            each["clusterName"]: (planes[each["clusterName"]], each["template"]["spec"]["version"]) for each in workers
        }

    def halt(self):
        condition = find(self.policy(), "Halted")
        return condition["message"] if condition["status"] == "True" else ""

    def versions(self, *names):
        """The generation of every object that those Clusters have."""
        objects = (each for name in names for each in Topology(self.api, name).objects().values())
        return {
            (each["kind"], name_of(each)): each["metadata"]["generation"]
            for each in objects
            if each["kind"] != "Cluster"
        }

    def play_until(self, check, stuck=()):
        def played():
            self.play(stuck)
            return check()

        return eventually(played)

    def play(self, stuck=()):
        """Machines come up at once, unless their image is bad or their Cluster is `stuck`."""
        deployments = self.api.list("MachineDeployment")
        rolling = [each for each in deployments if each.get("status") and not _has_caught_up(each)]
        self.most_at_once = max(self.most_at_once, len(rolling))
        for each in *self.api.list("ExampleControlPlane"), *deployments:
            is_worker, replicas = each["kind"] == "MachineDeployment", each["spec"]["replicas"]
            if not _has_caught_up(each) and each["metadata"]["labels"][keys.CLUSTER_NAME] not in stuck:
                status = dict.fromkeys(("replicas", "upToDateReplicas", "availableReplicas"), replicas)
                if not is_worker:
                    status["version"] = each["spec"]["version"]
                elif self._image(each) == BAD:
                    status |= {"replicas": replicas + 1, "upToDateReplicas": 1}
                self._report(each, status | {"observedGeneration": each["metadata"]["generation"]})
        for each in self.api.list("Cluster"):
            condition = find(each, "Available") or {"status": "True"}
            if condition.get("observedGeneration") != each["metadata"]["generation"]:
                self._set_available(each, condition["status"], condition.get("lastTransitionTime", LONG_AGO))

    def set_available(self, name, status, since=LONG_AGO):
        eventually(lambda: self._set_available(self.api.get("Cluster", name), status, since))

    def _set_available(self, obj, status, since):
        condition = {"type": "Available", "status": status, "reason": "Played", "message": ""}
        condition |= {"observedGeneration": obj["metadata"]["generation"], "lastTransitionTime": since}
        others = [each for each in dig(obj, "status", "conditions") or () if each["type"] != "Available"]
        return self._report(obj, {"conditions": [condition, *others]})

    def _report(self, obj, status):
        patch = {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"]}, "status": status}
        try:
            return self.api.request("PATCH", f"{self.api.path_of(obj)}/status", patch, "application/merge-patch+json")
        except ApiError as error:
            if error.code != 409:
                raise
            return None

    def _image(self, deployment):
        name = deployment["spec"]["template"]["spec"]["infrastructureRef"]["name"]
        return self.api.get("ExampleMachineTemplate", name)["spec"]["template"]["spec"]["image"]


def _has_caught_up(holder):
    status = holder.get("status") or {}
    is_current = status.get("observedGeneration") == holder["metadata"]["generation"]
    return is_current and status["upToDateReplicas"] == status["replicas"]
