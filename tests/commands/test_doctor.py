import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from api import keys, rollout
from reconciler.commands.doctor.diagnosis import Step, diagnose
from reconciler.commands.doctor.survey import survey
from reconciler.kube import config
from reconciler.kube.client import Client
from reconciler.sources.managers import ManagerProcess
from reconciler.webhooks import teardown
from tests.support import example
from tests.support.extension_setup import start_deleting
from tests.support.switch import (
    CORE,
    GATE_OFF,
    GATE_ON,
    core_deployment,
    core_pod,
    deployment,
    teardown_entries,
    webhook_configurations,
)
from tests.support.topology import Topology

PATCHES = Path(__file__).parents[2] / "config" / "switch"
OURS = {"app.kubernetes.io/name": "topologist"}
READ = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]


class Installation:
    def __init__(self, server, api, account):
        self.server, self.api, self.account = server, api, account

    def core(self, *args, replicas=1):
        self.api.apply(core_deployment(*args, replicas=replicas))

    def webhooks(self, owner, **options):
        for configuration in webhook_configurations(owner, **options):
            self.api.apply(configuration)

    def controller(self, *args, ready=2, elect=True, account=None):
        flags = ["run", f"--core-namespace={self.api.namespace}", *(["--leader-elect"] if elect else []), *args]
        obj = deployment("topologist", OURS, *flags, replicas=2)
        obj["spec"]["template"]["spec"]["serviceAccountName"] = account or self.account
        self.api.apply(obj)
        self.api.status("Deployment", "topologist", {"replicas": 2, "readyReplicas": ready})

    def lease(self, holder="a", renewed=None):
        time = (renewed or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "renewTime": time, "leaseDurationSeconds": 15}
        self.api.apply(
            {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "topologist"}, "spec": spec}
        )

    def handed_over(self):
        self.core(GATE_OFF)
        self.controller()
        self.lease()
        self.webhooks("topologist")

    def kubectl(self, *args, stdin=None):
        argv = [self.server.binaries / "kubectl", f"--kubeconfig={self.server.kubeconfig}", "-n", self.api.namespace]
        cache = f"--cache-dir={self.server.folder}/kubectl"
        return subprocess.run([*argv, cache, *args], input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout

    def turn_entries(self, state):
        for kind in "mutating", "validating":
            target = f"{kind}webhookconfiguration/capi-{kind}-webhook-configuration"
            self.kubectl("patch", target, f"--patch-file={PATCHES}/{kind}-{state}.yaml")

    async def diagnosis(self):
        async with Client(await config.load(str(self.server.kubeconfig), None)) as client:
            return diagnose(await survey(client))

    async def expect(self, step, *faults):
        found = await self.diagnosis()
        assert (found.step, len(found.faults)) == (step, len(faults)), found
        assert all(part in fault for part, fault in zip(faults, found.faults, strict=True)), found


@pytest.fixture
def site(server, api, user):
    return Installation(server, api, user(READ).account)


async def test_each_step_there_and_back_with_the_shipped_patches(site, api, cli):
    await site.expect(None, "install Cluster API's core manager")
    site.core(GATE_ON)
    site.webhooks("capi")
    api.create(core_pod("first", GATE_ON))
    original = api.get("ValidatingWebhookConfiguration", "capi-validating-webhook-configuration")["webhooks"]
    await site.expect(Step.ORDINARY)
    api.create(deployment("topologist-observer", OURS, "run", "--observe"))
    await site.expect(Step.OBSERVING)
    site.controller()
    site.lease()
    await site.expect(Step.STANDING_BY)
    site.webhooks("topologist")
    await site.expect(Step.STANDING_BY)
    site.turn_entries("off")
    await site.expect(Step.WEBHOOKS_MOVED)
    site.webhooks("capi")
    await site.expect(Step.WEBHOOKS_MOVED)  # Applying Cluster API's components again leaves the entries off.
    site.kubectl("patch", "deployment", CORE, "--type=json", f"--patch-file={PATCHES}/gate-off.yaml")
    await site.expect(Step.WEBHOOKS_MOVED, "wait until the old Pods are gone")
    api.purge("Pod", "first")
    api.create(core_pod("second", GATE_OFF))
    await site.expect(Step.HANDED_OVER)

    live = site.kubectl("get", "deployment", CORE, "-o", "yaml")
    rendered = cli("provider", "render", "-f", PATCHES / "gate-on.yaml", "--components", "-", stdin=live)
    site.kubectl("replace", "-f", "-", stdin=rendered.stdout)
    assert ManagerProcess.of(api.get("Deployment", CORE)).args == (
        "--feature-gates=ClusterTopology=true,MachinePool=true",
    )
    await site.expect(Step.WEBHOOKS_MOVED, "wait until the old Pods are gone")
    api.purge("Pod", "second")
    await site.expect(Step.WEBHOOKS_MOVED)
    site.turn_entries("on")
    await site.expect(Step.STANDING_BY)
    assert api.get("ValidatingWebhookConfiguration", "capi-validating-webhook-configuration")["webhooks"] == original


async def test_the_component_turns_the_gate_and_the_entries_off_together(site, api, tmp_path):
    example.write(tmp_path / "core.yaml", [core_deployment(GATE_ON), *webhook_configurations("capi")])
    component = Path(*[".."] * (len(tmp_path.resolve().parts) - 1), *PATCHES.resolve().parts[1:])
    kustomization = {"resources": ["core.yaml"], "components": [str(component)]}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    site.handed_over()
    for obj in yaml.safe_load_all(site.kubectl("kustomize", tmp_path)):
        api.apply(obj)
    await site.expect(Step.HANDED_OVER)
    entries = api.get("ValidatingWebhookConfiguration", "capi-validating-webhook-configuration")["webhooks"]
    assert [each["name"] for each in entries if "matchConditions" not in each] == ["other.machine.cluster.x-k8s.io"]


async def test_each_wrong_combination(site, api):
    provider = {"cluster.x-k8s.io/provider": "control-plane-kubeadm"}
    api.create(example.cluster(labels={"shard": "a"}))
    for mistake, *faults in [
        (lambda: site.core(GATE_OFF, replicas=0), "is scaled to 0"),
        (lambda: site.core(f"{GATE_OFF},RuntimeSDK=true"), "add --feature-gates=RuntimeSDK=true"),
        (lambda: site.controller(ready=0), "webhooks have no ready Pod", "topologist has no ready Pod"),
        (lambda: site.controller(elect=False), "2 replicas that would all write"),
        (lambda: site.controller("--core-namespace=other"), f"set --core-namespace={api.namespace}"),
        (lambda: site.controller(account="nobody"), "let it list and watch Deployments and Pods"),
        (lambda: site.controller("--namespace=other"), f"nothing reconciles Cluster {api.namespace}/demo"),
        (lambda: site.controller("--cluster-selector=shard=b"), "nothing reconciles Cluster"),
        (lambda: site.controller("--watch-filter=b"), "nothing reconciles Cluster"),
        (lambda: site.controller("--cluster-selector=shard=a", f"--namespace=other,{api.namespace}"),),
        (lambda: site.lease(holder=""), "has no leader"),
        (lambda: site.lease(renewed=datetime(2020, 1, 1, tzinfo=UTC)), "has no leader"),
        (lambda: site.webhooks("topologist", ca=b""), "no caBundle"),
        (lambda: api.delete("MutatingWebhookConfiguration", "topologist"), "no webhook defaults Clusters"),
        (lambda: api.delete("Deployment", "topologist"), "webhooks have no ready Pod", "nothing reconciles topologies"),
        (lambda: site.webhooks("capi"), "ClusterTopology off but still answers"),
        (lambda: api.create(deployment("kubeadm", provider, GATE_OFF)), "still answers", "kubeadm has ClusterTopology"),
    ]:
        site.handed_over()
        mistake()
        await site.expect(Step.HANDED_OVER, *faults)


async def test_warnings_name_what_needs_care(site, api):
    site.handed_over()
    site.core(GATE_OFF, "--watch-filter=some")
    for name, reason in ("bad", "ReconcileFailed"), ("busy", "ClusterUpgrading"), ("braked", "ChangesHeld"):
        api.create(example.cluster(name))
        condition = {"type": "TopologyReconciled", "status": "False", "reason": reason, "message": ""}
        api.status("Cluster", name, {"conditions": [{**condition, "lastTransitionTime": "2026-01-01T00:00:00Z"}]})
    api.create(example.cluster("pinned", annotations={rollout.PIN: "example-1"}))
    found = await site.diagnosis()
    assert not found.faults
    parts = ["has --watch-filter", "/bad cannot be reconciled", "/busy in mid-upgrade"]
    parts += ["/braked has a held change", "/pinned has a held change"]
    assert all(part in warning for part, warning in zip(parts, found.warnings, strict=True)), found
    site.core(GATE_ON)
    assert f"has no effect on Cluster {api.namespace}/pinned" in (await site.diagnosis()).warnings[-1]


async def test_a_delete_hook_needs_the_teardown_webhooks_and_a_held_deletion_is_named(site, api):
    def register(core_namespace):
        _, validating = webhook_configurations("topologist")
        client = validating["webhooks"][0]["clientConfig"]
        client = {**client, "service": {**client["service"], "path": teardown.PATH}}
        validating["webhooks"] += [
            {**entry, "clientConfig": client, "rules": []} for entry in teardown_entries(core_namespace)
        ]
        api.apply(validating)

    site.handed_over()
    site.controller("--feature-gates=RuntimeSDK=true")
    await site.expect(Step.HANDED_OVER)
    typed = {"apiVersion": "runtime.cluster.x-k8s.io/v1beta2", "kind": "ExtensionConfig"}
    api.create({**typed, "metadata": {"name": "backup"}, "spec": {"clientConfig": {"url": "https://127.0.0.1"}}})
    hook = {"apiVersion": "hooks.runtime.cluster.x-k8s.io/v1alpha1", "hook": "BeforeClusterDelete"}
    api.status("ExtensionConfig", "backup", {"handlers": [{"name": "save.backup", "requestHook": hook}]})
    await site.expect(Step.HANDED_OVER, "without waiting for save.backup: register topologist's teardown webhooks")
    site.core(GATE_ON)
    await site.expect(Step.WEBHOOKS_MOVED, "register topologist's teardown webhooks")
    site.core(GATE_OFF)
    register("elsewhere")
    await site.expect(Step.HANDED_OVER, f"must match the accounts of {api.namespace}")
    register(api.namespace)
    await site.expect(Step.HANDED_OVER)

    api.create(example.cluster())
    start_deleting(api, Topology(api))
    (warning,) = (await site.diagnosis()).warnings
    assert f"deleting Cluster {api.namespace}/demo waits for BeforeClusterDelete" in warning
    assert keys.OK_TO_DELETE in warning
    api.merge("Cluster", "demo", {"metadata": {"annotations": {keys.OK_TO_DELETE: ""}}})
    assert not (await site.diagnosis()).warnings


def test_the_command_only_reads_and_tells_by_its_exit_status(site, cli, user):
    site.handed_over()
    reader = user(READ)
    result = cli("doctor", kubeconfig=reader.kubeconfig)
    assert (result.returncode, result.stdout.splitlines()[0]) == (0, "Step 4 of 4, handed over"), result
    assert "warning: not checked: create subjectaccessreviews" in result.stdout
    assert "Back: release any held change" in result.stdout
    assert {each.resource for each in reader.writes()} == {"subjectaccessreviews"}

    site.webhooks("capi")
    result = cli("doctor", kubeconfig=reader.kubeconfig)
    assert result.returncode == 1
    assert "fault: the core manager has ClusterTopology off" in result.stdout

    result = cli("doctor", kubeconfig=user([]).kubeconfig)
    assert (result.returncode, result.stdout) == (2, "")
    assert 'cannot list resource "deployments"' in result.stderr
