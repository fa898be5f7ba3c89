"""Carries out the steps of one plan, in order, up to the first that fails."""

from contextlib import suppress

import structlog

from api import keys
from api.errors import UserError
from api.objects import Object, Ref, annotations_of, dig, drop, put, same, without
from reconciler.compat.jsonpatch import merge_patch
from reconciler.controllers.cleanup import with_finalizer
from reconciler.controllers.clusters.memory import Memory
from reconciler.controllers.writer import Writer
from reconciler.core import references
from reconciler.core.plan.compare import lasting_differences, memory_key
from reconciler.core.plan.describe import describe
from reconciler.core.plan.outcomes import WORKER_REFUSED
from reconciler.core.plan.steps import Create, Delete, PatchCluster, Plan, Repair, Step, Update
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, HEALTH_CHECK, INFRASTRUCTURE_CLUSTER
from reconciler.kube.errors import ApiError, Conflict
from reconciler.sources import refusals

log = structlog.get_logger()


def overtaken(cluster: Object) -> Conflict:
    return Conflict(f"reconcile {Ref.of(cluster)}", 409, "Conflict", detail="it changed meanwhile")


class Executor:
    def __init__(self, writer: Writer, memory: Memory, cluster: Object, plan: Plan, written: set[str]) -> None:
        """It adds the resourceVersion of each write to `written`."""
        self.cluster = cluster  # The latest version that the plan holds for.
        self.done: list[Step] = []
        self._writer, self._memory, self._plan = writer, memory, plan
        self._stored: dict[Ref, Object] = {}
        self._began_at, self._written = cluster["metadata"]["resourceVersion"], written

    def in_effect(self) -> list[Step]:
        """The steps taken, less the templates whose holder did not come to use them."""
        pending = {step.role for step in self._plan.steps[len(self.done) :]}
        return [step for step in self.done if not (isinstance(step, Create) and step.role.parent in pending)]

    def calls_for_another(self) -> bool:
        # A webhook may take out of the Cluster all that we patch in. Another pass would only patch it again.
        in_vain = self.cluster["metadata"]["resourceVersion"] == self._began_at
        wrote = any(not (in_vain and isinstance(step, PatchCluster)) for step in self.done)
        return wrote and not self._plan.is_final

    async def run(self) -> None:
        for role, path in references.CLUSTER_PATHS.items():
            leftover = None if dig(self.cluster, *path) else self._plan.observed.get(role)
            if leftover and not leftover["metadata"].get("ownerReferences"):  # Of a process that was killed.
                self._memory.ownerless[Ref.of(leftover)] = leftover
        for step in self._plan.steps:
            try:
                await self._take(step)
            except UserError as error:
                self._memory.needs_refresh[Ref.of(step.object)] = step.object
                if refusals.is_final(error):
                    with suppress(UserError):
                        await self._clean_up_after(step)
                raise self._described(step, error) from None
            self.done.append(step)
            log.info(describe(step))

    async def _take(self, step: Step) -> None:
        match step:
            case Create():
                if step.role in references.CLUSTER_PATHS:
                    self._memory.ownerless[Ref.of(step.object)] = step.object
                stored = await self._writer.create(step.object)
                self._learn(step, stored)
                await self._withdraw_if_no_change(step, stored)
            case Update():
                self._learn(step, await self._writer.update(step.object, step.current))
            case Delete():
                if step.role.is_worker and step.role.kind == DEPLOYMENT:
                    await self._writer.edit(step.object, with_finalizer)  # Or its templates would stay behind.
                await self._writer.delete(step.object)
            case Repair():
                await self._writer.repair(step.object)
            case PatchCluster():
                await self._patch_cluster(step.current, step.object)

    async def _withdraw_if_no_change(self, step: Create, stored: Object) -> None:
        """A dry run is an update, so it cannot show what a webhook does on creation alone."""
        predecessor = self._plan.observed.get(step.role)
        if predecessor and same(stored.get("spec"), predecessor.get("spec")):
            await self._writer.delete(stored)
            self._memory.failures = 0  # Each of these settles one template, so many in a row are no failure.
            raise Conflict(f"rotate {Ref.of(predecessor)}", 409, "Conflict", detail="its successor came out the same")

    def _learn(self, step: Create | Update, stored: Object) -> None:
        self._stored[Ref.of(stored)] = stored
        self._written.add(stored["metadata"]["resourceVersion"])
        if lasting := lasting_differences(step.object, stored):
            key, known = memory_key(step.role, step.object, stored), self._memory.known_no_ops
            known[key] = lasting | known.get(key, frozenset()) if step.role.is_copy else lasting

    async def _patch_cluster(self, planned_on: Object, desired: Object) -> None:
        """Cluster API's own controllers write to a new Cluster too, so a conflict is retried within the pass."""
        whole = merge_patch(planned_on, desired)
        links = any(dig(whole, *path) for path in references.CLUSTER_PATHS.values())
        edited = False

        def patch_for(latest: Object) -> Object:
            nonlocal edited
            edited = latest["metadata"]["generation"] != planned_on["metadata"]["generation"]
            pending = (annotations_of(each).get(keys.PENDING_HOOKS) for each in (latest, planned_on))
            relinked = any(
                dig(latest, *path) not in (dig(planned_on, *path), dig(desired, *path))
                for path in references.CLUSTER_PATHS.values()
            )
            if len(set(pending)) > 1 or relinked or (edited and not links):
                raise overtaken(latest)
            # Defaults replace whole lists, which would undo the edit. The references must be saved all the same.
            return drop(whole, ("spec", "topology")) if edited else whole

        patched = await self._writer.edit(planned_on, patch_for)
        if patched is None:
            raise overtaken(planned_on)
        self._written.add(patched["metadata"]["resourceVersion"])
        if not edited:
            self.cluster = patched

    async def _clean_up_after(self, refused: Step) -> None:
        """Takes back the templates made for a holder that the server has refused, and keeps what has a future."""
        parent = refused.role.parent
        if refused.role.part != HEALTH_CHECK and not isinstance(refused, Delete):
            for step in self.done:
                if isinstance(step, Create) and step.role.parent == parent and step.role.part not in ("", HEALTH_CHECK):
                    await self._writer.delete(self._stored[Ref.of(step.object)], if_unchanged=True)
        link = next((step for step in self._plan.steps if isinstance(step, PatchCluster)), None)
        if link and link not in self.done and parent == CONTROL_PLANE:
            plane_exists = CONTROL_PLANE in self._plan.observed or any(step.role == CONTROL_PLANE for step in self.done)
            path = references.CLUSTER_PATHS[CONTROL_PLANE]
            desired = (
                link.object if plane_exists else put(link.object, path[:1], without(link.object["spec"], path[1:]))
            )
            await self._patch_cluster(link.current, desired)
        elif isinstance(refused, Create) and refused.role in (INFRASTRUCTURE_CLUSTER, CONTROL_PLANE):
            self._memory.ownerless.pop(Ref.of(refused.object), None)

    def _described(self, step: Step, error: UserError) -> UserError:
        if not isinstance(error, ApiError) or refusals.is_transient(error):
            return error
        parent, cause = step.role.parent, refusals.explain(error, step.object, self.cluster)
        is_new_worker = parent.is_worker and parent not in self._plan.observed
        return UserError(
            f"{WORKER_REFUSED} {parent}: {cause}" if is_new_worker else f"failed to write {step.role}: {cause}"
        )
