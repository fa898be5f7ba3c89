"""The API server refuses a bad policy, and any edit to a revision."""

import pytest

from api import rollout
from api.base import parse
from reconciler.sandbox.client import ApiError


def policy(**spec):
    spec = {"classes": ["example"], **spec}
    return {"apiVersion": rollout.API_VERSION, "kind": "RolloutPolicy", "metadata": {"name": "a"}, "spec": spec}


def wave(name="a", **expression):
    return {"name": name, "selector": {"matchExpressions": [{"key": "k", "operator": "Exists", **expression}]}}


BAD = [
    ({"classes": []}, "spec.classes", "at least 1"),
    ({"classes": ["a", "a"]}, "spec.classes[1]", "Duplicate"),
    ({"maxConcurrent": 0}, "spec.maxConcurrent", "a number from 1"),
    ({"maxConcurrent": "101%"}, "spec.maxConcurrent", "1% to 100%"),
    ({"maxConcurrent": "2"}, "spec.maxConcurrent", "a number from 1"),
    ({"soak": "1d"}, "spec.soak", "a duration such as"),
    ({"soak": "-5m"}, "spec.soak", "a duration such as"),
    ({"progressDeadline": "0s"}, "spec.progressDeadline", "above 0s"),
    ({"progressDeadline": "soon"}, "spec.progressDeadline", "a duration such as"),
    ({"waves": [wave(), wave()]}, "spec.waves[1]", "Duplicate"),
    ({"waves": [wave("rest")]}, "spec.waves[0].name", "no wave selects"),
    ({"waves": [{"name": "a"}]}, "spec.waves[0].selector", "Required"),
    ({"waves": [wave(operator="Is")]}, "matchExpressions[0].operator", "Unsupported value"),
    ({"waves": [wave(operator="In")]}, "matchExpressions[0]", "values must be given"),
]


def test_a_bad_policy_is_refused_with_the_field_and_the_cause(api):
    for spec, field, cause in BAD:
        with pytest.raises(ApiError) as refusal:
            api.create(policy(**spec))
        assert field in str(refusal.value), spec
        assert cause in str(refusal.value), spec


def test_a_policy_gets_defaults(api):
    spec = parse(rollout.RolloutPolicy, api.create(policy(waves=[wave()], maxConcurrent="10%"))).spec
    assert (spec.max_concurrent, spec.soak, spec.progress_deadline, spec.paused) == ("10%", "5m", "1h", None)


def test_a_revision_is_immutable_down_to_its_free_form_parts(api):
    spec = {"className": "a", "number": 1, "classSpec": {"a": {"b": 1}}, "templates": [{"c": None}], "contract": "v1"}
    api.create({"apiVersion": rollout.API_VERSION, "kind": "ClassRevision", "metadata": {"name": "a"}, "spec": spec})
    for edit in {"number": 2}, {"classSpec": {"a": {"b": 2}}}, {"templates": [{"c": 1}]}:
        with pytest.raises(ApiError, match="immutable"):
            api.merge("ClassRevision", "a", {"spec": edit})
    assert api.merge("ClassRevision", "a", {"metadata": {"annotations": {"a": "b"}}})["spec"] == spec
