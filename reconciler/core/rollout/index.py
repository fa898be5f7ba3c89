"""The policies and revisions of one namespace, and what they mean for a Cluster."""

from collections import defaultdict
from collections.abc import Iterable

from api import keys, rollout
from api.errors import InvalidObject, UserError
from api.objects import Object, Ref, annotations_of, dig
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.rollout.pins import Pin, key_of, pin_of
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.revisions import Compiler, Revision


class Conflicting(UserError):
    """Several policies name one class."""


class RevisionIndex:
    def __init__(self, policies: Iterable[Object], revisions: Iterable[Object], compiler: Compiler) -> None:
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
        """Raises UserError if it is held."""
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
        """Oldest first."""
        return self._history.get(cls, [])

    def target(self, latest: str | None) -> Revision | None:
        """What to roll out while the class is `latest`. An undo holds, even if its own revision has gone."""
        revision = self.revisions.get(latest or "")
        return self.revisions.get(revision.undone_to) if revision and revision.undone_to else revision

    def last_completed(self, cls: Ref, other_than: str | None = None) -> Revision | None:
        good = [each for each in self.history(cls) if each.completed and not each.undone_to and each.name != other_than]
        return max(good, key=lambda each: each.completed, default=None)

    def stable(self, cls: Ref, latest: str | None) -> Revision | None:
        """The revision that new Clusters start on."""
        return self.last_completed(cls) or self.target(latest)

    def due_pin(self, cluster: Object, policy: Policy, latest: str | None) -> Pin | None:
        """For a Cluster that has none. None while there is no revision to give it."""
        cls = class_of(cluster)
        assert cls
        is_new = not (dig(cluster, "spec", "infrastructureRef") or dig(cluster, "spec", "controlPlaneRef"))
        if "resourceVersion" in cluster["metadata"] and (recorded := policy.ledger.get(key_of(cluster))):
            return recorded
        if not is_new and not policy.class_status(cls):
            # Until now it followed the class as it is, so only that revision changes nothing.
            return Pin(latest) if latest else None
        stable = self.stable(cls, latest)
        return Pin(stable.name) if stable else None

    def binding_pin(self, cluster: Object) -> Pin | None:
        """A pin outlives its policy. Only a rebase from under a policy to a class that never had one sheds it."""
        pin, cls = pin_of(cluster), class_of(cluster)
        if not pin or not cls:
            return None
        has_left = pin.revision in self.revisions and not self.policies_for(cls) and not self.history(cls)
        return None if has_left else pin

    def blueprint(self, cluster: Object, name: str, live_class: Object | None) -> Blueprint:
        """Of that revision. `live_class` is the class that the Cluster names, whose brake works at once."""
        cls = class_of(cluster)
        assert cls
        if not (revision := self.revisions.get(name)):
            missing = Ref(rollout.GROUP, "ClassRevision", cls.namespace, name)
            cause = f"{missing} not found; restore it, or set the annotation to another revision"
            raise InvalidObject(Ref.of(cluster), ("metadata", "annotations", rollout.PIN), cause)
        family = {cls, revision.cls, *(each for policy in self.policies_for(cls) for each in policy.classes)}
        defined = {name for each in family for other in self.history(each) for name in other.variables}
        # One sync may bring a variable's definition and its values, before there is a revision that has it.
        for part in "spec", "status":
            defined |= {each["name"] for each in dig(live_class, part, "variables") or ()}
        braked = live_class is not None and keys.BRAKE in annotations_of(live_class)
        return self._compiler.blueprint(revision, frozenset(defined) - revision.variables, braked=braked)
