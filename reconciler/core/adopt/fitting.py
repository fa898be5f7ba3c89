"""Finds the topology with which a class comes closest to a Cluster's objects. Only the simulation says if it will do.

Each part of the Cluster is fitted by itself, with overrides, by rendering the class with one value after another.
What the parts then agree on becomes the Cluster's own variables.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from api.errors import InvalidObject, Unavailable, UserError
from api.objects import Json, Object, Ref, dig, name_of, present, put, same, without
from reconciler.compat import jsonpatch
from reconciler.compat.schema.keywords import read_keywords
from reconciler.core.adopt.authorship import class_part, template_spec
from reconciler.core.adopt.factoring import canonical, commonest
from reconciler.core.adopt.readback import read_back
from reconciler.core.adopt.settings import topology_entry
from reconciler.core.adopt.survey import Survey
from reconciler.core.desired import builtins, state
from reconciler.core.desired.blueprint import Blueprint, made_from, template_refs, worker_classes
from reconciler.core.desired.draft import Draft
from reconciler.core.desired.observed import Observed
from reconciler.core.desired.scope import Scope, build_scope
from reconciler.core.desired.variables import TOPOLOGY
from reconciler.core.gates import Gates
from reconciler.core.plan.changes import ABSENT, value_differences
from reconciler.core.questions import Asking
from reconciler.core.reader import Reader
from reconciler.core.roles import CONTROL_PLANE, INFRASTRUCTURE_CLUSTER, LIST_FIELDS, WORKER_KINDS, Role
from reconciler.core.simulate.inventory import replicas

_FAILURE_DOMAINS = ("spec", "template", "spec", "failureDomain"), ("spec", "failureDomains")


class Distance(NamedTuple):
    """How far rendered objects are from the real ones. The first field weighs most."""

    fails: bool = False
    spec: int = 0
    metadata: int = 0
    unread: int = 0  # Values that no patch reads.


@dataclass(frozen=True)
class _Trial:
    """A class for some workers, and values by part. Those of the infrastructure cluster are the Cluster's own."""

    classes: Mapping[Role, str] = field(default_factory=dict)
    values: Mapping[Role, Object] = field(default_factory=dict)

    def setting(self, part: Role, name: str, value: Json) -> "_Trial":
        own = self.values.get(part, {})
        own = without(own, [name]) if value is ABSENT else {**own, name: value}
        return replace(self, values={**self.values, part: own})


def lenient(blueprint: Blueprint) -> Blueprint:
    """Returns the blueprint with no variable required, so that one that is missing hides no other difference."""
    return replace(blueprint, definitions={n: replace(d, required=False) for n, d in blueprint.definitions.items()})


def kind_mismatches(survey: Survey, blueprint: Blueprint) -> Iterator[InvalidObject]:
    """Finds the objects that the class has no template for, which no topology can mend."""
    made, cls = _kinds(blueprint), blueprint.cls.ref
    for role in dict.fromkeys(role for role in (*survey.templated, *made) if role.kind not in WORKER_KINDS):
        if (kind := kind_of(survey, role)) != made.get(role):
            cause = f"{role} is {describe_kind(kind)}, and in {cls} it is {describe_kind(made.get(role))}"
            yield InvalidObject(survey.ref, (), cause)
    for role in (role for role in survey.members if role.is_worker and not _classes_for(survey, blueprint, role)):
        kinds = " and ".join(describe_kind(kind_of(survey, part)) for part in survey.templated if part.parent == role)
        yield InvalidObject(Ref.of(survey.objects[role]), (), f"{cls} has no {role.kind} class with {kinds}")


