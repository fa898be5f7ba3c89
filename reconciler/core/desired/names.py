"""Names in upstream's shapes, with the random part derived, so that a retry lands on the same object."""

import functools
import hashlib
import re

from api.common import Naming
from api.errors import InvalidObject
from api.objects import FieldPath, Object
from reconciler.compat import gotemplate
from reconciler.compat.budget import Budget, OverBudget
from reconciler.core.desired.scope import Scope
from reconciler.core.roles import DEPLOYMENT, INFRASTRUCTURE_CLUSTER, POOL, Role

PROBES = 16
_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_SUFFIX = 5
_MAX_LENGTH = 63
_ARGUMENTS = {DEPLOYMENT: "machineDeployment", POOL: "machinePool"}
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")


def candidate(scope: Scope, role: Role, probe: int, succeeds: str = "") -> str:
    """Returns the name to try for a new object in `role`, after `probe` others were taken.

    Changing how a name is derived would orphan what an interrupted reconcile of an earlier release left behind.
    """
    seed = f"{scope.cluster.metadata.uid or scope.ref}\n{role}\n{succeeds}\n{probe}"
    prefix = f"{scope.name}-{role.name}-" if role.name else f"{scope.name}-"
    if role.part:
        return prefix[: _MAX_LENGTH - _SUFFIX] + _suffix(seed)
    naming, path = _naming(scope, role)
    if not naming.template:
        return _shorten(prefix + _suffix(seed), seed)
    try:
        return render(naming.template, scope.name, role, seed, scope.naming_budget)
    except (gotemplate.TemplateError, ValueError, OverBudget) as error:
        raise InvalidObject(scope.blueprint.cls.ref, (*path, "naming", "template"), str(error)) from None


def check_template(scope: Scope, role: Role) -> None:
    """Checks that a naming template renders. As upstream, a bad one fails a Cluster even if the object exists."""
    naming, path = _naming(scope, role)
    try:
        if naming.template:
            _parse(naming.template).render(_arguments(scope.name, role, ""), scope.naming_budget)
    except (gotemplate.TemplateError, OverBudget) as error:
        raise InvalidObject(scope.blueprint.cls.ref, (*path, "naming", "template"), str(error)) from None


def render(template: str, cluster: str, role: Role, seed: str, budget: Budget) -> str:
    """Renders a naming template. Raises TemplateError, OverBudget, or ValueError for a result that is no valid name."""
    name = _shorten(_parse(template).render(_arguments(cluster, role, seed), budget), seed)
    if not _SUBDOMAIN.fullmatch(name):
        raise ValueError(f"gives {name!r}, which is not a DNS subdomain")
    return name


def _arguments(cluster: str, role: Role, seed: str) -> Object:
    worker = {_ARGUMENTS[role.kind]: {"topologyName": role.name}} if role.kind in _ARGUMENTS else {}
    return {"cluster": {"name": cluster}, "random": _suffix(seed), **worker}


def _naming(scope: Scope, role: Role) -> tuple[Naming, FieldPath]:
    if role == INFRASTRUCTURE_CLUSTER:
        return scope.blueprint.cls.spec.infrastructure.naming, ("spec", "infrastructure")
    return scope.members[role].cls.naming, scope.members[role].class_path


@functools.lru_cache(maxsize=256)
def _parse(template: str) -> gotemplate.Template:
    return gotemplate.parse(template, sprig=False, strict=True)


def _shorten(name: str, seed: str) -> str:
    return name if len(name) <= _MAX_LENGTH else name[: _MAX_LENGTH - _SUFFIX] + _suffix(f"{seed}\ncut")


def _suffix(seed: str) -> str:
    number = int.from_bytes(hashlib.sha256(seed.encode()).digest()[:8])
    return "".join(_ALPHABET[number // len(_ALPHABET) ** place % len(_ALPHABET)] for place in range(_SUFFIX))
