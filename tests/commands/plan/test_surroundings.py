"""What `plan` learns from the server besides the class: who is in charge, who owns a field, and which rules hold."""

import json
import random

import pytest

from api import keys, rollout
from api.objects import dig, name_of
from reconciler.commands.plan.applying import apply_stored
from tests.support import example
from tests.support.edits import REMOVED, edited
from tests.support.previews import (
    CLASS,
    DEMO,
    GENERAL,
    MACHINES,
    PLANE_TEMPLATE,
    SIZE,
    WORKER,
    WORKER_TEMPLATE,
    changed,
    inputs,
)
from tests.support.switch import core_deployment
from tests.support.waiting import eventually
from tests.support.webhook import Deny

RESIZED = edited(inputs()[WORKER_TEMPLATE], {SIZE: "huge"})
BRAKED = {DEMO: {"/metadata/annotations": {keys.BRAKE: ""}}}
NEW_DEFAULT = edited(inputs()[CLASS], {"/spec/variables/0/schema/openAPIV3Schema/default": "noble"})
ARGUMENT = edited(inputs()[PLANE_TEMPLATE], {"/spec/template/spec/apiServerArgs/0/value": "true"})


def notes(result):
    return "\n".join(result.json["notes"])


def test_beside_upstream_the_brake_and_pins_hold_nothing(api, built, plan):
    built(changed(inputs(), BRAKED))
    assert plan([RESIZED]).machines == {}
    api.merge("Cluster", "demo", {"metadata": {"annotations": {rollout.PIN: "example-0123456789"}}})
    api.create(core_deployment("--feature-gates=ClusterTopology=true"))
    result = plan([RESIZED])
    assert (result.machines, result.json["rollouts"]) == ({"replaced": 2}, [])
    assert "ignores brakes, pins and RolloutPolicies" in notes(result)


def test_in_place_updates_is_read_from_the_core_manager(api, built, plan):
    built()
    api.create(core_deployment("--feature-gates=InPlaceUpdates=true"))
    assert plan([RESIZED]).machines == {"mayBeReplaced": 2}


def test_client_side_apply_takes_a_new_default(api, built, plan):
    cluster = example.cluster(variables={"region": "north"})
    built(inputs(cluster))
    kept = plan([NEW_DEFAULT, cluster])
    assert (kept.code, "variable image, but the old one stays in 1 of" in notes(kept)) == (0, True)

    record = {"annotations": {keys.LAST_APPLIED: json.dumps(cluster)}, "managedFields": [{}]}
    api.merge("Cluster", "demo", {"metadata": record}, manager="kubectl-client-side-apply")
    assert not plan([inputs()[CLASS], cluster]).cluster()["changes"]
    taken = plan([NEW_DEFAULT, cluster])
    assert (taken.machines, "client-side apply" in notes(taken)) == ({"replaced": 5}, True)


def test_a_field_with_another_owner_stays(api, built, plan, topology):
    built(inputs(example.cluster(), example.cluster("alone")))
    plane = topology()["ControlPlane"]
    shared = {"apiVersion": plane["apiVersion"], "kind": plane["kind"], "metadata": {"name": name_of(plane)}}
    api.apply(shared | {"spec": {"apiServerArgs": plane["spec"]["apiServerArgs"]}}, manager="hardening")
    result = plan([edited(ARGUMENT, {"/spec/template/spec": {}})])
    (effect,) = (each for each in result.cluster()["changes"] if each["role"] == "ControlPlane")
    assert (effect["action"], effect["fields"], "also owned by hardening" in effect["cause"]) == ("in place", [], True)
    assert result.actions("alone") == {("ControlPlane", "may replace machines")}


def test_a_clusters_other_managers_are_named(api, built, plan):
    built()
    replicas = f"{GENERAL}/replicas"
    api.json_patch("Cluster", "demo", {"op": "replace", "path": replicas, "value": 5})
    conflict = notes(plan([example.cluster()]))
    assert "machineDeployments.general.replicas is owned by " in conflict
    assert "refused unless it forces conflicts" in conflict
    assert not plan([edited(example.cluster(), {replicas: REMOVED})]).cluster()["changes"]


