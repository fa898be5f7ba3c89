"""`plan`, `explain` and `status` on a real API server."""

import json
import re

import pytest

from api import keys
from api.errors import UserError
from api.objects import without
from reconciler.sources import dryruns
from tests.support import example
from tests.support.edits import REMOVED, edited
from tests.support.extension import Extension, patching
from tests.support.fleet import Fleet, image_patch
from tests.support.previews import (
    CLASS,
    DEMO,
    GENERAL,
    MACHINES,
    READ_ONLY,
    SIZE,
    TIER,
    WORKER,
    WORKER_TEMPLATE,
    build,
    changed,
    inputs,
    resource_versions,
)
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from tests.support.webhook import Deny

REPLACES = "replaces machines"
RESIZED = edited(inputs()[WORKER_TEMPLATE], {SIZE: "huge"})
RELABELLED = edited(inputs()[CLASS], {TIER: "gold"})


def test_requests_do_not_grow_with_the_fleet(api, start, plan, user):
    running, counts = start(), []
    for size in 2, 8:
        build(api, running, inputs(*(example.cluster(f"c{index}") for index in range(size))))
        asker = user()
        assert plan([RELABELLED, RESIZED], user=asker).machines == {"replaced": 2 * size}
        counts.append(len(asker.requests()))
        assert not asker.writes()
    assert counts[0] == counts[1]


def test_an_apply_is_followed_as_kubectl_would(api, built, plan):
    built()
    assert plan(inputs().values()).code == 0
    assert (
        plan(
            [edited(inputs()[CLASS], {"/spec/variables/0/schema/openAPIV3Schema/default": "noble"}), example.cluster()]
        ).code
        == 0
    )
    assert plan([api.get("Cluster", "demo"), api.get("ClusterClass", "example")]).code == 0
    without_replicas = edited(example.cluster(), {"/spec/topology/controlPlane": REMOVED})
    assert plan([without_replicas]).machines == {"deleted": 2}

    # kubectl's own record counts before the managedFields.
    record = edited(without_replicas, {"/apiVersion": f"{keys.GROUP}/v1beta1"})
    api.merge("Cluster", "demo", {"metadata": {"annotations": {keys.LAST_APPLIED: json.dumps(record)}}})
    assert plan([without_replicas]).code == 0

    api.merge("Cluster", "demo", {"metadata": {"annotations": None, "managedFields": [{}]}})
    assert "what its file lacks stays: spec.topology.controlPlane.replicas" in plan([without_replicas]).json["notes"][0]

    elsewhere = plan([RELABELLED, *example.templates()], "-n", api.new_namespace())
    assert f"there is one of that name in {api.namespace}" in elsewhere.json["notes"][-1]


def test_webhooks_confirm_rotations_and_refuse(built, plan, webhook, user, monkeypatch):
    def provider(obj, request):
        spec = obj["spec"]["template"]["spec"]
        spec["size"] = spec["size"].lower()
        if spec.get("networks") == []:
            del spec["networks"]
        if spec.get("image") == "forbidden-image" or (spec["size"] == "tiny" and request["name"] == "worker"):
            raise Deny(f"no such machine: {spec.get('image')}")

    webhook(provider, "examplemachinetemplates")
    empty = image_patch([])
    empty["definitions"][0]["jsonPatches"][0]["path"] = "/spec/template/spec/networks"
    objects = changed(inputs(example.cluster(), example.cluster("b")), {CLASS: {"/spec/patches/-": empty}})
    built(objects)

    shouted = edited(RESIZED, {SIZE: "LARGE"})
    same = plan([shouted])
    assert (same.code, same.json["unconfirmed"], same.cluster()["pending"], same.cluster("b")["pending"]) == (
        0,
        [],
        [],
        [],
    )
    assert plan([edited(RESIZED, {SIZE: "HUGE"})]).fields(MACHINES)["spec.template.spec.size"]["after"] == "huge"

    refused = plan([edited(RESIZED, {SIZE: "tiny"})])
    assert refused.code == 2
    assert re.search(r"after.yaml:1: ExampleMachineTemplate \S+/worker: .* no such machine", refused.json["errors"][0])

    for name in "demo", "new":
        result = plan([example.cluster(name, variables={"image": "forbidden-image"})])
        assert (result.code, "no such machine" in result.cluster(name)["fails"]) == (2, True)
        assert "forbidden-image" not in result.out

    blind = plan([shouted], user=user(READ_ONLY))
    assert blind.actions() == {(MACHINES, REPLACES)}
    assert "these credentials may not dry-run ExampleMachineTemplate" in blind.json["unconfirmed"]

    monkeypatch.setattr(dryruns, "MAX_DRY_RUNS", 1)
    assert "needs more than" in plan([RESIZED]).json["unconfirmed"][0]


