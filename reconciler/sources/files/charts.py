"""Keeps the sources of Helm charts from being read as objects."""

from pathlib import Path

from api.errors import UserError
from reconciler.sources.files.relevance import may_hold_input
from reconciler.sources.files.sources import Source, read_source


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
