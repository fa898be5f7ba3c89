"""What the functions return. These types are a promise, so they copy from the internal ones, which may change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

_T = TypeVar("_T")
_Action: TypeAlias = Literal[
    "deletes",
    "deletes machines",
    "replaces machines",
    "may replace machines",
    "replaces machines later",
    "creates",
    "creates machines",
    "in place",
]


class ByCluster(Mapping[str, _T]):
    """Has the keys NAMESPACE/NAME. A NAME alone works too, if only one Cluster has it."""

    def __init__(self, values: Mapping[str, _T]) -> None:
        self._values = values

    def __getitem__(self, key: str) -> _T:
        if key in self._values:
            return self._values[key]
        found = [each for each in self._values if each.partition("/")[2] == key]
        if len(found) != 1:
            raise KeyError(f"{key} may be any of {', '.join(found)}" if found else key)
        return self._values[found[0]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<Clusters {', '.join(self)}>"


class Rendered(ByCluster[dict[str, dict[str, Any]]]):
    """Each Cluster's objects by role: `rendered["prod"]["MachineDeployment/general/bootstrap"]`.

    The objects are plain JSON, and yours to change.
    """

    def __init__(self, values: Mapping[str, dict[str, dict[str, Any]]], warnings: tuple[str, ...]) -> None:
        super().__init__(values)
        self.warnings = warnings
        """The warnings and notes that the command would print."""


@dataclass(frozen=True)
class Machines:
    """Counts of machines. Each counts once, however many rollouts it goes through."""

    replaced: int = 0
    may_be_replaced: int = 0
    replaced_later: int = 0
    deleted: int = 0
    created: int = 0


@dataclass(frozen=True)
class FieldChange:
    """One field that changes."""

    path: str
    before: Any
    """None if the field was not set, or the value is masked."""
    after: Any
    masked: bool
    """Whether a value is withheld because it may be secret."""
    cause: str


@dataclass(frozen=True)
class Change:
    """One kind of thing that happens to one object."""

    role: str
    kind: str
    action: _Action
    fields: tuple[FieldChange, ...]
    cause: str
    """Set where no field explains it, as for a creation."""
    held: str
    """Why it does not happen until someone acts, if so."""


@dataclass(frozen=True)
class ClusterPlan:
    """What the change does to one Cluster."""

    changes: tuple[Change, ...]
    machines: Machines
    """Includes those whose change is held."""
    error: str
    """Why the Cluster would fail, or could not be evaluated. If it is set, no changes does not mean unchanged."""


@dataclass(frozen=True)
class Plan:
    """What a change does to every Cluster."""

    clusters: Mapping[str, ClusterPlan]
    """By NAMESPACE/NAME, or by a NAME that only one has."""
    machines: Machines
    """The total over all Clusters."""
    has_changes: bool
    errors: tuple[str, ...]
    """The faults of the classes and of every Cluster. The counts are complete only if this is empty."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Finding:
    """One mistake that `lint` found."""

    rule: str
    severity: Literal["error", "warning"]
    message: str
    file: str
    line: int
    kind: str
    namespace: str
    name: str
    field: str
