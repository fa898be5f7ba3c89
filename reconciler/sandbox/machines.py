"""Keeps the Machines of one control plane or MachineDeployment, for the stand-in provider. No host is behind them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from api import keys
from api.objects import Object, Ref, dig, labels_of, name_of, put
from reconciler.core import references
from reconciler.core.plan.conditions import Outcome, with_condition
from reconciler.core.plan.impact.rules import DEADLINES, MACHINE_SET_FIELDS, STRATEGY
from reconciler.core.simulate.inventory import created, time_of
from reconciler.kube import wire
from reconciler.sandbox.client import Api, ApiError
from reconciler.sandbox.rolling import Host, next_step

MANAGER = "topologist-sandbox"
MANAGED_BY = "app.kubernetes.io/managed-by"
PROVISIONING, RUNNING, FAILED = "Provisioning", "Running", "Failed"
_BROKEN = "broken"
_REPLACING_FIELDS = [path[len(("spec", "template", "spec")) :] for path in MACHINE_SET_FIELDS]  # In a Machine's spec.


@dataclass(frozen=True)
class Group:
    """A control plane or a MachineDeployment, and what it asks for."""

    owner: Object
    template: Object  # The metadata and the spec of each Machine.
    replicas: int

    def is_up_to_date(self, spec: Object, since: datetime | None) -> bool:
        """Returns whether a Machine, or a MachineSet, with that Machine spec and that time of creation may stay."""
        deadlines = filter(None, (time_of(dig(self.owner, *path)) for path in DEADLINES))
        if since and any(since < each <= datetime.now(UTC).replace(microsecond=0) for each in deadlines):
            return False
        return all(dig(spec, *path) == dig(self.template["spec"], *path) for path in _REPLACING_FIELDS)

    def host(self, machine: Object) -> Host:
        is_up_to_date = self.is_up_to_date(machine["spec"], created(machine))
        return Host(is_up_to_date, phase(machine) == RUNNING, str(created(machine)), name_of(machine))


def phase(machine: Object) -> str:
    return str(dig(machine, "status", "phase", default=PROVISIONING))


def is_broken(api: Api, ref: Ref | None) -> bool:
    """Returns whether a machine template, or a pool's infrastructure, has an image or a size that never boots."""
    if not ref or not ref.kind.startswith("ExampleMachine"):
        return False
    found = api.find(f"{ref.kind}.{ref.group}", ref.name, ref.namespace)
    spec = dig(found, "spec", "template", "spec") or dig(found, "spec")
    return any(_BROKEN in str(dig(spec, field)) for field in ("image", "size"))


def keep_machines(api: Api, group: Group, machines: Sequence[Object], sets: Sequence[Object] | None) -> list[Object]:
    """Takes one step, and returns the Machines that are left. `sets` is None for a control plane."""
    machines = [_report(api, group, each, _booted(api, each)) for each in machines]
    on_delete = dig(group.owner, *STRATEGY) == "OnDelete"
    step = next_step([group.host(each) for each in machines], group.replicas, on_delete=on_delete)
    for machine in (each for each in machines if name_of(each) in step.delete):
        delete(api, machine)
    machines = [each for each in machines if name_of(each) not in step.delete]
    current = next((each for each in sets or () if _is_current_set(group, each)), None)
    if step.create and sets is not None and not current:
        spec = {key: group.owner["spec"][key] for key in ("clusterName", "selector", "template")}
        current = _create(api, "MachineSet", group.owner, group.template, {**spec, "replicas": step.create})
        sets = [*sets, current]
    template = group.template
    if current:
        template = put(template, ("metadata", "labels", keys.MACHINE_SET), name_of(current))
    for _ in range(step.create):
        new = _create(api, "Machine", current or group.owner, template, template["spec"])
        machines.append(_report(api, group, new, PROVISIONING))
    for each in sets or ():
        _resize(api, group, each, machines)
    return machines


def counts(group: Group, machines: Sequence[Object]) -> Object:
    hosts = [group.host(each) for each in machines]
    return replica_counts(len(hosts), sum(each.is_running for each in hosts), sum(each.is_up_to_date for each in hosts))


def replica_counts(total: int, running: int, up_to_date: int) -> Object:
    return {"replicas": total, "readyReplicas": running, "availableReplicas": running, "upToDateReplicas": up_to_date}


def report(api: Api, obj: Object, fields: Object, **conditions: Outcome) -> Object:
    """Sets fields and conditions of the status, unless it has them. Fails if the object has changed since its read."""
    generation, now = obj["metadata"]["generation"], wire.now()
    status = {**obj.get("status", {}), **fields}
    for kind, outcome in conditions.items():
        status["conditions"] = with_condition(status, kind, outcome, generation, now)["conditions"]
    return obj if status == obj.get("status") else api.replace_status({**obj, "status": status}, MANAGER)


def delete(api: Api, obj: Object) -> None:
    with contextlib.suppress(ApiError):
        api.request("DELETE", api.path_of(obj))


def _booted(api: Api, machine: Object) -> str:
    """Returns the phase of a Machine that was created in an earlier round."""
    if phase(machine) != PROVISIONING:
        return phase(machine)
    return FAILED if is_broken(api, references.target(machine, ("spec", "infrastructureRef"))) else RUNNING


def _report(api: Api, group: Group, machine: Object, new_phase: str) -> Object:
    fields: Object = {"phase": new_phase}
    if new_phase == RUNNING:
        fields["nodeInfo"] = {"kubeletVersion": machine["spec"].get("version", "")}
    ready = Outcome("True", "Ready") if new_phase == RUNNING else Outcome("False", new_phase)
    up_to_date = Outcome("True", "UpToDate") if group.host(machine).is_up_to_date else Outcome("False", "NotUpToDate")
    return report(api, machine, fields, Ready=ready, UpToDate=up_to_date)


def _is_current_set(group: Group, machine_set: Object) -> bool:
    return group.is_up_to_date(machine_set["spec"]["template"]["spec"], created(machine_set))


def _resize(api: Api, group: Group, machine_set: Object, machines: Sequence[Object]) -> None:
    """Makes a MachineSet follow its Machines. An old one goes with the last of them, which frees its templates."""
    own = [each for each in machines if labels_of(each).get(keys.MACHINE_SET) == name_of(machine_set)]
    if not own and not _is_current_set(group, machine_set):
        delete(api, machine_set)
        return
    name, namespace, status = name_of(machine_set), machine_set["metadata"]["namespace"], counts(group, own)
    if machine_set["spec"].get("replicas") != len(own):
        api.merge("MachineSet", name, {"spec": {"replicas": len(own)}}, namespace, MANAGER)
    if machine_set.get("status") != status:
        api.status("MachineSet", name, status, namespace)


def _create(api: Api, kind: str, owner: Object, template: Object, spec: Object) -> Object:
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {"name": name_of(owner), "uid": owner["metadata"]["uid"], "controller": True}
    metadata = {
        "generateName": f"{name_of(owner)}-",
        "namespace": owner["metadata"]["namespace"],
        "labels": {**labels_of(template), MANAGED_BY: MANAGER},
        "ownerReferences": [reference],
    }
    return api.create({"apiVersion": keys.API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}, MANAGER)
