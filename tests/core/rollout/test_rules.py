"""The pure rules around the decision: health, stale defaults, pruning, and what commands are told."""

from types import SimpleNamespace

import pytest

from api import keys, rollout
from api.objects import Ref, put, without
from api.rollout import StoredApproval
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, Role
from reconciler.core.rollout import approvals, health
from reconciler.core.rollout.defaults import without_stale_defaults
from reconciler.core.rollout.overview import Held, Rollouts
from reconciler.core.rollout.pins import Pin
from reconciler.core.rollout.pruning import prunable
from tests.support import example, fleet

WORKER = Role(DEPLOYMENT, "a")
WELL = {"observedGeneration": 2, "replicas": 2, "upToDateReplicas": 2, "availableReplicas": 2}


def parent(template="new", replicas=2, **status):
    metadata = {"name": "a", "generation": 2, "labels": {keys.MACHINE_SET_DEPLOYMENT: "a"}}
    spec = {"replicas": replicas, "template": {"spec": {"infrastructureRef": {"kind": "T", "name": template}}}}
    return {"metadata": metadata, "spec": spec, "status": status}


def available(status="True", generation=1):
    condition = {"type": "Available", "status": status, "observedGeneration": generation}
    return {"metadata": {"generation": 1}, "status": {"conditions": [condition]}}


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        ({}, ""),
        ({"observedGeneration": 1}, "MachineDeployment/a has not reported since the change"),
        ({"upToDateReplicas": 1}, "MachineDeployment/a has 1 of 2 machines up to date"),
        ({"replicas": 3}, "MachineDeployment/a has 2 of 3 machines up to date"),
        ({"availableReplicas": 1}, "MachineDeployment/a has 1 of 2 machines available"),
    ],
)
def test_a_worker_is_judged_on_status_newer_than_the_change(status, cause):
    assert health.unfinished(available(), {WORKER: parent(**WELL | status)}, []) == cause


def test_counts_that_look_finished_are_not_believed_while_an_old_machine_set_has_machines():
    parents = {WORKER: parent(**WELL)}
    assert "still has machines" in health.unfinished(available(), parents, [parent("old")])
    assert not health.unfinished(available(), parents, [parent("old", replicas=0), parent("new")])


def test_a_machine_set_of_another_version_is_old_too():
    new = put(parent(**WELL), ("spec", "template", "spec", "version"), "v2")
    assert "still has machines" in health.unfinished(available(), {WORKER: new}, [parent()])


def test_an_on_delete_worker_is_done_once_it_has_the_change_and_its_machines_are_available():
    def unfinished(**status):
        worker = put(parent(**WELL | status), ("spec", "rollout", "strategy", "type"), "OnDelete")
        return health.unfinished(available(), {WORKER: worker}, [parent("old")])

    assert not unfinished(upToDateReplicas=0)
    assert "1 of 2 machines available" in unfinished(upToDateReplicas=0, availableReplicas=1)


def test_a_control_plane_names_the_machine_that_has_no_node():
    machines = [
        {"metadata": {"name": name, "labels": {keys.CONTROL_PLANE: ""}}, "status": status}
        for name, status in (("well", {"nodeInfo": {"kubeletVersion": "v1"}}), ("stuck", {}))
    ]
    cause = health.unfinished(available(), {CONTROL_PLANE: parent(**WELL | {"replicas": 3})}, [], machines)
    assert cause.endswith("Machine stuck has no Node: if it stays after an undo or a fix, delete it")


def test_a_hosted_control_plane_must_report_its_version():
    hosted = {"metadata": {"generation": 2}, "spec": {"version": "v1.34.0"}, "status": {"version": "v1.33.0"}}
    assert health.unfinished(available(), {CONTROL_PLANE: hosted}, []) == "ControlPlane does not run v1.34.0 yet"


def test_the_cluster_must_be_available_at_its_generation():
    assert "is not Available" in health.unfinished(available("False"), {}, [])
    assert "has not reported" in health.unfinished(available(generation=0), {}, [])


@pytest.mark.parametrize(("since", "now", "stale"), [(70, 75, True), (70, 80, False), (61, 62, False)])
def test_a_failure_from_before_the_pin_is_given_a_moment_to_clear(since, now, stale):
    condition = {"type": "TopologyReconciled", "lastTransitionTime": "1970-01-01T00:01:00Z"}
    assert health.may_be_stale({"status": {"conditions": [condition]}}, since, now) == stale


