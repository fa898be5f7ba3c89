"""Reads what `doctor` checks. Nothing here changes an object."""

from collections.abc import Awaitable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

from api import rollout
from api.errors import UserError
from api.objects import Object, annotations_of, dig, group_of, labels_of, name_of
from reconciler.controllers.diagnostics.access import ACCESS_REVIEWS
from reconciler.controllers.migration import CLASS_CRD, old_stored_versions
from reconciler.core.desired.blueprint import class_of
from reconciler.core.desired.hooks import BEFORE_DELETE
from reconciler.core.handover import Handover, has_variable
from reconciler.core.rollout.overview import Held, Rollouts
from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound
from reconciler.kube.resource import LEASES, Resource
from reconciler.sources.caches import CLUSTERS, CRDS
from reconciler.sources.extensions.configs import CONFIGS
from reconciler.sources.fence import ADMISSION, handover_of, list_fence
from reconciler.sources.managers import CORE, CORE_NAMESPACE, DEPLOYMENTS, PODS, PROVIDER, ManagerProcess
from reconciler.sources.rollouts import load_rollouts
from reconciler.webhooks import teardown

T = TypeVar("T")

# The paths of the three webhooks that we replace, and what each does.
WEBHOOKS = {
    "/mutate-cluster-x-k8s-io-v1beta2-cluster": "defaults Clusters",
    "/validate-cluster-x-k8s-io-v1beta2-cluster": "validates Clusters",
    "/validate-cluster-x-k8s-io-v1beta2-clusterclass": "validates ClusterClasses",
}
CLUSTER_WEBHOOKS = tuple(path for path in WEBHOOKS if path.endswith("-cluster"))
OFF = "false"  # As an entry's condition.
_OURS = "topologist"
CONFIGURATIONS = {
    kind: Resource(ADMISSION, kind, f"{kind.lower()}s", namespaced=False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
}
_CLOCK_SKEW_SECONDS = 60  # Between this machine and the leader's.


@dataclass(frozen=True)
class Webhook:
    """An entry of a webhook configuration."""

    name: str
    path: str
    ours: bool
    has_ca: bool
    conditions: Sequence[str]  # The CEL expressions that select its requests.
    configuration: Object
    index: int


@dataclass(frozen=True)
class Controller:
    """A Deployment of `topologist run` that may write. What could not be read is None."""

    deployment: Object
    manager: ManagerProcess
    replicas: int
    ready: bool
    has_leader: bool | None
    may_watch_core: bool | None

    @property
    def core_namespace(self) -> str:
        return _core_namespace(self.manager)


@dataclass(frozen=True)
class Survey:
    core: Sequence[ManagerProcess]  # Its Deployments, then its Pods.
    core_deployments: Sequence[Object]
    providers: Sequence[ManagerProcess]
    controllers: Sequence[Controller]
    observers: Sequence[ManagerProcess]
    entries: Sequence[Webhook]
    fence: Sequence[Object]
    handover: Handover
    clusters: Sequence[Object]  # Those with a topology.
    pinned: Sequence[Held]
    old_pins: Sequence[Object]  # Clusters that topologist would put on a revision that may be out of date.
    delete_hooks: Sequence[str]
    old_stored_versions: Sequence[str]
    unread: Sequence[str]

    @property
    def webhooks(self) -> list[Webhook]:
        """Returns the entries that the API server calls."""
        return [each for each in self.entries if OFF not in each.conditions]


async def survey(client: Client) -> Survey:
    """Reads the cluster. Raises if what decides the step is unreadable; lists other failed reads in `unread`."""
    unread: list[str] = []
    managers = await client.list(DEPLOYMENTS, selector=PROVIDER)
    core = [each for each in managers if labels_of(each)[PROVIDER] == "cluster-api"]
    ours = await client.list(DEPLOYMENTS, selector=f"app.kubernetes.io/name={_OURS}")
    running = [(each, manager) for each in ours if (manager := ManagerProcess.of(each)).live]
    configurations = [each for resource in CONFIGURATIONS.values() for each in await client.list(resource)]
    crd = await _if_readable(client.get(CRDS, "", CLASS_CRD), unread)
    clusters = list(filter(class_of, await _if_readable(client.list(CLUSTERS), unread) or ()))
    rollouts = await load_rollouts(client)
    unread += rollouts.notes
    processes = [ManagerProcess.of(each) for each in (*core, *await client.list(PODS, selector=CORE))]
    fence = await _if_readable(list_fence(client), unread)
    handover = handover_of(processes, clusters, fence)
    return Survey(
        core=processes,
        core_deployments=core,
        providers=[ManagerProcess.of(each) for each in managers if each not in core],
        controllers=[
            await _controller(client, each, unread) for each, manager in running if not manager.has_switch("observe")
        ],
        observers=[manager for _, manager in running if manager.has_switch("observe")],
        entries=[webhook for each in configurations for webhook in _webhooks(each)],
        fence=fence or (),
        handover=handover,
        clusters=clusters,
        pinned=rollouts.under(handover).held(clusters),
        old_pins=[each for each in clusters if _has_old_pin(each, rollouts, handover)],
        delete_hooks=_delete_hooks(await _if_readable(client.list(CONFIGS), unread) or ()),
        old_stored_versions=old_stored_versions(crd) if crd else (),
        unread=list(dict.fromkeys(unread)),
    )


def _has_old_pin(cluster: Object, rollouts: Rollouts, handover: Handover) -> bool:
    """Returns whether a Cluster that follows its class has a pin, or would get one that may be behind the class."""
    if has_variable(cluster) or not (cls := class_of(cluster)):
        return False
    index = rollouts.index(cls.namespace)
    with suppress(UserError):  # A policy that is held pins nothing.
        if pin := index.pin_for(cluster):
            # While topologist is stopped, a policy's status does not follow the class.
            return bool(handover.fence_fault) or pin.revision != index.latest(cls)
    return rollout.PIN in annotations_of(cluster)


async def _if_readable(read: Awaitable[T], unread: list[str]) -> T | None:
    try:
        return await read
    except NotFound:
        return None
    except UserError as error:
        unread.append(str(error))
        return None


async def _controller(client: Client, deployment: Object, unread: list[str]) -> Controller:
    manager = ManagerProcess.of(deployment)
    leases = await _if_readable(
        client.list(LEASES, manager.value("leader-election-namespace") or manager.ref.namespace), unread
    )
    return Controller(
        deployment,
        manager,
        replicas=deployment["spec"]["replicas"],
        ready=bool(dig(deployment, "status", "readyReplicas")),
        has_leader=None if leases is None else any(_is_held(lease) for lease in leases),
        may_watch_core=await _if_readable(
            may_watch(client, manager, (DEPLOYMENTS, PODS), _core_namespace(manager)), unread
        ),
    )


def _core_namespace(manager: ManagerProcess) -> str:
    return manager.value("core-namespace") or CORE_NAMESPACE


def _is_held(lease: Object) -> bool:
    spec = lease.get("spec") or {}
    if not name_of(lease).startswith(_OURS) or not spec.get("holderIdentity") or not spec.get("renewTime"):
        return False
    age = (datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])).total_seconds()
    return bool(age < spec.get("leaseDurationSeconds", 0) + _CLOCK_SKEW_SECONDS)


