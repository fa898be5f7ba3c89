"""What `switch` checks before it changes anything, and which Clusters it takes."""

from collections.abc import Collection, Sequence

from api import keys
from api.errors import UserError
from api.objects import Ref, is_deleting, labels_of
from api.selector import parse_selector
from reconciler.commands.doctor.diagnosis import Step, controller_faults, diagnose, orphans
from reconciler.commands.doctor.survey import Survey, may_watch
from reconciler.commands.flags import qualified
from reconciler.core.handover import InCharge, is_marked
from reconciler.core.validation.class_updates import clusters_named
from reconciler.kube.client import Client
from reconciler.sources import fence
from reconciler.sources.managers import TOPOLOGY_GATE, ManagerProcess, upstream_controllers


def check_readable(found: Survey) -> None:
    if found.unread:
        raise UserError(f"cannot check the management cluster: {found.unread[0]}")
    if not found.core_deployments:
        raise UserError(diagnose(found).faults[0])


def choose(found: Survey, names: Sequence[str], selector: str | None, namespace: str | None) -> set[Ref]:
    """Returns the Clusters with these names or labels. A namespace of None stands for all."""
    known = {Ref.of(each): each for each in found.clusters}
    if selector is None:
        parts = (qualified(name, namespace) for name in names)
        chosen = {Ref(keys.GROUP, "Cluster", home or "", name) for home, name in parts}
        if missing := sorted(chosen - known.keys()):
            raise UserError(f"{missing[0]} does not exist, or has no spec.topology")
        return chosen
    if not (terms := parse_selector(selector)):
        raise UserError("-l: the selector is empty; --all takes every Cluster")
    near = {ref: each for ref, each in known.items() if namespace in (None, ref.namespace)}
    if not (chosen := {ref for ref, each in near.items() if all(term.holds(labels_of(each)) for term in terms)}):
        where = f" in namespace {namespace}; -A looks in all" if namespace else ""
        raise UserError(f"no Cluster with a topology matches {selector}{where}")
    return chosen


async def check(
    client: Client, found: Survey, to: InCharge, chosen: Collection[Ref] | None, version: str | None
) -> None:
    """Raises UserError unless the switch may begin. Going back needs nothing of topologist's controller."""
    if chosen is not None and diagnose(found).step is Step.HANDED_OVER:
        raise UserError(
            f"the core manager has {TOPOLOGY_GATE} off, so it can take no Cluster until all go back: use --all"
        )
    if not (running := [each for each in found.core if each.live and each.ref.kind == "Deployment"]):
        raise UserError(f"{found.core[0].ref} is scaled to 0: scale it up")
    if to is InCharge.CLUSTER_API:
        return
    if not found.controllers:
        raise UserError("topologist's controller is not running: install it first, as in docs/switching.md")
    clusters = [each for each in found.clusters if chosen is None or Ref.of(each) in chosen]
    if faults := [*controller_faults(found), *orphans(found, clusters)]:
        raise UserError("; ".join(faults))
    for manager in upstream_controllers(found.core):
        check_version(manager, version, by_cluster=chosen is not None)
    if chosen is None:
        return
    if running[1:]:
        raise UserError(f"both {running[0].ref} and {running[1].ref} run a core manager, and the fence holds back one")
    if deleting := [each for each in clusters if is_deleting(each) and not is_marked(each)]:
        raise UserError(f"a deletion stays with Cluster API, so leave out {clusters_named(deleting)}")
    for manager in (each.manager for each in found.controllers):
        if not await may_watch(client, manager, (fence.POLICIES, fence.BINDINGS)):
            raise UserError(
                f"{manager.ref} may not watch {fence.POLICIES} and their bindings: upgrade its chart or RBAC"
            )


def check_version(manager: ManagerProcess, stated: str | None, *, by_cluster: bool) -> None:
    """Refuses a release that the switch has not been checked against. The gate is the same in every patch release."""
    stated = stated and f"v{stated.removeprefix('v')}"
    if manager.version and stated and stated != manager.version:
        raise UserError(f"--upstream-version is {stated}, but {manager.ref} runs {manager.image}")
    if not (version := manager.version or stated):
        raise UserError(f"{manager.ref} runs {manager.image}, whose tag is no version: give it with --upstream-version")
    minors = tuple(f"{each.rpartition('.')[0]}." for each in fence.CHECKED_VERSIONS)
    if version not in fence.CHECKED_VERSIONS and (by_cluster or not version.startswith(minors)):
        checked = ", ".join(fence.CHECKED_VERSIONS)
        what = "a hand-over by Cluster" if by_cluster else "the switch"
        raise UserError(f"{manager.ref} runs {version}, and {what} has been checked only against {checked}")
