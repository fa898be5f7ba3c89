"""Reads the two sides of a plan: the files of the change, and the earlier ones from --against or --base."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from api.errors import UserError
from reconciler.commands.plan.report import Report
from reconciler.commands.reading import check_namespace
from reconciler.sources import files
from reconciler.sources.files import Document, history
from reconciler.sources.files.kustomization import kustomization_in


@dataclass(frozen=True)
class Sides:
    before: Sequence[Document]
    after: Sequence[Document]
    notes: Sequence[str] = ()

    def noted(self, report: Report) -> Report:
        return replace(report, notes=[*self.notes, *report.notes])


@dataclass(frozen=True)
class Paths:
    """What the flags name."""

    filename: Sequence[str]
    kustomize: Sequence[str]
    against: Sequence[str] | None
    base: str | None
    substitute: Mapping[str, str] | None

    def __post_init__(self) -> None:
        if self.against is not None and self.base is not None:
            raise UserError("--base and --against both give the earlier side; use one")
        if "-" in (self.against or ()) and "-" in self.filename:
            raise UserError("-f and --against cannot both read standard input")

    @property
    def has_earlier(self) -> bool:
        return self.against is not None or self.base is not None

    @contextmanager
    def opened(self, namespace: str | None, default: str = "default") -> Iterator[Sides]:
        """Reads both sides. Fields of the earlier one can be traced to their files only while it is open."""
        with self._read(namespace or default) as sides:
            check_namespace(namespace, [*sides.before, *sides.after])
            yield sides

    @contextmanager
    def _read(self, namespace: str) -> Iterator[Sides]:
        def read(paths: Sequence[str], folders: Sequence[str], base: history.Base | None = None) -> list[Document]:
            # A warning about the earlier commit is either repeated for the work tree, or out of date.
            return files.read(
                paths, kustomize=folders, namespace=namespace, substitute=self.substitute, quiet=bool(base)
            )

        if self.base is None:
            folders = [each for each in self.against or () if self.kustomize and kustomization_in(each)]
            before = read([each for each in self.against or () if each not in folders], folders)
            yield Sides(before, read(self.filename, self.kustomize))
            return
        with history.checkout(self.base, [*self.filename, *self.kustomize]) as base:
            after = read(_existing(self.filename), _existing(self.kustomize))
            paths, folders = (_existing([*map(base.path, each)]) for each in (self.filename, self.kustomize))
            # A folder may get its kustomization in this very change.
            plain = [each for each in folders if not kustomization_in(each)]
            before = base.read(lambda: read([*paths, *plain], [each for each in folders if each not in plain], base))
            yield Sides(before, after, base.notes)


def _existing(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if os.path.lexists(path)]