def test_limited_credentials_work_or_get_one_line(api, built, plan, user, cli, write):
    built()
    reader = user(READ_ONLY)
    result = plan(inputs().values(), user=reader)
    assert (result.code, result.cluster()["pending"], result.json["unconfirmed"]) == (0, [], [])
    assert plan([RESIZED], user=reader).machines == {"replaced": 2}

    tenant = user([{**READ_ONLY[0], "apiGroups": ["apiextensions.k8s.io"]}])
    refused = cli("plan", "-f", write([RESIZED]), kubeconfig=tenant.kubeconfig)
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)
    assert "cannot list" in refused.stderr

    rbac, name = "rbac.authorization.k8s.io", {"name": "tenant"}
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": reader.account}
    subjects = [{"apiGroup": rbac, "kind": "User", "name": tenant.name}]
    api.create(
        {"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", "metadata": name, "roleRef": role, "subjects": subjects}
    )
    review = {
        "spec": {
            "user": tenant.name,
            "resourceAttributes": {"namespace": api.namespace, "verb": "list", "resource": "pods"},
        }
    }
    eventually(lambda: api.request("POST", api.path("SubjectAccessReview"), review)["status"]["allowed"])
    result = plan([RESIZED], user=tenant)
    assert result.machines == {"replaced": 2}
    assert f"only {api.namespace} was read" in result.json["unconfirmed"][-1]


def test_an_unreachable_cluster_is_one_line(cli, write, server, viewer):
    with Proxy(server, viewer) as proxy:
        pass
    for arguments in ["plan", "-f", write([RESIZED])], ["explain", "demo"], ["status"]:
        result = cli(*arguments, kubeconfig=proxy.kubeconfig)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)


def test_what_was_pending_held_failing_or_stray_is_told_apart(api, built, plan, live, topology):
    built(inputs(*map(example.cluster, ("demo", "braked", "broken"))))
    topology().edit(controlPlane={"replicas": 5})
    api.merge("Cluster", "braked", {"metadata": {"annotations": {keys.BRAKE: ""}}})
    topology("braked").set_variables(image="noble")
    topology("broken").set_variables(region="west")
    template = topology()[MACHINES]
    stray = {**without(template, ["metadata"]), "metadata": {"name": "left", "labels": template["metadata"]["labels"]}}
    api.apply(stray, manager=keys.FIELD_MANAGER)
    before = resource_versions(api)

    result = plan([RELABELLED], "--fail-on=replace")
    assert result.actions() == result.actions("braked") == {(WORKER, "in place")}
    assert result.actions(part="pending") == {("ControlPlane", "creates machines")}
    assert all(keys.BRAKE in each["held"] for each in result.cluster("braked")["pending"])
    assert "variable region" in result.cluster("broken")["failsAlready"]
    assert (result.code, result.machines, [each["name"] for each in result.json["strays"]]) == (0, {}, ["left"])
    text = plan([RELABELLED], "-o", "text").out
    assert all(title in text for title in ("Pending with or without", "Failing with or without", "Strays", "# held:"))

    released = api.get("Cluster", "braked")
    released["metadata"]["annotations"][keys.BRAKE] = None
    assert plan([released]).machines == {"replaced": 5}

    tree = live("explain", "demo").out
    assert "to be updated (spec.replicas)" in tree
    assert tree.endswith("Strays, which nothing uses\n  ExampleMachineTemplate left\n")
    assert re.search(
        rf"to be rotated \(.*image, replaces machines\); held because annotation {keys.BRAKE}",
        live("explain", "braked").out,
    )
    assert re.search(r"fails: .*variable region.*MachineDeployment/general", live("explain", "broken").out, re.DOTALL)
    assert "stored now: 3" in live("explain", "demo", "ControlPlane", "spec.replicas").out
    with pytest.raises(UserError, match="there is no Cluster other"):
        live("explain", "other")
    assert resource_versions(api) == before


