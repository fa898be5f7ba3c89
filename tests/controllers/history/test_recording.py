"""The history as the controller writes it and `topologist history` reads it, on the real API server."""

import json
import math
import time

from api import keys
from api.history import CHANGE_CAUSE, UNFINISHED
from api.objects import dig, labels_of, name_of, put
from tests.controllers.faults.helpers import WORKER, is_about, lose_answer, refuse_after, wait_for_image
from tests.support import example
from tests.support.waiting import eventually

HISTORIES = "clusterhistories"
ROLL = [
    {"role": "ControlPlane", "action": "Replace", "replaced": 3},
    {"role": WORKER, "action": "Replace", "replaced": 2},
]


def entries(api, name):
    return dig(api.find("ClusterHistory", name), "spec", "entries") or []


def causes(entry):
    """Each as its type, name and managers, with a question mark if it is inferred."""
    return {
        f"{each['type']} {each['name']}{'?' if each.get('inferred') else ''}": [
            manager["name"] for manager in each.get("managers", ())
        ]
        for each in entry.get("causes", ())
    }


def edit(api, name, manager, *, annotations=None, **topology):
    patch = {"metadata": {"annotations": annotations or {}}, "spec": {"topology": topology}}
    return api.merge("Cluster", name, patch, manager=manager)


def image(value):
    return [{"name": "image", "value": value}]


def concerns(seen, cluster):
    """A creation has its name in its body."""
    return is_about(seen, cluster) or (seen.verb == "create" and name_of(seen.json()) == cluster)


def next_second():
    """Times in managedFields are whole seconds."""
    second = int(time.time())
    eventually(lambda: int(time.time()) > second)


def test_why_did_prod_7_roll_and_who_did_it(api, controller, fleet, topology, user):
    names = "prod-7", "offline", "upgraded", "removed", "tampered"
    for obj in *example.class_objects(), *map(example.cluster, names):
        api.apply(obj, "flux")
    fleet.names += names
    running = controller()
    fleet.play_until(lambda: all(dig(topology(name).cluster, "spec", "controlPlaneRef") for name in names))
    fleet.play()
    running.settle()
    next_second()

    # Alice's edit is held. Before it goes out, Bob edits the Cluster, and Carol the class.
    note = {keys.BRAKE: "", CHANGE_CAUSE: "CVE-1: move to s3cret-image"}
    edit(api, "prod-7", "alice", annotations=note, variables=image("s3cret-image"))
    eventually(lambda: topology("prod-7").condition()["status"] == "False")
    assert not api.find("ClusterHistory", "prod-7")
    edit(api, "prod-7", "bob", annotations={"owner": "bob"}, controlPlane={"metadata": {"labels": {"a": "b"}}})
    spec = example.cluster_class()["spec"]
    spec["patches"][1]["description"] = "Unrelated"
    api.merge("ClusterClass", "example", {"spec": {"patches": spec["patches"]}}, manager="carol")
    running.settle()
    edit(api, "prod-7", "bob", annotations={keys.BRAKE: None})

    edit(api, "upgraded", "dave", version="v1.34.0")
    api.apply(example.cluster("removed", deployments=()), "flux")
    api.status("MachineDeployment", topology("tampered").names()[WORKER], {"replicas": 5, "upToDateReplicas": 5})
    topology("tampered").merge(WORKER, {"spec": {"replicas": 5}}, manager="kubectl-scale")
    eventually(lambda: all(entries(api, name) for name in names if name != "offline"))
    fleet.play_until(lambda: entries(api, "upgraded")[0]["parts"][1], stuck=["prod-7"])
    assert "finishedAt" not in entries(api, "prod-7")[0]

    # It finishes under another process, which also finds an edit that was made while none ran.
    running.kill()
    edit(api, "offline", "erin", variables=image("noble"))
    running = controller()
    fleet.play_until(lambda: entries(api, "offline") and not api.list("ClusterHistory", selector=UNFINISHED))
    running.kill()

    reader = user([{"apiGroups": ["topologist.dev", keys.GROUP], "resources": ["*"], "verbs": ["get", "list"]}])
    answer = fleet.cli("history", f"{api.namespace}/prod-7", "--since", "48h", kubeconfig=reader.kubeconfig).stdout
    [entry], cluster = entries(api, "prod-7"), topology("prod-7").cluster
    [edited_at] = (each["time"] for each in cluster["metadata"]["managedFields"] if each["manager"] == "alice")
    assert answer.splitlines() == [
        f"{entry['startedAt']}  {api.namespace}/prod-7  5 machines replaced; finished {entry['finishedAt']}",
        "  ControlPlane: rolled, 3 machines replaced",
        f"  {WORKER}: rolled, 2 machines replaced",
        f"  cause: variable image (Cluster {api.namespace}/prod-7, generation {cluster['metadata']['generation']})",
        f"    by: alice at {edited_at}",
        "    change-cause: CVE-1: move to ***",
        f"  class revision: {entry['revision']} (was {entry['previousRevision']})",
        "",
        f"1 change recorded for Cluster {api.namespace}/prod-7 in that time.",
    ]

    before = len(reader.requests())
    listed = json.loads(fleet.cli("history", "-o", "json", kubeconfig=reader.kubeconfig).stdout)["changes"]
    assert [(each.verb, each.resource) for each in reader.requests()[before:]] == [("list", HISTORIES)]
    listed = [each for each in listed if each["namespace"] == api.namespace]
    assert sorted(each["cluster"] for each in listed) == sorted(names)
    assert {each["cluster"]: causes(each) for each in listed} == {
        "prod-7": {"Variable image": ["alice"]},
        "offline": {"Variable image?": ["erin"], "Patch image?": ["carol"]},
        "upgraded": {"Topology spec.topology.version": ["dave"]},
        "removed": {"Topology spec.topology.workers.machineDeployments.general?": ["flux"]},
        "tampered": {f"Edit MachineDeployment {topology('tampered').names()[WORKER]}": ["kubectl-scale"]},
    }
    versions = {"action": "Upgrade", "fromVersion": "v1.33.0", "toVersion": "v1.34.0"}
    assert {each["cluster"]: each["parts"] for each in listed} == {
        "prod-7": ROLL,
        "offline": ROLL,
        "upgraded": [part | versions for part in ROLL],
        "removed": [{"role": WORKER, "action": "Delete", "deleted": 2}],
        "tampered": [{"role": WORKER, "action": "ScaleDown", "deleted": 3}],
    }

    # clusterctl moves an object with its owner if the CRD has this label, and drops the status.
    stored = api.get("ClusterHistory", "prod-7")
    assert "clusterctl.cluster.x-k8s.io" in labels_of(
        api.get("CustomResourceDefinition", f"{HISTORIES}.topologist.dev")
    )
    assert [each["uid"] for each in stored["metadata"]["ownerReferences"]] == [cluster["metadata"]["uid"]]
    assert "status" not in stored
    assert "s3cret" not in json.dumps(stored)


