"""Which values may be secret. A value is shown only where we can tell that it is not."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from api import keys
from api.objects import FieldPath, Json, Object, dig, same
from reconciler.commands.terminal import did_you_mean
from reconciler.core.desired import variables
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.draft import Draft, Source
from reconciler.core.plan import privacy
from reconciler.core.plan.changes import ABSENT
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


@dataclass(frozen=True)
class Mask:
    """Decides which values of one Cluster are shown."""

    everything: bool
    variables: frozenset[str]  # Those whose values may be shown.
    values: frozenset[str]  # Each scalar in them, as text.

    def shown(self, role: Role, path: FieldPath, value: Json, draft: Draft | None) -> Json:
        """Returns `value`, or MASKED if it may be secret. `draft` is what is thought to have produced it."""
        if self.everything or _holds_nothing(value):
            return value
        sources = [link.write.source for link in in_force(chain(draft, path))] if draft else []
        if any(privacy.is_private(source, self.variables) for source in sources):
            return MASKED
        if role == CLUSTER and (depth := privacy.variable_depth(path)):
            return self.of_variable(str(path[depth - 1]), value)
        if _is_public_field(role, path, value):
            return value
        # A value that no input accounts for may be an earlier value of a variable.
        if draft is None or not same(value, value_at(draft.object, path)):
            return MASKED
        if self._is_variable_value(sources, value):
            return value
        # In a list of names and values, it is the name beside a value that says what it is.
        sibling = value_at(draft.object, (*path[:-1], "name")) if path[-1] == "value" else ""
        return MASKED if _may_be_secret(role, (*path, str(sibling)), value) else value

    def said_by(self, source: Source, role: Role, path: FieldPath, value: Json) -> Json:
        """Masks like `shown`, for a value that one source gave and another may have overridden."""
        if self.everything or _holds_nothing(value):
            return value
        if privacy.is_private(source, self.variables):
            return MASKED
        may_be_secret = _may_be_secret(role, path, value) or path[-1] == "value"
        is_known = _is_public_field(role, path, value) or self._is_variable_value([source], value)
        return MASKED if may_be_secret and not is_known else value

    def of_variable(self, name: str, value: Json) -> Json:
        return value if self.everything or name in self.variables or isinstance(value, bool) else MASKED

    def _is_variable_value(self, sources: Sequence[Source], value: Json) -> bool:
        """Returns whether a patch took it from a variable. Text that a template puts around one may be secret."""
        return any(map(privacy.is_private, sources)) and self.values.issuperset(_scalars(value))


class Masking:
    """What the flags ask to see."""

    def __init__(self, everything: bool = False, variables: Collection[str] = ()) -> None:
        self._everything, self._asked = everything, frozenset(variables)
        self._defined: set[str] = set()

    def of(self, sides: Sequence[tuple[Object, Blueprint]]) -> Mask:
        """Returns the mask for a Cluster and its class, before and after a change.

        A variable is safe only if each class that defines it says so, or a pull request could print a live secret.
        """
        marks = [(each["name"], _is_marked_safe(each)) for _, blueprint in sides for each in blueprint.variables]
        defined = {name for name, _ in marks}
        self._defined |= defined
        names = (defined - {name for name, is_safe in marks if not is_safe}) | (defined & self._asked)
        clusters = [variables.with_defaults(cluster, each.definitions) for cluster, each in sides] if names else []
        entries = (each for cluster in clusters for *_, found in variables.value_lists(cluster) for each in found)
        values = _scalars([each.get("value") for each in entries if each["name"] in names])
        return Mask(self._everything, frozenset(names), frozenset(values))

    def note_variables(self, blueprint: Blueprint) -> None:
        """Notes the variables of a class that needs no mask, so that --unmask does not call them unknown."""
        self._defined |= {each["name"] for each in blueprint.variables}

    def idle_flags(self) -> Iterator[tuple[str, str]]:
        """Yields each use of --unmask that has had no effect, with the cause."""
        for name in sorted(self._asked if self._everything else self._asked - self._defined):
            unknown = f"no Cluster that is shown has a class with that variable{did_you_mean(name, self._defined)}"
            yield f"--unmask {name}", "--show-values prints every value" if self._everything else unknown


def _is_marked_safe(variable: Object) -> bool:
    mark = ("schema", "openAPIV3Schema", "x-metadata", "annotations", keys.SAFE_TO_SHOW)
    return bool(dig(variable["definitions"][0], *mark) == "true")


def _scalars(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _scalars(each)
    elif not _holds_nothing(value):
        yield str(value)


def _holds_nothing(value: Json) -> bool:
    return value is ABSENT or value is None or isinstance(value, bool)


def _may_be_secret(role: Role, path: FieldPath, value: Json) -> bool:
    """Returns whether it may be secret. Credentials go in bootstrap data and the control plane's configuration."""
    if role.part == BOOTSTRAP or role == CONTROL_PLANE or "annotations" in path or _mentions_annotations(value):
        return True
    return _looks_secret([dict.fromkeys(map(str, path)), value])


def _is_public_field(role: Role, path: FieldPath, value: Json) -> bool:
    """Returns whether Cluster API defines the field, so that we know its meaning."""
    if role == CLUSTER and "variables" in path:
        return False
    if "annotations" in path[:-1]:
        return bool(_KNOWN_ANNOTATION.match(str(path[-1])))
    if "annotations" in path or _mentions_annotations(value):
        return False
    if path[0] != "spec" or role.is_worker or role.part == HEALTH_CHECK or role == CLUSTER:
        return True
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
