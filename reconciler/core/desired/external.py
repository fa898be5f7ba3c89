"""External patches: the requests to a runtime extension, and what its answers do."""

import base64
import uuid
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from pydantic_core import from_json, to_json

from api import keys
from api.cluster import Variable
from api.errors import UserError
from api.objects import Json, Object, dig, name_of, present
from reconciler.compat import jsonpatch
from reconciler.compat.budget import Budget, OverBudget, size_of
from reconciler.compat.jsonpatch import PatchError
from reconciler.core import references
from reconciler.core.desired.definitions import INLINE, patch_failure
from reconciler.core.desired.draft import Draft, Layer, Source
from reconciler.core.desired.patch_items import Item
from reconciler.core.desired.scope import COPY_WEIGHT, Scope
from reconciler.core.questions import Asking, CallExtension, Checkpoint, ask, metered
from reconciler.core.roles import CONTROL_PLANE_MACHINES, Role

# Each `copy` can double a document. The API server stores none that is larger than this.
MAX_DOCUMENT_BYTES = 3 * 2**20
# An operation as `Item.note` takes it: its kind, its path and its value.
_Edit: TypeAlias = tuple[str, tuple[str, ...], Json]


class Extensions:
    def __init__(self, scope: Scope, builtin: Object, drafts: Mapping[Role, Draft], items: Sequence[Item]) -> None:
        self._scope, self._builtin, self._drafts, self._items = scope, builtin, drafts, items
        self._cls = scope.blueprint.cls

    def generate(self, index: int) -> Asking[None]:
        patch = self._cls.spec.patches[index]
        handler = (patch.external and patch.external.generate_patches_extension) or ""
        # Derived from the role, so that the same inputs make the same request and its answer can be reused.
        by_uid = {str(uuid.uuid5(uuid.NAMESPACE_OID, str(item.draft.role))): item for item in self._items}
        requested = yield from self._request_items(index, patch.name)
        items = [{"uid": uid, **each} for uid, each in zip(by_uid, requested, strict=True)]
        response = yield from self._call("GeneratePatches", index, handler, patch.name, items)
        source = Source(Layer.PATCH, self._cls.ref, ("spec", "patches", index), patch.name, handler)
        try:
            answers = response.get("items") or []
            if not isinstance(answers, list):
                raise PatchError("its items are not a list")
            for answer in answers:
                if not (item := by_uid.get(str(dig(answer, "uid")))):
                    raise PatchError("it names a uid that was not in the request")
                yield from ask(Checkpoint())
                work = partial(self._patched, index, handler, item, answer)
                document, edits = yield from metered(self._scope.budget, work)
                for edit in edits:
                    item.note(*edit, source)
                item.accept(document)
        except PatchError as error:
            raise self._failure(index, handler, str(error)) from None

    def _patched(self, index: int, handler: str, item: Item, answer: Object) -> tuple[Json, list[_Edit]]:
        try:
            return _apply(item, answer, self._scope.budget)
        except PatchError as error:
            raise self._failure(index, handler, _masked(error, self._scope.templates[item.draft.role])) from None
        except OverBudget as error:
            raise self._failure(index, handler, str(error)) from None

    def _failure(self, index: int, handler: str, cause: str) -> UserError:
        failure = UserError(f"the answer of extension {handler} cannot be applied: {cause}")
        return patch_failure(self._cls, index, failure)

    def validate(self) -> Asking[None]:
        patches = self._cls.spec.patches
        # As upstream, every validator gets the variables of the last patch.
        source = patches[-1].name if patches[-1].external else INLINE
        for index, patch in enumerate(patches):
            if patch.external and (handler := patch.external.validate_topology_extension):
                items = yield from self._request_items(index, source)
                yield from self._call("ValidateTopology", index, handler, source, items)

    def _call(self, hook: str, index: int, handler: str, source: str, items: list[Object]) -> Asking[Object]:
        external = self._cls.spec.patches[index].external
        if not self._scope.gates.runtime_sdk:
            raise patch_failure(self._cls, index, UserError(f"extension {handler} needs gate RuntimeSDK"))
        request = {"variables": self._variables(self._scope.topology.variables, source, self._builtin), "items": items}
        try:
            settings = external.settings if external else {}
            return (yield from ask(CallExtension(hook, handler, self._scope.ref, request, settings)))
        except UserError as error:
            raise patch_failure(self._cls, index, error) from None

    def _variables(self, variables: Sequence[Variable], source: str, builtin: Object) -> list[Object]:
        values = self._scope.values(variables, source) | {"builtin": builtin}
        return [{"name": name, "value": value} for name, value in values.items()]

    def _request_items(self, index: int, source: str) -> Asking[list[Object]]:
        items = []
        for item in self._items:
            yield from ask(Checkpoint())
            items.append(self._request_item(item, source))
            try:
                self._scope.budget.spend(size_of(items[-1]))
            except OverBudget as error:
                raise patch_failure(self._cls, index, UserError(f"{error}, in making the request")) from None
        return items

    def _request_item(self, item: Item, source: str) -> Object:
        variables = (
            self._variables(item.member.topology.variables.overrides, source, item.builtin) if item.member else []
        )
        return present(holderReference=self._holder(item.draft.role), object=item.document, variables=variables)

    def _holder(self, role: Role) -> Object:
        scope = self._scope
        path: tuple[str, ...]
        if role in references.CLUSTER_PATHS:
            api_version, kind, name, path = keys.API_VERSION, "Cluster", scope.name, references.CLUSTER_PATHS[role]
        else:
            referrer = self._drafts[role.parent].object
            api_version, kind, name = referrer["apiVersion"], referrer["kind"], name_of(referrer)
            in_plane = role == CONTROL_PLANE_MACHINES
            path = (
                references.machine_template_path(scope.blueprint.contract)
                if in_plane
                else references.WORKER_PATHS[role.part]
            )
        return {
            "apiVersion": api_version,
            "kind": kind,
            "namespace": scope.namespace,
            "name": name,
            "fieldPath": ".".join(path),
        }


