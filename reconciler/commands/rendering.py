"""The objects that Clusters in files would get, for `render`, `test` and the Python API."""

from api.objects import Object
from reconciler.core.plan.steps import Create, PatchCluster, Plan


def objects_by_role(plan: Plan) -> dict[str, Object]:
    """Returns the Cluster, then its objects in the order of their creation."""
    steps = (step for kind in (PatchCluster, Create) for step in plan.steps if isinstance(step, kind))
    return {str(step.role): step.object for step in steps}
