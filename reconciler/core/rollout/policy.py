"""Parses a RolloutPolicy."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from api import keys, rollout
from api.base import parse
from api.duration import parse_duration
from api.objects import Object, Ref, annotations_of, dig, labels_of
from api.rollout import ClassStatus, ClusterProgress, RolloutPolicy, RolloutPolicySpec, RolloutPolicyStatus
from api.selector import Requirement, requirements_of
from reconciler.core.desired.release import UNVERIFIED
from reconciler.core.rollout.calendar import Calendar
from reconciler.core.rollout.member import Pace
from reconciler.core.rollout.pins import Pin, Progress
from reconciler.core.rollout.trials import Trial
from reconciler.core.validation.windows import own_windows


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

    def paces(self, kind: str) -> bool:
        """Returns whether edits to a `Class` or to a `Cluster` are paced, even if the policy is invalid."""
        return kind in (dig(self.object, "spec", "paces") or ["Class"])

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
        return {
            name: Pin(each.revision, progress.get(name), frozenset([UNVERIFIED] if each.unverified else []))
            for each in self.status.pins
            for name in each.clusters
        }

    @functools.cached_property
    def trials(self) -> Sequence[Trial]:
        """Returns the changes that Clusters are trying, or have failed on."""
        found = [
            Trial(each.cluster, frozenset(each.changes), None, None, each.message, True)
            for each in self.status.failures
        ]
        for name, each in self.active.items():
            if each.progress or each.state == "Failed":
                # An entry of an earlier release names neither.
                revisions = [self.ledger[name].revision] if each.progress and name in self.ledger else self._targets
                wave = self.wave_names.index(each.wave) if each.wave in self.wave_names else None
                failure = each.message if each.state == "Failed" else ""
                found.append(
                    Trial(name, frozenset(each.changes or revisions), wave, Progress.parse(each.progress), failure)
                )
        return found

    @property
    def _targets(self) -> list[str]:
        return [each.target for each in self.status.classes if each.target]

    @functools.cached_property
    def wave_names(self) -> list[str]:
        return [*(wave.name for wave in self.spec.waves), rollout.LAST_WAVE]

    @functools.cached_property
    def _selectors(self) -> list[list[Requirement]]:
        return [*(requirements_of(wave.selector.wire()) for wave in self.spec.waves), []]

    def wave_of(self, cluster: Object) -> int:
        labels = labels_of(cluster)
        return next(index for index, terms in enumerate(self._selectors) if all(term.holds(labels) for term in terms))

    def needs_approval(self, wave: int) -> bool:
        return any(each.approval == "Manual" for each in self.spec.waves[wave : wave + 1])

    def calendar_of(self, cluster: Object, wave: int) -> Calendar:
        """Returns when the Cluster may start. Its own windows replace its wave's, and freezes apply to both."""
        text = annotations_of(cluster).get(rollout.WINDOWS)
        key = wave if text is None else text
        if key not in self._calendars:
            of_wave = [window for each in self.spec.waves[wave : wave + 1] for window in each.windows]
            windows, fault = (of_wave, "") if text is None else own_windows(text)
            self._calendars[key] = Calendar(
                windows, self.spec.freezes, fault and f"annotation {rollout.WINDOWS}: {fault}"
            )
        return self._calendars[key]

    @functools.cached_property
    def _calendars(self) -> dict[int | str, Calendar]:
        return {}

    def pace(self, clusters: int) -> Pace:
        spec = self.spec
        most = spec.max_concurrent
        budget = most if isinstance(most, int) else max(1, clusters * int(most.removesuffix("%")) // 100)
        durations = spec.soak, spec.progress_deadline, spec.quiet_period or rollout.QUIET_PERIOD
        soak, deadline, quiet = (float(parse_duration(each)) for each in durations)
        return Pace(budget, soak, deadline, bool(spec.paused), quiet)

    def class_status(self, cls: Ref) -> ClassStatus | None:
        """Returns the class's entry in the status, or None until the policy has adopted its Clusters."""
        return next((each for each in self.status.classes if each.name == cls.name), None)
