"""Asks the planner what a revision would do to a Cluster, and remembers the answer until an input changes."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import structlog

from api.errors import UserError
from api.objects import Object, name_of
from reconciler.compat.jsonpatch import merge_patch
from reconciler.controllers.manager import Manager
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.identity import cluster_of
from reconciler.core.plan.compare import Confirm
from reconciler.core.plan.steps import Create
from reconciler.core.reader import Missing, Unreadable
from reconciler.core.roles import Role
from reconciler.core.rollout.decision import Effect
from reconciler.core.rollout.pins import key_of
from reconciler.core.simulate.forecast import Forecast, forecast
from reconciler.core.simulate.machines import has_machines, impact_of
from reconciler.kube.errors import ApiError, redacted
from reconciler.sources import refusals, trim
from reconciler.sources.answers import ReleaseSlot
from reconciler.sources.caches import CHILD_KINDS, CLUSTER
from reconciler.sources.extensions.strictness import insisting

RETRY_SECONDS = 15  # For a verdict that is an error: its cause may be outside what we watch.
log = structlog.get_logger()


@dataclass(frozen=True)
class Verdict:
    effect: Effect
    obstacle: str = ""
    # The apiVersion, kind and name of the control plane and of each worker.
    parents: Mapping[Role, tuple[str, str, str]] = field(default_factory=dict)

    @property
    def is_error(self) -> bool:
        return self.effect in (Effect.UNKNOWN, Effect.REFUSED)


def verdict_of(result: Forecast) -> Verdict:
    """A change that may replace machines counts as one that does, and so does a first machine made from it."""
    if error := result.error:
        says_nothing = isinstance(error, Unreadable | Missing) or refusals.is_transient(error)
        return Verdict(Effect.UNKNOWN if says_nothing else Effect.REFUSED, str(error))
    held = next((hold.cause for hold in result.holds if impact_of(hold.step)), "")
    creates = any(isinstance(step, Create) and has_machines(step.role) for step in result.steps)
    parents = {
        role: (obj["apiVersion"], obj["kind"], name_of(obj))
        for role, obj in result.existing.items()
        if has_machines(role)
    }
    return Verdict(Effect.REPLACES if result.impact or held or creates else Effect.IN_PLACE, held, parents)


class Verdicts:
    def __init__(self, manager: Manager, release_slot: ReleaseSlot) -> None:
        self._manager, self._release_slot = manager, release_slot
        self._known: dict[str, dict[Blueprint, tuple[Verdict, float]]] = {}
        self._refused: set[str] = set()

    def known(self, cluster: Object, blueprint: Blueprint) -> tuple[Verdict | None, bool]:
        """The last verdict, and whether to ask again."""
        verdict, since = self._known.get(key_of(cluster), {}).get(blueprint, (None, 0))
        return verdict, not verdict or (verdict.is_error and time.monotonic() - since >= RETRY_SECONDS)

    async def ask(self, cluster: Object, moved: Object, blueprint: Blueprint) -> Verdict:
        """`moved` is the Cluster as it would be with that blueprint's pin."""
        meta, caches = cluster["metadata"], self._manager.caches
        # An input that changes from here on takes this table away, and the answer with it.
        known = self._known.setdefault(key_of(cluster), {})
        latest = caches.cluster(meta["namespace"], meta["name"])
        await caches.load([*CHILD_KINDS, *blueprint.kinds], meta["namespace"])
        try:
            asking = forecast(moved, blueprint, caches, self._manager.settings.gates, Confirm.REPLACEMENTS)
            # Without an extension's patches a revision could seem harmless, and replace every machine once it is back.
            with insisting():
                verdict = verdict_of(await self._manager.answers.resolve(asking, moved, self._release_slot))
            if key_of(cluster) in self._refused:
                verdict = await self._refusal(cluster, moved) or verdict
        except Exception as error:  # One malformed Cluster must not stall the policy's others.
            log.error("Unexpected failure", cluster=key_of(cluster), **redacted(error))
            verdict = Verdict(Effect.UNKNOWN, f"unexpected {type(error).__name__}; the controller's log says where")
        if latest and trim.identity_inputs(latest) == trim.identity_inputs(cluster):
            known[blueprint] = verdict, time.monotonic()
        return verdict

    def note_refusal(self, cluster: Object) -> None:
        """The API server would not take its pin. Until it has its target, a verdict asks the server too."""
        self._refused.add(key_of(cluster))
        self._known.pop(key_of(cluster), None)

    def forget(self, cluster: Object) -> None:
        self._refused.discard(key_of(cluster))
        self._known.pop(key_of(cluster), None)

    async def _refusal(self, cluster: Object, moved: Object) -> Verdict | None:
        meta, resource = cluster["metadata"], self._manager.caches.resource(*CLUSTER)
        try:
            patch = merge_patch(cluster, moved)
            await self._manager.client.merge_patch(resource, meta["namespace"], meta["name"], patch, dry_run=True)
        except UserError as error:
            if isinstance(error, ApiError) and refusals.is_final(error):
                return Verdict(Effect.REFUSED, str(refusals.explain(error, cluster, cluster)))
            return Verdict(Effect.UNKNOWN, str(error))
        return None

    def note_change(self, old: Object | None, new: Object | None) -> bool:
        """Hears of a change to a Cluster or to one of its objects, and says whether that ends a verdict."""
        obj = new or old
        assert obj
        is_cluster = (obj["apiVersion"], obj["kind"]) == CLUSTER
        inputs = trim.identity_inputs if is_cluster else trim.child_inputs
        key = key_of(obj) if is_cluster else f"{obj['metadata']['namespace']}/{cluster_of(obj)}"
        if key not in self._known or (old and new and inputs(old) == inputs(new)):
            return False
        del self._known[key]
        return True
