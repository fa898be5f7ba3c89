"""Labels and annotations change in place."""

from api import keys
from api.objects import annotations_of, dig, labels_of
from tests.support.waiting import eventually

WORKER = "MachineDeployment/general"
WORKER_CLASS = "/spec/workers/machineDeployments/0/metadata"
TEMPLATES = (f"{WORKER}/bootstrap", f"{WORKER}/infrastructure")


def uids(demo):
    return {role: obj["metadata"]["uid"] for role, obj in demo.objects().items()}


def test_adding_changing_and_removing_replaces_nothing_and_spares_others_keys(api, start):
    running, demo = start()
    before, selector = uids(demo), demo[WORKER]["spec"]["selector"]
    demo.merge(WORKER, {"metadata": {"labels": {"theirs": "kept"}, "annotations": {"theirs": "kept"}}})

    def holders():
        worker, plane = demo[WORKER], demo["ControlPlane"]
        return worker, worker["spec"]["template"], plane, plane["spec"]["machineTemplate"]

    for value in "1", "2", None:
        metadata = {"labels": {"tier": "standard"}, **({"annotations": {keys.AUTOSCALER_MIN: value}} if value else {})}
        paths = (WORKER_CLASS, "/spec/controlPlane/metadata")
        api.json_patch("ClusterClass", "example", *({"op": "add", "path": path, "value": metadata} for path in paths))
        eventually(
            lambda value=value: all(annotations_of(each).get(keys.AUTOSCALER_MIN) == value for each in holders())
        )

    running.settle()
    assert (uids(demo), demo[WORKER]["spec"]["selector"]) == (before, selector)
    assert labels_of(demo[WORKER])["theirs"] == annotations_of(demo[WORKER])["theirs"] == "kept"
    assert not [request for request in running.requests() if request.dry_run]


def test_gate_template_metadata_goes_on_and_off_in_place(start, controller):
    running, demo = start()
    before = uids(demo)
    for enabled, tier in ("false", None), ("true", "standard"), ("false", None):
        running.stop()
        running = controller(f"--feature-gates=TemplateMetadata={enabled}")
        eventually(lambda tier=tier: all(labels_of(demo[role]).get("tier") == tier for role in TEMPLATES))
        running.settle()
        assert uids(demo) == before


def test_gate_identity_annotation_goes_on_and_off_in_place(api, start, controller):
    running, demo = start(pools=["spot"])
    before = uids(demo)

    def identities():
        objects = demo.objects()
        del objects["Cluster"]
        machines = {role: dig(objects[role], "spec", "template") for role in (WORKER, "MachinePool/spot")}
        machines["ControlPlane"] = objects["ControlPlane"]["spec"]["machineTemplate"]
        return [(role, annotations_of(obj).get(keys.IDENTITY)) for role, obj in [*objects.items(), *machines.items()]]

    running.stop()
    running = controller("--feature-gates=IdentityAnnotation=true")
    eventually(lambda: all(value == f"{api.namespace}/demo/{role}" for role, value in identities()))

    demo.merge(WORKER, {"metadata": {"labels": {keys.CLUSTER_NAME: "other", keys.DEPLOYMENT_NAME: "wrong"}}})
    eventually(lambda: labels_of(demo[WORKER])[keys.CLUSTER_NAME] == "demo")

    running.stop()
    controller()
    eventually(lambda: not any(value for _, value in identities()))
    assert uids(demo) == before
    assert len(api.list("MachineDeployment")) == 1
