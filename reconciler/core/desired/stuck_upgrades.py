"""Explains upgrades that cannot finish, and how to leave them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from api import keys
from api.objects import Object, dig, labels_of, name_of
from reconciler.core.desired.observed import Observed
from reconciler.core.desired.upgrade_state import WORKER_VERSION, control_plane_state, reported_versions
from reconciler.core.roles import POOL, Role
from reconciler.core.versions import VersionError, parse_version


def misspelt_version(plane: Object) -> str:
    """Explains an upgrade that never ends, as the control plane reports its version with another suffix. Or ""."""
    if not control_plane_state(plane).upgrading:
        return ""
    wanted, reported = parse_version(plane["spec"]["version"]), list(map(parse_version, reported_versions(plane)))
    if len(reported) > 1 or reported[0].precedence[:3] != wanted.precedence[:3]:
        return ""
    return (
        f"{plane['kind']} reports {reported[0]}, which counts as earlier than {wanted}. If it means the same release, "
        f"the upgrade never ends; {_way_back(plane, str(reported[0]))}"
    )


def _way_back(plane: Object, version: str) -> str:
    """Says how to give up an upgrade that the control plane has been given and cannot finish."""
    return (
        f"annotate the Cluster with {keys.SKIP_VERSION_CHECK}, set spec.topology.version to {version}, set "
        f"spec.version of {plane['kind']} {name_of(plane)} to the same by hand, and remove the annotation"
    )


def way_out_of_upgrade(plane: Object) -> str:
    """Says how to leave a version that the control plane has not reached. Returns "" if it has."""
    state = control_plane_state(plane)
    if not (state.provisioning or state.upgrading):
        return ""
    version = "one that does" if state.provisioning else f"{reported_versions(plane)[0]} or one that does"
    lead = f"If {state.version} does not exist, so that no Machine has come up with it"
    return misspelt_version(plane) or f"{lead}, {_way_back(plane, version)}"


def misspelt_by_nodes(observed: Observed, workers: Iterable[Role]) -> Iterator[str]:
    """Explains each worker whose upgrade never ends, as its Nodes report its version with another suffix."""
    for role in sorted(observed.objects.keys() & workers):
        wanted = dig(observed.objects[role], *WORKER_VERSION)
        for reported in sorted(_kubelet_versions(observed, role, wanted) - {wanted, ""}):
            with suppress(VersionError):
                if parse_version(reported).precedence[:3] == parse_version(wanted or "").precedence[:3]:
                    yield (
                        f"the Nodes of {role} report {reported} for {wanted}. If that means the same release, the "
                        "upgrade never ends; spec.topology.version must be spelt as the Nodes spell it"
                    )


def _kubelet_versions(observed: Observed, role: Role, wanted: str) -> set[str]:
    """Returns what a pool's Nodes report, or those of a MachineDeployment's Machines that have the version."""
    if role.kind == POOL:
        return {each["version"] for each in dig(observed.objects[role], "status", "versions") or []}
    return {
        dig(machine, "status", "nodeInfo", "kubeletVersion") or ""
        for machine in observed.of_cluster(keys.API_VERSION, "Machine")
        if labels_of(machine).get(keys.DEPLOYMENT_NAME) == role.name and dig(machine, "spec", "version") == wanted
    }
