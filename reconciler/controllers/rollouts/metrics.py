"""Prometheus metrics of rollouts, read from the caches when scraped, so that a standby reports them too."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from api.objects import dig
from reconciler.controllers.rollouts.store import POLICY
from reconciler.core.desired.blueprint import class_of
from reconciler.core.plan.conditions import find
from reconciler.core.rollout.pins import pin_of
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.status import HALTED, READY
from reconciler.sources.caches import CLUSTER, Caches

_LABELS = ["policy_namespace", "policy"]


class RolloutCollector(Collector):
    def __init__(self, caches: Caches) -> None:
        self._caches = caches

    def collect(self) -> Iterator[GaugeMetricFamily]:
        halted = GaugeMetricFamily("topologist_rollout_halted", "1 while a failed Cluster halts it.", labels=_LABELS)
        ready = GaugeMetricFamily("topologist_rollout_ready", "0 while a policy cannot do its work.", labels=_LABELS)
        clusters = GaugeMetricFamily(
            "topologist_rollout_clusters", "A policy's Clusters by how far they are.", labels=[*_LABELS, "state"]
        )
        approval, missed = (
            GaugeMetricFamily(name, text, labels=[*_LABELS, "wave"])
            for name, text in (
                ("topologist_rollout_awaiting_approval", "Clusters that have their turn, and lack an approval."),
                (
                    "topologist_rollout_missed_window",
                    "Clusters that still wait, although a maintenance window has closed meanwhile.",
                ),
            )
        )
        policies = list(map(Policy, self._caches.all(POLICY)))
        for policy in policies:
            labels = [policy.ref.namespace, policy.ref.name]
            for family, condition in (halted, HALTED), (ready, READY):
                family.add_metric(labels, dig(find(policy.object, condition), "status") == "True")
            total, updated, rolling = (
                dig(policy.object, "status", each, default=0) for each in ("clusters", "updated", "rolling")
            )
            for state, count in ("updated", updated), ("rolling", rolling), ("waiting", total - updated - rolling):
                clusters.add_metric([*labels, state], count)
            for wave in dig(policy.object, "status", "waves") or ():
                for family, field in (approval, "awaitingApproval"), (missed, "missedWindow"):
                    family.add_metric([*labels, wave["name"]], wave.get(field, 0))
        governed = {cls for policy in policies for cls in policy.classes}
        orphans = sum(class_of(each) not in governed for each in self._caches.all(CLUSTER) if pin_of(each))
        yield from (halted, ready, clusters, approval, missed)
        yield GaugeMetricFamily("topologist_rollout_orphaned_clusters", "Pinned Clusters with no policy.", orphans)
