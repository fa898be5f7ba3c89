"""External patches: the requests to a runtime extension, and what its answers do."""

import base64
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence

from pydantic_core import from_json, to_json

from api import keys
from api.cluster import Variable
from api.errors import UserError
from api.objects import Json, Object, dig, name_of, present
from reconciler.compat import jsonpatch
from reconciler.compat.jsonpatch import PatchError
from reconciler.core import references
from reconciler.core.desired.definitions import INLINE, patch_failure
from reconciler.core.desired.draft import Draft, Layer, Source
from reconciler.core.desired.patch_items import Item
from reconciler.core.desired.scope import Scope
from reconciler.core.desired.variables import value_lists
from reconciler.core.questions import Asking, CallExtension, ask
from reconciler.core.roles import CONTROL_PLANE_MACHINES, Role

# Each `copy` can double a document. The API server stores none that is larger than this.
MAX_DOCUMENT_BYTES = 3 * 2**20
_PATH_PART = re.compile(r"(?<=/)[^/ ]+")


class Extensions:
    def __init__(self, scope: Scope, builtin: Object, drafts: Mapping[Role, Draft], items: Sequence[Item]) -> None:
        self._scope, self._builtin, self._drafts, self._items = scope, builtin, drafts, items
        self._cls = scope.blueprint.cls

    def generate(self, index: int) -> Asking[None]:
        patch = self._cls.spec.patches[index]
        handler = (patch.external and patch.external.generate_patches_extension) or ""
        # Derived from the role, so that the same inputs make the same request and its answer can be reused.
        by_uid = {str(uuid.uuid5(uuid.NAMESPACE_OID, str(item.draft.role))): item for item in self._items}
        items = [{"uid": uid, **self._request_item(item, patch.name)} for uid, item in by_uid.items()]
        response = yield from self._call("GeneratePatches", index, handler, patch.name, items)
        source = Source(Layer.PATCH, self._cls.ref, ("spec", "patches", index), patch.name, handler)
        try:
            answers = response.get("items") or []
            if not isinstance(answers, list):
                raise PatchError("its items are not a list")
            for answer in answers:
                if not (item := by_uid.get(str(dig(answer, "uid")))):
                    raise PatchError("it names a uid that was not in the request")
                _apply(item, answer, source)
        except PatchError as error:
            cause = _without_values(str(error), self._scope.object)
            failure = UserError(f"the answer of extension {handler} cannot be applied: {cause}")
            raise patch_failure(self._cls, index, failure) from None

    def validate(self) -> Asking[None]:
        patches = self._cls.spec.patches
        # As upstream, every validator gets the variables of the last patch.
        source = patches[-1].name if patches[-1].external else INLINE
        for index, patch in enumerate(patches):
            if patch.external and (handler := patch.external.validate_topology_extension):
                items = [self._request_item(item, source) for item in self._items]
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


def _without_values(message: str, cluster: Object) -> str:
    """Masks variables' values, since an extension may build a path from one."""
    values = to_json([each.get("value") for _, _, variables in value_lists(cluster) for each in variables]).decode()
    return _PATH_PART.sub(lambda part: "***" if f'"{part[0]}"' in values else part[0], message)


def _apply(item: Item, answer: Object, source: Source) -> None:
    try:
        text = base64.b64decode(answer.get("patch") or "", validate=True)
        patch = from_json(text, allow_inf_nan=False) if text else None
    except (ValueError, TypeError):
        raise PatchError("a patch is not JSON in base64") from None
    document = item.document
    if answer.get("patchType") == "JSONMergePatch" and isinstance(patch or {}, dict):
        document = jsonpatch.merge(document, patch or {})
        for path, value in _leaves((), patch or {}):
            item.note("remove" if value is None else "replace", path, value, source)
    elif answer.get("patchType") == "JSONPatch" and isinstance(patch or [], list):
        for operation in patch or []:
            document = _operate(item, document, operation, source)
    else:
        raise PatchError("a patch is neither a JSONPatch list nor a JSONMergePatch object")
    item.accept(document)


def _operate(item: Item, document: Json, operation: Json, source: Source) -> Json:
    if not isinstance(operation, dict):
        raise PatchError("an operation is not an object")
    patched = jsonpatch.apply(document, operation)
    op, value = operation["op"], operation.get("value")
    if op in ("copy", "move"):
        if len(to_json(patched)) > MAX_DOCUMENT_BYTES:
            raise PatchError(f"it makes a template larger than {MAX_DOCUMENT_BYTES} bytes")
        origin = jsonpatch.parse_pointer(operation["from"])
        if op == "move":
            item.note("remove", origin, None, source)
        op, value = "add", jsonpatch.read(document, origin)
    if op != "test":
        item.note(op, jsonpatch.parse_pointer(operation["path"]), value, source)
    return patched


def _leaves(path: tuple[str, ...], patch: Object) -> Iterator[tuple[tuple[str, ...], Json]]:
    for key, value in patch.items():
        if isinstance(value, dict) and value:
            yield from _leaves((*path, key), value)
        else:
            yield (*path, key), value
