"""Finds what a plan does to machines and versions, and tells afterwards whether it was done."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from api import keys
from api.history import Action, Part, Write
from api.objects import Json, Object, Ref, annotations_of, dig, is_deleting, name_of, without
from reconciler.core.desired.upgrade_state import WORKER_VERSION
from reconciler.core.plan.changes import ABSENT, Change
from reconciler.core.plan.scaling import REPLICAS
from reconciler.core.plan.steps import Create, Delete, Plan, Step, Update, impact_of
from reconciler.core.questions import resolve
from reconciler.core.reader import Reader
from reconciler.core.roles import CONTROL_PLANE, WORKER_KINDS, Role
from reconciler.core.simulate.inventory import default_replicas, has_machines, is_hosted
from reconciler.core.simulate.machines import Forecast
from reconciler.core.simulate.operations import Operation

_PLANE_VERSION = ("spec", "version")


class Disruption(NamedTuple):
    """What a plan does to one control plane, worker or infrastructure cluster."""

    role: Role
    part: Part
    steps: Sequence[Step]  # Those that reach its machines. A new template does not, until it is referred to.

    @property
    def write(self) -> Write:
        step = self.steps[0]
        before = step.current if isinstance(step, Update) else step.object if isinstance(step, Delete) else None
        obj = step.object
        return Write(
            api_version=obj["apiVersion"], kind=obj["kind"], name=name_of(obj), stamp=stamp(self.part.action, before)
        )


def disruptions(cluster: Object, plan: Plan, reader: Reader) -> list[Disruption]:
    """Lists the members whose machines the plan replaces or deletes, or whose version it changes."""
    reaching: dict[Role, list[Step]] = {}
    for step in filter(_reaches_machines, plan.steps) if dig(cluster, "spec", "controlPlaneRef") else ():
        if step.role.parent in plan.observed:
            reaching.setdefault(step.role.parent, []).append(step)
    if not reaching:
        return []
    forecast, found = Forecast(Ref.of(cluster), plan.observed, reader), []
    for role, steps in reaching.items():
        own = (each for each in plan.steps if each.role.parent == role and isinstance(each, Create | Update | Delete))
        _, machines = resolve(forecast.of(list(map(Operation, own))))
        replaces = machines.replaced or machines.may_be_replaced or machines.replaced_later
        version = next(_version_changes(steps), None)
        if version or replaces or machines.deleted:
            removes = any(isinstance(step, Delete) for step in steps)
            part = Part(
                role=str(role),
                action="Upgrade" if version else "Delete" if removes else "Replace" if replaces else "ScaleDown",
                from_version=_text(version.before) if version else None,
                to_version=_text(version.after) if version else None,
                replaced=machines.replaced or None,
                may_be_replaced=machines.may_be_replaced or None,
                replaced_later=machines.replaced_later or None,
                deleted=machines.deleted or None,
            )
            found.append(Disruption(role, part, steps))
    return found


def disruptive_changes(step: Create | Update) -> list[Change]:
    return [change for change in step.changes if change.ruling.impact or _scales_down(step, change)]


def stamp(action: Action, obj: Object | None) -> str:
    """Returns a digest that the part's write changes. It covers no patched field, since a value could be guessed."""
    if obj is None or is_deleting(obj):
        return "absent"
    state: Json = obj["metadata"].get("generation")
    if action == "Delete":
        state = None
    elif action == "ScaleDown":
        state = dig(obj, *REPLICAS)
    elif obj["kind"] in WORKER_KINDS:  # No patch reaches a worker, and others raise its generation.
        state = without(obj.get("spec") or {}, ("replicas", "providerIDList"))
    return digest([state, keys.PAUSED in annotations_of(obj)])


def digest(value: Json) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=5).hexdigest()


def _reaches_machines(step: Step) -> bool:
    if isinstance(step, Delete):
        return step.role.is_worker
    if step.role.is_copy or not isinstance(step, Create | Update):
        return False
    return bool(impact_of(step) or disruptive_changes(step))


def _scales_down(step: Create | Update, change: Change) -> bool:
    if change.path != REPLICAS or not has_machines(step.role) or is_hosted(step.role, step.object):
        return False
    if not isinstance(before := change.before, int):
        return False
    after = default_replicas(step.role, step.object, before) if change.after is ABSENT else change.after
    return isinstance(after, int) and after < before


def _version_changes(steps: Sequence[Step]) -> Iterator[Change]:
    for step in steps:
        if isinstance(step, Update) and has_machines(step.role):
            path = _PLANE_VERSION if step.role == CONTROL_PLANE else WORKER_VERSION
            yield from (change for change in step.changes if change.path == path and change.alters_value)


def _text(value: Json) -> str | None:
    return value if isinstance(value, str) else None
