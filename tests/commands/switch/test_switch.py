import io
import subprocess

import pytest
import yaml

from api import keys, rollout
from api.errors import UserError
from api.objects import annotations_of, name_of
from reconciler.core.handover import has_variable, label_of
from reconciler.kube.client import Client
from reconciler.sandbox.client import ApiError
from tests.support import example
from tests.support.admission import refusal
from tests.support.fleet import GOOD, image_patch, policy
from tests.support.switch import CORE, GATE_ON
from tests.support.topology import Topology
from tests.support.waiting import eventually

OURS, THEIRS = ("canary1", "prod1"), ("other1", "other2")
ACTIVE = "topologist_upstream_active"
CONDITION = {"type": "TopologyReconciled", "status": "False", "reason": "ReconcileFailed", "message": "undefined"}
FAILED = {"conditions": [{**CONDITION, "lastTransitionTime": "2026-01-01T00:00:00Z"}]}
WIDENED = "warning: topologist's webhooks also answer for Clusters that were not handed over"
SYNCED = {"spec": {"topology": {"variables": [{"name": "image", "value": GOOD}]}}}


class Killed(BaseException):
    pass


def with_kills(monkeypatch, run, *kinds):
    """Repeats the command, which dies after its first write to each of these kinds. Yields after each death."""
    left, write = list(kinds), Client._write

    async def mortal(self, operation, resource, namespace, name, body, subresource="", dry_run=False, query=None):
        answer = await write(self, operation, resource, namespace, name, body, subresource, dry_run, query)
        if not dry_run and resource.kind in left:
            left.remove(resource.kind)
            raise Killed
        return answer

    with monkeypatch.context() as patch:
        patch.setattr(Client, "_write", mortal)
        while True:
            try:
                assert (run().code, left) == (0, [])
                return
            except Killed:
                yield


def markers(api):
    found = {name_of(each): (label_of(each), has_variable(each)) for each in api.list("Cluster")}
    return {name: marker for name, marker in found.items() if any(marker)}


def worker(api, name):
    return Topology(api, name)["MachineDeployment/general"]


def apply_as_topology(client, obj):
    """Sends what a topology controller would, and changes nothing."""
    request = {key: obj[key] for key in ("apiVersion", "kind", "spec")}
    request["metadata"] = {key: obj["metadata"][key] for key in ("name", "labels")}
    path = f"{client.path_of(obj)}?fieldManager={keys.FIELD_MANAGER}&force=true&dryRun=All"
    return client.request("PATCH", path, request, "application/apply-patch+yaml")


def is_refused(write):
    try:
        write()
    except ApiError as error:
        return "topologist-fence" in str(error)
    return False


def test_a_trial_with_two_of_four_clusters(api, site, fleet, plan, monkeypatch):
    api.create(policy(paused=True, paces=["Class", "Cluster"]))
    installed = site.installation()
    hand_over_though_killed(api, site, fleet, monkeypatch)
    take_a_class_edit_in_waves(api, site, fleet, plan)
    refuse_the_other_writer(api, site)
    upgrade_cluster_api(api, site)
    hand_back_while_up_and_while_down(api, site, fleet)
    assert (markers(api), set(fleet.pins().values()), site.installation()) == ({}, {None}, installed)


def hand_over_though_killed(api, site, fleet, monkeypatch):
    before, kinds = (
        fleet.versions(*OURS, *THEIRS),
        ["ValidatingAdmissionPolicy", "MutatingWebhookConfiguration", "Cluster"],
    )
    for _ in with_kills(monkeypatch, lambda: site.switch("to-topologist", "canary1", f"{api.namespace}/prod1"), *kinds):
        assert set(markers(api).values()) <= {("topologist", True)}
        assert len(site.fence()) == 4 or not markers(api)
    assert fleet.versions(*OURS, *THEIRS) == before
    assert fleet.pins() == {"canary1": 1, "prod1": 1, "other1": None, "other2": None}
    assert site.running.metric(ACTIVE) == 0
    status = site.status()
    assert (status["canary1"][:2], status["other1"]) == (("topologist", "canary"), ("cluster-api", None, "reconciled"))
    doctor = site.doctor()
    assert doctor.code == 0, doctor.out
    assert f"topologist has 2 Clusters: {api.namespace}/canary1, {api.namespace}/prod1." in doctor.out
    assert f"Cluster API has 2 Clusters: {api.namespace}/other1, {api.namespace}/other2." in doctor.out


