"""`topologist lint`."""

import json
from dataclasses import asdict
from typing import Annotated, Literal

from cyclopts import Parameter

from reconciler.commands.extension_flags import NO_EXTENSIONS, OfflineExtensions
from reconciler.commands.flags import NO_GATES, FeatureGates, Files, Kustomize, Namespace, Substitute, require_input
from reconciler.commands.lint.checks import count_subjects, lint_entries
from reconciler.commands.lint.report import counts, rule_names
from reconciler.commands.lint.sarif import as_sarif
from reconciler.commands.reading import read_files
from reconciler.commands.terminal import printable


def lint(
    *,
    filename: Files = (),
    kustomize: Kustomize = (),
    namespace: Namespace = "default",
    strict: bool = False,
    ignore: Annotated[tuple[str, ...], Parameter(consume_multiple=False, show_default=False)] = (),
    output: Annotated[Literal["text", "json", "sarif"], Parameter(name=("--output", "-o"))] = "text",
    substitute: Substitute = False,
    feature_gates: FeatureGates = NO_GATES,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> int:
    """Check classes and Clusters for mistakes. Exits with 1 if there is an error. Needs no API server.

    Parameters
    ----------
    strict
        Exit with 1 for a warning too.
    ignore
        Rules to mute, with commas between. Repeatable.
    output
        The output format.
    """
    muted = rule_names(",".join(ignore), "--ignore")
    require_input(filename, kustomize)
    documents = read_files(filename, kustomize, namespace, substitute=substitute)
    checked, own = count_subjects(documents)
    with extensions.answerer(documents) as answerer:
        entries = lint_entries(documents, answerer, feature_gates, muted)
    totals = counts(entries)
    if output == "json":
        print(json.dumps({"findings": [asdict(entry) for entry in entries], **totals}, indent=2))
    elif output == "sarif":
        print(as_sarif(entries))
    else:
        for entry in entries:
            print(printable(str(entry)))
        found = ", ".join(f"{count} {word[:-1] if count == 1 else word}" for word, count in totals.items())
        others = f", and {own} other object{'s' * (own > 1)}" if own else ""
        print(f"{found} in {checked} {'class or Cluster' if checked == 1 else 'classes and Clusters'}{others}")
    return int(bool(entries if strict else totals["errors"]))
