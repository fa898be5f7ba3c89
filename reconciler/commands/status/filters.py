"""The flags of `status` that ask for Clusters by what they run."""

import functools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from api.errors import UserError
from api.objects import Json, Object, same
from reconciler.commands.status.inventory import Entry
from reconciler.compat import gotemplate
from reconciler.core.desired.variables import value_lists
from reconciler.core.plan.changes import ABSENT
from reconciler.core.plan.provenance import value_at
from reconciler.core.versions import VersionError, parse_version

_VARIABLE = re.compile(r"(?P<name>[^!=]+)(?:(?P<operator>!=|==?)(?P<value>.*))?", re.DOTALL)
_HAS_PRERELEASE = re.compile(r"\d-\w")


@Parameter(name="*", group="Filters")
@dataclass(frozen=True, kw_only=True)
class Filters:
    cls: Annotated[
        str | None, Parameter(name="--class", help="Only Clusters of this class: NAME or NAMESPACE/NAME.")
    ] = None
    version: Annotated[
        str | None,
        Parameter(
            name=("--kubernetes-version", "--version"),
            metavar="RANGE",
            help="Only Clusters whose topology or machines have such a version, such as 1.33 or '<1.34'.",
        ),
    ] = None
    variable: Annotated[
        tuple[str, ...],
        Parameter(
            metavar="NAME[=VALUE]",
            show_default=False,
            help="Only Clusters whose variables or overrides match NAME, NAME=VALUE or NAME!=VALUE. "
            "NAME may be a path with dots. Repeatable.",
        ),
    ] = ()
    behind: Annotated[
        bool,
        Parameter(help="Only Clusters on an old revision, or with a stored default that the class has since changed."),
    ] = False

    def check(self) -> None:
        """Refuses a filter that cannot be read, even if there is no Cluster to try it on."""
        if self.version is not None:
            _in_range(self.version, "v1.0.0")
        if not all(map(_VARIABLE.fullmatch, self.variable)):
            raise UserError("--variable takes NAME, NAME=VALUE or NAME!=VALUE")

    def matches(self, entry: Entry) -> bool | None:
        """Returns whether the Cluster passes every filter, or None if that depends on what could not be read."""
        answers = list(self._answers(entry))
        return False if False in answers else None if None in answers else True

    def _answers(self, entry: Entry) -> Iterator[bool | None]:
        if self.cls is not None:
            yield self.cls in (entry.cls.name, f"{entry.cls.namespace}/{entry.cls.name}")
        if self.version is not None:
            found = [_in_range(self.version, each) for each in (entry.version, *entry.running_versions)]
            yield True if any(found) else None if entry.has_unread_machines or None in found else False
        yield from (_has_variable(entry.cluster, each) for each in self.variable)
        if self.behind:
            yield None if entry.behind is None else bool(entry.behind)


NO_FILTERS = Filters()


@functools.cache
def _in_range(wanted: str, text: str) -> bool | None:
    """Compares as `semverCompare` does in a class, except that v1.33.1-k0s.0 is a 1.33. None if it is no version."""
    try:
        version = parse_version(text)
    except VersionError:
        return None
    release = str(version) if _HAS_PRERELEASE.search(wanted) else f"{version.major}.{version.minor}.{version.patch}"
    try:
        answer = gotemplate.parse("{{ semverCompare .range .version }}").render({"range": wanted, "version": release})
    except gotemplate.TemplateError:
        raise UserError(f"--version {wanted!r} is not a range such as 1.33, '<1.34' or '>=1.32, <1.33.4'") from None
    return answer == "true"


def _has_variable(cluster: Object, term: str) -> bool:
    match = _VARIABLE.fullmatch(term)
    assert match
    name, *below = match["name"].split(".")
    found = [
        value_at(each.get("value"), tuple(below) if each["name"] == name else ())
        for *_, variables in value_lists(cluster)
        for each in variables
        if each["name"] in (name, match["name"])
    ]
    values = [each for each in found if each is not ABSENT]
    if match["operator"] == "!=":
        return not values or not all(_is_written(each, match["value"]) for each in values)
    return any(not match["operator"] or _is_written(each, match["value"]) for each in values)


def _is_written(value: Json, text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return value == text or same(value, json.loads(text))
    return False
