"""Replicas that share a fleet, noise, and long computations."""

from api import keys
from api.objects import name_of
from tests.controllers.faults.helpers import RESYNC, WORKER, class_with, is_about, passes, wait_for_passes
from tests.support import example
from tests.support.waiting import eventually

TIER = "/spec/workers/machineDeployments/0/metadata/labels/tier"


def holders(api):
    return {name_of(lease): lease["spec"]["holderIdentity"] for lease in api.list("Lease")}


def requests(proxy):
    return proxy.seen(when=lambda seen: seen.verb != "watch" and seen.resource != "events")


def class_is_looked_after(api, namespace):
    cls = api.get("ClusterClass", "example", namespace)
    owners = api.get("ExampleMachineTemplate", "worker", namespace)["metadata"]["ownerReferences"]
    return cls["status"]["observedGeneration"] == cls["metadata"]["generation"] and owners[0]["name"] == "example"


def change_the_class(api, namespace, demos):
    api.set("ClusterClass", "example", TIER, "gold", namespace)
    eventually(lambda: all(demo[WORKER]["metadata"]["labels"]["tier"] == "gold" for demo in demos))
    eventually(lambda: class_is_looked_after(api, namespace))


def test_replicas_share_a_fleet_by_namespace(api, controller, topology):
    homes, classes = [api.new_namespace(), api.new_namespace()], api.namespace
    api.create_all(example.class_objects(classes))
    api.create_all(example.cluster(namespace=home, class_namespace=classes) for home in homes)
    replicas = [controller("--leader-elect", f"--namespace={home}", ready=False) for home in homes]
    demos = [topology(namespace=home) for home in homes]
    for demo in demos:
        demo.reconciled()
    change_the_class(api, classes, demos)
    assert len(set(holders(api).values())) == 2
    for replica, home in zip(replicas, homes, strict=True):
        assert replica.metric("topologist_leader") == replica.metric("topologist_clusters") == 1
        assert {write.namespace for write in replica.writes()} - {classes} == {home}


def test_replicas_share_a_fleet_by_selector_and_hand_a_cluster_over(api, controller, topology):
    shards = "east", "west"
    api.create_all([*example.class_objects(), *(example.cluster(name, labels={"shard": name}) for name in shards)])
    replicas = [controller("--leader-elect", f"--cluster-selector=shard={name}", ready=False) for name in shards]
    demos = list(map(topology, shards))
    for demo in demos:
        demo.reconciled()
    change_the_class(api, api.namespace, demos)
    assert len(set(holders(api).values())) == 2
    for replica, other in zip(replicas, reversed(shards), strict=True):
        replica.settle()
        assert not [write for write in replica.writes() if is_about(write, other)]

    # The replica that loses a Cluster must not take it for deleted, and remove what has no owner yet.
    east, west = replicas
    names, written = demos[0].names(), east.writes()
    api.merge("Cluster", "east", {"metadata": {"labels": {"shard": "west"}}})
    eventually(lambda: (east.metric("topologist_clusters"), west.metric("topologist_clusters")) == (0, 2))
    for replica in replicas:
        replica.settle()
    assert demos[0].names() == names
    demos[0].edit(workers=None)
    eventually(lambda: not api.list("ExampleConfigTemplate", selector=f"{keys.CLUSTER_NAME}=east"))
    assert east.writes() == written


def test_status_noise_causes_no_request_and_no_pass(api, proxy, controller, topology):
    api.create_all([*example.class_objects(), example.cluster()])
    running, demo = controller(proxy=proxy), topology()
    demo.reconciled()
    demo.report_control_plane()
    machine_set = demo.add_machine_set("general")
    machine = demo.add_machine("general", machine_set=machine_set)
    noisy = [machine, machine_set, demo[WORKER], demo["ControlPlane"], demo["InfrastructureCluster"], demo.cluster]

    def make_noise(number):
        condition = {"type": "Available", "status": "True", "reason": "Available", "message": f"probe {number}"}
        condition["lastTransitionTime"] = f"2026-01-01T00:00:{number:02}Z"
        for obj in noisy:
            present = api.get(obj["kind"], name_of(obj)).get("status", {}).get("conditions", [])
            status = {"conditions": [*(each for each in present if each["type"] != "Available"), condition]}
            if obj["kind"] in ("MachineSet", "MachineDeployment", "ExampleControlPlane"):
                status |= {"replicas": number, "readyReplicas": number}
            api.status(obj["kind"], name_of(obj), status)

    eventually(lambda: api.get("MachineSet", name_of(machine_set))["metadata"]["finalizers"])
    running.settle()
    before = requests(proxy), passes(running), running.metric("topologist_reconciles_total")
    for number in range(20):
        make_noise(number)
    running.settle()
    assert (requests(proxy), passes(running), running.metric("topologist_reconciles_total")) == before


def test_a_resync_of_a_settled_fleet_makes_no_request(api, proxy, controller, topology):
    api.create_all([*example.class_objects(), example.cluster()])
    running = controller(RESYNC, proxy=proxy, all_namespaces=True)
    topology().reconciled()
    eventually(lambda: topology()[WORKER]["metadata"]["finalizers"] and class_is_looked_after(api, api.namespace))
    wait_for_passes(running)
    before = requests(proxy)
    wait_for_passes(running)
    assert requests(proxy) == before


def test_a_long_computation_starves_no_probe_no_watch_and_no_lease(api, proxy, controller):
    slow = "{{ range until 30 }}{{ range until 300 }}{{ $_ := add 1 1 }}{{ end }}{{ end }}done"
    api.create_all(class_with(bootstrap=slow))
    running = controller("--leader-elect", "--leader-elect-retry-period=50ms", proxy=proxy)
    eventually(lambda: class_is_looked_after(api, api.namespace))
    api.create(example.cluster(deployments=[f"w{number}" for number in range(200)]))
    renewals = set()

    # Everything is computed before anything is written, so until the first write the pass is only computing.
    def has_been_responsive():
        is_computing = running.metric("topologist_queue_active", queue="cluster") and running.probe("/healthz") == 200
        renewed = api.list("Lease")[0]["spec"]["renewTime"]
        if proxy.seen(is_write=True, when=lambda seen: is_about(seen, "demo")):
            return True
        renewals.update([renewed] if is_computing else [])
        return len(renewals) >= 4

    eventually(has_been_responsive)
    assert len(renewals) >= 4
    api.create(example.cluster("heard", annotations={keys.PAUSED: ""}))
    eventually(lambda: running.metric("topologist_clusters") == 2)
    assert not proxy.seen(is_write=True, when=lambda seen: is_about(seen, "demo"))
    running.kill()
