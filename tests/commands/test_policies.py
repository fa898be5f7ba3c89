"""What `plan` and `lint` say of a RolloutPolicy in the files."""

import pytest

from api import rollout
from tests.support import example, fleet
from tests.support.previews import inputs

PROD = {
    "name": "prod",
    "selector": {"matchLabels": {"stage": "prod"}},
    "approval": "Manual",
    "windows": [{"schedule": "0 22 * * SAT", "duration": "6h", "timeZone": "Europe/Berlin"}],
}
FREEZE = {"start": "2020-01-01", "end": "2099-01-01", "reason": "audit"}  # The last day is a Thursday.
BUMP = {f"Cluster/{name}": {"/spec/topology/version": "v1.34.0"} for name in ("canary", "prod")}


def repository(**spec):
    policy = fleet.policy(**{"waves": [fleet.CANARY, PROD], "soak": "1h", **spec})
    return inputs(fleet.cluster("canary"), fleet.cluster("prod")) | {"RolloutPolicy/fleet": policy}


def test_a_plan_from_files_says_when_each_cluster_can_start(against):
    before = repository(paces=["Class", "Cluster"], freezes=[FREEZE])
    [schedule] = against(BUMP, before=before).json["rollouts"]
    assert [(each["name"], each["wave"], each["earliestStart"]) for each in schedule["turns"]] == [
        ("canary", "canary", "2099-01-02T00:00:00Z"),
        ("prod", "prod", "2099-01-03T21:00:00Z"),
    ]
    text = against(BUMP, "-o", "text", before=before).out
    assert "a freeze must end (audit); it starts no earlier than 2099-01-02T00:00:00Z" in text
    assert "wave canary must finish first; it needs an approval" in text


def test_a_plan_names_an_upgrade_that_the_policy_does_not_pace(against):
    report = against(BUMP, before=repository()).json
    assert report["rollouts"] == []
    assert "not paced: RolloutPolicy default/fleet has no Cluster in spec.paces" in report["notes"][0]


def test_scaling_has_no_wave(against):
    scaled = {"Cluster/prod": {"/spec/topology/controlPlane/replicas": 5}}
    report = against(scaled, before=repository(paces=["Class", "Cluster"])).json
    assert (report["rollouts"], report["summary"]["changing"]) == ([], 1)


def window(**fields):
    return {"waves": [fleet.CANARY, PROD | {"windows": [PROD["windows"][0] | fields]}]}


@pytest.mark.parametrize(
    ("spec", "others", "found"),
    [
        ({"freezes": [FREEZE]}, [], []),
        (window(schedule="0 22 * * SATURDAY"), [], [("error", "schema")]),
        (window(schedule="0 0 30 2 *"), [], [("error", "schedule")]),
        (window(timeZone="Berlin"), [], [("error", "schema")]),
        ({"classes": ["exmaple"]}, [], [("warning", "policy-class")]),
        ({}, [fleet.policy("rival", waves=[])], [("error", "policy-class")]),
        ({"waves": [{"name": "all", "selector": {}}, PROD]}, [], [("warning", "empty-wave")]),
        ({}, [example.cluster("own", annotations={rollout.WINDOWS: "Saturdays"})], [("error", "schedule")]),
    ],
)
def test_lint(command, write, spec, others, found):
    findings = command("lint", "-f", write([*repository(**spec).values(), *others]), "-o", "json").json["findings"]
    assert [(each["severity"], each["rule"]) for each in findings] == found
