"""The sandbox's stand-in provider, which gives Clusters their Machines and the statuses that a rollout waits for.

It is a teaching aid, and not Cluster API: docs/sandbox.md lists what it leaves out.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from api import keys
from api.objects import Object, Ref, dig, is_deleting, name_of, present, put
from reconciler.core import references
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED, Outcome, find
from reconciler.core.plan.outcomes import paused
from reconciler.core.plan.scaling import REPLICAS
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, INFRASTRUCTURE, POOL, Role
from reconciler.core.simulate.inventory import default_replicas
from reconciler.sandbox import machines
from reconciler.sandbox.client import Api, ApiError
from reconciler.sandbox.machines import FAILED, MANAGED_BY, MANAGER, Group, phase, replica_counts, report
from reconciler.sandbox.provider import CONTROL_PLANE_KINDS

# From the best to the worst.
_READY, _STARTING, _DOWN = range(3)


def tend_clusters(api: Api) -> None:
    """Takes every Cluster one step further, and deletes the Machines that have lost their owner or their Cluster."""
    # The user may delete or guard anything here. That must not end the sandbox; the next round tries again.
    with contextlib.suppress(ApiError):
        _Round(api).run()


class _Round:
    def __init__(self, api: Api) -> None:
        self._api = api
        # Clusters are read first, so that one which says that it is reconciled is seen with all its workers.
        self._clusters = self._list("Cluster")
        self._planes: dict[Ref, Object] = {}
        for kind in CONTROL_PLANE_KINDS:
            with contextlib.suppress(ApiError):
                self._planes |= {Ref.of(each): each for each in self._list(kind)}
        self._workers: dict[tuple[str, str], list[Object]] = defaultdict(list)
        for worker in *self._list(DEPLOYMENT), *self._list(POOL):
            self._workers[worker["metadata"]["namespace"], worker["spec"]["clusterName"]].append(worker)
        # What the stand-in has made, by the uid of its owner.
        self._children: dict[str, list[Object]] = defaultdict(list)
        for kind in "MachineSet", "Machine":
            for child in self._list(kind, f"{MANAGED_BY}={MANAGER}"):
                owners = child["metadata"].get("ownerReferences") or [{}]
                self._children[owners[0].get("uid", "")].append(child)

    def run(self) -> None:
        in_use: set[str] = set()
        for cluster in self._clusters:
            owners = list(self._owners(cluster))
            in_use.update(_uid(each) for owner in owners for each in (owner, *self._children_of(owner)))
            if not paused(cluster):
                with contextlib.suppress(ApiError):
                    self._tend(cluster, owners)
        for uid in self._children.keys() - in_use:
            for child in self._children[uid]:
                machines.delete(self._api, child)

    def _list(self, kind: str, selector: str = "") -> list[Object]:
        return [each for each in self._api.list(kind, "", selector) if not is_deleting(each)]

    def _children_of(self, owner: Object) -> list[Object]:
        return self._children.get(_uid(owner), [])

    def _owners(self, cluster: Object) -> Iterator[Object]:
        ref = references.target(cluster, references.CLUSTER_PATHS[CONTROL_PLANE])
        if ref in self._planes:
            yield self._planes[ref]
        yield from self._workers[cluster["metadata"]["namespace"], name_of(cluster)]

    def _tend(self, cluster: Object, owners: Sequence[Object]) -> None:
        health = {}
        for owner in (each for each in owners if not paused(each)):
            if owner["kind"] == POOL:
                health[Ref.of(owner)] = self._tend_pool(owner)
            elif owner["kind"] == DEPLOYMENT:
                health[Ref.of(owner)] = self._tend_deployment(owner)
            else:
                health[Ref.of(owner)] = self._tend_control_plane(cluster, owner)
        if any(each["kind"] in CONTROL_PLANE_KINDS for each in owners):
            report(self._api, cluster, {}, Available=_availability(cluster, health))

    def _tend_control_plane(self, cluster: Object, plane: Object) -> int:
        version, replicas = dig(plane, "spec", "version"), _replicas(CONTROL_PLANE, plane)
        if not (ref := references.machine_template(plane)):
            self._report(plane, present(version=version))  # A hosted control plane has no Machines.
            return _READY
        infrastructure = {"apiGroup": ref.group, "kind": ref.kind, "name": ref.name}
        spec = {"clusterName": name_of(cluster), "bootstrap": {}, "infrastructureRef": infrastructure}
        labels = {keys.CLUSTER_NAME: name_of(cluster), keys.CONTROL_PLANE: ""}
        group = Group(plane, {"metadata": {"labels": labels}, "spec": spec | present(version=version)}, replicas)
        left = machines.keep_machines(self._api, group, self._children_of(plane), sets=None)
        status = machines.counts(group, left)
        if status["readyReplicas"] or not replicas:
            # It reports the new version once no Machine has another, and only then are the workers upgraded.
            others = (each["spec"].get("version") for each in left if each["spec"].get("version") != version)
            status |= present(version=next(others, version))
        self._report(plane, status)
        return _health(group, left)

    def _tend_deployment(self, deployment: Object) -> int:
        label = ("metadata", "labels", keys.MACHINE_SET_DEPLOYMENT)
        template = put(deployment["spec"]["template"], label, name_of(deployment))
        template = put(template, (*label[:2], keys.CLUSTER_NAME), deployment["spec"]["clusterName"])
        group = Group(deployment, template, _replicas(Role(DEPLOYMENT, name_of(deployment)), deployment))
        sets = self._children_of(deployment)
        left = machines.keep_machines(self._api, group, [one for each in sets for one in self._children_of(each)], sets)
        self._report(deployment, machines.counts(group, left))
        return _health(group, left)

    def _tend_pool(self, pool: Object) -> int:
        """Reports a MachinePool as up to date at once, as Cluster API does for one that has no Machines."""
        replicas = _replicas(Role(POOL, name_of(pool)), pool)
        is_broken = machines.is_broken(self._api, references.target(pool, references.WORKER_PATHS[INFRASTRUCTURE]))
        self._report(pool, replica_counts(replicas, 0 if is_broken else replicas, replicas))
        return _DOWN if is_broken and replicas else _READY

    def _report(self, owner: Object, status: Object) -> None:
        report(self._api, owner, {**status, "observedGeneration": owner["metadata"]["generation"]})


def _health(group: Group, left: Sequence[Object]) -> int:
    running = machines.counts(group, left)["readyReplicas"]
    if running >= group.replicas:
        return _READY
    return _DOWN if not running and any(phase(each) == FAILED for each in left) else _STARTING


def _availability(cluster: Object, health: dict[Ref, int]) -> Outcome:
    """A Cluster becomes Available once all of it runs, and stays so while it scales or gains a worker."""
    if down := [f"{ref.kind} {ref.name}" for ref, each in health.items() if each == _DOWN]:
        return Outcome("False", "NotAvailable", f"no machine of {', '.join(down)} has booted")
    is_complete = not dig(cluster, "spec", "topology") or dig(find(cluster, TOPOLOGY_RECONCILED), "status") == "True"
    if dig(find(cluster, "Available"), "status") == "True" or (is_complete and _STARTING not in health.values()):
        return Outcome("True", "Available")
    return Outcome("False", "NotAvailable", "its machines are starting")


def _replicas(role: Role, owner: Object) -> int:
    return max(int(dig(owner, *REPLICAS, default=default_replicas(role, owner, 0))), 0)


def _uid(obj: Object) -> str:
    return str(obj["metadata"]["uid"])
