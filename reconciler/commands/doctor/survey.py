"""Reads what `doctor` checks. Nothing here changes an object."""

from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

from api.errors import UserError
from api.objects import Object, dig, labels_of, name_of
from reconciler.controllers.diagnostics.access import ACCESS_REVIEWS
from reconciler.controllers.migration import CLASS_CRD, old_stored_versions
from reconciler.core.desired.blueprint import class_of
from reconciler.core.desired.hooks import BEFORE_DELETE
from reconciler.core.rollout.overview import Held
from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound
from reconciler.kube.resource import LEASES, Resource
from reconciler.sources.caches import CLUSTERS, CRDS
from reconciler.sources.extensions.configs import CONFIGS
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
_OURS = "topologist"
_CONFIGURATIONS = [
    Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s", namespaced=False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
]
_CLOCK_SKEW_SECONDS = 60  # Between this machine and the leader's.


@dataclass(frozen=True)
class Webhook:
    """An entry that the API server calls."""

    name: str
    path: str
    ours: bool
    has_ca: bool
    conditions: Sequence[str]  # The CEL expressions that select its requests.


@dataclass(frozen=True)
class Controller:
    """A Deployment of `topologist run` that may write. What could not be read is None."""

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
    providers: Sequence[ManagerProcess]
    controllers: Sequence[Controller]
    observers: Sequence[ManagerProcess]
    webhooks: Sequence[Webhook]
    clusters: Sequence[Object]  # Those with a topology.
    pinned: Sequence[Held]
    delete_hooks: Sequence[str]
    old_stored_versions: Sequence[str]
    unread: Sequence[str]


async def survey(client: Client) -> Survey:
    """Reads the cluster. Raises if what decides the step is unreadable; lists other failed reads in `unread`."""
    unread: list[str] = []
    managers = await client.list(DEPLOYMENTS, selector=PROVIDER)
    core = [each for each in managers if labels_of(each)[PROVIDER] == "cluster-api"]
    ours = await client.list(DEPLOYMENTS, selector=f"app.kubernetes.io/name={_OURS}")
    running = [(each, manager) for each in ours if (manager := ManagerProcess.of(each)).live]
    configurations = [each for resource in _CONFIGURATIONS for each in await client.list(resource)]
    crd = await _if_readable(client.get(CRDS, "", CLASS_CRD), unread)
    clusters = list(filter(class_of, await _if_readable(client.list(CLUSTERS), unread) or ()))
    rollouts = await load_rollouts(client)
    unread += rollouts.notes
    return Survey(
        core=[ManagerProcess.of(each) for each in (*core, *await client.list(PODS, selector=CORE))],
        providers=[ManagerProcess.of(each) for each in managers if each not in core],
        controllers=[
            await _controller(client, each, unread) for each, manager in running if not manager.has_switch("observe")
        ],
        observers=[manager for _, manager in running if manager.has_switch("observe")],
        webhooks=[webhook for each in configurations for webhook in _webhooks(each)],
        clusters=clusters,
        pinned=rollouts.held(clusters),
        delete_hooks=_delete_hooks(await _if_readable(client.list(CONFIGS), unread) or ()),
        old_stored_versions=old_stored_versions(crd) if crd else (),
        unread=list(dict.fromkeys(unread)),
    )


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
        manager,
        replicas=deployment["spec"]["replicas"],
        ready=bool(dig(deployment, "status", "readyReplicas")),
        has_leader=None if leases is None else any(_is_held(lease) for lease in leases),
        may_watch_core=await _if_readable(_may_watch(client, deployment, _core_namespace(manager)), unread),
    )


def _core_namespace(manager: ManagerProcess) -> str:
    return manager.value("core-namespace") or CORE_NAMESPACE


def _is_held(lease: Object) -> bool:
    spec = lease.get("spec") or {}
    if not name_of(lease).startswith(_OURS) or not spec.get("holderIdentity") or not spec.get("renewTime"):
        return False
    age = (datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])).total_seconds()
    return bool(age < spec.get("leaseDurationSeconds", 0) + _CLOCK_SKEW_SECONDS)


async def _may_watch(client: Client, deployment: Object, namespace: str) -> bool:
    """Asks whether watching is permitted, with an access review, which the server does not store."""
    home, pod = deployment["metadata"]["namespace"], deployment["spec"]["template"]["spec"]
    who = {
        "user": f"system:serviceaccount:{home}:{pod.get('serviceAccountName', 'default')}",
        "groups": ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{home}"],
    }
    for group, resource in ("apps", DEPLOYMENTS), ("", PODS):
        for verb in "list", "watch":
            what = {"namespace": namespace, "group": group, "resource": resource.plural, "verb": verb}
            review = await client.create(ACCESS_REVIEWS, {"spec": {**who, "resourceAttributes": what}})
            if not review["status"]["allowed"]:
                return False
    return True


def _webhooks(configuration: Object) -> Iterator[Webhook]:
    for entry in configuration.get("webhooks") or ():
        target = entry["clientConfig"]
        address = dig(target, "service", "path") or target.get("url", "")
        conditions = [each["expression"].strip() for each in entry.get("matchConditions") or ()]
        ours = name_of(configuration) == _OURS or dig(target, "service", "name") == f"{_OURS}-webhook"
        for path in (*WEBHOOKS, teardown.PATH) if ours else WEBHOOKS:
            if address.endswith(path) and "false" not in conditions:
                yield Webhook(entry["name"], path, ours, bool(target.get("caBundle")), conditions)


def _delete_hooks(extensions: Sequence[Object]) -> list[str]:
    handlers = (handler for each in extensions for handler in dig(each, "status", "handlers") or ())
    return [each["name"] for each in handlers if dig(each, "requestHook", "hook") == BEFORE_DELETE]
