"""What the rules say of one change, before any Machine has been looked at."""

from enum import Enum, IntEnum, auto
from typing import NamedTuple


class Impact(IntEnum):
    """`IN_PLACE` and `REPLACES` are certain."""

    IN_PLACE = 0
    REPLACES_LATER = 1  # Only a simulation says this: at a time to come, or when someone deletes the Machine.
    MAY_REPLACE = 2
    REPLACES = 3


class Trigger(Enum):
    """How a change leads to a replacement, which tells a simulation which Machines go."""

    NONE = auto()
    TEMPLATE = auto()  # A new template, version or failure domain.
    KUBEADM = auto()  # The kubeadm control plane compares its configuration with each Machine's.
    DEADLINE = auto()  # `rollout.after`.
    CERTIFICATES = auto()  # `rollout.before`.
    BACKLOG = auto()  # Machines that are out of date already are no longer kept.
    HEALTH_CHECK = auto()  # Machines that are unhealthy already may now be remediated.
    ALL = auto()  # Every Machine of the control plane or worker; for an infrastructure cluster, of the Cluster.
    POOLS = auto()  # Every machine of the Cluster's MachinePools.


class Ruling(NamedTuple):
    """The worst that a change may do. The brake uses it to hold the change, and a rollout to give it a slot."""

    impact: Impact = Impact.IN_PLACE
    trigger: Trigger = Trigger.NONE
    reason: str = ""  # Why it is not certain.
    may_stay: bool = False  # Even a Machine that is known to be out of date may stay.

    def uncertain(self, reason: str) -> "Ruling":
        """Turns a replacement into a possible one. An in-place ruling is unchanged."""
        return Ruling(Impact.MAY_REPLACE, self.trigger, reason, may_stay=True) if self.impact else self


IN_PLACE = Ruling()
