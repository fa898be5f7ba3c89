"""Reads how far an upgrade has come from the Cluster's objects."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from api import keys
from api.errors import InvalidObject, UserError
from api.objects import Json, Object, Ref, dig, labels_of, present
from reconciler.core.desired import upgrade_plans
from reconciler.core.desired.hooks import Hooks, for_extension
from reconciler.core.desired.observed import Observed
from reconciler.core.desired.scope import Scope
from reconciler.core.desired.upgrade_plans import Span, UpgradePlans
from reconciler.core.desired.upgrades import ControlPlaneState, UpgradeState, WorkerState
from reconciler.core.questions import Asking, CallExtension, KubeletVersions, ask
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, POOL, Role
from reconciler.core.versions import VersionError, parse_version

WORKER_VERSION = ("spec", "template", "spec", "version")


def version_in_spec(role: Role, obj: Object | None) -> str:
    """Returns the version that the control plane or a worker has been given, which is empty if it has none."""
    return str(dig(obj, *(WORKER_VERSION if role.is_worker else ("spec", "version"))) or "")


def is_braked(scope: Scope) -> bool:
    is_set = any(keys.BRAKE in each.metadata.annotations for each in (scope.cluster, scope.blueprint.cls))
    return is_set and not scope.gates.upstream


def read_upgrade_state(observed: Observed, hooks: Hooks) -> Asking[tuple[UpgradeState, dict[Role, str]]]:
    """Reads the upgrade state. Also returns workers of unknown state, with the cause; they count as rolling."""
    scope = observed.scope
    annotations = scope.cluster.metadata.annotations
    parse_version(scope.topology.version)
    versions = {role: dig(observed.objects[role], *WORKER_VERSION) or "" for role in observed.workers()}
    plane, lowest, plans = None, None, UpgradePlans()
    if CONTROL_PLANE in observed.objects:
        plane = control_plane_state(observed.objects[CONTROL_PLANE])
        lowest = upgrade_plans.lowest(filter(None, versions.values()), plane.version)
        try:
            plans = yield from _plans(scope, Span(plane.version, lowest, scope.topology.version))
        except VersionError as error:
            if not (plane.provisioning or plane.upgrading) or plane.version == scope.topology.version:
                raise
            raise VersionError(
                f"{error}. It has not reached {plane.version}; if no Machine has come up with that, set spec.version "
                f"of {Ref.of(observed.objects[CONTROL_PLANE])} to {scope.topology.version} by hand"
            ) from None
    rolling, unknown = yield from _rolling(
        observed, upgrading=bool(plans or hooks.pending) or _was_upgrading(scope.object)
    )
    state = UpgradeState(
        target=scope.topology.version,
        control_plane=plane,
        workers=list(_workers(scope, versions)),
        rolling=frozenset({*rolling, *unknown}),
        lowest_worker=lowest,
        plans=plans,
        concurrency=_concurrency(annotations.get(keys.UPGRADE_CONCURRENCY, "")),
        recorded_step=annotations.get(keys.UPGRADE_STEP),
        braked=is_braked(scope),
        creating=CONTROL_PLANE in observed.leftovers,
    )
    return state, unknown


def control_plane_state(plane: Object) -> ControlPlaneState:
    version = dig(plane, "spec", "version")
    if not version or not isinstance(version, str):
        raise InvalidObject(Ref.of(plane), ("spec", "version"), "is not set")
    running = reported_versions(plane)
    if not running[0]:
        return ControlPlaneState(version, provisioning=True)
    try:
        wanted, parsed = parse_version(version), list(map(parse_version, running))
    except VersionError as error:
        raise InvalidObject(Ref.of(plane), (), str(error)) from None
    if any(first.precedence > second.precedence for first, second in itertools.pairwise(parsed)):
        raise InvalidObject(Ref.of(plane), ("status", "versions"), "is not in ascending order")
    return ControlPlaneState(version, upgrading=any(map(wanted.is_later_than, parsed)))


def reported_versions(plane: Object) -> list[str]:
    """Returns the versions that the control plane reports, lowest first."""
    entries = dig(plane, "status", "versions") or [{"version": dig(plane, "status", "version")}]
    return [str(dig(entry, "version") or "") for entry in entries]


def deployment_rolls(deployment: Object, machines: Sequence[Object]) -> bool:
    """Returns whether any of `machines` that the MachineDeployment selects is at another version than it."""
    version = dig(deployment, *WORKER_VERSION)
    selector = dig(deployment, "spec", "selector", "matchLabels") or {}
    for machine in machines if version else ():
        if selector.items() <= labels_of(machine).items():
            if not dig(machine, "spec", "version"):
                raise InvalidObject(Ref.of(machine), ("spec", "version"), "is not set")
            kubelet = dig(machine, "status", "nodeInfo", "kubeletVersion") or version
            if machine["spec"]["version"] != version or kubelet != version:
                return True
    return False


def pool_rolls(pool: Object) -> bool | None:
    """Returns whether any Node of the pool is at another version than it. None if only the Nodes can tell.

    `status.versions` counts what kubelets report, so it can lag but never runs ahead. It is trusted when it accounts
    for every Node.
    """
    version, nodes = dig(pool, *WORKER_VERSION), dig(pool, "status", "nodeRefs")
    if not version or not nodes:
        return False
    counts = dig(pool, "status", "versions") or []
    if any(count["version"] != version for count in counts):
        return True
    return False if sum(count.get("replicas", 0) for count in counts) == len(nodes) else None


def _rolling(observed: Observed, *, upgrading: bool) -> Asking[tuple[set[Role], dict[Role, str]]]:
    rolling, unknown = set(), {}
    # One scan of the Machines, however many workers there are.
    machines = defaultdict(list)
    if any(role.kind == DEPLOYMENT for role in observed.workers()):
        for machine in observed.of_cluster(keys.API_VERSION, "Machine"):
            machines[labels_of(machine).get(keys.DEPLOYMENT_NAME)].append(machine)
    for role in observed.workers():
        worker = observed.objects[role]
        rolls = pool_rolls(worker) if role.kind == POOL else deployment_rolls(worker, machines[role.name])
        if rolls is None and upgrading:
            nodes = tuple(node["name"] for node in worker["status"]["nodeRefs"])
            try:
                rolls = (yield from ask(KubeletVersions(observed.scope.ref, nodes))) != {dig(worker, *WORKER_VERSION)}
            except UserError as error:
                unknown[role] = str(error)
        if rolls:
            rolling.add(role)
    return rolling, unknown


def _was_upgrading(cluster: Object) -> bool:
    """Returns whether an upgrade was under way. The last pool still rolls after the plans are empty."""
    conditions = dig(cluster, "status", "conditions") or []
    return any(each["type"] == "TopologyReconciled" and "Upgrad" in each["reason"] for each in conditions)


def _plans(scope: Scope, span: Span) -> Asking[UpgradePlans]:
    if span.is_empty:
        return UpgradePlans()
    spec = scope.blueprint.cls.spec
    if not (handler := spec.upgrade.external.generate_upgrade_plan_extension):
        return upgrade_plans.complete(span, upgrade_plans.control_plane_steps(span, spec.kubernetes_versions))
    if not scope.gates.runtime_sdk:
        raise InvalidObject(scope.blueprint.cls.ref, ("spec", "upgrade", "external"), "needs gate RuntimeSDK")
    request = present(
        cluster=for_extension(scope.object),
        fromControlPlaneKubernetesVersion=span.control_plane,
        fromWorkersKubernetesVersion=span.workers,
        toKubernetesVersion=span.target,
    )
    response = yield from ask(CallExtension("GenerateUpgradePlan", handler, scope.ref, request, {}))
    try:
        return upgrade_plans.complete(
            span, *(_steps(response.get(f"{who}Upgrades")) for who in ("controlPlane", "workers"))
        )
    except VersionError as error:
        raise VersionError(f"extension {handler} gave a plan that cannot be followed: {error}") from None


def _steps(steps: Json) -> list[str]:
    if not isinstance(steps or [], list):
        raise VersionError("its steps are not a list")
    return [str(dig(step, "version")) for step in steps or []]


def _workers(scope: Scope, versions: dict[Role, str]) -> Iterator[WorkerState]:
    held_kinds = set()
    for role, member in scope.members.items():
        if role.is_worker:
            annotations = member.topology.metadata.annotations
            if keys.HOLD_UPGRADE_SEQUENCE in annotations:
                held_kinds.add(role.kind)
            yield WorkerState(role, versions.get(role), keys.DEFER_UPGRADE in annotations or role.kind in held_kinds)


def _concurrency(text: str) -> int:
    digits = text.removeprefix("+")
    return max(int(digits), 1) if digits.isascii() and digits.isdigit() and len(digits) < 19 else 1
