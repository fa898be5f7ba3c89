"""Field types that carry their limits both into parsing and into generated CRDs."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, Field, GetCoreSchemaHandler, GetJsonSchemaHandler, PlainValidator, WithJsonSchema
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from api.duration import parse_duration
from api.objects import Json, Object

INT32_MAX = 2**31 - 1

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_WORD = r"([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]"


def text(longest: int, pattern: str | None = None) -> Any:
    """Returns the constraints for a string that may not be empty."""
    return Field(min_length=1, max_length=longest, pattern=pattern)


def items(most: int) -> Any:
    """Returns the constraints for a list that may not be empty."""
    return Field(min_length=1, max_length=most)


class ListMap:
    """Marks a list whose items are told apart by some fields: they are unique, and managers own them one by one."""

    def __init__(self, *keys: str) -> None:
        self.keys = keys

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        fields = source.__args__[0].model_fields
        names = [name for name, field in fields.items() if field.alias in self.keys]

        def check_unique(entries: list[Any]) -> list[Any]:
            seen: dict[tuple[Json, ...], int] = {}
            for index, entry in enumerate(entries):
                first = seen.setdefault(tuple(getattr(entry, name) for name in names), index)
                if first != index:
                    context = {"keys": " and ".join(self.keys), "first": first, "below": (index, self.keys[0])}
                    raise PydanticCustomError("duplicate", "duplicates the {keys} of item {first}", context)
            return entries

        return core_schema.no_info_after_validator_function(check_unique, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Object:
        return {**handler(schema), "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(self.keys)}


@dataclass(frozen=True, eq=False)
class InCrd:
    """Adds keywords to a field's schema in the CRD. Parsing does not check them."""

    keywords: Object

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Object:
        return {**handler(schema), **self.keywords}


def cel_rule(rule: str, message: str) -> Object:
    """Returns the schema keyword for one validation rule."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message}]}


def _int_or_string(value: Json) -> Json:
    if type(value) not in (int, str):
        raise ValueError("must be an integer or a string")
    return value


IntOrString = Annotated[
    int | str,
    PlainValidator(_int_or_string),
    WithJsonSchema({"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True}),
]
Int32 = Annotated[int, Field(ge=-INT32_MAX - 1, le=INT32_MAX)]
Seconds = Annotated[int, Field(ge=0, le=INT32_MAX)]
Port = Annotated[int, Field(ge=1, le=65535)]


def _time(text: str) -> str:
    with suppress(ValueError, OverflowError):
        if (time := datetime.fromisoformat(text.upper())).tzinfo and time.astimezone(UTC):
            return text
    raise ValueError("must be a time such as 2030-01-02T03:04:05Z")


Time = Annotated[str, AfterValidator(_time), InCrd({"format": "date-time"})]

_IS_DURATION = r"self.matches(r'^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$')"
_BAD_DURATION = "must be a duration such as 90s, 10m or 1h30m"


def _duration(value: str) -> str:
    parse_duration(value)
    return value


def _positive_duration(value: str) -> str:
    if parse_duration(value) <= 0:
        raise ValueError(f"{_BAD_DURATION}, above 0s")
    return value


Duration = Annotated[str, text(32), AfterValidator(_duration), InCrd(cel_rule(_IS_DURATION, _BAD_DURATION))]
PositiveDuration = Annotated[
    str,
    text(32),
    AfterValidator(_positive_duration),
    InCrd(cel_rule(f"{_IS_DURATION} && duration(self) > duration('0s')", f"{_BAD_DURATION}, above 0s")),
]

Text = Annotated[str, Field(min_length=1)]
Text63 = Annotated[str, text(63)]
Text256 = Annotated[str, text(256)]
Text512 = Annotated[str, text(512)]
Text1024 = Annotated[str, text(1024)]
Name = Annotated[str, text(253, f"^{_SUBDOMAIN}$")]
Namespace = Annotated[str, text(63, f"^{_LABEL}$")]
WorkerName = Annotated[str, text(63, f"^{_SUBDOMAIN}$")]
Kind = Annotated[str, text(63, r"^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$")]
ApiVersion = Annotated[str, text(317, rf"^{_SUBDOMAIN}\/[a-z]([-a-z0-9]*[a-z0-9])?$")]
ConditionType = Annotated[str, text(316, f"^({_SUBDOMAIN}/)?({_WORD})$")]
LabelKey = Annotated[str, text(317, rf"^({_SUBDOMAIN}\/)?{_WORD}$")]
LabelValue = Annotated[str, text(63, f"^({_WORD})?$")]
