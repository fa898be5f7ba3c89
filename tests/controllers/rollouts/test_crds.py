"""The API server refuses a bad policy, and any edit to a revision."""

import pytest

from api import rollout
from api.base import parse
from api.objects import name_of
from api.replacement import replacement_crds
from reconciler.sandbox.client import ApiError


def policy(**spec):
    spec = {"classes": ["example"], **spec}
    return {"apiVersion": rollout.API_VERSION, "kind": "RolloutPolicy", "metadata": {"name": "a"}, "spec": spec}


def wave(name="a", **expression):
    return {"name": name, "selector": {"matchExpressions": [{"key": "k", "operator": "Exists", **expression}]}}


def window(**fields):
    return {"waves": [wave() | {"windows": [{"schedule": "0 22 * * SAT", "duration": "6h", **fields}]}]}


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
    ({"paces": ["Clusters"]}, "spec.paces[0]", "Unsupported value"),
    ({"waves": [wave() | {"approval": "Yes"}]}, "spec.waves[0].approval", "Unsupported value"),
    (window(schedule="0 25 * * *"), "windows[0].schedule", "five fields"),
    (window(schedule="0 22 * *"), "windows[0].schedule", "five fields"),
    (window(schedule="@weekly"), "windows[0].schedule", "five fields"),
    (window(duration="0s"), "windows[0].duration", "above 0s"),
    (window(timeZone="Europe/Atlantis"), "windows[0].timeZone", "IANA"),
    (window(timeZone="+02:00"), "windows[0].timeZone", "IANA"),
    ({"freezes": [{"start": "2030-12-24", "end": "2030-12-23"}]}, "spec.freezes[0]", "after start"),
    (
        {"freezes": [{"start": "2030-12-24T10:00:00Z", "end": "2030-12-24T10:30:00+01:00"}]},
        "spec.freezes[0]",
        "after start",
    ),
    ({"freezes": [{"start": "24.12.2030", "end": "2030-12-27"}]}, "spec.freezes[0].start", "should match"),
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


def test_a_policy_takes_windows_and_freezes(api):
    freezes = [{"start": "2030-12-24", "end": "2030-12-24"}, {"start": "2030-12-24T10:00:00Z", "end": "2030-12-24"}]
    given = window(schedule="*/30 1-3,23 * jan-Mar sat#2", timeZone="America/Argentina/Ushuaia")
    spec = parse(rollout.RolloutPolicy, api.create(policy(**given, freezes=freezes))).spec
    assert (spec.waves[0].windows[0].time_zone, spec.freezes[0].time_zone) == ("America/Argentina/Ushuaia", "UTC")


@pytest.mark.parametrize("crd", [*rollout.rollout_crds(), *replacement_crds()], ids=name_of)
def test_kubectl_explain_has_a_description_for_every_field(crd):
    def undescribed(schema, path):
        for name, field in (schema.get("items") or schema).get("properties", {}).items():
            yield from [] if field.get("description") else [(*path, name)]
            yield from undescribed(field, (*path, name))

    # The API server describes these three.
    assert set(undescribed(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], ())) == {
        ("apiVersion",),
        ("kind",),
        ("metadata",),
    }


def test_a_revision_is_immutable_down_to_its_free_form_parts(api):
    spec = {"className": "a", "number": 1, "classSpec": {"a": {"b": 1}}, "templates": [{"c": None}], "contract": "v1"}
    api.create({"apiVersion": rollout.API_VERSION, "kind": "ClassRevision", "metadata": {"name": "a"}, "spec": spec})
    for edit in {"number": 2}, {"classSpec": {"a": {"b": 2}}}, {"templates": [{"c": 1}]}:
        with pytest.raises(ApiError, match="immutable"):
            api.merge("ClassRevision", "a", {"spec": edit})
    assert api.merge("ClassRevision", "a", {"metadata": {"annotations": {"a": "b"}}})["spec"] == spec
