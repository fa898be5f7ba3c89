"""Says how many Clusters an edit to their class would break or roll, as far as a time budget allows."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import structlog

from api.clusterclass import ClusterClass
from api.errors import UserError
from api.objects import Object, dig
from reconciler.controllers.manager import Manager
from reconciler.core.desired import blueprint as blueprints
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.scope import build_scope
from reconciler.core.desired.variables import value_lists
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find
from reconciler.core.plan.impact import Impact
from reconciler.core.plan.outcomes import FAILED
from reconciler.core.reader import ObjectSet, Reader, Unreadable
from reconciler.core.rollout.pins import pin_of
from reconciler.core.simulate.forecast import Forecast, Machines, forecast
from reconciler.core.validation.class_updates import clusters_named
from reconciler.kube.errors import redacted
from reconciler.sources.refusals import is_transient
from reconciler.webhooks.lookups import Lookups

BUDGET_SECONDS = 3
# Each may have a dry run in flight, and takes a turn of the event loop for a few milliseconds.
_WORKERS = 4
log = structlog.get_logger()


@dataclass
class Tally:
    """Clusters by what the edit does to them."""

    total: int
    checked: int = 0
    broken: list[Object] = field(default_factory=list)
    rolled: list[Object] = field(default_factory=list)
    maybe_rolled: list[Object] = field(default_factory=list)
    held: list[Object] = field(default_factory=list)
    unsettled: list[Object] = field(default_factory=list)
    machines: Machines = field(default_factory=Machines)
    first_fault: str = ""
    cut_short_by: str = ""

    def add(self, cluster: Object, result: Forecast) -> None:
        if result.error:
            self.add_broken([cluster], result.error)
        elif result.impact is Impact.REPLACES:
            self.rolled.append(cluster)
        elif result.impact is Impact.MAY_REPLACE:
            self.maybe_rolled.append(cluster)
        elif result.holds:
            self.held.append(cluster)
        self.machines += Machines() if result.error else result.machines

    def add_broken(self, clusters: Sequence[Object], error: UserError) -> None:
        if isinstance(error, Unreadable) or is_transient(error):
            raise error  # It says nothing about the edit.
        self.broken += clusters
        self.first_fault = self.first_fault or str(error)

    def warnings(self) -> Iterator[str]:
        for clusters, verb, detail in (
            (self.broken, "would break", ""),
            (self.rolled, "would roll", f", replacing {self.machines.replaced} machine(s)"),
            (self.maybe_rolled, "may roll", ", as their provider decides"),
            (self.held, "would be held in", ", until a brake or a deferral is lifted"),
            (self.unsettled, "was not forecast for", ", being paused, upgrading or failing already"),
        ):
            if clusters:
                count = f"at least {len(clusters)}" if self.checked < self.total else len(clusters)
                yield f"this edit {verb} {count} of {self.total} Clusters{detail}: {clusters_named(clusters)}"
        if self.broken:
            yield f"the first fault: {self.first_fault}"
        if pinned := sum(bool(pin_of(each)) for each in (*self.broken, *self.rolled, *self.maybe_rolled)):
            yield f"{pinned} of these are pinned to a revision, and take the edit only as their rollout allows"
        if self.checked < self.total:
            yield (
                f"only {self.checked} of {self.total} Clusters were checked for what this edit breaks or rolls: "
                f"{self.cut_short_by}; `topologist plan` checks them all"
            )


class ImpactForecast:
    """For one edit."""

    def __init__(self, manager: Manager, lookups: Lookups, old: ClusterClass, new: ClusterClass) -> None:
        self._manager, self._lookups, self._old, self._new = manager, lookups, old, new
        self._readers: dict[str, Reader] = {}
        self._loading = asyncio.Lock()

    async def warnings(self, users: Sequence[Object]) -> list[str]:
        tally = Tally(len(users))
        try:
            async with asyncio.timeout(BUDGET_SECONDS):
                await self._fill(tally, users)
        except* TimeoutError:
            tally.cut_short_by = f"the budget of {BUDGET_SECONDS} seconds ran out"
        except* UserError as errors:
            tally.cut_short_by = str(errors.exceptions[0])
        except* Exception as errors:  # One malformed Cluster must not block an edit to its class.
            log.error("Unexpected failure in a forecast", **redacted(errors.exceptions[0]))
            tally.cut_short_by = "an object may be malformed, and the controller's log says where"
        return list(tally.warnings())

    async def _fill(self, tally: Tally, users: Sequence[Object]) -> None:
        try:
            blueprint = await self._compile()
        except UserError as error:
            tally.add_broken(users, error)
            tally.checked = len(users)
            return
        waiting = iter(users)

        async def work() -> None:
            for cluster in waiting:
                await self._judge(tally, cluster, _as_seen_by(cluster, blueprint))
                tally.checked += 1
                await asyncio.sleep(0)

        async with asyncio.TaskGroup() as workers:
            for _ in range(_WORKERS):
                workers.create_task(work())

    async def _compile(self) -> Blueprint:
        """With templates from the server, since the same sync has often written them a moment ago."""
        cls, manager = self._new, self._manager
        refs = {ref for _, _, ref in blueprints.template_refs(cls)}
        found = [await manager.writer.read(ref.api_version, ref.kind, cls.metadata.namespace, ref.name) for ref in refs]
        reader, contract_of = ObjectSet(filter(None, found)), manager.caches.crd_index.contract
        return await manager.answers.resolve(blueprints.build(cls, reader, manager.settings.gates, contract_of))

    async def _judge(self, tally: Tally, cluster: Object, blueprint: Blueprint) -> None:
        gates, condition = self._manager.settings.gates, find(cluster, TOPOLOGY_RECONCILED)
        if dig(condition, "status") != "False" and not dig(cluster, "spec", "paused"):
            reader = await self._reader(cluster["metadata"]["namespace"], blueprint)
            tally.add(
                cluster, await self._manager.answers.resolve(forecast(cluster, blueprint, reader, gates), cluster)
            )
            return
        # A forecast would lay at the edit's door what is to happen anyway. Whether the Cluster fits can still be told.
        try:
            if dig(condition, "reason") != FAILED:
                build_scope(cluster, blueprint, gates)
        except UserError as error:
            tally.add_broken([cluster], error)
        else:
            tally.unsettled.append(cluster)

    async def _reader(self, namespace: str, blueprint: Blueprint) -> Reader:
        async with self._loading:
            if namespace not in self._readers:
                kinds = set(blueprint.kinds)
                for role, _, ref in blueprints.template_refs(self._old):  # A bootstrap template may change its kind.
                    kinds.add(blueprints.made_from(role, ref.wire()))
                self._readers[namespace] = await self._lookups.reader(namespace, kinds)
        return self._readers[namespace]


def _as_seen_by(cluster: Object, blueprint: Blueprint) -> Blueprint:
    """A pinned Cluster may keep the variables that only other revisions define."""
    if not pin_of(cluster):
        return blueprint
    given = frozenset(variable["name"] for _, _, variables in value_lists(cluster) for variable in variables)
    return replace(blueprint, ignored_variables=given)
