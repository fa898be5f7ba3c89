"""Webhooks, patches and other controllers that could keep the controller writing for ever."""

import itertools
import math
import secrets
import time

from api import keys
from api.objects import name_of
from reconciler.core.identity import cluster_of
from tests.controllers.faults.helpers import (
    RESYNC,
    WORKER,
    class_with,
    created,
    machine_spec,
    roll_out,
    settings_patch,
    unreferenced,
    wait_for_image,
    wait_for_passes,
)
from tests.support import example
from tests.support.waiting import eventually
from tests.support.webhook import Deny

SECRET = "registry.example/token-8c1f2e"
INFRASTRUCTURE_NAME = "{{ .builtin.machineDeployment.infrastructureRef.name }}"
MUTUAL = {
    "infrastructure": "{{ .builtin.machineDeployment.bootstrap.configRef.name }}",
    "bootstrap": INFRASTRUCTURE_NAME,
}


def meddle(obj):
    """Defaults, normalises and stamps, inside and outside the fields and the atomic lists that a topology sets."""
    if not cluster_of(obj):
        return  # Or the class's own templates would change, and the topology would ask for the new values.
    spec, stamp = obj["spec"], secrets.token_hex(4)
    match obj["kind"]:
        case "ExampleMachineTemplate":
            machine_spec(obj).setdefault("tags", {"billing": "shared"})
            machine_spec(obj)["size"] = machine_spec(obj)["size"].upper()
            machine_spec(obj)["disks"][0]["type"] = f"ssd-{stamp}"
        case "ExampleConfigTemplate":
            machine_spec(obj)["settings"] = {"stamp": stamp}
            for file in machine_spec(obj).get("files", ()):
                file["content"] = file["content"].rstrip() + "\n"
        case "ExampleCluster":
            spec["region"] = spec["region"].upper()
        case "ExampleControlPlane":
            spec["apiServerArgs"][0]["value"] = spec["apiServerArgs"][0]["value"].capitalize()
            spec["settings"] = {"stamp": stamp}
        case "MachineDeployment":
            obj["metadata"]["labels"]["tier"] = obj["metadata"]["labels"]["tier"].upper()
            obj["metadata"].setdefault("annotations", {})["example.com/stamp"] = stamp


def test_webhooks_that_change_what_is_stored_cause_no_loop_and_no_rotation(api, proxy, controller, topology, webhook):
    api.create_all(example.class_objects())
    templates = "examplemachinetemplates", "exampleconfigtemplates"
    hook = webhook(meddle, *templates, "exampleclusters", "examplecontrolplanes", "machinedeployments")
    running, demo = controller(RESYNC, proxy=proxy), topology()
    api.create(example.cluster())
    demo.reconciled()
    assert machine_spec(demo[f"{WORKER}/infrastructure"])["size"] == "LARGE"

    def comes_to_rest():
        """Not even a dry run, once the server has shown each difference to be none."""
        wait_for_passes(running)
        calls = len(hook.requests)
        wait_for_passes(running)
        assert len(hook.requests) == calls
        demo.reconciled()

    comes_to_rest()
    names, creations = demo.names(), created(proxy)
    assert (creations["examplemachinetemplates"], creations["exampleconfigtemplates"]) == (2, 1)
    running.kill()
    killed_at = time.monotonic()
    running = controller(RESYNC, proxy=proxy)
    eventually(lambda: proxy.seen(dry_run=True, when=lambda seen: seen.time > killed_at))
    comes_to_rest()
    assert (demo.names(), created(proxy)) == (names, creations)

    roll_out(demo, "noble")  # A real change is still told from the noise.
    comes_to_rest()
    assert created(proxy) - creations == {"examplemachinetemplates": 2}


def test_a_webhook_on_creation_only_causes_no_rotation_at_a_restart(api, proxy, controller, topology, webhook):
    """A dry run is an update, so only creating the successor shows that it is the same."""
    api.create_all(example.class_objects())
    resource = "examplemachinetemplates"
    webhook(lambda obj: machine_spec(obj)["disks"][0].update(type="nvme"), resource, operations=["CREATE"])
    running, demo = controller(proxy=proxy), topology()
    api.create(example.cluster())
    demo.reconciled()
    names = demo.names()
    running.kill()
    running = controller(RESYNC, proxy=proxy)
    eventually(lambda: proxy.seen(dry_run=True))
    wait_for_passes(running, 5)
    demo.reconciled()
    assert (demo.names(), unreferenced(demo)) == (names, set())


