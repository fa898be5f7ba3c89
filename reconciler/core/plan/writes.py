"""The steps that bring one Cluster's objects to their desired state, in an order that is safe to interrupt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic_core import to_json

from api.errors import InvalidObject, Unavailable, UserError
from api.objects import Object, Ref, is_deleting, name_of, put
from reconciler.core import references
from reconciler.core.desired.observed import Observed
from reconciler.core.desired.state import Desired
from reconciler.core.plan import former
from reconciler.core.plan.changes import ABSENT, Change, differences, moves_version, with_value
from reconciler.core.plan.compare import Comparer, Confirm, memory_key
from reconciler.core.plan.privacy import masked_path, masked_refusal
from reconciler.core.plan.refused import Refused, ignores_dry_run, refuses_present, with_fields
from reconciler.core.plan.steps import Create, Delete, Hold, Step, Update
from reconciler.core.questions import Asking, Checkpoint, DryRun, ask
from reconciler.core.roles import CONTROL_PLANE, CONTROL_PLANE_MACHINES, HEALTH_CHECK, WORKER_KINDS, Role

_OWN_NAME = "a patch puts the template's own name into it, so it would rotate for ever"


@dataclass(frozen=True)
class Restriction:
    """Why an object may not change freely."""

    cause: str
    total: bool  # Otherwise only what would replace or delete machines waits.
    by_upgrade: bool = False


@dataclass
class Writes:
    observed: Observed
    desired: Desired
    comparer: Comparer
    confirm: Confirm
    restrictions: Mapping[Role, Restriction]  # On the control plane or a worker, with its parts.
    stopped: Mapping[Role, str]  # On single objects.
    steps: list[Step] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)

    def single(self, role: Role) -> Asking[None]:
        yield from self._object(role, self.desired.drafts[role].object)

    def member(self, role: Role) -> Asking[None]:
        """Plans the control plane or a worker, templates first, so that it never refers to one that is missing."""
        yield from ask(Checkpoint())
        current, obj = self.observed.objects.get(role), self.desired.drafts[role].object
        if current and role.is_worker and is_deleting(current):
            return
        if current:
            yield from self._health_check(role)
        for part, path in self._parts(role).items():
            if name := (yield from self._part(role.with_part(part))):
                obj = put(obj, (*path, "name"), name)
        yield from self._object(role, obj)
        if not current:
            yield from self._health_check(role)
        if role == CONTROL_PLANE and CONTROL_PLANE_MACHINES in self.observed.objects:
            self._retire_machine_templates()

    def workers(self) -> Asking[None]:
        existing, members = self.observed.objects, self.observed.scope.members
        for kind in WORKER_KINDS:
            for role in sorted((role for role in members if role.kind == kind), key=lambda role: role in existing):
                yield from self.member(role)
            for role in self.observed.workers():
                if role.kind == kind and role not in members:
                    self._remove(role)

    def _parts(self, role: Role) -> Mapping[str, tuple[str, ...]]:
        if role.is_worker:
            return references.WORKER_PATHS
        path = references.machine_template_path(self.observed.scope.blueprint.contract)
        return {CONTROL_PLANE_MACHINES.part: path} if CONTROL_PLANE_MACHINES in self.desired.drafts else {}

    def _restriction(self, role: Role) -> Restriction | None:
        """Returns the role's restriction. A health check is exempt while its parent waits, if that parent exists."""
        if cause := self.stopped.get(role) or self.stopped.get(role.parent):
            return Restriction(cause, total=True)
        if role.part == HEALTH_CHECK and role.parent in self.observed.objects:
            restriction = self.restrictions.get(role.parent)
            return None if restriction and restriction.by_upgrade else restriction
        return self.restrictions.get(role.parent)

    def _hold(self, step: Create | Update | Delete, restriction: Restriction) -> None:
        self.holds.append(Hold(step, restriction.cause, restriction.by_upgrade))

    def _object(self, role: Role, obj: Object) -> Asking[None]:
        """Plans an object that changes in place."""
        current, restriction = self.observed.objects.get(role), self._restriction(role)
        if current is None:
            creation = Create(role, obj, ruling=self.comparer.rules.of_creation(role))
            if restriction and (restriction.total or creation.ruling.impact):
                self._hold(creation, restriction)
            else:
                self.steps.append(creation)
            return
        changes = yield from self._changes(role, obj, current, self._confirm_level(restriction))
        if restriction and (waiting := _waiting(changes, restriction)):
            self._hold(Update(role, obj, current, tuple(waiting)), restriction)
            changes = [change for change in changes if change not in waiting]
            for change in waiting if changes else ():
                obj = with_value(obj, change.path, change.before)
        if changes:
            self.steps.append(Update(role, obj, current, tuple(changes)))

    def _changes(self, role: Role, obj: Object, current: Object, confirm: Confirm) -> Asking[list[Change]]:
        """Compares an object with the stored one. Raises Refused, naming the fields, if a dry run is refused."""
        try:
            return self._masked(role, (yield from self.comparer.changes(role, obj, current, confirm)))
        except Unavailable:
            raise
        except UserError as error:
            draft, scope = self.desired.drafts[role], self.observed.scope
            message = masked_refusal(str(error), draft, current, scope.blueprint, scope.object)
            if role.is_copy and (yield from self._could_create(role, obj, current)):
                if not (yield from self._could_create(role, {**obj, "spec": current.get("spec")}, current)):
                    raise Refused(refuses_present(role, current, message)) from None
                message = ignores_dry_run(role, obj, message)
            changes = self.comparer.suspected(memory_key(role, obj, current), obj, current, differences(obj, current))
            raise Refused(with_fields(message, draft, self._masked(role, changes))) from None

    def _masked(self, role: Role, changes: list[Change]) -> list[Change]:
        draft, scope = self.desired.drafts[role], self.observed.scope
        return [
            each._replace(masked_path=masked_path(each.path, draft, scope.blueprint, scope.object)) for each in changes
        ]

    def _could_create(self, role: Role, obj: Object, current: Object) -> Asking[bool]:
        """Returns whether the server would accept the template as a successor of `current`."""
        name = next(name for name, taken in self.observed.available_names(role, name_of(current)) if not taken)
        try:
            return (yield from ask(DryRun(put(obj, ("metadata", "name"), name), current))) is not None
        except UserError:
            return False

    def _confirm_level(self, restriction: Restriction | None) -> Confirm:
        """Picks the dry-run level. Braked changes are confirmed to avoid false holds; `run` skips it if all wait."""
        if restriction is None or self.confirm is Confirm.EVERYTHING:
            return self.confirm
        return Confirm.NOTHING if restriction.total else Confirm.REPLACEMENTS

    def _part(self, role: Role) -> Asking[str | None]:
        """Plans one part, and returns the name of the template's successor if it rotates."""
        obj, current = self.desired.drafts[role].object, self.observed.objects.get(role)
        restriction = self._restriction(role)
        if old := self.observed.other_kinds.get(role):
            forced = self.comparer.rules.ruled(role, [Change(("kind",), old.kind, obj["kind"])], confirmed=True)
        elif current and role.is_copy:
            changes = yield from self._changes(role, obj, current, self._confirm_level(restriction))
            if not (forced := [change for change in changes if change.in_spec and change.alters_value]):
                update = Update(role, obj, current, tuple(changes))
                if changes and restriction and restriction.total:
                    self._hold(update, restriction)
                elif changes:
                    self.steps.append(update)
                return None
        else:
            yield from self._object(role, obj)
            return None
        if role in self.observed.leftovers and not (restriction and restriction.total):
            restriction = None  # No machine was ever made from it.
        elif not restriction and _is_about_own_name(forced, name_of(obj)):
            restriction = Restriction(_OWN_NAME, total=False)
        if restriction:
            self._hold(Create(role, obj, name_of(obj), tuple(forced)), restriction)
            return None
        return (yield from self._rotate(role, obj, forced))

    def _rotate(self, role: Role, obj: Object, forced: Sequence[Change]) -> Asking[str]:
        for template in former.to_return_to(self.observed, role):
            if (yield from self._reuses(role, put(obj, ("metadata", "name"), name_of(template)), template)):
                return name_of(template)
        for name, leftover in self.observed.available_names(role, succeeds=name_of(obj)):
            successor = put(obj, ("metadata", "name"), name)
            if leftover is None:
                self.steps.append(Create(role, successor, name_of(obj), tuple(forced)))
                break
            if (yield from self._reuses(role, successor, leftover)):
                break
        return name

    def _reuses(self, role: Role, wanted: Object, existing: Object) -> Asking[bool]:
        """Plans to use a template that exists, if it has the wanted spec, and returns whether it has."""
        changes = yield from self._changes(role, wanted, existing, Confirm.ROTATIONS)
        if any(change.in_spec and change.alters_value for change in changes):
            return False
        self.steps += [Update(role, wanted, existing, tuple(changes))] if changes else []
        return True

    def _health_check(self, parent: Role) -> Asking[None]:
        role, scope = parent.with_part(HEALTH_CHECK), self.observed.scope
        draft, current = self.desired.drafts.get(role), self.observed.objects.get(role)
        if draft is None:
            self.steps += [Delete(role, current)] if current and not is_deleting(current) else []
            return
        if not current and self.observed.reader.get(*self.observed.kind(role), scope.namespace, name_of(draft.object)):
            raise InvalidObject(Ref.of(draft.object), (), f"has the name that {role} needs, but is not this Cluster's")
        yield from self._object(role, draft.object)

    def _remove(self, role: Role) -> None:
        """Deletes a worker. Its finalizer cleans up its templates."""
        worker, check = self.observed.objects[role], self.observed.objects.get(role.with_part(HEALTH_CHECK))
        if (restriction := self.restrictions.get(role)) and not is_deleting(worker):
            self._hold(Delete(role, worker), restriction)
            return
        for part, obj in (role.with_part(HEALTH_CHECK), check), (role, worker):
            if obj and not is_deleting(obj):
                self.steps.append(Delete(part, obj))

    def _retire_machine_templates(self) -> None:
        """Deletes the template that the control plane stops using in this reconcile, or did in an interrupted one."""
        observed, role = self.observed, CONTROL_PLANE_MACHINES
        if former.is_in_rollout(observed.scope.object):
            return  # An undo may return to one. Nor may its name be derived again while a Machine was made from it.
        current = observed.objects[role]
        planes = [step.object for step in self.steps if step.role == CONTROL_PLANE]
        taken = set(map(references.machine_template, planes))
        self.steps += [Delete(role, each) for each in former.of_control_plane(observed) if Ref.of(each) not in taken]
        if planes and references.machine_template(planes[0]) != Ref.of(current):
            workers = (observed.objects[worker] for worker in observed.workers())
            if not any(Ref.of(current) in references.targets(worker) for worker in workers):
                self.steps.append(Delete(role, current))


def _waiting(changes: list[Change], restriction: Restriction) -> list[Change]:
    disruptive = [change for change in changes if change.ruling.impact]
    # At a new apiVersion the rest cannot be applied without them, since an old field may have no new name.
    return changes if restriction.total or (disruptive and moves_version(changes)) else disruptive


def _is_about_own_name(changes: Sequence[Change], name: str) -> bool:
    """Returns whether the change comes from the template's own name, so its successor would be out of date too."""

    def mentions(value: object) -> bool:
        return value is not ABSENT and name.encode() in to_json(value)

    return all(mentions(change.after) and not mentions(change.before) for change in changes)
