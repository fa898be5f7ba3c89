"""Scaling of the control plane and the workers: what goes on after a refusal, and what an autoscaler will not fix."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from api import keys
from api.objects import Json, Object, dig, is_deleting, name_of
from reconciler.core.desired.draft import Draft
from reconciler.core.plan.changes import API_VERSION, Change, differences, with_value
from reconciler.core.plan.steps import Step, Update
from reconciler.core.roles import Role

REPLICAS = ("spec", "replicas")
_RANGE = (keys.AUTOSCALER_MIN, keys.AUTOSCALER_MAX)


def is_scaling(change: Change) -> bool:
    return change.path == REPLICAS or (change.path[-1] in _RANGE and change.path[-2] == "annotations")


def scaling_steps(
    roles: Iterable[Role], desired: Mapping[Role, Draft], observed: Mapping[Role, Object]
) -> list[Update]:
    """Returns updates that change `replicas` or an autoscaler's range alone, and so depend on no other write."""
    steps = []
    for role in roles:
        if not (current := observed.get(role)) or is_deleting(current):
            continue
        obj = desired[role].object
        changes = differences(obj, current)
        scaling = tuple(change for change in changes if is_scaling(change) and change.alters_value)
        # At another apiVersion we cannot tell which fields an apply would take away.
        if scaling and not any(change.path == API_VERSION for change in changes):
            for change in changes:
                obj = obj if change in scaling else with_value(obj, change.path, change.before)
            steps.append(Update(role, obj, current, scaling))
    return steps


def outside_range(workers: Mapping[Role, Object], steps: Sequence[Step]) -> Iterator[str]:
    """Describes each worker whose replicas will be outside its autoscaler's range once the steps are taken."""
    changes = {step.role: step.changes for step in steps if isinstance(step, Update)}
    for role, worker in workers.items():
        low, high = (_after(worker, changes.get(role, ()), ("metadata", "annotations", key)) for key in _RANGE)
        replicas = _after(worker, changes.get(role, ()), REPLICAS)
        if not (isinstance(replicas, int) and _is_count(low) and _is_count(high)) or is_deleting(worker):
            continue
        if int(low) <= int(high) and (nearest := max(int(low), min(replicas, int(high)))) != replicas:
            yield (
                f"{role} has {replicas} replicas, outside the autoscaler's range of {low} to {high}, and changing the "
                f"range does not scale it; run `kubectl scale {role.kind.lower()} {name_of(worker)} "
                f"-n {worker['metadata']['namespace']} --replicas={nearest}`"
            )


def _after(obj: Object, changes: Iterable[Change], path: tuple[str, ...]) -> Json:
    return next((change.after for change in changes if change.path == path), dig(obj, *path))


def _is_count(text: Json) -> bool:
    return isinstance(text, str) and text.isdecimal() and len(text) < 10
