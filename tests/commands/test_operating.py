"""`status`, `drift` and the controller's account of hand edits, against a real API server."""

import json
import re
import shlex
import subprocess

import pytest
import yaml

from api import keys
from api.errors import UserError
from api.objects import dig, name_of
from reconciler.sandbox.controller import TOPOLOGIST, environment
from reconciler.sandbox.tools import kubernetes_bin
from tests.support import example
from tests.support.fleet import Fleet
from tests.support.previews import CLASS, MACHINES, READ_ONLY, WORKER, build, changed, inputs, resource_versions
from tests.support.waiting import eventually

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"
REVERTED = "topologist_hand_edits_reverted_total"
NO_CAPACITY = "* WorkersAvailable:\n  * MachineDeployment general: 0 available replicas, InsufficientInstanceCapacity"


def names(result):
    return [each["name"] for each in result.json["items"]]


def found(result):
    return {(each["role"], each["field"]): (each["drift"], each["manager"]) for each in result.json["items"]}


def set_unavailable(api, name):
    condition = {"type": "Available", "status": "False", "reason": "NotAvailable", "message": NO_CAPACITY}
    conditions = [condition | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]
    api.status("Cluster", name, {"conditions": conditions + api.get("Cluster", name)["status"]["conditions"]})


def test_the_questions_are_answered_after_a_restart(api, start, command, live, topology, user):
    first = start()
    new = example.cluster("new", version="v1.34.0", labels={"env": "prod"}, variables={"image": "noble"})
    build(api, first, inputs(example.cluster("old", pools=["spot"]), example.cluster("moving"), new))
    old, moving = topology("old"), topology("moving")
    old.adopt()
    assert live("drift")[:2] == (0, f"No drift in the 27 objects of 3 Clusters in namespace {api.namespace}.\n")
    moving.edit(version="v1.34.0")
    moving.wait_for("ClusterUpgrading")
    first.stop()

    commands = {"spec": {"settings": {"preKubeadmCommands": ["echo hunter2"]}}}
    old.merge("ControlPlane", commands, manager="kubectl-edit")
    old.merge(WORKER, {"spec": {"replicas": 7}}, manager="kubectl-scale")
    set_unavailable(api, "new")
    assert found(live("drift", "-o", "json"))[WORKER, "spec.replicas"] == ("changed", "kubectl-scale")
    second = start()
    eventually(lambda: old[WORKER]["spec"]["replicas"] == 2)
    second.settle()

    # Which Clusters are still on 1.33?
    reader, before = user(READ_ONLY), resource_versions(api)
    assert names(live("status", "--version", "1.33", "-o", "json", user=reader)) == ["moving", "old"]
    header, *rows, _, summary = live("status", "--all", user=reader).out.splitlines()
    assert header.split() == ["NAME", "CLASS", "REVISION", "VERSION", "UP-TO-DATE", "AVAILABLE", "WAVE", "STATE"]
    assert [row.split() for row in rows] == [
        ["new", "example", "-", "v1.34.0", "unknown", "False", "-", "unavailable"],
        ["moving", "example", "-", "v1.33.0->v1.34.0", "unknown", "Unknown", "-", "upgrading"],
        ["old", "example", "-", "v1.33.0", "unknown", "Unknown", "-", "reconciled"],
    ]
    assert summary.endswith(": 1 unavailable, 1 upgrading, 1 reconciled.")
    assert live("status", "-l", "env=prod", "-o", "name").out == "cluster.cluster.x-k8s.io/new\n"
    chosen = live("status", "--variable", "image=noble", "--class", "example", "-o", "yaml").out
    assert ([each["name"] for each in yaml.safe_load(chosen)["items"]], "noble" in chosen) == (["new"], False)
    offered = command("__complete", "drift", "--kubeconfig", reader.kubeconfig, "").out
    assert re.findall(r"^\w+", offered, re.MULTILINE) == ["moving", "new", "old"]
    with pytest.raises(UserError, match="there is no Cluster absent"):
        live("status", "old", "absent")

    plain = live("status")
    assert plain.code == 0
    assert re.search(r"new +unavailable +\w+ +Available=False: WorkersAvailable: .*InstanceCapacity", plain.out)
    assert f"whether these are Available: {api.namespace}/old" in plain.err
    assert re.search("reported as unavailable: .*InsufficientInstanceCapacity", live("explain", "new").out)

    # Did someone edit this by hand?
    drift = live("drift", user=reader)
    assert (drift.code, "hunter2" in drift.out) == (1, False)
    assert re.search(rf"spec.settings.preKubeadmCommands: added by kubectl-edit at {TIME}", drift.out)
    assert "Drift in 1 field, in 1 of 3 Clusters" in drift.out
    assert live("drift", "new", "moving").code == live("drift", "--ignore-manager", "kubectl-edit").code == 0
    tree = live("explain", "old").out
    assert re.search(rf"drift: spec.settings.preKubeadmCommands, set by kubectl-edit at {TIME}", tree)
    assert not re.search("─ ControlPlane .*up to date", tree)
    field = live("explain", "old", "ControlPlane", "preKubeadmCommands").out
    assert re.search(rf"the topology does not set it\n  set by kubectl-edit at {TIME}", field)
    assert not reader.writes()
    assert without_events(resource_versions(api)) == without_events(before)

    def reverts():
        return [each["message"] for each in api.list("Event") if each["reason"] == "HandEditReverted"]

    (message,) = eventually(reverts)
    assert message.startswith(f"Put back spec.replicas of MachineDeployment {old.names()[WORKER]}, which kubectl-scale")
    assert second.metric(REVERTED, kind="MachineDeployment") == 1

    old.merge(WORKER, {"metadata": {"labels": {"tier": None}}})
    eventually(lambda: re.search("Put back metadata.labels.tier .* someone had removed", "".join(reverts())))
    old.merge(MACHINES, {"spec": {"template": {"spec": {"image": "by-hand"}}}}, manager="kubectl-patch")
    eventually(lambda: re.search(r"Put back spec.template.spec.image .* kubectl-patch had changed", "".join(reverts())))
    second.settle()
    old.edit(controlPlane={"replicas": 5})  # This is no hand edit, though that object has one.
    eventually(lambda: old["ControlPlane"]["spec"]["replicas"] == 5)
    second.settle()
    assert (second.metric(REVERTED), "by-hand" in "".join(reverts())) == (3, False)


