"""Turns problems into what people and programs read: muted, located and in order."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from api.errors import UserError
from api.objects import Object, Ref, dig, format_path
from reconciler.commands.lint.problem import MUTE_ANNOTATION, RULES, Problem
from reconciler.commands.terminal import did_you_mean
from reconciler.sources.files.document import Place
from reconciler.sources.files.fileset import FileSet


@dataclass(frozen=True, order=True)
class Entry:
    file: str
    line: int
    severity: str
    rule: str
    kind: str
    namespace: str
    name: str
    field: str  # As the file spells it.
    message: str
    template: str = ""  # The Helm template that printed the line.

    def __str__(self) -> str:
        place = Place(self.file, self.line, self.template)
        parts = (str(place), self.severity, f"{self.kind} {self.name}", self.field, self.message)
        return f"{': '.join(filter(None, parts))} [{self.rule}]"


def rule_names(text: str, given_by: str) -> set[str]:
    """Parses rule names. A misspelt one is refused, or its author would wrongly believe the rule muted."""
    names = set(text.replace(",", " ").split())
    for name in sorted(names.difference(RULES)):
        raise UserError(f"{given_by}: no rule is named {name!r}{did_you_mean(name, RULES)}")
    return names


def entries_for(problems: Iterable[Problem], files: FileSet, muted: Collection[str]) -> list[Entry]:
    """Returns one entry for each fault, however many Clusters show it."""
    muted_in = {ref: _muted_in(files, ref) for ref in files.documents}
    distinct: dict[object, Problem] = {}
    for problem in sorted(problems, key=lambda each: not each.is_error):
        if problem.rule not in muted and problem.rule not in muted_in[problem.ref]:
            distinct.setdefault(problem.key, problem)
    return sorted(_entry(problem, files) for problem in distinct.values())


def counts(entries: Sequence[Entry]) -> Object:
    errors = sum(entry.severity == "error" for entry in entries)
    return {"errors": errors, "warnings": len(entries) - errors}


def _muted_in(files: FileSet, ref: Ref) -> set[str]:
    document, path = files.documents[ref], ("metadata", "annotations", MUTE_ANNOTATION)
    text = dig(document.object, *path)
    if text is not None and not isinstance(text, str):
        raise UserError(f"{document.where(path)}: {MUTE_ANNOTATION}: must be one string of names, with commas between")
    return rule_names(text, f"{document.where(path)}: {MUTE_ANNOTATION}") if text else set()


def _entry(problem: Problem, files: FileSet) -> Entry:
    document, path = files.documents[problem.ref], files.written_path(problem.ref, problem.path)
    hint = document.hint(path) if problem.is_error and path else ""
    place = document.place(path)
    return Entry(
        place.file,
        place.line,
        "error" if problem.is_error else "warning",
        problem.rule,
        problem.ref.kind,
        problem.ref.namespace,
        problem.ref.name,
        format_path(path),
        f"{problem.message}; {hint}" if hint else problem.message,
        place.template,
    )
