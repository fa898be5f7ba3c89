from tests.support import example
from tests.support.switch import CORE, GATE_OFF, GATE_ON, core_deployment
from tests.support.waiting import eventually

CRD = "CustomResourceDefinition", "clusterclasses.cluster.x-k8s.io"
OLD = "cluster.x-k8s.io/v1old"


def test_stored_classes_are_migrated_so_that_a_version_can_be_dropped(private_server, api, controller, cli):
    (current,) = [version for version in api.get(*CRD)["spec"]["versions"] if version["storage"]]
    old = {**current, "name": "v1old"}

    def serve(*versions):
        api.merge(*CRD, {"spec": {"versions": versions}})

    def stored_at():
        """An empty patch changes this only if it stores the object at another version."""
        return api.get("ClusterClass", "old")["metadata"]["resourceVersion"]

    serve({**current, "storage": False}, old)
    path = f"/apis/{OLD}/namespaces/{api.namespace}/clusterclasses"
    eventually(lambda: api.request("GET", path))
    cls = {**example.cluster_class(), "apiVersion": OLD, "metadata": {"name": "old"}}
    api.request("POST", path, cls)
    api.create(core_deployment(GATE_OFF))
    assert "may still be stored as v1beta2" in cli("doctor", kubeconfig=private_server.kubeconfig).stdout
    # Its filter keeps the controller from writing to the class for any other reason.
    running = controller("--watch-filter=none", all_namespaces=True)
    eventually(lambda: api.get(*CRD)["status"]["storedVersions"] == ["v1old"])

    before = stored_at()
    serve(current, {**old, "storage": False})
    eventually(lambda: api.get(*CRD)["status"]["storedVersions"] == ["v1beta2"])
    assert stored_at() != before

    serve(current, {**old, "storage": False, "served": False})
    eventually(lambda: OLD not in str(api.get("ClusterClass", "old")["metadata"]["managedFields"]))
    serve(current)
    assert api.apply({**cls, "apiVersion": "cluster.x-k8s.io/v1beta2"})["spec"] == cls["spec"]
    assert "Cannot migrate" not in running.logs


def test_the_migration_waits_for_upstreams_controller_to_stop(api, controller, proxy):
    api.create(core_deployment(GATE_ON))
    running = controller(f"--core-namespace={api.namespace}", all_namespaces=True, proxy=proxy)
    running.settle()
    assert not proxy.seen(name=CRD[1])
    api.merge("Deployment", CORE, {"spec": {"replicas": 0}})
    eventually(lambda: proxy.seen(name=CRD[1]))
