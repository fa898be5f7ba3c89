"""Creation, rotation, drift, removal and pausing, on the real API server."""

import json

import pytest

from api import keys
from api.objects import name_of
from tests.support import example
from tests.support.core import add, add_patch
from tests.support.waiting import eventually

WORKER = "MachineDeployment/general"
MACHINES = f"{WORKER}/infrastructure"


def image_of(template):
    return template["spec"]["template"]["spec"]["image"]


@pytest.mark.parametrize("contract", ["v1beta2", "v1beta1"])
def test_it_creates_what_render_prints_with_one_write_each(api, start, cli, tmp_path, contract):
    objects = example.class_objects(contract=contract)
    running, demo = start(objects=objects, pools=["spot"])
    live = demo.objects()
    files = example.write(tmp_path / "in.yaml", [*objects, *example.provider_crds(), live["Cluster"]])
    rendered = cli("render", "-n", api.namespace, "-f", files)
    assert rendered.returncode == 0, rendered.stderr
    assert len(live) == 12
    for obj in live.values():
        assert f"kind: {obj['kind']}\nmetadata:\n" in rendered.stdout
        assert f"name: {name_of(obj)}\n" in rendered.stdout
    of_cluster = [
        request for request in running.requests() if request.name.startswith("demo") and request.verb != "create"
    ]
    assert len(of_cluster) == len(live) + 2  # And the status, and the MachineDeployment's finalizer.
    assert running.metric("topologist_writes_total", action="create") == len(live) - 1
    assert running.metric("topologist_clusters", status="True") == 1
    assert [event["reason"] for event in eventually(lambda: api.list("Event"))] == ["TopologyCreate"]
    lines = [json.loads(line) for line in running.logs.splitlines()]
    assert {line["cluster"] for line in lines if line["event"].startswith("Created")} == {f"{api.namespace}/demo"}
    assert running.stop() == 0


def test_a_restart_writes_only_for_the_edit_that_it_missed(start, controller):
    running, demo = start(pools=["spot"])
    running.kill()
    demo.edit(controlPlane={"replicas": 5})
    successor = controller()
    demo.reconciled()
    successor.settle()
    assert {request.resource for request in successor.writes()} == {"examplecontrolplanes", "clusters"}
    assert "permissions" in demo["MachineDeployment/general/bootstrap"]["spec"]["template"]["spec"]["files"][0]
    assert not [request for request in successor.requests() if request.dry_run], "a CRD's default needs no dry run"


def test_a_new_image_rotates_and_old_templates_go_when_nothing_uses_them(api, start):
    running, demo = start()
    before, machine_set = demo.names(), demo.add_machine_set("general")
    eventually(lambda: api.get("MachineSet", name_of(machine_set))["metadata"].get("finalizers"))
    demo.set_variables(image="noble")
    demo.reconciled()
    after = demo.names()
    assert {role for role in before if before[role] != after[role]} == {MACHINES, "ControlPlane/infrastructure"}
    assert image_of(demo[MACHINES]) == "noble"
    assert not api.find("ExampleMachineTemplate", before["ControlPlane/infrastructure"])
    assert image_of(api.get("ExampleMachineTemplate", before[MACHINES])) == "ubuntu-22.04"
    assert running.metric("topologist_rotations_total") == 2
    eventually(lambda: any("spec.template.spec.image" in event["message"] for event in api.list("Event")))

    api.delete("MachineSet", name_of(machine_set))
    eventually(lambda: not api.find("MachineSet", name_of(machine_set)))
    assert not api.find("ExampleMachineTemplate", before[MACHINES])
    assert demo.names() == after


def test_a_template_that_mentions_another_follows_one_pass_later(start):
    mention = add("/spec/template/spec/commands", template="- {{ .builtin.machineDeployment.infrastructureRef.name }}")
    _, demo = start(objects=add_patch(example.class_objects(), "ExampleConfigTemplate", mention))
    demo.set_variables(image="noble")
    eventually(lambda: image_of(demo[MACHINES]) == "noble")
    eventually(lambda: demo[f"{WORKER}/bootstrap"]["spec"]["template"]["spec"]["commands"] == [demo.names()[MACHINES]])


