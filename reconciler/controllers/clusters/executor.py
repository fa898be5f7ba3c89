"""Carries out the steps of one plan, in order, up to the first that fails."""

from contextlib import suppress

import structlog

from api import keys
from api.errors import Transient, UserError
from api.objects import Object, Ref, annotations_of, dig, drop, put, without
from reconciler.compat.jsonpatch import merge_patch
from reconciler.controllers.cleanup import with_finalizer
from reconciler.controllers.clusters.memory import Memory
from reconciler.controllers.writer import Writer
from reconciler.core import references
from reconciler.core.plan.changes import has_moved
from reconciler.core.plan.compare import is_futile, with_learnt
from reconciler.core.plan.describe import describe
from reconciler.core.plan.privacy import masked_refusal
from reconciler.core.plan.refused import Refused, with_fields
from reconciler.core.plan.scaling import is_scaling, scaling_steps
from reconciler.core.plan.steps import Create, Delete, PatchCluster, Plan, Repair, Step, Update
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, HEALTH_CHECK, INFRASTRUCTURE_CLUSTER, Role
from reconciler.kube.errors import ApiError, is_final
from reconciler.sources import refusals

log = structlog.get_logger()


def _overtaken(cluster: Object) -> Transient:
    return Transient(f"{Ref.of(cluster)} changed while it was being reconciled")


class Executor:
    def __init__(self, writer: Writer, memory: Memory, cluster: Object, plan: Plan, written: set[str]) -> None:
        """Sets up an executor that adds the resourceVersion of each write to `written`."""
        self.cluster = cluster  # The latest version that the plan holds for.
        self.done: list[Step] = []
        self.withdrawn: Role | None = None  # A rotation that changed nothing. The steps after it were not taken.
        self._writer, self._memory, self.plan = writer, memory, plan
        self._stored: dict[Ref, Object] = {}
        self._began_at, self._written = cluster["metadata"]["resourceVersion"], written

    def in_effect(self) -> list[Step]:
        """Returns the steps taken, less the templates whose referrer did not come to use them."""
        pending = {step.role for step in self.plan.steps[len(self.done) :]}
        return [step for step in self.done if not (isinstance(step, Create) and step.role.parent in pending)]

    def calls_for_another(self) -> bool:
        # A webhook may take out of the Cluster all that we patch in. Another reconcile would only patch it again.
        in_vain = self.cluster["metadata"]["resourceVersion"] == self._began_at
        wrote = any(not (in_vain and isinstance(step, PatchCluster)) for step in self.done)
        return wrote and not self.plan.is_final

    async def run(self) -> None:
        for role, path in references.CLUSTER_PATHS.items():
            leftover = None if dig(self.cluster, *path) else self.plan.observed.get(role)
            if leftover and not leftover["metadata"].get("ownerReferences"):  # Of a process that was killed.
                self._memory.ownerless[Ref.of(leftover)] = leftover
        for step in self.plan.steps:
            try:
                await self._take(step)
            except UserError as error:
                self._memory.needs_refresh[Ref.of(step.object)] = step.object
                if is_final(error):
                    with suppress(UserError):
                        await self._clean_up_after(step)
                raise self._described(step, error) from None
            if self.withdrawn:
                return
            self.done.append(step)
            log.info(describe(step))

    async def _take(self, step: Step) -> None:
        match step:
            case Create():
                if step.role in references.CLUSTER_PATHS:
                    self._memory.ownerless[Ref.of(step.object)] = step.object
                stored = await self._writer.create(step.object)
                self._learn(step, stored)
                # The planner's dry run is an update, so it cannot show what a webhook does on creation alone.
                if is_futile(stored, self.plan.observed.get(step.role)):
                    await self._writer.delete(stored)
                    self.withdrawn = step.role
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

    def _learn(self, step: Create | Update, stored: Object) -> None:
        self._stored[Ref.of(stored)] = stored
        self._written.add(stored["metadata"]["resourceVersion"])
        if isinstance(step, Create) or not has_moved(step.current, stored):
            self._memory.known_no_ops = with_learnt(self._memory.known_no_ops, step.role, step.object, stored)

    async def _patch_cluster(self, planned_on: Object, desired: Object) -> None:
        """Patches the Cluster, retrying conflicts at once: Cluster API's controllers write to a new Cluster too."""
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
                raise _overtaken(latest)
            # Defaults replace whole lists, which would undo the edit. The references must be saved all the same.
            return drop(whole, ("spec", "topology")) if edited else whole

        patched = await self._writer.edit(planned_on, patch_for)
        if patched is None:
            raise _overtaken(planned_on)
        self._written.add(patched["metadata"]["resourceVersion"])
        if not edited:
            self.cluster = patched

    async def _clean_up_after(self, refused: Step) -> None:
        """Deletes the templates created for a referrer that the server refused, except those that can still be used."""
        parent = refused.role.parent
        if refused.role.part != HEALTH_CHECK and not isinstance(refused, Delete):
            for step in self.done:
                if isinstance(step, Create) and step.role.parent == parent and step.role.part not in ("", HEALTH_CHECK):
                    await self._writer.delete(self._stored[Ref.of(step.object)], if_unchanged=True)
        link = next((step for step in self.plan.steps if isinstance(step, PatchCluster)), None)
        if link and link not in self.done and parent == CONTROL_PLANE:
            plane_exists = CONTROL_PLANE in self.plan.observed or any(step.role == CONTROL_PLANE for step in self.done)
            path = references.CLUSTER_PATHS[CONTROL_PLANE]
            desired = (
                link.object if plane_exists else put(link.object, path[:1], without(link.object["spec"], path[1:]))
            )
            await self._patch_cluster(link.current, desired)
        elif isinstance(refused, Create) and refused.role in (INFRASTRUCTURE_CLUSTER, CONTROL_PLANE):
            self._memory.ownerless.pop(Ref.of(refused.object), None)

    def _described(self, step: Step, error: UserError) -> UserError:
        if not isinstance(error, ApiError) or isinstance(error, Transient):
            return error
        parent, cause = step.role.parent, str(refusals.explain(error, step.object, self.cluster))
        if (draft := self.plan.desired.get(step.role)) and self.plan.blueprint:
            cause = masked_refusal(cause, draft, self.plan.observed.get(step.role), self.plan.blueprint, self.cluster)
        is_new_worker = parent.is_worker and parent not in self.plan.observed
        message = f"failed to {f'create worker {parent}' if is_new_worker else f'write {step.role}'}: {cause}"
        changes = step.changes if isinstance(step, Create | Update) else ()
        return Refused(with_fields(message, draft, changes), self._scaling_after(step))

    def _scaling_after(self, refused: Step) -> list[Update]:
        """Returns the scaling that is still to do, unless it is the very thing that was refused."""
        settled = {step.role for step in self.done}
        if isinstance(refused, Update) and all(map(is_scaling, refused.changes)):
            settled.add(refused.role)
        roles = (role for role in self.plan.scalable if role not in settled)
        return scaling_steps(roles, self.plan.desired, self.plan.observed)
