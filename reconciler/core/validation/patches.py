"""The rules for a class's patches."""

import re
from collections.abc import Collection, Iterator

from api.clusterclass import ClusterClass, JsonPatch, Patch, PatchSelector
from api.objects import FieldPath
from reconciler.compat import gotemplate
from reconciler.compat.budget import Budget
from reconciler.compat.schema.metadata import is_qualified_name
from reconciler.compat.schema.violation import FORBIDDEN, INVALID, REQUIRED
from reconciler.core.desired.blueprint import template_refs
from reconciler.core.desired.definitions import INLINE
from reconciler.core.desired.inline import name_matches
from reconciler.core.gates import Gates
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, INFRASTRUCTURE_CLUSTER, POOL
from reconciler.core.validation.finding import Finding

_METADATA = ("metadata.labels", "metadata.annotations")
_MACHINES = ("name", "replicas", "version", *_METADATA)
_WORKER = (*_MACHINES, "class", "topologyName", "bootstrap.configRef.name", "infrastructureRef.name")
_BUILTIN_FIELDS = {
    "cluster": ("name", "namespace", "uid", *_METADATA),
    "cluster.topology": ("version", "class", "classNamespace", "classRef.name", "classRef.namespace"),
    "cluster.network": ("serviceDomain", "services", "pods"),
    "controlPlane": (*_MACHINES, "machineTemplate.infrastructureRef.name"),
    "machineDeployment": _WORKER,
    "machinePool": _WORKER,
}
BUILTINS = frozenset(
    [f"builtin.{group}" for group in _BUILTIN_FIELDS]
    + [f"builtin.{group}.{field}" for group, fields in _BUILTIN_FIELDS.items() for field in fields]
)
_INDEX = re.compile(r"[-+]?[0-9]{1,18}")


def check_patches(cls: ClusterClass, gates: Gates, budget: Budget) -> Iterator[Finding]:
    seen, variables = set(), {variable.name for variable in cls.spec.variables}
    for index, patch in enumerate(cls.spec.patches):
        path = ("spec", "patches", index)
        if patch.name == INLINE:
            yield Finding("patch-name", (*path, "name"), f"{INLINE} is reserved", REQUIRED)
        elif patch.name in seen:
            yield Finding("patch-name", (*path, "name"), f"patch {patch.name} is defined twice")
        seen.add(patch.name)
        yield from _parses(patch.enabled_if, (*path, "enabledIf"), budget)
        yield from _source(patch, path, gates)
        for number, definition in enumerate(patch.definitions):
            yield from _selector(cls, definition.selector, (*path, "definitions", number, "selector"), budget)
            for position, operation in enumerate(definition.json_patches):
                at = (*path, "definitions", number, "jsonPatches", position)
                budget.spend(100 + len(operation.path))
                yield from _pointer(operation, (*at, "path"))
                yield from _value(operation, at, variables, budget) if operation.op != "remove" else ()


def _parses(template: str | None, path: FieldPath, budget: Budget) -> Iterator[Finding]:
    budget.spend(gotemplate.parsing_cost(template or ""))
    try:
        gotemplate.parse(template or "")
    except gotemplate.TemplateError as error:
        yield Finding("template-syntax", path, str(error))


def _source(patch: Patch, path: FieldPath, gates: Gates) -> Iterator[Finding]:
    external = patch.external
    # A list of definitions that is there but empty counts as given.
    if ("definitions" in patch.model_fields_set) == bool(external):
        kind = INVALID if external else REQUIRED
        yield Finding("patch-source", path, "needs exactly one of definitions and external", kind)
    if external and not gates.runtime_sdk:
        yield Finding("feature-gate", (*path, "external"), "needs gate RuntimeSDK", FORBIDDEN)
    if external and not (external.generate_patches_extension or external.validate_topology_extension):
        yield Finding(
            "patch-source", (*path, "external"), "needs generatePatchesExtension or validateTopologyExtension"
        )


def _selector(cls: ClusterClass, selector: PatchSelector, path: FieldPath, budget: Budget) -> Iterator[Finding]:
    resources, wanted = selector.match_resources, f"{selector.kind} of {selector.api_version}"
    roles = [
        role
        for role, _, ref in template_refs(cls)
        if (ref.api_version, ref.kind) == (selector.api_version, selector.kind)
    ]
    flags = (
        ("infrastructureCluster", resources.infrastructure_cluster, INFRASTRUCTURE_CLUSTER),
        ("controlPlane", resources.control_plane, CONTROL_PLANE),
    )
    lists = (
        ("machineDeploymentClass", resources.machine_deployment_class.names, DEPLOYMENT),
        ("machinePoolClass", resources.machine_pool_class.names, POOL),
    )
    classes = len(cls.spec.workers.machine_deployments) + len(cls.spec.workers.machine_pools)
    budget.spend((2 + classes) * (30 + 2 * sum(len(patterns) for _, patterns, _ in lists)))
    if not any(given for _, given, _ in (*flags, *lists)):
        yield Finding("patch-selector", path, "matches nothing: matchResources enables no part of the class")
    for field, enabled, parent in flags:
        if enabled and not any(role.parent == parent for role in roles):
            cause = f"matches nothing: the class has no {wanted} there"
            yield Finding("patch-selector", (*path, "matchResources", field), cause)
    for field, patterns, kind in lists:
        for index, pattern in enumerate(patterns):
            at = (*path, "matchResources", field, "names", index)
            if not _is_pattern(pattern):
                yield Finding("patch-selector", at, "must be a valid name with at most one *, at its start or end")
                break
            if not any(role.kind == kind and name_matches(pattern, role.name) for role in roles):
                yield Finding("patch-selector", at, f"matches nothing: no {kind} class {pattern!r} has a {wanted}")


def _is_pattern(pattern: str) -> bool:
    if "*" not in pattern:
        return True
    return pattern.count("*") == 1 and "*" not in pattern[1:-1] and is_qualified_name(pattern.replace("*", "a"))


def _pointer(operation: JsonPatch, path: FieldPath) -> Iterator[Finding]:
    if not operation.path.startswith("/spec"):
        yield Finding("patch-path", path, "must start with /spec")
    indexes = [int(segment) for segment in operation.path.split("/") if _INDEX.fullmatch(segment)]
    if operation.op != "add" and indexes:
        yield Finding("patch-path", path, f"{operation.op} cannot reach into a list")
    elif any(indexes):
        yield Finding("patch-path", path, "add can reach into a list only at 0 (to prepend) or - (to append)")


def _value(operation: JsonPatch, path: FieldPath, variables: Collection[str], budget: Budget) -> Iterator[Finding]:
    source = operation.value_from
    if (operation.value is None) == (source is None):
        yield Finding("patch-value", path, f"{operation.op} needs exactly one of value and valueFrom")
    if source is None:
        return
    if bool(source.variable) == bool(source.template):
        yield Finding("patch-value", (*path, "valueFrom"), "needs exactly one of variable and template")
    yield from _parses(source.template, (*path, "valueFrom", "template"), budget)
    if not (variable := source.variable):
        return
    at = (*path, "valueFrom", "variable")
    if variable.startswith("builtin."):
        if variable not in BUILTINS:
            yield Finding("patch-variable", at, f"{variable} is not a builtin variable")
    elif (name := re.split(r"[.\[]", variable.lstrip(".["))[0]) not in variables:
        yield Finding("patch-variable", at, f"variable {name} is not in spec.variables")