async def may_watch(
    client: Client, manager: ManagerProcess, resources: Sequence[Resource], namespace: str = ""
) -> bool:
    """Asks whether watching is permitted, with an access review, which the server does not store."""
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{manager.ref.namespace}"]
    who = {"user": manager.user, "groups": groups}
    for resource in resources:
        group = group_of(resource.api_version)
        for verb in "list", "watch":
            what = {"namespace": namespace, "group": group, "resource": resource.plural, "verb": verb}
            review = await client.create(ACCESS_REVIEWS, {"spec": {**who, "resourceAttributes": what}})
            if not review["status"]["allowed"]:
                return False
    return True


def _webhooks(configuration: Object) -> Iterator[Webhook]:
    for index, entry in enumerate(configuration.get("webhooks") or ()):
        target = entry["clientConfig"]
        address = dig(target, "service", "path") or target.get("url", "")
        conditions = [each["expression"].strip() for each in entry.get("matchConditions") or ()]
        ours = name_of(configuration) == _OURS or dig(target, "service", "name") == f"{_OURS}-webhook"
        for path in (*WEBHOOKS, teardown.PATH) if ours else WEBHOOKS:
            if address.endswith(path):
                yield Webhook(entry["name"], path, ours, bool(target.get("caBundle")), conditions, configuration, index)


def _delete_hooks(extensions: Sequence[Object]) -> list[str]:
    handlers = (handler for each in extensions for handler in dig(each, "status", "handlers") or ())
    return [each["name"] for each in handlers if dig(each, "requestHook", "hook") == BEFORE_DELETE]
