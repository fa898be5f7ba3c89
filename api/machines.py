"""The kinds that stand for machines, and the health check that watches them."""

from typing import Annotated

from pydantic import Field

from api.base import Model, Resource, Section
from api.common import (
    Checks,
    Deletion,
    DeletionOrder,
    Gates,
    LabelSelector,
    Metadata,
    ObjectRef,
    Remediation,
    Rollout,
    Taints,
)
from api.fields import Int32, IntOrString, Seconds, Text63, Text256, Text512


class Bootstrap(Model):
    config_ref: ObjectRef | None = None
    data_secret_name: Annotated[str, Field(max_length=253)] | None = None


class MachineSpec(Model):
    cluster_name: Text63
    bootstrap: Bootstrap
    infrastructure_ref: ObjectRef
    version: Text256 | None = None
    provider_id: Text512 | None = Field(default=None, alias="providerID")
    failure_domain: Text256 | None = None
    min_ready_seconds: Seconds | None = None
    readiness_gates: Gates | None = None
    deletion: Deletion = Field(default_factory=Deletion.empty)
    taints: Taints | None = None


class Machine(Resource):
    """One host of a Cluster."""

    spec: MachineSpec


class MachineTemplate(Model):
    """What each Machine is made from."""

    metadata: Metadata = Field(default_factory=Metadata.empty)
    spec: MachineSpec


class MachineNaming(Section):
    template: Text256 | None = None


class SetDeletion(Section):
    order: DeletionOrder | None = None


class MachineSetSpec(Model):
    cluster_name: Text63
    replicas: Int32 | None = None
    selector: LabelSelector
    template: MachineTemplate
    machine_naming: MachineNaming = Field(default_factory=MachineNaming.empty)
    deletion: SetDeletion = Field(default_factory=SetDeletion.empty)


class MachineSet(Resource):
    """A number of identical Machines."""

    spec: MachineSetSpec


class RemediationLimit(Section):
    max_in_flight: IntOrString | None = None


class MachineDeploymentSpec(MachineSetSpec):
    paused: bool | None = None
    rollout: Rollout = Field(default_factory=Rollout.empty)
    remediation: RemediationLimit = Field(default_factory=RemediationLimit.empty)


class MachineDeployment(Resource):
    """Machines that are replaced when their template changes."""

    spec: MachineDeploymentSpec


class MachinePoolSpec(Model):
    cluster_name: Text63
    replicas: Int32 | None = None
    template: MachineTemplate
    provider_id_list: Annotated[list[Text512], Field(max_length=10000)] | None = Field(
        default=None, alias="providerIDList"
    )
    failure_domains: Annotated[list[Text256], Field(max_length=100)] | None = None


class MachinePool(Resource):
    """Hosts that a provider scales as one group."""

    spec: MachinePoolSpec


class MachineHealthCheckSpec(Model):
    cluster_name: Text63
    selector: LabelSelector
    checks: Checks = Field(default_factory=Checks.empty)
    remediation: Remediation = Field(default_factory=Remediation.empty)


class MachineHealthCheck(Resource):
    """Finds unhealthy Machines and has them repaired."""

    spec: MachineHealthCheckSpec
