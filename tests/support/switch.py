"""The objects by which an installation of Cluster API and of topologist is recognised. No Pod really runs.

api.create(core_deployment(GATE_ON))        api.create(core_pod("old", GATE_ON))
api.create_all(webhook_configurations("capi"))                # or "topologist"
"""

import base64
from pathlib import Path

import yaml

GATE_ON = "--feature-gates=MachinePool=true,ClusterTopology=true"
GATE_OFF = "--feature-gates=MachinePool=true,ClusterTopology=false"
CORE = "capi-controller-manager"
CORE_LABELS = {"cluster.x-k8s.io/provider": "cluster-api"}
_SHIPPED = Path(__file__).parents[2] / "config" / "base" / "webhooks" / "webhooks.yaml"
_ENTRIES = {
    "Mutating": [("default", "mutate", "cluster")],
    "Validating": [("validation", "validate", "cluster"), ("validation", "validate", "clusterclass")],
}


def pod_spec(*args):
    return {"containers": [{"name": "manager", "image": "example.com/manager", "args": list(args)}]}


def deployment(name, labels, *args, replicas=1):
    template = {"metadata": {"labels": labels}, "spec": pod_spec(*args)}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "labels": labels}, "spec": spec}


def core_deployment(*args, replicas=1):
    return deployment(CORE, CORE_LABELS, *args, replicas=replicas)


def core_pod(name, *args):
    metadata = {"name": name, "labels": CORE_LABELS}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec(*args)}


def teardown_entries(core_namespace):
    """The shipped webhook entries that hold a deletion, for a core manager in that namespace."""
    _, validating = yaml.safe_load_all(_SHIPPED.read_text().replace("capi-system", core_namespace))
    return [entry for entry in validating["webhooks"] if ".teardown." in entry["name"]]


def webhook_configurations(owner, ca=b"certificate"):
    """Their entries have no rules, so the API server never calls them."""
    ours = owner == "topologist"

    def entry(name, action, kind):
        path = f"/{action}-cluster-x-k8s-io-v1beta2-{kind}"
        service = {"namespace": f"{owner}-system", "name": "topologist-webhook" if ours else "capi-webhook-service"}
        return {
            "name": f"{name}.{kind}.{'topologist.dev' if ours else 'cluster.x-k8s.io'}",
            "clientConfig": {"service": {**service, "path": path}, "caBundle": base64.b64encode(ca).decode()},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }

    return [
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": f"{kind}WebhookConfiguration",
            "metadata": {"name": owner if ours else f"capi-{kind.lower()}-webhook-configuration"},
            "webhooks": [entry(*each) for each in (*entries, *([] if ours else [("other", "validate", "machine")]))],
        }
        for kind, entries in _ENTRIES.items()
    ]
