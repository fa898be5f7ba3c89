"""Writing a class. Each one is then proved by fitting its Clusters to it."""

import random

import pytest

from api.objects import dig
from reconciler.core.adopt.factoring import factor, schema_for
from reconciler.core.adopt.generation import MOST_VARIABLES, TooDifferent, generate_class
from reconciler.core.plan.changes import ABSENT
from tests.support.classless import adopt_all, classless, fleet_of, health_check, keyed, surveys_of
from tests.support.edits import REMOVED
from tests.support.previews import SIZE, changed

SETTINGS, IMAGE = "/spec/template/spec/settings", "/spec/template/spec/image"


def arguments(**given):
    return [{"name": name, "value": value} for name, value in given.items()]


def generated(objects):
    """Returns the class's spec, and each Cluster's topology in it."""
    new = generate_class("fleet", "default", surveys_of(fleet_of(objects)))
    adoptions = adopt_all(objects | keyed(new))
    assert [str(error) for each in adoptions for error in each.refusals] == []
    return new[-1]["spec"], [each.topology for each in adoptions]


def with_settings(*settings):
    """One Cluster for each value of its worker's `settings`."""
    objects = {}
    for index, value in enumerate(settings):
        objects |= changed(classless(f"c{index}"), {f"ExampleConfigTemplate/c{index}-general": {SETTINGS: value}})
    return objects


@pytest.mark.parametrize(
    ("values", "shared", "fields"),
    [
        pytest.param([{"a": 1}, {"a": 1}], {"a": 1}, [], id="equal"),
        pytest.param([{"a": 1}, {"a": 2}, {"a": 2}], {"a": 2}, ["a"], id="the commonest value stays"),
        pytest.param([{"a": 1}, {"a": True}], {"a": 1}, ["a"], id="true is not 1"),
        pytest.param([{"a": 1, "b": 1}, {"a": 1}], {"a": 1}, ["b"], id="a field that one lacks"),
        pytest.param([{"a": {"b": 1}}, {"a": {"c": 1}}], {"a": {"b": 1}}, ["a"], id="no empty map is left"),
        pytest.param(
            [{"a": arguments(x="1", y="2")}, {"a": arguments(x="1", z="3")}], {"a": arguments(x="1")}, ["y", "z"],
            id="arguments, by name",
        ),
        pytest.param(
            [{"a": arguments(x="1", y="2")}, {"a": arguments(y="2", x="1")}], {"a": arguments(x="1", y="2")}, ["a"],
            id="arguments in another order, whole",
        ),
    ],
)  # fmt: skip
def test_factor(values, shared, fields):
    found, varying = factor(values, ("settings",))
    assert (found, [each.argument or each.path[-1] for each in varying]) == (shared, fields)


@pytest.mark.parametrize(
    ("values", "schema"),
    [
        ([True], {"type": "boolean"}),
        ([1, 1.5], {"type": "number"}),
        ([1, "25%"], {"x-kubernetes-int-or-string": True}),
        ([[], ["a"]], {"type": "array", "items": {"type": "string"}}),
        ([{"a": 1}, {"b": "c"}], {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "string"}}}),
        ([{"a.b/c": "d"}], {"type": "object", "additionalProperties": {"type": "string"}}),
        ([1, [1]], {"x-kubernetes-preserve-unknown-fields": True}),
    ],
)
def test_schema(values, schema):
    assert schema_for(values) == schema


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        pytest.param([{"a": 1}, {"a": 2}], [1, 2], id="a number"),
        pytest.param([{"a": False, "b": 1}, {"b": 1}], [False, ABSENT], id="false is not unset"),
        pytest.param([{"a": {}, "b": 1}, {"b": 1}], [{}, ABSENT], id="nor is an empty map"),
        pytest.param([{"a": "{{ x }}"}, {"a": "y\n"}], ["{{ x }}", "y\n"], id="text stays text"),
        pytest.param([{"a": ["{{ x }}", "c0.org"]}, {"a": ["{{ x }}", "c1.org"]}], [ABSENT] * 2, id="the name"),
        pytest.param(
            [{"a": arguments(v="1", on="yes", z="0")}, {"a": arguments(v="1", z="0")}], ["yes", ABSENT],
            id="an argument between two that are shared",
        ),
    ],
)  # fmt: skip
def test_what_differs_becomes_one_variable(settings, expected):
    spec, topologies = generated(with_settings(*settings))
    assert [next((v["value"] for v in each.get("variables", ())), ABSENT) for each in topologies] == expected
    is_variable = any(each is not ABSENT for each in expected)
    assert [each["required"] for each in spec.get("variables", ())] == [ABSENT not in expected] * is_variable


