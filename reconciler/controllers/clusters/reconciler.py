"""The Cluster reconciler: plans each Cluster, performs the plan, and reports the outcome."""

import time
from collections import ChainMap
from contextlib import suppress

import structlog

from api import keys
from api.errors import Transient, UserError
from api.objects import Object, Ref, annotations_of, dig, labels_of
from reconciler.compat.jsonpatch import merge_patch
from reconciler.controllers.blueprints import Blueprints
from reconciler.controllers.clusters.executor import Executor
from reconciler.controllers.clusters.hand_edits import HAND_EDIT, HandEdits
from reconciler.controllers.clusters.memory import Memory
from reconciler.controllers.clusters.triggers import Key, Triggers
from reconciler.controllers.component import Reconciler
from reconciler.controllers.history.recorder import Recorder
from reconciler.controllers.writer import Writer
from reconciler.core.desired.blueprint import class_of
from reconciler.core.desired.upgrade_plans import UpgradePlans
from reconciler.core.handover import InCharge, label_of
from reconciler.core.identity import cluster_of
from reconciler.core.plan import outcomes
from reconciler.core.plan.compare import Confirm
from reconciler.core.plan.conditions import Outcome
from reconciler.core.plan.describe import event_for
from reconciler.core.plan.planner import Options, plan_cluster, plan_without_class
from reconciler.core.plan.refused import Refused
from reconciler.core.plan.steps import Create, Plan, Repair
from reconciler.core.questions import drive
from reconciler.core.reader import Missing, Unreadable
from reconciler.core.roles import Role
from reconciler.kube.client import IDLE_TIMEOUT
from reconciler.kube.errors import Forbidden, redacted
from reconciler.kube.events import EventRecorder
from reconciler.kube.queue import Priority, WorkQueue
from reconciler.kube.wire import now
from reconciler.sources.answers import LiveAnswerer, Servers
from reconciler.sources.caches import CHILD_KINDS, CLUSTER, Caches
from reconciler.sources.settings import Settings

# A class change takes a sixth of the workers, or this many. More requests at once only wait in the API server, ahead
# of the edit that a person is waiting for.
FAN_OUT_CONCURRENCY = 8
_QUIET_FAILURES = 3
_SCALING_RETRY_SECONDS = 5
_MOST_SHARED_NO_OPS = 4096
_DISTRUST_SECONDS = 2 * IDLE_TIMEOUT  # By then a watch that lagged or was silent has caught up.
log = structlog.get_logger()


