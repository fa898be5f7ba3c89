"""Which values may be secret. A value is shown only where we can tell that it is not."""

import re
from enum import Enum

from api import keys
from api.objects import FieldPath, Json, same
from reconciler.core.desired.draft import Draft, Source
from reconciler.core.plan.changes import ABSENT
from reconciler.core.plan.privacy import is_private
from reconciler.core.plan.provenance import chain, in_force, value_at
from reconciler.core.roles import BOOTSTRAP, CLUSTER, CONTROL_PLANE, HEALTH_CHECK, Role


class _Masked(Enum):
    MASKED = "masked"


MASKED = _Masked.MASKED
_SECRET_NAME = re.compile(r"secret|passw|token|credential|private|key|cert|auth|user.?data|script|content", re.I)
# Several lines, a URL with a login, an assignment, or a long run without a break, as in a key.
_SECRET_TEXT = re.compile(r"\n|://[^/]*@|=|[A-Za-z0-9+_]{32}")
_CONTROL_PLANE_CONTRACT = ("version", "replicas", "rollout", "machineTemplate")
_KNOWN_ANNOTATION = re.compile(rf"([^/]*\.)?{re.escape(keys.GROUP)}/|{re.escape(keys.OWN_PREFIX)}")


def shown(role: Role, path: FieldPath, value: Json, draft: Draft | None) -> Json:
    """Returns `value`, or MASKED if it may be secret. `draft` is what is thought to have produced it."""
    if _holds_nothing(value):
        return value
    if draft and any(is_private(link.write.source) for link in in_force(chain(draft, path))):
        return MASKED
    if _is_public_field(role, path, value):
        return value
    # A value that no input accounts for may be an earlier value of a variable.
    if draft is None or not same(value, value_at(draft.object, path)):
        return MASKED
    # In a list of names and values, it is the name beside a value that says what it is.
    sibling = value_at(draft.object, (*path[:-1], "name")) if path[-1] == "value" else ""
    return MASKED if _may_be_secret(role, (*path, str(sibling)), value) else value


def said_by(source: Source, role: Role, path: FieldPath, value: Json) -> Json:
    """Masks like `shown`, for a value that one source gave and another may have overridden."""
    if _holds_nothing(value):
        return value
    is_doubtful = _may_be_secret(role, path, value) or path[-1] == "value"
    return MASKED if is_private(source) or (is_doubtful and not _is_public_field(role, path, value)) else value


def _holds_nothing(value: Json) -> bool:
    return value is ABSENT or value is None or isinstance(value, bool)


def _may_be_secret(role: Role, path: FieldPath, value: Json) -> bool:
    """Returns whether it may be secret. Credentials go in bootstrap data and the control plane's configuration."""
    if role.part == BOOTSTRAP or role == CONTROL_PLANE or "annotations" in path or _mentions_annotations(value):
        return True
    return _looks_secret([dict.fromkeys(map(str, path)), value])


def _is_public_field(role: Role, path: FieldPath, value: Json) -> bool:
    """Returns whether Cluster API defines the field, so that we know its meaning."""
    if "annotations" in path[:-1]:
        return bool(_KNOWN_ANNOTATION.match(str(path[-1])))
    if "annotations" in path or _mentions_annotations(value):
        return False
    if path[0] != "spec" or role.is_worker or role.part == HEALTH_CHECK:
        return True
    if role == CLUSTER:
        return "variables" not in path
    return role == CONTROL_PLANE and len(path) > 1 and path[1] in _CONTROL_PLANE_CONTRACT


def _mentions_annotations(value: Json) -> bool:
    return isinstance(value, dict) and ("annotations" in value or any(map(_mentions_annotations, value.values())))


def _looks_secret(value: Json) -> bool:
    if isinstance(value, dict):
        names = [*value, str(value.get("name", ""))]
        return any(map(_SECRET_NAME.search, names)) or _looks_secret(list(value.values()))
    if isinstance(value, list):
        return any(map(_looks_secret, value))
    return isinstance(value, str) and bool(_SECRET_TEXT.search(value))
