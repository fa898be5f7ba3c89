"""One Cluster's objects by role, with their state and what each waits for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from api.errors import UserError
from api.objects import Object, Ref, dig, format_path, is_deleting, name_of
from api.text import first_few
from reconciler.commands.plan import inputs
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.desired.normalise import as_new
from reconciler.core.desired.upgrade_state import control_plane_state, version_in_spec
from reconciler.core.gates import Gates
from reconciler.core.plan.describe import fields_of
from reconciler.core.plan.drift import Claim, drift_of
from reconciler.core.plan.impact.ruling import Impact
from reconciler.core.plan.privacy import masked_path
from reconciler.core.plan.steps import Create, Delete, Hold, Plan, Repair, Step, impact_of
from reconciler.core.questions import resolve
from reconciler.core.reader import ObjectSet
from reconciler.core.roles import CLUSTER, CONTROL_PLANE, HEALTH_CHECK, INFRASTRUCTURE_CLUSTER, Role
from reconciler.core.simulate.inventory import has_machines
from reconciler.core.simulate.simulation import Subject, simulate
from reconciler.sources.files.fileset import FileSet

_FIELDS_SHOWN = 5
_CONSEQUENCES = {
    Impact.IN_PLACE: "",
    Impact.MAY_REPLACE: ", may replace machines",
    Impact.REPLACES: ", replaces machines",
}


@dataclass(frozen=True)
class Node:
    role: Role
    kind: str
    name: str
    facts: str  # Its version and machines.
    states: tuple[str, ...]  # Empty if it is up to date.


@dataclass(frozen=True)
class Explanation:
    cluster: Object
    plan: Plan  # Its next reconcile. Where that fails, only `observed` is filled in.
    blueprint: Blueprint | None
    error: str = ""
    waits_for: Sequence[str] = ()  # What blocks the Cluster as a whole.
    strays: Sequence[Ref] = ()
    is_live: bool = True

    def roles(self) -> list[Role]:
        """Returns the roles, each parent before its parts."""
        roles = [*self.plan.desired, *self.plan.observed]
        parents = list(dict.fromkeys([INFRASTRUCTURE_CLUSTER, CONTROL_PLANE, *(role.parent for role in roles)]))
        return sorted(set(roles), key=lambda role: (parents.index(role.parent), role.part == HEALTH_CHECK, role.part))

    def find_role(self, text: str) -> Role:
        """Finds a role by its name in any case, by the end of that, or by the name of its object."""
        roles, wanted = self.roles(), text.lower()
        exact = [role for role in roles if str(role).lower() == wanted]
        by_end = [role for role in roles if str(role).lower().endswith(f"/{wanted}")]
        by_name = [role for role in roles if name_of(self._object(role)) == text and role.part != HEALTH_CHECK]
        if len(found := exact or by_end or by_name) == 1:
            return found[0]
        cause = f"has several roles that match {text!r}" if found else f"has no role {text!r}"
        raise UserError(f"{Ref.of(self.cluster)} {cause}; choose from {', '.join(map(str, found or roles))}")

    def node(self, role: Role) -> Node:
        obj = self._object(role)
        return Node(role, obj["kind"], name_of(obj), _facts(role, obj), tuple(self._states(role)))

    def _object(self, role: Role) -> Object:
        return self.cluster if role == CLUSTER else self.plan.observed.get(role) or self.plan.desired[role].object

    def _states(self, role: Role) -> Iterator[str]:
        if not self.is_live:
            return
        if (current := self.plan.observed.get(role)) and (progress := _progress(role, current)):
            yield progress
        yield from self._drift(role, current) if current else ()
        yield from (_intent(step) for step in self.plan.steps if step.role == role)
        yield from (self._waiting(hold) for hold in self.plan.holds if hold.step.role == role)

    def _drift(self, role: Role, current: Object) -> Iterator[str]:
        fields: dict[str, list[str]] = {}
        for claim in drift_of(self.cluster, role, current):
            draft = self.plan.desired.get(role)
            path = masked_path(claim.path, draft, self.blueprint, self.cluster) if draft and self.blueprint else None
            fields.setdefault(owned_by(claim), []).append(format_path(path or claim.path))
        yield from (f"drift: {first_few(paths, _FIELDS_SHOWN)}, {owner}" for owner, paths in fields.items())

    def _waiting(self, hold: Hold) -> str:
        return f"{_intent(hold.step)}; {'' if hold.by_upgrade else 'held because '}{hold.cause}"


def from_files(files: FileSet, name: str, namespace: str | None, gates: Gates) -> Explanation:
    """Explains the Cluster as it would be created."""
    clusters = {ref: obj for ref, obj in inputs.relevant(files).items() if ref.kind == "Cluster" and class_of(obj)}
    named = [ref for ref in clusters if ref.name == name and namespace in (None, ref.namespace)]
    if len(named) != 1:
        known = ", ".join(f"{ref.namespace}/{ref.name}" for ref in list(named or clusters)[:10]) or "none"
        cause = f"several Clusters {name}; choose with -n" if named else f"no Cluster {name} with a topology"
        raise UserError(f"the files hold {cause}; they have {known}")
    cluster = clusters[named[0]]
    with files.locating():
        subject = Subject(as_new(cluster), blueprint := files.blueprint_for(cluster))
        result = resolve(simulate(subject, ObjectSet(), inputs.gates_of(gates, subject)), files.answerer)
        if result.error:
            raise result.error
    return Explanation(cluster, result.replay.plans[0], blueprint, is_live=False)


def owned_by(claim: Claim) -> str:
    return f"{'co-owned' if claim.is_shared else 'set'} by {claim.author}"


def _intent(step: Step) -> str:
    if isinstance(step, Delete | Repair):
        return "to be deleted" if isinstance(step, Delete) else "to have its managedFields repaired"
    if isinstance(step, Create) and not step.predecessor:
        return "to be created"
    verb = "rotated" if isinstance(step, Create) else "updated"
    return f"to be {verb} ({fields_of(step)}{_CONSEQUENCES[impact_of(step)]})"


def _progress(role: Role, obj: Object) -> str:
    if is_deleting(obj):
        finalizers = ", ".join(obj["metadata"].get("finalizers") or ())
        return f"being deleted: waits for finalizer {finalizers}" if finalizers else "being deleted"
    if role == CONTROL_PLANE:
        try:
            state = control_plane_state(obj)
        except UserError:
            return ""  # It is the Cluster's error, and shown there.
        if state.provisioning or state.upgrading:
            doing = "upgrading" if state.upgrading else "provisioning"
            return f"{doing}: waits for its provider to report {state.version}"
    total, current = (dig(obj, "status", key) for key in ("replicas", "upToDateReplicas"))
    if has_machines(role) and isinstance(total, int) and isinstance(current, int) and current < total:
        return f"rolling out: {current} of {total} machines are up to date"
    return ""


def _facts(role: Role, obj: Object) -> str:
    if not has_machines(role):
        return ""
    wanted, ready = dig(obj, "spec", "replicas"), dig(obj, "status", "readyReplicas")
    machines = f"{wanted} replica{'' if wanted == 1 else 's'}" if ready is None else f"{ready}/{wanted} ready"
    return ", ".join(filter(None, (version_in_spec(role, obj), machines if wanted is not None else "")))
