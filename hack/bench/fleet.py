"""Many Clusters of the example class, and the edits that the scenarios make to them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from api import keys
from api.objects import Object, dig, labels_of, name_of, put
from reconciler.sandbox import example
from reconciler.sandbox.client import Api, ApiError
from reconciler.sandbox.roles import reconciled_condition
from reconciler.sandbox.standin import report_control_planes

CLUSTERS_PER_NAMESPACE = 20
CLASS_NAMESPACE = "default"
_EXAMPLE = example.cluster()
_WORKER_CLASS = "/spec/workers/machineDeployments/0"


@dataclass(frozen=True)
class Fleet:
    api: Api
    clusters: int
    workers: int

    def create_class(self) -> None:
        """Creates the class, and the Clusters' namespaces."""
        for obj in example.class_objects():
            self.api.create(obj)
        for index in range(0, self.clusters, CLUSTERS_PER_NAMESPACE):
            self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _namespace(index)}})

    def create_clusters(self) -> None:
        self.create_all(members(self.clusters, self.workers))

    def admits(self, obj: Object | None = None) -> Object | None:
        """Dry-runs a creation, by default of an ordinary Cluster. Returns the answer, or None for a refusal."""
        obj = obj or cluster("ordinary", CLASS_NAMESPACE, self.workers)
        try:
            answer: Object = self.api.request("POST", f"{self.api.path(obj['kind'])}?dryRun=All", obj)
        except ApiError:
            return None
        return answer

    def has_webhooks(self) -> bool:
        """Returns whether admission fills in the class's defaults."""
        return bool(dig(self.admits(), "spec", "topology", "variables"))

    def create_all(self, objects: list[Object]) -> None:
        with ThreadPoolExecutor(8) as pool:
            for _ in pool.map(self.api.create, objects):
                pass

    def deployments(self) -> list[Object]:
        return self.api.list("MachineDeployment", namespace="")

    def is_created(self) -> bool:
        if len(self.deployments()) < self.clusters * self.workers:
            # A first pass that was cut short leaves its workers waiting for the control plane.
            report_control_planes(self.api)
            return False
        conditions = map(reconciled_condition, self.api.list("Cluster", namespace=""))
        return all(dig(condition, "status") == "True" for condition in conditions)

    def set_tier(self, tier: str) -> None:
        edit = {"op": "replace", "path": f"{_WORKER_CLASS}/metadata/labels/tier", "value": tier}
        self.api.json_patch("ClusterClass", "example", edit)

    def has_tier(self, tier: str) -> bool:
        return all(labels_of(deployment).get("tier") == tier for deployment in self.deployments())

    def switch_machine_template(self) -> None:
        """Gives the class's workers larger machines, which rotates one template of every MachineDeployment."""
        template = next(obj for obj in example.class_objects() if obj["kind"] == "ExampleMachineTemplate")
        larger = put(template, ("spec", "template", "spec", "size"), "huge")
        created = self.api.create({**larger, "metadata": {"name": "huge"}})
        path = f"{_WORKER_CLASS}/infrastructure/templateRef/name"
        self.api.json_patch("ClusterClass", "example", {"op": "replace", "path": path, "value": name_of(created)})

    def machine_templates(self) -> set[str]:
        return {d["spec"]["template"]["spec"]["infrastructureRef"]["name"] for d in self.deployments()}

    def first_deployment(self, index: int) -> Object:
        selector = f"{keys.CLUSTER_NAME}={_name(index)},{keys.DEPLOYMENT_NAME}=w0"
        return self.api.list("MachineDeployment", _namespace(index), selector)[0]

    def scale(self, deployment: Object) -> None:
        """Asks, through its Cluster, for one more replica of a first MachineDeployment."""
        path = "/spec/topology/workers/machineDeployments/0/replicas"
        edit = {"op": "replace", "path": path, "value": deployment["spec"]["replicas"] + 1}
        namespace = deployment["metadata"]["namespace"]
        self.api.json_patch("Cluster", deployment["spec"]["clusterName"], edit, namespace=namespace)

    def edit_by_hand(self, index: int) -> None:
        meta, patch = self.first_deployment(index)["metadata"], {"metadata": {"labels": {"debug": "true"}}}
        self.api.merge("MachineDeployment", meta["name"], patch, meta["namespace"], manager="kubectl-label")

    def has_scaled(self, deployment: Object) -> bool:
        live = self.api.request("GET", self.api.path_of(deployment))
        return bool(live["spec"]["replicas"] > deployment["spec"]["replicas"])


def members(clusters: int, workers: int) -> list[Object]:
    return [cluster(_name(index), _namespace(index), workers) for index in range(clusters)]


def cluster(name: str, namespace: str, workers: int) -> Object:
    deployments = [{"name": f"w{number}", "class": "worker", "replicas": 3} for number in range(workers)]
    model = put(_EXAMPLE, ("spec", "topology", "workers"), {"machineDeployments": deployments})
    model = put(model, ("spec", "topology", "classRef", "namespace"), CLASS_NAMESPACE)
    return {**model, "metadata": {"name": name, "namespace": namespace}}


def _name(index: int) -> str:
    return f"c{index}"


def _namespace(index: int) -> str:
    return f"team-{index // CLUSTERS_PER_NAMESPACE}"