def test_a_control_plane_may_be_hosted_or_of_the_old_contract():
    hosted = {"metadata": {"generation": 2}, "spec": {"version": "v1"}}
    old = put(parent(), ("status",), {"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2})
    verdicts = [
        health.unfinished(available(), {CONTROL_PLANE: each}, [])
        for each in (hosted, old, parent(observedGeneration=1))
    ]
    assert verdicts == ["", "", "ControlPlane has not reported since the change"]


def saying(kind, status, generation=2):
    return {"conditions": [{"type": kind, "status": status, "observedGeneration": generation}]}


@pytest.mark.parametrize(
    ("status", "finished"),
    [
        ({}, False),
        (saying("MachinesUpToDate", "True"), True),
        ({"v1beta2": saying("RollingOut", "False")}, True),
        (saying("RollingOut", "False", generation=1), False),
        (saying("RollingOut", "True"), False),
        (saying("Available", "True"), False),
        (saying("RollingOut", "False") | {"availableReplicas": 1}, False),
    ],
)
def test_a_control_plane_without_an_observed_generation_is_dated_by_a_condition(status, finished):
    plane = parent(**without(WELL, ["observedGeneration"]) | status)
    assert (not health.unfinished(available(), {CONTROL_PLANE: plane}, [])) == finished


def defining(**schemas):
    definitions = {name: [{"schema": {"openAPIV3Schema": schema}}] for name, schema in schemas.items()}
    return SimpleNamespace(variables=[{"name": name, "definitions": each} for name, each in definitions.items()])


TEXT, DEFAULTED = {"type": "string"}, {"type": "string", "default": "d"}


def listing(**properties):
    return {"type": "array", "items": {"type": "object", "properties": properties}}


@pytest.mark.parametrize(
    ("left", "entered", "given", "kept"),
    [
        pytest.param({"v": DEFAULTED}, {}, {"v": "d"}, {}, id="a default with no place goes"),
        pytest.param({"v": DEFAULTED}, {}, {"v": "mine"}, {"v": "mine"}, id="a chosen value stays"),
        pytest.param({"v": DEFAULTED}, {"v": TEXT}, {"v": "d"}, {"v": "d"}, id="a default with a place stays"),
        pytest.param({}, {}, {"v": "d"}, {"v": "d"}, id="a value for a later revision stays"),
        pytest.param(
            {"v": listing(a=TEXT, b=DEFAULTED)},
            {"v": listing(a=TEXT)},
            {"v": [{"a": "d", "b": "d"}, {"b": "mine"}]},
            {"v": [{"a": "d"}, {"b": "mine"}]},
            id="so it is inside a value",
        ),
    ],
)
def test_stale_defaults(left, entered, given, kept):
    def cluster(values):
        overrides = [{"name": name, "value": value} for name, value in values.items()]
        worker = {"name": "a", **({"variables": {"overrides": overrides}} if values else {})}
        return example.cluster(variables=values, deployments=[worker])

    assert without_stale_defaults(cluster(given), defining(**left), defining(**entered)) == cluster(kept)


def revision(number, *variables, cls="example", **annotations):
    annotations = {f"{rollout.GROUP}/{key.replace('_', '-')}": value for key, value in annotations.items()}
    spec = {"className": cls, "number": number, "variables": [{"name": name} for name in variables]}
    return {"metadata": {"name": f"r{number}", "namespace": "n", "annotations": annotations}, "spec": spec}


def policy(name="fleet", latest="r2", status=(), **spec):
    obj = put(fleet.policy(name, **spec), ("metadata", "namespace"), "n")
    return obj | {"status": {"classes": [{"name": "example", "latest": latest}], **dict(status)}}


def cluster(name, pin=None, built=True, **variables):
    obj = example.cluster(
        name, "n", labels={"stage": name}, annotations=pin and {rollout.PIN: pin}, variables=variables
    )
    obj = put(obj, ("metadata", "resourceVersion"), "1")
    return put(obj, ("spec", "controlPlaneRef"), {"name": name}) if built else obj


@pytest.mark.parametrize(
    ("limit", "clusters", "doomed"),
    [
        pytest.param(0, [], ["r4", "r3", "r1"], id="the latest and what it was undone to stay"),
        pytest.param(2, [], ["r1"], id="the oldest go first"),
        pytest.param(0, [cluster("a", "r1")], ["r4", "r3"], id="a pinned one stays"),
        pytest.param(0, [cluster("a", "r2", extra="x")], ["r4", "r1"], id="so does one whose variable is still set"),
    ],
)
def test_pruning(limit, clusters, doomed):
    revisions = [revision(1), revision(2), revision(3, "extra"), revision(4), revision(5, undone_to="r2")]
    index = Rollouts([policy(latest="r5", revisionHistoryLimit=limit)], revisions).index("n")
    assert [each.name for each in prunable(index.policies[0], index, clusters)] == doomed


UNUSABLE = {"type": "Ready", "status": "False", "reason": "ClassUnusable", "message": ""}
HISTORY = [revision(1, completed="1"), revision(2)]


@pytest.mark.parametrize(
    ("status", "obj", "pin"),
    [
        pytest.param({}, cluster("a", built=False), "r1", id="a new Cluster starts on the last that completed"),
        pytest.param({"classes": []}, cluster("a"), "r2", id="one that is taken on stays as the class is"),
        pytest.param({"pins": [{"revision": "r0", "clusters": ["n/a"]}]}, cluster("a"), "r0", id="a lost pin returns"),
        pytest.param({}, cluster("a"), "r1", id="one that is not in the ledger never takes the newest"),
    ],
)
def test_the_pin_of_a_cluster_that_has_none(status, obj, pin):
    index = Rollouts([policy(status=status)], HISTORY).index("n")
    assert index.pin_for(obj, "r2").revision == pin


@pytest.mark.parametrize(
    ("reason", "is_followed", "is_held"),
    [
        ("ReconcileSucceeded", True, False),
        ("ReconcileSucceeded", False, True),
        ("Paused", True, True),
        (None, True, True),
    ],
)
def test_a_cluster_that_is_taken_on_is_held_unless_it_is_known_to_run_the_class(reason, is_followed, is_held):
    condition = {"type": "TopologyReconciled", "reason": reason, "observedGeneration": 0}
    obj = cluster("a") | {"status": {"conditions": [condition] if reason else []}}
    index = Rollouts([policy(status={"classes": []})], HISTORY).index("n")
    assert bool(index.pin_for(obj, "r2", is_followed=is_followed).released) == is_held


@pytest.mark.parametrize(("most", "budget"), [(3, 3), ("25%", 2), ("1%", 1), ("100%", 10)])
def test_a_percentage_is_rounded_down_but_not_to_nothing(most, budget):
    assert Rollouts([policy(maxConcurrent=most)]).index("n").policies[0].pace(10).budget == budget


@pytest.mark.parametrize(
    ("policies", "pin", "words"),
    [
        (
            [policy(status={"wave": "canary"})],
            "r1",
            "in wave rest of RolloutPolicy n/fleet for revision r2: wave canary",
        ),
        ([policy(status={"wave": "rest"})], "r1", "needs a free slot"),
        ([policy(paused=True)], "r1", "the policy is paused"),
        ([policy()], None, "to pin it"),
        ([policy()], "r9", "its revision r9 is missing"),
        ([policy(), policy("other")], "r1", "RolloutPolicies fleet and other each name"),
        ([policy(soak="soon")], "r1", "spec.soak: must be a duration"),
        ([], "r1", "with no RolloutPolicy"),
    ],
)
def test_what_a_cluster_waits_for(policies, pin, words):
    assert words in Rollouts(policies, HISTORY).waits_for(cluster("prod", pin))


def test_waves_and_held_changes():
    clusters = [cluster("prod", "r1"), cluster("canary", "r2")]
    rollouts, (prod, canary) = Rollouts([policy()], HISTORY), map(Ref.of, clusters)
    [schedule] = rollouts.schedules(clusters)
    assert list(schedule.waves.items()) == [("canary", [canary]), ("rest", [prod])]
    assert rollouts.held(clusters) == [Held(prod, "r1", "r2", rollouts.waits_for(clusters[0]))]
    assert rollouts.waits_for(clusters[1]) is None
    undone = Rollouts([policy()], [HISTORY[0], revision(2, undone_to="r1")])
    [held] = undone.held(clusters[:1])
    assert "differ from ClusterClass n/example: its content, revision 2, was undone" in held.cause


def test_a_change_may_be_held_where_a_pin_is_lost_or_the_policy_is_not_ready():
    stuck = policy(status={"conditions": [{**UNUSABLE, "lastTransitionTime": "2026-01-01T00:00:00Z"}]})
    assert [each.latest for each in Rollouts([stuck], HISTORY).held([cluster("a", "r2")])] == [None]
    assert [each.pinned for each in Rollouts([policy()], HISTORY).held([cluster("a")])] == [None]
    assert Rollouts([], HISTORY).held([cluster("a")]) == []


def test_only_a_rebase_to_a_class_that_never_had_a_policy_sheds_a_pin():
    rebased = put(cluster("a", "r1"), ("spec", "topology", "classRef", "name"), "next")
    pins = [
        Rollouts([], each).index("n").binding_pin(rebased)
        for each in (HISTORY, [*HISTORY, revision(3, cls="next")], [])
    ]
    assert pins == [None, Pin("r1"), Pin("r1")]


def test_an_approval_lapses_for_each_cluster_that_no_longer_waits_with_what_was_approved():
    given = StoredApproval(kind="Approval", subject="prod", by="a", at="2027-01-01T00:00:00Z", contents=["a", "b"])
    stored = approvals.adding(revision(1), given)
    assert approvals.lapsing(stored, {"a", "b", "c"}) is None
    for pending, left in ({"b", "c"}, ["b"]), ({"c"}, []):
        assert [each.contents for each in approvals.approvals_of(approvals.lapsing(stored, pending) or stored)] == [
            left
        ]