def take_a_class_edit_in_waves(api, site, fleet, plan):
    edited = example.cluster_class()
    edited["spec"]["patches"].append(image_patch("noble"))
    api.merge("Cluster", "other1", {"metadata": {"annotations": {keys.BRAKE: ""}}})
    planned = plan([edited])
    assert [planned.cluster(name)["controller"] for name in (*OURS, *THEIRS)] == 2 * ["topologist"] + 2 * [
        "cluster-api"
    ]
    assert [[each["name"] for each in wave["clusters"]] for wave in planned.json["rollouts"][0]["waves"]] == [
        ["canary1"],
        ["prod1"],
    ]
    assert planned.machines == {"replaced": 8}, "the brake holds nothing in a Cluster of Cluster API's"

    written = len(site.running.writes())
    fleet.release("noble")
    eventually(lambda: len(fleet.numbers()) == 2)
    held = site.switch("to-upstream", "prod1")
    assert (held.code, "replaces machines: MachineDeployment/general" in held.out) == (1, True), held.out
    assert markers(api) == dict.fromkeys(OURS, ("topologist", True))

    api.merge("RolloutPolicy", "fleet", {"spec": {"paused": False}})
    fleet.play_until(lambda: fleet.images()["canary1"] == "noble", stuck=["canary1"])
    assert fleet.images()["prod1"] == GOOD
    fleet.play_until(lambda: fleet.state() == "Complete" and fleet.pins()["prod1"] == 2)
    assert fleet.images() == {"canary1": "noble", "prod1": "noble", "other1": GOOD, "other2": GOOD}
    assert [name for each in fleet.policy()["status"]["pins"] for name in each["clusters"] if "other" in name] == []
    touched = {(each.resource, each.name) for each in site.running.writes()[written:] if each.resource != "events"}
    assert not [each for each in touched if "other" in each[1] or each[0] == "clusterclasses"]

    behind = site.switch("to-topologist", "other1")  # Nothing here plays Cluster API's part in the edit.
    assert (behind.code, "Nothing was handed over" in behind.out) == (1, True)


def refuse_the_other_writer(api, site):
    # The core manager is refused what its topology controller does, and nothing else.
    core, ours, theirs = site.as_core, worker(api, "prod1"), worker(api, "other1")
    eventually(lambda: is_refused(lambda: apply_as_topology(core, ours)))
    assert is_refused(lambda: core.delete("MachineDeployment", name_of(ours)))
    assert is_refused(lambda: core.status("Cluster", "prod1", FAILED))
    assert is_refused(lambda: core.merge("Cluster", "prod1", {"metadata": {"annotations": {keys.UPGRADE_STEP: "v1"}}}))
    apply_as_topology(core, theirs)
    core.status("Cluster", "other1", FAILED)
    core.status("Cluster", "prod1", {"phase": "Provisioned"})
    core.merge("MachineDeployment", name_of(ours), {"metadata": {"annotations": {"revision": "2"}}})

    # A sync may replace the variables, but may neither drop the label nor add it.
    assert has_variable(api.merge("Cluster", "prod1", SYNCED))
    assert is_refused(lambda: api.merge("Cluster", "prod1", {**SYNCED, "metadata": {"labels": None}}))
    assert is_refused(lambda: api.merge("Cluster", "other1", {"metadata": {"labels": {keys.CONTROLLER: "topologist"}}}))


def upgrade_cluster_api(api, site):
    """`clusterctl upgrade` removes the core manager, restores its webhooks, and brings another release."""
    api.delete("Deployment", CORE)
    for name in "other2", "prod1":
        Topology(api, name).edit(controlPlane={"replicas": 5})
    Topology(api, "prod1").reconciled()
    site.running.settle()
    assert Topology(api, "other2").condition() is None
    site.install_core()
    site.install_their_webhooks()
    assert "fault: Cluster API's webhooks refuse updates to Clusters" in site.doctor().out
    assert site.switch("to-topologist", *OURS).code == site.doctor().code == 0
    site.install_core(tag="v1.14.1")
    eventually(lambda: site.running.metric(ACTIVE) == 1)
    assert site.status()["prod1"] == ("nobody", None, "failing")
    assert "fault: neither controller reconciles Clusters" in site.doctor().out
    with pytest.raises(UserError, match=r"runs v1\.14\.1, and a hand-over by Cluster has been checked only against"):
        site.switch("to-topologist", "other1")
    site.install_core()
    eventually(lambda: site.running.metric(ACTIVE) == 0)


