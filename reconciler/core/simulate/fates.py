"""What a change does to the machines that one control plane or worker has now."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from api import keys
from api.objects import Json, Object, annotations_of, dig, name_of
from reconciler.core.plan.impact import kubeadm
from reconciler.core.plan.impact.rules import DEADLINES, EXPIRY_DAYS, MACHINE_SET_FIELDS, STRATEGY
from reconciler.core.plan.impact.ruling import Impact, Ruling, Trigger
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, Role
from reconciler.core.simulate.inventory import Group, created, time_of

# A time this near may have come when the change is applied.
_SOON = timedelta(hours=1)


class Fate(NamedTuple):
    impact: Impact = Impact.IN_PLACE
    remark: str = ""  # Why it is uncertain, when it happens, or why it does not.


_GOES = Fate(Impact.REPLACES)


@dataclass(frozen=True)
class Owner:
    """A control plane or a worker, before and after a change."""

    role: Role
    before: Object
    after: Object
    machine_sets: Sequence[Object]
    rotates: bool  # It gets a template or a configuration that none of its machines has.
    now: datetime

    def fate(self, group: Group, ruling: Ruling) -> Fate:
        fate = self._by_trigger(group, ruling)
        if fate.impact and (waits := self._waits(ruling.trigger)):
            return Fate(Impact.REPLACES_LATER, waits)
        return Fate(Impact.MAY_REPLACE, ruling.reason) if ruling.may_stay and fate == _GOES else fate

    def _by_trigger(self, group: Group, ruling: Ruling) -> Fate:
        match ruling.trigger:
            case Trigger.TEMPLATE if not self.rotates and self._is_outdated(group) is False:
                return Fate(remark="its Machines have that already")
            case Trigger.TEMPLATE:
                return _GOES
            case Trigger.KUBEADM:
                return _either(self._config_differs(group), ruling, "no Machine was made from that part")
            case Trigger.BACKLOG:
                return _either(self._is_outdated(group), ruling, "no Machine is out of date")
            case Trigger.DEADLINE:
                return self._by_deadline(group, ruling)
            case Trigger.CERTIFICATES:
                return self._by_certificates(group, ruling)
            case Trigger.HEALTH_CHECK if group.is_unhealthy:
                return Fate(Impact.MAY_REPLACE, "a Machine is not healthy, and may now be remediated")
        return Fate(ruling.impact, ruling.reason)

    def _waits(self, trigger: Trigger) -> str:
        if keys.PAUSED in annotations_of(self.after) or dig(self.after, "spec", "paused"):
            return "it is paused, so that happens when the pause is lifted"
        is_rollout = trigger in (Trigger.TEMPLATE, Trigger.DEADLINE, Trigger.BACKLOG)
        if is_rollout and self.role.kind == DEPLOYMENT and dig(self.after, *STRATEGY) == "OnDelete":
            return "under OnDelete, that happens when a Machine is deleted or the strategy changes"
        return ""

    def _is_outdated(self, group: Group) -> bool | None:
        """Returns whether they are out of date after the change, apart from a rotation."""
        if group.machine_set:
            return name_of(group.machine_set) != self._current_set(self.after)
        if self.role == CONTROL_PLANE and (version := dig(group.machine, "spec", "version")):
            if version != dig(self.after, "spec", "version"):
                return True
            return group.outdated if version == dig(self.before, "spec", "version") else False
        fields = (("spec", "version"), *MACHINE_SET_FIELDS)
        return group.outdated if all(dig(self.before, *path) == dig(self.after, *path) for path in fields) else None

    def _config_differs(self, group: Group) -> bool | None:
        found = {kubeadm.is_outdated(config, self.after) for config in group.configs}
        return found.pop() if len(found) == 1 else None

    def _current_set(self, deployment: Object) -> str | None:
        """Names the MachineSet that it keeps: the largest that matches, unless it predates a past `rollout.after`."""
        deadline = time_of(_first(deployment, DEADLINES))
        return next(
            (
                name_of(each)
                for each in self._ranked_sets
                if all(dig(each, *path) == dig(deployment, *path) for path in MACHINE_SET_FIELDS)
                and not (deadline and (created(each) or deadline) < deadline <= self.now)
            ),
            None,
        )

    @functools.cached_property
    def _ranked_sets(self) -> list[Object]:
        def rank(each: Object) -> tuple[int, str, str]:
            return -(dig(each, "spec", "replicas") or 0), each["metadata"].get("creationTimestamp", ""), name_of(each)

        return sorted(self.machine_sets, key=rank)

    def _by_deadline(self, group: Group, ruling: Ruling) -> Fate:
        text = _first(self.after, DEADLINES)
        deadline, own = time_of(text), group.machine_set and name_of(group.machine_set)
        if own and own == self._current_set(self.before) and own != self._current_set(self.after):
            return _GOES
        if not deadline:
            unknown = Fate() if own else Fate(ruling.impact, ruling.reason)
            return unknown if text is None else Fate(Impact.MAY_REPLACE, "the time cannot be read")
        if deadline > self.now:
            return self._at(deadline)
        # A MachineDeployment goes by the age of the MachineSet, which lies between its own and the Machine's.
        latest = created(group.machine_set) or created(group.machine)
        earliest = latest if latest and (own or self.role == CONTROL_PLANE) else created(self.before)
        if earliest and earliest >= deadline:
            return Fate(remark="no Machine is older than that")
        return _GOES if latest and latest < deadline else Fate(Impact.MAY_REPLACE, "only machines older than that go")

    def _by_certificates(self, group: Group, ruling: Ruling) -> Fate:
        days, expiry = _first(self.after, EXPIRY_DAYS), time_of(dig(group.machine, "status", "certificatesExpiryDate"))
        if not expiry or not isinstance(days, int):
            return Fate(ruling.impact, ruling.reason)
        return _GOES if (expiry - self.now).days < days else self._at(expiry - timedelta(days=max(days, 0)))

    def _at(self, time: datetime) -> Fate:
        impact = Impact.MAY_REPLACE if time < self.now + _SOON else Impact.REPLACES_LATER
        return Fate(impact, f"the machines are replaced after {time.isoformat().replace('+00:00', 'Z')}")


def _either(goes: bool | None, ruling: Ruling, otherwise: str) -> Fate:
    if goes is None:
        return Fate(min(ruling.impact, Impact.MAY_REPLACE), ruling.reason)
    return _GOES if goes else Fate(remark=otherwise)


def _first(obj: Object, paths: Sequence[tuple[str, ...]]) -> Json:
    return next((found for path in paths if (found := dig(obj, *path)) is not None), None)
