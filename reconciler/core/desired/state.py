"""The objects that a Cluster should have."""

from collections.abc import Mapping
from dataclasses import dataclass

from api.objects import Object, Ref, dig, drop, group_of, labels_of, name_of, put
from reconciler.core import references
from reconciler.core.desired import metadata, specs
from reconciler.core.desired.draft import Draft, Layer, Source
from reconciler.core.desired.observed import Observed
from reconciler.core.desired.patches import apply_patches
from reconciler.core.questions import Asking, Checkpoint, ask
from reconciler.core.roles import (
    CLUSTER,
    CONTROL_PLANE,
    CONTROL_PLANE_MACHINES,
    HEALTH_CHECK,
    INFRASTRUCTURE_CLUSTER,
    POOL,
    Role,
)


@dataclass(frozen=True)
class Desired:
    cluster: Object
    drafts: Mapping[Role, Draft]


def compute(observed: Observed, cluster: Object, versions: Mapping[Role, str]) -> Asking[Desired]:
    """Computes the desired objects. Templates keep their current names, since rotation is decided afterwards."""
    scope = observed.scope
    drafts = {}
    for role in scope.templates:
        yield from ask(Checkpoint())
        drafts[role] = _from_template(observed, role)
    for role in references.CLUSTER_PATHS:
        metadata.keep_shim_owner(drafts[role], scope, observed.objects.get(role))
    for role, member in scope.members.items():
        yield from ask(Checkpoint())
        settings = specs.Settings(scope, member)
        if role == CONTROL_PLANE:
            _finish_control_plane(observed, drafts, settings, versions[role])
        else:
            drafts[role] = _worker(observed, role, drafts, settings, versions[role])
        has_machines = role.kind != POOL and (role.is_worker or CONTROL_PLANE_MACHINES in drafts)
        if has_machines and (defined := specs.health_check(settings)):
            check = drafts[role.with_part(HEALTH_CHECK)] = _blank(observed, role.with_part(HEALTH_CHECK))
            metadata.of_health_check(check, scope)
            specs.fill_health_check(check, *defined, scope.name)

    cluster = put(
        cluster, ("metadata", "labels"), {**labels_of(cluster), **metadata.system_labels(scope.name, CLUSTER)}
    )
    for role, path in references.CLUSTER_PATHS.items():
        cluster = put(cluster, path, references.reference_to(drafts[role].object))

    if scope.blueprint.patches:
        yield from apply_patches(scope, cluster, drafts)
    for role, draft in drafts.items():
        yield from ask(Checkpoint())
        metadata.identify(draft, scope)
        if role in (INFRASTRUCTURE_CLUSTER, CONTROL_PLANE):
            _leave_endpoint_to_provider(draft)
    return Desired(cluster, drafts)


def _blank(observed: Observed, role: Role) -> Draft:
    name = observed.names[role.parent if role.part == HEALTH_CHECK else role]
    return Draft(role, *observed.kind(role), observed.scope.namespace, name)


def _from_template(observed: Observed, role: Role) -> Draft:
    draft, template = _blank(observed, role), observed.scope.templates[role]
    body = ("spec",) if role.is_copy else ("spec", "template", "spec")
    draft.set(("spec",), dig(template, *body), Source(Layer.TEMPLATE, Ref.of(template), body))
    metadata.of_provider_object(draft, observed.scope)
    return draft


def _finish_control_plane(
    observed: Observed, drafts: Mapping[Role, Draft], settings: specs.Settings, version: str
) -> None:
    draft, contract = drafts[CONTROL_PLANE], observed.scope.blueprint.contract
    specs.fill_control_plane(draft, settings, version, contract)
    if CONTROL_PLANE_MACHINES not in drafts:
        return
    metadata.of_control_plane_machines(draft, observed.scope)
    template, path = drafts[CONTROL_PLANE_MACHINES].object, references.machine_template_path(contract)
    if contract != "v1beta1":
        draft.set(path, references.reference_to(template))
        return
    # The control plane's controller may have raised the reference's version; it would undo a revert each time.
    current = dig(observed.objects.get(CONTROL_PLANE), *path, "apiVersion") or ""
    api_version = current if group_of(current) == group_of(template["apiVersion"]) else template["apiVersion"]
    namespace = observed.scope.namespace
    draft.set(
        path, {"apiVersion": api_version, "kind": template["kind"], "name": name_of(template), "namespace": namespace}
    )


def _worker(
    observed: Observed, role: Role, drafts: Mapping[Role, Draft], settings: specs.Settings, version: str
) -> Draft:
    draft = _blank(observed, role)
    metadata.of_worker(draft, observed.scope)
    specs.fill_worker(draft, settings, version, observed.scope.name)
    for part, path in references.WORKER_PATHS.items():
        draft.set(path, references.reference_to(drafts[role.with_part(part)].object))
    return draft


def _leave_endpoint_to_provider(draft: Draft) -> None:
    """Drops a template's empty endpoint, since applying it would wipe out the one that the provider fills in."""
    for field, empty in ("host", ""), ("port", 0):
        path = ("spec", "controlPlaneEndpoint", field)
        if dig(draft.object, *path) == empty:
            draft.object = drop(draft.object, path)
