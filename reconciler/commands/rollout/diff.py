"""What changed between the revisions of a class, field by field."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from rich.text import Text

from api.objects import FieldPath, Json, Object, drop, name_of, put
from reconciler.commands import masking, screen
from reconciler.commands.explain.origins import leaves
from reconciler.commands.plan.diffs import field_lines
from reconciler.commands.plan.effects import changed_leaves
from reconciler.commands.plan.report import Field
from reconciler.core.desired.blueprint import Blueprint, template_refs
from reconciler.core.desired.draft import Layer, Source
from reconciler.core.plan.changes import ABSENT, value_differences
from reconciler.core.plan.provenance import value_at
from reconciler.core.roles import CLUSTER, CONTROL_PLANE, LIST_FIELDS, Role
from reconciler.core.rollout.revisions import Compiler, Revision

Mask: TypeAlias = Callable[[FieldPath, Json], Json]

# In a variable's schema, these hold values of the variable.
_VALUE_KEYWORDS = ("default", "example", "enum")
_NAMED_LISTS = {("spec", "patches"): "name", ("spec", "variables"): "name"} | {
    ("spec", "workers", field): "class" for field in LIST_FIELDS.values()
}


class _Content:
    """A revision's class and templates, each under its heading."""

    def __init__(self, revision: Revision, blueprint: Blueprint, mask: masking.Mask) -> None:
        self._mask = mask
        spec = revision.object["spec"]
        self._refs = [(role, ref) for role, _, ref in template_refs(blueprint.cls)]
        self.templates = {(each["kind"], name_of(each)): each for each in spec["templates"]}
        self.template_of = {role: (ref.kind, ref.name) for role, ref in self._refs}
        declared = {each["name"] for each in spec["classSpec"].get("variables") or ()}
        discovered = {each["name"]: each for each in spec.get("variables") or () if each["name"] not in declared}
        self.cls = {"spec": spec["classSpec"], "contract": spec["contract"], "status": {"variables": discovered}}
        for path, key in _NAMED_LISTS.items():
            if isinstance(items := value_at(self.cls, path), list):
                self.cls = put(self.cls, path, {each[key]: each for each in items})
        self.patch_order = [each["name"] for each in spec["classSpec"].get("patches") or ()]

    def mask_in_class(self, path: FieldPath, value: Json) -> Json:
        if path[1:2] == ("variables",):
            return self._mask.of_variable(str(path[2]), value) if _is_variable_value(path) else value
        if path[:2] != ("spec", "patches"):
            return self._mask.said_by(Source(Layer.CLASS), CLUSTER, path, value)
        if path[3:5] == ("external", "settings"):
            return masking.MASKED
        if path[7:8] != ("value",) and path[7:] != ("valueFrom", "template"):
            return value
        # What a patch writes is as secret as the field that it writes to.
        field = tuple(value_at(self.cls, (*path[:7], "path")).split("/")[1:])
        kind = value_at(self.cls, (*path[:5], "selector", "kind"))
        if path[7] == "valueFrom":  # The names of the fields that a Go template writes are in its text.
            return self._shown(kind, None, (*field, value), value)
        if self._shown(kind, None, field, value_at(self.cls, path[:8])) is masking.MASKED:
            return masking.MASKED
        return self._shown(kind, None, (*field, *path[8:]), value)

    def mask_in_template(self, key: tuple[str, str]) -> Mask:
        def mask(path: FieldPath, value: Json) -> Json:
            # In a list of names and values, it is the name beside a value that says what it is.
            sibling = value_at(self.templates[key], (*path[:-1], "name")) if path[-1] == "value" else ABSENT
            return self._shown(*key, path if sibling is ABSENT else (*path, str(sibling)), value)

        return mask

    def _shown(self, kind: str, name: str | None, path: FieldPath, value: Json) -> Json:
        """Masks a template's field if `plan` would in any object that is made from it."""
        roles = [role for role, ref in self._refs if ref.kind == kind and name in (None, ref.name)]
        for role in roles or [CONTROL_PLANE]:
            at = path[2:] if not role.is_copy and path[:2] == ("spec", "template") and path[2:] else path
            if self._mask.said_by(Source(Layer.TEMPLATE), role, at or ("spec",), value) is masking.MASKED:
                return masking.MASKED
        return value