def test_a_kill_at_any_write_neither_loses_nor_doubles_a_record(api, controller, proxy):
    writes = 7  # The five of a rotation, with one to the record before them and one after.
    places = {f"killed{n}": n for n in range(1, writes)} | {"lost1": 1, "lost3": 3, "lost7": 7, "reverted": 1}
    names = ["undisturbed", *places]
    api.create_all([*example.class_objects(), *map(example.cluster, names)])
    running = controller(proxy=proxy)
    eventually(lambda: all(dig(each, "status", "conditions") for each in api.list("Cluster")))
    running.settle()

    proxy.requests.clear()
    faults = [
        (lose_answer if name.startswith("lost") else refuse_after)(proxy, name, n, about=concerns)
        for name, n in places.items()
    ]
    for name in names:
        edit(api, name, "alice", variables=image("noble"))
    eventually(lambda: all(fault.hits for fault in faults) and entries(api, "undisturbed"))
    assert len(proxy.seen(is_write=True, subresource="", when=lambda seen: concerns(seen, "undisturbed"))) == writes
    running.kill()
    for fault in faults:
        fault.clear()
    edit(api, "reverted", "alice", variables=image("ubuntu-22.04"))

    def records():
        return {name_of(each): each["spec"] for each in api.list("ClusterHistory")}

    running = controller(proxy=proxy)
    eventually(lambda: not any("pending" in spec for spec in records().values()))
    running.settle()
    found = records()
    assert found.pop("reverted") == {"entries": []}
    assert len(found) == len(places)
    for name, spec in found.items():
        [entry] = spec["entries"]
        assert entry["parts"] == ROLL, name
        # If no machine was reached before the kill, the next process infers the cause anew.
        assert {key.rstrip("?"): by for key, by in causes(entry).items()} == {"Variable image": ["alice"]}, name


def test_recording_costs_other_changes_nothing_and_never_holds_a_roll(api, controller, fleet, proxy, topology):
    running, demo = controller(proxy=proxy), topology()
    eventually(lambda: proxy.seen(verb="watch", resource=HISTORIES))
    proxy.requests.clear()
    fleet.create("demo")
    fleet.build()
    fleet.play_until(lambda: demo.condition()["status"] == "True")
    worker = {"name": "general", "class": "worker", "replicas": 3, "metadata": {"labels": {"a": "b"}}}
    demo.edit(workers={"machineDeployments": [worker, {**worker, "name": "more"}]})
    eventually(lambda: "MachineDeployment/more" in demo and demo.reconciled())
    fleet.play()
    running.settle()
    assert not proxy.seen(resource=HISTORIES)
    assert not proxy.seen(verb="get", when=lambda seen: seen.resource.startswith(("clusterclass", "example")))

    # A refused change is none, however often it is tried.
    refusal = proxy.fail(422, times=math.inf, is_write=True, resource="examplecontrolplanes")
    demo.set_variables(image="noble")
    eventually(lambda: refusal.hits > 1 and api.get("ClusterHistory", "demo")["spec"] == {"entries": []})

    denial = proxy.fail(403, times=math.inf, resource=HISTORIES)
    eventually(lambda: denial.hits)
    refusal.clear()
    wait_for_image(demo, "noble")
    assert not entries(api, "demo")
    denial.clear()
    [entry] = fleet.play_until(lambda: entries(api, "demo"))
    assert sum(part["replaced"] for part in entry["parts"]) == 9
    assert causes(entry) == {"Variable image": ["user"]}

    # A new version of a template is credited to whoever pointed the class at it.
    [template] = (
        each for each in example.templates() if (each["kind"], name_of(each)) == ("ExampleConfigTemplate", "worker")
    )
    api.create(
        put(
            put(template, ("metadata", "name"), "v2"),
            ("spec", "template", "spec"),
            {"kubeletArgs": [{"name": "a", "value": "b"}]},
        )
    )
    cls = example.cluster_class()
    cls["metadata"]["annotations"] = {CHANGE_CAUSE: "Pull request 12"}
    cls["spec"]["workers"]["machineDeployments"][0]["bootstrap"]["templateRef"]["name"] = "v2"
    api.apply(cls, "argocd")
    entry = eventually(lambda: entries(api, "demo")[1])
    assert causes(entry) == {"Template ExampleConfigTemplate v2": ["argocd"]}
    assert entry["causes"][0]["changeCause"] == "Pull request 12"
