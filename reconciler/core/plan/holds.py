"""Decides whether a whole Cluster is kept from replacing or deleting machines: by the brake, or by its rollout."""

from api import keys
from api.objects import Object, annotations_of, dig
from reconciler.core import references
from reconciler.core.desired import release
from reconciler.core.desired.observed import Observed
from reconciler.core.desired.upgrade_state import WORKER_VERSION
from reconciler.core.desired.upgrades import UpgradeState
from reconciler.core.roles import BOOTSTRAP, DEPLOYMENT
from reconciler.core.versions import parse_version

BRAKE = f"annotation {keys.BRAKE} holds what would replace or delete machines"
_TURN = "what would replace or delete machines waits for this Cluster's turn in the rollout"
_WINDOW = "its maintenance window has closed, so the rest waits for the next"
_NO_JOIN = (
    "Cluster API makes no kubeadm worker of an older minor version than the control plane's, so workers are neither "
    "added nor remediated meanwhile (`topologist rollout promote` lets the upgrade finish)"
)
_SKIP_PREFLIGHT = "machineset.cluster.x-k8s.io/skip-preflight-checks"


def by_rollout(observed: Observed, state: UpgradeState, now: float, *, paced: bool) -> str:
    """Says why the rollout holds the Cluster, or returns nothing if it does not."""
    scope, plane = observed.scope, state.control_plane
    if scope.gates.upstream or not plane or state.creating:
        return ""
    is_withheld = release.is_withheld(scope.object, scope.blueprint, paced=paced)
    if not is_withheld and now <= release.released_until(scope.object):
        return ""
    workers = (observed.objects[role] for role in observed.workers() if role.kind == DEPLOYMENT)
    cannot_join = bool(state.plans) and any(_cannot_join(each, plane.version) for each in workers)
    if cannot_join and not is_withheld and state.plans.workers[:1] == (plane.version,):
        return ""  # This is no safe point to stop at. The next one is when the workers have that version too.
    return "; ".join([_TURN if is_withheld else _WINDOW, *([_NO_JOIN] if cannot_join else [])])


def _cannot_join(deployment: Object, plane_version: str) -> bool:
    """Returns whether the preflight check KubeadmVersionSkew keeps its MachineSets from making Machines."""
    bootstrap = references.target(deployment, references.WORKER_PATHS[BOOTSTRAP])
    skipped = {each.strip() for each in annotations_of(deployment).get(_SKIP_PREFLIGHT, "").split(",")}
    if not bootstrap or bootstrap.kind != "KubeadmConfigTemplate" or skipped & {"All", "KubeadmVersionSkew"}:
        return False
    return parse_version(dig(deployment, *WORKER_VERSION) or plane_version).minor != parse_version(plane_version).minor
