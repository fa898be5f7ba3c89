"""Rebasing, a provider's new version, restores and taking over: none may replace a machine needlessly."""

import copy

import pytest

from api import keys
from api.objects import labels_of, name_of, without
from reconciler.core.identity import applied_entry
from tests.support import example
from tests.support.waiting import eventually

WORKER = "MachineDeployment/general"


def renamed_class(name, **worker):
    cls = example.cluster_class()
    cls["metadata"]["name"] = name
    cls["spec"]["workers"]["machineDeployments"][0].update(worker)
    return cls


def test_a_rebase_changes_only_what_differs_and_is_refused_across_kinds(api, start):
    _, demo = start()
    before = demo.names()
    legacy = example.class_objects(contract="v1beta1")
    legacy[-1]["metadata"]["name"] = "legacy"
    bare = renamed_class("bare")
    del bare["spec"]["controlPlane"]["machineInfrastructure"]
    api.create_all([renamed_class("next", metadata={"labels": {"tier": "next"}}), legacy[1], legacy[-1], bare])

    for name, cause in (
        ("legacy", "cannot become the LegacyControlPlane"),
        ("bare", "machineInfrastructure: is required"),
    ):
        demo.edit(classRef={"name": name})
        demo.wait_for("ReconcileFailed", cause)
    demo.edit(classRef={"name": "next"})
    demo.reconciled()
    assert (demo.names(), labels_of(demo[WORKER])["tier"]) == (before, "next")


def test_a_provider_moves_to_a_new_version_and_contract(private_server, api, start, webhook):
    running, demo = start(objects=example.class_objects(contract="v1beta1"))
    before = demo.names()
    crds = {crd["spec"]["names"]["kind"]: crd for crd in example.provider_crds()}
    for kind in "ExampleMachineTemplate", "LegacyControlPlane", "LegacyControlPlaneTemplate":
        crd, (version,) = crds[kind], crds[kind]["spec"]["versions"]
        if kind == "LegacyControlPlane":  # With no conversion webhook, one schema must hold both layouts.
            old, new = (
                each["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"][
                    "machineTemplate"
                ]
                for each in (crd, crds["ExampleControlPlane"])
            )
            old["properties"].update(new["properties"])
        spec = {"versions": [version, {**version, "name": "v1", "storage": False}]}
        api.merge(
            "CustomResourceDefinition", name_of(crd), {"metadata": {"labels": {keys.API_VERSION: "v1"}}, "spec": spec}
        )

    def outdated():
        conditions = api.get("ClusterClass", "example")["status"]["conditions"]
        return next(each for each in conditions if each["type"] == "RefVersionsUpToDate")["status"] == "False"

    eventually(outdated)
    spec = api.get("ClusterClass", "example")["spec"]
    plane, worker = spec["controlPlane"], spec["workers"]["machineDeployments"][0]
    selector = spec["patches"][0]["definitions"][0]["selector"]
    for typed in (
        plane["templateRef"],
        plane["machineInfrastructure"]["templateRef"],
        worker["infrastructure"]["templateRef"],
        selector,
    ):
        typed["apiVersion"] = f"{typed['apiVersion'].split('/')[0]}/v1"

    def lose_in_conversion(obj, request):
        if not applied_entry(request["oldObject"])["apiVersion"].endswith("/v1"):
            obj["spec"]["machineTemplate"]["spec"].pop("deletion")

    webhook(lose_in_conversion, "legacycontrolplanes", operations=["UPDATE"])
    plane["deletion"] = {"nodeDrainTimeoutSeconds": 7}
    api.merge("ClusterClass", "example", {"spec": spec})

    moved = ("ControlPlane", "ControlPlane/infrastructure", f"{WORKER}/infrastructure")
    eventually(lambda: all(applied_entry(demo[role])["apiVersion"].endswith("/v1") for role in moved))
    running.settle()
    assert demo["ControlPlane"]["spec"]["machineTemplate"].keys() == {"metadata", "spec"}
    assert demo["ControlPlane"]["spec"]["machineTemplate"]["spec"]["deletion"] == plane["deletion"]
    assert (demo.names(), outdated()) == (before, False)
    demo.reconciled()


@pytest.mark.parametrize("managed_fields", ["carried", "lost", "another manager's"])
def test_a_restore_elsewhere_replaces_nothing(api, start, controller, topology, managed_fields):
    running, demo = start(pools=["spot"])
    running.stop()
    target, originals = api.new_namespace(), demo.objects()
    api.create_all(example.class_objects(target))
    controller(f"--namespace={target}")
    for obj in copy.deepcopy(originals).values():
        meta = obj["metadata"]
        obj["metadata"] = {
            **without(meta, ("uid", "resourceVersion", "managedFields", "ownerReferences")),
            "namespace": target,
        }
        if obj["kind"] == "Cluster":
            obj["spec"]["paused"] = True
        api.create(without(obj, ("status",)), manager="restore")
        if fields := {"carried": meta["managedFields"], "lost": [{}]}.get(managed_fields):
            api.set(obj["kind"], name_of(obj), "/metadata/managedFields", fields, target)
    restored = topology("demo", target)
    restored.wait_for("Paused")
    api.merge("Cluster", "demo", {"spec": {"paused": False}}, target)
    restored.reconciled()
    assert restored.names() == demo.names()
    objects = restored.objects()
    assert all(objects[role]["spec"] == originals[role]["spec"] for role in objects.keys() - {"Cluster"})
    (owner,) = objects[f"{WORKER}/bootstrap"]["metadata"]["ownerReferences"]
    assert owner["uid"] == objects["Cluster"]["metadata"]["uid"]

    restored.set_variables(image="noble")
    eventually(lambda: restored[f"{WORKER}/infrastructure"]["spec"]["template"]["spec"]["image"] == "noble")


def test_objects_with_upstreams_interim_owner_are_left_as_they_are(api, start, controller):
    running, demo = start()
    running.stop()
    shim = {"apiVersion": "v1", "kind": "Secret", "name": "demo-shim", "uid": "shim-uid"}
    obj = demo["InfrastructureCluster"]
    metadata = {key: obj["metadata"][key] for key in ("name", "labels", "annotations")}
    api.apply({**obj, "metadata": {**metadata, "ownerReferences": [shim]}}, manager=keys.FIELD_MANAGER)
    successor = controller()
    eventually(lambda: successor.metric("topologist_reconciles_total", controller="cluster"))
    successor.settle()
    assert not successor.writes()
