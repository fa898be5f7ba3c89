"""What a Deployment or a Pod says of the manager that it runs."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from api.objects import Object, Ref, dig, labels_of
from reconciler.core.gates import Gates
from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden
from reconciler.kube.resource import Resource

DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
PODS = Resource("v1", "Pod", "pods")
PROVIDER = "cluster.x-k8s.io/provider"
CORE = f"{PROVIDER}=cluster-api"
CORE_NAMESPACE = "capi-system"
TOPOLOGY_GATE = "ClusterTopology"

_FALSE = ("0", "f", "false")
_VERSION_TAG = re.compile(r":(v\d+\.\d+\.\d+[\w.-]*)(?:@|$)")
_VARIABLE = re.compile(r"\$\((\w+)\)")


@dataclass(frozen=True)
class ManagerProcess:
    ref: Ref
    args: tuple[str, ...]
    live: bool  # Whether it runs or is about to.
    is_core: bool = False
    image: str = ""
    user: str = ""  # Its service account, as the API server names it.

    @classmethod
    def of(cls, obj: Object) -> "ManagerProcess":
        if obj["kind"] == "Pod":
            # One that is being deleted works on until its grace period ends.
            pod, live = obj["spec"], dig(obj, "status", "phase") not in ("Succeeded", "Failed")
        else:
            pod, live = obj["spec"]["template"]["spec"], obj["spec"].get("replicas") != 0
        ref, containers = Ref.of(obj), pod["containers"]
        container = containers[manager_index(containers)]
        user = f"system:serviceaccount:{ref.namespace}:{pod.get('serviceAccountName') or 'default'}"
        is_core = labels_of(obj).get(PROVIDER) == "cluster-api"
        return cls(ref, tuple(_arguments(container)), live, is_core, container.get("image", ""), user)

    @property
    def version(self) -> str:
        """Returns the image's tag if that is a version, and otherwise nothing."""
        found = _VERSION_TAG.search(self.image)
        return found[1] if found else ""

    @property
    def gates(self) -> Mapping[str, bool]:
        """Returns the gates that are set; the last wins. An unreadable value, as from a ConfigMap, counts as on."""
        pairs = (gate.partition("=") for value in self.values("feature-gates") for gate in value.split(","))
        return {name.strip(): value.strip().lower() not in _FALSE for name, _, value in pairs if name.strip()}

    def has_gate(self, name: str) -> bool:
        """Returns whether an alpha gate, which is off by default, is on."""
        gates = self.gates
        unreadable = any(_VARIABLE.search(gate) for gate in gates)
        return gates.get(name, gates.get("AllAlpha", unreadable))

    @property
    def runs_topologies(self) -> bool:
        return self.live and self.has_gate(TOPOLOGY_GATE)

    def has_switch(self, flag: str) -> bool:
        return any(arg.lower() in (f"--{flag}", f"--{flag}=true") for arg in self.args)

    def value(self, flag: str) -> str:
        """Returns the flag's value, which is empty if it is not given or we cannot read it."""
        last = ["", *self.values(flag)][-1]
        return "" if _VARIABLE.search(last) else last

    def values(self, flag: str) -> Iterator[str]:
        for arg, following in zip(self.args, (*self.args[1:], ""), strict=False):
            name, equals, value = arg.partition("=")
            if name.replace("_", "-") == f"--{flag}":
                yield value if equals else following


def manager_index(containers: Sequence[Object]) -> int:
    return next((index for index, each in enumerate(containers) if each["name"] == "manager"), 0)


def _arguments(container: Object) -> list[str]:
    """Returns the manager's command line, with `$(NAME)` filled in where the Pod itself gives the value."""
    env = {each["name"]: each.get("value", "") for each in container.get("env", ()) if "valueFrom" not in each}
    written = (*container.get("command", ()), *container.get("args", ()))
    return [_VARIABLE.sub(lambda found: env.get(found[1], found[0]), arg) for arg in written]


async def list_managers(client: Client) -> list[ManagerProcess] | None:
    """Returns the managers of Cluster API and its providers, by their Deployments. None if those may not be read."""
    try:
        return [ManagerProcess.of(each) for each in await client.list(DEPLOYMENTS, selector=PROVIDER)]
    except Forbidden:
        return None


def upstream_controllers(managers: Iterable[ManagerProcess]) -> list[ManagerProcess]:
    """Returns the core managers that run Cluster API's topology controller."""
    return [each for each in managers if each.is_core and each.runs_topologies]


def gates_beside(managers: Iterable[ManagerProcess], gates: Gates) -> Gates:
    """Returns the gates to simulate with: those given, and what these managers are seen to do."""
    in_place = any(each.live and each.has_gate("InPlaceUpdates") for each in managers)
    return replace(gates, in_place_updates=gates.in_place_updates or in_place)