class Fitter:
    """Fits one Cluster. `reader` has its objects once they are handed over, and `given` values are not searched for."""

    def __init__(self, survey: Survey, blueprint: Blueprint, reader: Reader, gates: Gates, given: Object) -> None:
        self._survey, self._reader, self._gates, self._given = survey, reader, gates, given
        self._blueprint, self._definitions = lenient(blueprint), without(blueprint.definitions, given)
        self._schemas = {
            each["name"]: read_keywords(dig(each["definitions"][0], "schema", "openAPIV3Schema"))[0]
            for each in blueprint.variables
        }
        self._version = survey.objects[CONTROL_PLANE]["spec"]["version"]

    def topology(self) -> Asking[Object]:
        """Raises UserError if the class cannot be rendered even without its patches, or an extension is unavailable."""
        workers = [role for role in self._survey.members if role.is_worker]
        parts = [(INFRASTRUCTURE_CLUSTER, ""), (CONTROL_PLANE, "")]
        parts += [(role, name) for role in workers for name in _classes_for(self._survey, self._blueprint, role)]
        read = {}
        for part in parts:
            read[part] = yield from self._read(*part)
        options = {part: self._options(found, list(read.values())) for part, found in read.items()}
        starts = {part: {n: each[0] for n, each in found.items() if each} for part, found in options.items()}

        base = _Trial({}, {role: starts[role, name] for role, name in parts[:2]})
        for role, name in parts[:2]:
            base, _ = yield from self._descend(base, role, options[role, name])
        classes, values = {}, dict(base.values)
        for role in workers:
            fits = []
            for name in (name for each, name in parts if each == role):
                start = _Trial({role: name}, {**base.values, role: starts[role, name]})
                trial, distance = yield from self._descend(start, role, options[role, name])
                rank = distance, name not in name_of(self._survey.objects[role]), len(trial.values[role])
                fits.append((rank, name, trial.values[role]))
            _, classes[role], values[role] = min(fits, key=lambda each: each[0])
        trial = _Trial(classes, values)
        for name in self._definitions:
            readers = {role for role in values if name in options[role, classes.get(role, "")]}
            trial = yield from self._hoist(trial, name, readers)
        return self._topology(trial)

    def _read(self, part: Role, class_name: str) -> Asking[dict[str, list[Json]]]:
        """Returns the variables that the patches of one part may read, with the values that its objects suggest."""
        trial = _Trial({part: class_name} if part.is_worker else {})
        scope, drafts = yield from self._render(trial, replace(self._blueprint, patches=()))
        builtin = builtins.of_cluster(scope, scope.object)
        builtin |= builtins.of_member(scope.members[part], drafts) if part in scope.members else {}
        external = any(patch.external for patch in self._blueprint.cls.spec.patches)
        found: dict[str, list[Json]] = {name: [] for name in self._definitions if external}
        for role in (role for role in scope.templates if role.parent == part):
            template, obj, operations = scope.templates[role], self._survey.objects[role], []
            for patch in self._blueprint.patches:
                selected = list(patch.operations(role, class_name, template["apiVersion"], template["kind"]))
                operations += selected
                for path in patch.reads if selected else ():
                    found |= {name: found.get(name, []) for name in self._definitions if path[:1] in ((), (name,))}
            actual = {"spec": template_spec(role, obj)}
            actual = put(actual, ("metadata",) if role.is_copy else ("spec", "template", "metadata"), obj["metadata"])
            for name, value in read_back(self._schemas, builtin, operations, template, actual):
                found.get(name, []).append(value)
        return dict(sorted(found.items()))

    def _options(self, own: Mapping[str, list[Json]], everyone: Sequence[Mapping[str, list[Json]]]) -> Object:
        """Keeps the valid values. An object may need fields that only other parts show, or that none does."""
        options = {}
        for name, values in own.items():
            pooled = _merged([value for each in everyone for value in each.get(name, ())])
            completed = [jsonpatch.merge(pooled, value) for value in values]
            tried = [*values, *completed]
            tried += [each for value in completed[:1] for each in _choices(self._schemas[name], value)]
            options[name] = self._valid(name, tried)
        return options

    def _valid(self, name: str, values: Sequence[Json]) -> list[Json]:
        schema, distinct = self._definitions[name].schema, {canonical(value): value for value in values}
        return [each for each in distinct.values() if each is not None and not schema.validate(schema.default(each))]

    def _descend(self, trial: _Trial, part: Role, options: Object) -> Asking[tuple[_Trial, Distance]]:
        """Changes one value of one part at a time, for as long as that brings the part closer."""
        best, previous = (yield from self._distance(trial, [part])), None
        while best != previous and best != Distance():
            previous = best
            for name, suggested in options.items():
                current = trial.values[part].get(name, ABSENT)
                inherited = trial.values[INFRASTRUCTURE_CLUSTER].get(name, self._definitions[name].default)
                choices = _choices(self._schemas[name], inherited if current is ABSENT else current)
                for value in ABSENT, *(self._valid(name, [*suggested, *choices]) if best.fails or best.spec else ()):
                    if not same(value, current):
                        other = trial.setting(part, name, value)
                        if (distance := (yield from self._distance(other, [part]))) < best:
                            trial, best = other, distance
        return trial, best

    def _hoist(self, trial: _Trial, name: str, readers: set[Role]) -> Asking[_Trial]:
        """Sets a variable for the whole Cluster, with as few overrides as come equally close."""
        parts, definition = list(trial.values), self._definitions[name]
        own = {part: trial.values[part][name] for part in parts if name in trial.values[part]}
        is_needed = definition.required and definition.default is None
        if not is_needed and own.keys() <= {INFRASTRUCTURE_CLUSTER}:
            return trial

        def having(value: Json, overrides: Mapping[Role, Json]) -> _Trial:
            result = trial
            for part in parts:
                result = result.setting(part, name, overrides.get(part, ABSENT))
            return result.setting(INFRASTRUCTURE_CLUSTER, name, value)

        if own and own.keys() == readers and len(set(map(canonical, own.values()))) == 1:
            return having(next(iter(own.values())), {})
        limit, fitting = (yield from self._distance(trial, parts))[:3], []
        if not own:  # Nothing shows it, so it is known only if one choice alone changes nothing.
            for value in self._valid(name, list(_choices(self._schemas[name], None))):
                if (yield from self._distance(having(value, {}), parts))[:3] <= limit:
                    fitting.append(value)
            return having(fitting[0], {}) if len(fitting) == 1 else trial
        # Between equally common values, that of the most machines wins.
        values = [own[part] for part in sorted(own, key=lambda part: -replicas(part, self._survey.objects[part]))]
        value = own.get(INFRASTRUCTURE_CLUSTER, commonest(values))
        others = {part: each for part, each in own.items() if not same(each, value)}
        for other in having(_merged(values), {}), having(value, others):
            if (yield from self._distance(other, parts))[:3] <= limit:
                return other
        return other if is_needed else trial

    def _distance(self, trial: _Trial, parts: Sequence[Role]) -> Asking[Distance]:
        try:
            _, drafts = yield from self._render(trial, self._blueprint)
        except Unavailable:
            raise
        except UserError:
            return Distance(fails=True)
        spec = metadata = 0
        read = set[tuple[str, ...]]()
        for role in (role for role in (*self._survey.templated, *trial.classes) if role.parent in parts):
            desired, actual = drafts[role].object, self._survey.objects[role]
            if role.is_worker:
                spec += sum(dig(desired, *path) != dig(actual, *path) for path in _FAILURE_DOMAINS)
            else:
                spec += _gap(class_part(role, desired), class_part(role, actual))
            for at in ("metadata", "labels"), ("metadata", "annotations"):
                metadata += len((dig(desired, *at) or {}).items() - (dig(actual, *at) or {}).items())
            read.update(path[:1] for write in drafts[role].writes for path in write.source.reads)
        unread = sum((name,) not in read for part in parts for name in trial.values[part])
        return Distance(False, spec, metadata, unread)

    def _render(self, trial: _Trial, blueprint: Blueprint) -> Asking[tuple[Scope, Mapping[Role, Draft]]]:
        scope = build_scope(put(self._survey.cluster, TOPOLOGY, self._topology(trial)), blueprint, self._gates)
        versions = dict.fromkeys(scope.members, self._version)
        return scope, (yield from state.compute(Observed(scope, self._reader), scope.object, versions)).drafts

    def _topology(self, trial: _Trial) -> Object:
        cls = self._blueprint.cls

        def listed(values: Object) -> list[Object]:
            order = {each.name: index for index, each in enumerate(cls.spec.variables)}
            return [{"name": name, "value": values[name]} for name in sorted(values, key=lambda n: order.get(n, -1))]

        def entry(role: Role, class_entry: Object) -> Object:
            overrides = present(overrides=listed(trial.values.get(role, {})))
            return topology_entry(self._survey, role, class_entry) | present(variables=overrides)

        workers: Object = {}
        for role, name in trial.classes.items():
            class_entry = next(each for each in worker_classes(cls, role.kind) if each.class_name == name).wire()
            named = {"name": role.name, "class": name, **entry(role, class_entry)}
            workers.setdefault(LIST_FIELDS[role.kind], []).append(named)
        elsewhere = cls.metadata.namespace != self._survey.ref.namespace
        return present(
            classRef=present(name=cls.metadata.name, namespace=cls.metadata.namespace if elsewhere else None),
            version=self._version,
            controlPlane=entry(CONTROL_PLANE, self._blueprint.entries["spec", "controlPlane"]),
            workers=workers,
            variables=listed({**trial.values.get(INFRASTRUCTURE_CLUSTER, {}), **self._given}),
        )


