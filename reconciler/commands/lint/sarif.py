"""Findings as SARIF 2.1.0, from which code hosts annotate a pull request."""

import functools
import glob
import json
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from api.objects import Object
from reconciler.commands.lint.report import Entry

_CHART_DEPTH = 4


def as_sarif(entries: Sequence[Entry]) -> str:
    rules = sorted({entry.rule for entry in entries})
    driver = {
        "name": "topologist",
        "version": version("topologist"),
        "rules": [{"id": rule, "shortDescription": {"text": f"topologist lint: {rule}"}} for rule in rules],
    }
    find = functools.cache(_template_file)
    results = [_result(entry, rules.index(entry.rule), find(entry.template)) for entry in entries]
    document = {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results}],
    }
    return json.dumps(document, indent=2)


def _result(entry: Entry, rule_index: int, template: str) -> Object:
    message = ": ".join(filter(None, (f"{entry.kind} {entry.name}", entry.field, entry.message)))
    file, line = (template, 1) if template else (entry.file, max(entry.line, 1))
    place = {"artifactLocation": {"uri": _uri(file)}, "region": {"startLine": line}}
    return {
        "ruleId": entry.rule,
        "ruleIndex": rule_index,
        "level": entry.severity,
        "message": {"text": message.replace("](", "] (")},  # Or a user's text could be a link.
        "locations": [{"physicalLocation": place}],
    }


def _uri(file: str) -> str:
    """Names a file from the working directory, which a code host takes for the top of the repository."""
    path = Path(os.path.abspath(file))
    return quote(os.fsencode(path.relative_to(Path.cwd()))) if path.is_relative_to(Path.cwd()) else path.as_uri()


def _template_file(template: str) -> str:
    """Finds a template below the working directory. Helm names it from the chart's name, not from its folder."""
    for path in filter(None, (template, template.partition("/")[2])):
        for depth in range(_CHART_DEPTH):
            if len(found := glob.glob("*/" * depth + glob.escape(path))) == 1:
                return found[0]
    return template
