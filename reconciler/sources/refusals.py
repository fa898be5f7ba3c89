"""Describes the API server's refusals without the values that they quote."""

from api import keys
from api.errors import Transient, UserError
from api.objects import Json, Object, group_of
from reconciler.core.desired.variables import value_lists
from reconciler.core.plan.redact import redact
from reconciler.kube.errors import ApiError


def explain(error: ApiError, request: Object, cluster: Object | None) -> UserError:
    """Adds the server's cause to the error. A transient error has none worth showing, and keeps its type."""
    if isinstance(error, Transient):
        return error
    return UserError(": ".join(filter(None, (str(error), cause(error, request, cluster)))))


def cause(error: ApiError, request: Object, cluster: Object | None) -> str:
    """Returns the server's cause, less the values of the request and of the Cluster's variables."""
    secrets: list[Json] = [] if group_of(request["apiVersion"]) == keys.GROUP else [request.get("spec")]
    for _, _, variables in value_lists(cluster or {}):
        secrets += [variable.get("value") for variable in variables]
    causes = [": ".join(filter(None, (each.get("field"), each.get("message")))) for each in error.causes]
    detail = "; ".join(sorted(redact(each, *secrets) for each in causes)) or redact(error.message, *secrets)
    return " ".join(detail.split())
