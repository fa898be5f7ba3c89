"""`adopt -f`: the Clusters, their objects and any class come from files."""

from api import keys
from api.base import Model, ObjectMeta, parse
from api.conversion import machines_to_v1beta2
from api.errors import InvalidObject, UserError
from api.objects import Object, Ref, dig, drop, put
from api.replacement import ReplacementRule
from reconciler.commands.adopt.request import Proposal, Request
from reconciler.commands.plan import inputs
from reconciler.core import references
from reconciler.core.adopt.authorship import without_nulls
from reconciler.core.adopt.generation import generate_class
from reconciler.core.adopt.proof import adopt
from reconciler.core.adopt.survey import Fleet
from reconciler.core.desired.compiler import compile_class
from reconciler.core.desired.upgrade_state import WORKER_VERSION
from reconciler.core.questions import resolve
from reconciler.core.reader import ObjectSet
from reconciler.core.roles import DEPLOYMENT
from reconciler.sources.files.fileset import FileSet

_V1BETA1_REF = references.CONTROL_PLANE_PATHS["v1beta1"]


class _Owner(Model):
    api_version: str
    kind: str
    name: str


class _Manager(Model):
    manager: str
    fields_v1: dict[str, Object] | None = None


class _Metadata(ObjectMeta):
    owner_references: list[_Owner] | None = None
    managed_fields: list[_Manager] | None = None


class _Condition(Model):
    type: str
    status: str


class _Status(Model):
    conditions: list[_Condition] | None = None


class _Exported(Model):
    """What is read of the parts that only a server writes. A file has met no server."""

    metadata: _Metadata
    status: _Status | None = None


def propose(files: FileSet, request: Request) -> Proposal:
    files.crd_index.rules = [parse(ReplacementRule, each).spec for each in inputs.rules(files)]
    fleet = Fleet(map(_as_stored, files.reader.objects.values()), files.crd_index)
    surveys, generated = request.surveys(fleet), []
    if request.is_new:
        if obstructed := Proposal.obstructed(surveys):
            return obstructed
        generated = generate_class(request.cls.name, request.cls.namespace, surveys)
        for ref in filter(files.documents.__contains__, map(Ref.of, generated)):
            raise InvalidObject(ref, (), "has a name that the new class needs; choose another name, or use --class")
        blueprint = resolve(compile_class(generated[-1], ObjectSet(generated, files.crd_index), request.gates)).result
        if isinstance(blueprint, UserError):
            raise blueprint
    elif request.cls in files.documents:
        blueprint = files.blueprint(request.cls)
    else:
        raise UserError(f"{request.cls} is not in the files; give its file with -f, or write one with --new-class")
    adopting = (adopt(each, [blueprint], fleet.reader, request.gates, request.variables) for each in surveys)
    return Proposal([resolve(each, files.answerer) for each in adopting], generated)


def _as_stored(obj: Object) -> Object:
    """Does to an object what the API server and Cluster API's webhooks would, as far as a topology can tell."""
    obj = drop(without_nulls(obj), ("metadata", "resourceVersion"))
    ref = Ref.of(obj)
    if ref.group.endswith(keys.GROUP):
        parse(_Exported, obj)
    if ref.group == keys.GROUP:
        obj = machines_to_v1beta2(obj)
        obj = _defaulted(obj, ("spec", "selector"), {}) if ref.kind in (DEPLOYMENT, "MachineSet") else obj
    elif ref.kind.endswith("ControlPlane") and dig(obj, *_V1BETA1_REF, "name"):
        obj = _defaulted(obj, (*_V1BETA1_REF, "namespace"), ref.namespace)
    has_prefix = ref.group == keys.GROUP or ref.kind == "KubeadmControlPlane"
    for path in (("spec", "version"), WORKER_VERSION) if has_prefix else ():
        if isinstance(version := dig(obj, *path), str) and version[:1].isdigit():
            obj = put(obj, path, f"v{version}")
    return obj


def _defaulted(obj: Object, path: tuple[str, ...], value: object) -> Object:
    return put(obj, path, value) if dig(obj, *path) is None and isinstance(obj.get("spec"), dict) else obj