def test_an_edit_to_a_template_waits_for_its_class(api, start):
    running, demo = start("--template-quiet-period=1h")
    api.set("ExampleMachineTemplate", "worker", "/spec/template/spec/size", "huge")
    demo.edit(controlPlane={"replicas": 5})
    demo.reconciled()
    running.settle()
    assert running.metric("topologist_rotations_total") == 0
    api.set("ClusterClass", "example", "/spec/variables/0/schema/openAPIV3Schema/description", "Synced.")
    eventually(lambda: demo[MACHINES]["spec"]["template"]["spec"]["size"] == "huge")


def test_an_edit_to_a_template_alone_goes_out_when_all_is_quiet(api, start):
    _, demo = start("--template-quiet-period=100ms")
    api.set("ExampleMachineTemplate", "worker", "/spec/template/spec/size", "huge")
    eventually(lambda: demo[MACHINES]["spec"]["template"]["spec"]["size"] == "huge")


def test_drift_is_undone_and_an_autoscalers_replicas_are_not(start):
    _, demo = start(deployments=[{"name": "general"}])
    demo.merge(WORKER, {"metadata": {"labels": {"tier": "edited"}}, "spec": {"replicas": 7}})
    demo.merge("InfrastructureCluster", {"metadata": {"labels": {keys.CLUSTER_NAME: None}}})
    demo.merge(MACHINES, {"spec": {"template": {"spec": {"image": "edited"}}}})
    eventually(lambda: demo[WORKER]["metadata"]["labels"]["tier"] == "standard")
    eventually(lambda: demo["InfrastructureCluster"]["metadata"]["labels"][keys.CLUSTER_NAME] == "demo")
    eventually(lambda: image_of(demo[MACHINES]) == "ubuntu-22.04")
    assert demo[WORKER]["spec"]["replicas"] == 7


def test_a_worker_comes_and_goes_with_all_its_objects(api, start):
    _, demo = start(deployments=["general", "batch"], pools=["spot"])
    leaving = [obj for role, obj in demo.objects().items() if role.startswith("MachineDeployment/batch")]
    demo.edit(
        workers={
            "machineDeployments": [{"name": n, "class": "worker"} for n in ("general", "edge")],
            "machinePools": None,
        }
    )
    demo.reconciled()
    eventually(lambda: not any(api.find(obj["kind"], name_of(obj)) for obj in leaving))
    assert len(leaving) == 4
    assert "MachineDeployment/edge/healthCheck" in demo
    assert not api.list("MachinePool")


def test_a_paused_or_deleted_cluster_gets_only_its_condition(api, start):
    running, demo = start()
    before = len(running.writes())
    api.merge("Cluster", "demo", {"spec": {"paused": True, "topology": {"controlPlane": {"replicas": 5}}}})
    demo.wait_for("Paused")
    api.merge("Cluster", "demo", {"metadata": {"finalizers": ["example.com/hold"]}})
    api.delete("Cluster", "demo")
    api.merge("Cluster", "demo", {"spec": {"paused": False}})
    demo.wait_for("Deleting")
    assert {request.subresource for request in running.writes()[before:]} == {"status"}


def test_a_class_in_another_namespace_is_looked_after(api, controller, topology):
    shared = api.new_namespace()
    api.create_all([*example.class_objects(shared), example.cluster(class_namespace=shared)])
    controller()
    topology().reconciled()
    cls = eventually(
        lambda: (found := api.get("ClusterClass", "example", shared))["status"]["observedGeneration"] and found
    )
    assert [variable["name"] for variable in cls["status"]["variables"]] == ["image", "region"]
    assert {each["type"]: each["status"] for each in cls["status"]["conditions"]} == {
        "RefVersionsUpToDate": "True",
        "VariablesReady": "True",
        "Paused": "False",
    }
    (owner,) = api.get("ExampleMachineTemplate", "worker", shared)["metadata"]["ownerReferences"]
    assert owner["uid"] == cls["metadata"]["uid"]


def test_a_watch_filter_leaves_the_rest_alone(api, controller, topology):
    labelled = example.cluster("ours", labels={keys.WATCH_FILTER: "blue"})
    api.create_all([*example.class_objects(), example.cluster(), labelled])
    running = controller("--watch-filter=blue")
    topology("ours").reconciled()
    running.settle()
    assert all(request.name.startswith("ours") for request in running.writes())
