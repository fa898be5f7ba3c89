"""The fence: admission policies by which the API server lets only one controller write to each Cluster."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from api import keys
from api.objects import Object, annotations_of, dig, name_of
from reconciler.core.handover import Handover, InCharge, has_variable
from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden
from reconciler.kube.resource import Resource
from reconciler.sources.managers import ManagerProcess, upstream_controllers

ADMISSION = "admissionregistration.k8s.io/v1"
POLICIES = Resource(ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", namespaced=False)
BINDINGS = Resource(
    ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", namespaced=False
)
LABEL = f"{keys.OWN_PREFIX}fence"
OBJECTS, CLUSTERS = "topologist-fence-objects", "topologist-fence-clusters"  # Each names a policy and its binding.
# Annotations on the policies: the user that they hold back, and an image that a person has named the version of.
CORE_USER, CORE_IMAGE = f"{keys.OWN_PREFIX}core-user", f"{keys.OWN_PREFIX}core-image"
# The releases of Cluster API whose controller has been seen to stop at the marker.
CHECKED_VERSIONS = ("v1.14.0",)
# Conditions of a webhook entry. Cluster API's would refuse the marker, so a Cluster that has it goes to ours.
HANDED_OVER = f"object != null && object.metadata.?labels[?'{keys.CONTROLLER}'].orValue('') == '{InCharge.TOPOLOGIST}'"
NOT_HANDED_OVER = f"!({HANDED_OVER})"


def fence_fault(objects: Iterable[Object], managers: Collection[ManagerProcess]) -> str:
    """Says why these policies and bindings do not hold back those core managers. Returns "" if they do."""
    found = {(each["kind"], name_of(each)): each for each in objects}
    for name in OBJECTS, CLUSTERS:
        policy, binding = (found.get((resource.kind, name)) for resource in (POLICIES, BINDINGS))
        if not policy:
            return f"{POLICIES.kind} {name} is missing"
        if "Deny" not in dig(binding, "spec", "validationActions", default=()):
            return f"{BINDINGS.kind} {name} is missing, or does not deny"
        notes = annotations_of(policy)
        for manager in managers:
            if manager.user != notes.get(CORE_USER):
                return f"{manager.ref} runs as {manager.user}, which {POLICIES.kind} {name} does not hold back"
            if manager.version not in CHECKED_VERSIONS and manager.image != notes.get(CORE_IMAGE):
                return f"{manager.ref} runs {manager.image}, which a hand-over by Cluster has not been checked against"
    return ""


async def list_fence(client: Client) -> list[Object]:
    return [each for resource in (POLICIES, BINDINGS) for each in await client.list(resource, selector=LABEL)]


def is_upstream_away(managers: Iterable[ManagerProcess], clusters: Iterable[Object]) -> bool:
    """Returns whether no core manager is seen, as during `clusterctl upgrade`, while single Clusters are handed over.

    The other Clusters then wait for it.
    """
    return not any(each.is_core and each.live for each in managers) and any(map(has_variable, clusters))


def handover_of(
    managers: Collection[ManagerProcess], clusters: Collection[Object], fence: Iterable[Object] | None
) -> Handover:
    """Works out how the Clusters are divided. If the fence could not be read, each Cluster's marker is believed."""
    if not (upstream := upstream_controllers(managers)) and not is_upstream_away(managers, clusters):
        return Handover()
    return Handover(upstream_active=True, fence_fault="" if fence is None else fence_fault(fence, upstream))


async def load_handover(client: Client, managers: Collection[ManagerProcess], clusters: Collection[Object]) -> Handover:
    handover = handover_of(managers, clusters, None)
    with suppress(Forbidden):
        return handover_of(managers, clusters, await list_fence(client)) if handover.upstream_active else handover
    return handover
