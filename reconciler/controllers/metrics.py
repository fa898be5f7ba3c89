"""Prometheus metrics of the reconcilers. No series grows with the fleet, unless that is asked for."""

import time
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from api.objects import Object
from reconciler.core.desired.blueprint import class_of
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find

RECONCILES = Counter("topologist_reconciles_total", "Passes over one object.", ["controller", "result"])
RECONCILE_DURATION = Histogram(
    "topologist_reconcile_duration_seconds",
    "Time that one pass took.",
    ["controller"],
    buckets=(0.005, 0.025, 0.1, 0.5, 1, 5, 15, 60),
)
WRITES = Counter("topologist_writes_total", "Writes that the API server accepted.", ["action"])
WRITE_FAILURES = Counter("topologist_write_failures_total", "Writes that were refused, or not answered.", ["action"])
ROTATIONS = Counter("topologist_rotations_total", "Templates that were replaced, and so their machines.")
HAND_EDITS = Counter("topologist_hand_edits_reverted_total", "Writes that put back a hand edit.", ["kind"])
LOOPS_STOPPED = Counter("topologist_loops_stopped_total", "Times that a repeating write was held back.", ["kind"])
STRAYS = Gauge("topologist_strays", "Objects that a topology controller made and nothing uses.", ["kind"])
STRAYS_DELETED = Counter("topologist_strays_deleted_total", "Strays that gate SweepStrays deleted.")
OBSERVED = Gauge("topologist_observed_clusters", "With --observe: Clusters by how they compare.", ["verdict"])


class FleetCollector(Collector):
    """Reads the Clusters' conditions from the cache when scraped."""

    def __init__(self, clusters: Callable[[], Iterable[Object]], *, per_cluster: bool) -> None:
        self._clusters, self._per_cluster = clusters, per_cluster

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state = ["status", "reason"]
        counts = GaugeMetricFamily(
            "topologist_clusters", "Clusters by their TopologyReconciled condition.", labels=state
        )
        ages = GaugeMetricFamily(
            "topologist_clusters_oldest_seconds", "Longest time that any has had that status.", labels=state
        )
        each = GaugeMetricFamily(
            "topologist_cluster_condition", "One Cluster's condition.", labels=["cluster_namespace", "cluster", *state]
        )
        tally: Tally[tuple[str, str]] = Tally()
        since: dict[tuple[str, str], str] = {}
        for cluster in filter(class_of, self._clusters()):
            condition, meta = find(cluster, TOPOLOGY_RECONCILED) or {}, cluster["metadata"]
            key = condition.get("status", "Unknown"), condition.get("reason", "NotReconciled")
            tally[key] += 1
            start: str = condition.get("lastTransitionTime") or meta["creationTimestamp"]
            since[key] = min(start, since.get(key, start))
            if self._per_cluster:
                each.add_metric([meta["namespace"], meta["name"], *key], 1)
        for key, count in tally.items():
            counts.add_metric(key, count)
            ages.add_metric(key, max(0, time.time() - datetime.fromisoformat(since[key]).timestamp()))
        yield from (counts, ages, each) if self._per_cluster else (counts, ages)