def without_events(versions):
    return {key: version for key, version in versions.items() if key[0] != "Event"}


def test_each_printed_command_removes_its_drift(api, built, live, topology, user, tmp_path):
    built(inputs(example.cluster(deployments=["general", {"name": "scaled"}]), example.cluster("other")))
    demo, scaled = topology(), "MachineDeployment/scaled"
    demo.merge(scaled, {"spec": {"replicas": 9}}, manager="cluster-autoscaler")
    demo.merge("InfrastructureCluster", {"spec": {"controlPlaneEndpoint": {"port": 6443}}}, manager="manager")
    assert live("drift").code == 0
    healthy = demo.objects()

    def apply(role, manager, spec, **metadata):
        obj = demo[role]
        head = {key: obj[key] for key in ("apiVersion", "kind")}
        api.apply({**head, "metadata": {"name": name_of(obj), **metadata}, "spec": spec}, manager=manager)

    extra = [{"name": "a", "value": "1"}, {"name": "b", "value": "2"}]
    apply("ControlPlane", "argocd-controller", {"apiServerArgs": extra})
    apply(WORKER, "terraform", {"replicas": 2}, labels={"tier": "standard"})
    apply(MACHINES, "helm", {"template": {"spec": {"size": "large", "tags": {"it's": "$(x)"}}}})
    demo.merge(scaled, {"metadata": {"annotations": {"example.com/note": "x"}}}, manager="kubectl-annotate")
    demo.merge(scaled, {"spec": {"template": {"spec": {"failureDomain": "b"}}}}, manager="kubectl-edit")
    demo.merge("ControlPlane/healthCheck", {"metadata": {"finalizers": ["example.com/a"]}}, manager="kubectl-edit")
    applied = {"metadata": {"annotations": {keys.LAST_APPLIED: "{}"}}}
    demo.merge("InfrastructureCluster", applied, manager="kubectl-client-side-apply")
    result = live("drift", "-o", "json")
    assert found(result) == {
        ("InfrastructureCluster", f"metadata.annotations[{keys.LAST_APPLIED}]"): ("added", "kubectl-client-side-apply"),
        ("ControlPlane", "spec.apiServerArgs[1]"): ("added", "argocd-controller"),
        ("ControlPlane", "spec.apiServerArgs[2]"): ("added", "argocd-controller"),
        ("ControlPlane/healthCheck", "metadata.finalizers[0]"): ("added", "kubectl-edit"),
        (WORKER, "metadata.labels.tier"): ("co-owned", "terraform"),
        (WORKER, "spec.replicas"): ("co-owned", "terraform"),
        (MACHINES, "spec.template.spec.size"): ("co-owned", "helm"),
        (MACHINES, "spec.template.spec.tags[it's]"): ("added", "helm"),
        (scaled, "metadata.annotations[example.com/note]"): ("added", "kubectl-annotate"),
        (scaled, "spec.template.spec.failureDomain"): ("added", "kubectl-edit"),
    }
    advice = {each["field"]: each["remedy"] for each in result.json["items"]}
    assert "which replaces machines" in advice["spec.template.spec.failureDomain"]
    assert "which may replace machines" in advice["spec.apiServerArgs[1]"]
    assert "which replaces no machine" in advice["metadata.annotations[example.com/note]"]

    # What may not be read is named, and without the class nothing is called safe to remove.
    groups = ["apiextensions.k8s.io", "bootstrap.cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"]
    core = {"apiGroups": ["cluster.x-k8s.io"], "resources": ["clusters", "machinedeployments", "machinehealthchecks"]}
    tenant = user([READ_ONLY[0] | {"apiGroups": groups}, READ_ONLY[0] | core])
    partial = live("drift", "other", user=tenant)
    assert (partial.code, "No drift" in partial.out) == (2, False)
    assert re.search("no ExampleControlPlane was checked: .*cannot list", partial.err)
    unsure = live("drift", "demo", "-o", "json", user=tenant)
    assert (unsure.code, found(unsure)[scaled, "spec.template.spec.failureDomain"]) == (1, ("set", "kubectl-edit"))
    for flags in ["--version", "1.32"], ["--behind"]:
        undecided = live("status", *flags, user=tenant)
        assert (undecided.code, "For 2 more it is unknown" in undecided.out) == (2, True)
        assert re.search("cannot read ClusterClass: .*cannot read ExampleControlPlane: ", undecided.err, re.DOTALL)

    def requests_for(*arguments):
        reader = user(READ_ONLY)
        live(*arguments, user=reader)
        lists = [each for each in reader.requests() if each.resource != "customresourcedefinitions"]
        assert all("limit=0" in each.uri and not each.name for each in lists if each.resource)
        return len(lists)

    topology("other").merge(WORKER, {"metadata": {"labels": {"a": "b"}}})
    assert requests_for("drift", "demo") == requests_for("drift")
    assert requests_for("status", "demo") == requests_for("status", "--all")

    kubectl = kubernetes_bin() / "kubectl"
    for command in dict.fromkeys(each["command"] for each in result.json["items"]):
        subprocess.run([kubectl, f"--cache-dir={tmp_path}", *shlex.split(command)[1:]], check=True)
    assert live("drift", "demo").code == 0
    for role, obj in demo.objects().items():
        assert obj["spec"] == healthy[role]["spec"]
        assert dig(obj, "metadata", "labels") == dig(healthy[role], "metadata", "labels")


