"""Finds test files, and reads them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from api.base import explain_fault
from api.errors import UserError
from api.objects import FieldPath, dig, format_path
from reconciler.commands.terminal import did_you_mean
from reconciler.commands.test.cases import Case, Suite, json_schema
from reconciler.sources.files import Document
from reconciler.sources.files.reader import parse_source
from reconciler.sources.files.sources import Source, sources

_NAME = re.compile(r"_test\.(ya?ml|json)\Z", re.IGNORECASE)
_SIGNS = re.compile(r"^tests:", re.MULTILINE), re.compile(r"^[ -]+expect:", re.MULTILINE)


@dataclass(frozen=True)
class Test:
    """A case, with the file that it is in."""

    case: Case
    suite: Suite
    document: Document
    at: FieldPath

    def where(self, *path: str | int) -> str:
        return self.document.where((*self.at, *path))


def is_test_file(file: str) -> bool:
    return bool(_NAME.search(file))


def read_tests(paths: Sequence[str], warn: Callable[[str], None]) -> dict[str, list[Test]]:
    """Returns the cases of each file that is named, and of each test file in a directory."""
    found = {}
    for source in sources(paths):
        if source.named or is_test_file(source.file):
            found[source.file] = _tests(source)
        elif all(sign.search(source.text) for sign in _SIGNS):
            warn(f"{source.file} looks like a test file, but is not run: its name must end in _test.yaml")
    return found


def _tests(source: Source) -> list[Test]:
    tests: dict[str, Test] = {}
    for document in parse_source(source):
        for test in _tests_in(document) if document.object is not None else ():
            if (first := tests.setdefault(test.case.name, test)) is not test:
                raise UserError(f"{test.where('name')}: the case at {first.where()} has this name too; rename one")
    if not tests:
        raise UserError(f"{source.file}: holds no test; list some under `tests`")
    return list(tests.values())


def _tests_in(document: Document) -> Iterator[Test]:
    if dig(document.object, "kind") and dig(document.object, "apiVersion"):
        raise UserError(f"{document.where()}: is a Kubernetes object, not a list of `tests`; give its file with -f")
    try:
        suite = Suite.model_validate(document.object)
    except ValidationError as error:
        # A misspelt key also leaves one missing, and is the better clue.
        fault = min(error.errors(include_url=False), key=lambda each: each["type"] != "extra_forbidden")
        path, cause = explain_fault(fault)
        if fault["type"] == "extra_forbidden":
            cause += _suggestion(path)
        elif path[-1:] == ("expect",) and not (fault["type"] != "missing" and fault["input"]):
            cause = "the case expects nothing; list at least one check"
        raise UserError(": ".join(filter(None, (document.where(path), format_path(path), cause)))) from None
    yield from (Test(case, suite, document, ("tests", index)) for index, case in enumerate(suite.tests))


def _suggestion(path: FieldPath) -> str:
    node = root = json_schema()
    for step in path[:-1]:
        node = node["items"] if isinstance(step, int) else node["properties"][step]
        node = root["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    return did_you_mean(str(path[-1]), node["properties"]) or f"; choose from {', '.join(node['properties'])}"
