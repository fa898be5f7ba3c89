"""The status of each kind of cluster.x-k8s.io. Parts that no topology reads or writes are free-form."""

from typing import Annotated

from pydantic import Field

from api.base import Model, Section, StringMap
from api.clusterclass import VariableShape
from api.common import Conditions
from api.fields import INT32_MAX, Int32, ListMap, Name, Text256, items, text
from api.objects import Object


class Status(Section):
    conditions: Conditions = Field(default_factory=list)
    observed_generation: Annotated[int, Field(ge=1)] | None = None
    deprecated: Object | None = None


class VariableSource(VariableShape):
    """One definition of a variable: inline, or from the named patch."""

    from_: Text256 = Field(alias="from")


class VariableStatus(Model):
    name: Text256
    definitions_conflict: bool | None = None
    definitions: Annotated[list[VariableSource], items(100)]


class ClusterClassStatus(Status):
    variables: Annotated[list[VariableStatus], Field(max_length=1000)] = Field(default_factory=list)


class PlannedVersion(Model):
    version: Text256


class RunningVersion(PlannedVersion):
    replicas: Annotated[int, Field(ge=1, le=INT32_MAX)] | None = None


class Counts(Model):
    replicas: Int32 | None = None
    ready_replicas: Int32 | None = None
    available_replicas: Int32 | None = None
    up_to_date_replicas: Int32 | None = None


class ClusterPartStatus(Counts):
    desired_replicas: Int32 | None = None
    versions: Annotated[list[RunningVersion], items(32)] | None = None
    upgrade_plan: Annotated[list[PlannedVersion], items(32)] | None = None


class Initialization(Section):
    infrastructure_provisioned: bool | None = None


class ClusterInitialization(Initialization):
    control_plane_initialized: bool | None = None


class MachineInitialization(Initialization):
    bootstrap_data_secret_created: bool | None = None


class FailureDomain(Model):
    name: Text256
    control_plane: bool | None = None
    attributes: StringMap = Field(default_factory=dict)


class ClusterStatus(Status):
    phase: str | None = None
    initialization: ClusterInitialization = Field(default_factory=ClusterInitialization.empty)
    control_plane: ClusterPartStatus = Field(default_factory=ClusterPartStatus.empty)
    workers: ClusterPartStatus = Field(default_factory=ClusterPartStatus.empty)
    failure_domains: Annotated[list[FailureDomain], items(100), ListMap("name")] | None = None


class GroupStatus(Counts, Status):
    versions: Annotated[list[RunningVersion], items(100), ListMap("version")] | None = None


class MachineSetStatus(GroupStatus):
    selector: Annotated[str, text(4096)] | None = None


class MachineDeploymentStatus(MachineSetStatus):
    phase: str | None = None


class MachinePoolStatus(GroupStatus):
    phase: str | None = None
    initialization: MachineInitialization = Field(default_factory=MachineInitialization.empty)
    node_refs: list[Object] | None = None


class NodeRef(Model):
    name: Name


class MachineStatus(Status):
    phase: str | None = None
    initialization: MachineInitialization = Field(default_factory=MachineInitialization.empty)
    node_ref: NodeRef | None = None
    node_info: Object | None = None
    addresses: list[Object] | None = None


class MachineHealthCheckStatus(Status):
    expected_machines: Int32 | None = None
    current_healthy: Int32 | None = None
    remediations_allowed: Int32 | None = None
    targets: list[str] | None = None
