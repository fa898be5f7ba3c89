"""The `builtin` variable, taken from the desired objects before any patch."""

from collections.abc import Mapping

from api import keys
from api.objects import Object, annotations_of, dig, labels_of, name_of, present
from reconciler.core.desired.draft import Draft
from reconciler.core.desired.scope import Member, Scope
from reconciler.core.roles import BOOTSTRAP, CONTROL_PLANE, DEPLOYMENT, INFRASTRUCTURE, Role

# A file has no uid until it is applied.
_UID_PLACEHOLDER = "00000000-0000-0000-0000-000000000000"


def of_cluster(scope: Scope, cluster: Object) -> Object:
    network, cls = scope.cluster.spec.cluster_network, scope.blueprint.cls.metadata
    fields = present(
        name=scope.name,
        namespace=scope.namespace,
        uid=scope.cluster.metadata.uid or _UID_PLACEHOLDER,
        metadata=_metadata(cluster),
        topology={
            "version": scope.topology.version,
            "classRef": {"name": cls.name, "namespace": cls.namespace},
            "class": cls.name,
            "classNamespace": cls.namespace,
        },
        network=present(
            serviceDomain=network.service_domain, services=network.services.cidr_blocks, pods=network.pods.cidr_blocks
        ),
    )
    return {"cluster": fields}


def of_member(member: Member, drafts: Mapping[Role, Draft]) -> Object:
    role, obj = member.role, drafts[member.role].object

    def named(part: str) -> Object:
        draft = drafts.get(role.with_part(part))
        return {"name": name_of(draft.object)} if draft else {}

    common = present(name=name_of(obj), metadata=_metadata(obj), replicas=member.topology.replicas)
    if role == CONTROL_PLANE:
        machine_template = present(infrastructureRef=named(INFRASTRUCTURE))
        return {"controlPlane": common | present(version=obj["spec"]["version"], machineTemplate=machine_template)}
    fields = present(
        version=dig(obj, "spec", "template", "spec", "version"),
        topologyName=role.name,
        bootstrap={"configRef": named(BOOTSTRAP)},
        infrastructureRef=named(INFRASTRUCTURE),
    )
    return {
        "machineDeployment" if role.kind == DEPLOYMENT else "machinePool": {
            **common,
            **fields,
            "class": member.class_name,
        }
    }


def _metadata(obj: Object) -> Object:
    # Our own annotations stay out of sight, or setting the brake could itself change a template.
    annotations = {
        key: value
        for key, value in annotations_of(obj).items()
        if key not in (keys.LAST_APPLIED, keys.CONVERSION_DATA) and not key.startswith(keys.OWN_PREFIX)
    }
    return present(labels=dict(labels_of(obj)), annotations=annotations)
