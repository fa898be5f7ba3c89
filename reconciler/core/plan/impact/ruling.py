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
    """The cautious reading, by which the brake holds a change and a rollout gives it a slot."""

    impact: Impact = Impact.IN_PLACE
    trigger: Trigger = Trigger.NONE
    reason: str = ""  # Why it is not certain.
    doubt: bool = False  # Even a Machine that is known to be out of date may stay.

    def doubted(self, reason: str) -> "Ruling":
        return Ruling(Impact.MAY_REPLACE, self.trigger, reason, doubt=True) if self.impact else self


IN_PLACE = Ruling()
