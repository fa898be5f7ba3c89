"""The Cluster webhooks, through the API server."""

import copy
import json
from functools import partial
from inspect import signature

from api import keys, rollout
from reconciler.core.validation.cluster_updates import SKIP_VERSION_CHECK
from reconciler.kube.client import Client
from tests.support import example
from tests.support.admission import kubectl, refusal
from tests.support.waiting import eventually

NEXT = "v1.34.0"


def variables(cluster):
    return {each["name"]: each["value"] for each in cluster["spec"]["topology"]["variables"]}


def define(api, name, schema, required=False):
    variable = {"name": name, "required": required, "schema": {"openAPIV3Schema": schema}}
    api.set("ClusterClass", "example", "/spec/variables/-", variable)


def test_a_cluster_is_defaulted_and_checked(api, admitted, topology, server):
    created = api.create(example.cluster(version="1.33.0"))
    assert created["spec"]["topology"]["version"] == "v1.33.0"
    assert variables(created) == {"image": "ubuntu-22.04"}
    topology().reconciled()

    message = refusal(lambda: api.create(example.cluster("b", variables={"image": ["hunter2"], "nope": 1})))
    assert "spec.topology.variables[image].value: " in message
    assert "spec.topology.variables[nope].name: variable nope is not defined" in message
    assert "hunter2" not in message + admitted.logs
    message = refusal(lambda: api.create(example.cluster("b", deployments=[{"name": "a", "class": "gpu"}])))
    assert "spec.topology.workers.machineDeployments[a].class: " in message
    assert "denied the request" not in refusal(lambda: api.create(example.cluster("b", deployments=[{}])))
    assert "cannot be removed" in refusal(lambda: api.merge("Cluster", "demo", {"spec": {"topology": None}}))

    early = example.cluster("early", classRef={"name": "later"})
    result = kubectl(server, api, "create", "-f", "-", stdin=json.dumps(early))
    assert result.returncode == 0
    assert f"Warning: ClusterClass {api.namespace}/later does not exist yet" in result.stderr
    assert admitted.metric("topologist_admission_reviews_total", webhook="mutate-cluster", result="refused") == 1


def test_transition_rules_bind_users_but_let_new_defaults_and_finalizers_through(api, admitted, topology):
    frozen = [{"rule": "self == oldSelf", "messageExpression": "'must stay at %d'.format([oldSelf.gb])"}]
    define(
        api, "disk", {"type": "object", "properties": {"gb": {"type": "integer"}}, "x-kubernetes-validations": frozen}
    )
    api.create(example.cluster(variables={"disk": {"gb": 10}}))
    demo = topology()
    demo.reconciled()
    assert "variables[disk].value: must stay at 10" in refusal(lambda: demo.set_variables(disk={"gb": 20}))
    grown = {"spec": {"topology": {"variables": [{"name": "disk", "value": {"gb": 20}}]}}}
    # What the controller is told ends up in its log and in conditions.
    for ours in signature(Client).parameters["field_manager"].default, keys.FIELD_MANAGER:
        told = refusal(partial(api.merge, "Cluster", "demo", grown, manager=ours))
        assert "failed rule: self == oldSelf" in told
        assert "must stay" not in told

    pointer = "/spec/variables/2/schema/openAPIV3Schema/properties/type"
    api.set("ClusterClass", "example", pointer, {"type": "string", "default": "ssd"})
    eventually(lambda: variables(demo.cluster)["disk"] == {"gb": 10, "type": "ssd"})

    define(api, "owner", {"type": "string"}, required=True)
    assert "variable owner is required" in refusal(lambda: demo.edit(controlPlane={"replicas": 5}))
    for finalizers in ["example.com/hold"], None:
        api.merge("Cluster", "demo", {"metadata": {"finalizers": finalizers}, "spec": {"paused": True}})


def test_a_cluster_whose_class_is_missing_can_lose_its_finalizer_but_not_be_edited(api, admitted, topology):
    orphan = example.cluster(classRef={"name": "gone"})
    orphan["metadata"]["finalizers"] = ["example.com/hold"]
    api.create(orphan)
    assert "gone does not exist" in refusal(lambda: topology().set_variables(image="noble"))
    assert "no longer exists" in refusal(lambda: topology().edit(classRef={"name": "example"}))
    api.purge("Cluster", "demo")
    assert not api.find("Cluster", "demo")


