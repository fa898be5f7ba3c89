"""A Cluster that cannot go on names the cause and the way out, and still scales."""

import re
import shlex

import pytest

from api import keys
from reconciler.sources.settings import Settings
from tests.controllers.faults.helpers import WORKER, class_with, in_process, machine_spec
from tests.support import example
from tests.support.admission import kubectl, refusal
from tests.support.waiting import eventually
from tests.support.webhook import Deny

FAILED = "ReconcileFailed"
SECRET = "hunter2-image"
NEXT = "v1.34.0"


@pytest.fixture
def start(api, server, stack, topology):
    def started(objects=None, **cluster):
        api.create_all([*(objects or example.class_objects()), example.cluster(**cluster)])
        stack.enter_context(in_process(server.kubeconfig, Settings(namespaces=(api.namespace,))))
        demo = topology()
        demo.report_control_plane()
        demo.reconciled()
        return demo

    return started


def frozen(*path):
    """Returns a webhook that refuses any change below that path of the spec, and names no field."""

    def check(obj, request):
        new, old = obj["spec"], request["oldObject"]["spec"]
        for key in path:
            new, old = new[key], old[key]
        if new != old:
            raise Deny("spec: cannot be modified")

    return check


def workers(**replicas):
    return {"machineDeployments": [{"name": name, "class": "worker", "replicas": n} for name, n in replicas.items()]}


def scales(demo, role, replicas):
    return eventually(lambda: demo[role]["spec"]["replicas"] == replicas)


def test_a_bare_refusal_gets_the_field_and_its_source_and_only_scaling_goes_on(start, webhook):
    demo = start(variables={"region": "north"})
    names, hook = demo.names(), webhook(frozen(), "exampleclusters", validating=True, operations=["UPDATE"])
    variables = [{"name": "region", "value": "south"}, {"name": "image", "value": SECRET}]
    demo.edit(variables=variables, workers=workers(general=4, extra=1), controlPlane={"replicas": 5})
    message = demo.wait_for(FAILED, "spec: cannot be modified")["message"]
    assert "spec.region (from patch region (index 1) of class example, which reads variable region)" in message
    assert not {"south", SECRET} & set(re.split(r"[^\w-]", message))
    assert scales(demo, WORKER, 4)
    assert scales(demo, "ControlPlane", 5)
    assert demo.names() == names

    hook.remove()
    demo.edit(controlPlane={"replicas": 3})
    demo.reconciled()
    assert machine_spec(demo[f"{WORKER}/infrastructure"])["image"] == SECRET


def test_a_refused_version_lets_no_worker_ahead_of_the_control_plane(start, webhook):
    demo = start(class_with(bootstrap="{{ .builtin.machineDeployment.version }}"))
    names = demo.names()
    webhook(frozen("version"), "examplecontrolplanes", validating=True, operations=["UPDATE"])
    demo.edit(version=NEXT, workers=workers(general=4), controlPlane={"replicas": 5})
    demo.wait_for(FAILED, "spec.version (from the Cluster's topology)")
    assert scales(demo, WORKER, 4)
    assert scales(demo, "ControlPlane", 5)
    versions = {machine_spec(demo[WORKER])["version"], demo["ControlPlane"]["spec"]["version"]}
    assert (versions, demo.names()) == ({example.VERSION}, names)


def test_a_template_s_webhook_that_ignores_the_annotation_is_named(start, webhook):
    demo = start()
    names, hook = demo.names(), webhook(frozen(), "examplemachinetemplates", validating=True, operations=["UPDATE"])
    demo.edit(variables=[{"name": "image", "value": SECRET}], workers=workers(general=4))
    message = demo.wait_for(FAILED, f"ignores the annotation {keys.DRY_RUN}")["message"]
    assert "spec.template.spec.image (from patch image" in message
    assert SECRET not in message
    assert scales(demo, WORKER, 4)
    assert demo.names() == names

    def unapproved(obj):
        if machine_spec(obj)["image"] == SECRET:
            raise Deny("not approved")

    hook.remove()
    webhook(unapproved, "examplemachinetemplates", validating=True)
    demo.edit(workers=workers(general=5))
    assert keys.DRY_RUN not in demo.wait_for(FAILED, "not approved")["message"]
    assert scales(demo, WORKER, 5)


