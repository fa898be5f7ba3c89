"""Writes down a change before the executor makes it. Whatever goes wrong here, the change goes ahead."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress

import structlog

from api.errors import Transient, UserError
from api.history import ClusterHistorySpec, Entry, Pending
from api.objects import Object, Ref, same
from reconciler.controllers.clusters.executor import Executor
from reconciler.controllers.clusters.memory import Memory
from reconciler.controllers.clusters.triggers import Key
from reconciler.controllers.history.reconciler import Attempt, HistoryReconciler
from reconciler.controllers.history.store import HistoryStore
from reconciler.controllers.rollouts.store import Store
from reconciler.core.history.causes import causes
from reconciler.core.history.disruptions import Disruption, digest, disruptions
from reconciler.core.history.inputs import Input, State, Suspects, suspects
from reconciler.core.plan.steps import PatchCluster, Plan
from reconciler.core.rollout.index import revision_name
from reconciler.kube.errors import redacted
from reconciler.kube.wire import now
from reconciler.sources.caches import Caches

PATIENCE_SECONDS = 5
_BACKOFF_SECONDS = 60  # After a timeout, changes are recorded only after they are written, for this long.
_MOST_CACHED = 256
log = structlog.get_logger()


class Recorder:
    def __init__(self, store: HistoryStore, history: HistoryReconciler, caches: Caches, rollouts: Store) -> None:
        self._store, self._history, self._caches, self._rollouts = store, history, caches, rollouts
        self._cached_inputs: dict[Ref, Object] = {}  # Classes and templates, with their managedFields.
        self._backoff_until = 0.0

    @asynccontextmanager
    async def recording(self, executor: Executor, memory: Memory) -> AsyncIterator[None]:
        """Records what the executor does inside this block. A plan that affects no machine costs no request."""
        if not memory.blueprint or not self._store.is_installed:
            yield
            return
        state, attempt, refused = State(executor.cluster, memory.blueprint), None, False
        found: list[Disruption] = []
        with _logging_errors():
            if found := disruptions(state.cluster, executor.plan, self._caches):
                attempt = self._begin(found, executor.plan, state, memory)
                await self._write_ahead(attempt, found, executor.plan, state, memory)
        try:
            yield
        except UserError as error:
            refused = not isinstance(error, Transient)
            raise
        else:
            if not executor.withdrawn:
                memory.baselines.advance(executor.plan, State(executor.cluster, state.blueprint, time.time()))
        finally:
            if attempt:
                attempt.written = _written(found, executor, is_known=refused or bool(executor.withdrawn))
                self._history.end(Key.of(state.cluster), attempt)

    def _begin(self, found: Sequence[Disruption], plan: Plan, state: State, memory: Memory) -> Attempt:
        meta, revision = state.cluster["metadata"], revision_name(state.blueprint)
        patches = (step for step in plan.steps if isinstance(step, PatchCluster))
        # Storing defaults raises the generation, and a retry must come to the same id.
        generation = meta["generation"] + any(not same(step.object["spec"], step.current["spec"]) for step in patches)
        stored = self._rollouts.index(state.blueprint.cls.ref.namespace).revisions.get(revision)
        baseline = memory.baselines.of(found[0].role)
        previous = revision_name(baseline.blueprint) if baseline else revision
        entry = Entry(
            id=digest([meta["uid"], generation, revision]),
            started_at=now(),
            revision=revision,
            revision_number=stored.number if stored else None,
            previous_revision=previous if previous != revision else None,
            parts=[each.part for each in found],
        )
        attempt = Attempt(meta["uid"], Pending(entry=entry, writes=[each.write for each in found]))
        self._history.begin(Key.of(state.cluster), attempt)
        return attempt

    async def _write_ahead(
        self, attempt: Attempt, found: Sequence[Disruption], plan: Plan, state: State, memory: Memory
    ) -> None:
        fields = [one for each in found for one in suspects(each, plan, state, memory.baselines.of(each.role))]
        live: dict[Ref, Object] = {}

        def explain(earlier: Sequence[Entry]) -> None:
            entry = attempt.pending.entry.model_copy(update={"causes": causes(fields, live, state.cluster, earlier)})
            attempt.pending = attempt.pending.model_copy(update={"entry": entry})

        async def edit(spec: ClusterHistorySpec) -> ClusterHistorySpec:
            spec = await self._history.settled(spec, state.cluster)
            explain(spec.entries)
            return spec.model_copy(update={"pending": attempt.pending})

        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._read_holders(fields, live)
                if time.monotonic() >= self._backoff_until:
                    await self._store.edit(state.cluster, edit)
        except TimeoutError:
            self._backoff_until = time.monotonic() + _BACKOFF_SECONDS
            raise Transient(f"no answer within {PATIENCE_SECONDS} seconds") from None
        finally:
            if not attempt.pending.entry.causes:
                explain(())

    async def _read_holders(self, fields: Sequence[Suspects], live: dict[Ref, Object]) -> None:
        """Reads the objects that have the inputs, since the caches keep nobody else's managedFields."""
        for ref, each in {Ref.of(each.holder): each for field in fields for each in field.inputs}.items():
            with suppress(UserError):  # Its manager is then unknown.
                if holder := await self._read(ref, each):
                    live[ref] = holder

    async def _read(self, ref: Ref, each: Input) -> Object | None:
        address = each.holder["apiVersion"], ref.kind, ref.namespace, ref.name
        if each.type == "Edit" or ref.kind == "Cluster":
            return await self._caches.read(*address)
        await self._caches.load([address[:2]], ref.namespace)
        cached, known = self._caches.get(*address), self._cached_inputs.get(ref)
        if known and cached and known["metadata"]["resourceVersion"] == cached["metadata"]["resourceVersion"]:
            return known
        if holder := await self._caches.read(*address):
            if len(self._cached_inputs) >= _MOST_CACHED:
                self._cached_inputs.clear()
            self._cached_inputs[ref] = holder
        return holder


def _written(found: Sequence[Disruption], executor: Executor, *, is_known: bool) -> dict[str, bool]:
    """Says of each part whether it was written. Unless `is_known`, the step that failed may have been taken."""
    done = set(map(id, executor.done))
    in_doubt = () if is_known else executor.plan.steps[len(done) : len(done) + 1]
    return {
        each.part.role: id(each.steps[0]) in done
        for each in found
        if not any(each.steps[0] is step for step in in_doubt)
    }


@contextmanager
def _logging_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        log.warning("Cannot record history before the change; it goes ahead", error=str(error))
    except Exception as error:
        log.error("Unexpected failure in recording history", **redacted(error))
