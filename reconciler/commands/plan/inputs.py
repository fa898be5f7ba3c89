"""The files that `plan` is given."""

from collections.abc import Collection

from api import keys, rollout
from api.base import parse
from api.cluster import Cluster
from api.clusterclass import ClusterClass
from api.errors import InvalidObject, UserError
from api.objects import Object, Ref, dig
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.desired.compiler import gates_for
from reconciler.core.desired.variables import TOPOLOGY
from reconciler.core.gates import Gates
from reconciler.core.simulate.simulation import Subject
from reconciler.core.validation.cluster_updates import check_fields_kept
from reconciler.core.validation.own_kinds import check_own_kind
from reconciler.sources.files.fileset import FileSet

CLUSTER_KIND = (keys.GROUP, "Cluster")
CLASS_KIND = (keys.GROUP, "ClusterClass")


def relevant(files: FileSet) -> dict[Ref, Object]:
    """Returns the templates, classes and Clusters, in that order. Raises UserError if a server would not parse one."""
    found = {}
    with files.locating():
        for ref, obj in files.reader.objects.items():
            if ref[:2] == CLUSTER_KIND:
                parse(Cluster, obj)
                found[ref] = obj
            elif ref[:2] == CLASS_KIND:
                parse(ClusterClass, obj)
                found[ref] = obj
            elif ref.kind.endswith("Template") and (ref.group.endswith(keys.GROUP) or dig(obj, "spec", "template")):
                _check_metadata(ref, obj)
                found[ref] = obj
    return dict(sorted(found.items(), key=lambda item: (item[0][:2] == CLUSTER_KIND, item[0][:2] == CLASS_KIND)))


def rules(files: FileSet) -> list[Object]:
    return _own(files, "ReplacementRule")


def policies(files: FileSet) -> list[Object]:
    return _own(files, "RolloutPolicy")


def _own(files: FileSet, kind: str) -> list[Object]:
    """Returns the objects of one of our kinds. Raises UserError if a server would refuse one, or drop a field of it."""
    found = [obj for ref, obj in files.reader.objects.items() if ref[:2] == (rollout.GROUP, kind)]
    with files.locating():
        for each in found:
            for finding in check_own_kind(each):
                raise InvalidObject(Ref.of(each), finding.path, finding.message)
    return found


def topology_refusal(old: Object, new: Object) -> InvalidObject | None:
    """Returns why admission refuses to add a topology to this Cluster, or to remove it."""
    if bool(class_of(old)) == bool(class_of(new)):
        return None
    found = (each for each in check_fields_kept(parse(Cluster, old), parse(Cluster, new)) if each.path[:2] == TOPOLOGY)
    return next((InvalidObject(Ref.of(new), TOPOLOGY, each.message) for each in found), None)


def gates_of(gates: Gates, *subjects: Subject | None) -> Gates:
    """Returns the gates that the controller must have for these Clusters to work."""
    for subject in subjects:
        if subject and isinstance(subject.blueprint, Blueprint):
            gates = gates_for(subject.blueprint.cls, gates)
    return gates


def defaulted_variables(blueprint: Blueprint | UserError | None) -> Collection[str]:
    definitions = blueprint.definitions if isinstance(blueprint, Blueprint) else {}
    return {name for name, definition in definitions.items() if definition.default is not None}


def _check_metadata(ref: Ref, obj: Object) -> None:
    for field in "labels", "annotations":
        entries = obj["metadata"].get(field) or {}
        if not isinstance(entries, dict) or not all(isinstance(each, str | None) for each in entries.values()):
            raise InvalidObject(ref, ("metadata", field), "must map names to strings; quote each value")
