"""`adopt` against the real API server."""

import json
from contextlib import suppress

import pytest
import yaml

from api import keys, rollout
from api.errors import UserError
from api.objects import annotations_of, dig, drop, labels_of, name_of
from reconciler.core.validation.cluster_updates import SKIP_CLASS_CHECK
from reconciler.sandbox.standin import report_control_planes
from tests.support import example
from tests.support.classless import classless, health_check, running
from tests.support.fleet import QUICK, policy
from tests.support.previews import SIZE, changed
from tests.support.waiting import eventually
from tests.support.webhook import Deny

TEMPLATE = ("spec", "template", "spec", "infrastructureRef", "name")
SHARING = {"MachineDeployment/b-general": {"/" + "/".join(TEMPLATE): "a-general"}}
VERBOSE = {"name": "v", "value": "4"}


def create(api, objects, edits):
    objects = changed(objects, edits)
    api.create_all((objects | running(objects)).values())
    report_control_planes(api)


def check_machines_are_kept(api):
    """Checks what Cluster API would act on: it makes new Machines for a selector or a template that doesn't match."""
    for deployment in api.list("MachineDeployment"):
        machine_set = api.get("MachineSet", f"{name_of(deployment)}-set")
        for labels in labels_of(machine_set), labels_of(api.get("Machine", f"{name_of(machine_set)}-0")):
            assert deployment["spec"]["selector"]["matchLabels"].items() <= labels.items()
        assert dig(deployment, *TEMPLATE) == dig(machine_set, *TEMPLATE) or keys.PAUSED in annotations_of(deployment)


def test_three_clusters_are_adopted_into_a_new_class_and_upgraded(api, adopt, proxy, controller, hooks, topology):
    objects = classless("a", replicas=1) | classless("b", version="v1.32.0", pools={"spot": 1})
    objects |= classless("c", workers={"general": 5, "gpu": 1}) | health_check("c-gpu", "c", "c-gpu")
    edits = {
        "ExampleControlPlane/c-plane": {"/spec/apiServerArgs/-": VERBOSE},
        "ExampleMachineTemplate/c-gpu": {SIZE: "x"},
    }
    create(api, objects, edits | SHARING)
    endpoint = {"controlPlaneEndpoint": {"host": "filled.in", "port": 6443}}
    api.merge("ExampleCluster", "a", {"spec": endpoint}, manager="status")  # The manager that writes the status.
    api.status("ExampleCluster", "a", {"ready": True})
    manager = controller(*hooks.flags)
    hooks.register()
    arguments = "a", "b", "c", "--new-class", "fleet", "--kubeconfig", proxy.kubeconfig

    code, preview, plan = adopt(*arguments)
    assert (code, proxy.writes()) == (0, [])
    assert "no machine replaced" in plan
    assert "filled.in" not in preview

    # It is killed with half of the templates made, and again with one Cluster in the class.
    for point in {"is_write": True, "skip": 2}, {"is_write": True, "name": "b-plane"}:
        proxy.lose_answer(**point)
        with pytest.raises(UserError):
            adopt(*arguments, "--apply")
    topology("a").reconciled()
    code, out, _ = adopt(*arguments, "--apply")
    assert (code, list(yaml.safe_load_all(out))) == (0, list(yaml.safe_load_all(preview)))
    a, _, c = clusters = [topology(name) for name in "abc"]
    for each in clusters:
        each.reconciled()
        assert SKIP_CLASS_CHECK not in annotations_of(each.cluster)
    manager.settle()
    check_machines_are_kept(api)
    assert [each for each in manager.writes() if each.code == 201 and each.resource not in ("events", "leases")] == []
    assert a["InfrastructureCluster"]["spec"] == {"region": "north", **endpoint}
    assert keys.OWNED not in labels_of(api.get("ExampleMachineTemplate", "a-general"))
    written = len(proxy.writes())
    assert adopt(*arguments, "--apply")[0] == 0
    assert len(proxy.writes()) == written

    # Git takes over, with no conflict. No former manager keeps the variable, or the argument that it stood for.
    for cluster in (each for each in yaml.safe_load_all(preview) if each["kind"] == "Cluster"):
        api.apply(cluster, manager="git", force=False)
        spec = cluster["spec"]["topology"]
        spec["version"] = {"v1.32.0": "v1.33.0", "v1.33.0": "v1.34.0"}[spec["version"]]
        spec["variables"] = [each for each in spec["variables"] if each["value"] != VERBOSE["value"]]
        api.apply(cluster, manager="git", force=False)

    def versions():
        report_control_planes(api)
        return [dig(each["MachineDeployment/general"], "spec", "template", "spec", "version") for each in clusters]

    eventually(lambda: versions() == ["v1.34.0", "v1.33.0", "v1.34.0"])
    assert VERBOSE not in c["ControlPlane"]["spec"]["apiServerArgs"]


