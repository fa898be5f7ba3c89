"""What `topologist rollout` reads and writes. It only records the request: the controller moves the pins."""

from collections.abc import Iterator
from dataclasses import dataclass

from api import keys, rollout
from api.errors import UserError
from api.objects import Object, Ref, name_of, same
from reconciler.core.plan.conditions import find
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.revisions import Compiler, Revision
from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound
from reconciler.kube.resource import Resource
from reconciler.sources.rollouts import POLICIES, REVISIONS

_CLASSES = Resource(keys.API_VERSION, "ClusterClass", "clusterclasses")


@dataclass(frozen=True)
class Rollout:
    """One class under its policy, at one moment."""

    cls: Ref
    generation: int
    policy: Policy
    index: RevisionIndex

    @property
    def is_current(self) -> bool:
        """Returns whether the policy's status speaks of the policy, the class and any undo as they are now."""
        if self.policy.status.observed_generation != self.policy.object["metadata"]["generation"]:
            return False
        status = self.policy.class_status(self.cls)
        if not status or self.state[0] == "Held":
            return self.state[0] == "Held"
        target = self.index.target(status.latest)
        return status.generation == self.generation and status.target == (target.name if target else None)

    @property
    def state(self) -> tuple[str, str]:
        """Returns the reason and the message of the Progressing condition."""
        condition = find(self.policy.object, "Progressing") or {}
        return condition.get("reason", ""), condition.get("message", "")

    def revision(self, wanted: str) -> Revision:
        """Finds a revision by its number in this class, or by name in any class of the policy."""
        for cls in self.policy.classes:
            for each in self.index.history(cls):
                if wanted == each.name or (cls == self.cls and wanted == str(each.number)):
                    return each
        known = ", ".join(str(each.number) for each in self.index.history(self.cls)) or "none"
        raise UserError(f"--to-revision: {self.cls} has no revision {wanted}; it has {known}")


async def read(client: Client, namespace: str, name: str) -> Rollout:
    cls = Ref(keys.GROUP, _CLASSES.kind, namespace, name)
    try:
        generation = (await client.get(_CLASSES, namespace, name))["metadata"]["generation"]
    except NotFound:
        raise UserError(f"{cls} not found") from None
    try:
        policies, revisions = await client.list(POLICIES, namespace), await client.list(REVISIONS, namespace)
    except NotFound:
        raise UserError(f"the CRDs {POLICIES} and {REVISIONS} are not installed") from None
    index = RevisionIndex(policies, revisions, Compiler())
    if not (named_by := index.policies_for(cls)):
        raise UserError(f"no RolloutPolicy names {cls}")
    return Rollout(cls, generation, named_by[0], index)


async def set_paused(client: Client, current: Rollout, *, paused: bool) -> list[tuple[Ref, bool]]:
    """Pauses or resumes each policy that names the class, and gives each with whether it changed."""
    done = []
    for policy in current.index.policies_for(current.cls):
        changes = bool(policy.object["spec"].get("paused")) != paused
        if changes:
            await client.merge_patch(POLICIES, *policy.ref[2:], {"spec": {"paused": paused or None}})
        done.append((policy.ref, changes))
    return done


async def undo(client: Client, current: Rollout, to_revision: str | None) -> tuple[Revision, Revision]:
    """Records an undo. Returns the class's latest revision, and the one that now runs in its place.

    The record is on the revision, so it holds whatever a sync does to the class or the policy, until the class changes.
    """
    current.index.check(current.policy)
    status = current.policy.class_status(current.cls)
    latest = current.index.revisions.get(status.latest or "") if status else None
    if not status or not latest or status.settling or status.generation != current.generation:
        raise UserError(
            f"the last edit to {current.cls} has no revision yet; try again once the controller has made it"
        )
    wanted = current.revision(to_revision) if to_revision else _previous(current, latest)
    annotations = {rollout.UNDONE_TO: None if wanted is latest else wanted.name}
    await client.merge_patch(REVISIONS, current.cls.namespace, latest.name, {"metadata": {"annotations": annotations}})
    return latest, wanted


def _previous(current: Rollout, latest: Revision) -> Revision:
    """Returns the revision that an undo goes back to. A repeated undo, such as a retry, goes no further back."""
    previous = current.index.revisions.get(latest.undone_to) or current.index.last_completed(
        current.cls, other_than=latest.name
    )
    if not previous:
        raise UserError(
            f"{current.cls} has no other revision that completed; name one with --to-revision, "
            "which may be of another class of the policy"
        )
    return previous


def changes(before: Revision, after: Revision) -> Iterator[str]:
    """Returns which parts differ. No values, since a template may hold credentials."""
    old, new = before.object["spec"], after.object["spec"]
    for field in sorted(old["classSpec"].keys() | new["classSpec"].keys()):
        if not same(old["classSpec"].get(field), new["classSpec"].get(field)):
            yield f"spec.{field}"
    templates: dict[tuple[str, str], Object] = {(each["kind"], name_of(each)): each for each in old["templates"]}
    for each in new["templates"]:
        if not same(templates.get((each["kind"], name_of(each))), each):
            yield f"{each['kind']}/{name_of(each)}"
