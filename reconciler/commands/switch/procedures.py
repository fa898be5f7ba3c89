"""The steps of a switch, for some Clusters or all, in either direction."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from api import keys
from api.objects import Object, Ref, dig, is_deleting, put
from reconciler.commands.doctor.diagnosis import covering
from reconciler.commands.doctor.survey import Survey
from reconciler.commands.plan.report import Report
from reconciler.commands.switch import installation
from reconciler.commands.switch.installation import SKIPS_OURS, TURNED_OFF
from reconciler.commands.switch.proof import Proof, check_still_true, prove
from reconciler.commands.switch.steps import NotYet, Step
from reconciler.compat.jsonpatch import merge_patch
from reconciler.core.gates import Gates
from reconciler.core.handover import InCharge, has_variable, is_marked, label_of, marked
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, find
from reconciler.core.rollout.pins import pin_of, with_pin
from reconciler.core.validation.class_updates import clusters_named
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, Forbidden, NotFound
from reconciler.sources import fence, refusals
from reconciler.sources.caches import CLUSTERS
from reconciler.sources.managers import TOPOLOGY_GATE, gates_beside
from reconciler.sources.snapshot import Snapshot


class Differs(Exception):
    """The other controller would change something, or that cannot be ruled out."""

    def __init__(self, report: Report) -> None:
        self.report = report


class Procedure:
    """A switch of the `chosen` Clusters, or with None of the whole management cluster."""

    def __init__(
        self,
        client: Client,
        new_snapshot: Callable[[], Snapshot],
        to: InCharge,
        chosen: Collection[Ref] | None,
        *,
        allow_changes: bool,
    ) -> None:
        self._client, self._new_snapshot, self._allow_changes = client, new_snapshot, allow_changes
        self.to, self.chosen = to, chosen

    async def proof(self, found: Survey, snapshot: Snapshot | None = None) -> Proof:
        """Simulates the Clusters that have yet to change hands. Raises Differs unless they may."""
        gates = {Ref.of(each): self._gates(found, each) for each in self._moving(found)}
        marks = self.to is InCharge.TOPOLOGIST and self.chosen is not None
        proof = await prove(snapshot or self._new_snapshot(), gates, marks=marks)
        if not proof.holds and not self._allow_changes:
            raise Differs(proof.report)
        return proof

    def steps(self, found: Survey) -> list[Step]:
        if self.to is InCharge.TOPOLOGIST:
            return self._over(found) if self.chosen is not None else self._all_over(found)
        return self._back(found) if self.chosen is not None else self._all_back(found)

    def is_last(self, found: Survey) -> bool:
        """Returns whether every Cluster that has a marker is among those chosen."""
        return self.chosen is None or all(Ref.of(each) in self.chosen for each in filter(is_marked, found.clusters))

    def _over(self, found: Survey) -> list[Step]:
        # The fence is applied every time, so that it follows a new account or a new release of topologist.
        title = "Apply the fence: admission policies that keep each controller to its own Clusters"
        fencing = Step(title, True, partial(installation.apply_fence, self._client), self._is_fenced)
        unmarked = [each for each in self._selected(found) if not _has_label_and_variable(each)]
        return [
            fencing,
            self._register(found, "Register topologist's webhooks for the Clusters that it has", for_all=False),
            self._condition(found, "Have Cluster API's webhooks skip those Clusters", SKIPS_OURS, wanted=True),
            Step(f"Hand over {clusters_named(self._selected(found))}", bool(unmarked), self._mark, self._are_taken),
        ]

    def _back(self, found: Survey) -> list[Step]:
        title, due = f"Hand back {clusters_named(self._selected(found))}", any(map(is_marked, self._selected(found)))
        tidy_up = [self._tidy_up(found)] if self.is_last(found) else []
        return [Step(title, due, self._release, self._are_released), *tidy_up]

    def _all_over(self, found: Survey) -> list[Step]:
        return [
            self._register(found, "Register topologist's webhooks for every Cluster and class", for_all=True),
            self._condition(
                found, "Turn Cluster API's three webhook entries off", TURNED_OFF, wanted=True, strict=True
            ),
            self._gate(found, on=False),
            self._tidy_up(found),
        ]

    def _all_back(self, found: Survey) -> list[Step]:
        async def release(found: Survey) -> None:
            await installation.narrow_webhooks(self._client, found)  # So that the rest works while topologist is down.
            await self._release(found)

        due = any(is_marked(each) or pin_of(each) for each in found.clusters)
        return [
            self._gate(found, on=True),
            self._condition(found, "Turn Cluster API's three webhook entries on", TURNED_OFF, wanted=False),
            Step("Remove every Cluster's hand-over label, variable and pin", due, release, self._are_released),
            self._tidy_up(found),
        ]

    def _selected(self, found: Survey) -> list[Object]:
        return [each for each in found.clusters if self.chosen is None or Ref.of(each) in self.chosen]

    def _moving(self, found: Survey) -> list[Object]:
        return [
            each
            for each in self._selected(found)
            if found.handover.who_has(each) is not self.to and not is_deleting(each)
        ]

    def _gates(self, found: Survey, cluster: Object) -> Gates:
        """Returns the gates of the controller that is to get the Cluster."""
        is_back = self.to is InCharge.CLUSTER_API
        manager = found.core[0] if is_back else covering(found, cluster) or found.controllers[0].manager
        own = Gates.of(manager.has_gate, upstream=is_back)
        return gates_beside([*found.core, *found.providers], own)

    def _register(self, found: Survey, title: str, *, for_all: bool) -> Step:
        async def answer(found: Survey) -> None:
            if any(each.ours and not each.has_ca for each in found.webhooks):
                raise NotYet("cert-manager has not put a caBundle into topologist's webhooks")
            for cluster in found.clusters[:1]:
                await self._dry_run(cluster, {}, lambda error: error.status >= 500)

        due = bool(installation.wanted_webhooks(found, for_all=for_all))
        return Step(title, due, partial(installation.register_webhooks, self._client, for_all=for_all), answer)

    def _condition(self, found: Survey, title: str, condition: Object, *, wanted: bool, strict: bool = False) -> Step:
        change = partial(installation.set_condition, self._client, condition=condition, wanted=wanted)
        return Step(title, bool(installation.lacking(found, condition, wanted=wanted)), change, is_strict=strict)

    def _gate(self, found: Survey, *, on: bool) -> Step:
        async def flip(found: Survey) -> None:
            await self.proof(found)
            await installation.set_gate(self._client, found, on=on)

        async def has_restarted(found: Survey) -> None:
            for manager in found.core:
                if manager.live and manager.has_gate(TOPOLOGY_GATE) != on:
                    raise NotYet(f"{manager.ref} still has {TOPOLOGY_GATE} {'off' if on else 'on'}")
            for deployment in found.core_deployments:
                if not _is_rolled_out(deployment):
                    raise NotYet(f"{Ref.of(deployment)} has no ready Pod of its latest version")

        title = f"Turn the core manager's {TOPOLOGY_GATE} gate {'on' if on else 'off'}, which restarts it"
        return Step(title, bool(installation.to_flip(found, on=on)), flip, has_restarted, is_strict=not on)

    def _tidy_up(self, found: Survey) -> Step:
        """Removes what only a hand-over by Cluster needs. Going back, that includes the webhooks that we registered."""

        def leftovers(found: Survey) -> list[Object]:
            return [*(installation.registered_by_us(found) if self.to is InCharge.CLUSTER_API else ()), *found.fence]

        async def tidy_up(found: Survey) -> None:
            if self.to is InCharge.CLUSTER_API and any(map(is_marked, found.clusters)):
                return  # Another has been handed over meanwhile.
            for cluster in found.clusters:
                await self._write(cluster, marked(cluster, None))
            await installation.set_condition(self._client, found, SKIPS_OURS, wanted=False)
            # While Cluster API's entries are off, as after an unfinished --all, only our webhooks validate Clusters.
            theirs_are_off = installation.lacking(found, TURNED_OFF, wanted=False)
            await installation.remove(self._client, found.fence if theirs_are_off else leftovers(found))

        marks = any(is_marked(each) or label_of(each) for each in found.clusters)
        due = bool(marks or leftovers(found) or installation.lacking(found, SKIPS_OURS, wanted=False))
        what = (
            "the fence, and the webhooks that `switch` registered"
            if self.to is InCharge.CLUSTER_API
            else "the Clusters' hand-over label and variable, and the fence"
        )
        return Step(f"Remove {what}", due, tidy_up)

    async def _is_fenced(self, found: Survey) -> None:
        """Waits until the API server has loaded the policies, which it shows by refusing a label that they forbid."""
        if found.handover.fence_fault:
            raise NotYet(found.handover.fence_fault)
        probe = {"metadata": {"labels": {keys.CONTROLLER: InCharge.NOBODY}}}
        for cluster in self._selected(found)[:1]:
            try:
                await self._client.merge_patch(CLUSTERS, *Ref.of(cluster)[2:], probe, dry_run=True)
            except ApiError as error:
                # A webhook that refuses first, as after `clusterctl upgrade`, is put right by the next steps.
                if fence.CLUSTERS in error.message or (has_variable(cluster) and not isinstance(error, Forbidden)):
                    return
                raise refusals.explain(error, cluster, cluster) from None
            raise NotYet(f"the API server does not enforce {fence.POLICIES.kind} {fence.CLUSTERS}")

    async def _mark(self, found: Survey) -> None:
        snapshot = self._new_snapshot()
        proof = await self.proof(found, snapshot)
        if proof.waits_for:
            raise NotYet(proof.waits_for)
        for proven in proof.clusters.values():
            cluster = await check_still_true(snapshot, proven)
            after = marked(cluster if has_variable(cluster) else with_pin(cluster, proven.pin), InCharge.TOPOLOGIST)
            # The API server may not have loaded the change to Cluster API's webhooks yet.
            await self._dry_run(cluster, merge_patch(cluster, after), lambda error: keys.CONTROLLER in error.message)
            await self._write(cluster, after)

    async def _are_taken(self, found: Survey) -> None:
        for cluster in filter(found.handover.is_ours, self._selected(found)):
            if dig(find(cluster, TOPOLOGY_RECONCILED), "observedGeneration") != cluster["metadata"]["generation"]:
                raise NotYet(f"topologist has not reported on {Ref.of(cluster)}: read its log")

    async def _release(self, found: Survey) -> None:
        snapshot = self._new_snapshot()
        proof = await self.proof(found, snapshot)
        for cluster in self._selected(found):
            if proven := proof.clusters.get(Ref.of(cluster)):
                cluster = await check_still_true(snapshot, proven)
            released = marked(cluster, InCharge.CLUSTER_API) if is_marked(cluster) else cluster
            await self._write(cluster, with_pin(released, None) if pin_of(cluster) else released)

    async def _are_released(self, found: Survey) -> None:
        """Waits until topologist removes the label, to show that it has finished. Skipped if it is down or stopped."""
        for cluster in self._selected(found) if not found.handover.fence_fault else ():
            is_watched = any(each.ready and each.manager == covering(found, cluster) for each in found.controllers)
            if is_watched and label_of(cluster) == InCharge.CLUSTER_API:
                raise NotYet(f"topologist has not let go of {Ref.of(cluster)}: read its log")

    async def _dry_run(self, cluster: Object, patch: Object, is_transient: Callable[[ApiError], bool]) -> None:
        """Raises NotYet if the API server refuses the patch with an error that `is_transient` accepts."""
        try:
            await self._client.merge_patch(CLUSTERS, *Ref.of(cluster)[2:], patch, dry_run=True)
        except ApiError as error:
            if is_transient(error):
                raise NotYet(f"{error}: {refusals.cause(error, cluster, cluster)}") from None

    async def _write(self, cluster: Object, after: Object) -> None:
        """Makes one write, to the version that was read. So the label, the variable and the pin change together."""
        if patch := merge_patch(cluster, after):
            patch = put(patch, ("metadata", "resourceVersion"), cluster["metadata"]["resourceVersion"])
            try:
                with suppress(NotFound):
                    await self._client.merge_patch(CLUSTERS, *Ref.of(cluster)[2:], patch)
            except ApiError as error:
                cause = refusals.explain(error, cluster, cluster)
                # A webhook that was just changed may be called once more.
                raise (NotYet(str(cause)) if error.status >= 500 else cause) from None


def _has_label_and_variable(cluster: Object) -> bool:
    return has_variable(cluster) and label_of(cluster) == InCharge.TOPOLOGIST


def _is_rolled_out(deployment: Object) -> bool:
    status, replicas = deployment.get("status") or {}, deployment["spec"]["replicas"]
    is_current = status.get("observedGeneration", 0) >= deployment["metadata"]["generation"]
    return is_current and all(
        status.get(count, 0) == replicas for count in ("replicas", "updatedReplicas", "readyReplicas")
    )
