"""ReplacementRule: which fields of a provider's kind replace machines."""

from typing import Annotated, Literal

from pydantic import Field

from api.base import Model, Resource
from api.crds import Column, crd
from api.fields import Kind, Name
from api.objects import Object
from api.rollout import API_VERSION

Verdict = Literal["InPlace", "MayReplacePools", "MayReplace", "Replaces"]
Paths = Annotated[list[Annotated[str, Field(max_length=256, pattern=r"^spec(\.[^.\s\[]+)+$")]], Field(max_length=256)]


class ReplacementRuleSpec(Model):
    """Lists fields by path. A path, such as spec.serverConfig.cni, covers all below it. The longest match decides."""

    group: Name = Field(description="The API group of the provider's kind.")
    kind: Kind = Field(description="The kind that the rule is for.")
    default: Verdict | None = Field(None, description="What a change does to machines if no path covers its field.")
    in_place: Paths = Field(default_factory=list, description="Fields that never replace a machine.")
    may_replace_pools: Paths = Field(
        default_factory=list, description="Fields that may replace the machines of MachinePools, and no others."
    )
    may_replace: Paths = Field(default_factory=list, description="Fields that may replace machines.")
    replaces: Paths = Field(default_factory=list, description="Fields that always replace every machine.")


class ReplacementRule(Resource):
    """Says what a change to a control plane, an infrastructure cluster or a MachinePool's object does to machines."""

    spec: ReplacementRuleSpec


def replacement_crds() -> list[Object]:
    columns = [Column("Group", ".spec.group"), Column("Kind", ".spec.kind")]
    return [crd(ReplacementRule, API_VERSION, namespaced=False, categories=(), columns=columns)]
