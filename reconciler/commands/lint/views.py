"""Splits files that define an object in several ways into sets with one definition each, so that all are checked."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from api import keys
from api.conversion import to_v1beta2
from api.errors import InvalidObject
from api.objects import Ref
from reconciler.commands.lint.problem import Problem
from reconciler.core.desired.blueprint import class_of
from reconciler.core.questions import Answerer
from reconciler.sources.files import Document, duplicates
from reconciler.sources.files.fileset import FileSet


class View(FileSet):
    """One definition of every object. Only `subjects` are to be checked in it: other views have the rest."""

    def __init__(self, documents: Sequence[Document], answerer: Answerer) -> None:
        super().__init__(documents, answerer)
        self.subjects: set[Ref] = set()
        self.conflicts: list[Problem] = []
        self.unstorable: dict[Ref, InvalidObject] = {}  # These are left out of `reader`.

    def _refuse(self, error: InvalidObject) -> None:
        self.unstorable[error.ref] = error


def views(documents: Sequence[Document], answerer: Answerer) -> Iterator[View]:
    """Puts each object with the definitions nearest to it in the folder tree, and a Cluster with those of its class."""
    defined = duplicates.definitions(documents)
    contested = {ref: each for ref, each in defined.items() if each[1:]}
    groups: dict[tuple[int, ...], list[tuple[Ref, int]]] = {}
    for ref, candidates in defined.items():
        for index, document in enumerate(candidates):
            own, anchor = {ref: index}, document
            if contested and (cls := _class_of(document)) and cls in defined:
                own[cls] = _nearest(defined[cls], document)
                anchor = defined[cls][own[cls]]
            choice = tuple(own[name] if name in own else _nearest(each, anchor) for name, each in contested.items())
            groups.setdefault(choice, []).append((ref, index))
    for choice, members in groups.items():
        chosen = dict(zip(contested, choice, strict=True))
        view = View([each[chosen.get(ref, 0)] for ref, each in defined.items()], answerer)
        view.subjects = {ref for ref, _ in members}
        view.conflicts = [
            Problem("duplicate", ref, (), duplicates.conflict(defined[ref][0]), True) for ref, index in members if index
        ]
        yield view


def _class_of(document: Document) -> Ref | None:
    with suppress(InvalidObject):
        if Ref.of(document.object)[:2] == (keys.GROUP, "Cluster") and (ref := class_of(to_v1beta2(document.object))):
            return ref if all(isinstance(part, str) for part in ref) else None
    return None


def _nearest(candidates: Sequence[Document], anchor: Document) -> int:
    above = {Path(anchor.file), *Path(anchor.file).parents}
    shared = [len(above.intersection((Path(each.file), *Path(each.file).parents))) for each in candidates]
    return shared.index(max(shared))