def show_differences(revisions: Sequence[Revision], *, show_values: bool) -> None:
    sys.stdout.flush()
    pairs = itertools.pairwise(revisions)
    screen.show(line for before, after in pairs for line in differences(before, after, show_values=show_values))


def differences(before: Revision, after: Revision, *, show_values: bool) -> Iterator[Text]:
    blueprints = [Compiler().blueprint(each, frozenset(), braked=False) for each in (before, after)]
    rules = masking.Masking().of([({}, each) for each in blueprints])
    old, new = _Content(before, blueprints[0], rules), _Content(after, blueprints[1], rules)
    sections = {f"ClusterClass {after.cls.name}": list(_of_class(old, new, show_values))}
    for was, now in _template_pairs(old, new):
        if was:
            sides = (drop(each.templates[key], ("metadata", "name")) for each, key in ((old, was), (new, now)))
            masks = old.mask_in_template(was), new.mask_in_template(now)
            renamed = f" (in place of {' '.join(was)})" if was != now else ""
            sections[" ".join(now) + renamed] = list(_fields(tuple(sides), masks, show_values))
        else:
            template, mask = drop(new.templates[now], ("metadata", "name")), new.mask_in_template(now)
            sections[f"{' '.join(now)} (new)"] = list(_fields(({}, template), (mask, mask), show_values))
    yield Text()
    yield screen.text((f"Revision {before.number} → {after.number} ({after.name})", "bold"))
    for heading, fields in sections.items():
        if fields:
            yield screen.text(f"  {heading}")
            yield from field_lines(fields)


def _of_class(old: _Content, new: _Content, show_values: bool) -> Iterator[Field]:
    yield from _fields((old.cls, new.cls), (old.mask_in_class, new.mask_in_class), show_values, _is_variable_value)
    kept = [[name for name in one.patch_order if name in other.patch_order] for one, other in ((old, new), (new, old))]
    added = [name for name in new.patch_order if name not in old.patch_order]
    if kept[0] != kept[1] or new.patch_order != [*kept[1], *added]:  # A later patch overrides an earlier one.
        yield Field(("spec", "patches"), old.patch_order, new.patch_order, "")


def _template_pairs(old: _Content, new: _Content) -> list[tuple[tuple[str, str] | None, tuple[str, str]]]:
    """Pairs each template with the one that had its role, since a new version of one usually has a new name."""

    def predecessor(role: Role, key: tuple[str, str]) -> tuple[str, str] | None:
        return old.template_of.get(role) or (key if key in old.templates else None)

    return list(dict.fromkeys((predecessor(role, key), key) for role, key in new.template_of.items()))


def _fields(
    sides: tuple[Object, ...],
    masks: tuple[Mask, ...],
    show_values: bool,
    is_opaque: Callable[[FieldPath], bool] = lambda _: False,
) -> Iterator[Field]:
    """Yields each changed value by itself, so that each is masked by its own path. An opaque value is not entered."""
    seen = set()
    for change in value_differences(sides[0], sides[1]):
        for was_at, at, before, after in changed_leaves(change.path, change.path, change.before, change.after):
            for below in dict.fromkeys(path for side in (before, after) if side is not ABSENT for path in leaves(side)):
                paths = [(*was_at, *below), (*at, *below)]
                values = [value_at(before, below), value_at(after, below)]
                if end := next((end for end in range(len(paths[1]) + 1) if is_opaque(paths[1][:end])), 0):
                    paths = [path[:end] for path in paths]
                    values = [value_at(side, path) for side, path in zip(sides, paths, strict=True)]
                if (key := (paths[1], values[0] is ABSENT)) not in seen:
                    seen.add(key)
                    before_shown, after_shown = (
                        value if show_values or value is ABSENT else mask(path, value)
                        for mask, path, value in zip(masks, paths, values, strict=True)
                    )
                    yield Field(paths[1], before_shown, after_shown, "")


def _is_variable_value(path: FieldPath) -> bool:
    """Returns whether the path leads into a default, an example or an enum, and not to a property of such a name."""
    if path[1:2] != ("variables",) or "openAPIV3Schema" not in path[3:]:
        return False
    steps = iter(path[path.index("openAPIV3Schema", 3) + 1 :])
    for step in steps:
        if step == "properties":
            next(steps, None)
        elif step in _VALUE_KEYWORDS:
            return True
    return False
