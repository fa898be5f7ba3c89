"""Every label, annotation and owner of every object. In each function the weakest source comes first."""

from collections.abc import Collection

from api import keys
from api.errors import InvalidObject
from api.objects import Object, Ref, dig, drop, group_of, name_of, without
from reconciler.core import identity
from reconciler.core.desired.draft import Draft, Layer, Source
from reconciler.core.desired.scope import Member, Scope
from reconciler.core.roles import CONTROL_PLANE, CONTROL_PLANE_MACHINES, NAME_LABELS, Role

OWN = ("metadata",)
_CONTROL_PLANE_MACHINES = ("spec", "machineTemplate", "metadata")
_WORKER_MACHINES = ("spec", "template", "metadata")
_UPGRADE_ANNOTATIONS = (keys.DEFER_UPGRADE, keys.HOLD_UPGRADE_SEQUENCE)

# No patch can change these.
PROTECTED = (
    *((*OWN, "labels", key) for key in (keys.CLUSTER_NAME, keys.OWNED, keys.DEPLOYMENT_NAME, keys.POOL_NAME)),
    *((*OWN, "annotations", key) for key in (keys.CLONED_FROM_NAME, keys.CLONED_FROM_GROUP_KIND)),
)


def system_labels(cluster: str, role: Role) -> dict[str, str]:
    """Returns the labels that identify an object. Only they form a selector, so that no edit can change one."""
    labels = {keys.CLUSTER_NAME: cluster, keys.OWNED: ""}
    return {**labels, NAME_LABELS[role.kind]: role.name} if role.kind in NAME_LABELS else labels


def health_check_selector(parent: Role) -> dict[str, str]:
    if parent == CONTROL_PLANE:
        return {keys.OWNED: "", keys.CONTROL_PLANE: ""}
    return {keys.OWNED: "", keys.DEPLOYMENT_NAME: parent.name}


def of_provider_object(draft: Draft, scope: Scope) -> None:
    """Sets the metadata of an object that is made from a class template."""
    role, template = draft.role, scope.templates[draft.role]
    _from_template(draft, template, OWN if role.is_copy else ("spec", "template", "metadata"))
    if role == CONTROL_PLANE or (role.part and scope.gates.template_metadata):
        _from_class_and_topology(draft, OWN, scope, scope.members[role.parent])
    draft.merge((*OWN, "labels"), system_labels(scope.name, role))
    group_kind = f"{template['kind']}.{group_of(template['apiVersion'])}"
    draft.merge(
        (*OWN, "annotations"), {keys.CLONED_FROM_NAME: name_of(template), keys.CLONED_FROM_GROUP_KIND: group_kind}
    )
    if role.part:
        _owned_by_cluster(draft, scope)


def of_control_plane_machines(draft: Draft, scope: Scope) -> None:
    for field in "labels", "annotations":
        path = (*_CONTROL_PLANE_MACHINES, field)
        if not _string_map(scope.templates[CONTROL_PLANE], ("spec", "template", *path)):
            draft.object = drop(draft.object, path)
    _from_class_and_topology(draft, _CONTROL_PLANE_MACHINES, scope, scope.members[CONTROL_PLANE])
    draft.merge((*_CONTROL_PLANE_MACHINES, "labels"), system_labels(scope.name, CONTROL_PLANE))


def of_worker(draft: Draft, scope: Scope) -> None:
    for at in OWN, _WORKER_MACHINES:
        _from_class_and_topology(draft, at, scope, scope.members[draft.role])
        draft.merge((*at, "labels"), system_labels(scope.name, draft.role))


def of_health_check(draft: Draft, scope: Scope) -> None:
    draft.merge((*OWN, "labels"), system_labels(scope.name, CONTROL_PLANE))
    _owned_by_cluster(draft, scope)


def keep_shim_owner(draft: Draft, scope: Scope, current: Object | None) -> None:
    """Keeps upstream's interim owner until the garbage collector removes it, so that a hand-over changes nothing."""
    owners = dig(current, "metadata", "ownerReferences") or []
    shims = [owner for owner in owners if (owner["kind"], owner["name"]) == ("Secret", f"{scope.name}-shim")]
    draft.set((*OWN, "ownerReferences"), shims or None)


def identify(draft: Draft, scope: Scope) -> None:
    """Adds the identity annotation after the patches, so none sees it and turning the gate on rotates nothing."""
    places: list[tuple[str, ...]] = [OWN]
    if draft.role.is_worker:
        places.append(_WORKER_MACHINES)
    elif draft.role == CONTROL_PLANE and CONTROL_PLANE_MACHINES in scope.templates:
        places.append(_CONTROL_PLANE_MACHINES)
    for at in places:
        # One that a user's metadata brought along would hand the object to another Cluster.
        draft.object = drop(draft.object, (*at, "annotations", keys.IDENTITY))
        if scope.gates.identity_annotation:
            value = identity.annotation(scope.namespace, scope.name, draft.role)
            draft.merge((*at, "annotations"), {keys.IDENTITY: value})


def is_string_map(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(each, str) for each in value.values())


def _string_map(template: Object, path: tuple[str, ...]) -> Object:
    entries: Object = dig(template, *path) or {}
    if not is_string_map(entries):
        raise InvalidObject(Ref.of(template), path, "must map names to strings; quote each value")
    return entries


def _from_template(draft: Draft, template: Object, at: tuple[str, ...]) -> None:
    source = Source(Layer.TEMPLATE, Ref.of(template), at)
    for field in "labels", "annotations":
        entries = _string_map(template, (*at, field))
        draft.merge((*OWN, field), without(entries, (keys.LAST_APPLIED,) if at == OWN else ()), source.below(field))


def _from_class_and_topology(draft: Draft, at: tuple[str, ...], scope: Scope, member: Member) -> None:
    hidden: Collection[str] = _UPGRADE_ANNOTATIONS if member.role.is_worker else ()
    for metadata, source in (
        (member.cls.metadata, Source(Layer.CLASS, scope.blueprint.cls.ref, member.class_path)),
        (member.topology.metadata, Source(Layer.TOPOLOGY, scope.ref, member.topology_path)),
    ):
        if metadata.labels:
            draft.merge((*at, "labels"), metadata.labels, source.below("metadata", "labels"))
        if metadata.annotations:
            draft.merge(
                (*at, "annotations"), without(metadata.annotations, hidden), source.below("metadata", "annotations")
            )


def _owned_by_cluster(draft: Draft, scope: Scope) -> None:
    if uid := scope.cluster.metadata.uid:
        owner = {"apiVersion": keys.API_VERSION, "kind": "Cluster", "name": scope.name, "uid": uid}
        draft.set((*OWN, "ownerReferences"), [owner])
