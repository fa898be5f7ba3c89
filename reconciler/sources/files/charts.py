"""Keeps the sources of Helm charts from being read as objects, and finds the template behind Helm's output."""

import bisect
import re
from collections.abc import Callable
from pathlib import Path

from api.errors import UserError
from reconciler.sources.files.relevance import may_hold_input
from reconciler.sources.files.sources import Source, read_source

_SEPARATOR = re.compile(r"(?:\A(?!---)|^---(?!\S).*\n)(?:# Source: (\S.*?)\s*$)?", re.MULTILINE)


def templates_by_line(text: str) -> Callable[[int], str]:
    """Returns a function from a line to the template in its document's `# Source:` comment, if that has one."""
    lines, names, line, end = [0], [""], 1, 0
    for match in _SEPARATOR.finditer(text) if "# Source: " in text else ():
        line, end = line + text.count("\n", end, match.start()), match.start()
        lines.append(line)
        names.append(match[1] or "")
    return lambda line: names[bisect.bisect_right(lines, line) - 1]


def without_chart_sources(found: list[Source]) -> list[Source]:
    """Leaves out charts' templates and values. Raises UserError for a chart that makes a Cluster, class or template."""
    kept: list[Source] = []
    charts: dict[Path, None] = {}
    for source in found:
        path = Path(source.file)
        chart = _chart_of_template(path)
        if source.named:
            kept.append(source)
        elif chart and "{{" in source.text:
            _refuse_input(chart, source)
            charts[chart] = None
        elif path.name.startswith(("values", "Chart.")) and _is_chart(path.parent):
            _refuse_input(path.parent, source)
        else:
            kept.append(source)
    for chart in charts:
        for helper in sorted(chart.glob("templates/**/*.tpl")):
            _refuse_input(chart, read_source(str(helper)))
    return kept


def _chart_of_template(path: Path) -> Path | None:
    return next((each.parent for each in path.parents if each.name == "templates" and _is_chart(each.parent)), None)


def _is_chart(directory: Path) -> bool:
    return (directory / "Chart.yaml").is_file()


def _refuse_input(chart: Path, source: Source) -> None:
    if may_hold_input(source.text):
        raise UserError(
            f"{source.file}: is the source of a Helm chart that makes a Cluster, class or template; "
            f"run `helm template {chart}` and give its output with -f -"
        )
