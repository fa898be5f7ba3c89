"""ClusterHistory: the changes that replaced or deleted one Cluster's machines, or changed a version."""

from typing import Annotated, Literal

from pydantic import Field

from api.base import Model, Resource
from api.crds import Column, crd
from api.fields import Time
from api.objects import Object, put
from api.rollout import API_VERSION, GROUP

CHANGE_CAUSE = "kubernetes.io/change-cause"
UNFINISHED = f"{GROUP}/unfinished"  # A label on a history with a change under way. The controller watches only those.

MOST_ENTRIES = 20
MOST_CAUSES = 16
MOST_MANAGERS = 3
LONGEST_TEXT = 256

CauseType = Literal["Variable", "Topology", "Patch", "Template", "Class", "Extension", "Edit"]
Action = Literal["Replace", "Upgrade", "ScaleDown", "Delete"]


class Manager(Model):
    name: str = Field(description="The field manager, as in managedFields.")
    time: Time | None = Field(None, description="When it had last changed the object: at this edit, or after it.")


class Cause(Model):
    type: CauseType = Field(
        description="What changed. Topology is a field of the Cluster, Class is one of the ClusterClass, Extension is "
        "a runtime extension's answer, and Edit is a change to a generated object, which the controller put back."
    )
    name: str = Field(description="The variable, the patch or the field; for Template and Edit, the object.")
    object: str = Field(description="The object that was edited: its kind, then namespace/name.")
    generation: int | None = Field(None, description="That object's generation when the change went out.")
    managers: Annotated[list[Manager], Field(max_length=MOST_MANAGERS)] = Field(
        default_factory=list, description="Who owned the changed field, the latest first. Empty if that is unknown."
    )
    change_cause: Annotated[str, Field(max_length=LONGEST_TEXT)] | None = Field(
        None, description=f"That object's annotation {CHANGE_CAUSE}, with the values of variables masked."
    )
    inferred: bool | None = Field(
        None, description="True if the input or its manager is only likely, by the times in managedFields."
    )


class Part(Model):
    role: str = Field(
        description="Which part: ControlPlane, InfrastructureCluster, MachineDeployment/NAME or MachinePool/NAME."
    )
    action: Action = Field(description="What was done to it. An Upgrade changes its version.")
    from_version: str | None = Field(None, description="Its Kubernetes version before an Upgrade.")
    to_version: str | None = Field(None, description="Its Kubernetes version after an Upgrade.")
    replaced: int | None = Field(None, description="How many machines the change replaces.")
    may_be_replaced: int | None = Field(None, description="How many machines it may replace: a provider decides.")
    replaced_later: int | None = Field(None, description="How many machines it replaces later, as under OnDelete.")
    deleted: int | None = Field(None, description="How many machines it deletes.")


class Entry(Model):
    id: str = Field(
        description="An identifier made from the Cluster's generation and the class's revision. It is not unique."
    )
    started_at: Time = Field(description="When the controller began to write the change.")
    finished_at: Time | None = Field(
        None, description="When the controller saw every part up to date, and the Cluster Available."
    )
    revision: str = Field(description="The class's name and a digest of its content, as a ClassRevision is named.")
    revision_number: int | None = Field(None, description="The number of that ClassRevision, if there is one.")
    previous_revision: str | None = Field(
        None, description="The revision that the Cluster had before, if it is known and differs."
    )
    causes: Annotated[list[Cause], Field(max_length=MOST_CAUSES)] = Field(
        default_factory=list, description="The inputs that changed. Empty if they are unknown."
    )
    parts: list[Part] = Field(description="What the change did to the control plane and to each worker.")


class Write(Model):
    api_version: str = Field(description="The apiVersion of the object to be written.")
    kind: str = Field(description="The kind of that object.")
    name: str = Field(description="The name of that object.")
    stamp: str = Field(description="A digest of its state before the write. No variable goes into it.")


class Pending(Model):
    entry: Entry = Field(description="The entry to add, for those of its parts whose write was made.")
    writes: list[Write] = Field(description="For each part, the first write that reaches its machines.")


class ClusterHistorySpec(Model):
    entries: Annotated[list[Entry], Field(max_length=MOST_ENTRIES)] = Field(
        default_factory=list, description="The changes, oldest first."
    )
    dropped: int | None = Field(None, description="How many older entries were dropped to bound the size.")
    pending: Pending | None = Field(
        None, description="A change that the controller is about to write. After a crash, it checks what was written."
    )


class ClusterHistory(Resource):
    """The changes that replaced or deleted machines of the Cluster with this name, or changed a version."""

    # Not the status, which `clusterctl move` drops.
    spec: ClusterHistorySpec = Field(description="The record. Only the controller writes it.")


def history_crds() -> list[Object]:
    columns = [Column("Last change", ".spec.entries[-1:].startedAt", "date")]
    history = crd(ClusterHistory, API_VERSION, plural="clusterhistories", columns=columns)
    # clusterctl looks only at kinds with this label, and moves an object with the Cluster that owns it.
    return [put(history, ("metadata", "labels"), {"clusterctl.cluster.x-k8s.io": ""})]