def test_workers_share_a_dry_run_and_one_that_a_webhook_pins_does_not_rotate(api, proxy, controller, topology, webhook):
    def pin(template):
        if template["metadata"].get("labels", {}).get(keys.DEPLOYMENT_NAME) == "pinned":
            machine_spec(template)["image"] = "ubuntu-22.04"

    webhook(pin, "examplemachinetemplates")
    cluster = example.cluster()
    workers = [{"name": name, "class": "worker", "replicas": 1} for name in ("general", "second", "pinned")]
    cluster["spec"]["topology"]["workers"] = {"machineDeployments": workers}
    api.create_all([*example.class_objects(), cluster])
    controller(proxy=proxy)
    demo = topology()
    demo.reconciled()
    before = demo.names()

    demo.set_variables(image="noble")
    demo.reconciled()
    rotated = {role for role, name in demo.names().items() if name != before[role]}
    assert rotated == {f"{role}/infrastructure" for role in ("ControlPlane", WORKER, "MachineDeployment/second")}
    assert not proxy.seen(dry_run=True, when=lambda seen: "-second-" in seen.path)


def test_a_webhook_that_drops_our_label_from_the_cluster_causes_no_hot_loop(api, proxy, controller, topology, webhook):
    webhook(lambda cluster: cluster["metadata"].get("labels", {}).pop(keys.OWNED, None), "clusters")
    api.create_all([*example.class_objects(), example.cluster()])
    running = controller(proxy=proxy)
    eventually(topology().condition)
    running.settle()
    assert len(proxy.seen(is_write=True, resource="clusters", subresource="")) <= 6


def test_a_denial_is_reported_without_values_and_retried_with_back_off(api, proxy, controller, topology, webhook):
    refused = {}

    def refuse(obj, request):
        if obj["kind"] == refused.get(name_of(obj).partition("-")[0]) and not request["dryRun"]:
            raise Deny(f'the image "{SECRET}" is not approved')

    # Each Cluster is refused at another point of the same rotation.
    kinds = {"template": "ExampleMachineTemplate", "plane": "ExampleControlPlane", "worker": "MachineDeployment"}
    resources = {name: f"{kind.lower()}s" for name, kind in kinds.items()}
    api.create_all([*example.class_objects(), *map(example.cluster, kinds)])
    webhook(refuse, *resources.values(), validating=True)
    running, demos = controller(proxy=proxy), list(map(topology, kinds))
    for demo in demos:
        demo.reconciled()
    running.settle()
    refused.update(kinds)
    for demo in demos:
        demo.set_variables(image=SECRET)

    def tries(demo):
        return proxy.seen(status=403, resource=resources[demo.name], when=lambda seen: seen.name.startswith(demo.name))

    for demo in demos:
        assert SECRET not in demo.wait_for("ReconcileFailed", "is not approved")["message"]
        eventually(lambda demo=demo: len(tries(demo)) >= 3)
        gaps = [later.time - earlier.time for earlier, later in itertools.pairwise(tries(demo))]
        assert gaps[0] >= 0.5, demo.name
        assert gaps[1] >= 1, demo.name
    assert running.metric("topologist_write_failures_total") >= 9
    assert (
        running.metric("topologist_rotations_total") == 1
    )  # The control plane of the Cluster whose worker is refused.

    refused.clear()
    for demo in demos:
        wait_for_image(demo, SECRET)
        assert len(unreferenced(demo)) == 1, (
            demo.name
        )  # The worker's old template, which is its MachineSet's to delete.
    assert SECRET not in running.logs + str(api.list("Event"))


