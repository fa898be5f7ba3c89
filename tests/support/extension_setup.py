"""What the tests of extensions share."""

from api import keys
from api.objects import annotations_of, dig
from reconciler.core.plan.conditions import find
from tests.support import example
from tests.support.waiting import eventually

GATE = "--feature-gates=RuntimeSDK=true"
WORKER = "MachineDeployment/general/infrastructure"
LIFECYCLE = (
    *("BeforeClusterCreate", "AfterControlPlaneInitialized", "BeforeClusterUpgrade", "BeforeControlPlaneUpgrade"),
    *("AfterControlPlaneUpgrade", "BeforeWorkersUpgrade", "AfterWorkersUpgrade", "AfterClusterUpgrade"),
    "BeforeClusterDelete",
)
FLAVOUR = {"name": "flavour", "required": True, "schema": {"openAPIV3Schema": {"type": "string", "default": "mild"}}}


def class_using(extension, *hooks, name="example", **external):
    """The example class with a last patch, `vendor`, that names the extension's handlers of those hooks."""
    cls = example.cluster_class()
    cls["metadata"]["name"] = name
    fields = {f"{hook[0].lower()}{hook[1:]}Extension": extension.handler(hook) for hook in hooks}
    cls["spec"]["patches"].append({"name": "vendor", "external": {**fields, **external}})
    return cls


def inner_spec(template):
    return template["spec"]["template"]["spec"]


def discovery(api, name="vendor", status="True", message=""):
    """Waits for the Discovered condition, and gives the ExtensionConfig."""

    def check():
        config = api.get("ExtensionConfig", name)
        condition = find(config, "Discovered")
        assert dig(condition, "observedGeneration") == config["metadata"]["generation"], config
        assert condition["status"] == status, condition
        assert message in condition["message"], condition
        return config

    return eventually(check)


def pending(demo):
    return annotations_of(demo.cluster).get(keys.PENDING_HOOKS, "")


def initialize(api, demo):
    """What the control plane's and the Cluster's own controllers report."""
    demo.report_control_plane()
    condition = {"type": "ControlPlaneInitialized", "status": "True", "reason": "Initialized", "message": ""}
    conditions = [*demo.cluster["status"]["conditions"], {**condition, "lastTransitionTime": "2026-01-01T00:00:00Z"}]
    api.status("Cluster", demo.name, {"conditions": conditions}, demo.namespace)


def start_deleting(api, demo):
    api.merge("Cluster", demo.name, {"metadata": {"finalizers": ["cluster.cluster.x-k8s.io"]}}, demo.namespace)
    api.delete("Cluster", demo.name, demo.namespace)


def may_be_deleted(demo):
    return keys.OK_TO_DELETE in annotations_of(demo.cluster)
