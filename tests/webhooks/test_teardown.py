"""The hold on a Cluster's deletion, with the shipped webhook entries. An account plays the core manager."""

import base64
import contextlib

import pytest

from api import keys
from api.objects import name_of
from reconciler.sandbox.client import Api, ApiError
from tests.support import example
from tests.support.admission import refusal
from tests.support.extension import Extension
from tests.support.extension_setup import GATE, discovery, may_be_deleted, start_deleting
from tests.support.switch import teardown_entries
from tests.support.waiting import eventually

WAY_OUT = f"annotate the Cluster with {keys.OK_TO_DELETE}"
BINDING = "ClusterResourceSetBinding"
OWNED = ("MachineDeployment/general", "MachinePool/spot", "ControlPlane", "InfrastructureCluster")
ANY = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
BINDING_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "clusterresourcesetbindings.addons.cluster.x-k8s.io"},
    "spec": {
        "group": "addons.cluster.x-k8s.io",
        "scope": "Namespaced",
        "names": {"plural": "clusterresourcesetbindings", "kind": BINDING},
        "versions": [{"name": "v1beta2", "served": True, "storage": True, "schema": ANY}],
    },
}


class CoreManager:
    """Makes the core manager's requests as dry runs, which admission treats as real ones."""

    def __init__(self, client):
        self._client = client

    def delete(self, obj):
        return self._client.request("DELETE", f"{self._client.path(obj['kind'], name_of(obj))}?dryRun=All")

    def patch(self, cluster, **metadata):
        path = f"{self._client.path('Cluster', cluster)}?dryRun=All"
        return self._client.request("PATCH", path, {"metadata": metadata}, "application/merge-patch+json")

    def may_delete(self, obj):
        with contextlib.suppress(ApiError):
            return bool(self.delete(obj))
        return False


@pytest.fixture
def core(server, api, user, hooks, stack):
    """Registers the entries for this test's namespace, which is also the core manager's."""
    ca = base64.b64encode(server.authority.cert).decode()
    entries = [
        {
            **entry,
            "clientConfig": {
                "url": f"https://127.0.0.1:{hooks.port}{entry['clientConfig']['service']['path']}",
                "caBundle": ca,
            },
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": api.namespace}},
        }
        for entry in teardown_entries(api.namespace)
    ]
    typed = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    api.create({**typed, "metadata": {"name": api.namespace}, "webhooks": entries})
    client = Api(server.port, server.authority.client_context(), user().token, api.namespace)
    return CoreManager(stack.enter_context(contextlib.closing(client)))


@pytest.fixture
def extension(server, stack):
    served = stack.enter_context(Extension(server.authority))
    served.serve("BeforeClusterDelete", lambda request: {"retryAfterSeconds": 900, "message": "backing up"})
    return served


def create(api, demo):
    api.create_all([*example.class_objects(), example.cluster(pools=["spot"])])
    demo.reconciled()
    demo.adopt()
    return demo.objects()


def test_nothing_is_torn_down_until_the_hook_allows_it(api, controller, topology, hooks, core, extension, proxy):
    api.install_crds([BINDING_CRD])
    api.create(extension.config())
    running, demo = controller(GATE, *hooks.flags, proxy=proxy), topology()
    objects, machine = create(api, demo), demo.add_machine("general")
    typed = {"apiVersion": "addons.cluster.x-k8s.io/v1beta2", "kind": BINDING}
    binding = api.create({**typed, "metadata": {"name": "addons"}, "spec": {"clusterName": "demo"}})
    held = [*(objects[role] for role in OWNED), binding]
    assert all(map(core.may_delete, held))

    # The hold does not wait for our watch to show the deletion.
    running.settle()
    proxy.hold("clusters")
    start_deleting(api, demo)
    for obj in held:
        message = refusal(lambda obj=obj: core.delete(obj), 403)
        assert "waits for hook BeforeClusterDelete of extension vendor" in message
        assert WAY_OUT in message
    assert WAY_OUT in refusal(lambda: core.patch("demo", finalizers=None))
    assert not extension.requests("BeforeClusterDelete")
    proxy.release()
    assert WAY_OUT in demo.wait_for("Deleting", "BeforeClusterDelete: backing up")["message"]

    # Remediation, scaling, the core manager's other edits and a person's deletions go on.
    assert core.may_delete(machine)
    assert core.may_delete(objects["MachinePool/spot/infrastructure"])
    core.patch("demo", labels={"a": "b"})
    api.delete(BINDING, "addons")

    extension.serve("BeforeClusterDelete")
    api.merge("ExtensionConfig", "vendor", {"metadata": {"annotations": {"round": "2"}}})
    eventually(lambda: may_be_deleted(demo))
    assert all(core.may_delete(objects[role]) for role in OWNED)
    core.patch("demo", finalizers=None)


def test_a_hold_fails_closed_and_has_a_way_out(api, controller, topology, hooks, core, extension):
    api.create(extension.config())
    running, demo = controller(GATE, *hooks.flags), topology()
    plane = create(api, demo)["ControlPlane"]
    discovery(api)
    extension.stop()
    start_deleting(api, demo)
    demo.wait_for("ReconcileFailed", WAY_OUT)
    assert "of extension vendor" in refusal(lambda: core.delete(plane), 403)

    # An extension that was never discovered may have the hook.
    api.create({**extension.config(), "metadata": {"name": "new"}})
    api.delete("ExtensionConfig", "vendor")
    discovery(api, "new", status="False")
    assert "may have to wait for hook BeforeClusterDelete" in refusal(lambda: core.delete(plane), 403)

    api.merge("Cluster", "demo", {"metadata": {"annotations": {keys.OK_TO_DELETE: ""}}})
    assert core.may_delete(plane)

    # With no controller nothing goes, until the webhooks are removed.
    api.merge("Cluster", "demo", {"metadata": {"annotations": {keys.OK_TO_DELETE: None}}})
    running.stop()
    assert "objects.teardown.topologist.dev" in refusal(lambda: core.delete(plane), 500)
    api.delete("ValidatingWebhookConfiguration", api.namespace)
    eventually(lambda: core.may_delete(plane))


@pytest.mark.parametrize(
    ("flags", "selector"),
    [
        pytest.param([GATE], {"matchLabels": {"team": "other"}}, id="no extension serves the namespace"),
        pytest.param([], {}, id="gate RuntimeSDK is off"),
    ],
)
def test_nothing_is_held_without_a_hook(api, controller, topology, hooks, core, extension, flags, selector):
    api.create(extension.config(namespaceSelector=selector))
    running, demo = controller(*flags, *hooks.flags), topology()
    plane = create(api, demo)["ControlPlane"]
    # Paused, so that the answer cannot depend on our marking the Cluster first.
    api.merge("Cluster", "demo", {"spec": {"paused": True}})
    start_deleting(api, demo)
    assert core.may_delete(plane)
    core.patch("demo", finalizers=None)
    assert not may_be_deleted(demo)
    assert running.metric("topologist_admission_reviews_total", webhook="validate-teardown", result="allowed") == 2
