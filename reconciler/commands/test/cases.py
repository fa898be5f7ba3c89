"""What a test file may say. The JSON schema for editors is made from these models, and shows their docstrings."""

import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from api.objects import Json, Object
from reconciler.commands.plan.report import Action
from reconciler.commands.test.paths import parse_path
from reconciler.compat.schema.patterns import compiled

NO_IMPACT = "none"
_IMPACTS = [NO_IMPACT, *(action.value for action in reversed(Action))]
_ROLE = (
    "^(Cluster|InfrastructureCluster|ControlPlane(/(infrastructure|healthCheck))?"
    "|(MachineDeployment|MachinePool)/[^/]+(/(bootstrap|infrastructure|healthCheck))?)$"
)
_ROLES = "Cluster, InfrastructureCluster, ControlPlane[/PART], MachineDeployment/NAME[/PART] or MachinePool/NAME[/PART]"
_VALUE_CHECKS = ("equals", "contains", "matches", "exists", "snapshot")
_CHECKS = (*_VALUE_CHECKS, "error", "impact", "machines")


def _role(text: str) -> str:
    if not re.fullmatch(_ROLE, text):
        raise ValueError(f"must be {_ROLES}, where PART is bootstrap, infrastructure or healthCheck")
    return text


def _path(text: str) -> str:
    parse_path(text)
    return text


def _pattern(text: str) -> str:
    compiled(text)
    return text


def _impacts(value: Json) -> list[str]:
    words = value if isinstance(value, list) else [value]
    if not words or not all(word in _IMPACTS for word in words):
        raise ValueError(f"must be one, or a list, of: {', '.join(_IMPACTS)}")
    if NO_IMPACT in words and words[1:]:
        raise ValueError(f"{NO_IMPACT} cannot be listed with another impact")
    return words


def _one_of(description: str, *types: type) -> Callable[[Json], Json]:
    """Gives one error for a value of the wrong type, where a union would give one for each alternative."""

    def check(value: Json) -> Json:
        if not isinstance(value, types) or not value:
            raise ValueError(f"must be {description}")
        return value

    return check


_Text = Annotated[str, Field(min_length=1)]
_Count = Annotated[int, Field(ge=0)]
_Word = Annotated[str, Field(json_schema_extra={"enum": [*_IMPACTS]})]
_Cluster = Annotated[str | Object, BeforeValidator(_one_of("a Cluster's name, a Cluster or part of one", str, dict))]
_Patch = Annotated[Object | list[Object], BeforeValidator(_one_of("a merge patch or a JSON patch", dict, list))]


def _without_defaults(schema: Object) -> None:
    for each in schema["properties"].values():
        each.pop("default", None)
        each.pop("title", None)


class _Strict(BaseModel):
    # Unlike an object's field, a key with no value is not taken as unset: that would drop a check silently.
    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        defer_build=True,
        use_attribute_docstrings=True,
        json_schema_extra=_without_defaults,
    )
    _if_empty: ClassVar[str] = ""

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if self._if_empty and not self.model_fields_set:
            raise ValueError(self._if_empty)
        return self


class MachineCounts(_Strict):
    """How many machines the edit affects. A count that is left out must be 0."""

    _if_empty = "needs a count, such as replaced: 0"
    replaced: _Count = 0
    may_be_replaced: _Count = Field(0, alias="mayBeReplaced")
    replaced_later: _Count = Field(0, alias="replacedLater")
    deleted: _Count = 0
    created: _Count = 0


class Expectation(_Strict):
    """One check: equals, contains, matches, exists, snapshot, error, impact or machines."""

    role: Annotated[str, AfterValidator(_role), Field(json_schema_extra={"pattern": _ROLE})] = ""
    """The object, such as ControlPlane or MachineDeployment/general/infrastructure."""
    path: Annotated[str, AfterValidator(_path)] = ""
    """A field of it, such as spec.files[0].path, metadata.labels[example.com/team] or spec.args[name=v].value."""
    equals: Any = None
    """The value is exactly this."""
    contains: Any = None
    """The text has this in it, the list has such an item, or the object has these fields."""
    matches: Annotated[_Text, AfterValidator(_pattern)] = ""
    """The text matches this regular expression."""
    exists: bool = True
    """Whether the field, or without a path the object, is there."""
    snapshot: Literal[True] = True
    """The field, the object or, without a role, every object is as --update-snapshots recorded it."""
    error: _Text = ""
    """The Cluster, or the edit, fails with a message that has this text in it."""
    impact: Annotated[list[str], BeforeValidator(_impacts, json_schema_input_type=_Word | list[_Word])] = []
    """All that the edit does to the Cluster, or to one role. Beside another impact, `in place` may be left out."""
    machines: MachineCounts = MachineCounts.model_construct()

    @property
    def check(self) -> str:
        return next(name for name in _CHECKS if name in self.model_fields_set)

    @property
    def place(self) -> str:
        return f"{self.role} {self.path}".strip()

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        checks = [name for name in _CHECKS if name in self.model_fields_set]
        if not checks:
            raise ValueError(f"expects nothing; add one of {', '.join(_CHECKS)}")
        if checks[1:]:
            raise ValueError(f"has {' and '.join(checks)}; give each check its own item")
        if self.check in _VALUE_CHECKS and not self.role and (self.path or self.check != "snapshot"):
            raise ValueError(f"{self.check} needs a role")
        if self.check not in _VALUE_CHECKS and (self.path or (self.role and self.check != "impact")):
            raise ValueError(f"{self.check} takes no {'path' if self.path else 'role'}")
        if self.check == "contains" and self.contains in (None, "", {}, []):
            raise ValueError("contains needs a value that is not empty")
        return self


class ObjectEdit(_Strict):
    """An edit to the class or a template."""

    kind: _Text
    name: _Text = ""
    """Needed if the files have several objects of the kind."""
    patch: _Patch
    """A JSON merge patch, or a list of JSON patch operations."""


class Edit(_Strict):
    """A change to make once the Cluster is running."""

    _if_empty = "changes nothing; add variables, cluster or objects"
    variables: Object = {}
    """Variables to set. null removes one."""
    cluster: _Patch = {}
    """A JSON merge patch, or a list of JSON patch operations, for the Cluster."""
    objects: list[ObjectEdit] = []


class Given(_Strict):
    class_name: _Text = Field("", alias="class")
    """The class, as NAME or NAMESPACE/NAME. Needed for the sample Cluster, if the files have several."""
    cluster: _Cluster = {}
    """The name of a Cluster in the files, a whole Cluster, or fields to merge into the sample Cluster."""
    variables: Object = {}
    """Variables to set in the Cluster. null leaves one unset."""


class Case(Given):
    name: _Text
    edit: Edit = Edit.model_construct()
    expect: list[Expectation] = Field(min_length=1)

    @property
    def has_edit(self) -> bool:
        return "edit" in self.model_fields_set

    @model_validator(mode="after")
    def _check_expectations(self) -> Self:
        checks = {each.check for each in self.expect}
        if "error" in checks and len(checks) > 1:
            raise ValueError("expects an error, so its other checks could never run; move them to another case")
        if not self.has_edit and checks & {"impact", "machines"}:
            raise ValueError("expects an impact, but has no edit")
        return self


class Suite(Given):
    """Tests of a ClusterClass, for `topologist test`. class, cluster and variables apply to every case."""

    tests: list[Case] = Field(min_length=1)


def json_schema() -> Object:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **Suite.model_json_schema(), "title": "topologist class tests"}
