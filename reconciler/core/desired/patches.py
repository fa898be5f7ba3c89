"""Runs a class's patches over the templates of one Cluster."""

from collections.abc import Mapping, Sequence

from api.errors import InvalidObject
from api.objects import FieldPath, Object
from reconciler.compat import jsonpatch
from reconciler.compat.jsonpatch import PatchError
from reconciler.core.desired import builtins, external
from reconciler.core.desired.definitions import INLINE
from reconciler.core.desired.draft import Draft, Layer, Source
from reconciler.core.desired.inline import InlinePatch, Values
from reconciler.core.desired.patch_items import Item
from reconciler.core.desired.scope import Scope
from reconciler.core.questions import Asking, Checkpoint, ask
from reconciler.core.roles import Role


def apply_patches(scope: Scope, cluster: Object, drafts: Mapping[Role, Draft]) -> Asking[None]:
    builtin = builtins.of_cluster(scope, cluster)
    by_member = {role: builtins.of_member(member, drafts) for role, member in scope.members.items()}
    items = [
        Item(drafts[role], template, scope.members.get(role.parent), by_member.get(role.parent, {}))
        for role, template in scope.templates.items()
    ]
    shared = scope.values(scope.topology.variables, INLINE)
    values = [_values(scope, item, shared, builtin) for item in items]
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
        item.finish()


def _values(scope: Scope, item: Item, shared: Object, builtin: Object) -> Values:
    overrides = scope.values(item.member.topology.variables.overrides, INLINE) if item.member else {}
    return {**shared, **overrides, "builtin": {**builtin, **item.builtin}}


def _apply_inline(
    scope: Scope, name: str, patch: InlinePatch, items: Sequence[Item], values: Sequence[Values]
) -> Asking[None]:
    cls = scope.blueprint.cls.ref
    for item, variables in zip(items, values, strict=True):
        document, role = item.document, item.draft.role
        worker_class = item.member.class_name if item.member else ""
        operations = list(patch.operations(role, worker_class, document["apiVersion"], document["kind"]))
        if not operations:
            continue
        yield from ask(Checkpoint())
        at: FieldPath = ()
        try:
            if patch.enabled_if:
                at = patch.enabled_if.at
                if patch.enabled_if.evaluate(variables) is not True:
                    continue
            for operation in operations:
                at = operation.value.at
                value = operation.value.evaluate(variables)
                at = operation.at
                document = jsonpatch.edit(document, operation.op, operation.path, value)
                source = Source(Layer.PATCH, cls, at, name, reads=operation.value.reads)
                item.note(operation.op, operation.path, value, source)
            item.accept(document)
        except PatchError as error:
            raise InvalidObject(cls, at, f"patch {name} fails on {role} of {scope.ref}: {error}") from error
