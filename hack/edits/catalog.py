"""Lists the edits to choose from, by family. Each one is a function from the present settings to changes.

None may start a rollout or a remediation that never ends, as a lane waits for its Cluster to come to rest.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeAlias

from api.objects import Json, Object, same
from hack.edits.settings import KUBEADM, WORKER_CLASSES, WORKERS, Changes, arguments, node_check, read


@dataclass(frozen=True)
class Context:
    """What an edit may read. `worker` is the MachineDeployment to edit, which need not exist."""

    settings: Object
    rng: random.Random
    now: datetime
    worker: str

    def path(self, pattern: str) -> str:
        worker_class = read(self.settings, f"{WORKERS} {self.worker} class") or "general"
        return pattern.format(worker=self.worker, worker_class=worker_class)

    def read(self, pattern: str) -> Json:
        return read(self.settings, self.path(pattern))


Choice: TypeAlias = Callable[[Context], Changes]

INIT, JOIN = f"{KUBEADM} initConfiguration", f"{KUBEADM} joinConfiguration"
CONFIGURATION = f"{KUBEADM} clusterConfiguration"
BOOTSTRAP = "bootstrap spec"
TOPOLOGY = "cluster spec topology"
PLANE, PLANE_CLASS = f"{TOPOLOGY} controlPlane", "class spec controlPlane"
WORKER, WORKER_CLASS = f"{WORKERS} {{worker}}", f"{WORKER_CLASSES} {{worker_class}}"
EXPIRY_DAYS = "controlPlane spec rollout before certificatesExpiryDays"
_AUTOSCALER = "metadata annotations cluster.x-k8s.io/cluster-api-autoscaler-node-group"
_LAST_MINOR = 36


def field(paths: str | Sequence[str], *values: Json) -> Choice:
    """Sets one field, or several alike, to another of `values`. None among them removes it."""
    patterns = [paths] if isinstance(paths, str) else paths

    def choose(context: Context) -> Changes:
        others = [value for value in values if not same(value, context.read(patterns[0]))]
        return dict.fromkeys(map(context.path, patterns), context.rng.choice(others or values))

    return choose


def fields(parents: Sequence[str], table: Mapping[str, Sequence[Json]]) -> list[Choice]:
    """Returns an edit for each field of the table under each parent."""
    return [field(f"{parent} {path}", *values) for parent in parents for path, values in table.items()]


def together(*choices: Choice) -> Choice:
    return lambda context: {path: value for choice in choices for path, value in choice(context).items()}


def rollout_after(parent: str) -> Choice:
    """Sets `rollout.after` to before every Machine was created, to a moment ago, or to next year; or removes it."""

    def choose(context: Context) -> Changes:
        offsets = (timedelta(days=-400), timedelta(seconds=-2), timedelta(days=400))
        times = [(context.now + offset).strftime("%Y-%m-%dT%H:%M:%SZ") for offset in offsets]
        return {context.path(f"{parent} rollout after"): context.rng.choice([*times, times[1], None])}

    return choose


def version(minors: int, patches: int = 0) -> Choice:
    def choose(context: Context) -> Changes:
        _, minor, patch = context.read(f"{TOPOLOGY} version").split(".")
        if minors == 1 and int(minor) >= _LAST_MINOR:
            return {}
        return {f"{TOPOLOGY} version": f"v1.{int(minor) + minors}.{int(patch) + patches}"}

    return choose


def _add_worker(context: Context) -> Changes:
    present = context.read(WORKERS) or {}
    if len(present) >= 2:
        return {}
    name = context.rng.choice([name for name in "abcd" if name not in present])
    return {f"{WORKERS} {name}": {"class": context.rng.choice(["general", "batch"]), "replicas": 1}}


def _rename_worker(context: Context) -> Changes:
    name = context.rng.choice([name for name in "abcd" if name not in (context.read(WORKERS) or {})])
    return {context.path(WORKER): None, f"{WORKERS} {name}": context.read(WORKER)}


def _rebase(context: Context) -> Changes:
    return {"class name": f"lab-{context.rng.randrange(10**6)}"}


_FILE = {"path": "/etc/lab.conf", "content": "one"}
_OTHER_FILE = {"path": "/etc/site.conf", "content": "two"}
_VOLUME = {"name": "audit", "hostPath": "/var/audit", "mountPath": "/var/audit"}
_NODE: dict[str, Sequence[Json]] = {
    "nodeRegistration kubeletExtraArgs": (
        arguments(node_labels="site=lab", max_pods="60"),
        arguments(max_pods="60", node_labels="site=lab"),
        arguments(max_pods="90", node_labels="site=lab"),
    ),
    "nodeRegistration taints": (None, [], [{"key": "lab", "effect": "PreferNoSchedule"}]),
    "nodeRegistration imagePullPolicy": (None, "IfNotPresent", "Always"),
    "nodeRegistration imagePullSerial": (None, False, True),
    "nodeRegistration ignorePreflightErrors": (None, ["Swap", "Mem"], ["Mem", "Swap"]),
    "skipPhases": (None, ["preflight"]),
    "patches directory": (None, "/etc/patches"),
    "timeouts tlsBootstrapSeconds": (None, 0, 300),
}
_SHARED: dict[str, Sequence[Json]] = {
    "files": (None, [_FILE], [_FILE | {"append": False}], [_FILE, _OTHER_FILE], [_OTHER_FILE, _FILE]),
    "preKubeadmCommands": (None, ["sync", "date"], ["date", "sync"]),
    "verbosity": (None, 0, 4),
    "ntp enabled": (None, False, True),
    "users": (None, [{"name": "ops"}], [{"name": "ops", "lockPassword": False}]),
}
_DISCOVERY: dict[str, Sequence[Json]] = {
    "discovery bootstrapToken unsafeSkipCAVerification": (None, False, True),
    "discovery bootstrapToken apiServerEndpoint": (None, "api.lab.example:6443"),
}
_METADATA: dict[str, Sequence[Json]] = {
    "metadata labels tier": (None, "gold", "tin"),
    "metadata annotations lab.example/note": (None, "one", "two"),
}
_IN_PLACE: dict[str, Sequence[Json]] = {
    "deletion nodeDrainTimeoutSeconds": (None, 0, 20),
    "deletion nodeDeletionTimeoutSeconds": (None, 5),
    "readinessGates": (None, [{"conditionType": "InfrastructureReady"}]),
}
_HEALTH: dict[str, Sequence[Json]] = {
    "healthCheck checks unhealthyNodeConditions": (None, node_check(600), node_check(1200)),
    "healthCheck checks nodeStartupTimeoutSeconds": (None, 0, 1200),
    "healthCheck remediation triggerIf unhealthyLessThanOrEqualTo": (None, 0, "50%"),
}
_STARTUP = "spec backend inMemory vm provisioning"
_MACHINE: dict[str, Sequence[Json]] = {
    f"{_STARTUP} startupDuration": ("10ms", "20ms", "30ms"),
    f"{_STARTUP} startupJitter": (None, "0", "0.1"),
}
_STRATEGIES = (
    None,
    {"type": "OnDelete"},
    {"type": "RollingUpdate"},
    {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
)
_SCALE = together(
    field(f"{WORKER} replicas", None, 0, 1, 2, 3),
    field([f"{WORKER} {_AUTOSCALER}-min-size", f"{WORKER} {_AUTOSCALER}-max-size"], None),
)
_OUTDATE_WORKERS = [
    field(f"workerMachine {_STARTUP} startupDuration", "10ms", "20ms", "30ms"),
    field(f"{TOPOLOGY} variables banner", None, "hello", "welcome"),
    field(f"{WORKER} failureDomain", None, "east", "west"),
]

FAMILIES: dict[str, Sequence[Choice]] = {
    "init": [
        *fields([INIT], _NODE),
        field(f"{INIT} localAPIEndpoint bindPort", None, 6443),
        field(f"{INIT} bootstrapTokens", None, [{"token": "labtok.0000000000000000"}]),
    ],
    "join": [
        *fields([JOIN], _NODE),
        field(f"{JOIN} caCertPath", None, "/etc/kubernetes/pki/ca.crt"),
        field(f"{JOIN} controlPlane", None, {}, {"localAPIEndpoint": {"bindPort": 6443}}),
    ],
    "init and join": [field([f"{INIT} {path}", f"{JOIN} {path}"], *values) for path, values in _NODE.items()],
    "kubeadm": [
        *fields([KUBEADM], _SHARED),
        field(f"{CONFIGURATION} apiServer certSANs", ["api.lab.example", "lab"], ["lab", "api.lab.example"]),
        field(f"{CONFIGURATION} apiServer extraVolumes", None, [_VOLUME], [_VOLUME | {"readOnly": False}]),
        field(f"{CONFIGURATION} scheduler extraArgs", None, arguments(v="2", profiling="false")),
        field(f"{CONFIGURATION} etcd local extraArgs", None, arguments(snapshot_count="5000")),
        field(f"{CONFIGURATION} imageRepository", None, "registry.k8s.io"),
    ],
    "kubeadm defaults and ignored fields": [
        *fields([JOIN], _DISCOVERY),
        field(f"{KUBEADM} format", None, "cloud-config"),
        field([f"{at} nodeRegistration imagePullPolicy" for at in (INIT, JOIN)], None, "IfNotPresent"),
        field([f"{at} timeouts controlPlaneComponentHealthCheckSeconds" for at in (INIT, JOIN)], None, 300),
        field(f"{CONFIGURATION} dns imageRepository", None, "registry.lab.example"),
    ],
    "feature gates": [
        field(f"{CONFIGURATION} featureGates ControlPlaneKubeletLocalMode", None, True),
        field(f"{CONFIGURATION} featureGates ControlPlaneKubeletLocalMode", None, True, False),
        field(f"{CONFIGURATION} featureGates RootlessControlPlane", None, False),
    ],
    "API versions": [
        *fields(["controlPlane", "bootstrap"] * 2, {"version": ("v1beta1", "v1beta2")}),
        *fields(["controlPlaneMachine", "workerMachine", "infrastructure"], {"version": ("v1beta1", "v1beta2")}),
        *fields([KUBEADM, BOOTSTRAP], {"useExperimentalRetryJoin": (None, True)}),
        field(f"{CONFIGURATION} clusterName", None, "lab"),
        field(f"{CONFIGURATION} networking dnsDomain", None, "lab.local"),
    ],
    "bootstrap": [
        *fields([BOOTSTRAP], _SHARED),
        *fields([f"{BOOTSTRAP} joinConfiguration"], _NODE | _DISCOVERY),
        field(f"{BOOTSTRAP} format", None, "cloud-config"),
        field(f"{BOOTSTRAP} joinConfiguration nodeRegistration imagePullPolicy", None, "IfNotPresent"),
        field(f"{BOOTSTRAP} initConfiguration skipPhases", None, ["preflight"]),
    ],
    "machine templates": [
        *fields(["controlPlaneMachine", "workerMachine"], _MACHINE),
        *fields(["controlPlaneMachine", "workerMachine", "bootstrap"], {"copy": (None, 1, 2)}),
    ],
    "variables": [
        field(f"{TOPOLOGY} variables banner", None, "lab", "hello"),
        field(f"{TOPOLOGY} variables region", None, "north", "south"),
        field(f"{TOPOLOGY} variables owner", None, "ann", "bo"),
        field(f"{TOPOLOGY} variables hardened", None, False, True),
        field(f"{WORKER} variables overrides banner", None, "lab", "hello"),
        field(f"{WORKER} variables overrides region", None, "south"),
        field(f"{PLANE} variables overrides region", None, "north", "south"),
        field("class spec variables banner default", "lab", "hello"),
        field("class spec patches harden command", "harden", "harden --all"),
        field("class spec patches banner enabledIf", None, "true", "false"),
        field("class spec patches region command", "echo {{ .region }}", "echo north"),
    ],
    "metadata": [
        *fields([PLANE, PLANE_CLASS, WORKER, WORKER_CLASS, "cluster"], _METADATA),
        *fields(["controlPlane", "controlPlaneMachine", "workerMachine", "bootstrap", "infrastructure"], _METADATA),
        field("controlPlane spec machineTemplate metadata labels rack", None, "one"),
    ],
    "in place": [
        *fields([PLANE, PLANE_CLASS, WORKER, WORKER_CLASS], _IN_PLACE),
        *fields([WORKER, WORKER_CLASS], {"minReadySeconds": (None, 0, 1), "deletion order": (None, "Newest")}),
        field("controlPlane spec machineTemplate spec deletion nodeDrainTimeoutSeconds", None, 30),
        field("controlPlane spec machineNaming template", None, "{{ .kubeadmControlPlane.name }}-m-{{ .random }}"),
        field(f"{WORKER_CLASS} naming template", None, "{{ .cluster.name }}-w-{{ .random }}"),
        field("cluster spec clusterNetwork pods cidrBlocks", None, ["10.8.0.0/16"]),
    ],
    "health checks": [
        *fields([PLANE, PLANE_CLASS, WORKER, WORKER_CLASS], _HEALTH),
        *fields([PLANE, WORKER], {"healthCheck enabled": (None, False)}),
        field(f"{WORKER} healthCheck remediation maxInFlight", None, 1),
        field("controlPlane spec remediation maxRetry", None, 2),
        field(
            [f"{WORKER} metadata annotations cluster.x-k8s.io/{a}" for a in ("remediate-machine", "skip-remediation")],
            *(None, ""),
        ),
    ],
    "failure domains": fields([WORKER, WORKER_CLASS], {"failureDomain": (None, "east", "west")}),
    "replicas": [
        _SCALE,
        _SCALE,
        together(
            field(f"{WORKER} replicas", None),
            field(f"{WORKER} {_AUTOSCALER}-min-size", "1", "2"),
            field(f"{WORKER} {_AUTOSCALER}-max-size", "2"),
        ),
        field(f"{PLANE} replicas", None, 1),
    ],
    "control plane replicas": [field(f"{PLANE} replicas", None, 1, 3, 3)],
    "workers": [
        _add_worker,
        _add_worker,
        _rename_worker,
        field(WORKER, None),
        field(f"{WORKER} class", "general", "batch"),
    ],
    "rebase": [_rebase],
    "versions": [
        version(0, 1),
        version(1),
        version(1),
        field(f"{WORKER} metadata annotations topology.cluster.x-k8s.io/defer-upgrade", None, ""),
    ],
    "strategies": [
        field(f"{WORKER} rollout strategy", *_STRATEGIES),
        field(f"{WORKER_CLASS} rollout strategy", *_STRATEGIES, {"type": "OnDelete"}),
        field(f"{WORKER} rollout", None, {"strategy": {"type": "OnDelete"}}),
        rollout_after(WORKER),
    ],
    "backlog": [*_OUTDATE_WORKERS, _SCALE, *(together(choice, _SCALE) for choice in _OUTDATE_WORKERS[:1])],
    "control plane rollouts": [
        rollout_after(PLANE),
        rollout_after(PLANE),
        field(EXPIRY_DAYS, None, 14, 60),
        field("controlPlane spec rollout strategy", None, {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}),
    ],
    "refused": [
        field(f"{CONFIGURATION} certificatesDir", "/etc/lab/pki"),
        field(f"{PLANE} replicas", 2),
        field(f"{TOPOLOGY} variables banner", "far too long for it"),
        field(f"{WORKER} class", "unknown"),
        field(f"{BOOTSTRAP} files", [_FILE, _FILE]),
        field("class spec patches banner command", "{{ fail .banner }}"),
        version(2),
        version(-1),
    ],
}
