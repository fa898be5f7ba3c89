"""RolloutPolicy and ClassRevision: how a change goes through a fleet of Clusters."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from api.base import Model, Resource, StringMap
from api.common import Conditions
from api.crds import Column, condition_column, crd
from api.fields import (
    Duration,
    InCrd,
    IntOrString,
    LabelKey,
    ListMap,
    Name,
    PositiveDuration,
    Text63,
    Time,
    cel_rule,
    items,
)
from api.objects import Object, put
from api.windows import Freezes, Windows

GROUP = "topologist.dev"
API_VERSION = f"{GROUP}/v1alpha1"

# Rollout state is in annotations, as `clusterctl move` drops every status. The exception is the copy in `status.pins`.
PIN = f"{GROUP}/revision"  # On a Cluster: the revision that it is reconciled from.
PROGRESS = f"{GROUP}/rollout"  # On a Cluster, until it has soaked: `Rolling since <time>`.
RELEASED = f"{GROUP}/released"  # On a Cluster whose own edits are paced: digests of the content that may go ahead.
UNTIL = f"{GROUP}/released-until"  # On a Cluster that is rolling: when its maintenance window closes.
APPROVALS = f"{GROUP}/approvals"  # On a revision: a JSON list of `Approval`.
COMPLETED = f"{GROUP}/completed"  # On a revision: when every Cluster last had it.
UNDONE_TO = f"{GROUP}/undone-to"  # On a revision: the one to run in its place.

WINDOWS = f"{GROUP}/windows"  # Set by users on a Cluster: a list of windows, in place of its wave's.

LAST_WAVE = "rest"  # The wave of the Clusters that no wave selects.
QUIET_PERIOD = "30s"

_BUDGET = r"^([1-9][0-9]?|100)%$"
_BAD_BUDGET = "must be a number from 1, or a percentage from 1% to 100%"
_BAD_VALUES = "values must be given for In and NotIn, and only for those"
_RESERVED = f"must not be {LAST_WAVE}, which is the wave of the Clusters that no wave selects"


def _budget(value: int | str) -> int | str:
    if not (value >= 1 if isinstance(value, int) else re.match(_BUDGET, value)):
        raise ValueError(_BAD_BUDGET)
    return value


Budget = Annotated[
    IntOrString,
    AfterValidator(_budget),
    InCrd(cel_rule(f"type(self) == int ? self >= 1 : self.matches('{_BUDGET}')", _BAD_BUDGET)),
]


class Expression(Model):
    model_config = ConfigDict(
        json_schema_extra=cel_rule(
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)", _BAD_VALUES
        )
    )

    key: LabelKey = Field(description="The label's key.")
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = Field(description="How the label is tested.")
    values: list[str] = Field(default_factory=list, description="The values for In and NotIn.")

    @model_validator(mode="after")
    def _check_values(self) -> "Expression":
        if (self.operator in ("In", "NotIn")) != bool(self.values):
            raise ValueError(_BAD_VALUES)
        return self


class Selector(Model):
    """Selects the Clusters whose labels meet every term."""

    model_config = ConfigDict(json_schema_extra={"x-kubernetes-map-type": "atomic"})

    match_labels: StringMap = Field(default_factory=dict, description="Labels that a Cluster must have.")
    match_expressions: Annotated[list[Expression], Field(max_length=32)] = Field(
        default_factory=list, description="Tests that a Cluster's labels must pass."
    )


class Wave(Model):
    name: Annotated[Text63, InCrd(cel_rule(f"self != '{LAST_WAVE}'", _RESERVED))] = Field(
        description="The wave's name, as used in the status and by `topologist rollout approve`."
    )
    selector: Selector
    windows: Windows = Field(
        default_factory=list, description="When its Clusters may start to replace machines. With none, at any time."
    )
    approval: Literal["Automatic", "Manual"] | None = Field(
        None, description="With Manual, the wave waits for `topologist rollout approve`. The default is Automatic."
    )


_SET = InCrd({"x-kubernetes-list-type": "set"})


class RolloutPolicySpec(Model):
    """What the policy paces, in which order, and when."""

    # The newer fields have no default in the CRD, which would add them to every policy that is stored.
    classes: Annotated[list[Name], items(32), _SET] = Field(
        description="The ClusterClasses to pace, in this namespace. They share maxConcurrent, and a rebase among "
        "them is paced too."
    )
    paces: Annotated[list[Literal["Class", "Cluster"]], items(2), _SET] | None = Field(
        None,
        description="Whose edits wait for their wave: those to a Class and its templates, and those to a Cluster "
        "itself, such as a Kubernetes upgrade. The default is [Class].",
    )
    waves: Annotated[list[Wave], Field(max_length=32), ListMap("name")] = Field(
        default_factory=list,
        description="The waves, in order. A Cluster is in the first that selects it; those that none selects go last.",
    )
    freezes: Freezes = Field(
        default_factory=list, description="Periods in which no Cluster starts to replace machines."
    )
    max_concurrent: Budget = Field(
        1,
        description="How many Clusters may replace machines at once: a number, or a percentage that is rounded "
        "down, but never to 0.",
    )
    soak: Duration = Field(
        "5m", description="How long each Cluster of a wave must stay Available before the next wave starts."
    )
    progress_deadline: PositiveDuration = Field(
        "1h", description="How long one Cluster may take before it halts the rollout."
    )
    quiet_period: Duration | None = Field(
        None,
        description="How long the waves after the first wait once a Cluster is edited, in case the same sync has yet "
        f"to reach an earlier wave. The default is {QUIET_PERIOD}.",
    )
    paused: bool | None = Field(
        None, description="While true, no Cluster starts on a change. Those that are rolling finish."
    )
    revision_history_limit: Annotated[int, Field(ge=0, le=100)] = Field(
        10, description="How many unused revisions to keep of each class."
    )


class RolloutPolicy(Resource):
    """Paces changes to ClusterClasses and their Clusters, in waves."""

    spec: RolloutPolicySpec


class Approval(Model):
    """What a person has allowed."""

    kind: Literal["Approval", "Promotion", "Dismissal"] = Field(
        description="An Approval is of a wave. A Promotion lets one Cluster go, and a Dismissal ends its halt."
    )
    subject: str = Field(description="The wave, or the Cluster as namespace/name.")
    by: str = Field(description="Who gave it, as the API server named them to the command.")
    at: Time = Field(description="When it was given.")


class StoredApproval(Approval):
    contents: list[str] = Field(default_factory=list, description="A digest of each change that it allows.")


class ClassStatus(Model):
    name: str = Field(description="The name of the ClusterClass.")
    generation: int | None = Field(None, description="The generation of the class that the controller last read.")
    settling: bool | None = Field(
        None, description="True while an edit waits for the rest of its sync, and has no revision yet."
    )
    latest: str | None = Field(None, description="The revision that has the class's current content.")
    target: str | None = Field(None, description="The revision being rolled out: the latest, unless that was undone.")
    stable: str | None = Field(None, description="The revision that new Clusters start on.")


class WaveStatus(Model):
    name: str = Field(description="The name of the wave.")
    clusters: int = Field(description="How many Clusters it has.")
    updated: int = Field(description="How many of them have every change, and are no longer rolling.")
    awaiting_approval: int | None = Field(None, description="How many Clusters have their turn, and lack an approval.")
    pending_since: Time | None = Field(
        None, description="When the wave's Clusters that have maintenance windows began to wait."
    )
    missed_window: int | None = Field(
        None, description="How many Clusters still wait, although a window has closed since pendingSince."
    )


class ClusterProgress(Model):
    cluster: str = Field(description="The Cluster, as namespace/name.")
    state: Literal["Rolling", "Soaking", "Failed", "Blocked"] = Field(description="The Cluster's state in the rollout.")
    message: str = Field(description="What it has yet to do, or what is wrong.")
    progress: str | None = Field(None, description=f"A copy of the Cluster's annotation {PROGRESS}.")
    wave: str | None = Field(None, description="The wave in which it started.")
    changes: list[str] = Field(
        default_factory=list, description="The revision, and a digest of each edit, that it is rolling out."
    )


class Failure(Model):
    cluster: str = Field(description="The Cluster, as namespace/name.")
    message: str = Field(description="How it failed.")
    changes: list[str] = Field(
        default_factory=list, description="The revision, and a digest of each edit, that it failed with."
    )


class Pins(Model):
    revision: str = Field(description="The name of the ClassRevision.")
    clusters: list[str] = Field(description="The Clusters that are pinned to it, each as namespace/name.")
    unverified: bool | None = Field(None, description="True until it is known whether these Clusters run the revision.")


class RolloutPolicyStatus(Model):
    """How far the rollout has come."""

    conditions: Conditions = Field(default_factory=list, description="The conditions Ready, Progressing and Halted.")
    observed_generation: int | None = Field(None, description="The generation of the policy that this is about.")
    share: str | None = Field(
        None, description="The shard of the fleet whose controller runs this policy, as set by its flags."
    )
    clusters: int | None = Field(None, description="How many Clusters the policy has.")
    updated: int | None = Field(None, description="How many Clusters have every change, and are no longer rolling.")
    rolling: int | None = Field(None, description="How many Clusters count against maxConcurrent now.")
    budget: int | None = Field(None, description="How many Clusters may roll at once: maxConcurrent as a number.")
    wave: str | None = Field(None, description="The first wave that has not finished.")
    classes: list[ClassStatus] = Field(default_factory=list, description="The revisions of each class.")
    waves: list[WaveStatus] = Field(default_factory=list, description="How far each wave has come.")
    active: list[ClusterProgress] = Field(
        default_factory=list, description="The Clusters that are rolling, soaking, failed or blocked."
    )
    failures: list[Failure] = Field(
        default_factory=list,
        description="Failures that still halt the rollout, of Clusters since paused, edited or deleted.",
    )
    approvals: list[Approval] = Field(default_factory=list, description="The approvals and promotions in force.")
    unpaced: str | None = Field(None, description="Names the Clusters that replace machines outside the rollout.")
    pins: list[Pins] = Field(
        default_factory=list,
        description="The revision that each Cluster is pinned to, kept to restore a lost annotation.",
    )


class ClassRevisionSpec(Model):
    """The content of the class. It cannot be changed."""

    model_config = ConfigDict(
        json_schema_extra={"x-kubernetes-map-type": "atomic", **cel_rule("self == oldSelf", "a revision is immutable")}
    )

    class_name: Name = Field(description="The name of the ClusterClass.")
    number: Annotated[int, Field(ge=1)] = Field(description="The revision's number within its class, counted from 1.")
    class_spec: Object = Field(description="The spec of the class.")
    templates: list[Object] = Field(description="The templates that the class refers to.")
    variables: list[Object] = Field(
        default_factory=list, description="The definitions of its variables, including those of extensions."
    )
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
