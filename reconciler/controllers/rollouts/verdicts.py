"""Simulates each Cluster's pending change, and remembers the answer until an input changes."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import structlog

from api.errors import UserError
from api.objects import Object, name_of
from reconciler.compat.jsonpatch import merge_patch
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.gates import Gates
from reconciler.core.identity import cluster_of
from reconciler.core.questions import ExtensionFailed
from reconciler.core.roles import Role
from reconciler.core.rollout.member import Effect
from reconciler.core.rollout.pins import key_of
from reconciler.core.simulate.inventory import has_machines
from reconciler.core.simulate.operations import Operation
from reconciler.core.simulate.simulation import Simulation, Subject
from reconciler.kube.errors import ApiError, is_final, redacted
from reconciler.sources import refusals, trim
from reconciler.sources.answers import LiveAnswerer, ReleaseSlot, Servers
from reconciler.sources.caches import CHILD_KINDS, CLUSTER

RETRY_SECONDS = 15  # For a verdict that is an error: its cause may be outside what we watch.
_MOST_KNOWN = 4  # For one Cluster. One that waits would otherwise keep every revision that it was offered.
log = structlog.get_logger()


@dataclass(frozen=True)
class Verdict:
    effect: Effect
    obstacle: str = ""
    # The apiVersion, kind and name of the control plane and of each worker.
    parents: Mapping[Role, tuple[str, str, str]] = field(default_factory=dict)
    without_deferred: "Verdict | None" = None  # Set if an annotation defers the upgrade of a worker.

    @property
    def is_error(self) -> bool:
        return self.effect in (Effect.UNKNOWN, Effect.REFUSED)


def verdict_of(result: Simulation) -> Verdict:
    if result.error:
        # An extension that gives no answer halts the rollout too, so that someone hears of it.
        waits = result.is_unknown and not isinstance(result.error, ExtensionFailed)
        return Verdict(Effect.UNKNOWN if waits else Effect.REFUSED, str(result.error))
    existing = result.replay.existing.items()
    parents = {role: (obj["apiVersion"], obj["kind"], name_of(obj)) for role, obj in existing if has_machines(role)}

    def of(disruptions: Sequence[Operation]) -> Verdict:
        held = next((f"{each.step.role.parent} is held: {each.held}" for each in disruptions if each.held), "")
        return Verdict(Effect.REPLACES if disruptions else Effect.IN_PLACE, held, parents)

    deferred = result.replay.plans[-1].deferred if result.replay.plans else frozenset()
    others = [each for each in result.disruptions if each.step.role.parent not in deferred]
    return replace(of(result.disruptions), without_deferred=of(others) if deferred else None)


class Verdicts:
    def __init__(self, servers: Servers, gates: Gates, release_slot: ReleaseSlot) -> None:
        self._servers, self._caches, self._gates, self._release_slot = servers, servers.caches, gates, release_slot
        self._known: dict[str, dict[Blueprint, tuple[Verdict, float]]] = {}
        self._refused: set[str] = set()
        self._caches.on_crd_change(self._known.clear)  # A ReplacementRule may have changed.

    def known(self, cluster: Object, blueprint: Blueprint) -> tuple[Verdict | None, bool]:
        """Returns the last verdict, and whether to ask again."""
        verdict, since = self._known.get(key_of(cluster), {}).get(blueprint, (None, 0))
        return verdict, not verdict or (verdict.is_error and time.monotonic() - since >= RETRY_SECONDS)

    async def ask(self, cluster: Object, moved: Object, blueprint: Blueprint) -> Verdict:
        """Simulates the move. `moved` is the Cluster as it would be with that blueprint's pin."""
        meta, caches = cluster["metadata"], self._caches
        # An input that changes from here on discards this table, and the answer with it.
        known = self._known.setdefault(key_of(cluster), {})
        latest = caches.cluster(meta["namespace"], meta["name"])
        await caches.load([*CHILD_KINDS, *blueprint.kinds], meta["namespace"])
        try:
            answerer = LiveAnswerer(self._servers, moved, self._release_slot)
            verdict = verdict_of(await answerer.simulate(Subject(moved, blueprint), caches, self._gates))
            if key_of(cluster) in self._refused:
                verdict = await self._refusal(cluster, moved) or verdict
        except Exception as error:  # One malformed Cluster must not stall the policy's others.
            log.error("Unexpected failure", cluster=key_of(cluster), **redacted(error))
            verdict = Verdict(Effect.UNKNOWN, f"unexpected {type(error).__name__}; the controller's log says where")
        if latest and trim.identity_inputs(latest) == trim.identity_inputs(cluster):
            known[blueprint] = verdict, time.monotonic()
            if len(known) > _MOST_KNOWN:
                del known[next(iter(known))]
        return verdict

    def note_refusal(self, cluster: Object) -> None:
        """Records that the API server refused the pin. Until the Cluster has its target, simulations ask it too."""
        self._refused.add(key_of(cluster))
        self._known.pop(key_of(cluster), None)

    def forget(self, cluster: Object) -> None:
        self._refused.discard(key_of(cluster))
        self._known.pop(key_of(cluster), None)

    async def _refusal(self, cluster: Object, moved: Object) -> Verdict | None:
        meta, resource = cluster["metadata"], self._caches.resource(*CLUSTER)
        try:
            patch = merge_patch(cluster, moved)
            await self._servers.client.merge_patch(resource, meta["namespace"], meta["name"], patch, dry_run=True)
        except UserError as error:
            if isinstance(error, ApiError) and is_final(error):
                return Verdict(Effect.REFUSED, str(refusals.explain(error, cluster, cluster)))
            return Verdict(Effect.UNKNOWN, str(error))
        return None

    def note_change(self, old: Object | None, new: Object | None) -> bool:
        """Records a change to a Cluster or one of its objects, and returns whether that invalidates a verdict."""
        obj = new or old
        assert obj
        is_cluster = (obj["apiVersion"], obj["kind"]) == CLUSTER
        inputs = trim.identity_inputs if is_cluster else trim.child_inputs
        key = key_of(obj) if is_cluster else f"{obj['metadata']['namespace']}/{cluster_of(obj)}"
        if key not in self._known or (old and new and inputs(old) == inputs(new)):
            return False
        del self._known[key]
        return True