def test_objects_without_a_spec():
    edits = {key: {"/spec": REMOVED} for key in ("ExampleCluster/demo", "ExampleMachinePool/demo-spot")}
    spec, _ = generated(changed(classless(pools={"spot": 1}), edits))
    assert "patches" not in spec


def test_a_fleet():
    objects = classless("a", workers={"general": 1, "gpu": 1}) | classless("b", version="v1.34.0", pools={"spot": 1})
    objects |= classless("c", pools={"spot": 2})
    for worker in "a-general", "a-gpu", "b-general", "c-general":
        objects |= health_check(worker, worker[0], worker)
    edits = {f"ExampleMachineTemplate/b-{part}": {IMAGE: "jammy"} for part in ("plane", "general")}
    edits |= {"ExampleMachineTemplate/a-gpu": {SIZE: "huge"}, "ExampleMachinePool/c-spot": {"/spec/size": "tiny"}}
    spec, (a, b, _) = generated(changed(objects, edits))
    schemas = {each["name"]: each["schema"]["openAPIV3Schema"] for each in spec["variables"]}
    assert {name: each.get("default") for name, each in schemas.items()} == {
        "image": None,
        "workerSize": None,
        "poolSize": "small",  # Cluster a has no pool, so it cannot be required.
    }
    assert "healthCheck" in spec["workers"]["machineDeployments"][0]
    assert [dig(each, "variables", "overrides") for each in a["workers"]["machineDeployments"]] == [
        None,
        [{"name": "workerSize", "value": "huge"}],
    ]
    assert (b["version"], b["variables"][0]) == ("v1.34.0", {"name": "image", "value": "jammy"})


@pytest.mark.parametrize("seed", range(6))
def test_any_clusters_of_one_provider_fit_their_class(seed):
    chance = random.Random(seed)

    def value(depth):
        match chance.randrange(5 if depth else 2):
            case 0:
                return chance.choice([0, 1, 2.5, True, False, "", "a", "null", "x: y", "c1"])
            case 1:
                return arguments(**{name: chance.choice("12") for name in "uvwx" if chance.random() < 0.8})
            case 2:
                return [value(depth - 1) for _ in range(chance.randrange(3))]
        return {key: value(depth - 1) for key in ("a", "b/c", "d~") if chance.random() < 0.8}

    def varied(base):
        if chance.random() < 0.15:
            return value(1)
        return {k: varied(v) for k, v in base.items() if chance.random() < 0.9} if isinstance(base, dict) else base

    base, objects = {key: value(2) for key in "abc"}, {}
    for name in "c0", "c1", "c2":
        edits = {f"ExampleConfigTemplate/{name}-{each}": {SETTINGS: {"s": varied(base)}} for each in "xy"}
        edits[f"ExampleControlPlane/{name}-plane"] = {"/spec/settings": {"s": varied(base)}}
        objects |= changed(classless(name, workers={"x": 1, "y": 1}), edits)
    spec, _ = generated(objects)
    assert spec == generate_class("fleet", "default", surveys_of(fleet_of(objects))[::-1])[-1]["spec"]


def test_clusters_that_are_too_different():
    other = {
        "ExampleCluster/c1": {"/kind": "OtherCluster"},
        "Cluster/c1": {"/spec/infrastructureRef/kind": "OtherCluster"},
    }
    with pytest.raises(TooDifferent, match=r"InfrastructureCluster is ExampleCluster .* in c0, but OtherCluster .* c1"):
        generated(changed(with_settings({}, {}), other))
    many = ({f"field{index}": value for index in range(MOST_VARIABLES + 1)} for value in (1, 2))
    with pytest.raises(TooDifferent, match=f"would need {MOST_VARIABLES + 1} variables"):
        generated(with_settings(*many))