def _kinds(blueprint: Blueprint) -> dict[Role, tuple[str, str]]:
    return {role: made_from(role, blueprint.templates[ref]) for role, _, ref in template_refs(blueprint.cls)}


def kind_of(survey: Survey, role: Role) -> tuple[str, str] | None:
    return (obj["apiVersion"], obj["kind"]) if (obj := survey.objects.get(role)) else None


def describe_kind(kind: tuple[str, str] | None) -> str:
    return f"{kind[1]} ({kind[0]})" if kind else "absent"


def _classes_for(survey: Survey, blueprint: Blueprint, worker: Role) -> list[str]:
    made, parts = _kinds(blueprint), [role for role in survey.templated if role.parent == worker]
    names = (each.class_name for each in worker_classes(blueprint.cls, worker.kind))
    return [name for name in names if all(made[part._replace(name=name)] == kind_of(survey, part) for part in parts)]


def _choices(schema: Object, value: Json) -> Iterator[Json]:
    """Yields `value` with one boolean or enum in it changed. A patch's condition may read one, and leave no trace."""
    yield from schema.get("enum") or ((False, True) if schema.get("type") == "boolean" else ())
    for key, below in (schema.get("properties") or {}).items():
        yield from (put(value, (key,), each) for each in _choices(below, dig(value, key)))


def _merged(values: Sequence[Json]) -> Json:
    """Joins objects. Where they disagree, and for any other type, the first counts."""
    result = None
    for value in reversed(values):
        result = jsonpatch.merge(result, value)
    return result


def _gap(one: Json, other: Json) -> int:
    """Counts differing fields, and the values within them, so that a list that is partly right is closer."""
    changes = list(value_differences(one, other))
    before, after = (Counter(leaf for each in changes for leaf in _leaves(each[side], each.path)) for side in (1, 2))
    return len(changes) + (before - after).total() + (after - before).total()


def _leaves(value: Json, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, dict):
        yield from (leaf for key, each in value.items() for leaf in _leaves(each, (*path, key)))
    elif isinstance(value, list):
        yield from (leaf for each in value for leaf in _leaves(each, path))
    elif value is not ABSENT:
        yield path, canonical(value)
