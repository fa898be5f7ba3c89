"""Changes the management cluster around the Clusters: the fence, both sets of webhooks, and the core manager's gate.

Each function may be called again with the same result.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files

from api import keys
from api.errors import UserError
from api.objects import Object, Ref, annotations_of, dig, labels_of, name_of, put
from reconciler.commands.doctor.survey import CLUSTER_WEBHOOKS, CONFIGURATIONS, OFF, WEBHOOKS, Survey, Webhook
from reconciler.commands.switch.policies import FIELD_MANAGER, fence_objects
from reconciler.compat import goyaml
from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound
from reconciler.kube.resource import Resource
from reconciler.sources import fence
from reconciler.sources.managers import CORE_NAMESPACE, DEPLOYMENTS, TOPOLOGY_GATE, ManagerProcess, manager_index
from reconciler.webhooks import teardown

# Conditions for Cluster API's entries. The first is the one in config/switch.
TURNED_OFF = {"name": "served-by-topologist", "expression": OFF}
SKIPS_OURS = {"name": "not-handed-over", "expression": fence.NOT_HANDED_OVER}
_ONLY_OURS = {"name": "handed-over", "expression": fence.HANDED_OVER}
_REGISTERED_BY = f"{keys.OWN_PREFIX}registered-by"
_SHIPPED_NAMESPACE = "topologist-system"
_ROLES = Resource("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", namespaced=False)
_RESOURCES = {**CONFIGURATIONS, **{each.kind: each for each in (fence.POLICIES, fence.BINDINGS)}}
_HELM_LABEL, _HELM_PREFIX = "app.kubernetes.io/managed-by", "meta.helm.sh/"


def wanted_fence(found: Survey) -> list[Object]:
    return fence_objects(found.core[0], {each.manager.user for each in found.controllers})


async def apply_fence(client: Client, found: Survey) -> None:
    for obj in await _owned(client, found, wanted_fence(found)):
        await client.apply(_RESOURCES[obj["kind"]], obj, manager=FIELD_MANAGER)


async def remove(client: Client, objects: Collection[Object]) -> None:
    for obj in objects:
        with suppress(NotFound):
            await client.delete(_RESOURCES[obj["kind"]], "", name_of(obj), uid=obj["metadata"]["uid"])


def registered_by_us(found: Survey) -> list[Object]:
    """Returns the webhook configurations that this command made. Any other is left to the chart or to kustomize."""
    ours = {Ref.of(each.configuration): each.configuration for each in found.entries if each.ours}
    return [each for each in ours.values() if _REGISTERED_BY in annotations_of(each)]


def wanted_webhooks(found: Survey, *, for_all: bool) -> list[Object]:
    """Returns the chart's webhook configurations, unless ours already answer for those Clusters."""
    answering = {
        each.path for each in found.webhooks if each.ours and not (for_all and fence.HANDED_OVER in each.conditions)
    }
    if answering.issuperset(WEBHOOKS if for_all else CLUSTER_WEBHOOKS):
        return []
    manager = found.controllers[0].manager
    homes = {_SHIPPED_NAMESPACE: manager.ref.namespace, CORE_NAMESPACE: found.core[0].ref.namespace}
    text = re.sub(
        "|".join(homes), lambda name: homes[name[0]], files(__package__).joinpath("webhooks.yaml").read_text()
    )
    # An entry that is there keeps its address and the CA that was injected.
    known = {each.name: each.configuration["webhooks"][each.index]["clientConfig"] for each in found.entries}
    wanted = []
    for shipped in (each.value for each in goyaml.load_all(text)):
        entries = [
            {**each, "clientConfig": known.get(each["name"], each["clientConfig"])}
            for each in shipped["webhooks"]
            if manager.has_gate("RuntimeSDK") or dig(each, "clientConfig", "service", "path") != teardown.PATH
        ]
        wanted.append({**shipped, "webhooks": entries if for_all else _narrowed(entries)})
    return wanted


async def register_webhooks(client: Client, found: Survey, *, for_all: bool) -> None:
    deployment = found.controllers[0].deployment
    # With these, and its own field manager, Helm can take the objects over when the chart is told to register them.
    release = {key: value for key, value in annotations_of(deployment).items() if key.startswith(_HELM_PREFIX)}
    for obj in await _owned(client, found, wanted_webhooks(found, for_all=for_all)):
        obj = put(obj, ("metadata", "annotations"), {**annotations_of(obj), **release, _REGISTERED_BY: FIELD_MANAGER})
        obj = put(obj, ("metadata", "labels", _HELM_LABEL), "Helm") if release else obj
        await client.apply(_RESOURCES[obj["kind"]], obj, manager="helm" if release else FIELD_MANAGER)


