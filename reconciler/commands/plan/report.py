"""What `plan` found, as data. Values in it are masked already."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from api.objects import FieldPath, Json, Ref
from reconciler.core.roles import Role
from reconciler.core.rollout.overview import Schedule
from reconciler.core.simulate.machines import Machines


class Action(StrEnum):
    """What happens to an object, the most severe first."""

    DELETES = "deletes"
    SCALES_DOWN = "deletes machines"
    REPLACES = "replaces machines"
    MAY_REPLACE = "may replace machines"
    REPLACES_LATER = "replaces machines later"
    CREATES = "creates"
    SCALES_UP = "creates machines"
    IN_PLACE = "in place"


@dataclass(frozen=True)
class Field:
    path: FieldPath
    before: Json  # Either side may be ABSENT or MASKED.
    after: Json
    cause: str


@dataclass(frozen=True)
class Effect:
    """One kind of thing that happens to one object, over all reconciles."""

    role: Role
    kind: str
    action: Action
    fields: tuple[Field, ...] = ()
    cause: str = ""  # For a creation, a deletion, or a change of owner alone.
    held: str = ""  # Why it does not happen until someone acts.
    waits: str = ""  # Why it does not happen at once, if it then goes ahead by itself.
    # Where the Cluster's own edits are written. Each Cluster has its own, so they do not tell changes apart.
    places: tuple[str, ...] = field(default=(), repr=False, compare=False)


class Write(NamedTuple):
    """One request that the controller would make."""

    verb: str
    kind: str
    name: str | None  # None while it depends on the uid of a Cluster that is yet to be created.


@dataclass(frozen=True)
class ClusterReport:
    ref: Ref
    effects: tuple[Effect, ...] = ()  # What the change causes.
    pending: tuple[Effect, ...] = ()  # What would happen without it too.
    machines: Machines = Machines()  # noqa: RUF009 (frozen)
    held_machines: Machines = Machines()  # noqa: RUF009 (frozen)
    writes: tuple[Write, ...] = ()  # For the effects and what is pending, in order.
    needs_slot: bool = False  # Under a RolloutPolicy, it would wait for its wave.
    fails: str = ""
    refused: tuple[Effect, ...] = ()  # What the change would cause, if the API server did not refuse part of it.
    fails_already: str = ""
    not_evaluated: str = ""
    strays: tuple[Ref, ...] = ()
    controller: str = ""  # Who has the Cluster. Files do not say.
    labels: Mapping[str, str] = field(default_factory=dict)
    fault_place: str = ""  # What the cause of its failure begins with, if the fault is in the Cluster's own file.

    @property
    def fault(self) -> str:
        return self.fails or self.not_evaluated or self.fails_already


class Edit(NamedTuple):
    """What the files do to one class, template or Cluster."""

    ref: Ref
    verb: str  # added, changed or removed


@dataclass(frozen=True)
class Report:
    clusters: Sequence[ClusterReport]  # Each that is among the files, or has its class or a template among them.
    edits: Sequence[Edit] = ()
    errors: Sequence[str] = ()  # Faults in the files' objects, and the API server's refusals of them.
    unconfirmed: Sequence[str] = ()
    notes: Sequence[str] = ()
    schedules: Sequence[Schedule] = ()
    strays: Sequence[Ref] = ()  # Of Clusters that are gone.
    is_sampled: bool = False  # The Clusters are made up, since the files have none.
    group_by: str | None = None  # The label to total by.

    def by_label(self) -> dict[str | None, "Report"]:
        """Splits the Clusters by their value of `group_by`. Those without the label come last."""
        found: dict[str | None, list[ClusterReport]] = {}
        for cluster in self.clusters if self.group_by else ():
            found.setdefault(cluster.labels.get(self.group_by or ""), []).append(cluster)
        order = sorted(found, key=lambda value: (value is None, str(value)))
        return {value: Report(found[value]) for value in order}

    @property
    def changing(self) -> list[ClusterReport]:
        return [cluster for cluster in self.clusters if cluster.effects]

    @property
    def machines(self) -> Machines:
        return sum((cluster.machines for cluster in self.clusters), Machines())

    @property
    def held_machines(self) -> Machines:
        return sum((cluster.held_machines for cluster in self.clusters), Machines())

    @property
    def has_errors(self) -> bool:
        return bool(self.errors) or any(cluster.fails or cluster.not_evaluated for cluster in self.clusters)

    @property
    def has_changes(self) -> bool:
        return bool(self.changing) or any(edit.verb == "removed" for edit in self.edits)

    def actions(self) -> Iterator[Action]:
        """Returns the actions, including held ones, since merging the change commits to them."""
        return (effect.action for cluster in self.clusters for effect in cluster.effects)

    def all_strays(self) -> list[Ref]:
        return [*(ref for cluster in self.clusters for ref in cluster.strays), *self.strays]
