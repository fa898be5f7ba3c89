"""The parts that several kinds share."""

from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from api.base import Model, Section, StringMap
from api.fields import (
    ApiVersion,
    ConditionType,
    InCrd,
    IntOrString,
    Kind,
    LabelKey,
    LabelValue,
    ListMap,
    Name,
    Seconds,
    Text,
    Text1024,
    Time,
    items,
    text,
)
from api.objects import group_of

ConditionStatus = Literal["True", "False", "Unknown"]
DeletionOrder = Literal["Random", "Newest", "Oldest"]


class Metadata(Section):
    """Labels and annotations to put on the objects that are made from this."""

    labels: StringMap = Field(default_factory=dict)
    annotations: StringMap = Field(default_factory=dict)


class TemplateRef(Model):
    """A template in the same namespace."""

    api_version: ApiVersion
    kind: Kind
    name: Name

    @property
    def group(self) -> str:
        return group_of(self.api_version)


class ObjectRef(Model):
    """An object in the same namespace, at the version that its CRD's contract label names."""

    api_group: Name
    kind: Kind
    name: Name


class Naming(Section):
    """A Go template for the name of a new object."""

    template: Text1024 | None = None


class Deletion(Section):
    """How long each stage of deleting a Machine may take."""

    node_drain_timeout_seconds: Seconds | None = None
    node_volume_detach_timeout_seconds: Seconds | None = None
    node_deletion_timeout_seconds: Seconds | None = None


class MachineDeploymentDeletion(Deletion):
    """Which Machines go first, and how long each stage of deleting one may take."""

    order: DeletionOrder | None = None


class Gate(Model):
    """A further condition to wait for."""

    condition_type: ConditionType
    polarity: Literal["Positive", "Negative"] | None = None


class Taint(Model):
    """A taint to put on Nodes."""

    key: LabelKey
    value: LabelValue | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    propagation: Literal["Always", "OnInitialization"]


Gates = Annotated[list[Gate], items(32), ListMap("conditionType")]
Taints = Annotated[list[Taint], items(64), ListMap("key", "effect")]


class RollingUpdate(Section):
    max_unavailable: IntOrString | None = None
    max_surge: IntOrString | None = None


class Strategy(Section):
    """How old Machines are replaced."""

    type: Literal["RollingUpdate", "OnDelete"]
    rolling_update: RollingUpdate = Field(default_factory=RollingUpdate.empty)


class ControlPlaneRollout(Section):
    after: Time | None = None


class ClassRollout(Section):
    strategy: Strategy | None = None


class Rollout(ClassRollout):
    """When and how Machines are replaced."""

    after: Time | None = None


class UnhealthyNodeCondition(Model):
    type: Text
    status: Text
    timeout_seconds: Seconds


# A health check sets these, or they follow from one that it sets.
_DERIVED = ["Ready", "Available", "HealthCheckSucceeded", "OwnerRemediated", "ExternallyRemediated"]
_NOT_DERIVED = {"rule": f"!(self in {_DERIVED})", "message": f"must not be one of {', '.join(_DERIVED)}"}


def _not_derived(condition_type: str) -> str:
    if condition_type in _DERIVED:
        raise ValueError(_NOT_DERIVED["message"])
    return condition_type


class UnhealthyMachineCondition(Model):
    type: Annotated[ConditionType, AfterValidator(_not_derived), InCrd({"x-kubernetes-validations": [_NOT_DERIVED]})]
    status: ConditionStatus
    timeout_seconds: Seconds


class Checks(Section):
    """What makes a Machine unhealthy."""

    node_startup_timeout_seconds: Seconds | None = None
    unhealthy_node_conditions: Annotated[list[UnhealthyNodeCondition], items(100)] = Field(default_factory=list)
    unhealthy_machine_conditions: Annotated[list[UnhealthyMachineCondition], items(100)] = Field(default_factory=list)


class TriggerIf(Section):
    """Remediate only while this many Machines are unhealthy."""

    unhealthy_less_than_or_equal_to: IntOrString | None = None
    unhealthy_in_range: Annotated[str, text(32, r"^\[[0-9]+-[0-9]+\]$")] | None = None


class Remediation(Section):
    """What to do about unhealthy Machines."""

    trigger_if: TriggerIf = Field(default_factory=TriggerIf.empty)
    template_ref: TemplateRef | None = None


class MachineDeploymentRemediation(Remediation):
    """What to do about unhealthy Machines, and to how many at once."""

    max_in_flight: IntOrString | None = None


class HealthCheck(Section):
    """The MachineHealthCheck to create."""

    checks: Checks = Field(default_factory=Checks.empty)
    remediation: Remediation = Field(default_factory=Remediation.empty)


class MachineDeploymentHealthCheck(HealthCheck):
    """The MachineHealthCheck to create."""

    remediation: MachineDeploymentRemediation = Field(default_factory=MachineDeploymentRemediation.empty)


class Requirement(Model):
    key: str
    operator: str
    values: list[str] = Field(default_factory=list)


class LabelSelector(Model):
    """Selects the objects that meet every term."""

    model_config = ConfigDict(json_schema_extra={"x-kubernetes-map-type": "atomic"})

    match_labels: StringMap = Field(default_factory=dict)
    match_expressions: list[Requirement] = Field(default_factory=list)


class Condition(Model):
    """One aspect of an object's state."""

    type: ConditionType = Field(description="Which aspect it is about.")
    status: ConditionStatus = Field(description="True, False or Unknown.")
    reason: Annotated[str, text(1024, r"^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$")] = Field(
        description="The cause, in one word for programs."
    )
    message: Annotated[str, Field(max_length=32768)] = Field(description="The cause, for people.")
    last_transition_time: Time = Field(description="When the status last changed.")
    observed_generation: Annotated[int, Field(ge=0)] | None = Field(
        None, description="The generation of the object that it is about."
    )


Conditions = Annotated[list[Condition], Field(max_length=32), ListMap("type")]