def test_status_lists_what_needs_a_look(api, start, live, topology):
    build(api, start(), inputs(*map(example.cluster, ("fine", "braked", "broken", "moving"))))
    api.merge("Cluster", "braked", {"metadata": {"annotations": {keys.BRAKE: ""}}})
    topology("braked").set_variables(image="noble")
    topology("broken").set_variables(region="west")
    topology("moving").edit(version="v1.34.0")
    for name, reason in ("braked", "ChangesHeld"), ("broken", "ReconcileFailed"), ("moving", "ClusterUpgrading"):
        topology(name).wait_for(reason)

    header, failing, held, upgrading, _, summary = live("status").out.splitlines()
    assert header.split() == ["NAME", "STATE", "AGE", "CAUSE"]
    assert re.match(r"broken +failing +\d+s +.*variable region", failing)
    assert re.match(rf"braked +held +\d+s +.*{keys.BRAKE}", held)
    assert re.match(r"moving +upgrading +\d+s +Cluster is upgrading to v1.34.0", upgrading)
    assert summary.endswith("1 failing, 1 held, 1 upgrading, 1 reconciled.")
    assert re.search(rf"^{api.namespace} +broken", live("status", "-A").out, re.MULTILINE)
    assert "No Cluster has a topology" in live("status", "-n", "empty").out
    tree = live("explain", "moving").out
    assert "upgrading: waits for its provider to report v1.34.0" in tree
    # The bootstrap template has a default within a list, which is no change.
    assert re.findall("to be .*", tree) == [
        "to be updated (spec.template.spec.version, replaces machines); it waits for its turn to upgrade"
    ]


def test_patch_hooks_are_called_and_lifecycle_hooks_never(api, built, plan, live, against, server, tmp_path):
    built()
    (ca := tmp_path / "ca.pem").write_bytes(server.authority.cert)
    with Extension(server.authority) as extension:
        extension.serve("GeneratePatches", patching("ExampleMachineTemplate", size="huge"))
        extension.serve("BeforeClusterUpgrade")
        external = {"name": "vendor", "external": {"generatePatchesExtension": extension.handler("GeneratePatches")}}
        edits = {CLASS: {"/spec/patches/-": external}, DEMO: {"/spec/topology/version": "v1.34.0"}}
        flags = (f"--extension=vendor={extension.url}", f"--extension-ca-file={ca}")
        objects = changed(inputs(), edits).values()

        for result in plan(objects, *flags), against(edits, *flags):
            field = result.fields(MACHINES)["spec.template.spec.size"]
            assert (field["masked"], "by extension generatepatches.vendor" in field["cause"]) == (["after"], True)
        for result in plan(objects), against(edits):
            assert (result.code, result.cluster()["changes"]) == (2, [])
            assert "patch vendor" in result.cluster()["notEvaluated"]
        for obj in objects:
            api.apply(obj)
        assert "by extension generatepatches.vendor" in live("explain", "demo", MACHINES, "size", *flags).out
        assert {call.hook for call in extension.calls} == {"Discovery", "GeneratePatches"}


def test_a_policy_shows_its_waves_and_pins(api, start, cli, plan, live):
    start()
    fleet = Fleet(api, cli, None)
    fleet.create("canary", "prod1", "prod2")
    fleet.govern()
    release = edited(inputs()[CLASS], {"/spec/patches/-": image_patch("noble")})
    (schedule,) = plan([release]).json["rollouts"]
    waves = [[each["name"] for each in wave["clusters"]] for wave in schedule["waves"]]
    assert waves == [["canary"], ["prod1", "prod2"]]
    assert f"1. wave canary, 1 Cluster: {api.namespace}/canary" in plan([release], "-o", "text").out
    assert plan([RELABELLED]).json["rollouts"] == []

    fleet.release("noble")
    fleet.play_until(lambda: fleet.pins()["canary"] == 2, stuck=["canary"])
    tree = live("explain", "prod1").out
    assert "rollout: waits in wave" in tree
    assert "to be rotated" not in tree
    assert re.search(r"prod1 +in rollout +- +waits in wave", live("status").out)
    scaled = plan([edited(example.cluster("prod1"), {f"{GENERAL}/replicas": 3})])
    assert (scaled.machines, scaled.cluster("prod1")["pending"]) == ({"created": 1}, [])
