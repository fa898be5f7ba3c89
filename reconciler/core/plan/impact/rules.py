"""Rules on each change to one Cluster's objects. The brake and the simulation both go by these rulings."""

import functools
from collections.abc import Iterable, Mapping, Sequence

from api import keys
from api.objects import Json, Object, dig, group_of, version_of
from reconciler.core import references
from reconciler.core.crd_index import precedence
from reconciler.core.desired.draft import Draft
from reconciler.core.desired.observed import Observed
from reconciler.core.desired.specs import TIMEOUTS
from reconciler.core.plan.changes import ABSENT, API_VERSION, Change, moves_version, with_value
from reconciler.core.plan.impact import kubeadm, providers, remediation
from reconciler.core.plan.impact.ruling import IN_PLACE, Impact, Ruling, Trigger
from reconciler.core.reader import Unreadable
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, HEALTH_CHECK, INFRASTRUCTURE_CLUSTER, POOL, Role

STRATEGY = ("spec", "rollout", "strategy", "type")
DEADLINES = ("spec", "rollout", "after"), ("spec", "rolloutAfter")
EXPIRY_DAYS = (
    ("spec", "rollout", "before", "certificatesExpiryDays"),
    ("spec", "rolloutBefore", "certificatesExpiryDays"),
)
# A MachineDeployment makes a new MachineSet when one of these changes, and only then.
MACHINE_SET_FIELDS = (
    ("spec", "template", "spec", "version"),
    ("spec", "template", "spec", "failureDomain"),
    *references.WORKER_PATHS.values(),
)

_TEMPLATE = Ruling(Impact.REPLACES, Trigger.TEMPLATE)
_MACHINE = ("spec", "machineTemplate")
# What Cluster API's contract promises of every control plane. The longest path that matches decides.
_CONTRACT: Mapping[tuple[str, ...], Ruling] = {
    **dict.fromkeys((("spec", "version"), *references.CONTROL_PLANE_PATHS.values()), _TEMPLATE),
    **dict.fromkeys((("spec", "replicas"), (*_MACHINE, "infrastructureRef", "apiVersion")), IN_PLACE),
    **{(*_MACHINE, field): IN_PLACE for field in ("metadata", "readinessGates", "taints", *TIMEOUTS)},
    **{(*_MACHINE, "spec", field): IN_PLACE for field in ("deletion", "readinessGates", "taints")},
}
_UNCONVERTED = "the apiVersion changes, and only the API server can tell what its conversion keeps"
_OLDER = "the apiVersion is an older one, whose dry run cannot show all that is lost, such as the order of arguments"
_WITHHELD = "the first write at the new apiVersion does not store all that it asks for, such as the order of arguments"
_SAME_AS_UNSET = "the kubeadm provider's webhook takes that value for unset, which only a dry run confirms"
_IN_PLACE_UPDATES = "with gate InPlaceUpdates, an extension decides whether a Machine is updated or replaced"


