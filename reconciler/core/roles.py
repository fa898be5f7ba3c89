"""The places in a topology, each of which one object fills at a time."""

from typing import NamedTuple

from api import keys

DEPLOYMENT = "MachineDeployment"
POOL = "MachinePool"
WORKER_KINDS = (DEPLOYMENT, POOL)
NAME_LABELS = {DEPLOYMENT: keys.DEPLOYMENT_NAME, POOL: keys.POOL_NAME}
LIST_FIELDS = {DEPLOYMENT: "machineDeployments", POOL: "machinePools"}

BOOTSTRAP = "bootstrap"
INFRASTRUCTURE = "infrastructure"
HEALTH_CHECK = "healthCheck"


class Role(NamedTuple):
    """A place in a topology: `ControlPlane`, `ControlPlane/infrastructure`, `MachineDeployment/general/bootstrap`."""

    kind: str
    name: str = ""
    part: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, self))

    @property
    def parent(self) -> "Role":
        """Returns the control plane or worker that this is a part of."""
        return Role(self.kind, self.name)

    def with_part(self, part: str) -> "Role":
        return Role(self.kind, self.name, part)

    @property
    def is_worker(self) -> bool:
        return self.kind in WORKER_KINDS and not self.part

    @property
    def is_copy(self) -> bool:
        """Returns whether the object is a template copy, which rotates, rather than an instance of a class template."""
        return self.part in (BOOTSTRAP, INFRASTRUCTURE) and self.kind != POOL


CLUSTER = Role("Cluster")
INFRASTRUCTURE_CLUSTER = Role("InfrastructureCluster")
CONTROL_PLANE = Role("ControlPlane")
CONTROL_PLANE_MACHINES = CONTROL_PLANE.with_part(INFRASTRUCTURE)