def test_a_template_that_keeps_rotating_is_stopped(api, proxy, controller, topology):
    # What each Cluster's templates mention, how often they may rotate in all, and the reason that it ends with.
    cases = {
        "itself": ({"infrastructure": INFRASTRUCTURE_NAME}, 1, "ChangesHeld"),
        "mutual": (MUTUAL, 4, "ChangesHeld"),
        "oneway": ({"bootstrap": INFRASTRUCTURE_NAME}, 2, "ReconcileSucceeded"),
    }
    objects = example.class_objects()
    for name, (mentions, _, _) in cases.items():
        enabled_if = f'{{{{ eq .builtin.cluster.name "{name}" }}}}'
        objects[-1]["spec"]["patches"].append(settings_patch(name, enabled_if, **mentions))
    api.create_all([*objects, *map(example.cluster, cases)])
    running = controller(RESYNC, proxy=proxy)
    for name in cases:
        topology(name).reconciled()
        topology(name).set_variables(image="noble")
    for name, (_, _, reason) in cases.items():
        topology(name).wait_for(reason, "spec.template.spec.settings.value" if reason == "ChangesHeld" else "")
    wait_for_passes(running, 3 * len(cases))
    eventually(lambda: not any("pending" in each["spec"] for each in api.list("ClusterHistory")))
    writes = proxy.writes()
    wait_for_passes(running, 3 * len(cases))
    assert proxy.writes() == writes
    for name, (_, most, _) in cases.items():
        assert machine_spec(topology(name)[f"{WORKER}/infrastructure"])["image"] == "noble"
        made = [seen for seen in writes if seen.status == 201 and seen.name.startswith(f"{name}-general-")]
        assert sum(seen.resource.endswith("templates") for seen in made) - 2 <= most, name
    assert running.metric("topologist_loops_stopped_total", kind="rotation") >= 1


def test_a_write_that_keeps_failing_does_not_hide_a_template_that_keeps_rotating(api, proxy, controller, topology):
    api.create_all([*class_with(**MUTUAL), example.cluster()])
    running, demo = controller(RESYNC, proxy=proxy), topology()
    demo.reconciled()
    refusal = proxy.fail(422, times=math.inf, is_write=True, resource="machinepools")
    demo.edit(workers={"machinePools": [{"name": "spot", "class": "pool"}]})
    demo.report_control_plane()
    demo.set_variables(image="noble")
    eventually(lambda: refusal.hits >= 10)
    assert created(proxy)["exampleconfigtemplates"] <= 3
    assert running.metric("topologist_loops_stopped_total", kind="rotation")


def test_each_edit_to_a_label_that_a_patch_reads_may_rotate(api, controller, topology):
    objects = class_with(bootstrap="{{ .builtin.cluster.metadata.labels.release }}")
    api.create_all([*objects, example.cluster(labels={"release": "first"})])
    running, demo = controller(), topology()
    demo.reconciled()
    for release in "second", "third", "fourth":
        api.merge("Cluster", "demo", {"metadata": {"labels": {"release": release}}})
        eventually(lambda release=release: machine_spec(demo[f"{WORKER}/bootstrap"])["settings"]["value"] == release)
    assert not running.metric("topologist_loops_stopped_total")


def test_a_controller_that_edits_each_new_copy_does_not_roll_machines_for_ever(api, proxy, controller, topology):
    api.create_all([*example.class_objects(), example.cluster()])
    running, demo = controller(RESYNC, proxy=proxy), topology()
    demo.reconciled()
    role, edited = f"{WORKER}/infrastructure", []

    def edit_the_copy_until_held():
        if (name := name_of(demo[role])) not in edited:
            edited.append(name)
            api.set("ExampleMachineTemplate", name, "/spec/template/spec/size", "tiny")
        return len(edited) > 5 or (demo.condition() or {}).get("reason") == "ChangesHeld"

    eventually(edit_the_copy_until_held)
    wait_for_passes(running)
    demo.wait_for("ChangesHeld", f"{role} (spec.template.spec.size)")
    assert running.metric("topologist_rotations_total") == 2
    assert running.metric("topologist_loops_stopped_total", kind="rotation") == 1

    roll_out(demo, "noble")  # An edit to the Cluster starts afresh.
    assert machine_spec(demo[role])["size"] == "large"


def test_a_field_that_another_manager_keeps_undoing_is_put_back_less_often(api, proxy, controller, topology):
    api.create_all([*example.class_objects(), example.cluster()])
    running, demo = controller(proxy=proxy), topology()
    demo.reconciled()
    running.settle()
    name = name_of(demo[WORKER])

    def undo():
        api.merge("MachineDeployment", name, {"spec": {"replicas": 9}}, manager="autoscaler")

    fight = proxy.after(undo, times=50, is_write=True, resource="machinedeployments")
    undo()
    demo.wait_for("ChangesHeld", "another manager keeps undoing spec.replicas")
    assert fight.hits <= 6
    assert running.metric("topologist_loops_stopped_total", kind="fight") >= 1

    fight.clear()
    roll_out(demo, "noble")
    assert demo[WORKER]["spec"]["replicas"] == 2
