"""Cluster, and the topology that says which class it is made from."""

from typing import Annotated

from pydantic import ConfigDict, Field

from api.base import Model, Resource, Section
from api.common import (
    ControlPlaneRollout,
    Deletion,
    Gates,
    HealthCheck,
    MachineDeploymentDeletion,
    MachineDeploymentHealthCheck,
    Metadata,
    ObjectRef,
    Rollout,
    Taints,
)
from api.fields import Int32, ListMap, Name, Namespace, Port, Seconds, Text256, Text512, WorkerName, items, text
from api.objects import Json


class Variable(Model):
    """A value for a variable that the class defines."""

    name: Text256
    value: Json


Variables = Annotated[list[Variable], items(1000), ListMap("name")]


class Overrides(Section):
    """Values that replace the Cluster's for this part alone."""

    overrides: Variables = Field(default_factory=list)


class ControlPlaneTopologyHealthCheck(HealthCheck):
    """Turns the class's health check on or off, or replaces it."""

    enabled: bool | None = None


class MachineDeploymentTopologyHealthCheck(MachineDeploymentHealthCheck):
    """Turns the class's health check on or off, or replaces it."""

    enabled: bool | None = None


class MachinesTopology(Model):
    """What the control plane and both kinds of worker have in common."""

    metadata: Metadata = Field(default_factory=Metadata.empty)
    replicas: Int32 | None = None
    deletion: Deletion = Field(default_factory=Deletion.empty)
    taints: Taints | None = None
    variables: Overrides = Field(default_factory=Overrides.empty)


class ControlPlaneTopology(MachinesTopology, Section):
    """This Cluster's control plane. What is set here wins over the class."""

    health_check: ControlPlaneTopologyHealthCheck = Field(default_factory=ControlPlaneTopologyHealthCheck.empty)
    readiness_gates: Gates | None = None
    rollout: ControlPlaneRollout = Field(default_factory=ControlPlaneRollout.empty)


class WorkerTopology(MachinesTopology):
    name: WorkerName
    class_name: Text256 = Field(alias="class")
    min_ready_seconds: Seconds | None = None


class MachineDeploymentTopology(WorkerTopology):
    """One MachineDeployment. What is set here wins over its class."""

    failure_domain: Text256 | None = None
    deletion: MachineDeploymentDeletion = Field(default_factory=MachineDeploymentDeletion.empty)
    health_check: MachineDeploymentTopologyHealthCheck = Field(
        default_factory=MachineDeploymentTopologyHealthCheck.empty
    )
    readiness_gates: Gates | None = None
    rollout: Rollout = Field(default_factory=Rollout.empty)


class MachinePoolTopology(WorkerTopology):
    """One MachinePool. What is set here wins over its class."""

    failure_domains: Annotated[list[Text256], items(100)] | None = None


class WorkersTopology(Section):
    machine_deployments: Annotated[list[MachineDeploymentTopology], items(2000), ListMap("name")] = Field(
        default_factory=list
    )
    machine_pools: Annotated[list[MachinePoolTopology], items(2000), ListMap("name")] = Field(default_factory=list)


class ClassRef(Model):
    """A ClusterClass, in the Cluster's namespace unless another is given."""

    name: Name
    namespace: Namespace | None = None


class Topology(Model):
    """The class to build this Cluster from, and what is particular to this Cluster."""

    class_ref: ClassRef
    version: Text256
    control_plane: ControlPlaneTopology = Field(default_factory=ControlPlaneTopology.empty)
    workers: WorkersTopology = Field(default_factory=WorkersTopology.empty)
    variables: Variables = Field(default_factory=list)


class NetworkRanges(Model):
    model_config = ConfigDict(json_schema_extra={"required": ["cidrBlocks"]})

    cidr_blocks: Annotated[list[Annotated[str, text(43)]], items(100)] = Field(default_factory=list)


class ClusterNetwork(Section):
    api_server_port: Port | None = None
    services: NetworkRanges = Field(default_factory=NetworkRanges.empty)
    pods: NetworkRanges = Field(default_factory=NetworkRanges.empty)
    service_domain: Annotated[str, text(253)] | None = None


class Endpoint(Section):
    host: Text512 | None = None
    port: Port | None = None


class ClusterSpec(Section):
    paused: bool | None = None
    cluster_network: ClusterNetwork = Field(default_factory=ClusterNetwork.empty)
    control_plane_endpoint: Endpoint = Field(default_factory=Endpoint.empty)
    control_plane_ref: ObjectRef | None = None
    infrastructure_ref: ObjectRef | None = None
    topology: Topology | None = None
    availability_gates: Gates | None = None


class Cluster(Resource):
    """A Kubernetes cluster."""

    spec: ClusterSpec
