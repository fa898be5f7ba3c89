"""The rules for a ClusterClass on its own."""

from collections.abc import Iterator, Sequence

from api.clusterclass import ClusterClass, MachinesClass
from api.common import Naming
from api.objects import FieldPath
from reconciler.compat.budget import Budget, OverBudget
from reconciler.compat.gotemplate import TemplateError, parsing_cost
from reconciler.compat.schema.costs import check_costs
from reconciler.compat.schema.metadata import check_metadata
from reconciler.compat.schema.violation import FORBIDDEN
from reconciler.core.desired import names
from reconciler.core.desired.blueprint import template_refs, worker_classes
from reconciler.core.desired.definitions import definition_faults
from reconciler.core.gates import Gates
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, INFRASTRUCTURE_CLUSTER, LIST_FIELDS, POOL, Role
from reconciler.core.validation.finding import Finding, from_violations
from reconciler.core.validation.machines import check_machines, is_defined
from reconciler.core.validation.patches import check_patches
from reconciler.core.versions import VersionError, parse_version

_TRIAL_NAMES = {DEPLOYMENT: "mdtopology", POOL: "mptopology"}


def check_class(cls: ClusterClass, gates: Gates, budget: Budget | None = None) -> Iterator[Finding]:
    """Validates a class. Its templates are not read, so they need not exist."""
    budget = budget or Budget()
    try:
        yield from _check_class(cls, gates, budget)
    except OverBudget as error:
        yield Finding(
            "work-budget", ("spec",), f"{error}; use fewer or simpler patches and naming templates", FORBIDDEN
        )


def _check_class(cls: ClusterClass, gates: Gates, budget: Budget) -> Iterator[Finding]:
    for _, path, ref in template_refs(cls):
        if not ref.kind.endswith("Template") or ref.kind == "Template":
            yield Finding("template-kind", (*path, "kind"), "must be of the form <something>Template")
    yield from _naming(cls.spec.infrastructure.naming, INFRASTRUCTURE_CLUSTER, ("spec", "infrastructure"), budget)
    for role, path, entry in _entries(cls):
        yield from check_machines(entry, path, gates)
        yield from _naming(entry.naming, role, path, budget)
    plane = cls.spec.control_plane
    if is_defined(plane.health_check) and not plane.machine_infrastructure:
        at = ("spec", "controlPlane", "healthCheck")
        yield Finding("health-check", at, "needs controlPlane.machineInfrastructure", FORBIDDEN)
    yield from _variables(cls, budget)
    if not budget.is_exceeded:  # Otherwise a variable has been blamed already.
        yield from check_patches(cls, gates, budget)
    yield from _versions(cls.spec.kubernetes_versions)


def _entries(cls: ClusterClass) -> Iterator[tuple[Role, FieldPath, MachinesClass]]:
    yield CONTROL_PLANE, ("spec", "controlPlane"), cls.spec.control_plane
    for kind, field in LIST_FIELDS.items():
        for index, worker in enumerate(worker_classes(cls, kind)):
            yield Role(kind, _TRIAL_NAMES[kind]), ("spec", "workers", field, index), worker


def _naming(naming: Naming, role: Role, path: FieldPath, budget: Budget) -> Iterator[Finding]:
    try:
        if naming.template:
            budget.spend(parsing_cost(naming.template))
            names.render(naming.template, "cluster", role, "", budget)
    except (TemplateError, ValueError) as error:
        yield Finding("naming-template", (*path, "naming", "template"), str(error))


def _variables(cls: ClusterClass, budget: Budget) -> Iterator[Finding]:
    faults = list(definition_faults(cls.spec.variables, budget))
    for path, kind, message in faults:
        yield Finding("variable-definition", ("spec", "variables", *path), message, kind)
    for index, variable in enumerate(cls.spec.variables):
        at = ("spec", "variables", index, "deprecatedV1Beta1Metadata")
        yield from from_violations("metadata", check_metadata(variable.deprecated_v1_beta1_metadata.wire(), at))
        # Only here, and not where a class is compiled: one that is stored keeps working.
        for fault in () if faults else check_costs(variable.schema_.open_api_v3_schema):
            at_rule = ("spec", "variables", index, "schema", "openAPIV3Schema", *fault.path)
            yield Finding("rule-cost", at_rule, fault.message, fault.kind)


def _versions(listed: Sequence[str]) -> Iterator[Finding]:
    previous = None
    for index, text in enumerate(listed):
        path = ("spec", "kubernetesVersions", index)
        try:
            version = parse_version(text)
        except VersionError as error:
            yield Finding("version-list", path, str(error))
            continue
        if previous and not version.is_later_than(previous):
            yield Finding("version-list", path, f"must be later than {previous}")
        elif previous and version.minor - previous.minor not in (0, 1):
            yield Finding("version-list", path, f"skips a minor version after {previous}")
        previous = version
