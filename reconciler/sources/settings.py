"""Settings of the reconcilers."""

from dataclasses import dataclass, field

from api import keys
from reconciler.core.gates import Gates
from reconciler.sources.managers import CORE_NAMESPACE


@dataclass(frozen=True)
class Settings:
    gates: Gates = field(default_factory=Gates)
    namespaces: tuple[str, ...] = ()  # None given means all.
    cluster_selector: str = ""
    watch_filter: str = ""
    observe: bool = False
    concurrency: int = 50
    class_concurrency: int = 10
    sync_period: float = 600
    template_quiet_period: float = 5
    stray_age: float = 600
    core_namespace: str = CORE_NAMESPACE

    @property
    def selector(self) -> str:
        """Returns the selector for the Clusters that this process looks after."""
        watch_filter = f"{keys.WATCH_FILTER}={self.watch_filter}" if self.watch_filter else ""
        return ",".join(filter(None, (self.cluster_selector, watch_filter)))
