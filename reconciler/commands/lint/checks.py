"""Runs every check over a set of files."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from api import keys
from api.base import parse
from api.cluster import Cluster
from api.clusterclass import ClusterClass
from api.errors import UserError
from api.objects import Object, Ref, dig
from reconciler.commands.lint.crds import check_template
from reconciler.commands.lint.exploration import Exploration
from reconciler.commands.lint.policies import check_policies
from reconciler.commands.lint.problem import Problem
from reconciler.commands.lint.report import Entry, entries_for
from reconciler.commands.lint.samples import sample_cluster, sample_clusters, sample_variables
from reconciler.commands.lint.settings import Settings
from reconciler.commands.lint.trial import try_out
from reconciler.commands.lint.variables import check_use
from reconciler.commands.lint.views import View, views
from reconciler.core.desired.blueprint import Blueprint, class_of, template_refs
from reconciler.core.desired.compiler import gates_for
from reconciler.core.desired.coverage import Coverage
from reconciler.core.desired.definitions import Definition, compile_definitions, discover
from reconciler.core.desired.variables import TOPOLOGY, VARIABLES, with_defaults
from reconciler.core.gates import Gates
from reconciler.core.questions import OFFLINE, Answerer, resolve
from reconciler.core.reader import Missing
from reconciler.core.validation.classes import check_class
from reconciler.core.validation.clusters import CLASS_REF, check_cluster, check_variables
from reconciler.core.validation.fields import MODELS, check_limits, check_own_metadata, unknown_fields, unknown_metadata
from reconciler.core.validation.finding import Finding, unparsable
from reconciler.core.validation.own_kinds import check_own_kind, is_own
from reconciler.sources.files import Document
from reconciler.sources.files.relevance import is_input

# A failure caused only by a missing value says little about a generated sample Cluster.
_WARNINGS_IN_SAMPLES = ("unset-variable", "render-fails", "crd-refuses")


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


def _is_class_or_cluster(ref: Ref) -> bool:
    return ref.group == keys.GROUP and ref.kind in MODELS


def _variable_faults(cluster: Object, definitions: Mapping[str, Definition]) -> list[Finding]:
    return list(check_variables(with_defaults(cluster, definitions), definitions))


def count_subjects(documents: Sequence[Document]) -> tuple[int, int]:
    """Counts the classes and Clusters, and topologist's own objects."""
    refs = {Ref.of(document.object) for document in documents}
    return sum(map(_is_class_or_cluster, refs)), sum(map(is_own, refs))


def lint_entries(
    documents: Sequence[Document], answerer: Answerer, gates: Gates, muted: Collection[str]
) -> list[Entry]:
    """Returns every finding in the documents, in order. Raises UserError if there is nothing to check."""
    if not any(count_subjects(documents)):
        raise UserError("the files hold no Cluster and no ClusterClass")
    found = (entries_for(Linter(view, gates).problems(), view, muted) for view in views(documents, answerer))
    return sorted({entry for entries in found for entry in entries})


