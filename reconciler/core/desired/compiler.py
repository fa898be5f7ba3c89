"""Compiles a class and its templates into a blueprint, for the controller and for every command."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from api import keys
from api.base import parse
from api.clusterclass import ClusterClass
from api.common import TemplateRef
from api.errors import InvalidObject, Transient, UserError
from api.objects import Object, Ref, dig
from reconciler.compat.budget import Budget, OverBudget
from reconciler.core.desired.blueprint import Blueprint, made_from, template_refs
from reconciler.core.desired.definitions import check_conflicts, compile_definitions, discover
from reconciler.core.desired.inline import compile_patch
from reconciler.core.gates import Gates
from reconciler.core.questions import Asking, metered
from reconciler.core.reader import Missing, Reader
from reconciler.core.roles import CONTROL_PLANE

# What is read of a template. A file has met no CRD, and a CRD may leave all of it open.
_SHAPE: Mapping[tuple[str, ...], type] = {
    ("spec",): dict,
    ("spec", "template"): dict,
    ("spec", "template", "apiVersion"): str,
    ("spec", "template", "kind"): str,
    ("spec", "template", "metadata"): dict,
    ("spec", "template", "spec"): dict,
}


@dataclass(frozen=True)
class Compilation:
    """A blueprint or the reason that there is none, with the results that the class's status reports apart."""

    result: Blueprint | UserError
    templates_error: UserError | None = None
    variables: Sequence[Object] | None = None  # None if they could not be discovered.
    variables_error: UserError | None = None


def compile_class(obj: Object, reader: Reader, gates: Gates) -> Asking[Compilation]:
    """Compiles a class. Raises only for a transient error or a class that does not parse; returns any other."""
    cls, budget = parse(ClusterClass, obj), Budget()
    templates, templates_error, variables, variables_error = {}, None, None, None
    try:
        templates = read_templates(cls, reader)
    except Transient:
        raise
    except UserError as error:
        templates_error = error
    try:
        variables = yield from discover(cls, gates, budget)
        check_conflicts(cls, variables)
    except UserError as error:
        variables_error = error

    result: Blueprint | UserError | None = _paused(cls, obj) or templates_error or variables_error
    try:
        if result is None:
            plane = made_from(CONTROL_PLANE, templates[cls.spec.control_plane.template_ref])
            contract = reader.crd_index.contract(*plane)
            result = yield from metered(
                budget, partial(assemble, obj, cls, templates, variables or (), contract, budget)
            )
    except UserError as error:
        result = error
    return Compilation(result, templates_error, variables, variables_error)


def assemble(
    obj: Object,
    cls: ClusterClass,
    templates: Mapping[TemplateRef, Object],
    variables: Sequence[Object],
    contract: str,
    budget: Budget | None = None,
) -> Blueprint:
    """Does the last step of `compile_class`. A revision starts here, since it stores what the earlier steps found."""
    patches, budget = [], budget or Budget()
    for index, patch in enumerate(cls.spec.patches):
        try:
            patches.append(compile_patch(cls.ref, index, patch, budget))
        except OverBudget as error:
            raise InvalidObject(
                cls.ref, ("spec", "patches", index), f"{error}; use fewer or shorter templates"
            ) from None
    return Blueprint(obj, cls, templates, variables, contract, compile_definitions(variables), patches)


def read_templates(cls: ClusterClass, reader: Reader) -> dict[TemplateRef, Object]:
    """Reads every template of the class, also those of worker classes that no Cluster uses."""
    templates = {}
    for _, path, ref in template_refs(cls):
        wanted = Ref(ref.group, ref.kind, cls.metadata.namespace, ref.name)
        template = reader.get(ref.api_version, ref.kind, wanted.namespace, ref.name)
        if template is None:
            raise Missing(cls.ref, path, ref.api_version, wanted)
        if template["apiVersion"] != ref.api_version:
            cause = f"{wanted} is given as {template['apiVersion']}, and only its provider can convert it"
            raise InvalidObject(cls.ref, (*path, "apiVersion"), cause)
        _check_shape(template)
        reader.crd_index.check_contract(ref.group, ref.kind)
        templates[ref] = template
    return templates


def gates_for(cls: ClusterClass, gates: Gates) -> Gates:
    """Turns RuntimeSDK on for a class that uses an extension. A command may assume it: the class needs it to run."""
    uses_extension = cls.spec.upgrade.external.generate_upgrade_plan_extension or any(
        each.external for each in cls.spec.patches
    )
    return replace(gates, runtime_sdk=True) if uses_extension else gates


def _paused(cls: ClusterClass, obj: Object) -> UserError | None:
    is_stored, observed = "resourceVersion" in obj["metadata"], dig(obj, "status", "observedGeneration")
    if is_stored and keys.PAUSED in cls.metadata.annotations and observed != cls.metadata.generation:
        return UserError(f"{cls.ref} is paused, and was changed or moved since it was last reconciled")
    return None


def _check_shape(template: Object) -> None:
    for path, expected in _SHAPE.items():
        if not isinstance(dig(template, *path), expected | None):
            raise InvalidObject(Ref.of(template), path, f"must be {'a string' if expected is str else 'an object'}")
