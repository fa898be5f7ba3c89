"""What the recorder and the tests must do alike: start a controller, act as providers, and read the results."""

import re
from collections.abc import Collection
from pathlib import Path

from api import keys
from api.objects import Object, dig, labels_of, name_of
from reconciler.core.plan.conditions import find_current
from reconciler.sandbox.client import Api, ApiError
from reconciler.sandbox.controller import http_get
from reconciler.sandbox.crds import sandbox_crds
from reconciler.sandbox.process import free_port
from reconciler.sandbox.provider import CONTROL_PLANE_KINDS
from reconciler.sandbox.server import Server

NAMESPACE = "recorded"
RUN_FLAGS = (
    f"--namespace={NAMESPACE}",
    "--template-quiet-period=300ms",
    "--leader-elect",
    f"--leader-election-namespace={NAMESPACE}",
)
METRICS_ENV = {"PYTHONPATH": str(Path(__file__).parent / "site")}
_AVAILABLE = {"type": "Available", "status": "True", "reason": "Available", "message": ""}


def metrics_flags(server: Server) -> list[str]:
    """Returns the flags of `topologist run` that turn on every metric."""
    folder = server.folder / "release-webhook"
    folder.mkdir(exist_ok=True)
    server.authority.serving().write(folder, "tls")
    webhook = f"--webhook-port={free_port()}", f"--webhook-cert-dir={folder}"
    return ["--per-cluster-metrics", "--feature-gates=RuntimeSDK=true", *webhook]


def metrics(port: int) -> Object:
    """Returns the type, labels and HELP text of each of our metrics. The controller must run with METRICS_ENV."""
    pattern = r"^# HELP (topologist_\w+) (.*) labels=(.*)\n# TYPE \1 (\w+)$"
    return {
        name: {"type": kind, "labels": sorted(filter(None, labels.split(","))), "help": text}
        for name, text, labels, kind in re.findall(pattern, http_get(port, "/metrics")[1], re.MULTILINE)
        if not name.endswith("_created")  # The client library adds these once a metric has a series.
    }


def stored(api: Api) -> list[Object]:
    """Lists every custom resource and Secret in the namespace."""
    kinds = sorted(crd["spec"]["names"]["kind"] for crd in sandbox_crds() if crd["spec"]["scope"] == "Namespaced")
    return [obj for kind in (*kinds, "Secret") for obj in api.list(kind, NAMESPACE)]


def reason(obj: Object, condition: str) -> str | None:
    """Returns the reason of a condition, or None unless it is of the object's current generation."""
    found = find_current(obj, condition)
    return str(found["reason"]) if found else None


def report_ready(api: Api, stuck: Collection[str] = ()) -> None:
    """Reports every Cluster as Available, and its machines as up to date unless it is `stuck`."""
    for kind in (*CONTROL_PLANE_KINDS, "MachineDeployment", "MachinePool"):
        for obj in api.list(kind, NAMESPACE):
            generation, spec = obj["metadata"]["generation"], obj["spec"]
            if dig(obj, "status", "observedGeneration") == generation or labels_of(obj)[keys.CLUSTER_NAME] in stuck:
                continue
            status = dict.fromkeys(("replicas", "upToDateReplicas", "availableReplicas"), spec["replicas"])
            version = {"version": spec["version"]} if kind in CONTROL_PLANE_KINDS else {}
            _report(api, obj, {**status, **version, "observedGeneration": generation})
    for obj in api.list("Cluster", NAMESPACE):
        if not reason(obj, "Available"):
            meta = obj["metadata"]
            when = {"observedGeneration": meta["generation"], "lastTransitionTime": meta["creationTimestamp"]}
            others = [each for each in dig(obj, "status", "conditions") or () if each["type"] != "Available"]
            _report(api, obj, {"conditions": [_AVAILABLE | when, *others]})


def _report(api: Api, obj: Object, status: Object) -> None:
    patch = {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"]}, "status": status}
    try:
        api.request("PATCH", f"{api.path_of(obj)}/status?fieldManager=provider", patch, "application/merge-patch+json")
    except ApiError as error:
        if error.code != 409:  # The next call tries again.
            raise


def names(objects: dict[str, Object]) -> dict[str, str]:
    return {role: name_of(obj) for role, obj in objects.items()}