async def narrow_webhooks(client: Client, found: Survey) -> None:
    """Limits the webhooks that this command registered to the Clusters that were handed over one at a time."""
    for obj in registered_by_us(found):
        await client.update(_RESOURCES[obj["kind"]], {**obj, "webhooks": _narrowed(obj["webhooks"])})


def _narrowed(entries: Sequence[Object]) -> list[Object]:
    return [
        {**each, "matchConditions": [_ONLY_OURS]}
        for each in entries
        if each["name"].endswith(".cluster.topologist.dev")
    ]


async def _owned(client: Client, found: Survey, objects: Sequence[Object]) -> list[Object]:
    """Makes the installation's ClusterRole the owner, so that the objects go when topologist is uninstalled."""
    try:
        role = await client.get(_ROLES, "", found.controllers[0].manager.ref.name)
    except NotFound:
        return list(objects)
    owner = {
        "apiVersion": _ROLES.api_version,
        "kind": _ROLES.kind,
        "name": name_of(role),
        "uid": role["metadata"]["uid"],
    }
    return [put(obj, ("metadata", "ownerReferences"), [owner]) for obj in objects]


def their_entries(found: Survey, condition: Object) -> list[Webhook]:
    """Returns those of Cluster API's entries that the condition is for."""
    paths = CLUSTER_WEBHOOKS if condition == SKIPS_OURS else WEBHOOKS
    return [each for each in found.entries if not each.ours and each.path in paths]


def lacking(found: Survey, condition: Object, *, wanted: bool) -> list[Webhook]:
    """Returns those of Cluster API's entries where the condition has yet to be added, or removed."""
    return [each for each in their_entries(found, condition) if (condition["expression"] in each.conditions) != wanted]


def entry_patch(entry: Webhook, conditions: Sequence[Object]) -> list[Object]:
    at = f"/webhooks/{entry.index}"
    return [
        {"op": "test", "path": f"{at}/name", "value": entry.name},
        {"op": "add", "path": f"{at}/matchConditions", "value": list(conditions)},
    ]


def other_conditions(entry: Webhook, *ours: Object) -> list[Object]:
    stored = entry.configuration["webhooks"][entry.index].get("matchConditions") or ()
    return [each for each in stored if each["expression"].strip() not in [own["expression"] for own in ours]]


async def set_condition(client: Client, found: Survey, condition: Object, *, wanted: bool) -> None:
    for entry in lacking(found, condition, wanted=wanted):
        patch = entry_patch(entry, [*other_conditions(entry, condition), *([condition] if wanted else [])])
        await client.json_patch(_RESOURCES[entry.configuration["kind"]], "", name_of(entry.configuration), patch)


def gate_argument(*, on: bool) -> str:
    """Returns the flag. A later --feature-gates adds to an earlier one, so the other gates stay as they are."""
    return f"--feature-gates={TOPOLOGY_GATE}={str(on).lower()}"


def to_flip(found: Survey, *, on: bool) -> list[Object]:
    return [each for each in found.core_deployments if ManagerProcess.of(each).has_gate(TOPOLOGY_GATE) != on]


async def set_gate(client: Client, found: Survey, *, on: bool) -> None:
    for deployment in to_flip(found, on=on):
        containers = deployment["spec"]["template"]["spec"]["containers"]
        index, manager, undone = manager_index(containers), ManagerProcess.of(deployment), gate_argument(on=not on)
        before = containers[index].get("args")
        args = [each for each in before or () if each != undone]
        if replace(manager, args=tuple(each for each in manager.args if each != undone)).has_gate(TOPOLOGY_GATE) != on:
            args.append(gate_argument(on=on))
        at = f"/spec/template/spec/containers/{index}/args"
        patch = [{"op": "test", "path": at, "value": before}, {"op": "add", "path": at, "value": args}]
        await client.json_patch(DEPLOYMENTS, *manager.ref[2:], patch)


def check_gate_is_ours_to_set(found: Survey, *, on: bool) -> None:
    """Refuses a Deployment that a tool would put back, which would swap the controllers with no check."""
    for deployment in to_flip(found, on=on):
        if tool := next(_tools_of(deployment), None):
            raise UserError(
                f"{tool} manages {Ref.of(deployment)}, and would undo the switch; --dry-run prints what to give it"
            )


def _tools_of(deployment: Object) -> Iterator[str]:
    owners = deployment["metadata"].get("ownerReferences") or ()
    marks = [*labels_of(deployment), *annotations_of(deployment)]
    if any(each["kind"] == "CoreProvider" for each in owners):
        yield "the Cluster API Operator"
    if any(".toolkit.fluxcd.io/" in each for each in marks):
        yield "Flux"
    if any(each.startswith("argocd.argoproj.io/") for each in marks):
        yield "Argo CD"
