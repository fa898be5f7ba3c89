"""ClusterClass: templates, the variables that a Cluster may set, and the patches that apply them."""

from typing import Annotated, Literal

from pydantic import Field

from api.base import Model, Resource, Section, StringMap
from api.common import (
    ClassRollout,
    Deletion,
    Gates,
    HealthCheck,
    MachineDeploymentDeletion,
    MachineDeploymentHealthCheck,
    Metadata,
    Naming,
    Taints,
    TemplateRef,
)
from api.fields import ApiVersion, Kind, ListMap, Seconds, Text256, Text512, Text1024, items, text
from api.objects import Json, Object

Names = Annotated[list[Text256], Field(max_length=100)]


class ClassTemplate(Model):
    template_ref: TemplateRef


class InfrastructureClass(ClassTemplate):
    """The template of the infrastructure cluster."""

    naming: Naming = Field(default_factory=Naming.empty)


class MachinesClass(Model):
    """What the control plane and both kinds of worker have in common."""

    metadata: Metadata = Field(default_factory=Metadata.empty)
    naming: Naming = Field(default_factory=Naming.empty)
    deletion: Deletion = Field(default_factory=Deletion.empty)
    taints: Taints | None = None


class ControlPlaneClass(MachinesClass):
    """The templates and defaults of the control plane."""

    template_ref: TemplateRef
    machine_infrastructure: ClassTemplate | None = None
    health_check: HealthCheck = Field(default_factory=HealthCheck.empty)
    readiness_gates: Gates | None = None


class WorkerClass(MachinesClass):
    class_name: Text256 = Field(alias="class")
    bootstrap: ClassTemplate
    infrastructure: ClassTemplate
    min_ready_seconds: Seconds | None = None


class MachineDeploymentClass(WorkerClass):
    """The templates and defaults of one kind of MachineDeployment."""

    failure_domain: Text256 | None = None
    deletion: MachineDeploymentDeletion = Field(default_factory=MachineDeploymentDeletion.empty)
    health_check: MachineDeploymentHealthCheck = Field(default_factory=MachineDeploymentHealthCheck.empty)
    readiness_gates: Gates | None = None
    rollout: ClassRollout = Field(default_factory=ClassRollout.empty)


class MachinePoolClass(WorkerClass):
    """The templates and defaults of one kind of MachinePool."""

    failure_domains: Names | None = None


class WorkersClass(Section):
    machine_deployments: Annotated[list[MachineDeploymentClass], items(100), ListMap("class")] = Field(
        default_factory=list
    )
    machine_pools: Annotated[list[MachinePoolClass], items(100), ListMap("class")] = Field(default_factory=list)


class VariableSchema(Model):
    open_api_v3_schema: Object = Field(alias="openAPIV3Schema")


class VariableShape(Model):
    required: bool
    schema_: VariableSchema = Field(alias="schema")
    deprecated_v1_beta1_metadata: Metadata = Field(default_factory=Metadata.empty, alias="deprecatedV1Beta1Metadata")


class VariableDefinition(VariableShape):
    """A variable that Clusters may set."""

    name: Text256


class ClassNames(Model):
    """Worker classes, by name. A name may start or end with `*`."""

    names: Names = Field(default_factory=list)


class MatchResources(Section):
    control_plane: bool | None = None
    infrastructure_cluster: bool | None = None
    machine_deployment_class: ClassNames = Field(default_factory=ClassNames.empty)
    machine_pool_class: ClassNames = Field(default_factory=ClassNames.empty)


class PatchSelector(Model):
    """The templates to patch."""

    api_version: ApiVersion
    kind: Kind
    match_resources: MatchResources


class ValueFrom(Model):
    """A variable's value, or the YAML that a Go template prints."""

    variable: Text256 | None = None
    template: Annotated[str, text(10240)] | None = None


class JsonPatch(Model):
    op: Literal["add", "replace", "remove"]
    path: Text512
    value: Json = None
    value_from: ValueFrom | None = None


class PatchDefinition(Model):
    selector: PatchSelector
    json_patches: Annotated[list[JsonPatch], items(100)]


class ExternalPatch(Model):
    """The runtime extensions that make this patch."""

    generate_patches_extension: Text512 | None = None
    validate_topology_extension: Text512 | None = None
    discover_variables_extension: Text512 | None = None
    settings: StringMap = Field(default_factory=dict)


class Patch(Model):
    """Changes that fit the templates to one Cluster. Patches apply in order."""

    name: Text256
    description: Text1024 | None = None
    enabled_if: Text256 | None = None
    definitions: Annotated[list[PatchDefinition], Field(max_length=100)] = Field(default_factory=list)
    external: ExternalPatch | None = None


class ExternalUpgrade(Section):
    generate_upgrade_plan_extension: Text512 | None = None


class Upgrade(Section):
    """The runtime extension that plans upgrades."""

    external: ExternalUpgrade = Field(default_factory=ExternalUpgrade.empty)


class ClusterClassSpec(Model):
    infrastructure: InfrastructureClass
    control_plane: ControlPlaneClass
    workers: WorkersClass = Field(default_factory=WorkersClass.empty)
    variables: Annotated[list[VariableDefinition], items(1000)] = Field(default_factory=list)
    patches: Annotated[list[Patch], items(1000)] = Field(default_factory=list)
    availability_gates: Gates | None = None
    kubernetes_versions: Annotated[list[Text256], items(100)] = Field(default_factory=list)
    upgrade: Upgrade = Field(default_factory=Upgrade.empty)


class ClusterClass(Resource):
    """The shape that many Clusters share."""

    spec: ClusterClassSpec
