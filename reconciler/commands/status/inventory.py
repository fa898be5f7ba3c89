"""What each Cluster runs, and how it is doing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from api.errors import UserError
from api.objects import Json, Object, Ref, dig, format_path, labels_of
from reconciler.commands.status import states
from reconciler.commands.status.fleet import Fleet, control_plane_of, worker_kinds
from reconciler.commands.status.states import Row, State
from reconciler.core.desired.blueprint import class_of
from reconciler.core.desired.upgrade_state import WORKER_VERSION, reported_versions
from reconciler.core.desired.variables import TOPOLOGY
from reconciler.core.handover import InCharge
from reconciler.core.plan.conditions import find
from reconciler.core.rollout.calendar import format_time
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.stored_defaults import changed_defaults
from reconciler.core.versions import VersionError, parse_version

UNKNOWN = "unknown"
_PARTS = ("controlPlane", "workers")


@dataclass(frozen=True)
class Entry:
    """One Cluster. A fact that does not apply is None, and one that could not be read is UNKNOWN."""

    cluster: Object
    fleet: Fleet

    @cached_property
    def ref(self) -> Ref:
        return Ref.of(self.cluster)

    @cached_property
    def cls(self) -> Ref:
        cls = class_of(self.cluster)
        assert cls
        return cls

    @cached_property
    def controller(self) -> str:
        return self.fleet.rollouts.handover.who_has(self.cluster).value if self.fleet.knows_controllers else UNKNOWN

    @cached_property
    def row(self) -> Row:
        if self.controller == InCharge.NOBODY:
            cause = f"neither controller reconciles it, as {self.fleet.rollouts.handover.why_nobody()}"
            return Row(self.ref, State.FAILING, cause, since=None)
        return states.row_in_rollout(self.cluster, self.fleet.rollouts.waits_for(self.cluster))

    @property
    def available(self) -> str:
        return str(dig(find(self.cluster, states.AVAILABLE), "status") or "Unknown")

    @property
    def version(self) -> str:
        return str(dig(self.cluster, *TOPOLOGY, "version"))

    @cached_property
    def running_versions(self) -> list[str]:
        """Returns each version that its control plane, a worker or a machine has, lowest first."""
        statuses = [dig(self.cluster, "status", part) for part in _PARTS] + [
            each.get("status") for each in self._workers
        ]
        found = [each.get("version") for status in statuses for each in dig(status, "versions") or ()]
        found += [dig(each, *WORKER_VERSION) for each in self._workers]
        found += [dig(self._plane, "spec", "version"), *reported_versions(self._plane)] if self._plane else []
        return sorted({each for each in found if each and isinstance(each, str)}, key=_version_order)

    @property
    def has_unread_machines(self) -> bool:
        plane = control_plane_of(self.cluster)
        return any(
            kind in self.fleet.unread for kind in (*worker_kinds(self.cluster), *([plane.kind] if plane else []))
        )

    @cached_property
    def machines(self) -> tuple[int, int] | None:
        """Returns how many machines are up to date and how many there are, or None unless all have been counted."""
        plane = [self._plane] if dig(self._plane, "spec", "replicas") is not None else []  # A hosted one has none.
        statuses = []
        for part, owners in zip(_PARTS, (plane, self._workers), strict=True):
            # Cluster API sums them up in the Cluster's status, whatever a provider calls them.
            if "replicas" in (summed := dig(self.cluster, "status", part) or {}):
                statuses.append(summed)
            elif self.has_unread_machines:
                return None
            else:
                statuses += [dig(each, "status") for each in owners]
        return _counted(statuses) if statuses else None

    @property
    def revision(self) -> str | None:
        """Returns the name of the revision that it is pinned to."""
        pin = self._index.binding_pin(self.cluster)
        return pin.revision if pin else None

    @property
    def revision_number(self) -> int | None:
        revision = self._index.revisions.get(self.revision or "")
        return revision.number if revision else None

    @property
    def wave(self) -> str | None:
        if not self.fleet.rollouts.handover.is_ours(self.cluster):
            return None
        try:
            policy = self._index.policy_for(self.cls)
        except UserError:
            return UNKNOWN  # Its row says what is wrong with the policy.
        if policy:
            return policy.wave_names[policy.wave_of(self.cluster)]
        return UNKNOWN if self.fleet.rollouts.notes else None

    @cached_property
    def behind(self) -> list[str] | None:
        """Says how it is behind its class. Returns None if no way is known and some could not be checked."""
        schemas = self.fleet.schemas.get(self.cls)
        defaults = None if schemas is None else changed_defaults(self.cluster, schemas)
        causes = [f"an old default of {format_path(path)}" for path in defaults or ()]
        target = self._index.target(self._index.latest(self.cls))
        if self.revision and target and self.revision != target.name:
            causes.insert(0, f"revision {self.revision_number or self.revision}, not {target.number}")
        return causes if causes or (defaults is not None and (target or not self.revision)) else None

    @property
    def sort_key(self) -> tuple[int, bool, Ref]:
        return list(State).index(self.row.state), self.available == "True", self.ref

    def as_json(self) -> Object:
        """Returns every fact. No variable's value is among them."""
        since = self.row.since
        return {
            "namespace": self.ref.namespace,
            "name": self.ref.name,
            "labels": dict(labels_of(self.cluster)),
            "class": {"namespace": self.cls.namespace, "name": self.cls.name},
            "controller": self.controller,
            "revision": self.revision and {"name": self.revision, "number": self.revision_number},
            "wave": self.wave,
            "version": self.version,
            "runningVersions": self.running_versions,
            "machines": self.machines and {"upToDate": self.machines[0], "total": self.machines[1]},
            "available": self.available,
            "state": self.row.state.value,
            "cause": self.row.cause,
            "since": since and format_time(since.timestamp()),
            "behind": self.behind,
        }

    @property
    def _index(self) -> RevisionIndex:
        return self.fleet.rollouts.index(self.cls.namespace)

    @property
    def _plane(self) -> Object | None:
        ref = control_plane_of(self.cluster)
        return self.fleet.planes.get(ref) if ref else None

    @property
    def _workers(self) -> Sequence[Object]:
        return self.fleet.workers.get(self.ref[2:], ())


def entries_of(fleet: Fleet) -> list[Entry]:
    """Returns an entry for each Cluster, the most severe state first."""
    return sorted((Entry(each, fleet) for each in fleet.clusters), key=lambda each: each.sort_key)


def _counted(statuses: Iterable[Json]) -> tuple[int, int] | None:
    # `updatedReplicas` is the name in contract v1beta1.
    counts = [
        (dig(each, "upToDateReplicas", default=dig(each, "updatedReplicas")), dig(each, "replicas"))
        for each in statuses
    ]
    if not all(isinstance(total, int) and (isinstance(current, int) or not total) for current, total in counts):
        return None
    return sum(current or 0 for current, _ in counts), sum(total for _, total in counts)


def _version_order(text: str) -> tuple[Json, ...]:
    try:
        return 0, parse_version(text).precedence, text
    except VersionError:
        return 1, text
