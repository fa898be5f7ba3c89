"""The policies and revisions of one namespace, and what they mean for a Cluster."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from api import keys, rollout
from api.errors import InvalidObject, UserError
from api.objects import Object, Ref, annotations_of, dig
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.desired.release import UNVERIFIED
from reconciler.core.desired.variables import value_lists
from reconciler.core.handover import Handover
from reconciler.core.reader import Unreadable
from reconciler.core.rollout import health
from reconciler.core.rollout.defaults import without_stale_defaults
from reconciler.core.rollout.pins import Pin, key_of, pin_of, with_pin
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.revisions import Compiler, Revision, content_of, name_for
from reconciler.core.simulate.simulation import Subject


class Conflicting(UserError):
    """Several policies name one class."""


def is_new(cluster: Object) -> bool:
    return not (dig(cluster, "spec", "infrastructureRef") or dig(cluster, "spec", "controlPlaneRef"))


class RevisionIndex:
    def __init__(
        self,
        policies: Iterable[Object],
        revisions: Iterable[Object],
        compiler: Compiler,
        unread: str = "",
        *,
        handover: Handover = Handover(),  # noqa: B008 (frozen)
    ) -> None:
        self._unread = unread  # Why policies or revisions may be missing from those given.
        self.handover = handover  # Pins and policies bind only the Clusters that are ours.
        self.policies = sorted(map(Policy, policies), key=lambda each: each.ref)
        self.revisions = {each.name: each for each in sorted(map(Revision, revisions), key=lambda each: each.number)}
        self._compiler = compiler
        self._policies: dict[Ref, list[Policy]] = defaultdict(list)
        self._history: dict[Ref, list[Revision]] = defaultdict(list)
        for policy in self.policies:
            for cls in policy.classes:
                self._policies[cls].append(policy)
        for revision in self.revisions.values():
            self._history[revision.cls].append(revision)

    def policies_for(self, cls: Ref) -> list[Policy]:
        return self._policies.get(cls, [])

    def policy_for(self, cls: Ref) -> Policy | None:
        """Returns the class's policy. Raises UserError if it is held."""
        for policy in self.policies_for(cls):
            self.check(policy)
            return policy
        return None

    def check(self, policy: Policy) -> None:
        """Raises UserError for a policy that is invalid or shares a class."""
        for cls in policy.classes:
            if len(rivals := self.policies_for(cls)) > 1:
                names = " and ".join(each.ref.name for each in rivals)
                raise Conflicting(f"RolloutPolicies {names} each name {cls}; it is held until only one does")
        policy.pace(0)

    def history(self, cls: Ref) -> list[Revision]:
        """Returns the class's revisions, oldest first."""
        return self._history.get(cls, [])

    def latest(self, cls: Ref) -> str | None:
        """Returns the revision that the class was when its policy last reported."""
        status = next(filter(None, (policy.class_status(cls) for policy in self.policies_for(cls))), None)
        return status.latest if status else None

    def target(self, latest: str | None) -> Revision | None:
        """Returns what to roll out while the class is `latest`. An undo holds even if the revision it names is gone."""
        revision = self.revisions.get(latest or "")
        is_undone = revision and revision.undone_to and not self.has_lapsed_undo(revision)
        return self.revisions.get(revision.undone_to) if revision and is_undone else revision

    def undo_of(self, latest: str | None) -> str | None:
        """Says that the fleet differs from a class that is `latest`, if that revision was undone."""
        revision, target = self.revisions.get(latest or ""), self.target(latest)
        if not revision or target is revision:
            return None
        return (
            f"the Clusters differ from {revision.cls}: its content, revision {revision.number}, was undone, and they "
            f"stay on {revision.undone_to}; revert or correct the class at its source"
        )

    def has_lapsed_undo(self, revision: Revision) -> bool:
        """Returns whether the class has left this undone revision, and other content has completed since."""
        last = self.last_completed(revision.cls)
        if not revision.undone_to or not last or self.latest(revision.cls) in (None, revision.name):
            return False
        is_later = last.number > revision.number or last.completed > revision.object["metadata"]["creationTimestamp"]
        return is_later and last.name != revision.undone_to

    def last_completed(self, cls: Ref, other_than: str | None = None) -> Revision | None:
        good = [each for each in self.history(cls) if each.completed and not each.undone_to and each.name != other_than]
        return max(good, key=lambda each: each.completed, default=None)

    def stable(self, cls: Ref, latest: str | None) -> Revision | None:
        """Returns the revision that new Clusters start on."""
        return self.last_completed(cls) or self.target(latest)

    def pin_for(self, cluster: Object, latest: str | None = None, *, is_followed: bool = False) -> Pin | None:
        """Returns the pin that a Cluster has, or else the one that it is due. None means that it follows its class.

        `latest` is the revision that the class is now, if the caller knows better than the policy's status. With
        `is_followed`, its Clusters were reconciled from that until now.
        """
        cls = class_of(cluster) if self.handover.is_ours(cluster) else None
        if (pin := self.binding_pin(cluster)) or not cls or not (policy := self.policy_for(cls)):
            return pin
        latest = latest or self.latest(cls)
        if "resourceVersion" in cluster["metadata"] and (recorded := policy.ledger.get(key_of(cluster))):
            return recorded
        stable = self.stable(cls, latest)
        # Until the policy took the class on, its Clusters followed it as it is, so that revision is the likeliest.
        revision = latest if not is_new(cluster) and not policy.class_status(cls) else stable and stable.name
        is_known = is_new(cluster) or (is_followed and health.follows_inputs(cluster))
        return Pin(revision, released=frozenset(() if is_known else [UNVERIFIED])) if revision else None

    def binding_pin(self, cluster: Object) -> Pin | None:
        """Returns the pin in force. It outlives its policy, unless rebased from it to a class that never had one."""
        pin, cls = pin_of(cluster), class_of(cluster)
        if not pin or not cls or not self.handover.is_ours(cluster):
            return None
        has_left = pin.revision in self.revisions and not self.policies_for(cls) and not self.history(cls)
        return None if has_left else pin

    def blueprint(self, cluster: Object, name: str, live_class: Object | None) -> Blueprint:
        """Returns that revision's blueprint. `live_class` is the class the Cluster names, whose brake works at once."""
        cls = class_of(cluster)
        assert cls
        if not (revision := self.revisions.get(name)):
            missing = Ref(rollout.GROUP, "ClassRevision", cls.namespace, name)
            cause = f"{missing} not found; restore it, or set the annotation to another revision"
            raise InvalidObject(Ref.of(cluster), ("metadata", "annotations", rollout.PIN), cause)
        ignored = self._known_variables(cls, revision.cls, live_class) - revision.variables
        braked = live_class is not None and keys.BRAKE in annotations_of(live_class)
        return self._compiler.blueprint(revision, ignored, braked=braked)

    def current(self, cluster: Object, live_class: Object | None) -> Subject | None:
        """Returns the Cluster with the revision that it is reconciled from, or None if it follows its class."""
        try:
            pin = self.pin_for(cluster)
            if pin and self._unread:
                raise Unreadable(f"it is pinned to revision {pin.revision}, and {self._unread}")
            if not pin or not (cls := class_of(cluster)):
                return None
            blueprint = self.blueprint(cluster, pin.revision, live_class)
            return Subject(cluster, blueprint, live_class=live_class, has_policy=bool(self.policies_for(cls)))
        except UserError as error:
            return Subject(cluster, error)

    def after_edit(self, cluster: Object, edited: Blueprint | UserError) -> Subject:
        """Returns where a Cluster ends up once its class is `edited`: under a policy, when its turn has come."""
        if isinstance(edited, UserError) or not (current := self.current(cluster, edited.object)):
            return Subject(cluster, edited)
        if isinstance(left := current.blueprint, UserError):
            given = frozenset(each["name"] for *_, values in value_lists(cluster) for each in values)
            # Its revision cannot be read, so assume that it takes the whole edit.
            return Subject(cluster, _ignoring(edited, given), has_policy=True)
        cls = edited.cls.ref
        if target := self.target(revision_name(edited)):
            entered = self.blueprint(cluster, target.name, edited.object)
        else:
            entered = _ignoring(edited, self._known_variables(cls, left.cls.ref, edited.object))
        moved = Subject(
            without_stale_defaults(cluster, left, entered),
            entered,
            stored=cluster,
            live_class=edited.object,
            has_policy=True,
        )
        return moved if self.policies_for(cls) else replace(current, held_back=moved)

    def moved(self, cluster: Object, before: Pin, after: Pin, live_class: Object | None) -> Object:
        """Returns the Cluster as the controller writes it when its pin goes from `before` to `after`."""
        if before.revision != after.revision:
            left, entered = (self.blueprint(cluster, each.revision, live_class) for each in (before, after))
            cluster = without_stale_defaults(cluster, left, entered)
        return with_pin(cluster, after)

    def _known_variables(self, cls: Ref, pinned_class: Ref, live_class: Object | None) -> frozenset[str]:
        """Returns the variables that a pinned Cluster may set: those of any revision that it could take."""
        family = {cls, pinned_class, *(each for policy in self.policies_for(cls) for each in policy.classes)}
        defined = {name for each in family for other in self.history(each) for name in other.variables}
        # One sync may bring a variable's definition and its values, before there is a revision that has it.
        for part in "spec", "status":
            defined |= {each["name"] for each in dig(live_class, part, "variables") or ()}
        return frozenset(defined)


# Both are cached, since every Cluster of a class calls them with the same blueprint.
@functools.lru_cache(maxsize=64)
def revision_name(blueprint: Blueprint) -> str:
    return name_for(content_of(blueprint))


@functools.lru_cache(maxsize=8)
def _ignoring(blueprint: Blueprint, variables: frozenset[str]) -> Blueprint:
    return replace(blueprint, ignored_variables=variables)
