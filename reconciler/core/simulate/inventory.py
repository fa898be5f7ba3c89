"""What is known of the machines that a control plane or a worker has now."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from api import keys
from api.objects import Json, Object, Ref, annotations_of, dig, is_deleting, labels_of, name_of
from reconciler.core import references
from reconciler.core.identity import owners, whose
from reconciler.core.plan.conditions import find
from reconciler.core.plan.impact import kubeadm
from reconciler.core.plan.scaling import REPLICAS
from reconciler.core.reader import Reader, Unreadable
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, Role

_INT32_DIGITS = 10


@dataclass(frozen=True)
class Group:
    """Machines of which the same is known. None stands for unknown."""

    count: int = 1
    machine: Object | None = None
    machine_set: Object | None = None
    outdated: bool | None = None  # By their owner's status, before the change.
    configs: tuple[Object, ...] = ()  # They were made from one of these kubeadm configurations.

    @property
    def is_unhealthy(self) -> bool:
        conditions = (find(self.machine or {}, kind) for kind in ("Ready", "HealthCheckSucceeded"))
        return any(each and each["status"] != "True" for each in conditions)


class Inventory:
    """Goes by the Machines where there are any, else by the MachineSets, else by the owner's replicas."""

    def __init__(self, reader: Reader, cluster: Ref) -> None:
        self._machines, self._sets = (_of_cluster(reader, kind, cluster) for kind in ("Machine", "MachineSet"))

    def machine_sets(self, role: Role, owner: Object) -> list[Object]:
        def is_its(each: Object) -> bool:
            named = [
                labels_of(each).get(keys.MACHINE_SET_DEPLOYMENT),
                *(one["name"] for one in owners(each, DEPLOYMENT)),
            ]
            return name_of(owner) in named

        return list(filter(is_its, self._sets)) if role.kind == DEPLOYMENT else []

    def groups(self, role: Role, owner: Object) -> list[Group]:
        sets = {name_of(each): each for each in self.machine_sets(role, owner)}
        machines = sorted((each for each in self._machines if _serves(each, role, sets)), key=_age)
        if machines:
            return [Group(1, each, sets.get(_set_name(each)), _is_outdated(each)) for each in machines]
        if is_hosted(role, owner):
            return [Group(0)]
        if counted := [Group(count, machine_set=each) for each in sets.values() if (count := replicas(role, each))]:
            return counted
        total = dig(owner, "status", "replicas")
        current = dig(owner, "status", "upToDateReplicas", default=dig(owner, "status", "updatedReplicas"))
        if isinstance(total, int) and isinstance(current, int) and 0 <= current <= total > 0:
            return [
                each for each in (Group(total - current, outdated=True), Group(current, outdated=False)) if each.count
            ]
        return [Group(total if isinstance(total, int) and total > 0 else max(replicas(role, owner), 0))]


def with_configs(groups: list[Group], plane: Object, stored: Mapping[str, Object]) -> Iterator[Group]:
    """Adds each Machine's kubeadm configuration. Where it is unknown, all joined but perhaps the oldest."""
    joined = kubeadm.joined_config(plane)
    for index, group in enumerate(groups):
        config = stored.get(dig(group.machine, "spec", "bootstrap", "configRef", "name"))
        # Where our comparison disagrees with the control plane's own, it is not to be trusted with this Machine.
        if config is not None and not (group.outdated is False and kubeadm.is_outdated(config, plane)):
            yield replace(group, configs=(config,))
            continue
        first = min(group.count, 1) if index == 0 or config is not None else 0
        if first or not group.count:
            yield replace(group, count=first, configs=(joined, kubeadm.first_config(plane)))
        if group.count > first:
            yield replace(group, count=group.count - first, configs=(joined,))


def has_machines(role: Role) -> bool:
    return role == CONTROL_PLANE or role.is_worker


def is_hosted(role: Role, obj: Object) -> bool:
    """Returns whether it is a control plane without Machines. Its replicas, if it has any, are Pods."""
    return role == CONTROL_PLANE and not references.machine_template(obj)


def replicas(role: Role, obj: Object) -> int:
    """Returns how many machines it asks for."""
    if is_hosted(role, obj):
        return 0
    for found in dig(obj, *REPLICAS), dig(obj, "status", "replicas"):
        if isinstance(found, int):
            return found
    return default_replicas(role, obj, 0)


def default_replicas(role: Role, obj: Object, before: int) -> int:
    """Returns what webhooks fill in for an absent `replicas`: one, unless an autoscaler's range says otherwise."""
    low, high = (annotations_of(obj).get(key, "") for key in (keys.AUTOSCALER_MIN, keys.AUTOSCALER_MAX))
    if role.is_worker and all(each.isdecimal() and len(each) <= _INT32_DIGITS for each in (low, high)):
        return max(int(low), min(before, int(high)))
    return 1


def time_of(value: Json) -> datetime | None:
    with suppress(TypeError, ValueError):
        if (time := datetime.fromisoformat(value)).tzinfo:
            return time
    return None


def created(obj: Object | None) -> datetime | None:
    return time_of(dig(obj, "metadata", "creationTimestamp"))


def _of_cluster(reader: Reader, kind: str, cluster: Ref) -> Collection[Object]:
    try:
        found = reader.of_cluster(keys.API_VERSION, kind, cluster.namespace, cluster.name)
    except Unreadable:
        return ()
    return [each for each in found if not is_deleting(each)]


def _serves(machine: Object, role: Role, sets: Collection[str]) -> bool:
    if role == CONTROL_PLANE:
        return keys.CONTROL_PLANE in labels_of(machine)
    return _set_name(machine) in sets or bool((identity := whose(machine)) and identity.worker == role)


def _set_name(machine: Object) -> str:
    return labels_of(machine).get(keys.MACHINE_SET, "")


def _age(machine: Object) -> tuple[str, str]:
    return machine["metadata"].get("creationTimestamp", ""), name_of(machine)


def _is_outdated(machine: Object) -> bool | None:
    condition = find(machine, "UpToDate") or {}
    return False if condition.get("status") == "True" else True if condition.get("reason") == "NotUpToDate" else None
