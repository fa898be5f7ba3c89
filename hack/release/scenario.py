"""Takes Clusters to the states that are recorded.

Cluster     Class      State
plain       example    Two MachineDeployments, a MachinePool and health checks
rotated     example    Has rotated its machine templates
braked      example    The brake holds a new image
upgrading   example    Its control plane has been given a new version, and its workers wait
legacy      legacy     Its control plane has contract v1beta1
canary      paced      Has finished the rollout of revision 2
prod1       paced      Is Rolling, while prod2 and prod3 wait on revision 1
reverted    undone     Is back on revision 1; the class is still revision 2, which was undone
"""

from collections.abc import Callable

from api import keys, rollout
from api.objects import Object, annotations_of, dig, name_of
from hack.release.shared import names, reason, report_ready
from reconciler.sandbox import example
from reconciler.sandbox.client import Api
from reconciler.sandbox.process import wait_for
from reconciler.sandbox.provider import CONTROL_PLANE
from reconciler.sandbox.roles import objects_by_role

CLASSES = {
    **dict.fromkeys(("plain", "rotated", "braked", "upgrading"), "example"),
    **dict.fromkeys(("canary", "prod1", "prod2", "prod3"), "paced"),
    "legacy": "legacy",
    "reverted": "undone",
}
NEW_IMAGE = {"variables": [{"name": "image", "value": "noble"}]}


class Scenario:
    def __init__(self, api: Api, cli: Callable[..., object]) -> None:
        self._api, self._cli = api, cli
        self._stuck: set[str] = set()

    def build(self) -> None:
        for obj in *_classes(), *map(_cluster, CLASSES):
            self._api.create(obj)
        for name in CLASSES:
            self._await_cluster(name, "ReconcileSucceeded")
        for name in "paced", "undone":
            self._api.create(_policy(name))
            self._await_policy(name, "Complete")
        self._wait("the pins", lambda: len(self._annotated(rollout.PIN)) == 5)

        self._stuck = {"upgrading", "prod1", "reverted"}
        self._edit("rotated", NEW_IMAGE, "ReconcileSucceeded")
        self._api.merge("Cluster", "braked", {"metadata": {"annotations": {keys.BRAKE: "incident"}}})
        self._edit("braked", NEW_IMAGE, "ChangesHeld")
        self._edit("upgrading", {"version": "v1.34.0"}, "ClusterUpgrading")
        for name in "paced", "undone":
            self._api.json_patch("ClusterClass", name, {"op": "add", "path": "/spec/patches/-", "value": _patch()})
        self._wait("two Clusters to roll", lambda: self._annotated(rollout.PROGRESS) == {"prod1", "reverted"})

        self._cli("rollout", "undo", "undone")
        self._stuck.remove("reverted")
        self._wait("the undo", lambda: self._annotated(rollout.PROGRESS) == {"prod1"})
        self._await_policy("undone", "Complete")

    def release_brake(self) -> dict[str, str]:
        """Lets the held rotation happen, and returns the names of that Cluster's objects by role."""
        self._api.merge("Cluster", "braked", {"metadata": {"annotations": {keys.BRAKE: None}}})
        self._await_cluster("braked", "ReconcileSucceeded")
        return names(objects_by_role(self._api, self._api.get("Cluster", "braked")))

    def report(self) -> None:
        report_ready(self._api, self._stuck)

    def _edit(self, name: str, topology: Object, expected: str) -> None:
        self._api.merge("Cluster", name, {"spec": {"topology": topology}})
        self._await_cluster(name, expected)

    def _annotated(self, key: str) -> set[str]:
        return {name_of(each) for each in self._api.list("Cluster") if key in annotations_of(each)}

    def _await_cluster(self, name: str, wanted: str) -> None:
        self._wait(f"{name}: {wanted}", lambda: reason(self._api.get("Cluster", name), "TopologyReconciled") == wanted)

    def _await_policy(self, name: str, wanted: str) -> None:
        self._wait(f"{name}: {wanted}", lambda: reason(self._api.get("RolloutPolicy", name), "Progressing") == wanted)

    def _wait(self, what: str, check: Callable[[], bool]) -> None:
        def reported() -> bool:
            self.report()
            return check()

        wait_for(what, reported)


def _classes() -> list[Object]:
    *templates, cls = example.class_objects()
    typed = {"apiVersion": f"{CONTROL_PLANE}/v1beta1", "kind": "LegacyControlPlaneTemplate"}
    plane = next(each for each in templates if each["kind"] == "ExampleControlPlaneTemplate")
    legacy: Object = example.class_objects()[-1] | {"metadata": {"name": "legacy"}}
    legacy["spec"]["controlPlane"]["templateRef"].update(typed)
    copies = (cls | {"metadata": {"name": name}} for name in ("example", "paced", "undone"))
    return [*templates, plane | typed, legacy, *copies]


def _cluster(name: str) -> Object:
    cluster = example.cluster() | {"metadata": {"name": name, "labels": {"stage": name.rstrip("123")}}}
    topology = dig(cluster, "spec", "topology")
    topology["classRef"]["name"] = CLASSES[name]
    if name == "plain":
        topology["workers"]["machineDeployments"].append({"name": "gpu", "class": "worker", "replicas": 0})
    else:
        del topology["workers"]["machinePools"]
    return cluster


def _policy(name: str) -> Object:
    waves = [{"name": "canary", "selector": {"matchLabels": {"stage": "canary"}}}]
    # The deadline is a century, so that the recorded Cluster is still Rolling whenever the test runs.
    spec = {"classes": [name], "waves": waves, "soak": "0s", "progressDeadline": "876000h"}
    return {"apiVersion": rollout.API_VERSION, "kind": "RolloutPolicy", "metadata": {"name": name}, "spec": spec}


def _patch() -> Object:
    selector = {
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2",
        "kind": "ExampleMachineTemplate",
        "matchResources": {"machineDeploymentClass": {"names": ["*"]}},
    }
    operation = {"op": "add", "path": "/spec/template/spec/image", "value": "released"}
    # The description is not ASCII, so that the revision's name also pins how text is encoded for its hash.
    definitions = [{"selector": selector, "jsonPatches": [operation]}]
    return {"name": "release", "description": "Image für alle", "definitions": definitions}
