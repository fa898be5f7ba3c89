"""The recorded values of one test file, kept in `__snapshots__` beside it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from api.errors import UserError
from api.objects import Json, Object, same
from reconciler.commands.test.cases import Expectation
from reconciler.commands.test.suites import Test
from reconciler.compat import goyaml
from reconciler.core.plan.changes import ABSENT
from reconciler.sources.files.reader import parse_source
from reconciler.sources.files.sources import read_source

_HEADER = "# Written by `topologist test --update-snapshots`. Review changes to it as you would the class.\n"
_EVERYTHING = "all objects"


class Snapshots:
    def __init__(self, test_file: str, tests: Sequence[Test], *, update: bool) -> None:
        # The suffix is not .yaml, so that `-f` never takes the recorded objects for inputs.
        self.file = Path(test_file).parent / "__snapshots__" / f"{Path(test_file).name}.snap"
        self._update, self._stored = update, self._read()
        self._values = dict(self._stored)
        self._wanted = dict.fromkeys(
            _key(test.case.name, each) for test in tests for each in test.case.expect if each.check == "snapshot"
        )

    def recorded(self, name: str, expected: Expectation, actual: Json) -> Json:
        """Returns the snapshot, or ABSENT. When updating, `actual` becomes the snapshot."""
        if self._update:
            self._values[_key(name, expected)] = actual
        return self._values.get(_key(name, expected), ABSENT)

    @property
    def obsolete(self) -> int:
        return len(self._stored.keys() - self._wanted)

    @property
    def changed(self) -> int:
        return sum(not same(value, self._stored.get(key, ABSENT)) for key, value in self._values.items())

    def save(self) -> None:
        """Writes the file, without the snapshots that no case asks for. A failed case keeps its own."""
        cases: dict[str, Object] = {}
        for name, place in (key for key in self._wanted if key in self._values):
            cases.setdefault(name, {})[place] = self._values[name, place]
        if not cases:
            with writing(self.file):
                self.file.unlink()
            return
        draft = self.file.with_name(f".{self.file.name}.{os.getpid()}")
        with writing(self.file):
            try:
                draft.write_bytes((_HEADER + goyaml.dump_all([cases])).encode())
                draft.replace(self.file)  # In one step, so that the file is never half written.
            finally:
                draft.unlink(missing_ok=True)

    def _read(self) -> dict[tuple[str, str], Json]:
        if not os.path.lexists(self.file):
            return {}
        remedy = "restore the file, or delete it and run with --update-snapshots"
        try:
            documents = [each.object for each in parse_source(read_source(str(self.file))) if each.object is not None]
        except UserError as error:
            raise UserError(f"{error}; {remedy}") from None
        cases = documents[0] if documents else {}
        if documents[1:] or not isinstance(cases, dict) or not all(isinstance(each, dict) for each in cases.values()):
            raise UserError(f"{self.file}: is not a file of snapshots; {remedy}")
        return {(name, place): value for name, places in cases.items() for place, value in places.items()}


def _key(name: str, expected: Expectation) -> tuple[str, str]:
    return name, expected.place or _EVERYTHING


@contextmanager
def writing(file: Path) -> Iterator[None]:
    """Makes the file's directory, and turns a failure to write into a UserError."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}") from None