def _masked(error: PatchError, template: Object) -> str:
    """Describes an error with only those keys of its path that the class's template has.

    An extension may have built any other from a variable's value, in a way that cannot be recognised.
    """
    if error.path is None:
        return str(error)
    path = (
        key if dig(template, *error.path[: depth + 1], default=...) is not ... else "***"
        for depth, key in enumerate(error.path)
    )
    return str(PatchError(error.cause, tuple(path)))


def _apply(item: Item, answer: Object, budget: Budget) -> tuple[Json, list[_Edit]]:
    try:
        text = base64.b64decode(answer.get("patch") or "", validate=True)
        patch = from_json(text, allow_inf_nan=False) if text else None
    except (ValueError, TypeError):
        raise PatchError("a patch is not JSON in base64") from None
    document, edits = item.document, list[_Edit]()
    budget.spend(COPY_WEIGHT * size_of(patch))
    if answer.get("patchType") == "JSONMergePatch" and isinstance(patch or {}, dict):
        budget.spend(size_of(document))
        document = jsonpatch.merge(document, patch or {})
        edits += [("remove" if value is None else "replace", path, value) for path, value in _leaves((), patch or {})]
    elif answer.get("patchType") == "JSONPatch" and isinstance(patch or [], list):
        for operation in patch or []:
            document = _operate(document, operation, edits, budget)
    else:
        raise PatchError("a patch is neither a JSONPatch list nor a JSONMergePatch object")
    budget.spend(item.accepting_cost(document))
    return document, edits


def _operate(document: Json, operation: Json, edits: list[_Edit], budget: Budget) -> Json:
    if not isinstance(operation, dict):
        raise PatchError("an operation is not an object")
    patched = jsonpatch.apply(document, operation)
    op, path, value = operation["op"], jsonpatch.parse_pointer(operation["path"]), operation.get("value")
    budget.spend(jsonpatch.edit_cost(document, path))
    if op in ("copy", "move"):
        if (size := len(to_json(patched))) > MAX_DOCUMENT_BYTES:
            raise PatchError(f"it makes a template larger than {MAX_DOCUMENT_BYTES} bytes")
        origin = jsonpatch.parse_pointer(operation["from"])
        if op == "move":
            edits.append(("remove", origin, None))
        op, value = "add", jsonpatch.read(document, origin)
        budget.spend(size // 8 + COPY_WEIGHT * size_of(value))
    if op != "test":
        edits.append((op, path, value))
    return patched


def _leaves(path: tuple[str, ...], patch: Object) -> Iterator[tuple[tuple[str, ...], Json]]:
    for key, value in patch.items():
        if isinstance(value, dict) and value:
            yield from _leaves((*path, key), value)
        else:
            yield (*path, key), value
