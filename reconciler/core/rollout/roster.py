"""Builds a policy's members from its Clusters: all that is known of each without simulating its change."""

from collections.abc import Mapping
from dataclasses import replace

from api.errors import UserError
from api.objects import Json, Object, Ref, annotations_of, labels_of
from reconciler.core.desired import release
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.desired.release import STOPPED, UNVERIFIED
from reconciler.core.desired.variables import with_defaults
from reconciler.core.plan import outcomes
from reconciler.core.rollout import health
from reconciler.core.rollout.approvals import APPROVAL, DISMISSAL, PROMOTION
from reconciler.core.rollout.class_state import ClassState
from reconciler.core.rollout.defaults import without_stale_defaults
from reconciler.core.rollout.index import RevisionIndex, is_new
from reconciler.core.rollout.member import Member
from reconciler.core.rollout.pins import Phase, Pin, key_of, pin_of
from reconciler.core.rollout.policy import Policy
from reconciler.core.rollout.trials import Trial

Parts = Mapping[str, str]


class Edits:
    """Remembers the digests of each Cluster's content, and since when it has had them."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Json, tuple[Parts, Parts], float]] = {}

    def of(self, cluster: Object, pinned: Blueprint, target: Blueprint, now: float) -> tuple[Parts, Parts, float]:
        """Returns its parts as it is, its parts once it has moved to `target`, and when the former last changed."""
        meta, key = cluster["metadata"], key_of(cluster)
        inputs = meta.get("uid"), meta.get("generation"), labels_of(cluster), annotations_of(cluster), pinned, target
        last = self._known.get(key)
        if not last or last[0] != inputs:
            parts = moved = _parts(cluster, pinned)
            if target is not pinned:
                moved = _parts(without_stale_defaults(cluster, pinned, target), target)
            last = self._known[key] = inputs, (parts, moved), last[2] if last and last[1][0] == parts else now
        return *last[1], last[2]

    def forget(self, cluster: Object) -> None:
        self._known.pop(key_of(cluster), None)


def _parts(cluster: Object, blueprint: Blueprint) -> Parts:
    return release.parts_of(with_defaults(cluster, blueprint.definitions), blueprint)


class Roster:
    def __init__(
        self, policy: Policy, index: RevisionIndex, states: Mapping[Ref, ClassState], now: float, edits: Edits
    ) -> None:
        self.policy, self.index, self.now, self._states, self._edits = policy, index, now, states, edits
        self._blueprints: dict[tuple[Ref, str], Blueprint] = {}

    @classmethod
    def as_recorded(cls, policy: Policy, index: RevisionIndex, now: float) -> "Roster":
        """Returns the roster for a command, which goes by the revisions that the policy's status names."""
        return cls(policy, index, {each: ClassState(None, index.latest(each)) for each in policy.classes}, now, Edits())

    def member(self, cluster: Object) -> Member | None:
        """Returns None while there is no revision for the Cluster."""
        policy, name, state = self.policy, key_of(cluster), self._state(cluster)
        if not (pin := self.index.pin_for(cluster, state.latest, is_followed=state.is_followed)):
            return None
        target, recorded, wave = self.index.target(state.latest), policy.ledger.get(name), policy.wave_of(cluster)
        is_promised = (
            recorded and recorded.progress and (recorded.revision != pin.revision or _gains_slot(pin, recorded))
        )
        member = Member(
            name,
            wave,
            pin,
            target.name if target else None,
            returning=bool(target and target.name != state.latest and target.completed),
            promised=bool(is_promised),
            frozen=self._frozen(cluster, pin, state),
            stopped=STOPPED in pin.released or self.now >= pin.until,
            calendar=policy.calendar_of(cluster, wave),
        )
        if policy.paces("Cluster") or pin.released - {STOPPED}:
            member = self._with_edits(member, cluster)
        if member.done or not target:
            return member
        content = release.digest(name, target.name, sorted(member.release or member.parts))
        is_approved = (APPROVAL, policy.wave_names[wave], content) in target.allowed
        return replace(
            member,
            content=content,
            unapproved=policy.needs_approval(wave) and not is_approved,
            promoted=(PROMOTION, name, content) in target.allowed,
        )

    def trials(self) -> list[Trial]:
        """Returns the policy's trials, less the failures that someone has dismissed."""
        history = (revision for cls in self.policy.classes for revision in self.index.history(cls))
        dismissed = {content for each in history for kind, _, content in each.allowed if kind == DISMISSAL}
        return [each for each in self.policy.trials if not (each.is_kept and each.content in dismissed)]

    def change_of(self, cluster: Object, member: Member) -> str:
        """Names what a member is behind by: a revision, the parts of it that were edited, or both."""
        pin, found = member.pin, []
        if pin.revision != member.target or UNVERIFIED in pin.released:
            found.append(f"revision {member.target}")
        if member.edited and member.parts:
            parts = _parts(cluster, self.blueprint(cluster, pin.revision)) if pin.released - {UNVERIFIED} else {}
            names = ", ".join(name for digest, name in parts.items() if digest not in pin.released)
            found.append(f"its own edit ({names})" if names else "its own edit")
        return " and ".join(found) or "the rest of its change"

    def blueprint(self, cluster: Object, revision: str) -> Blueprint:
        cls = class_of(cluster)
        assert cls
        if (cls, revision) not in self._blueprints:
            self._blueprints[cls, revision] = self.index.blueprint(cluster, revision, self._states[cls].live)
        return self._blueprints[cls, revision]

    def moved(self, cluster: Object, before: Pin, after: Pin) -> Object:
        return self.index.moved(cluster, before, after, self._state(cluster).live)

    def _state(self, cluster: Object) -> ClassState:
        cls = class_of(cluster)
        assert cls
        return self._states[cls]

    def _with_edits(self, member: Member, cluster: Object) -> Member:
        """Adds the Cluster's own edits. One that is held stays so until its turn, even if edits are no longer paced."""
        pin, paced = member.pin, self.policy.paces("Cluster")
        try:
            pinned, target = (self.blueprint(cluster, each or pin.revision) for each in (pin.revision, member.target))
        except UserError:
            return replace(member, edited=True)  # Its simulation fails the same way, and says so.
        parts, moved, since = self._edits.of(cluster, pinned, target, self.now)
        if paced and is_new(cluster) and not pin_of(cluster):
            pin = replace(pin, released=frozenset(parts))  # It has no machine to lose.
        return replace(
            member,
            pin=pin,
            release=frozenset(moved if paced else ()),
            parts=parts.keys() if paced or UNVERIFIED not in pin.released else frozenset(),
            edited=pin.released - {STOPPED} != parts.keys(),
            edited_at=since if paced else None,
        )

    def _frozen(self, cluster: Object, pin: Pin, state: ClassState) -> str:
        if outcomes.paused(cluster) or (pin.progress and health.was_paused(cluster)):
            return "the Cluster is paused"
        if state.paused:
            return "its class is paused"
        return "" if pin.revision in self.index.revisions else f"its revision {pin.revision} is missing"


def _gains_slot(pin: Pin, recorded: Pin) -> bool:
    return recorded.phase is Phase.ROLLING and pin.phase is not Phase.ROLLING
