"""Which version the control plane and each worker get in this reconcile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from reconciler.core.desired import hooks as hook
from reconciler.core.desired.hooks import Hooks, plan_fields
from reconciler.core.desired.upgrade_plans import UpgradePlans
from reconciler.core.questions import Asking
from reconciler.core.roles import CONTROL_PLANE, WORKER_KINDS, Role
from reconciler.core.versions import VersionError


@dataclass(frozen=True)
class ControlPlaneState:
    version: str
    provisioning: bool = False
    upgrading: bool = False


@dataclass(frozen=True)
class WorkerState:
    role: Role
    version: str | None  # None if it does not exist.
    deferred: bool = False


@dataclass(frozen=True)
class UpgradeState:
    target: str
    control_plane: ControlPlaneState | None
    workers: Sequence[WorkerState] = ()  # Those in the topology, in its order.
    rolling: frozenset[Role] = frozenset()  # Also those that have left the topology.
    lowest_worker: str | None = None
    plans: UpgradePlans = UpgradePlans()  # noqa: RUF009 (frozen)
    concurrency: int = 1
    recorded_step: str | None = None  # The upgrade-step annotation.
    braked: bool = False  # By the brake, or by a rollout.
    awaits_turn: bool = False  # It is a rollout, which may take days.
    creating: bool = False  # The Cluster does not refer to its control plane yet.


class Mark(Enum):
    """Why a control plane or worker is not simply at the target."""

    STARTING = "takes its next version"
    PENDING = "waits for its turn to upgrade"
    DEFERRED = "has its upgrade deferred by an annotation"
    PENDING_CREATE = "waits for the control plane"


@dataclass(frozen=True)
class Decision:
    versions: Mapping[Role, str]
    marks: Mapping[Role, Mark]


class _Move(Enum):
    STAY = 1
    WAIT_FOR_WORKERS = 2
    STEP = 3


def decide(now: UpgradeState, hooks: Hooks) -> Asking[Decision]:
    """Decides the versions: the control plane's first, then the workers' in order."""
    versions, marks = {CONTROL_PLANE: now.target}, {}
    plane, move = now.control_plane, _Move.STAY
    if plane:
        move = yield from _control_plane(now, plane, hooks)
        versions[CONTROL_PLANE] = now.plans.control_plane[0] if move is _Move.STEP else plane.version
        if plane.version != now.target:
            marks[CONTROL_PLANE] = Mark.STARTING if move is _Move.STEP else Mark.PENDING

    busy = plane is not None and (plane.upgrading or (plane.provisioning and not now.creating))
    blocked = hook.AFTER_CONTROL_PLANE in hooks.blocking or hook.BEFORE_WORKERS in hooks.blocking
    may_create = not (busy or blocked or CONTROL_PLANE in marks)
    may_upgrade = not (busy or blocked or now.braked) and (may_create or move is _Move.WAIT_FOR_WORKERS)
    slots = {kind: now.concurrency - sum(role.kind == kind for role in now.rolling) for kind in WORKER_KINDS}
    for worker in now.workers:
        role = worker.role
        versions[role], mark = _worker(now, worker, may_create, may_upgrade and slots[role.kind] > 0)
        if mark is Mark.PENDING_CREATE and plane and now.awaits_turn and not (busy or blocked):
            versions[role], mark = plane.version, None  # It is upgraded with the others.
        if mark:
            marks[role] = mark
        if mark is Mark.STARTING and role not in now.rolling:
            slots[role.kind] -= 1
    return Decision(versions, marks)


def _control_plane(now: UpgradeState, plane: ControlPlaneState, hooks: Hooks) -> Asking[_Move]:
    current, plans = plane.version, plan_fields(now.plans)
    following = now.plans.control_plane[:1]
    reached = {"kubernetesVersion": current, **plans}

    def moving(start: str | None, end: str) -> dict[str, object]:
        return {"fromKubernetesVersion": start or "", "toKubernetesVersion": end, **plans}

    if plane.provisioning or plane.upgrading:
        return _Move.STAY
    # If a reconcile ended between recording a step and taking it, its pending hooks belong after that step.
    if following == (now.recorded_step,) and hook.AFTER_CONTROL_PLANE in hooks.pending:
        return _Move.STAY if now.braked or now.rolling else _Move.STEP
    if (yield from hooks.still_pending(hook.AFTER_CONTROL_PLANE, **reached)):
        return _Move.STAY
    if (yield from hooks.still_pending(hook.BEFORE_WORKERS, **moving(now.lowest_worker, current))):
        return _Move.STAY
    if now.plans.workers[:1] == (current,):
        return _Move.WAIT_FOR_WORKERS
    if now.rolling:
        return _Move.STAY
    if (yield from hooks.still_pending(hook.AFTER_WORKERS, **reached)):
        return _Move.STAY
    if current == now.target or now.braked:
        return _Move.STAY
    if not following:
        raise VersionError(f"the control plane has {current}, the same version spelt another way; use that spelling")
    if hook.AFTER_UPGRADE not in hooks.pending:
        if hooks.annotation_blocks_upgrade() or (
            yield from hooks.blocks(hook.BEFORE_UPGRADE, **moving(current, now.target))
        ):
            return _Move.STAY
        hooks.add_pending(hook.AFTER_UPGRADE)
    if (yield from hooks.blocks(hook.BEFORE_CONTROL_PLANE, **moving(current, following[0]))):
        return _Move.STAY
    hooks.add_pending(hook.AFTER_CONTROL_PLANE)
    if now.plans.workers[:1] == following:
        hooks.add_pending(hook.BEFORE_WORKERS, hook.AFTER_WORKERS)
    return _Move.STEP


def _worker(now: UpgradeState, worker: WorkerState, may_create: bool, may_upgrade: bool) -> tuple[str, Mark | None]:
    if worker.version is None:
        return now.target, None if may_create else Mark.PENDING_CREATE
    if worker.version == now.target:
        return now.target, None
    if worker.deferred:
        return worker.version, Mark.DEFERRED
    if not may_upgrade:
        return worker.version, Mark.PENDING
    if not now.plans.workers:
        raise VersionError(
            f"{worker.role} has {worker.version or 'no version'}, and no upgrade plan leads on from there"
        )
    if worker.version == now.plans.workers[0]:
        return worker.version, Mark.PENDING
    return now.plans.workers[0], Mark.STARTING
