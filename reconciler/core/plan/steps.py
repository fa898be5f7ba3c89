"""A plan is data: commands print it, the controller performs it, and tests compare it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from api.objects import Object
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.draft import Draft
from reconciler.core.desired.upgrade_plans import UpgradePlans
from reconciler.core.plan.changes import Change
from reconciler.core.plan.conditions import Outcome
from reconciler.core.plan.impact.ruling import IN_PLACE, Impact, Ruling
from reconciler.core.roles import CLUSTER, Role


@dataclass(frozen=True)
class Create:
    """Creates an object. With a predecessor it is a rotation, and `changes` are what forced it."""

    role: Role
    object: Object
    predecessor: str = ""
    changes: tuple[Change, ...] = ()
    ruling: Ruling = IN_PLACE  # For an object that replaces none.


@dataclass(frozen=True)
class Update:
    role: Role
    object: Object
    current: Object
    changes: tuple[Change, ...]


@dataclass(frozen=True)
class Delete:
    role: Role
    object: Object


@dataclass(frozen=True)
class PatchCluster:
    """Brings the Cluster from `current` to `object`: labels, annotations, references and variable defaults."""

    object: Object
    current: Object
    role: Role = CLUSTER


@dataclass(frozen=True)
class Repair:
    """Repairs the managedFields of `object`, and nothing else."""

    role: Role
    object: Object


Step: TypeAlias = Create | Update | Delete | PatchCluster | Repair


def rulings_of(step: Step) -> list[Ruling]:
    changes = step.changes if isinstance(step, Create | Update) else ()
    return [*(change.ruling for change in changes), *([step.ruling] if isinstance(step, Create) else [])]


def impact_of(step: Step) -> Impact:
    """Returns the worst that a step may do to machines."""
    return max((ruling.impact for ruling in rulings_of(step)), default=Impact.IN_PLACE)


@dataclass(frozen=True)
class Hold:
    """A step that is not taken in this reconcile. An Update here has only the changes that wait."""

    step: Create | Update | Delete
    cause: str
    by_upgrade: bool = False  # It goes ahead by itself when its turn comes.


@dataclass(frozen=True)
class Plan:
    outcome: Outcome
    steps: tuple[Step, ...] = ()
    holds: tuple[Hold, ...] = ()
    deferred: frozenset[Role] = frozenset()  # Workers whose upgrade an annotation defers.
    awaited: frozenset[Role] = frozenset()  # Missing workers that a restore may yet bring back.
    is_final: bool = False  # Once the steps are taken, another reconcile would find nothing to do.
    upgrade_plans: UpgradePlans | None = None  # None where the reconcile did not get as far.
    recheck_after: float | None = None  # Seconds, if it waits on something that sends no event.
    desired: Mapping[Role, Draft] = field(default_factory=dict)
    observed: Mapping[Role, Object] = field(default_factory=dict)
    blueprint: Blueprint | None = None  # What `desired` was computed from.
    scalable: tuple[Role, ...] = ()  # The control plane and workers that may still scale if a step is refused.
    # By `memory_key`, digests of differences that the server has shown to be no-ops. The next reconcile reuses them.
    known_no_ops: Mapping[str, frozenset[bytes]] = field(default_factory=dict)
