"""Reads from a control plane or a worker what a class or a topology would have to say of it, variables apart."""

from api import keys
from api.duration import parse_duration
from api.errors import InvalidObject
from api.objects import Object, Ref, annotations_of, dig, drop, present, put, same, without
from reconciler.core.adopt.survey import Survey, machine_metadata
from reconciler.core.desired.specs import MACHINE_TEMPLATE, NODE_STARTUP_SECONDS, TIMEOUTS
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, HEALTH_CHECK, NAME_LABELS, Role
from reconciler.core.validation.machines import is_autoscaled

# Controllers put these on every Machine, whatever its template says.
_SYSTEM_LABELS = (keys.CLUSTER_NAME, keys.OWNED, keys.MACHINE_SET_DEPLOYMENT, *NAME_LABELS.values())
_REPLICAS_MANAGED_BY = "cluster.x-k8s.io/replicas-managed-by"
_DEFAULT_ROLLOUT = {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}
_STARTUP = ("checks", "nodeStartupTimeoutSeconds")
_METADATA = ("labels", "annotations")


def shared_settings(entries: list[Object]) -> Object:
    """Returns what all of these members' settings agree on, for their class. Where machines are is left to each."""
    first, *others = entries
    agreed = {key: value for key, value in first.items() if all(same(value, each.get(key)) for each in others)}
    metadata = {
        part: {
            key: value
            for key, value in (dig(first, "metadata", part) or {}).items()
            if all(dig(each, "metadata", part, key) == value for each in others) and not is_autoscaled({key: value})
        }
        for part in _METADATA
    }
    agreed = without(agreed, ["metadata", "failureDomain", "failureDomains"])
    agreed = without(agreed, ["rollout"]) if agreed.get("rollout") == _DEFAULT_ROLLOUT else agreed
    return present(metadata=present(**metadata), **agreed)


def topology_entry(survey: Survey, role: Role, class_entry: Object) -> Object:
    """Returns a member's entry in the topology: its replicas, and each setting that its class does not give it."""
    member, entry = survey.objects[role], settings_of(survey, role)
    for part in _METADATA:
        for key, value in (dig(class_entry, "metadata", part) or {}).items():
            if dig(entry, "metadata", part, key) == value:
                entry = drop(entry, ("metadata", part, key))
    given = {"rollout": _DEFAULT_ROLLOUT, **class_entry, "healthCheck": _tidy(class_entry.get("healthCheck", {}))}
    entry = {key: value for key, value in entry.items() if not same(value, given.get(key))}
    if role in survey.other_checks and given["healthCheck"]:
        entry["healthCheck"] = {"enabled": False}  # Or its Machines would have two.
    annotations = {**(dig(class_entry, "metadata", "annotations") or {}), **annotations_of(member)}
    is_scaled_by_others = role.is_worker and (is_autoscaled(annotations) or _REPLICAS_MANAGED_BY in annotations)
    return present(replicas=None if is_scaled_by_others else dig(member, "spec", "replicas")) | entry


def settings_of(survey: Survey, role: Role) -> Object:
    """Returns the settings, in the form that a class and a topology share."""
    member = survey.objects[role]
    spec = member.get("spec") or {}
    machine = _control_plane_machine(member) if role == CONTROL_PLANE else spec["template"]["spec"]
    found = {key: machine.get(key) for key in ("failureDomain", "minReadySeconds", "readinessGates", "taints")}
    deletion = {**(machine.get("deletion") or {}), **(spec.get("deletion", {}) if role.kind == DEPLOYMENT else {})}
    return present(
        metadata=_metadata(role, member),
        **found,
        failureDomains=spec.get("failureDomains") if role.is_worker else None,
        deletion=deletion,
        rollout=present(strategy=dig(spec, "rollout", "strategy")) if role.kind == DEPLOYMENT else None,
        healthCheck=_health_check(survey, role),
    )


def _metadata(role: Role, member: Object) -> Object:
    """Returns what its Machines have. The member's own labels stay on it, since a topology would pass them on."""
    given = machine_metadata(role, member)
    scaling = {key: value for key, value in annotations_of(member).items() if is_autoscaled({key: value})}
    return present(
        labels=without(given.get("labels") or {}, _SYSTEM_LABELS),
        annotations=without({**(given.get("annotations") or {}), **scaling}, [keys.IDENTITY]),
    )


def _control_plane_machine(plane: Object) -> Object:
    """Returns what a control plane says of its Machines, in the layout of contract v1beta2."""
    template = dig(plane, *MACHINE_TEMPLATE)
    machine = dig(template, "spec") or template or {}
    if not isinstance(machine, dict) or not isinstance(machine.get("deletion", {}), dict):
        raise InvalidObject(Ref.of(plane), MACHINE_TEMPLATE, "does not follow Cluster API's contract")
    for timeout in (each for each in TIMEOUTS if each in machine):
        try:
            machine = put(machine, ("deletion", f"{timeout}Seconds"), int(parse_duration(machine[timeout])))
        except ValueError as error:
            raise InvalidObject(Ref.of(plane), (*MACHINE_TEMPLATE, timeout), str(error)) from None
    return {key: machine.get(key) for key in ("deletion", "readinessGates", "taints")}


def _health_check(survey: Survey, role: Role) -> Object:
    if not (check := survey.objects.get(role.with_part(HEALTH_CHECK))):
        return {}
    limit = dig(survey.objects[role], "spec", "remediation") if role.kind == DEPLOYMENT else None
    remediation = {**check["spec"].get("remediation", {}), **(limit or {})}
    block = present(checks=check["spec"].get("checks"), remediation=remediation)
    return _tidy(block or put({}, _STARTUP, NODE_STARTUP_SECONDS))


def _tidy(block: Object) -> Object:
    """Drops a health check's default timeout, unless it is all that says that there is a check."""
    return (drop(block, _STARTUP) if dig(block, *_STARTUP) == NODE_STARTUP_SECONDS else block) or block
