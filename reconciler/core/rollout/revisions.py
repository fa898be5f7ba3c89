"""ClassRevisions: how one is taken, and how it becomes a blueprint again."""

import functools
import hashlib
import json
from dataclasses import dataclass, replace

from api import keys, rollout
from api.base import parse
from api.clusterclass import ClusterClass
from api.objects import Object, Ref, annotations_of, labels_of, name_of, present, put, without
from api.rollout import ClassRevision, StoredApproval
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.compiler import assemble, read_templates
from reconciler.core.identity import owners
from reconciler.core.reader import ObjectSet
from reconciler.core.rollout.approvals import approvals_of

_DIGEST_LENGTH = 10
_LONGEST_PREFIX = 253 - _DIGEST_LENGTH - 1


@dataclass(frozen=True, eq=False)
class Revision:
    object: Object

    @property
    def name(self) -> str:
        return name_of(self.object)

    @property
    def number(self) -> int:
        return int(self.object["spec"]["number"])

    @property
    def cls(self) -> Ref:
        return Ref(keys.GROUP, "ClusterClass", self.object["metadata"]["namespace"], self.object["spec"]["className"])

    @property
    def completed(self) -> str:
        """Returns when the revision completed, in a form that sorts. Empty if it never has."""
        return annotations_of(self.object).get(rollout.COMPLETED, "")

    @property
    def undone_to(self) -> str:
        return annotations_of(self.object).get(rollout.UNDONE_TO, "")

    @functools.cached_property
    def approvals(self) -> list[StoredApproval]:
        return approvals_of(self.object)

    @functools.cached_property
    def allowed(self) -> set[tuple[str, str, str]]:
        """Returns the kind, the subject and the content of everything that its approvals allow."""
        return {(each.kind, each.subject, content) for each in self.approvals for content in each.contents}

    @property
    def owners(self) -> set[str]:
        return {owner["name"] for owner in owners(self.object, "ClusterClass")}

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        return frozenset(each.get("name") for each in self.object["spec"].get("variables") or ())


def content_of(blueprint: Blueprint) -> Object:
    """Returns all that a Cluster's objects depend on, less the uid, version and namespace, which a move may change."""
    templates = {Ref.of(each): template_content(each) for each in blueprint.templates.values()}
    return present(
        className=name_of(blueprint.object),
        classSpec=blueprint.object["spec"],
        templates=[templates[ref] for ref in sorted(templates)],
        variables=list(blueprint.variables),
        contract=blueprint.contract,
    )


def name_for(content: Object) -> str:
    """Names a revision by its content, so a retry finds the same object and a revert in Git the old revision."""
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{content['className'][:_LONGEST_PREFIX].rstrip('.')}-{digest}"


def template_content(template: Object) -> Object:
    annotations = without(annotations_of(template), (keys.LAST_APPLIED,))  # The controller's caches never have it.
    metadata = present(name=name_of(template), labels=labels_of(template), annotations=annotations)
    return {key: template[key] for key in ("apiVersion", "kind", "spec") if key in template} | {"metadata": metadata}


class Compiler:
    """Compiles each revision once. The same arguments give the same blueprint, which callers compare by identity."""

    def __init__(self) -> None:
        self._compiled: dict[str, dict[tuple[frozenset[str], bool], Blueprint]] = {}

    def blueprint(self, revision: Revision, ignored: frozenset[str], *, braked: bool) -> Blueprint:
        variants = self._compiled.setdefault(revision.object["metadata"]["uid"], {})
        if (ignored, braked) not in variants:
            base = next(iter(variants.values()), None) or _compile(revision)
            metadata = base.cls.metadata.model_copy(update={"annotations": {keys.BRAKE: ""} if braked else {}})
            cls = base.cls.model_copy(update={"metadata": metadata})
            variants[ignored, braked] = replace(base, cls=cls, ignored_variables=ignored)
        return variants[ignored, braked]

    def forget(self, revision: Object) -> None:
        self._compiled.pop(revision["metadata"]["uid"], None)


def _compile(revision: Revision) -> Blueprint:
    spec, ref = parse(ClassRevision, revision.object).spec, revision.cls
    metadata = {"name": ref.name, "namespace": ref.namespace}
    obj = {"apiVersion": keys.API_VERSION, "kind": ref.kind, "metadata": metadata, "spec": spec.class_spec}
    cls = parse(ClusterClass, obj)
    templates = ObjectSet(put(each, ("metadata", "namespace"), ref.namespace) for each in spec.templates)
    return assemble(obj, cls, read_templates(cls, templates), spec.variables, spec.contract)
