"""`topologist test`."""

import json
import os
import time
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from api.errors import UserError
from reconciler.commands import screen
from reconciler.commands.app import ERROR
from reconciler.commands.extension_flags import NO_EXTENSIONS, OfflineExtensions
from reconciler.commands.flags import NO_GATES, FeatureGates, Files, Kustomize, Namespace, Substitute
from reconciler.commands.reading import read_files
from reconciler.commands.terminal import print_warning
from reconciler.commands.test import results
from reconciler.commands.test.cases import json_schema
from reconciler.commands.test.checks import failures_of
from reconciler.commands.test.outcomes import outcome_of
from reconciler.commands.test.results import Result
from reconciler.commands.test.snapshots import Snapshots, writing
from reconciler.commands.test.subjects import Subjects
from reconciler.commands.test.suites import Test, is_test_file, read_tests
from reconciler.core.gates import Gates
from reconciler.sources.files.fileset import FileSet

_FAILED = 1


def run_tests(
    *paths: str,
    filename: Files = (),
    kustomize: Kustomize = (),
    namespace: Namespace = "default",
    update_snapshots: Annotated[bool, Parameter(name=("--update-snapshots", "-u"))] = False,
    coverage: bool = False,
    junit: Path | None = None,
    schema: bool = False,
    substitute: Substitute = False,
    feature_gates: FeatureGates = NO_GATES,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> int:
    """Run the tests of a class. Exits with 1 if one fails, and 2 if one cannot be run. Needs no API server.

    Parameters
    ----------
    paths
        Test files, or directories with files named *_test.yaml. Default: those of -f and -k, or the current directory.
        Without -f or -k, the classes are read from these directories too.
    update_snapshots
        Record what the snapshot checks see, and remove the snapshots that no case has.
    coverage
        List the patches, enabledIf outcomes and template branches that never ran.
    junit
        Write the results to this file too, as JUnit XML.
    schema
        Print the JSON schema of a test file, for editors, and run nothing.
    """
    if schema:
        if paths or filename or kustomize or update_snapshots or coverage or junit:
            raise UserError("--schema runs no test; give it alone")
        print(json.dumps(json_schema(), indent=2))
        return 0
    # -f takes every word up to the next flag, so a test file may be among its own.
    named, inputs = [*paths, *filter(is_test_file, filename)], [each for each in filename if not is_test_file(each)]
    searched = named or [each for each in (*inputs, *kustomize) if os.path.isdir(each)] or ["."]
    if not (suites := read_tests(searched, print_warning)):
        raise UserError(f"no file named *_test.yaml is in {', '.join(searched)}; name the tests' files or directory")
    if not inputs and not kustomize:
        inputs = [each for each in paths if os.path.isdir(each)] or ["."]
    documents = read_files(inputs, kustomize, namespace, substitute=substitute)
    snapshots = {file: Snapshots(file, tests, update=update_snapshots) for file, tests in suites.items()}
    by_file = {}
    with extensions.answerer(documents) as answerer:
        subjects = Subjects(FileSet(documents, answerer))
        for file, tests in suites.items():
            by_file[file] = [_run(each, subjects, snapshots[file], feature_gates) for each in tests]
            screen.show(
                [*results.as_text(file, by_file[file]), *_save_snapshots(snapshots[file], update=update_snapshots)]
            )
        for ref in subjects.classes if coverage else ():
            screen.show([screen.text(), *results.coverage_as_text(subjects, ref)])
    everything = [each for some in by_file.values() for each in some]
    screen.show([screen.text(), screen.text(results.summary(everything))])
    if junit:
        with writing(junit):
            junit.write_bytes(results.as_junit(by_file))
    if any(each.error for each in everything):
        return ERROR
    return _FAILED if any(each.failures for each in everything) else 0


def _run(test: Test, subjects: Subjects, snapshots: Snapshots, gates: Gates) -> Result:
    start = time.monotonic()
    try:
        failures = list(failures_of(test, outcome_of(test, subjects, gates), snapshots))
    except UserError as error:
        return Result(test, time.monotonic() - start, error=str(error))
    return Result(test, time.monotonic() - start, failures)


def _save_snapshots(snapshots: Snapshots, *, update: bool) -> list[Text]:
    """Saves the snapshots if asked to, and says what that changed."""
    if update and (snapshots.changed or snapshots.obsolete):
        snapshots.save()
        written = screen.counted(snapshots.changed, "snapshot")
        return [screen.text(f"  {snapshots.file}: {written} written, {snapshots.obsolete} removed")]
    if snapshots.obsolete:
        unused = screen.counted(snapshots.obsolete, "snapshot")
        print_warning(f"{snapshots.file} has {unused} that no case checks; --update-snapshots removes them")
    return []
