"""Parses a RolloutPolicy."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from api import keys, rollout
from api.base import parse
from api.duration import parse_duration
from api.objects import Object, Ref, dig, labels_of
from api.rollout import ClassStatus, ClusterProgress, RolloutPolicy, RolloutPolicySpec, RolloutPolicyStatus
from api.selector import Requirement, requirements_of
from reconciler.core.rollout.decision import Pace
from reconciler.core.rollout.pins import Pin, Progress


@dataclass(frozen=True, eq=False)
class Policy:
    object: Object

    @functools.cached_property
    def ref(self) -> Ref:
        return Ref.of(self.object)

    @functools.cached_property
    def classes(self) -> list[Ref]:
        """Returns the classes that it names, even if the policy is invalid, so that it still holds them."""
        names = dig(self.object, "spec", "classes") or ()
        return [Ref(keys.GROUP, "ClusterClass", self.ref.namespace, name) for name in names]

    @functools.cached_property
    def spec(self) -> RolloutPolicySpec:
        """Returns the parsed spec, or raises InvalidObject."""
        return parse(RolloutPolicy, self.object).spec

    @functools.cached_property
    def status(self) -> RolloutPolicyStatus:
        return parse(RolloutPolicyStatus, self.object.get("status") or {})

    @functools.cached_property
    def active(self) -> Mapping[str, ClusterProgress]:
        return {each.cluster: each for each in self.status.active}

    @functools.cached_property
    def ledger(self) -> Mapping[str, Pin]:
        """Returns each Cluster's pin, as it was last written or about to be."""
        progress = {name: Progress.parse(each.progress) for name, each in self.active.items()}
        return {name: Pin(each.revision, progress.get(name)) for each in self.status.pins for name in each.clusters}

    @functools.cached_property
    def wave_names(self) -> list[str]:
        return [*(wave.name for wave in self.spec.waves), rollout.LAST_WAVE]

    @functools.cached_property
    def _selectors(self) -> list[list[Requirement]]:
        return [*(requirements_of(wave.selector.wire()) for wave in self.spec.waves), []]

    def wave_of(self, cluster: Object) -> int:
        labels = labels_of(cluster)
        return next(index for index, terms in enumerate(self._selectors) if all(term.holds(labels) for term in terms))

    def pace(self, clusters: int) -> Pace:
        spec = self.spec
        most = spec.max_concurrent
        budget = most if isinstance(most, int) else max(1, clusters * int(most.removesuffix("%")) // 100)
        soak, deadline = (float(parse_duration(each)) for each in (spec.soak, spec.progress_deadline))
        return Pace(budget, soak, deadline, bool(spec.paused))

    def class_status(self, cls: Ref) -> ClassStatus | None:
        """Returns the class's entry in the status, or None until the policy has adopted its Clusters."""
        return next((each for each in self.status.classes if each.name == cls.name), None)