class ClusterReconciler(Reconciler[Key]):
    failure = "Cannot reconcile"
    confirm = Confirm.ROTATIONS

    def __init__(
        self,
        caches: Caches,
        writer: Writer,
        servers: Servers,
        events: EventRecorder,
        settings: Settings,
        blueprints: Blueprints,
        history: Recorder,
    ) -> None:
        fan_out = max(1, min(max(FAN_OUT_CONCURRENCY, settings.concurrency // 6), settings.concurrency - 1))
        self.queue = WorkQueue("cluster", settings.concurrency, fan_out)
        self.triggers = Triggers(self.queue, caches, writer)
        self._hand_edits = HandEdits(caches, writer)
        self.memories: dict[Key, Memory] = {}
        self._shared_no_ops: dict[str, frozenset[bytes]] = {}  # Reused for the next Cluster with the same template.
        self._distrust_until = 0.0
        self._caches, self._writer, self._servers = caches, writer, servers
        self._events, self._settings, self._blueprints = events, settings, blueprints
        self._history = history
        caches.subscribe(self._note_owners)
        blueprints.subscribe(self.triggers.add_class)

    async def take_over(self) -> None:
        # For a while, each Cluster's objects are read from the server before the first write to any of them.
        self._distrust_until = time.monotonic() + _DISTRUST_SECONDS

    def resync(self) -> None:
        self.triggers.add_all()

    def is_due(self, key: Key) -> bool:
        return not self._writer.stopped_by

    def log_fields(self, key: Key) -> dict[str, str]:
        return {"cluster": str(key)}

    async def reconcile(self, key: Key) -> None:
        structlog.contextvars.bind_contextvars(**self.log_fields(key))
        memory = self.memories.get(key)
        for ref, obj in list(memory.needs_refresh.items()) if memory else ():
            with suppress(Unreadable, Forbidden):
                await self._writer.refresh(obj)
            assert memory
            del memory.needs_refresh[ref]
        cluster = self._caches.cluster(*key)
        if memory and memory.uid != dig(cluster, "metadata", "uid"):
            await self._delete_orphans(key, memory)
        if cluster and label_of(cluster) == InCharge.CLUSTER_API and self._writer.enabled:
            await self._writer.acknowledge_hand_back(cluster)  # That change queues the Cluster again.
        elif cluster and class_of(cluster) and self._writer.handover.is_ours(cluster):
            self._caches.informer(*CLUSTER, key.namespace)  # Raises if the cached Cluster cannot be trusted.
            memory = self.memories.get(key) or self.memories.setdefault(key, Memory(cluster["metadata"]["uid"]))
            async with memory.lock:
                await self._reconcile_cluster(cluster, memory)

    async def _reconcile_cluster(self, cluster: Object, memory: Memory) -> None:
        executor, withdrawn = None, set[Role]()
        try:
            while not executor or executor.withdrawn:  # A rotation that is withdrawn leaves the rest of its plan wrong.
                cluster = executor.cluster if executor else cluster
                if not (plan := await self._plan(cluster, memory)):
                    return
                with self.triggers.during_reconcile(Key.of(cluster)) as written:
                    executor = Executor(self._writer, memory, cluster, plan, written)
                    await self._execute(executor, memory)
                if executor.withdrawn in withdrawn:
                    raise UserError(f"{executor.withdrawn} seems to change, but each new template is stored the same")
                withdrawn.update(filter(None, [executor.withdrawn]))
        except Exception as error:
            memory.failures += 1
            cause = error if isinstance(error, UserError) else _internal(error)
            also = await self._scale(cluster, memory, cause) if isinstance(cause, Refused) else []
            # A conflict or a lost answer is gone by the next try, and the condition feeds the Cluster's Available.
            if not isinstance(cause, Transient) or memory.failures > _QUIET_FAILURES:
                await self._report(executor.cluster if executor else cluster, outcomes.failed(cause, *also), None)
            raise cause from None
        memory.failures, plan = 0, executor.plan
        if not any(isinstance(step, Repair) for step in plan.steps):
            await self._report(executor.cluster, plan.outcome, plan.upgrade_plans)
        self._schedule(Key.of(cluster), plan, memory, again=executor.calls_for_another())

    async def _scale(self, cluster: Object, memory: Memory, refused: Refused) -> list[str]:
        """Takes each scaling step that a refusal leaves possible, and returns why any of those was refused too."""
        refusals = []
        for step in refused.scaling:
            plan = Plan(outcomes.failed(refused), (step,), observed={step.role: step.current})
            try:
                with self.triggers.during_reconcile(Key.of(cluster)) as written:
                    await self._execute(Executor(self._writer, memory, cluster, plan, written), memory)
            except Refused as error:
                refusals.append(str(error))
            except UserError:  # The refusal's back-off may have grown to minutes.
                self.queue.add(Key.of(cluster), after=_SCALING_RETRY_SECONDS)
        return refusals

    async def _execute(self, executor: Executor, memory: Memory) -> None:
        try:
            async with self._history.recording(executor, memory):
                await executor.run()
        finally:
            if executor.done:
                reason, message = event_for(executor.done)
                if reverted := self._hand_edits.note(executor.plan, executor.in_effect()):
                    self._events.emit(executor.cluster, HAND_EDIT, "; ".join([*reverted, message]), "Warning")
                else:
                    self._events.emit(executor.cluster, reason, message)
                memory.churn.note(executor.in_effect(), time.monotonic())

    async def _plan(self, cluster: Object, memory: Memory) -> Plan | None:
        """Plans from the caches, and again whenever the server shows that they were behind. None means wait."""
        sought, reread = set[Ref](), set[Ref]()
        while True:
            try:
                plan = await self._plan_from_caches(cluster, memory)
                if not plan or not (
                    await self._verifies(plan, memory) or await self._finds_unseen_workers(cluster, plan)
                ):
                    return plan
            except Refused as refused:
                # Scaling applies the rest of an object as it is cached, which must not undo the last leader's write.
                unread = [step.current for step in refused.scaling if Ref.of(step.current) not in reread]
                if not unread or self._is_trusted(memory):
                    raise
                for obj in unread:
                    await self._writer.refresh(obj)
                    reread.add(Ref.of(obj))
            except Missing as missing:
                if not await self._caches.look_for(missing, sought):
                    raise

    async def _verifies(self, plan: Plan, memory: Memory) -> bool:
        """Rereads the objects that the plan depends on if that is needed, and returns whether it was."""
        if not plan.steps or self._is_trusted(memory):
            return False
        for obj in plan.observed.values():
            await self._writer.refresh(obj)
        memory.verified = True
        return bool(plan.observed)

    def _is_trusted(self, memory: Memory) -> bool:
        return memory.verified or time.monotonic() > self._distrust_until

    async def _finds_unseen_workers(self, cluster: Object, plan: Plan) -> bool:
        """Looks for uncached workers. A moved or restored one has a name we cannot derive, so no conflict shows it."""
        if not dig(cluster, "spec", "controlPlaneRef"):
            return False  # A new Cluster has no workers, and a fleet's creation must not pay for a list each.
        key, known = Key.of(cluster), set(map(Ref.of, plan.observed.values()))
        created = (step.role for step in plan.steps if isinstance(step, Create) and step.role.is_worker)
        kinds = {role.kind for role in (*created, *plan.awaited)}
        for kind in kinds:
            await self._writer.refresh_all(keys.API_VERSION, kind, key.namespace, f"{keys.CLUSTER_NAME}={key.name}")
        workers = (each for kind in kinds for each in self._caches.of_cluster(keys.API_VERSION, kind, *key))
        return any(Ref.of(worker) not in known for worker in workers)

    async def _plan_from_caches(self, cluster: Object, memory: Memory) -> Plan | None:
        gates = self._settings.gates
        answerer = LiveAnswerer(self._servers, cluster, self.queue.release_slot, writes=not self._settings.observe)
        if plan := await drive(plan_without_class(cluster, gates), answerer):
            return plan
        if not (blueprint := await self._blueprints.to_reconcile(cluster)):
            return None
        memory.blueprint = blueprint
        await self._caches.load([*CHILD_KINDS, *blueprint.kinds], cluster["metadata"]["namespace"])
        status = cluster.get("status")
        upgrade = [dig(status, part, "upgradePlan") for part in ("controlPlane", "workers")]
        inputs = cluster["metadata"]["generation"], labels_of(cluster), annotations_of(cluster), upgrade, blueprint
        while True:
            known = ChainMap(dict(memory.known_no_ops), self._shared_no_ops)
            stopped, paced = memory.churn.stopped(inputs, time.monotonic()), self._blueprints.paces_edits(cluster)
            options = Options(gates, self.confirm, known, stopped, time.time(), paced)
            try:
                with memory.cooldown.budget_for(inputs) as budget:
                    plan = await drive(plan_cluster(cluster, blueprint, self._caches, options, budget), answerer)
            except Refused as refused:
                if not memory.churn.should_stop(refused.scaling, time.monotonic()):
                    raise
                continue
            memory.known_no_ops = {key: digests for key, digests in plan.known_no_ops.items() if digests}
            if len(self._shared_no_ops) > _MOST_SHARED_NO_OPS:
                self._shared_no_ops.clear()
            self._shared_no_ops |= memory.known_no_ops
            if not memory.churn.should_stop(plan.steps, time.monotonic()):
                return plan

    async def _report(self, cluster: Object, outcome: Outcome, plans: UpgradePlans | None) -> None:
        def patch_for(latest: Object) -> Object | None:
            if latest["metadata"]["generation"] != cluster["metadata"]["generation"]:
                return None  # The outcome is not of this generation, and the edit has queued another reconcile.
            status = outcomes.cluster_status(latest, outcome, plans, now())
            return status and {"status": merge_patch(latest.get("status") or {}, status)}

        latest = self._caches.cluster(*Key.of(cluster))
        if latest and latest["metadata"]["uid"] == cluster["metadata"]["uid"] and self._writer.handover.is_ours(latest):
            await self._writer.edit(latest, patch_for, "status")

    def _schedule(self, key: Key, plan: Plan, memory: Memory, *, again: bool) -> None:
        if again:
            is_repair = any(isinstance(step, Repair) for step in plan.steps)
            self.queue.add(key, Priority.NORMAL if is_repair else Priority.BACKGROUND)
        for wait in filter(None, (plan.recheck_after, memory.churn.resumes_in(time.monotonic()))):
            self.queue.add(key, Priority.NORMAL, after=wait)

    async def _delete_orphans(self, key: Key, memory: Memory) -> None:
        """Deletes what we created for a Cluster that went before it came to own it: no garbage collector would."""
        if memory.ownerless and dig(await self._caches.read(*CLUSTER, *key), "metadata", "uid") != memory.uid:
            for created in list(memory.ownerless.values()):
                obj = await self._writer.refresh(created)
                if obj and not obj["metadata"].get("ownerReferences") and cluster_of(obj) == key.name:
                    await self._writer.delete(obj, if_unchanged=True)
                    log.info(f"Deleted {Ref.of(obj)}, whose Cluster is gone")
        del self.memories[key]

    def _note_owners(self, _: Object | None, new: Object | None) -> None:
        if new and new["metadata"].get("ownerReferences") and (name := cluster_of(new)):
            memory = self.memories.get(Key(new["metadata"]["namespace"], name))
            if memory and memory.ownerless:
                memory.ownerless.pop(Ref.of(new), None)


def _internal(error: Exception) -> UserError:
    log.error("Unexpected failure", **redacted(error))
    return UserError(
        f"unexpected {type(error).__name__}; an object may be malformed, and the controller's log says where"
    )
