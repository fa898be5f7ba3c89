"""What `adopt` is asked to do, and what it has worked out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from api import keys
from api.errors import UserError
from api.objects import Object, Ref
from reconciler.commands.flags import qualified
from reconciler.compat import goyaml
from reconciler.core.adopt.proof import Adoption
from reconciler.core.adopt.survey import Fleet, Survey
from reconciler.core.gates import Gates

_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,198}[a-z0-9])?")  # Leaves room for the suffixes of templates.


@dataclass(frozen=True)
class Request:
    clusters: Sequence[Ref]
    cls: Ref
    is_new: bool
    variables: Object
    gates: Gates

    @classmethod
    def of(
        cls, names: Sequence[str], class_name: str, namespace: str, *, is_new: bool, variables: Object, gates: Gates
    ) -> "Request":
        """A class with no namespace is in that of the Clusters, if they have only one."""
        clusters = sorted({_ref("Cluster", name, namespace) for name in names})
        namespaces = {each.namespace for each in clusters}
        home = namespaces.pop() if len(namespaces) == 1 else namespace
        return cls(clusters, _ref("ClusterClass", class_name, home), is_new, variables, gates)

    def surveys(self, fleet: Fleet) -> list[Survey]:
        if missing := [str(ref) for ref in self.clusters if ref not in fleet.reader.objects]:
            raise UserError(f"{', '.join(missing)} not found; -n or NAMESPACE/NAME gives the namespace")
        return [fleet.survey(fleet.reader.objects[ref]) for ref in self.clusters]


@dataclass(frozen=True)
class Proposal:
    adoptions: Sequence[Adoption]
    generated: Sequence[Object] = ()  # The new templates and class.
    unconfirmed: Sequence[str] = ()

    @classmethod
    def obstructed(cls, surveys: Sequence[Survey]) -> "Proposal | None":
        """Refuses Clusters that no class could be written from."""
        found = [Adoption(each, refusals=each.obstacles) for each in surveys if each.obstacles]
        return cls(found) if found else None

    @property
    def is_refused(self) -> bool:
        return any(each.refusals for each in self.adoptions)


def parse_variables(given: Sequence[str]) -> Object:
    values = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise UserError("--variable takes NAME=VALUE, where VALUE is YAML")
        try:
            values[name] = goyaml.load(value) if value else ""
        except goyaml.YamlError:
            raise UserError(f"--variable {name}: the value is not valid YAML; put it in quotes") from None
    return values


def _ref(kind: str, text: str, namespace: str) -> Ref:
    prefix, name = qualified(text, namespace)
    if not prefix or not _NAME.fullmatch(prefix) or not _NAME.fullmatch(name):
        raise UserError(f"{text!r} is not the name of a {kind}; give NAME or NAMESPACE/NAME, in lower case")
    return Ref(keys.GROUP, kind, prefix, name)