@pytest.mark.parametrize("seed", range(4))
def test_a_server_side_apply_is_followed_as_the_server_does_it(api, seed):
    rng = random.Random(seed)

    def some(options):
        return rng.sample(options, rng.randint(0, len(options)))

    def version():
        networks = [{"name": name, **dict.fromkeys(some(["cidr"]), "same")} for name in sorted(some(["a", "b", "c"]))]
        fields = {"size": "same", "networks": networks, "tags": dict.fromkeys(some(["x", "y"]), "same")}
        spec = {"image": "own", **{key: fields[key] for key in some(list(fields)) if fields[key]}}
        return edited(inputs()[WORKER_TEMPLATE], {"/spec/template/spec": spec})

    def normal(obj):
        spec = obj["spec"]["template"]["spec"]
        return {
            key: each
            for key, each in (
                spec | {"networks": sorted(spec.get("networks", ()), key=lambda each: each["name"])}
            ).items()
            if each
        }

    api.apply(version(), manager="main")
    api.merge(
        "ExampleMachineTemplate",
        "worker",
        {"spec": {"template": {"spec": {"disks": [{"sizeGiB": 1}]}}}},
        manager="edit",
    )
    for _ in range(12):
        api.apply(version(), manager="other")
        # The largest applier is taken to be the files' own.
        given = edited(version(), {"/spec/template/spec/settings": {f"key-{number}": 1 for number in range(20)}})
        stored = api.apply(given, manager="main")
        given = edited(version(), {"/spec/template/spec/settings": dig(given, "spec", "template", "spec", "settings")})
        assert normal(apply_stored(stored, given)) == normal(api.apply(given, manager="main"))


def test_a_cluster_must_go_before_the_class_that_it_holds_back(built, plan):
    built(inputs(example.cluster(pools=["spot"])))
    without_pools = edited(
        inputs()[CLASS], {"/spec/workers/machinePools": REMOVED, "/spec/patches/0/definitions/1": REMOVED}
    )
    assert "the Clusters must be applied first" in notes(plan([without_pools, example.cluster()]))


def test_nothing_is_a_stray_while_the_control_plane_is_unread(built, plan, user):
    built()
    groups = [keys.GROUP, f"infrastructure.{keys.GROUP}", f"bootstrap.{keys.GROUP}", "apiextensions.k8s.io"]
    rules = [
        {"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]},
        {"apiGroups": [f"controlplane.{keys.GROUP}"], "resources": ["examplecontrolplanetemplates"], "verbs": ["list"]},
    ]
    result = plan([RESIZED], user=user(rules))
    assert (result.code, result.json["strays"]) == (2, [])


def test_a_refused_change_is_still_shown(built, plan, webhook):
    def immutable(obj, request):
        raise Deny("spec: cannot be modified")

    built()
    webhook(immutable, "examplecontrolplanes")
    result = plan([ARGUMENT, RESIZED])
    assert (result.code, result.machines) == (2, {})
    assert result.actions(part="refused") == {("ControlPlane", "may replace machines"), (MACHINES, "replaces machines")}
    assert "spec.apiServerArgs" in plan([ARGUMENT], "-o", "text").out


def test_machines_on_the_server_are_counted(built, plan, topology):
    built(changed(inputs(), {DEMO: {f"{GENERAL}/rollout/strategy/type": "OnDelete"}}))
    demo = topology()
    machine_set = demo.add_machine_set("general")
    for _ in range(3):
        demo.add_machine("general", machine_set=machine_set)
    assert plan([RESIZED]).machines == {"replacedLater": 3}
    assert (WORKER, "in place") in plan([example.cluster()]).actions()


def test_a_replacement_rule_reaches_plan_and_the_brake(api, start, built, plan, topology):
    built(changed(inputs(), BRAKED))
    spec = {"group": f"controlplane.{keys.GROUP}", "kind": "ExampleControlPlane", "inPlace": ["spec.apiServerArgs"]}
    rule = {"apiVersion": rollout.API_VERSION, "kind": "ReplacementRule", "metadata": {"name": "example"}, "spec": spec}
    assert plan([ARGUMENT]).json["summary"]["heldMachines"]["mayBeReplaced"] == 3
    assert plan([ARGUMENT, rule]).actions() == {("ControlPlane", "in place")}

    demo, _ = topology(), start()
    api.apply(ARGUMENT)
    demo.wait_for("ChangesHeld")
    api.create(rule)
    eventually(lambda: demo["ControlPlane"]["spec"]["apiServerArgs"][0]["value"] == "true")


def test_from_files_a_default_that_is_spelt_out_may_differ_from_the_stored_one(against):
    result = against({"Cluster/demo": {"/spec/topology/variables": [{"name": "image", "value": "ubuntu-22.04"}]}})
    assert result.machines == {"mayBeReplaced": 5}
    assert "may have an older one stored" in result.cluster()["changes"][-1]["cause"]