class Rules:
    def __init__(self, observed: Observed, desired: Mapping[Role, Draft]) -> None:
        self._observed, self._desired = observed, desired

    def ruled(
        self, role: Role, changes: Sequence[Change], *, confirmed: bool, withheld: Sequence[Change] = ()
    ) -> list[Change]:
        """Returns the changes with their rulings. `confirmed` says that they come from the API server's answer.

        `withheld` is what that answer lacks of a request at a new apiVersion. The next write may store it.
        """
        moves = moves_version(changes)

        def ruling(change: Change) -> Ruling:
            if not confirmed:
                return self._unconverted(role, change) if moves else self._unconfirmed(role, change)
            is_move = moves and change.path == API_VERSION
            return self._of_move(role, change, withheld) if is_move else self._of(role, change)

        return [each._replace(ruling=ruling(each)) for each in changes]

    def of_creation(self, role: Role) -> Ruling:
        """Rules on a new object that replaces none."""
        if role.part != HEALTH_CHECK or role.parent not in self._observed.objects:
            return IN_PLACE
        return remediation.of_check(None, self._desired[role.parent].object, self._desired[role].object)

    def _of(self, role: Role, change: Change) -> Ruling:
        ruling = self._by_role(role, change) if change.alters_value else IN_PLACE
        can_update = role.kind != POOL and ruling.trigger in (Trigger.TEMPLATE, Trigger.KUBEADM, Trigger.BACKLOG)
        return (
            ruling.uncertain(_IN_PLACE_UPDATES)
            if can_update and self._observed.scope.gates.in_place_updates
            else ruling
        )

    def _by_role(self, role: Role, change: Change) -> Ruling:
        obj = self._desired[role].object
        if role.part == HEALTH_CHECK:
            return remediation.of_check(change, self._desired[role.parent].object, obj)
        if role.is_copy:
            return _TEMPLATE if change.in_spec or change.path == ("kind",) else IN_PLACE
        if role == CONTROL_PLANE or role.is_worker:
            check = self._desired.get(role.with_part(HEALTH_CHECK))
            if role.kind == DEPLOYMENT and change.path in DEADLINES and change.after is ABSENT:
                return _without_deadline(self._observed.objects[role])
            if ruling := remediation.of_parent(change, obj, check.object if check else None) or _of_rollout(change):
                return ruling
        if not change.in_spec:
            return IN_PLACE
        if role.is_worker:
            return _of_worker(role, change)
        if role == CONTROL_PLANE and kubeadm.is_kubeadm(obj):
            return _by_contract(change)[0] or _of_kubeadm(change, self._observed.objects[role])
        return self._of_provider(role, change, obj)

    def _unconfirmed(self, role: Role, change: Change) -> Ruling:
        ruling, obj = self._of(role, change), self._desired[role].object
        return ruling.uncertain(_SAME_AS_UNSET) if kubeadm.is_no_op_in_template(obj, change) else ruling

    def _of_move(self, role: Role, move: Change, withheld: Sequence[Change]) -> Ruling:
        """Rules on what the dry run of a move to another apiVersion does not show."""
        # No controller compares a template's content, so what it loses unseen replaces nothing.
        if not role.is_copy and precedence(version_of(move.after)) < precedence(version_of(move.before)):
            return self._unconverted(role, move).uncertain(_OLDER)
        rulings = (self._of(role, each) for each in withheld)
        return _of_any_machine(max(rulings, key=lambda each: each.impact, default=IN_PLACE).uncertain(_WITHHELD))

    def _unconverted(self, role: Role, change: Change) -> Ruling:
        """Rules on a move to another apiVersion from a local comparison, in which a field may only have moved."""
        if change.path == ("spec", "version"):
            return self._of(role, change)
        if change.path == API_VERSION and role.part != HEALTH_CHECK:
            change = Change(("spec", "*"), ABSENT, None)  # Stands for whatever the conversion may lose.
            if role == CONTROL_PLANE and kubeadm.is_kubeadm(self._desired[role].object):
                return Ruling(Impact.MAY_REPLACE, Trigger.ALL, _UNCONVERTED)
        return _of_any_machine(self._of(role, change).uncertain(_UNCONVERTED))

    def _of_provider(self, role: Role, change: Change, obj: Object) -> Ruling:
        kind, declared = obj["kind"], self._observed.reader.crd_index.rules
        found = providers.verdict(group_of(obj["apiVersion"]), kind, change.path, declared or ())
        promised, length = _by_contract(change) if role == CONTROL_PLANE else (None, 0)
        if promised and (not found or found[1] < length):
            return promised
        if declared is None:
            return Ruling(Impact.MAY_REPLACE, Trigger.ALL, "ReplacementRules cannot be read")
        verdict = found[0] if found else "MayReplacePools" if role == INFRASTRUCTURE_CLUSTER else "MayReplace"
        reason = f"the provider of {kind} decides" if found else f"no ReplacementRule says what {kind} does with it"
        if verdict == "InPlace" or (verdict == "MayReplacePools" and not self._has_pools):
            return IN_PLACE
        if verdict == "MayReplacePools":
            return Ruling(Impact.MAY_REPLACE, Trigger.POOLS, f"MachinePools may inherit it; {reason}")
        if verdict == "MayReplace":
            return Ruling(Impact.MAY_REPLACE, Trigger.ALL, reason)
        if not any(map(_has_value, (change.before, change.after))):
            return Ruling(Impact.MAY_REPLACE, Trigger.ALL, f"{kind} may take an empty value for none")
        return _TEMPLATE if role == CONTROL_PLANE else Ruling(Impact.REPLACES, Trigger.ALL)

    @functools.cached_property
    def _has_pools(self) -> bool:
        reader, scope = self._observed.reader, self._observed.scope
        try:
            return bool(reader.pools(scope.namespace, scope.name))
        except Unreadable:
            return reader.crd_index.find(keys.GROUP, POOL) is not None


