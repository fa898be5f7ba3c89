"""What `explain` prints: a Cluster's tree, an object's fields, and a field's chain."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rich.text import Text

from api.objects import FieldPath, Object, Ref, dig, format_path, overlap, same
from reconciler.commands.explain import origins
from reconciler.commands.explain.explanation import Explanation, Node, owned_by
from reconciler.commands.masking import Mask
from reconciler.commands.screen import show_value, text
from reconciler.core.desired.blueprint import TOLERATED, Blueprint, class_of
from reconciler.core.desired.draft import Draft, Source
from reconciler.core.identity import applied_entry
from reconciler.core.plan.changes import ABSENT
from reconciler.core.plan.drift import claims
from reconciler.core.plan.ownership import other_entries
from reconciler.core.plan.privacy import masked_path
from reconciler.core.plan.provenance import Link, chain, in_force, name_source, value_at, variables_read
from reconciler.core.roles import CLUSTER, Role

_VERBS = {"set": "sets", "merge": "sets", "add": "adds", "replace": "replaces", "remove": "removes"}


def tree(explanation: Explanation) -> Iterator[Text]:
    cluster, cls = explanation.cluster, class_of(explanation.cluster)
    assert cls
    version = dig(cluster, "spec", "topology", "version")
    yield text((str(Ref.of(cluster)), "bold"), f", class {cls.namespace}/{cls.name}, version {version}")
    if not explanation.is_live:
        yield text(("  as it would be created from the files; the suffix of each name will differ", "dim"))
    if explanation.error:
        yield text(("  fails: ", "bold red"), explanation.error)
    for fault in explanation.blueprint.warnings() if explanation.blueprint else ():
        yield text(("  warning: ", "yellow"), f"{fault}; {TOLERATED}")
    yield from (text((f"  {cause}", "magenta")) for cause in explanation.waits_for)
    yield from (text((f"  {state}", "yellow")) for state in explanation.node(CLUSTER).states)
    yield from _branches(explanation)
    if explanation.strays:
        yield from (Text(), text(("Strays, which nothing uses", "bold")))
        yield from (text(f"  {ref.kind} {ref.name}") for ref in explanation.strays)


def _branches(explanation: Explanation) -> Iterator[Text]:
    roles = explanation.roles()
    rows: list[tuple[str, str, Node]] = []
    for index, role in enumerate(roles):
        later = roles[index + 1 :]
        trunk = "│  " if any(each.parent != role.parent for each in later) else "   "
        twig = "│  " if later and later[0].parent == role.parent else "   "
        if role.part:
            label = f"{trunk}{'├─' if twig.strip() else '└─'} {role.part}"
        else:
            label = f"{'├─' if trunk.strip() else '└─'} {role}"
        rows.append((label, trunk + twig, explanation.node(role)))
    labels = max((len(label) for label, _, _ in rows), default=0) + 2
    names = max((len(f"{node.kind} {node.name}") for _, _, node in rows), default=0) + 2
    for label, below, node in rows:
        is_settled = explanation.is_live and not explanation.error and not node.states
        state = ("up to date" if is_settled else "", "green")
        facts = f"{', ' if is_settled else ''}{node.facts}" if node.facts else ""
        yield text(label.ljust(labels), (f"{node.kind} {node.name}".ljust(names), "dim"), state, facts)
        yield from (text(f"{below}  ", (each, "yellow")) for each in node.states)


@dataclass(frozen=True)
class Fields:
    """Formats the fields of one object."""

    explanation: Explanation
    blueprint: Blueprint
    draft: Draft
    locate: Callable[[Ref, FieldPath], str]
    mask: Mask

    @property
    def _role(self) -> Role:
        return self.draft.role

    @property
    def _stored(self) -> Object | None:
        return self.explanation.plan.observed.get(self._role)

    def all(self) -> Iterator[Text]:
        """Lists every field with the source that decides its value."""
        yield from self._heading()
        by_source: dict[str, list[FieldPath]] = {}
        for path in origins.own_fields(self.draft.object):
            links = chain(self.draft, path)
            by_source.setdefault(name_source(links[-1].write.source) if links else "the controller", []).append(path)
        for source, paths in by_source.items():
            yield from (Text(), text((f"From {source}", "bold")))
            yield from (text(f"  {self._name(path)}: ", self._value(path, self.draft.object)) for path in paths)

    def named(self, name: str) -> Iterator[Text]:
        paths = origins.find_fields(name, self.draft, self._stored)
        yield from self._heading()
        for path in paths:
            yield from (Text(), *self._chain(path))

    def _heading(self) -> Iterator[Text]:
        node = self.explanation.node(self._role)
        yield text((str(self._role), "bold"), f" of {Ref.of(self.explanation.cluster)}: {node.kind} {node.name}")
        yield from (text((f"  {state}", "yellow")) for state in node.states)

    def _chain(self, path: FieldPath) -> Iterator[Text]:
        links, desired = chain(self.draft, path), value_at(self.draft.object, path)
        yield text((self._name(path), "bold"), ": ", self._value(path, self.draft.object))
        overridden = len(links) - len(in_force(links))
        for index, link in enumerate(links):
            yield from self._link(index + 1, link, path, is_overridden=index < overridden)
        if not (stored := self._stored):
            return
        others = claims(stored, other_entries(stored, applied_entry(stored)))
        owners = list(dict.fromkeys(owned_by(claim) for claim in others if overlap(claim.path, path)))
        if not same(value_at(stored, path), desired):
            note = "; the topology does not set it" + ("" if owners else ", and no other manager owns it")
            yield text("  stored now: ", self._value(path, stored), "" if links else note)
        yield from (text((f"  {owner}", "yellow")) for owner in owners)

    def _link(self, number: int, link: Link, path: FieldPath, *, is_overridden: bool) -> Iterator[Text]:
        write, source = link.write, link.write.source
        at, value = (path, link.value) if link.whole else (write.path, write.value)
        shown = show_value(self.mask.said_by(source, self._role, at, value))
        if link.whole:
            action = "removes it" if value is ABSENT else f"sets {shown}"
        else:
            action = f"{_VERBS[write.op]} {format_path(write.path)}" + ("" if write.op == "remove" else f": {shown}")
        style = "dim" if is_overridden else ""
        yield text((f"  {number}. {name_source(source)} {action}", style), (" (overridden)" * is_overridden, "dim"))
        if source.ref:
            yield text((f"       at {self._place(source, link, path)}", "dim"))
        for name in variables_read(source):
            yield from self._variable(name)

    def _place(self, source: Source, link: Link, path: FieldPath) -> str:
        assert source.ref
        at = source.path if source.patch else (*source.path, *path[len(link.write.path) :])
        return ", ".join(filter(None, (self.locate(source.ref, at), format_path(at))))

    def _variable(self, name: str) -> Iterator[Text]:
        cluster = self.explanation.cluster
        for index, origin in enumerate(origins.variable_origins(name, self._role, cluster, self.blueprint)):
            value = "" if origin.value is ABSENT else f"{show_value(self.mask.of_variable(name, origin.value))} from "
            place = self.locate(Ref.of(cluster), origin.at) if origin.at else ""
            lead = "         overriding" if index else f"       variable {name}:"
            yield text((f"{lead} {value}{origin.description}{f' at {place}' if place else ''}", "dim" if index else ""))

    def _name(self, path: FieldPath) -> str:
        masked = masked_path(path, self.draft, self.blueprint, self.explanation.cluster, self.mask.variables)
        return format_path(path if self.mask.everything else masked)

    def _value(self, path: FieldPath, obj: Object) -> tuple[str, str]:
        value = value_at(obj, path)
        return show_value(self.mask.shown(self._role, path, value, self.draft)), "green"
