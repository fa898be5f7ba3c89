"""Appends each metric's label names to its HELP text, because /metrics has no labels for a metric with no series.

Python imports this at start when its folder is on PYTHONPATH, so it works on any release without importing it.
"""

from typing import Any

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics import MetricWrapperBase


def _append_labels(cls: Any, attribute: str) -> None:
    construct = cls.__init__

    def init(self: Any, *args: Any, **options: Any) -> None:
        construct(self, *args, **options)
        setattr(self, attribute, f"{getattr(self, attribute)} labels={','.join(self._labelnames)}")

    cls.__init__ = init


_append_labels(MetricWrapperBase, "_documentation")
_append_labels(GaugeMetricFamily, "documentation")