def worst(changes: Iterable[Change]) -> Impact:
    return max((change.ruling.impact for change in changes), default=Impact.IN_PLACE)


def _of_any_machine(ruling: Ruling) -> Ruling:
    """Widens a ruling to every Machine, for when there is no configuration to compare theirs with."""
    return ruling._replace(trigger=Trigger.ALL) if ruling.trigger is Trigger.KUBEADM else ruling


def _of_rollout(change: Change) -> Ruling | None:
    """Rules on what starts or releases a rollout of Machines whose own specification stays as it is."""
    if change.path in DEADLINES:
        return Ruling(Impact.IN_PLACE if change.after is ABSENT else Impact.REPLACES, Trigger.DEADLINE)
    if change.path == (*_MACHINE, "metadata", "annotations", keys.CERTIFICATES_EXPIRY) and change.after is not ABSENT:
        return Ruling(Impact.MAY_REPLACE, Trigger.ALL, "with rollout.before, that date can roll every Machine")
    leaves_on_delete = change.path == STRATEGY and change.before == "OnDelete"
    if leaves_on_delete or (change.path == ("metadata", "annotations", keys.PAUSED) and change.after is ABSENT):
        cause = "leaving OnDelete" if leaves_on_delete else "lifting the pause"
        return Ruling(Impact.MAY_REPLACE, Trigger.BACKLOG, f"{cause} replaces every Machine that is out of date")
    return None


def _without_deadline(deployment: Object) -> Ruling:
    """Rules on removing `rollout.after`. During the rollout, the MachineSet that it had ruled out is current again."""
    total, current = (dig(deployment, "status", key) or 0 for key in ("replicas", "upToDateReplicas"))
    if current >= total:
        return Ruling(Impact.IN_PLACE, Trigger.DEADLINE)
    return Ruling(Impact.MAY_REPLACE, Trigger.DEADLINE, "its rollout is under way, and may be turned back")


def _of_worker(role: Role, change: Change) -> Ruling:
    if any(change.path[: len(path)] == path for path in MACHINE_SET_FIELDS):
        return _TEMPLATE
    if role.kind != DEPLOYMENT and change.path[1] == "failureDomains":
        return Ruling(Impact.MAY_REPLACE, Trigger.ALL, "the pool's provider decides")
    return IN_PLACE


def _by_contract(change: Change) -> tuple[Ruling | None, int]:
    matches = (path for path in _CONTRACT if change.path[: len(path)] == path)
    path = max(matches, key=len, default=())
    return _CONTRACT.get(path), len(path)


def _of_kubeadm(change: Change, plane: Object) -> Ruling:
    if change.path in EXPIRY_DAYS and change.after is not ABSENT:
        return Ruling(Impact.MAY_REPLACE, Trigger.CERTIFICATES, "it depends on when each Machine's certificates expire")
    if change.path[:2] != kubeadm.SPEC:
        return IN_PLACE
    before, after = (with_value(plane, change.path, value) for value in (change.before, change.after))
    first, joined = (
        kubeadm.differs(of(before), of(after), plane) for of in (kubeadm.first_config, kubeadm.joined_config)
    )
    if first and joined:
        return Ruling(Impact.REPLACES, Trigger.KUBEADM)
    if None in (first, joined):
        return Ruling(Impact.MAY_REPLACE, Trigger.KUBEADM, "at v1beta1, false or zero may count as unset")
    if first or joined:
        reason = f"the first Machine is made from {kubeadm.INIT}, and every later one from {kubeadm.JOIN}"
        return Ruling(Impact.MAY_REPLACE, Trigger.KUBEADM, reason)
    return IN_PLACE


def _has_value(value: Json) -> bool:
    return value is not ABSENT and bool(value)