def test_behind_finds_old_revisions_and_changed_defaults_and_watch_follows(api, start, cli, live, viewer, stack):
    properties = {"size": {"type": "integer", "default": 10}, "kind": {"type": "string"}}
    disk = {
        "name": "disk",
        "required": False,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
    }
    api.create_all(changed(inputs(), {CLASS: {"/spec/variables/-": disk}}).values())
    api.delete("Cluster", "demo")
    start()
    fleet = Fleet(api, cli, None)
    chosen = {"image": "ubuntu-22.04", "disk": {"size": 10}}
    api.apply(example.cluster("canary", labels={"stage": "canary"}, variables=chosen))
    api.create(example.cluster("prod1", variables={"disk": {"kind": "ssd"}}))
    fleet.names = ["canary", "prod1"]
    fleet.govern()
    assert live("status", "--behind").out == f"0 of 2 Clusters in namespace {api.namespace} match.\n"

    argv = [*TOPOLOGIST, "status", "--watch", "--behind", "-o", "json"]
    watch = stack.enter_context(subprocess.Popen(argv, env=environment(viewer.kubeconfig), stdout=subprocess.PIPE))
    stack.callback(watch.kill)
    api.json_patch(
        "ClusterClass",
        "example",
        {"op": "replace", "path": "/spec/variables/0/schema/openAPIV3Schema/default", "value": "noble"},
        {"op": "replace", "path": "/spec/variables/2/schema/openAPIV3Schema/properties/size/default", "value": 20},
        {"op": "add", "path": "/spec/workers/machineDeployments/0/failureDomain", "value": "b"},
    )
    fleet.play_until(lambda: fleet.pins()["canary"] == 2, stuck=["canary"])
    expected = ["revision 1, not 2", "an old default of disk.size", "an old default of image"]
    (item,) = eventually(lambda: live("status", "--behind", "-o", "json").json["items"])
    assert (item["name"], item["revision"]["number"], item["wave"], item["behind"]) == ("prod1", 1, "rest", expected)
    assert item["machines"] == {"upToDate": 5, "total": 5}
    assert re.search(r"canary +example +2 +v1.33.0 +5/5 +True +canary +in rollout", live("status", "-o", "wide").out)

    updates = map(json.loads, watch.stdout)
    assert any(each["behind"] == expected for each in updates)
    fleet.play_until(lambda: fleet.has(2))
    assert any(each["name"] == "prod1" and each["behind"] == expected[1:] for each in updates)
