"""Warns how many Clusters an edit to their class would break or roll, as far as a time budget allows."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import structlog

from api.base import parse
from api.clusterclass import ClusterClass
from api.errors import UserError
from api.objects import Object, Ref
from reconciler.core.desired.blueprint import Blueprint, made_from, template_refs
from reconciler.core.desired.compiler import compile_class
from reconciler.core.plan.impact.ruling import Impact
from reconciler.core.questions import drive
from reconciler.core.reader import ObjectSet, Reader
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.pins import pin_of
from reconciler.core.simulate.edits import LIVE_CLASS
from reconciler.core.simulate.machines import Machines
from reconciler.core.simulate.simulation import Simulation, Subject
from reconciler.core.validation.class_updates import clusters_named
from reconciler.kube.errors import redacted
from reconciler.sources.answers import LiveAnswerer
from reconciler.sources.dryruns import DryRuns
from reconciler.webhooks.lookups import Lookups

BUDGET_SECONDS = 3
SHARE_DRY_RUNS_ABOVE = 20  # Up to this many Clusters, each has dry runs of its own.
# Each may have a dry run in flight, and takes a turn of the event loop for a few milliseconds.
_WORKERS = 4
# What an edit may do to a Cluster, the most severe first: the verb, and what follows the count.
_BREAKS, _ROLLS = ("would break", ""), ("would roll", ", replacing {replaced} machine(s)")
_MAY_ROLL = "may roll", ", as their providers or Machines decide"
_ROLLS_LATER = "would roll", " later, under OnDelete, a pause or a date"
_HELD = "would be held in", ", until a pause, a brake or a deferral is lifted"
_FAILS_ALREADY = "was not simulated for", ", which fail with or without it"
log = structlog.get_logger()


class _Tally:
    """Counts Clusters by what the edit does to them."""

    def __init__(self, total: int, shared: DryRuns | None) -> None:
        self.total, self.shared, self.checked, self.incomplete_because = total, shared, 0, ""
        self._clusters: dict[tuple[str, str], list[Object]] = defaultdict(list)
        self._machines, self._first_fault = Machines(), ""
        self._gates_changed = 0

    def add(self, result: Simulation) -> None:
        if result.is_unknown:
            self.incomplete_because = self.incomplete_because or str(result.error)
            return
        self.checked += 1
        self._machines += result.machines
        self._gates_changed += any(each.cause == LIVE_CLASS for each in result.caused)
        if result.error:
            fate = _FAILS_ALREADY if result.fails_already else _BREAKS
            self._first_fault = self._first_fault or ("" if result.fails_already else str(result.error))
        elif result.impact:
            fate = {Impact.REPLACES: _ROLLS, Impact.MAY_REPLACE: _MAY_ROLL}.get(result.impact, _ROLLS_LATER)
        elif any(each.held for each in result.caused):
            fate = _HELD
        else:
            return
        self._clusters[fate].append(result.subject.cluster)

    def warnings(self) -> Iterator[str]:
        for verb, detail in _BREAKS, _ROLLS, _MAY_ROLL, _ROLLS_LATER, _HELD, _FAILS_ALREADY:
            if clusters := self._clusters[verb, detail]:
                count = f"at least {len(clusters)}" if self.checked < self.total else len(clusters)
                detail = detail.format(replaced=self._machines.replaced)
                yield f"this edit {verb} {count} of {self.total} Clusters{detail}: {clusters_named(clusters)}"
        if self._gates_changed:
            yield f"spec.availabilityGates changes for {self._gates_changed} Cluster(s): {LIVE_CLASS}"
        if self._first_fault:
            yield f"the first fault: {self._first_fault}"
        if pinned := sum(bool(pin_of(each)) for fate in (_BREAKS, _ROLLS, _MAY_ROLL) for each in self._clusters[fate]):
            yield f"{pinned} of these are pinned to a revision, and take the edit only as their rollout allows"
        if self.shared and (unconfirmed := self.shared.unconfirmed()):
            yield f"not confirmed by the API server: {unconfirmed[0]}"
        if self.checked < self.total:
            yield (
                f"only {self.checked} of {self.total} Clusters were checked for what this edit breaks or rolls: "
                f"{self.incomplete_because}; `topologist plan` checks them all"
            )


class ClassEdit:
    """One edit to a class, between two versions that both parse."""

    def __init__(self, lookups: Lookups, old: Object, new: Object) -> None:
        self._lookups, self._old, self._new = lookups, old, new
        self._namespace = Ref.of(new).namespace
        self._old_blueprint: Blueprint | UserError | None = None
        self._readers: dict[str, Reader] = {}
        self._loading = asyncio.Lock()

    async def warnings(self, users: Sequence[Object]) -> list[str]:
        tally = _Tally(len(users), DryRuns(self._lookups.servers) if len(users) > SHARE_DRY_RUNS_ABOVE else None)
        try:
            async with asyncio.timeout(BUDGET_SECONDS):
                await self._fill(tally, users)
        except* TimeoutError:
            tally.incomplete_because = f"the budget of {BUDGET_SECONDS} seconds ran out"
        except* UserError as errors:
            tally.incomplete_because = str(errors.exceptions[0])
        except* Exception as errors:  # One malformed Cluster must not block an edit to its class.
            log.error("Unexpected failure in a simulation", **redacted(errors.exceptions[0]))
            tally.incomplete_because = "an object may be malformed, and the controller's log says where"
        return list(tally.warnings())

    async def _fill(self, tally: _Tally, users: Sequence[Object]) -> None:
        edited, index = await self._compile(self._new), await self._lookups.revisions(self._namespace)
        waiting, servers = iter(users), self._lookups.servers

        async def work() -> None:
            for cluster in waiting:
                before, reader = await self._current(cluster, index), await self._reader(cluster, edited)
                answerer = LiveAnswerer(servers, cluster, shared=tally.shared)
                gates = index.handover.gates_for(cluster, self._lookups.gates)
                after = index.after_edit(cluster, edited)
                tally.add(await answerer.simulate(after, reader, gates, before, attribute_in_place=False))
                await asyncio.sleep(0)

        async with asyncio.TaskGroup() as workers:
            for _ in range(_WORKERS):
                workers.create_task(work())

    async def _compile(self, obj: Object) -> Blueprint | UserError:
        """Compiles with templates from the server, since the same sync has often written them a moment ago."""
        caches, refs = self._lookups.servers.caches, {ref for _, _, ref in template_refs(parse(ClusterClass, obj))}
        found = [await caches.read(ref.api_version, ref.kind, self._namespace, ref.name) for ref in refs]
        compiling = compile_class(obj, ObjectSet(filter(None, found), caches.crd_index), self._lookups.gates)
        return (await drive(compiling, LiveAnswerer(self._lookups.servers))).result

    async def _current(self, cluster: Object, index: RevisionIndex) -> Subject:
        """Prefers the controller's own blueprint, so that a template edited in the same sync counts as this edit."""
        with suppress(UserError):
            if blueprint := await self._lookups.blueprint(cluster, self._namespace):
                has_policy = bool(index.policies_for(Ref.of(self._old)))
                return Subject(cluster, blueprint, live_class=self._old, has_policy=has_policy)
        if pinned := index.current(cluster, self._old):
            return pinned
        async with self._loading:
            self._old_blueprint = self._old_blueprint or await self._compile(self._old)
        return Subject(cluster, self._old_blueprint)

    async def _reader(self, cluster: Object, edited: Blueprint | UserError) -> Reader:
        namespace = cluster["metadata"]["namespace"]
        async with self._loading:
            if namespace not in self._readers:
                kinds = {made_from(role, ref.wire()) for role, _, ref in template_refs(parse(ClusterClass, self._old))}
                kinds |= edited.kinds if isinstance(edited, Blueprint) else set()
                self._readers[namespace] = await self._lookups.reader(namespace, kinds)
        return self._readers[namespace]
