"""Prometheus metrics of the client, caches and queues. No label names an object, so no series grows with the fleet."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector


class SampledGauge(Collector):
    """A gauge that is read when scraped, and so costs nothing per event. Sources that share a label are combined."""

    def __init__(self, name: str, description: str, label: str, combine: Callable[[list[float]], float]) -> None:
        self._name, self._description, self._label, self._combine = name, description, label, combine
        self._sources: list[tuple[str, Callable[[], float]]] = []
        REGISTRY.register(self)

    @contextmanager
    def sampling(self, label: str, read: Callable[[], float]) -> Iterator[None]:
        self._sources.append((label, read))
        try:
            yield
        finally:
            self._sources.remove((label, read))

    def collect(self) -> Iterator[GaugeMetricFamily]:
        samples = defaultdict(list)
        for label, read in self._sources.copy():  # A scrape may come from another thread.
            samples[label].append(read())
        family = GaugeMetricFamily(self._name, self._description, labels=[self._label])
        for label, values in samples.items():
            family.add_metric([label], self._combine(values))
        yield family


API_REQUESTS = Counter(
    "topologist_api_requests_total",
    "Requests to an API server. The code is the HTTP status, or 'timeout' or 'error' when no answer came.",
    ["verb", "resource", "code"],
)
API_REQUEST_DURATION = Histogram(
    "topologist_api_request_duration_seconds",
    "Time until an API server answered.",
    ["verb"],
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30),
)
CREDENTIAL_REFRESHES = Counter(
    "topologist_credential_refreshes_total", "Times that credentials were read again.", ["result"]
)
WATCH_RESTARTS = Counter(
    "topologist_watch_restarts_total", "Times that a watch ended, or it or its list failed.", ["resource", "reason"]
)
RELISTS = Counter(
    "topologist_relists_total", "Times that every kind was listed again, in case of a restore.", ["reason"]
)
WATCH_STALENESS = SampledGauge(
    "topologist_watch_staleness_seconds", "Time since a watch was last known to be good.", "resource", max
)
CACHE_OBJECTS = SampledGauge("topologist_cache_objects", "Objects in a watch cache.", "resource", sum)
CACHE_ERRORS = Counter(
    "topologist_cache_errors_total", "Times that trimming, indexing or announcing one object failed.", ["resource"]
)
QUEUE_DEPTH = SampledGauge("topologist_queue_depth", "Keys that are due and waiting for their turn.", "queue", sum)
QUEUE_ACTIVE = SampledGauge("topologist_queue_active", "Keys that are in hand.", "queue", sum)
QUEUE_RETRIES = Counter("topologist_queue_retries_total", "Keys that were queued again after a failure.", ["queue"])
LEADER = Gauge("topologist_leader", "1 while this process holds the Lease.", ["lease"])
EVENTS_DROPPED = Counter("topologist_events_dropped_total", "Kubernetes Events that were not recorded.", ["reason"])
