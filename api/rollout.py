"""RolloutPolicy and ClassRevision: how a change to a class goes through its Clusters."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from api.base import Model, Resource, StringMap
from api.common import Conditions
from api.crds import Column, condition_column, crd
from api.duration import parse_duration
from api.fields import InCrd, IntOrString, LabelKey, ListMap, Name, Text63, items, text
from api.objects import Object, put

GROUP = "topologist.dev"
API_VERSION = f"{GROUP}/v1alpha1"

# Rollout state is in annotations, as `clusterctl move` drops every status. The exception is the copy in `status.pins`.
PIN = f"{GROUP}/revision"  # On a Cluster: the revision that it is reconciled from.
PROGRESS = f"{GROUP}/rollout"  # On a Cluster, until it has soaked: `Rolling since <time>`.
COMPLETED = f"{GROUP}/completed"  # On a revision: when every Cluster last had it.
UNDONE_TO = f"{GROUP}/undone-to"  # On a revision: the one to run in its place.

LAST_WAVE = "rest"  # The wave of the Clusters that no wave selects.

_DURATION = r"^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$"
_BUDGET = r"^([1-9][0-9]?|100)%$"
_BAD_DURATION = "must be a duration such as 90s, 10m or 1h30m"
_BAD_BUDGET = "must be a number from 1, or a percentage from 1% to 100%"
_BAD_VALUES = "values must be given for In and NotIn, and only for those"
_RESERVED = f"must not be {LAST_WAVE}, which is the wave of the Clusters that no wave selects"


def _rule(rule: str, message: str) -> Object:
    return {"x-kubernetes-validations": [{"rule": rule, "message": message}]}


def _duration(value: str) -> str:
    parse_duration(value)
    return value


def _budget(value: int | str) -> int | str:
    if not (value >= 1 if isinstance(value, int) else re.match(_BUDGET, value)):
        raise ValueError(_BAD_BUDGET)
    return value


_IS_DURATION = f"self.matches(r'{_DURATION}')"
Duration = Annotated[str, text(32), AfterValidator(_duration)]
Budget = Annotated[
    IntOrString,
    AfterValidator(_budget),
    InCrd(_rule(f"type(self) == int ? self >= 1 : self.matches('{_BUDGET}')", _BAD_BUDGET)),
]


class Expression(Model):
    model_config = ConfigDict(
        json_schema_extra=_rule(
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)", _BAD_VALUES
        )
    )

    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_values(self) -> "Expression":
        if (self.operator in ("In", "NotIn")) != bool(self.values):
            raise ValueError(_BAD_VALUES)
        return self


class Selector(Model):
    """Selects the Clusters whose labels meet every term."""

    model_config = ConfigDict(json_schema_extra={"x-kubernetes-map-type": "atomic"})

    match_labels: StringMap = Field(default_factory=dict)
    match_expressions: Annotated[list[Expression], Field(max_length=32)] = Field(default_factory=list)


class Wave(Model):
    name: Annotated[Text63, InCrd(_rule(f"self != '{LAST_WAVE}'", _RESERVED))]
    selector: Selector


class RolloutPolicySpec(Model):
    classes: Annotated[list[Name], items(32), InCrd({"x-kubernetes-list-type": "set"})] = Field(
        description="ClusterClasses of this namespace. They share one budget, and a rebase among them is paced too."
    )
    waves: Annotated[list[Wave], Field(max_length=32), ListMap("name")] = Field(
        default_factory=list,
        description="In order. A Cluster is in the first that selects it; those that none selects go last.",
    )
    max_concurrent: Budget = Field(
        1, description="How many Clusters may replace machines at once: a number, or a percentage rounded down to 1."
    )
    soak: Annotated[Duration, InCrd(_rule(_IS_DURATION, _BAD_DURATION))] = Field(
        "5m", description="How long each Cluster of a wave must stay Available before the next wave starts."
    )
    progress_deadline: Annotated[
        Duration, InCrd(_rule(f"{_IS_DURATION} && duration(self) > duration('0s')", f"{_BAD_DURATION}, above 0s"))
    ] = Field("1h", description="How long one Cluster may take before it halts the rollout.")
    paused: bool | None = Field(None, description="While true, no Cluster takes another revision.")
    revision_history_limit: Annotated[int, Field(ge=0, le=100)] = Field(
        10, description="How many unused revisions to keep of each class."
    )


class RolloutPolicy(Resource):
    """Paces changes to ClusterClasses through their Clusters."""

    spec: RolloutPolicySpec


class ClassStatus(Model):
    name: str
    generation: int | None = Field(None, description="Of the class, when it was last looked at.")
    settling: bool | None = Field(None, description="An edit waits for the rest of its sync, and has no revision yet.")
    latest: str | None = Field(None, description="The revision that the class is now.")
    target: str | None = Field(None, description="The revision being rolled out: the latest, unless that was undone.")
    stable: str | None = Field(None, description="The revision that new Clusters start on.")


class WaveStatus(Model):
    name: str
    clusters: int
    updated: int


class ClusterProgress(Model):
    cluster: str = Field(description="namespace/name")
    state: Literal["Rolling", "Soaking", "Failed", "Blocked"]
    message: str
    progress: str | None = Field(None, description=f"A copy of the Cluster's annotation {PROGRESS}.")


class Pins(Model):
    revision: str
    clusters: list[str]


class RolloutPolicyStatus(Model):
    conditions: Conditions = Field(default_factory=list)
    observed_generation: int | None = None
    share: str | None = Field(None, description="The part of the fleet whose controller runs this policy.")
    clusters: int | None = None
    updated: int | None = Field(None, description="Clusters that are on the target and no longer rolling.")
    rolling: int | None = None
    budget: int | None = None
    wave: str | None = Field(None, description="The first wave that has not finished.")
    classes: list[ClassStatus] = Field(default_factory=list)
    waves: list[WaveStatus] = Field(default_factory=list)
    active: list[ClusterProgress] = Field(default_factory=list, description="Clusters that are not simply waiting.")
    pins: list[Pins] = Field(default_factory=list, description="A copy of every pin, to put back one that is lost.")


class ClassRevisionSpec(Model):
    model_config = ConfigDict(
        json_schema_extra={"x-kubernetes-map-type": "atomic", **_rule("self == oldSelf", "a revision is immutable")}
    )

    class_name: Name
    number: Annotated[int, Field(ge=1)]
    class_spec: Object
    templates: list[Object]
    variables: list[Object] = Field(default_factory=list)
    contract: str = Field(description="The Cluster API contract of the control plane.")


class ClassRevision(Resource):
    """A ClusterClass with its templates and variable definitions, as they once were."""

    spec: ClassRevisionSpec


def rollout_crds() -> list[Object]:
    policy = crd(
        RolloutPolicy,
        API_VERSION,
        status=RolloutPolicyStatus,
        plural="rolloutpolicies",
        columns=[
            Column("Classes", ".spec.classes"),
            condition_column("Ready", "Ready"),
            Column("State", '.status.conditions[?(@.type=="Progressing")].reason'),
            Column("Wave", ".status.wave"),
            Column("Clusters", ".status.clusters", "integer"),
            Column("Updated", ".status.updated", "integer"),
            Column("Rolling", ".status.rolling", "integer"),
        ],
    )
    revision = crd(
        ClassRevision,
        API_VERSION,
        columns=[Column("Class", ".spec.className"), Column("Revision", ".spec.number", "integer")],
    )
    # clusterctl looks only at kinds with the first label. It moves a revision with the class that owns it, and a
    # policy, which has no owner, because of the second.
    seen, moved = {"clusterctl.cluster.x-k8s.io": ""}, {"clusterctl.cluster.x-k8s.io/move": ""}
    return [put(policy, ("metadata", "labels"), seen | moved), put(revision, ("metadata", "labels"), seen)]
