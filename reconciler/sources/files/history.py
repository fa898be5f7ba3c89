"""`--base`: the files as they were before a branch, from Git. The work tree and the index are left alone."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from api.errors import UserError
from api.objects import FieldPath, without
from reconciler.sources.files.document import Document, Place
from reconciler.sources.files.programs import ProgramFailed, run

_SUBMODULE = "160000"
# Within a Git hook, these would make any folder the top of the work tree, and any submodule its parent.
_SET_FOR_HOOKS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_ELSEWHERE = "give the earlier files with --against instead"
_UNSHALLOW = "run `git fetch --unshallow`, or clone with fetch-depth: 0 on GitHub or GIT_DEPTH: 0 on GitLab"


@dataclass(frozen=True)
class Base:
    """A copy of the repository at the commit where HEAD branched from `ref`."""

    ref: str
    top: Path  # Of the work tree.
    copy: Path
    notes: Sequence[str]

    def path(self, given: str) -> str:
        """Returns the place in the copy of a path in the work tree. It may not exist."""
        return str(self.copy / _within(self.top, given))

    def named(self, message: str) -> str:
        """Names the files of the copy as Git does, such as `origin/main:clusters/prod.yaml`."""
        return message.replace(f"{self.copy}{os.sep}", f"{self.ref}:").replace(str(self.copy), f"{self.ref}:.")

    def read(self, reader: Callable[[], list[Document]]) -> list[Document]:
        """Returns what `reader` finds in the copy, with places and errors named by the ref."""
        try:
            return [replace(each, file=self.named(each.file), origin=partial(self._place, each)) for each in reader()]
        except UserError as error:
            raise UserError(f"--base {self.ref}: {self.named(str(error))}") from None

    def _place(self, document: Document, path: FieldPath) -> Place:
        place = document.place(path)
        return place._replace(file=self.named(place.file))


@contextmanager
def checkout(ref: str, paths: Sequence[str]) -> Iterator[Base]:
    """Copies the repository that holds `paths`, as it was at the merge base of `ref` and HEAD."""
    top = _work_tree(paths)
    commit, notes = _merge_base(top, ref)
    with tempfile.TemporaryDirectory(prefix="topologist-") as temporary:
        scratch = Path(temporary).resolve()
        _export(top, commit, scratch / "tree", scratch / "index")
        base = Base(ref, top, scratch / "tree", notes)
        for path in paths:
            before, now = os.path.lexists(base.path(path)), os.path.lexists(path)
            if not before and not now:
                raise UserError(f"{path}: is neither in the work tree nor in {ref}")
            if not before and _answer(top, "check-ignore", "--", str(_within(top, path))):
                raise UserError(f"--base: Git ignores {path}, so {ref} cannot have it; {_ELSEWHERE}")
            if not before:
                notes.append(f"{path} is not in {ref}, so all in it counts as new; if it was moved, {_ELSEWHERE}")
            elif not now:
                notes.append(f"{path} is only in {ref}, so all in it counts as removed")
        yield base


def _git(top: Path, *arguments: str, index: Path | None = None) -> str:
    env = without(os.environ, _SET_FOR_HOOKS) | ({"GIT_INDEX_FILE": str(index)} if index else {})
    own_index = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false")
    return os.fsdecode(run(["git", "-C", str(top), *own_index, *arguments], "--base", env)).removesuffix("\n")


def _answer(top: Path, *arguments: str) -> str:
    """Asks Git something that it answers "no" to by failing."""
    try:
        return _git(top, *arguments)
    except ProgramFailed:
        return ""


def _work_tree(paths: Sequence[str]) -> Path:
    for path in paths:
        if path == "-" or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)):
            raise UserError(f"--base: Git has no earlier version of standard input or a pipe; {_ELSEWHERE}")
    first = Path(os.path.abspath(paths[0]))
    folder = next(each for each in (first, *first.parents) if each.is_dir())
    try:
        top = Path(_git(folder, "rev-parse", "--show-toplevel"))
    except ProgramFailed as error:
        raise UserError(f"{error}; {paths[0]} must be in a Git work tree, or else {_ELSEWHERE}") from None
    for path in paths:
        _within(top, path)
    return top


def _within(top: Path, given: str) -> Path:
    """Returns a path from the top of the work tree. A link within it stays one, as it may have led elsewhere."""
    for path in map(Path, (os.path.abspath(given), os.path.realpath(given))):
        if path.is_relative_to(top):
            return path.relative_to(top)
    raise UserError(f"--base: {given} is outside the repository {top}; {_ELSEWHERE}")


def _merge_base(top: Path, ref: str) -> tuple[str, list[str]]:
    """Returns the commit, and a note if the ref has moved on since."""
    is_shallow = _git(top, "rev-parse", "--is-shallow-repository") == "true"
    if not (tip := _answer(top, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")):
        shallow = f"; this is a shallow clone, so also {_UNSHALLOW}" if is_shallow else ""
        raise UserError(f"--base {ref}: the repository has no such commit; check the name, or fetch it{shallow}")
    if not (commit := _answer(top, "merge-base", tip, "HEAD")):
        if is_shallow:
            raise UserError(f"--base {ref}: this shallow clone lacks the commit that HEAD branched from; {_UNSHALLOW}")
        raise UserError(f"--base {ref}: it has no commit in common with HEAD; {_ELSEWHERE}")
    if commit == tip:
        return commit, []
    return commit, [
        f"{ref} has moved on since this branch left it at {commit[:12]}, which is what the plan compares with; "
        "merge it to include its later commits"
    ]


def _export(top: Path, commit: str, target: Path, index: Path) -> None:
    """Writes a commit's files through an index of our own. `git archive` would leave out those marked export-ignore."""
    target.mkdir(exist_ok=True)
    _git(top, "read-tree", commit, index=index)
    _git(top, "checkout-index", "--all", f"--prefix={target}{os.sep}", index=index)
    entries = [each.partition("\t") for each in _git(top, "ls-tree", "-r", "-z", commit).split("\0")]
    index.unlink(missing_ok=True)
    for about, _, name in entries:
        # One that is not checked out is empty on both sides.
        if about.startswith(_SUBMODULE) and (top / name / ".git").exists():
            wanted = about.split()[2]
            if not _answer(top / name, "rev-parse", "--verify", "--quiet", f"{wanted}^{{commit}}"):
                raise UserError(f"--base: submodule {name} lacks its earlier commit {wanted[:12]}; fetch it there")
            _export(top / name, wanted, target / name, index)