def test_it_survives_a_kill_at_any_write(api, adopt, proxy):
    api.create_all(example.class_objects())
    create(api, classless("b"), {"MachineDeployment/b-general": {"/" + "/".join(TEMPLATE): "worker"}})
    api.set("ExampleMachineTemplate", "worker", "/spec/template/spec/image", "noble")  # Shared with the class.
    done = set()

    def is_new(seen):
        body = drop(seen.json(), ("metadata", "resourceVersion"))
        write = seen.resource, seen.name, json.dumps(body, sort_keys=True)
        return write not in done and not done.add(write)

    fault = proxy.lose_answer(is_write=True, when=is_new, times=100)
    code = None
    while code is None:
        kills = fault.hits
        with suppress(UserError):
            code, *_ = adopt("b", "--class", "example", "--apply", "--kubeconfig", proxy.kubeconfig)
        check_machines_are_kept(api)
        assert code == 0 or fault.hits == kills + 1
    assert fault.hits > 15
    cluster, deployment = api.get("Cluster", "b"), api.get("MachineDeployment", "b-general")
    assert (cluster["spec"]["topology"]["classRef"], annotations_of(cluster)) == ({"name": "example"}, {})
    assert keys.PAUSED not in annotations_of(deployment)
    copies = [name_of(each) for each in api.list("ExampleMachineTemplate") if keys.COPIED_FROM in annotations_of(each)]
    assert copies == [dig(deployment, *TEMPLATE)]
    assert keys.OWNED in labels_of(api.get("Machine", "b-general-set-0"))


def test_nothing_is_adopted_that_differs_is_refused_or_changes_meanwhile(api, adopt, proxy, webhook):
    api.create_all(example.class_objects())
    extra = {"ExampleConfigTemplate/b-general": {"/spec/template/spec/commands": ["kept by its old manager"]}}
    create(api, classless("a") | classless("b"), extra)
    flags = "--class", "example", "--apply", "--kubeconfig", proxy.kubeconfig

    code, out, plan = adopt("a", "b", *flags)
    assert (code, out, proxy.writes()) == (1, "", [])
    assert "spec.template.spec.commands" in plan
    assert "sizeGiB" not in plan  # The stored disks have a default that the class lacks.

    def deny(cluster):
        if "topology" in cluster["spec"]:
            raise Deny("the gate is off")

    hook = webhook(deny, "clusters", validating=True)
    code, _, plan = adopt("a", *flags)
    assert (code, proxy.writes()) == (1, [])
    assert "the gate is off" in plan
    hook.remove()

    proxy.after_write(1, lambda: api.set("ExampleMachineTemplate", "a-general", SIZE, "huge"))
    with pytest.raises(UserError, match="a-general: has changed since the adoption was checked"):
        adopt("a", *flags)
    assert "topology" not in api.get("Cluster", "a")["spec"]
    assert api.get("ExampleMachineTemplate", "a-general")["spec"]["template"]["spec"]["size"] == "huge"

    api.set("ExampleMachineTemplate", "a-general", SIZE, "large")
    assert adopt("a", *flags)[0] == 0
    assert api.get("Cluster", "a")["spec"]["topology"]["variables"][0] == {"name": "image", "value": "noble"}


def test_a_cluster_must_fit_both_ends_of_a_pending_rollout(api, adopt, user, controller, topology):
    api.create_all([*example.class_objects(), example.cluster(), policy()])
    controller(QUICK)
    topology().reconciled()
    create(api, classless("a"), {})

    def revisions():
        return len(api.list("ClassRevision")), api.get("RolloutPolicy", "fleet")["status"]["classes"][0]["latest"]

    eventually(lambda: rollout.COMPLETED in annotations_of(api.list("ClassRevision")[0]))
    first = eventually(revisions)[1]
    api.merge("RolloutPolicy", "fleet", {"spec": {"paused": True}})
    api.set("ExampleMachineTemplate", "worker", SIZE, "huge")
    eventually(lambda: revisions()[0] == 2 and revisions()[1] != first)
    code, _, plan = adopt("a", "--class", "example", "--kubeconfig", user().kubeconfig)
    assert code == 1
    assert "once the pending rollout of its class reaches it" in plan
