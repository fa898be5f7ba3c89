"""The base of every model, and parsing with errors that name the field."""

import functools
from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from api.errors import InvalidObject
from api.objects import FieldPath, Json, Object, Ref, dig, group_of


def _without_nulls(data: Json) -> Json:
    """Drops null values. The API server prunes them before it validates, so a key with no value is unset."""
    if isinstance(data, dict) and None in data.values():
        return {key: value for key, value in data.items() if value is not None}
    return data


StringMap = Annotated[dict[str, str], BeforeValidator(_without_nulls)]


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        strict=True,
        defer_build=True,
        alias_generator=to_camel,
        validate_by_name=True,
        hide_input_in_errors=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _prune(cls, data: Json) -> Json:
        return _without_nulls(data)

    @classmethod
    @functools.cache
    def empty(cls) -> Self:
        """Returns the model with no field set, as a default. It is shared, since most sections are left out."""
        return cls()

    def wire(self) -> Object:
        """Returns the model as JSON, without None or fields that are empty by default. Free-form values are shared."""
        fields = {}
        for name, field in self.__pydantic_fields__.items():
            if (value := getattr(self, name)) is not None and ((value := _wire(value)) or not field.default_factory):
                fields[field.alias or name] = value
        return fields


def _wire(value: Any) -> Json:
    if isinstance(value, Model):
        return value.wire()
    return [_wire(item) for item in value] if isinstance(value, list) else value


class Section(Model):
    """A model that its CRD refuses when empty. Parsing doesn't: conversion can store one that is."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1})


class ObjectMeta(Model):
    name: str = ""
    namespace: str = ""
    uid: str | None = None
    generation: int | None = None
    resource_version: str | None = None
    deletion_timestamp: str | None = None
    labels: StringMap = Field(default_factory=dict)
    annotations: StringMap = Field(default_factory=dict)


class Resource(Model):
    """A whole object. Its status has a model of its own, so that no status can make it unreadable."""

    api_version: str
    kind: str
    metadata: ObjectMeta

    @property
    def ref(self) -> Ref:
        return Ref(group_of(self.api_version), self.kind, self.metadata.namespace, self.metadata.name)


M = TypeVar("M", bound=Model)

_CAUSES: Mapping[str, str] = {
    "missing": "is required",
    "model_type": "must be an object",
    "dict_type": "must be an object",
    "list_type": "must be a list",
    "string_type": "must be a string",
    "int_type": "must be an integer",
    "bool_type": "must be true or false",
    "literal_error": "must be {expected}",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "string_too_short": "must have at least {min_length} character(s)",
    "string_too_long": "must have at most {max_length} characters",
    "string_pattern_mismatch": "must match {pattern}",
    "too_short": "must have at least {min_length} item(s)",
    "too_long": "must have at most {max_length} items",
    "extra_forbidden": "is not a known field",
    "value_error": "{error}",
}


def parse(model_type: type[M], obj: Object) -> M:
    """Parses `obj` into a model. Raises InvalidObject for the first error."""
    try:
        return model_type.model_validate(obj, by_name=False)
    except ValidationError as error:
        path, cause = explain_fault(error.errors(include_input=False, include_url=False)[0])
    # Raised out here so that the ValidationError, which holds the input, is not chained to it.
    raise InvalidObject(loose_ref(obj), path, cause)


def explain_fault(fault: ErrorDetails) -> tuple[FieldPath, str]:
    """Returns the path and the cause of one of pydantic's errors, without the value."""
    context = fault.get("ctx", {})
    cause = _CAUSES[fault["type"]].format(**context) if fault["type"] in _CAUSES else fault["msg"]
    return (*fault["loc"], *context.get("below", ())), cause


def loose_ref(obj: Object) -> Ref:
    """Returns a Ref for an object that may lack any part of its name."""

    def text(*keys: str) -> str:
        return str(dig(obj, *keys) or "")

    return Ref(group_of(text("apiVersion")), text("kind"), text("metadata", "namespace"), text("metadata", "name"))
