"""The objects that a Cluster would get if it were created now."""

from api.base import parse
from api.cluster import Cluster
from api.objects import Object, drop, put, without
from reconciler.core import references
from reconciler.core.gates import Gates
from reconciler.core.plan.planner import Options, plan_cluster
from reconciler.core.plan.steps import Create, PatchCluster, Plan
from reconciler.core.questions import resolve
from reconciler.core.reader import ObjectSet
from reconciler.sources.files.fileset import FileSet, gates_for

_SET_BY_SERVER = ("resourceVersion", "generation", "creationTimestamp", "managedFields")


def first_reconcile(files: FileSet, cluster: Object, gates: Gates) -> Plan:
    """A Cluster that was exported from a server is taken as new, since its objects are not among the files."""
    parse(Cluster, cluster)
    cluster = put(without(cluster, ("status",)), ("metadata",), without(cluster["metadata"], _SET_BY_SERVER))
    for path in references.CLUSTER_PATHS.values():
        cluster = drop(cluster, path)
    blueprint = files.blueprint_for(cluster)
    return resolve(
        plan_cluster(cluster, blueprint, ObjectSet(), Options(gates_for(blueprint.cls, gates))), files.answer
    )


def objects_of(plan: Plan) -> list[Object]:
    """The Cluster, then its objects in the order of their creation."""
    return [step.object for kind in (PatchCluster, Create) for step in plan.steps if isinstance(step, kind)]
