"""Runs every check over a set of files."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches

from api import keys
from api.base import parse
from api.cluster import Cluster
from api.clusterclass import ClusterClass
from api.errors import InvalidObject, UserError
from api.objects import Object, Ref, dig
from reconciler.commands.lint.crds import check_template
from reconciler.commands.lint.problem import Problem
from reconciler.commands.lint.samples import sample_clusters
from reconciler.commands.lint.trial import try_out
from reconciler.commands.lint.variables import check_use
from reconciler.core.desired.blueprint import Blueprint, class_of, template_refs
from reconciler.core.desired.compiler import gates_for
from reconciler.core.desired.definitions import Definition, compile_definitions, discover
from reconciler.core.desired.variables import TOPOLOGY, with_defaults
from reconciler.core.gates import Gates
from reconciler.core.questions import OFFLINE, resolve
from reconciler.core.reader import Missing
from reconciler.core.validation.classes import check_class
from reconciler.core.validation.clusters import CLASS_REF, check_cluster, check_variables
from reconciler.core.validation.fields import MODELS, check_limits, check_own_metadata, unknown_fields
from reconciler.sources.files.fileset import FileSet

# A failure caused only by a missing value says little about a generated sample Cluster.
_DOUBTFUL_IN_SAMPLES = ("unset-variable", "render-fails", "crd-refuses")


def _mistyped(obj: Object) -> Iterator[Problem]:
    """Finds Clusters and classes with a typo in their type, which would go unchecked as some other kind."""
    ref = Ref.of(obj)
    if ref.group == keys.GROUP:
        for meant in get_close_matches(ref.kind.capitalize(), MODELS, n=1, cutoff=0.8):
            yield Problem("schema", ref, ("kind",), f"is not a kind of Cluster API; did you mean {meant}?", True)
    elif ref.kind == "ClusterClass" or (ref.kind == "Cluster" and _names_class(obj)):
        yield Problem("not-checked", ref, ("apiVersion",), f"is not Cluster API's; did you mean {keys.API_VERSION}?")


def _names_class(cluster: Object) -> bool:
    """Returns whether the object names a class. Other projects have a kind Cluster too."""
    return any(dig(cluster, *TOPOLOGY, field) for field in ("classRef", "class"))


class Linter:
    def __init__(self, files: FileSet, gates: Gates) -> None:
        self._files, self._gates = files, gates
        self._classes: dict[Ref, ClusterClass] = {}  # Those that parse.
        self._definitions: dict[Ref, dict[str, Definition]] = {}  # Of those whose variables are all known.
        self._blueprints: dict[Ref, Blueprint] = {}  # Of those that can be rendered.

    def problems(self) -> Iterator[Problem]:
        readable: list[Object] = []
        for ref, obj in self._files.reader.objects.items():
            if ref.group == keys.GROUP and ref.kind in MODELS:
                written = self._files.documents[ref].object
                faults = check_limits(written)
                yield from (Problem.of(ref, each) for each in (*unknown_fields(written), *faults))
                readable += [] if faults else [obj]
            elif ref.kind.endswith("Template"):
                yield from check_template(obj, self._files)
            else:
                yield from _mistyped(obj)
        for obj in (each for each in readable if each["kind"] == "ClusterClass"):
            yield from self._class(parse(ClusterClass, obj))
        for obj in (each for each in readable if each["kind"] == "Cluster"):
            yield from self._cluster(obj)
        used = [class_of(cluster) for cluster in self._files.clusters()]  # Not a set: a name may be of any type.
        for blueprint in (each for ref, each in self._blueprints.items() if ref not in used):
            yield from self._samples(blueprint)

    def _class(self, cls: ClusterClass) -> Iterator[Problem]:
        self._classes[cls.ref], gates = cls, gates_for(cls, self._gates)
        problems = [Problem.of(cls.ref, each) for each in (*check_own_metadata(cls), *check_class(cls, gates))]
        yield from problems
        broken = {each.rule for each in problems if each.is_error}
        if "variable-definition" in broken:
            return
        # What a broken patch reads is not known, so its variables would seem unused.
        yield from check_use(cls) if not broken & {"template-syntax", "patch-value", "patch-variable"} else ()
        missing = list(self._missing_templates(cls))
        yield from missing
        external = [(index, patch) for index, patch in enumerate(cls.spec.patches) if patch.external]
        unreachable = external if self._files.answerer is OFFLINE else []
        for index, patch in unreachable:
            cause = f"the class was not rendered, since patch {patch.name} needs its extension; give --extension"
            yield Problem("not-checked", cls.ref, ("spec", "patches", index), cause)
        try:
            if not any(patch.external and patch.external.discover_variables_extension for _, patch in unreachable):
                variables = resolve(discover(cls, gates), self._files.answerer)
                self._definitions[cls.ref] = dict(compile_definitions(variables))
            if not (broken or missing or unreachable):
                self._blueprints[cls.ref] = self._files.blueprint(cls.ref)
        except UserError as error:
            yield self._failure(cls.ref, error)

    def _missing_templates(self, cls: ClusterClass) -> Iterator[Problem]:
        for _, path, ref in template_refs(cls):
            target = Ref(ref.group, ref.kind, cls.metadata.namespace, ref.name)
            if not (template := self._files.reader.objects.get(target)):
                yield self._missing(Missing(cls.ref, path, ref.api_version, target))
            elif template["apiVersion"] != ref.api_version:
                cause = f"the class was not rendered, since {target} is given as {template['apiVersion']}"
                yield Problem("not-checked", cls.ref, (*path, "apiVersion"), cause)

    def _cluster(self, obj: Object) -> Iterator[Problem]:
        cluster, ref = parse(Cluster, obj), class_of(obj)
        cls = self._classes.get(ref) if ref else None
        findings = [*check_own_metadata(cluster), *check_cluster(cluster, cls, self._gates)]
        if ref and ref not in self._files.documents:
            yield self._missing(Missing(cluster.ref, CLASS_REF, keys.API_VERSION, ref))
        if ref and (definitions := self._definitions.get(ref)) is not None:
            findings += check_variables(with_defaults(obj, definitions), definitions)
        problems = [Problem.of(cluster.ref, each) for each in findings]
        yield from problems
        if ref in self._blueprints and not any(each.is_error for each in problems):
            yield from self._render(obj, self._blueprints[ref])

    def _samples(self, blueprint: Blueprint) -> Iterator[Problem]:
        cls = blueprint.cls
        for sample in sample_clusters(blueprint):
            if faults := list(check_variables(with_defaults(sample, blueprint.definitions), blueprint.definitions)):
                cause = f"no sample Cluster fits ({faults[0].message}); give it an example, or give a Cluster with -f"
                yield Problem("not-checked", cls.ref, ("spec", "variables"), cause)
                continue
            for problem in self._render(sample, blueprint):
                if problem.ref == Ref.of(sample):
                    if problem.rule == "crd-refuses":
                        continue  # A provider may want another form of version, or no replicas.
                    problem = replace(problem, ref=cls.ref, path=())
                yield replace(problem, is_error=False) if problem.rule in _DOUBTFUL_IN_SAMPLES else problem

    def _render(self, cluster: Object, blueprint: Blueprint) -> Iterator[Problem]:
        try:
            yield from try_out(self._files, cluster, blueprint, self._gates)
        except UserError as error:
            yield self._failure(Ref.of(cluster), error)

    def _failure(self, ref: Ref, error: UserError) -> Problem:
        if isinstance(error, InvalidObject) and error.ref in self._files.documents:
            return Problem("render-fails", error.ref, error.path, error.cause, is_error=True)
        return Problem("render-fails", ref, (), str(error), is_error=True)

    def _missing(self, error: Missing) -> Problem:
        """Reports a missing object, only as a warning since it may be in the management cluster already."""
        message = f"{error.cause}, so nothing was rendered; {self._files.advice(error)}"
        return Problem("missing-reference", error.ref, error.path, message)