def hand_back_while_up_and_while_down(api, site, fleet):
    before, ours = fleet.versions(*OURS), worker(api, "prod1")
    assert site.switch("to-upstream", "-l", "stage=canary").code == 0
    assert markers(api) == {"prod1": ("topologist", True)}

    site.running.kill()
    site.install_topologist(replicas=0)
    assert "failed calling webhook" in refusal(lambda: api.merge("Cluster", "prod1", SYNCED), 500)
    api.delete("MutatingWebhookConfiguration", "topologist")
    eventually(lambda: is_refused(lambda: api.merge("Cluster", "prod1", SYNCED)))
    with pytest.MonkeyPatch.context() as patch:
        for _ in with_kills(patch, lambda: site.switch("to-upstream", "prod1"), "Cluster"):
            assert markers(api) == {"prod1": ("cluster-api", False)}
            eventually(lambda: is_refused(lambda: apply_as_topology(site.as_us, ours)))
            assert is_refused(lambda: site.as_us.status("Cluster", "prod1", FAILED))
            apply_as_topology(site.as_core, ours)
    assert fleet.versions(*OURS) == before


def test_all_there_and_back_after_a_trial(api, site, fleet, monkeypatch, server, tmp_path):
    api.create(policy())
    installed, before = site.installation(), fleet.versions(*OURS, *THEIRS)
    released = [
        api.get("Deployment", CORE),
        api.get("MutatingWebhookConfiguration", "capi-mutating-webhook-configuration"),
    ]
    documents = list(yaml.safe_load_all(site.switch("to-topologist", "--all", "--dry-run").out))
    component, provider = documents[-2:]
    assert provider["spec"]["manager"]["featureGates"] == {"MachinePool": True, "ClusterTopology": False}
    example.write(tmp_path / "core.yaml", released)
    (tmp_path / "kustomization.yaml").write_text(
        yaml.safe_dump({"resources": ["core.yaml"], "patches": component["patches"]})
    )
    built = subprocess.run([server.binaries / "kubectl", "kustomize", tmp_path], capture_output=True, check=True).stdout
    core, mutating = yaml.safe_load_all(built)
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    declined = site.switch("to-topologist", "--all")
    assert (declined.code, "3. Turn the core manager's ClusterTopology gate off" in declined.out) == (1, True)
    assert site.installation() == installed

    reads_label = f'{{{{ hasKey .builtin.cluster.metadata.labels "{keys.CONTROLLER}" }}}}'
    api.set("ClusterClass", "example", "/spec/patches/-", image_patch("noble") | {"enabledIf": reads_label})
    assert "2 machines replaced" in site.switch("to-topologist", "canary1").out, "the marker itself is a change"
    api.merge("ClusterClass", "example", {"spec": {"patches": example.cluster_class()["spec"]["patches"]}})
    assert site.switch("to-topologist", "canary1").code == 0
    commits = site.switch("to-topologist", "--all", "--dry-run").out
    assert ("default.cluster.topologist.dev" in commits, "caBundle" in commits) == (True, False)
    kinds, warned = ("ValidatingWebhookConfiguration", "Deployment"), [WIDENED in site.doctor().out]
    for _ in with_kills(monkeypatch, lambda: site.switch("to-topologist", "--all", "--yes"), *kinds):
        entries, spec, _ = site.installation()
        are_off = all(
            "served-by-topologist" in str(each) for each in entries["capi-validating-webhook-configuration"][:2]
        )
        assert are_off or spec["template"]["spec"]["containers"][0]["args"] == [GATE_ON]
        warned.append(WIDENED in site.doctor().out)
    assert warned[:2] == [False, True], "the first step leaves the webhooks as the chart would register them"
    assert site.doctor().out.startswith("Step 4 of 4")
    entries, spec, fence = site.installation()
    assert (spec, entries[name_of(mutating)], fence, markers(api)) == (core["spec"], mutating["webhooks"], [], {})
    eventually(lambda: set(fleet.pins().values()) == {1})

    api.merge("Cluster", "other1", {"metadata": {"annotations": {keys.BRAKE: ""}}})
    Topology(api, "other1").set_variables(image="noble")
    assert site.switch("to-upstream", "--all", "--yes").code == 1
    with pytest.raises(UserError, match="use --all"):
        site.switch("to-upstream", "prod1")
    api.merge("Deployment", CORE, {"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "capi"}}})
    with pytest.raises(UserError, match="Flux manages Deployment"):
        site.switch("to-upstream", "--all", "--yes")
    api.merge("Deployment", CORE, {"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": None}}})
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert site.switch("to-upstream", "--all", "--allow-changes").code == 0
    assert (site.installation(), fleet.versions(*OURS, *THEIRS)) == (installed, before)
    assert not any(rollout.PIN in annotations_of(each) for each in api.list("Cluster"))
