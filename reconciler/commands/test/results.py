"""The results of tests, for people and as JUnit XML."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from rich.text import Text

from api.errors import UserError
from api.objects import Ref
from reconciler.commands.screen import text
from reconciler.commands.terminal import printable
from reconciler.commands.test.checks import Failure
from reconciler.commands.test.subjects import Subjects
from reconciler.commands.test.suites import Test
from reconciler.core.desired.coverage import Part

PASS, FAIL, ERROR = "PASS", "FAIL", "ERROR"
_COLOURS = {PASS: "green", FAIL: "red", ERROR: "red", "- ": "red", "+ ": "green", "@@": "cyan"}


@dataclass(frozen=True)
class Result:
    test: Test
    seconds: float
    failures: Sequence[Failure] = ()
    error: str = ""  # Why the case could not be run.

    @property
    def verdict(self) -> str:
        return ERROR if self.error else FAIL if self.failures else PASS

    def explanation(self) -> Iterator[Text]:
        yield from [text(self.error)] if self.error else ()
        for failure in self.failures:
            yield text(f"{failure.where}: {failure.message}")
            is_diff = "+++ actual" in failure.details
            yield from (text("  ", (line, _COLOURS.get(line[:2], "") if is_diff else "")) for line in failure.details)


def as_text(file: str, results: Sequence[Result]) -> Iterator[Text]:
    yield text((file, "bold"))
    for result in results:
        yield text("  ", (f"{result.verdict:5}", _COLOURS[result.verdict]), " ", result.test.case.name)
        yield from (text(" " * 8) + line for line in result.explanation())


def summary(results: Sequence[Result]) -> str:
    counts = Counter(each.verdict for each in results)
    return f"{counts[PASS]} passed, {counts[FAIL]} failed" + f", {counts[ERROR]} could not run" * bool(counts[ERROR])


def coverage_as_text(subjects: Subjects, ref: Ref) -> Iterator[Text]:
    try:
        coverage = subjects.coverage(ref)
    except UserError as error:
        yield text((f"Coverage of {ref}", "bold"), f" is unknown: {error}")
        return
    parts = {part: [each.has_run for each in coverage.points if each.part is part] for part in Part}
    counts = ", ".join(f"{sum(ran)}/{len(ran)} {part}" for part, ran in parts.items() if ran)
    yield text((f"Coverage of {ref}", "bold"), f": {counts or 'it has no inline patch'}")
    patches = coverage.blueprint.cls.spec.patches
    for point in coverage.missed():
        name = patches[int(point.at[2])].name
        yield text(f"  {subjects.files.place(ref, point.at)}: patch {name}: ", (point.if_missed, "yellow"))
    for index, patch in enumerate(patches):
        if patch.external:
            place = subjects.files.place(ref, ("spec", "patches", index))
            yield text(f"  {place}: patch {patch.name}: is external, and not measured")


def as_junit(by_file: Mapping[str, Sequence[Result]]) -> bytes:
    root = ElementTree.Element(
        "testsuites", _totals("topologist", [each for some in by_file.values() for each in some])
    )
    for file, results in by_file.items():
        suite = ElementTree.SubElement(root, "testsuite", _totals(file, results))
        for result in results:
            test = result.test
            fields = {
                "name": test.case.name,
                "classname": file,
                "file": file,
                "line": str(test.document.line_of(test.at)),
            }
            attributes = {key: printable(value) for key, value in fields.items()}
            case = ElementTree.SubElement(suite, "testcase", attributes, time=f"{result.seconds:.3f}")
            if lines := [line.plain for line in result.explanation()]:
                tag = "error" if result.error else "failure"
                ElementTree.SubElement(case, tag, message=lines[0]).text = "\n".join(lines)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _totals(name: str, results: Sequence[Result]) -> dict[str, str]:
    counts = Counter(each.verdict for each in results)
    return {
        "name": printable(name),
        "tests": str(len(results)),
        "failures": str(counts[FAIL]),
        "errors": str(counts[ERROR]),
        "time": f"{sum(each.seconds for each in results):.3f}",
    }
