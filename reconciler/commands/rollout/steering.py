"""What `topologist rollout` reads and writes. It only records the request: the controller moves the pins."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from api import keys, rollout
from api.errors import UserError
from api.objects import Object, Ref, name_of, put, same
from api.rollout import Approval, StoredApproval
from reconciler.core.plan.conditions import find
from reconciler.core.rollout.approvals import APPROVAL, DISMISSAL, PROMOTION, adding
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.member import Member
from reconciler.core.rollout.overview import Rollouts
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.revisions import Revision, template_content
from reconciler.kube.client import Client
from reconciler.kube.errors import Conflict, NotFound
from reconciler.kube.resource import Resource
from reconciler.kube.wire import now
from reconciler.sources.caches import CLASSES, CLUSTERS
from reconciler.sources.rollouts import POLICIES, REVISIONS

_WHO = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", namespaced=False)
_TRIES = 5


@dataclass(frozen=True)
class Rollout:
    """One class under its policy, at one moment."""

    cls: Ref
    live: Object  # The class.
    policy: Policy
    index: RevisionIndex
    rollouts: Rollouts

    @property
    def generation(self) -> int:
        return int(self.live["metadata"]["generation"])

    @property
    def latest(self) -> Revision:
        """Returns the revision that the class is now. Raises UserError if it has none yet, or the policy is held."""
        self.index.check(self.policy)
        status = self.policy.class_status(self.cls)
        latest = self.index.revisions.get(status.latest or "") if status else None
        if not status or not latest or status.settling or status.generation != self.generation:
            raise UserError(
                f"the last edit to {self.cls} has no revision yet; try again once the controller has made it"
            )
        return latest

    @property
    def is_current(self) -> bool:
        """Returns whether the policy's status reflects the current policy, class and undo."""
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
    cls = Ref(keys.GROUP, CLASSES.kind, namespace, name)
    try:
        live = await client.get(CLASSES, namespace, name)
    except NotFound:
        raise UserError(f"{cls} not found") from None
    try:
        policies, revisions = await client.list(POLICIES, namespace), await client.list(REVISIONS, namespace)
    except NotFound:
        raise UserError(f"the CRDs {POLICIES} and {REVISIONS} are not installed") from None
    index = (rollouts := Rollouts(policies, revisions)).index(namespace)
    if not (named_by := index.policies_for(cls)):
        raise UserError(f"no RolloutPolicy names {cls}")
    return Rollout(cls, live, named_by[0], index, rollouts)


async def read_members(client: Client, current: Rollout) -> list[tuple[Member, Object]]:
    """Reads the policy's Clusters, with one list."""
    namespaces = {current.cls.namespace, *(name.partition("/")[0] for name in current.policy.ledger)}
    clusters = await client.list(CLUSTERS, None if len(namespaces) > 1 else current.cls.namespace)
    return current.rollouts.members(current.policy, clusters)


async def has_newer_template(client: Client, revision: Revision) -> bool:
    """Returns whether one of the revision's templates has been edited since it was taken."""
    plurals: dict[str, dict[str, str]] = {}
    for recorded in revision.object["spec"]["templates"]:
        version, kind = recorded["apiVersion"], recorded["kind"]
        if version not in plurals:
            served = (await client.request("GET", f"/apis/{quote(version)}"))["resources"]
            plurals[version] = {each["kind"]: each["name"] for each in served if "/" not in each["name"]}
        resource = Resource(version, kind, plurals[version].get(kind, kind))
        if not same(template_content(await client.get(resource, revision.cls.namespace, name_of(recorded))), recorded):
            return True
    return False


async def record(client: Client, current: Rollout, kind: str, subject: str, contents: Iterable[str]) -> StoredApproval:
    """Records an approval, a promotion or a dismissal on the target revision, with who gave it and when."""
    if not (target := current.index.target(current.latest.name)):
        raise UserError(f"{current.cls} has no revision to roll out")
    review = await client.create(_WHO, {"apiVersion": _WHO.api_version, "kind": _WHO.kind})
    fields = {"kind": kind, "subject": subject, "by": review["status"]["userInfo"]["username"], "at": now()}
    approval = StoredApproval.model_validate(fields | {"contents": sorted(contents)})
    for tries_left in reversed(range(_TRIES)):
        stored = await client.get(REVISIONS, current.cls.namespace, target.name)
        patch = put(adding(stored, approval), ("metadata", "resourceVersion"), stored["metadata"]["resourceVersion"])
        with suppress(*([Conflict] if tries_left else [])):
            await client.merge_patch(REVISIONS, current.cls.namespace, target.name, patch)
            break
    return approval


async def dismiss(client: Client, current: Rollout, cluster: str) -> StoredApproval:
    """Records that a Cluster's earlier failure no longer halts the rollout."""
    name = cluster if "/" in cluster else f"{current.cls.namespace}/{cluster}"
    kept = {each.name: each for each in current.policy.trials if each.is_kept}
    if name not in kept:
        known = f"choose from {', '.join(kept)}" if kept else "there is none"
        raise UserError(
            f"--without: {name} is not a Cluster that failed and was then paused, edited or deleted; {known}. To go on "
            f"without one that is failing now, remove its annotation {rollout.PROGRESS}"
        )
    return await record(client, current, DISMISSAL, name, [kept[name].content])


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
    latest = current.latest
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


def named(revision: Revision) -> str:
    return f"{revision.number} ({revision.name})"


def described(approval: Approval) -> str:
    what = {
        APPROVAL: "Wave {} was approved",
        PROMOTION: "Cluster {} was promoted",
        DISMISSAL: "The failure of {} was set aside",
    }
    return f"{what[approval.kind].format(approval.subject)} by {approval.by} at {approval.at}"