def test_a_new_version_waits_for_the_last_to_reach_every_machine_and_pool(api, admitted, topology):
    api.create(example.cluster(pools=["spot"]))
    demo = topology()
    demo.reconciled()
    assert "the control plane is provisioning" in refusal(lambda: demo.edit(version=NEXT))
    demo.report_control_plane()
    assert "cannot be decreased" in refusal(lambda: demo.edit(version="v1.32.0"))
    assert "cannot skip a minor version" in refusal(lambda: demo.edit(version="v1.35.0"))
    # Cluster API's end-to-end specs look for these words, in a refusal with code 422.
    api.merge("Cluster", "demo", {"metadata": {"annotations": {keys.PENDING_HOOKS: "AfterClusterUpgrade"}}})
    assert '"AfterClusterUpgrade" hook is still blocking' in refusal(lambda: demo.edit(version=NEXT), 422)
    api.merge("Cluster", "demo", {"metadata": {"annotations": {keys.PENDING_HOOKS: None}}})

    demo.add_machine("general", version="v1.32.0")
    assert "not reached v1.33.0: MachineDeployment demo-general" in refusal(lambda: demo.edit(version=NEXT))
    demo.roll_machines("general")

    pool = demo.names()["MachinePool/spot"]
    api.status("MachinePool", pool, {"nodeRefs": [{"name": "node"}]})
    assert "demo-kubeconfig" in refusal(lambda: demo.edit(version=NEXT))
    api.status("MachinePool", pool, {"versions": [{"version": "v1.32.0", "replicas": 1}]})
    assert f"MachinePool {pool}" in refusal(lambda: demo.edit(version=NEXT))
    api.status("MachinePool", pool, {"versions": [{"version": example.VERSION, "replicas": 1}]})
    demo.edit(version=NEXT)
    eventually(lambda: demo["ControlPlane"]["spec"]["version"] == NEXT)

    assert "the control plane is upgrading" in refusal(lambda: demo.edit(version="v1.34.1"))
    api.merge("Cluster", "demo", {"metadata": {"annotations": {SKIP_VERSION_CHECK: ""}}})
    assert demo.edit(version="v1.34.1")["spec"]["topology"]["version"] == "v1.34.1"


def test_a_rebase_needs_a_compatible_class(api, admitted, topology):
    fit = example.cluster_class()
    fit["metadata"]["name"] = "fit"
    unfit = copy.deepcopy(fit)
    unfit["metadata"]["name"], unfit["spec"]["patches"] = "unfit", None
    unfit["spec"]["infrastructure"]["templateRef"].update(kind="ExampleMachineTemplate", name="worker")
    api.create_all([fit, unfit, example.cluster()])
    demo = topology()
    message = refusal(lambda: demo.edit(classRef={"name": "unfit"}))
    assert "spec.infrastructure.templateRef.kind cannot be changed from ExampleClusterTemplate" in message
    assert demo.edit(classRef={"name": "fit"})["spec"]["topology"]["classRef"]["name"] == "fit"


def test_a_shard_answers_for_clusters_that_it_does_not_cache(server, api, controller, hooks, topology):
    other = api.new_namespace()
    controller(f"--namespace={other}")
    shard = controller(*hooks.flags, "--cluster-selector=shard=a")
    hooks.register(other)
    api.create_all(example.class_objects(other))
    eventually(lambda: api.get("ClusterClass", "example", other)["status"]["variables"])
    assert variables(api.create(example.cluster(namespace=other))) == {"image": "ubuntu-22.04"}
    demo = topology("demo", other)
    demo.reconciled()
    assert "provisioning" in refusal(lambda: demo.edit(version=NEXT))
    demo.report_control_plane()
    patch = [{"op": "add", "path": "/spec/workers/machineDeployments/0/failureDomain", "value": "b"}]
    arguments = ("patch", "clusterclass", "example", "-n", other, "--dry-run=server", "--type=json")
    assert "would roll 1 of 1 Clusters" in kubectl(server, api, *arguments, "-p", json.dumps(patch)).stderr
    demo.edit(version=NEXT)
    assert f"used by Cluster {other}/demo" in refusal(lambda: api.delete("ClusterClass", "example", other), 403)
    eventually(lambda: keys.UPGRADE_STEP in demo.cluster["metadata"]["annotations"])

    policy = {
        "apiVersion": rollout.API_VERSION,
        "kind": "RolloutPolicy",
        "spec": {"classes": ["example"], "paused": True},
    }
    api.create({**policy, "metadata": {"name": "fleet", "namespace": other}})
    eventually(lambda: demo.cluster["metadata"]["annotations"][rollout.PIN])
    api.set("ClusterClass", "example", "/spec/variables/1/schema/openAPIV3Schema/enum", ["east"], other)
    assert variables(demo.set_variables(region="south"))["region"] == "south", "its revision still allows that"
    assert "variable region" in refusal(lambda: demo.set_variables(region="east"))
    assert not shard.writes()
