"""The variables that a class defines, as its `status.variables` lists them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from api.base import parse
from api.clusterclass import ClusterClass, VariableDefinition
from api.errors import InvalidObject, Unavailable, UserError
from api.objects import FieldPath, Json, Object, dig, format_path, same
from reconciler.compat.budget import Budget, OverBudget
from reconciler.compat.schema import Schema, check_definition, without_ignored_keywords
from reconciler.core.gates import Gates
from reconciler.core.questions import Asking, CallExtension, ExtensionFailed, ask, metered

INLINE = "inline"
_FLAGS = (
    "uniqueItems",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "x-kubernetes-preserve-unknown-fields",
    "x-kubernetes-int-or-string",
)


@dataclass(frozen=True)
class Definition:
    required: bool
    schema: Schema
    default: Json
    sources: frozenset[str]  # `inline`, or the names of the external patches that define it.


def discover(cls: ClusterClass, gates: Gates, budget: Budget | None = None) -> Asking[list[Object]]:
    """Returns the class's own variables and its extensions', in the form of `status.variables`."""
    budget = budget or Budget()
    found = [(INLINE, variable) for variable in cls.spec.variables]
    for index, patch in enumerate(cls.spec.patches):
        external = patch.external
        if gates.runtime_sdk and external and (handler := external.discover_variables_extension):
            try:
                response = yield from ask(CallExtension("DiscoverVariables", handler, cls.ref, {}, external.settings))
                discovered = yield from metered(budget, partial(_discovered, handler, response, budget))
                found += [(patch.name, variable) for variable in discovered]
            except UserError as error:
                raise patch_failure(cls, index, error) from None
    by_name: dict[str, list[Object]] = {}
    for source, variable in found:
        schema = without_ignored_keywords(variable.schema_.open_api_v3_schema)
        definition = {"from": source, **variable.wire(), "schema": {"openAPIV3Schema": schema}}
        by_name.setdefault(definition.pop("name"), []).append(definition)
    return [
        {"name": name, "definitionsConflict": _conflict(definitions), "definitions": definitions}
        for name, definitions in sorted(by_name.items())
    ]


class _PatchFailed(InvalidObject, ExtensionFailed):
    """A patch's extension failed."""


class _PatchUnavailable(_PatchFailed, Unavailable):
    """A patch's extension gave no answer."""


def patch_failure(cls: ClusterClass, index: int, error: UserError) -> InvalidObject:
    """Places an error at an external patch. An extension that gave no answer stays `Unavailable`."""
    kind = _PatchUnavailable if isinstance(error, Unavailable) else _PatchFailed
    return kind(cls.ref, ("spec", "patches", index), f"patch {cls.spec.patches[index].name}: {error}")


def check_conflicts(cls: ClusterClass, variables: Sequence[Object]) -> None:
    if names := [variable["name"] for variable in variables if variable.get("definitionsConflict")]:
        raise InvalidObject(cls.ref, (), f"the following variables have conflicting schemas: {','.join(names)}")


def compile_definitions(variables: Sequence[Object]) -> Mapping[str, Definition]:
    compiled = {}
    for variable in variables:
        first = variable["definitions"][0]
        schema = first["schema"]["openAPIV3Schema"]
        sources = frozenset(definition["from"] for definition in variable["definitions"])
        compiled[variable["name"]] = Definition(
            bool(first.get("required")), Schema(schema), schema.get("default"), sources
        )
    return compiled


def definition_faults(
    variables: Sequence[VariableDefinition], budget: Budget | None = None
) -> Iterator[tuple[FieldPath, str, str]]:
    """Lists the faults in variable definitions: the path, Kubernetes' type of cause, and the message."""
    seen, budget = set(), budget or Budget()
    for index, variable in enumerate(variables):
        if variable.name in seen:
            yield (index, "name"), "FieldValueInvalid", f"variable {variable.name} is defined twice"
        if variable.name == "builtin" or "." in variable.name:
            yield (index, "name"), "FieldValueInvalid", "must not be `builtin` or contain a dot"
        seen.add(variable.name)
        try:
            faults = check_definition(variable.schema_.open_api_v3_schema, budget)
        except OverBudget as error:
            yield (
                (index, "schema"),
                "FieldValueForbidden",
                f"{error}; use fewer or simpler rules, patterns and examples",
            )
            return
        for fault in faults:
            yield (index, "schema", "openAPIV3Schema", *fault.path), fault.kind, fault.message


def _discovered(handler: str, response: Object, budget: Budget) -> list[VariableDefinition]:
    items = response.get("variables") or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise UserError(f"extension {handler} returned variables that are not a list of objects")
    try:
        variables = [parse(VariableDefinition, {"required": False, **item}) for item in items]
    except InvalidObject as error:
        raise UserError(
            f"extension {handler} returned a variable whose {format_path(error.path)} {error.cause}"
        ) from None
    for path, _, message in definition_faults(variables, budget):
        raise UserError(f"extension {handler} returned an invalid variables{format_path(path)}: {message}")
    return variables


def _conflict(definitions: Sequence[Object]) -> bool:
    first, *others = (
        [
            each["required"],
            each.get("deprecatedV1Beta1Metadata"),
            _without_false(dig(each, "schema", "openAPIV3Schema")),
        ]
        for each in definitions
    )
    return not all(same(first, other) for other in others)


def _without_false(schema: Json) -> Json:
    """Drops flags that are false, which means the same as absent."""
    if isinstance(schema, list):
        return [_without_false(item) for item in schema]
    if isinstance(schema, dict):
        return {k: _without_false(v) for k, v in schema.items() if not (k in _FLAGS and v is False)}
    return schema
