"""A class together with its templates, compiled once for all its Clusters."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from api import keys
from api.clusterclass import ClusterClass, WorkerClass
from api.common import TemplateRef
from api.errors import InvalidObject
from api.objects import FieldPath, Object, Ref, dig, overlap
from reconciler.compat.budget import size_of
from reconciler.core.desired.definitions import Definition, definition_faults
from reconciler.core.desired.inline import InlinePatch
from reconciler.core.roles import (
    BOOTSTRAP,
    CONTROL_PLANE,
    CONTROL_PLANE_MACHINES,
    DEPLOYMENT,
    INFRASTRUCTURE,
    INFRASTRUCTURE_CLUSTER,
    LIST_FIELDS,
    POOL,
    Role,
)

TOLERATED = "the controller accepts this in a stored class, but admission refuses it"
_TEMPLATE_NAMES = (
    ("builtin", "controlPlane", "machineTemplate"),
    ("builtin", "machineDeployment", "bootstrap"),
    ("builtin", "machineDeployment", "infrastructureRef"),
)


@dataclass(frozen=True, eq=False)
class Blueprint:
    object: Object
    cls: ClusterClass
    templates: Mapping[TemplateRef, Object]
    variables: Sequence[Object]  # As in `status.variables`.
    contract: str  # The control plane's.
    definitions: Mapping[str, Definition]
    patches: Sequence[InlinePatch]  # One for each of the class's, external ones included.
    ignored_variables: frozenset[str] = frozenset()  # Those that a Cluster may set although nothing here defines them.

    @functools.cached_property
    def entries(self) -> Mapping[FieldPath, Object]:
        """Returns the control plane's entry and each worker class, as JSON, by their path in the class."""
        entries: dict[FieldPath, Object] = {("spec", "controlPlane"): self.cls.spec.control_plane.wire()}
        for kind, field in LIST_FIELDS.items():
            for index, worker in enumerate(worker_classes(self.cls, kind)):
                entries["spec", "workers", field, index] = worker.wire()
        return entries

    @functools.cached_property
    def by_role(self) -> Mapping[Role, tuple[Object, int]]:
        """Returns each role's template, and the size of its spec. A worker's role carries its class name."""
        sizes = {ref: size_of(template.get("spec")) for ref, template in self.templates.items()}
        return {role: (self.templates[ref], sizes[ref]) for role, _, ref in template_refs(self.cls)}

    @functools.cached_property
    def reads_template_names(self) -> bool:
        """Returns whether a patch may put the name of one template into another."""
        return self.may_read(*_TEMPLATE_NAMES)

    def may_read(self, *paths: tuple[str, ...]) -> bool:
        """Returns whether a patch may read any of these variables. An extension may read them all."""
        return any(overlap(path, read) for read in self._reads for path in paths)

    @functools.cached_property
    def _reads(self) -> set[tuple[str, ...]]:
        is_external = any(patch.external for patch in self.cls.spec.patches)
        return {()} if is_external else {path for patch in self.patches for path in patch.reads}

    @functools.cached_property
    def kinds(self) -> set[tuple[str, str]]:
        """Returns the apiVersion and kind of every provider object that a Cluster of this class may have."""
        return {made_from(role, template) for role, (template, _) in self.by_role.items()}

    def warnings(self) -> Iterator[InvalidObject]:
        """Yields the faults in its variable definitions. Admission refuses them, but a stored class works with them."""
        for path, _, message in definition_faults(self.cls.spec.variables):
            yield InvalidObject(self.cls.ref, ("spec", "variables", *path), message)


def class_of(cluster: Object) -> Ref | None:
    """Returns the class that a Cluster names, if it has a topology."""
    reference = dig(cluster, "spec", "topology", "classRef")
    if not isinstance(reference, dict):
        return None
    namespace = reference.get("namespace") or cluster["metadata"].get("namespace", "")
    return Ref(keys.GROUP, "ClusterClass", namespace, reference.get("name", ""))


def worker_classes(cls: ClusterClass, kind: str) -> Sequence[WorkerClass]:
    return cls.spec.workers.machine_deployments if kind == DEPLOYMENT else cls.spec.workers.machine_pools


def template_refs(cls: ClusterClass) -> Iterator[tuple[Role, FieldPath, TemplateRef]]:
    """Lists each template reference with its role and path. A worker's role carries its class name."""
    plane = cls.spec.control_plane
    yield INFRASTRUCTURE_CLUSTER, ("spec", "infrastructure", "templateRef"), cls.spec.infrastructure.template_ref
    yield CONTROL_PLANE, ("spec", "controlPlane", "templateRef"), plane.template_ref
    if plane.machine_infrastructure:
        path = ("spec", "controlPlane", "machineInfrastructure", "templateRef")
        yield CONTROL_PLANE_MACHINES, path, plane.machine_infrastructure.template_ref
    for kind in DEPLOYMENT, POOL:
        for index, worker in enumerate(worker_classes(cls, kind)):
            for part, template in (BOOTSTRAP, worker.bootstrap), (INFRASTRUCTURE, worker.infrastructure):
                where = ("spec", "workers", LIST_FIELDS[kind], index, part, "templateRef")
                yield Role(kind, worker.class_name, part), where, template.template_ref


def made_from(role: Role, template: Object) -> tuple[str, str]:
    """Returns the apiVersion and kind of the object that fills `role`."""
    if role.is_copy:
        return template["apiVersion"], template["kind"]
    return (
        dig(template, "spec", "template", "apiVersion") or template["apiVersion"],
        dig(template, "spec", "template", "kind") or template["kind"].removesuffix("Template"),
    )
