"""Runs a class's patches over the templates of one Cluster."""

from collections.abc import Mapping, Sequence
from functools import partial

from api.errors import InvalidObject
from api.objects import FieldPath, Json, Object
from reconciler.compat import jsonpatch
from reconciler.compat.budget import OverBudget, size_of
from reconciler.compat.jsonpatch import PatchError
from reconciler.core.desired import builtins, external
from reconciler.core.desired.definitions import INLINE
from reconciler.core.desired.draft import Draft, Layer, Source
from reconciler.core.desired.inline import InlinePatch, Operation, Values
from reconciler.core.desired.patch_items import Item
from reconciler.core.desired.scope import COPY_WEIGHT, Scope
from reconciler.core.questions import Asking, Checkpoint, ask, metered
from reconciler.core.roles import INFRASTRUCTURE_CLUSTER, Role

_SELECTED_UNITS = 30


def apply_patches(scope: Scope, cluster: Object, drafts: Mapping[Role, Draft]) -> Asking[None]:
    builtin = builtins.of_cluster(scope, cluster)
    shared = {**scope.values(scope.topology.variables, INLINE), "builtin": builtin}
    by_member, values = {}, dict[Role, Values]({INFRASTRUCTURE_CLUSTER: shared})
    for role, member in scope.members.items():
        yield from ask(Checkpoint())
        by_member[role] = builtins.of_member(member, drafts)
        overrides = scope.values(member.topology.variables.overrides, INLINE)
        values[role] = {**shared, **overrides, "builtin": builtin | by_member[role]}
    items = [
        Item(drafts[role], template, scope.members.get(role.parent), by_member.get(role.parent, {}))
        for role, template in scope.templates.items()
    ]
    extensions = external.Extensions(scope, builtin, drafts, items)
    for index, patch in enumerate(scope.blueprint.cls.spec.patches):
        if patch.definitions:
            yield from _apply_inline(scope, patch.name, scope.blueprint.patches[index], items, values)
        elif patch.external and patch.external.generate_patches_extension:
            yield from extensions.generate(index)
        elif not (patch.external and patch.external.validate_topology_extension):
            cause = f"patch {patch.name} needs definitions or an extension"
            raise InvalidObject(scope.blueprint.cls.ref, ("spec", "patches", index), cause)
    yield from extensions.validate()
    for item in items:
        yield from ask(Checkpoint())
        item.finish()


def _apply_inline(
    scope: Scope, name: str, patch: InlinePatch, items: Sequence[Item], values: Mapping[Role, Values]
) -> Asking[None]:
    cls = scope.blueprint.cls.ref
    selected = yield from metered(scope.budget, partial(_select, scope, name, patch, items))
    yield from ask(Checkpoint())
    for item, operations in selected:
        yield from ask(Checkpoint())
        work = partial(_patched, scope, name, patch, operations, item, values[item.draft.role.parent])
        if not (patched := (yield from metered(scope.budget, work))):
            continue
        for operation, value in zip(operations, patched[1], strict=True):
            source = Source(Layer.PATCH, cls, operation.at, name, reads=operation.value.reads)
            item.note(operation.op, operation.path, value, source)
        try:
            item.accept(patched[0])
        except PatchError as error:
            raise _failure(scope, name, operations[-1].at, item.draft.role, error) from error


def _select(scope: Scope, name: str, patch: InlinePatch, items: Sequence[Item]) -> list[tuple[Item, list[Operation]]]:
    """Returns each template that the patch selects, with the operations for it."""
    selected = []
    for item in items:
        document, role = item.document, item.draft.role
        worker_class = item.member.class_name if item.member else ""
        operations = list(patch.operations(role, worker_class, document["apiVersion"], document["kind"]))
        try:
            scope.budget.spend(patch.matching_cost + (_SELECTED_UNITS + len(operations) if operations else 0))
        except OverBudget as error:
            raise _failure(scope, name, ("spec", "patches"), role, error) from None
        if operations:
            selected.append((item, operations))
    return selected


def _patched(
    scope: Scope, name: str, patch: InlinePatch, operations: Sequence[Operation], item: Item, variables: Values
) -> tuple[Json, list[Json]] | None:
    """Returns a template after the operations, with the value of each, or None if the patch is not enabled for it."""
    document, budget, values = item.document, scope.budget, []
    at: FieldPath = ()
    try:
        if patch.enabled_if:
            at = patch.enabled_if.at
            if patch.enabled_if.evaluate(variables, budget) is not True:
                return None
        for operation in operations:
            at = operation.value.at
            values.append(value := operation.value.evaluate(variables, budget))
            budget.spend(COPY_WEIGHT * size_of(value) + jsonpatch.edit_cost(document, operation.path))
            at = operation.at
            document = jsonpatch.edit(document, operation.op, operation.path, value)
        budget.spend(item.accepting_cost(document))
    except (PatchError, OverBudget) as error:
        raise _failure(scope, name, at, item.draft.role, error) from error
    return document, values


def _failure(scope: Scope, name: str, at: FieldPath, role: Role, error: PatchError | OverBudget) -> InvalidObject:
    remedy = "; use fewer workers, or fewer or simpler patches" if isinstance(error, OverBudget) else ""
    return InvalidObject(scope.blueprint.cls.ref, at, f"patch {name} fails on {role} of {scope.ref}: {error}{remedy}")
