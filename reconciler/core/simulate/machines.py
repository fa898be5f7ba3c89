"""What operations do to a Cluster's machines, counted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from api.objects import Object, Ref, name_of
from reconciler.core.plan.changes import ABSENT, API_VERSION, with_value
from reconciler.core.plan.impact import kubeadm
from reconciler.core.plan.impact.rules import MACHINE_SET_FIELDS
from reconciler.core.plan.impact.ruling import Impact, Ruling, Trigger
from reconciler.core.plan.scaling import REPLICAS
from reconciler.core.plan.steps import Create, Delete, Step, Update, rulings_of
from reconciler.core.questions import Asking, CurrentTime, MachineConfigs, ask
from reconciler.core.reader import Reader, Unreadable
from reconciler.core.roles import POOL, Role
from reconciler.core.simulate.fates import Fate, Owner
from reconciler.core.simulate.inventory import (
    Inventory,
    default_replicas,
    has_machines,
    is_hosted,
    replicas,
    with_configs,
)
from reconciler.core.simulate.operations import Operation

_COMPARED_BY_VALUE = (("spec", "version"), *(path for path in MACHINE_SET_FIELDS if not path[-1].endswith("Ref")))


@dataclass(frozen=True)
class Machines:
    """Counts machines. A machine counts once, however many rollouts it goes through."""

    replaced: int = 0
    may_be_replaced: int = 0
    deleted: int = 0
    created: int = 0
    replaced_later: int = 0

    @classmethod
    def between(cls, fates: Mapping[Impact, int], after: int) -> "Machines":
        """Counts for an owner that ends with `after` machines. Those that would go anyway are deleted first."""
        before, after = sum(fates.values()), max(after, 0)  # The CRDs let a negative number through.
        spare = deleted = max(before - after, 0)
        left = []
        for impact in Impact.REPLACES, Impact.MAY_REPLACE, Impact.REPLACES_LATER:
            left.append(max(fates.get(impact, 0) - spare, 0))
            spare = max(spare - fates.get(impact, 0), 0)
        return cls(left[0], left[1], deleted, max(after - before, 0), left[2])

    def __add__(self, other: "Machines") -> "Machines":
        return Machines(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __bool__(self) -> bool:
        return self != Machines()


class Forecast:
    """Follows each ruling to the machines that it reaches. `existing` are the Cluster's objects before any step."""

    def __init__(self, cluster: Ref, existing: Mapping[Role, Object], reader: Reader) -> None:
        self._cluster, self._inventory = cluster, Inventory(reader, cluster)
        self._owners = {role: obj for role, obj in existing.items() if has_machines(role)}
        known = set(map(Ref.of, self._owners.values()))
        with suppress(Unreadable):  # Pools outside the topology inherit from the infrastructure cluster too.
            others = (each for each in reader.pools(cluster.namespace, cluster.name) if Ref.of(each) not in known)
            self._owners |= {Role(POOL, f"/{name_of(each)}"): each for each in others}

    def of(
        self, operations: Sequence[Operation], earlier: Sequence[Operation] = ()
    ) -> Asking[tuple[list[Operation], Machines]]:
        """Returns the operations with their fates, and the count. The `earlier` ones are taken as done."""
        reaching: dict[Role, list[int]] = {}
        for index, operation in enumerate(operations):
            for role in self._reached(operation.step):
                reaching.setdefault(role, []).append(index)
        found: list[dict[Ruling, Fate]] = [{} for _ in operations]
        total = Machines()
        for role, indexes in reaching.items():
            done = [each.step for each in earlier if each.step.role == role]
            fates, count = yield from self._of_owner(role, [operations[index].step for index in indexes], done)
            total += count
            for index in indexes:
                found[index] |= {ruling: max(fate, found[index].get(ruling, fate)) for ruling, fate in fates.items()}
        return [replace(each, fates=fates) for each, fates in zip(operations, found, strict=True)], total

    def _reached(self, step: Step) -> list[Role]:
        rulings, parent = {each for each in rulings_of(step) if each.trigger is not Trigger.NONE}, step.role.parent
        others = (
            role for role in self._owners if role != parent and any(_reaches(each, parent, role) for each in rulings)
        )
        return [*([parent] if has_machines(parent) else []), *others]

    def _of_owner(
        self, role: Role, steps: Sequence[Step], done: Sequence[Step]
    ) -> Asking[tuple[dict[Ruling, Fate], Machines]]:
        own, current = [step for step in steps if step.role == role], self._owners.get(role)
        if current is None:
            return {}, Machines(created=max(_replicas_after(own, 0) or 0, 0))
        rulings = {each for step in steps for each in rulings_of(step) if _reaches(each, step.role, role)}
        size = _replicas_after(own, replicas(role, current))
        if not rulings and size is None:
            return {}, Machines()
        groups, before = self._inventory.groups(role, current), _changed(current, done)
        if any(each.trigger is Trigger.KUBEADM for each in rulings):
            configs = yield from ask(MachineConfigs(*kubeadm.config_kind(current), self._cluster))
            groups = list(with_configs(groups, current, configs))
        rotates = any(_rotates(step) for step in steps)
        now = yield from ask(CurrentTime())
        owner = Owner(role, before, _changed(before, own), self._inventory.machine_sets(role, current), rotates, now)
        worst, counts = dict[Ruling, Fate](), Counter[Impact]()
        for group in groups:
            fates = {ruling: owner.fate(group, ruling) for ruling in rulings}
            worst |= {ruling: max(fate, worst.get(ruling, fate)) for ruling, fate in fates.items()}
            counts[max(fates.values(), default=Fate()).impact] += group.count
        return worst, Machines.between(counts, _size(counts.total(), replicas(role, current), size))


def _reaches(ruling: Ruling, source: Role, owner: Role) -> bool:
    if ruling.trigger is Trigger.POOLS:
        return owner.kind == POOL
    return ruling.trigger is not Trigger.NONE and (source.parent == owner or not has_machines(source.parent))


def _rotates(step: Step) -> bool:
    """Returns whether the step changes more than the version or the failure domain, which a Machine may have."""
    changes = step.changes if isinstance(step, Create | Update) else ()
    paths = [change.path for change in changes if change.ruling.trigger is Trigger.TEMPLATE]
    return any(step.role.part or path not in _COMPARED_BY_VALUE for path in paths)


def _changed(obj: Object, steps: Sequence[Step]) -> Object:
    for change in (change for step in steps if isinstance(step, Update) for change in step.changes):
        if change.alters_value and change.path != API_VERSION:
            obj = with_value(obj, change.path, change.after)
    return obj


def _size(existing: int, before: int, after: int | None) -> int:
    """Returns how many machines the change leaves. A surge or a scaling that is under way is not its doing."""
    if after is None or after == before != 0:
        return existing
    return max(existing, after) if after > before else min(existing, after)


def _replicas_after(steps: Sequence[Step], before: int) -> int | None:
    """Returns None if the steps leave `replicas` alone."""
    after = None
    for step in (each for each in steps if not is_hosted(each.role, each.object)):
        if isinstance(step, Create | Delete):
            after = replicas(step.role, step.object) if isinstance(step, Create) else 0
        for change in step.changes if isinstance(step, Update) else ():
            if change.path == REPLICAS and change.after is ABSENT:
                after = default_replicas(step.role, step.object, before)
            elif change.path == REPLICAS and isinstance(change.after, int):
                after = change.after
    return after
