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
    """A path, such as spec.serverConfig.cni, covers everything below it. The longest that matches a field decides."""

    group: Name = Field(description="The API group of the provider's kind.")
    kind: Kind = Field(description="The kind that the rule is for.")
    default: Verdict | None = Field(None, description="The verdict for a field that no path covers.")
    in_place: Paths = Field(default_factory=list, description="Fields that never replace a machine.")
    may_replace_pools: Paths = Field(default_factory=list, description="Fields that may replace those of MachinePools.")
    may_replace: Paths = Field(default_factory=list, description="Fields that may replace machines.")
    replaces: Paths = Field(default_factory=list, description="Fields that always replace every machine.")


class ReplacementRule(Resource):
    """Says what a change to a control plane, an infrastructure cluster or a MachinePool's object does to machines."""

    spec: ReplacementRuleSpec


def replacement_crds() -> list[Object]:
    columns = [Column("Group", ".spec.group"), Column("Kind", ".spec.kind")]
    return [crd(ReplacementRule, API_VERSION, namespaced=False, categories=(), columns=columns)]
