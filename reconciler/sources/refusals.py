"""The API server's refusals, worded for a condition."""

from api import keys
from api.errors import UserError
from api.objects import Json, Object, group_of
from reconciler.core.desired.variables import value_lists
from reconciler.core.plan.redact import redact
from reconciler.kube.errors import ApiError, Conflict, Unreachable

# The server answers 500 to these, before it has stored anything.
_EARLY_FAILURES = ("failed to create typed patch object", "failed calling webhook")


def explain(error: ApiError, request: Object, cluster: Object | None) -> UserError:
    """With the server's cause, less the values of the request and of the Cluster's variables."""
    secrets: list[Json] = [] if group_of(request["apiVersion"]) == keys.GROUP else [request.get("spec")]
    for _, _, variables in value_lists(cluster or {}):
        secrets += [variable.get("value") for variable in variables]
    causes = [": ".join(filter(None, (each.get("field"), each.get("message")))) for each in error.causes]
    detail = "; ".join(sorted(redact(cause, *secrets) for cause in causes)) or redact(error.message, *secrets)
    return UserError(f"{error}: {' '.join(detail.split())}" if detail else str(error))


def is_transient(error: UserError) -> bool:
    """Whether trying again is likely to be all that it takes."""
    if isinstance(error, ApiError) and error.status == 500:  # Such as when etcd is slow.
        return not any(text in error.message for text in _EARLY_FAILURES) and "conversion" not in error.message
    return isinstance(error, Conflict | Unreachable) or (
        isinstance(error, ApiError) and error.status in (401, 429, 502, 503, 504)
    )


def is_final(error: UserError) -> bool:
    """Whether the server saw the write and certainly did not make it."""
    if not isinstance(error, ApiError) or is_transient(error):
        return False
    return not error.maybe_written or any(text in error.message for text in _EARLY_FAILURES)
