"""One class template as patches see it, and what of their work reaches the desired object."""

from api.errors import InvalidObject
from api.objects import Json, Object, Ref, dig, drop, put, same
from reconciler.compat.jsonpatch import PatchError
from reconciler.core import references
from reconciler.core.desired import metadata, specs
from reconciler.core.desired.draft import SYSTEM, Draft, Source, Write
from reconciler.core.desired.hooks import for_extension
from reconciler.core.desired.scope import Member
from reconciler.core.roles import CONTROL_PLANE

_INNER = ("spec", "template")
_MAPS = (("metadata", "labels"), ("metadata", "annotations"))
# Pairs of a path in the patched template and the path in the desired object that it replaces.
_OF_INSTANCE = tuple(((*_INNER, *path), path) for path in (("spec",), *_MAPS))
_OF_COPY = tuple((path, path) for path in (*_MAPS, *(inner for inner, _ in _OF_INSTANCE)))

_MACHINE = specs.MACHINE_TEMPLATE
PROTECTED_IN_CONTROL_PLANE = (
    ("spec", "version"),
    ("spec", "replicas"),
    ("spec", "rollout", "after"),
    (*_MACHINE, "metadata"),
    *references.CONTROL_PLANE_PATHS.values(),
    *((*at, field) for at in (_MACHINE, (*_MACHINE, "spec")) for field in ("readinessGates", "taints")),
    *((*_MACHINE, timeout) for timeout in specs.TIMEOUTS),
    *((*_MACHINE, "spec", "deletion", f"{timeout}Seconds") for timeout in specs.TIMEOUTS),
)


class Item:
    def __init__(self, draft: Draft, template: Object, member: Member | None, builtin: Object) -> None:
        self.draft, self.member, self.builtin = draft, member, builtin
        self._copied = _OF_COPY if draft.role.is_copy else _OF_INSTANCE
        at = () if draft.role.is_copy else _INNER
        for path in _MAPS:
            template = put(template, (*at, *path), dig(draft.object, *path))
        self.document = for_extension(template)

    def accepting_cost(self, patched: Json) -> int:
        """Returns what to charge for `accept`, which checks every label and annotation."""
        maps = (dig(patched, *path) for path, to in self._copied if to[-1] != "spec")
        return 50 + sum(len(each) for each in maps if isinstance(each, dict))

    def accept(self, patched: Json) -> None:
        """Takes over the parts of a patched document that a patch may change, each only if it is still there."""
        for part in ("spec",), *_MAPS:
            if (value := dig(patched, *part)) is not None:
                self.document = put(self.document, part, value)
        for path, to in self._copied:
            value = dig(self.document, *path)
            if to[-1] in ("labels", "annotations") and value is not None and not metadata.is_string_map(value):
                raise PatchError(f"/{'/'.join(path)} must map names to strings")

    def note(self, op: str, path: tuple[str, ...], value: Json, source: Source) -> None:
        """Records an operation on the document as a write to the desired object, as far as it reaches that."""
        for origin, to in self._copied:
            if path[: len(origin)] == origin:
                self.draft.writes.append(Write((*to, *path[len(origin) :]), value, source, op))
            elif origin[: len(path)] == path and (inner := dig(value, *origin[len(path) :])) is not None:
                self.draft.writes.append(Write(to, inner, source, "replace"))

    def finish(self) -> None:
        """Copies the result onto the desired object, and puts back what no patch may change."""
        draft, before = self.draft, self.draft.object
        for origin, to in self._copied:
            value = dig(self.document, *origin, default=...)
            if value is None and to in _MAPS:
                raise InvalidObject(Ref.of(self.document), origin, f"is null after the patches for {draft.role}")
            if value is None:
                draft.object = drop(draft.object, to)
            elif value is not ... and not same(value, dig(before, *to, default=...)):
                draft.object = put(draft.object, to, value)
        if draft.object is before:
            return
        for path in (*metadata.PROTECTED, *(PROTECTED_IN_CONTROL_PLANE if draft.role == CONTROL_PLANE else ())):
            value = dig(before, *path)
            if value is not None and not same(value, dig(draft.object, *path)):
                draft.set(path, value, SYSTEM)
