"""Writes one class for several Clusters: what they share becomes templates, and the rest variables with patches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from api import keys
from api.errors import UserError
from api.objects import Object, Ref, name_of, present
from api.text import first_few
from reconciler.core.adopt.authorship import template_spec
from reconciler.core.adopt.factoring import factor
from reconciler.core.adopt.fitting import describe_kind, kind_of
from reconciler.core.adopt.patching import Site, variables_and_patches
from reconciler.core.adopt.settings import settings_of, shared_settings
from reconciler.core.adopt.survey import Survey
from reconciler.core.roles import (
    BOOTSTRAP,
    CONTROL_PLANE,
    CONTROL_PLANE_MACHINES,
    DEPLOYMENT,
    INFRASTRUCTURE,
    INFRASTRUCTURE_CLUSTER,
    LIST_FIELDS,
    Role,
)

MOST_VARIABLES = 50
_FIXED_ROLES = (INFRASTRUCTURE_CLUSTER, CONTROL_PLANE, CONTROL_PLANE_MACHINES)

_Members = Sequence[tuple[Survey, Role]]


class TooDifferent(UserError):
    """No one class suits these Clusters."""


def generate_class(name: str, namespace: str, surveys: Sequence[Survey]) -> list[Object]:
    """Returns the templates, then the class. The same Clusters give the same result, in any order."""
    surveys = sorted(surveys, key=lambda each: each.ref)
    if causes := list(_kind_conflicts(surveys)):
        raise TooDifferent(f"one class cannot change a kind by Cluster: {'; '.join(causes)}")
    builder = _Builder(name, namespace)

    def everyone(role: Role) -> _Members:
        return [(each, role) for each in surveys]

    infrastructure = builder.template("cluster", everyone(INFRASTRUCTURE_CLUSTER), "", {"infrastructureCluster": True})
    plane = builder.template("control-plane", everyone(CONTROL_PLANE), "controlPlane", {"controlPlane": True})
    if CONTROL_PLANE_MACHINES in surveys[0].objects:
        plane["machineInfrastructure"] = builder.template(
            "control-plane", everyone(CONTROL_PLANE_MACHINES), "controlPlane", {"controlPlane": True}
        )
    workers: Object = {}
    for class_name, members in _worker_classes(surveys).items():
        workers.setdefault(LIST_FIELDS[members[0][1].kind], []).append(builder.worker(class_name, members))
    variables, patches = variables_and_patches(builder.sites, len(surveys))
    if len(variables) > MOST_VARIABLES:
        examples = first_few(sorted(each["name"] for each in variables))
        cause = f"they would need {len(variables)} variables ({examples}), and a generated class has {MOST_VARIABLES}"
        raise TooDifferent(f"{cause} at most; adopt them in groups that are more alike")
    plane |= _settings(everyone(CONTROL_PLANE))
    spec = present(
        infrastructure=infrastructure, controlPlane=plane, workers=workers, variables=variables, patches=patches
    )
    metadata = {"name": name, "namespace": namespace}
    return [
        *builder.templates,
        {"apiVersion": keys.API_VERSION, "kind": "ClusterClass", "metadata": metadata, "spec": spec},
    ]


@dataclass
class _Builder:
    name: str
    namespace: str
    templates: list[Object] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)

    def template(self, suffix: str, users: _Members, owner: str, resources: Object) -> Object:
        """Adds the template for these objects, and returns the class's reference to it."""
        survey, role = users[0]
        first = survey.objects[role]
        typed = {"apiVersion": first["apiVersion"], "kind": first["kind"] + ("" if role.is_copy else "Template")}
        spec, fields = factor([template_spec(role, each.objects[role]) for each, role in users])
        # Providers keep templates immutable, so the next edit needs the next name.
        metadata = {"name": f"{self.name}-{suffix}-v1", "namespace": self.namespace}
        self.templates.append({**typed, "metadata": metadata, "spec": spec})
        selector, clusters = {**typed, "matchResources": resources}, [each.ref for each, _ in users]
        self.sites += [Site(each, clusters, selector, owner) for each in fields if len(each.path) > 2]
        return {"templateRef": {**typed, "name": name_of(self.templates[-1])}}

    def worker(self, class_name: str, members: _Members) -> Object:
        resources = {LIST_FIELDS[members[0][1].kind].removesuffix("s") + "Class": {"names": [class_name]}}
        parts = {
            part: self.template(
                class_name, [(each, role.with_part(part)) for each, role in members], class_name, resources
            )
            for part in (BOOTSTRAP, INFRASTRUCTURE)
        }
        return {"class": class_name, **parts, **_settings(members)}


def _settings(members: _Members) -> Object:
    return shared_settings([settings_of(survey, role) for survey, role in members])


def _worker_classes(surveys: Sequence[Survey]) -> dict[str, _Members]:
    """Gives one class to all workers with the same kinds of template."""
    by_kinds: dict[tuple[object, ...], list[tuple[Survey, Role]]] = {}
    for survey in surveys:
        for role in (role for role in survey.members if role.is_worker):
            kinds = role.kind, *(kind_of(survey, role.with_part(part)) for part in (BOOTSTRAP, INFRASTRUCTURE))
            by_kinds.setdefault(kinds, []).append((survey, role))
    named: dict[str, _Members] = {}
    for (kind, *_), members in by_kinds.items():
        word = "worker" if kind == DEPLOYMENT else "pool"
        count = sum(each.startswith(word) for each in named)
        named[f"{word}-{count + 1}" if count else word] = members
    return named


def _kind_conflicts(surveys: Sequence[Survey]) -> Iterator[str]:
    for role in _FIXED_ROLES:
        by_kind: dict[str, list[Ref]] = {}
        for survey in surveys:
            by_kind.setdefault(describe_kind(kind_of(survey, role)), []).append(survey.ref)
        if len(by_kind) > 1:
            places = (f"{kind} in {first_few(sorted(ref.name for ref in refs))}" for kind, refs in by_kind.items())
            yield f"{role} is {', but '.join(places)}"
