"""What the controller writes for a ClusterClass: its status, and itself as the owner of its templates."""

from collections.abc import Sequence
from dataclasses import dataclass

from api import keys
from api.clusterclass import ClusterClass
from api.errors import UserError
from api.objects import Object, annotations_of, name_of, present, same, version_of, without
from reconciler.core.crd_index import CrdIndex
from reconciler.core.desired.blueprint import template_refs
from reconciler.core.identity import owners
from reconciler.core.plan.conditions import Outcome, with_condition


@dataclass(frozen=True)
class ClassResult:
    """What became of a class's references and of its variables."""

    references: Outcome
    variables: Sequence[Object] | None  # None if they could not be discovered.
    variables_error: UserError | None


def references_outcome(cls: ClusterClass, crd_index: CrdIndex, error: UserError | None) -> Outcome:
    """Returns the references' outcome. `error` is whatever went wrong in reading or owning the templates."""
    if error:
        return Outcome("Unknown", "InternalError", str(error))
    refs = dict.fromkeys(ref for _, _, ref in template_refs(cls))
    outdated = [
        f"\n* {ref.kind} {ref.name}: current: {version_of(ref.api_version)}, latest: {version_of(latest)}"
        for ref in refs
        if (latest := crd_index.latest(ref.group, ref.kind)) != ref.api_version
    ]
    if not outdated:
        return Outcome("True", "RefVersionsUpToDate")
    message = "The following templateRefs are not using the latest apiVersion:" + "".join(outdated)
    return Outcome("False", "RefVersionsNotUpToDate", message)


def class_status(obj: Object, result: ClassResult, now: str) -> Object | None:
    """Returns the new status, or None if the class has it already. A paused class gets no result."""
    before, generation = obj.get("status") or {}, obj["metadata"]["generation"]
    paused = Outcome("False", "NotPaused")
    if keys.PAUSED in annotations_of(obj):
        paused = Outcome("True", "Paused", f"ClusterClass has the {keys.PAUSED} annotation")
    status = with_condition(before, "Paused", paused, generation, now)
    if keys.PAUSED not in annotations_of(obj):
        variables = Outcome("True", "VariablesReady")
        if result.variables_error:
            variables = Outcome(
                "False", "VariableDiscoveryFailed", f"VariableDiscovery failed: {result.variables_error}"
            )
        status = with_condition(status, "RefVersionsUpToDate", result.references, generation, now)
        status = with_condition(status, "VariablesReady", variables, generation, now)
        if result.variables is not None:
            status = without(status, ("variables",)) | present(variables=list(result.variables))
        if result.references.status != "Unknown" and not result.variables_error:
            status = {**status, "observedGeneration": generation}
    return None if same(before, status) else status


def owners_with_class(template: Object, cls: Object) -> list[Object] | None:
    """Returns the template's owners plus the class, or None if it is one already. `clusterctl move` follows owners."""
    owner = {
        "apiVersion": keys.API_VERSION,
        "kind": "ClusterClass",
        "name": name_of(cls),
        "uid": cls["metadata"]["uid"],
    }
    namesakes = [each for each in owners(template, "ClusterClass") if each["name"] == owner["name"]]
    if namesakes == [owner]:
        return None
    return [*(each for each in template["metadata"].get("ownerReferences") or () if each not in namesakes), owner]