class Linter:
    def __init__(self, files: View, gates: Gates) -> None:
        self._files, self._gates = files, gates
        self._refused: set[Ref] = set()  # Those with an error of their own, which are not rendered.
        self._classes: dict[Ref, ClusterClass] = {}  # Those that parse.
        self._definitions: dict[Ref, dict[str, Definition]] = {}  # Of those whose variables are all known.
        self._renderable: dict[Ref, Coverage] = {}
        self._valid_values: dict[Ref, Object] = {}  # The variables of one valid Cluster of each class.

    def problems(self) -> Iterator[Problem]:
        yield from self._files.conflicts
        stored, subjects = self._files.reader.objects, self._files.subjects
        used = [class_of(cluster) for cluster in self._files.clusters() if Ref.of(cluster) in subjects]
        readable: list[Object] = []
        for ref, document in self._files.documents.items():
            # `used` is no set, since a name may be of any type.
            if ref not in subjects and not (ref.kind == "ClusterClass" and ref in used):
                continue
            problems = list(self._as_written(ref, document.object))
            yield from problems
            self._refused.update(each.ref for each in problems if each.is_error)
            if _is_class_or_cluster(ref) and ref in stored:
                readable += [] if any(each.rule == "schema" for each in problems) else [stored[ref]]
        for obj in (each for each in readable if each["kind"] == "ClusterClass"):
            yield from self._class(parse(ClusterClass, obj))
        for obj in (each for each in readable if each["kind"] == "Cluster"):
            yield from self._cluster(obj)
        for ref, coverage in self._renderable.items():
            sampled = [] if ref in used else list(self._samples(coverage.blueprint))
            errors = {each.key for each in sampled if each.is_error}
            # Of two reports of one fault the first is kept, and these say which variables cause it.
            explored = self._explore(coverage) if ref in subjects else ()
            yield from (replace(each, is_error=each.key in errors) for each in explored)
            yield from sampled
        policies = [
            stored[ref] for ref in sorted(subjects) if is_own(ref) and ref.kind == "RolloutPolicy" and ref in stored
        ]
        valid = [each for each in policies if Ref.of(each) not in self._refused and not any(check_own_kind(each))]
        clusters = [each for each in readable if each["kind"] == "Cluster"]
        yield from check_policies(valid, self._files.documents, clusters)

    def _as_written(self, ref: Ref, obj: Object) -> Iterator[Problem]:
        """Checks one object by itself, as the API server would before any webhook."""
        error = self._files.unstorable.get(ref)
        findings = [unparsable(error)] if error else []
        if _is_class_or_cluster(ref):
            findings += [*([] if error else unknown_fields(obj)), *check_limits(obj)]
        elif is_own(ref):
            findings += [*unknown_metadata(obj), *check_own_kind(obj)]
        elif not ref.kind.endswith("Template"):
            yield from _mistyped(obj)
        elif is_input(obj) and not error:
            yield from check_template(self._files.reader.objects[ref], self._files)
        if is_input(obj):
            reported = {each.path for each in findings}
            findings += [each for each in check_own_metadata(obj) if each.path not in reported]
        yield from (Problem.of(ref, each) for each in findings)

    def _class(self, cls: ClusterClass) -> Iterator[Problem]:
        self._classes[cls.ref], gates = cls, gates_for(cls, self._gates)
        problems = [Problem.of(cls.ref, each) for each in check_class(cls, gates)]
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
            if not (broken or missing or unreachable or cls.ref in self._refused):
                self._renderable[cls.ref] = Coverage(self._files.blueprint(cls.ref))
        except UserError as error:
            yield self._failure(cls.ref, error)

    def _missing_templates(self, cls: ClusterClass) -> Iterator[Problem]:
        for _, path, ref in template_refs(cls):
            target = Ref(ref.group, ref.kind, cls.metadata.namespace, ref.name)
            if target in self._files.unstorable:
                yield Problem("not-checked", cls.ref, path, f"the class was not rendered, since {target} is invalid")
            elif not (template := self._files.reader.objects.get(target)):
                yield self._missing(Missing(cls.ref, path, ref.api_version, target))
            elif template["apiVersion"] != ref.api_version:
                cause = f"the class was not rendered, since {target} is given as {template['apiVersion']}"
                yield Problem("not-checked", cls.ref, (*path, "apiVersion"), cause)

    def _cluster(self, obj: Object) -> Iterator[Problem]:
        cluster, ref = parse(Cluster, obj), class_of(obj)
        cls = self._classes.get(ref) if ref else None
        findings = list(check_cluster(cluster, cls, self._gates))
        if ref and ref not in self._files.documents:
            yield self._missing(Missing(cluster.ref, CLASS_REF, keys.API_VERSION, ref))
        if ref and (definitions := self._definitions.get(ref)) is not None:
            findings += _variable_faults(obj, definitions)
        problems = [Problem.of(cluster.ref, each) for each in findings]
        yield from problems
        if ref in self._renderable and cluster.ref not in self._refused and not any(each.is_error for each in problems):
            self._valid_values.setdefault(ref, {each["name"]: each.get("value") for each in dig(obj, *VARIABLES) or ()})
            yield from self._render(obj, self._renderable[ref].blueprint)

    def _explore(self, coverage: Coverage) -> Iterator[Problem]:
        """Tries every patch. Where no made-up value fits the required variables, a given Cluster's are used."""
        blueprint = coverage.blueprint
        made_up, given = sample_variables(blueprint), self._valid_values.get(blueprint.cls.ref, {})
        for values in made_up, {name: given[name] for name in made_up if name in given}, given:
            if not _variable_faults(sample_cluster(blueprint, values), blueprint.definitions):
                yield from Exploration(
                    self._files, coverage, Settings(blueprint, values, given), self._gates
                ).problems()
                return

    def _samples(self, blueprint: Blueprint) -> Iterator[Problem]:
        cls = blueprint.cls
        for sample in sample_clusters(blueprint):
            if faults := _variable_faults(sample, blueprint.definitions):
                cause = f"no sample Cluster fits ({faults[0].message}); give it an example, or give a Cluster with -f"
                yield Problem("not-checked", cls.ref, ("spec", "variables"), cause)
                continue
            for problem in self._render(sample, blueprint):
                if problem.ref == Ref.of(sample):
                    if problem.rule == "crd-refuses":
                        continue  # A provider may want another form of version, or no replicas.
                    problem = replace(problem, ref=cls.ref, path=())
                yield replace(problem, is_error=False) if problem.rule in _WARNINGS_IN_SAMPLES else problem

    def _render(self, cluster: Object, blueprint: Blueprint) -> Iterator[Problem]:
        try:
            yield from try_out(self._files, cluster, blueprint, self._gates)
        except UserError as error:
            yield self._failure(Ref.of(cluster), error)

    def _failure(self, ref: Ref, error: UserError) -> Problem:
        return Problem.of_error(error, ref, self._files.documents)

    def _missing(self, error: Missing) -> Problem:
        """Reports a missing object, only as a warning since it may be in the management cluster already."""
        message = f"{error.cause}, so nothing was rendered; {self._files.advice(error)}"
        return Problem("missing-reference", error.ref, error.path, message)
