"""The rules for an edit to a Cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pydantic.alias_generators import to_camel

from api import keys
from api.cluster import Cluster
from api.clusterclass import ClusterClass
from api.errors import UserError
from api.objects import Object, Ref, dig, name_of
from api.text import first_few
from reconciler.compat.schema.violation import FORBIDDEN
from reconciler.core.desired.hooks import AFTER_UPGRADE, pending_hooks
from reconciler.core.desired.normalise import VERSION
from reconciler.core.desired.stuck_upgrades import way_out_of_upgrade
from reconciler.core.desired.upgrade_state import WORKER_VERSION, control_plane_state, deployment_rolls, pool_rolls
from reconciler.core.questions import Asking, KubeletVersions, ask
from reconciler.core.validation.clusters import CLASS_REF
from reconciler.core.validation.finding import Finding
from reconciler.core.versions import Version, VersionError, parse_version

SKIP_CLASS_CHECK = "unsafe.topology.cluster.x-k8s.io/disable-update-class-name-check"
SKIP_VERSION_CHECK = keys.SKIP_VERSION_CHECK


@dataclass(frozen=True)
class Running:
    """The objects that tell whether a Cluster has reached its version."""

    control_plane: Object | None
    deployments: Sequence[Object] = ()
    machines: Sequence[Object] = ()
    pools: Sequence[Object] = ()


def check_fields_kept(old: Cluster, new: Cluster) -> Iterator[Finding]:
    for field in "control_plane_ref", "infrastructure_ref", "topology":
        if getattr(old.spec, field) and not getattr(new.spec, field):
            yield Finding("field-removed", ("spec", to_camel(field)), "cannot be removed", FORBIDDEN)
    if new.spec.topology and not old.spec.topology and SKIP_CLASS_CHECK not in new.metadata.annotations:
        cause = f"cannot be set on an existing Cluster, unless that is annotated {SKIP_CLASS_CHECK}"
        yield Finding("topology-added", CLASS_REF, cause, FORBIDDEN)


def changes_version(old: Cluster, new: Cluster) -> bool:
    """Returns whether the version changes in a way that must be checked."""
    before, after = _version(old), _version(new)
    return bool(before and after and before != after) and SKIP_VERSION_CHECK not in new.metadata.annotations


def check_version_step(old: Cluster, new: Cluster, cls: ClusterClass) -> Iterator[Finding]:
    """Checks a version change, giving at most one finding. If there is none, `check_at_rest` decides."""
    before, after = _version(old), _version(new)
    if old.spec.topology and not before:
        yield Finding("version", VERSION, "the Cluster's present version cannot be read")
    if not (before and after and changes_version(old, new)):
        return
    has_plan = cls.spec.kubernetes_versions or cls.spec.upgrade.external.generate_upgrade_plan_extension
    if after.precedence[:3] < before.precedence[:3]:
        yield Finding("version-decreased", VERSION, f"cannot be decreased from {before} to {after}")
    elif not has_plan and (after.major, after.minor) > (before.major, before.minor + 1):
        cause = f"cannot skip a minor version from {before} to {after}, unless the class lists kubernetesVersions"
        yield Finding("version-skipped", VERSION, cause)
    elif AFTER_UPGRADE in pending_hooks({"metadata": new.metadata.wire()}):
        # Cluster API's end-to-end specs look for the words from the hook's name on.
        cause = f'cannot be changed while the "{AFTER_UPGRADE}" hook is still blocking'
        yield Finding("upgrade-under-way", VERSION, cause)


def check_at_rest(old: Object, running: Running) -> Asking[list[Finding]]:
    """Checks that everything in the Cluster runs its current version before it takes a new one."""
    version = parse_version(dig(old, *VERSION))
    try:
        causes = list(_control_plane_causes(running.control_plane, version))
        behind = [
            each for each in running.deployments if _lags(each, version) or deployment_rolls(each, running.machines)
        ]
        for pool in running.pools:
            if _lags(pool, version) or (yield from _pool_rolls(Ref.of(old), pool)):
                behind.append(pool)
    except (UserError, VersionError) as error:
        return [unknown_progress(str(error))]
    if behind:
        names = [f"{each['kind']} {name_of(each)}" for each in behind]
        causes.append(f"these have not reached {version}: {first_few(sorted(names))}")
    return [Finding("upgrade-under-way", VERSION, f"cannot be changed yet: {'; '.join(causes)}")] if causes else []


def with_way_out(finding: Finding, old: Object, plane: Object | None) -> Finding:
    """Adds to a refused change of version how to leave one that the control plane has not reached."""
    try:
        if not plane:
            return finding
        advice, current = way_out_of_upgrade(plane), dig(plane, "spec", "version")
        if not advice and parse_version(current) != parse_version(dig(old, *VERSION)):
            advice = f"To stay at {current}, annotate the Cluster with {SKIP_VERSION_CHECK} for this one change"
    except (UserError, VersionError):
        return finding
    return replace(finding, message=f"{finding.message}. {advice}") if advice else finding


def unknown_progress(cause: str) -> Finding:
    return Finding("upgrade-under-way", VERSION, f"cannot be changed, since an upgrade may be under way: {cause}")


def _version(cluster: Cluster) -> Version | None:
    try:
        return parse_version(cluster.spec.topology.version) if cluster.spec.topology else None
    except VersionError:
        return None


def _control_plane_causes(plane: Object | None, version: Version) -> Iterator[str]:
    if plane is None:
        yield "the control plane does not exist"
        return
    state = control_plane_state(plane)
    if parse_version(state.version) != version:
        yield f"the control plane is at {state.version} and has not taken {version}"
    elif state.provisioning:
        yield "the control plane is provisioning"
    elif state.upgrading:
        yield f"the control plane is upgrading to {version}"


def _lags(worker: Object, version: Version) -> bool:
    return parse_version(dig(worker, *WORKER_VERSION) or "") != version


def _pool_rolls(cluster: Ref, pool: Object) -> Asking[bool]:
    if (rolls := pool_rolls(pool)) is not None:
        return rolls
    nodes = tuple(node["name"] for node in pool["status"]["nodeRefs"])
    return (yield from ask(KubeletVersions(cluster, nodes))) != {dig(pool, *WORKER_VERSION)}