def test_nodes_that_spell_the_version_another_way_are_named(api, start):
    demo = start()
    machine = demo.add_machine("general")
    required = "machineID systemUUID bootID kernelVersion osImage containerRuntimeVersion kubeProxyVersion"
    info = dict.fromkeys([*required.split(), "operatingSystem", "architecture"], "")
    api.status("Machine", machine["metadata"]["name"], {"nodeInfo": {**info, "kubeletVersion": "v1.33.0+k0s"}})
    demo.wait_for("ClusterUpgrading", "report v1.33.0+k0s for v1.33.0")


def test_replicas_outside_the_autoscaler_s_range_are_shown_until_they_are_within(api, server, start, cli):
    def autoscaled(low):
        annotations = {keys.AUTOSCALER_MIN: str(low), keys.AUTOSCALER_MAX: "9"}
        return {"name": "general", "class": "worker", "metadata": {"annotations": annotations}}

    demo = start(deployments=[autoscaled(1)])
    demo.merge(WORKER, {"spec": {"replicas": 2}}, manager="autoscaler")
    demo.edit(workers={"machineDeployments": [autoscaled(3)]})
    cause = "has 2 replicas, outside the autoscaler's range of 3 to 9"
    message = demo.wait_for("ReconcileSucceeded", cause)["message"]
    assert cause in cli("status", "-n", api.namespace, kubeconfig=server.kubeconfig).stdout
    assert not kubectl(server, api, *shlex.split(message.split("`")[1])[1:]).returncode
    eventually(lambda: not demo.reconciled().get("message"))


def test_each_way_out_that_admission_names_works(api, server, hooks, controller, topology):
    *templates, old = example.class_objects()
    new = example.cluster_class()
    new["metadata"]["name"] = "next"
    for name in "legacy", "older":
        schema = {"openAPIV3Schema": {"type": "string", "default": SECRET}}
        old["spec"]["variables"].append({"name": name, "required": False, "schema": schema})
    api.create_all([*templates, old, new])
    controller(*hooks.flags)
    hooks.register()
    api.apply(example.cluster(variables={"region": "north"}))
    demo = topology()
    demo.report_control_plane()
    demo.reconciled()

    def take_the_way_out(version):
        annotated = {"metadata": {"annotations": {keys.SKIP_VERSION_CHECK: ""}}}
        api.merge("Cluster", "demo", {**annotated, "spec": {"topology": {"version": version}}})
        demo.wait_for(FAILED, f"to {version} by hand")
        demo.merge("ControlPlane", {"spec": {"version": version}})
        api.merge("Cluster", "demo", {"metadata": {"annotations": {keys.SKIP_VERSION_CHECK: None}}})
        demo.reconciled()

    # A version that does not exist.
    demo.edit(version="v1.33.99")
    demo.wait_for("ClusterUpgrading")
    for version in example.VERSION, NEXT:
        message = refusal(lambda version=version: demo.edit(version=version))
        assert f"{keys.SKIP_VERSION_CHECK}, set spec.topology.version to {example.VERSION}" in message
    take_the_way_out(example.VERSION)

    # A version that the control plane spells another way.
    demo.edit(version="v1.33.1")
    demo.wait_for("ClusterUpgrading")
    demo.report_control_plane("v1.33.1-k0s.0")
    demo.wait_for("ClusterUpgrading", "reports v1.33.1-k0s.0, which counts as earlier than v1.33.1")
    take_the_way_out("v1.33.1-k0s.0")

    # Stored defaults that the next class does not define. A line of the user's own file is not called stored.
    rebased = example.cluster(version="v1.33.1-k0s.0", variables={"region": "north"}, classRef={"name": "next"})
    message = refusal(lambda: api.apply(rebased))
    assert "not a line of your file" in message
    assert SECRET not in message
    command = re.search(r"kubectl (patch .*?\]')", message)[1]
    assert not kubectl(server, api, *shlex.split(command)).returncode
    demo.reconciled()
    api.apply(rebased)
    api.set("ClusterClass", "next", "/spec/variables/1/schema/openAPIV3Schema/enum", ["south"])
    message = refusal(lambda: demo.edit(controlPlane={"replicas": 1}))
    assert "variable region" in message
    assert "not a line" not in message
