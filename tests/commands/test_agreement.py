"""`plan`, `explain`, admission's warning, the rollout's verdict and `run` all say the same of one change."""

import json
import operator
import random
import re
from collections import Counter

import pytest
import yaml

from api import keys, rollout
from api.objects import annotations_of, name_of
from tests.support import example
from tests.support.admission import kubectl
from tests.support.edits import edited
from tests.support.fleet import BAD, QUICK, cluster, image_patch
from tests.support.previews import CLASS, DEMO, PLANE_TEMPLATE, TIER, WORKER, build, changed, inputs, made
from tests.support.waiting import eventually

SEED, KINDS = 4, 10
INNER = "/spec/template/spec"
WORKER_CLASS = "/spec/workers/machineDeployments/0"
REFERENCES = {
    PLANE_TEMPLATE: "/spec/controlPlane/templateRef/name",
    "ExampleMachineTemplate/worker": f"{WORKER_CLASS}/infrastructure/templateRef/name",
    "ExampleConfigTemplate/worker": f"{WORKER_CLASS}/bootstrap/templateRef/name",
}


def variable(name, **schema):
    return {"name": name, "required": False, "schema": {"openAPIV3Schema": schema}}


def tuning(**defaults):
    properties = {name: {"type": "string", "default": value} for name, value in defaults.items()}
    return variable("tuning", type="object", default={}, properties=properties)


def normalise(obj):
    """Drops what is empty and lowers what is not, as providers' webhooks do."""
    spec = obj["spec"].get("template", obj)["spec"]
    if spec.get("settings") == {"files": []}:
        del spec["settings"]
    if "size" in spec:
        spec["size"] = spec["size"].lower()


@pytest.fixture
def governed(api, controller, hooks, webhook, fleet):
    """Starts a fleet under a policy, with our webhooks and a provider's mutating one in force."""

    def start(objects):
        running = controller(QUICK, *hooks.flags)
        hooks.register()
        webhook(normalise, "examplecontrolplanes", "examplemachinetemplates")
        for obj in objects.values():
            api.apply(obj)
        fleet.names += [name_of(obj) for obj in objects.values() if obj["kind"] == "Cluster"]
        fleet.govern(maxConcurrent="100%")
        running.settle()
        return running

    return start


@pytest.fixture
def admit(server, api):
    """Applies an object, and returns admission's warnings."""

    def run(obj, *flags):
        done = kubectl(
            server, api, "apply", "--server-side", "--field-manager=user", *flags, "-f-", stdin=json.dumps(obj)
        )
        assert done.returncode == 0, done.stderr
        return done.stderr

    return run


def in_waves(result):
    waves = (wave for schedule in result.json["rollouts"] for wave in schedule["waves"])
    return {each["name"] for wave in waves for each in wave["clusters"]}


def warned_of(warnings, verb):
    line = next((line for line in warnings.splitlines() if f"this edit {verb} " in line), "")
    return set(re.findall(r"/(\w+)", line))


def given_a_slot(logs):
    lines = (json.loads(line) for line in logs.splitlines() if line.startswith("{"))
    return {each["cluster"].split("/")[1] for each in lines if each.get("progress", "").startswith("Rolling")}


def edit_of_kind(objects, number, kind):
    """Returns the edited objects. A template is edited under a new name, so that admission sees the change."""
    word, spec = f"w{number}", objects[CLASS]["spec"]
    size = objects["ExampleMachineTemplate/worker"]["spec"]["template"]["spec"]["size"]
    key, edit = [
        (CLASS, {TIER: word}),
        (CLASS, {"/spec/controlPlane/metadata/annotations/note": word}),
        (CLASS, {f"{WORKER_CLASS}/failureDomain": word}),
        (CLASS, {"/spec/variables/2": tuning(**{word: "x"})}),
        (
            CLASS,
            {"/spec/patches": [*spec["patches"][:3], image_patch(word) | {"enabledIf": "{{ empty .region }}"}]},
        ),
        ("ExampleMachineTemplate/worker", {f"{INNER}/size": word}),
        ("ExampleMachineTemplate/worker", {f"{INNER}/size": size.swapcase()}),
        ("ExampleConfigTemplate/worker", {"/metadata/labels/batch": word}),
        (PLANE_TEMPLATE, {f"{INNER}/settings": {"files": []}}),
        (PLANE_TEMPLATE, {f"{INNER}/apiServerArgs": [{"name": word, "value": "1"}]}),
    ][kind]
    edits = {key: edit}
    if key != CLASS:
        edits = {key: edit | {"/metadata/name": word}, CLASS: {REFERENCES[key]: word}}
    return changed(objects, edits), list(edits)


def test_plan_admission_the_rollout_and_run_agree(api, governed, fleet, plan, admit):
    objects = inputs(
        example.cluster("canary", labels={"stage": "canary"}),
        example.cluster("south", variables={"region": "south"}, deployments=["x", "y"]),
        example.cluster("bare", deployments=()),
    )
    objects = changed(objects, {CLASS: {"/spec/variables/-": tuning(first="x")}})
    rng, running, outcomes = random.Random(SEED), governed(objects), set()
    for number, kind in enumerate(rng.sample(range(KINDS), KINDS) + rng.choices(range(KINDS), k=3)):
        objects, keys_edited = edit_of_kind(objects, number, kind)
        result = plan([objects[key] for key in keys_edited])
        assert result.code < 2, result.out
        seen, logged, pins = len(running.writes()), len(running.logs), fleet.pins()

        warnings = "".join(admit(objects[key]) for key in keys_edited)
        fleet.play_until(lambda pins=pins: fleet.state() == "Complete" and not pins.items() & fleet.pins().items())
        running.settle()

        fates = {each["name"]: each["machines"] for each in result.json["clusters"]}
        replaced, doubtful = ({name for name in fates if fates[name][fate]} for fate in ("replaced", "mayBeReplaced"))
        # On a slow machine admission may run out of time, and then says how many Clusters it checked.
        agrees = operator.le if "seconds ran out" in warnings else operator.eq
        assert agrees(warned_of(warnings, "would roll"), replaced), (number, warnings)
        assert agrees(warned_of(warnings, "may roll"), doubtful - replaced), (number, warnings)
        assert given_a_slot(running.logs[logged:]) == in_waves(result) == replaced | doubtful, number
        writes = (write for each in result.json["clusters"] for write in each["writes"])
        predicted = Counter((each["verb"], f"{each['kind'].lower()}s", each["name"]) for each in writes)
        assert of_topologies(made(running.writes()[seen:])) == of_topologies(predicted), number
        outcomes.add((len(replaced), len(doubtful)))
    assert outcomes == {(0, 0), (1, 0), (2, 0), (0, 3)}


def of_topologies(writes):
    """Leaves out pins and revisions, which are no part of a plan."""
    return {write: count for write, count in writes.items() if write[1] not in ("clusters", "classrevisions")}


def test_a_default_that_the_next_revision_lacks_is_taken_back(api, governed, fleet, plan, admit):
    objects = changed(inputs(), {CLASS: {"/spec/variables/-": tuning(kept="x", dropped="y")}})
    governed(objects)
    cls = edited(objects[CLASS], {"/spec/variables/2": tuning(kept="x")})
    assert plan([cls]).code < 2
    assert admit(cls) == ""
    fleet.play_until(lambda: fleet.has(2))
    assert {"name": "tuning", "value": {"kept": "x"}} in api.get("Cluster", "demo")["spec"]["topology"]["variables"]


def test_what_a_webhook_drops_is_no_rollout(governed, plan, admit):
    objects = changed(inputs(), {PLANE_TEMPLATE: {f"{INNER}/settings": {"files": []}}})
    governed(objects)
    cls = edited(objects[CLASS], {TIER: "gold"})
    assert plan([cls]).actions() == {(WORKER, "in place")}
    assert admit(cls, "--dry-run=server") == ""


def test_a_rotation_that_a_webhook_undoes_on_creation_is_none(api, start, webhook, plan, topology):
    webhook(normalise, "examplemachinetemplates", operations=["CREATE"])
    running = start()
    objects = changed(inputs(), {CLASS: {"/spec/patches/-": image_patch("x")}})
    build(api, running, objects)
    before = topology().names()
    size = {"op": "add", "path": f"{INNER}/size", "value": "LARGE"}
    cls = edited(objects[CLASS], {"/spec/patches/3/definitions/0/jsonPatches/-": size, TIER: "gold"})
    assert plan([cls]).actions() == {(WORKER, "in place")}
    api.apply(cls)
    eventually(lambda: topology()[WORKER]["metadata"]["labels"]["tier"] == "gold")
    assert topology().names() == before
    assert running.metric("topologist_reconciles_total", controller="cluster", result="error") == 0


@pytest.mark.parametrize(
    "faulty", [variable("a.b", type="string"), variable("gateway", type="string", format="ipv4", enum=["none"])]
)
def test_a_stored_class_that_admission_would_refuse_works_with_a_warning(api, start, plan, live, against, faulty):
    objects = changed(inputs(), {CLASS: {"/spec/variables/-": faulty}})
    build(api, start(), objects)
    explained = live("explain", "demo")
    assert "fails" not in explained.out
    assert "warning: " in explained.out
    for result in plan([edited(objects[CLASS], {TIER: "gold"})]), against({CLASS: {TIER: "gold"}}, before=objects):
        assert (result.code, result.actions()) == (1, {(WORKER, "in place")})
        assert any("spec.variables[2]" in note for note in result.json["notes"])
    assert against(after=objects).code == 2  # The change that brings the fault would not get past admission.


def test_an_undo_lapses_once_other_content_has_completed(api, controller, fleet, plan):
    running = controller(QUICK)
    fleet.create("canary", "prod")
    fleet.govern()
    fleet.release(BAD)
    fleet.play_until(lambda: fleet.pins()["canary"] == 2)
    second = api.get("ClusterClass", "example")
    eventually(lambda: fleet.rollout("undo").returncode == 0)
    fleet.play_until(lambda: fleet.has(1))

    fleet.release("third")
    fleet.play_until(lambda: fleet.pins()["canary"] == 3, stuck=["canary"])
    # Nothing has completed yet, so the undo holds, and that content would lead back to revision 1.
    assert plan([second]).actions("canary")
    assert not plan([second]).actions("prod")
    fleet.play_until(lambda: fleet.has(3))

    assert [wave["name"] for wave in plan([second]).json["rollouts"][0]["waves"]] == ["canary", "rest"]
    fleet.release(BAD)
    fleet.play_until(lambda: fleet.images()["canary"] == BAD)
    running.settle()
    assert fleet.pins() == {"canary": 2, "prod": 3}
    assert not any(rollout.UNDONE_TO in annotations_of(each) for each in api.list("ClassRevision"))


def test_a_pin_with_no_policy_holds_the_change(api, controller, fleet, plan):
    running = controller(QUICK)
    fleet.create("demo")
    fleet.govern()
    running.stop()
    api.delete("RolloutPolicy", "fleet")
    result = plan([edited(example.cluster_class(), {"/spec/patches/-": image_patch("new")})])
    assert (result.machines, result.json["summary"]["heldMachines"]["replaced"]) == ({}, 2)
    relabelled = edited(example.cluster_class(), {TIER: "gold"})
    result = plan([relabelled, edited(cluster("demo"), {"/spec/topology/version": "v1.34.0"})])
    assert result.machines == {"replaced": 5}  # The Cluster's own edit is not held.


def test_plan_counts_the_machines_of_a_cluster_whose_revision_it_may_not_read(controller, fleet, plan, user):
    controller(QUICK)
    fleet.create("demo")
    fleet.govern()
    groups = [
        "apiextensions.k8s.io",
        *(f"{each}{keys.GROUP}" for each in ("", "infrastructure.", "bootstrap.", "controlplane.")),
    ]
    blind = user([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}])
    result = plan([edited(example.cluster_class(), {"/spec/patches/-": image_patch("new")})], user=blind)
    assert (result.code, result.machines) == (1, {"replaced": 2})
    assert plan([edited(cluster("demo"), {"/metadata/labels/a": "b"})], user=blind).cluster()["notEvaluated"]


def test_an_edit_to_a_paused_class_fails_its_clusters(api, start, plan):
    objects = inputs()
    build(api, start(), objects)
    paused = edited(objects[CLASS], {"/metadata/annotations": {keys.PAUSED: ""}})
    assert plan([paused]).code == 0
    assert "is paused, and was changed" in plan([edited(paused, {TIER: "gold"})]).cluster()["fails"]


def test_every_command_on_files_reads_a_version_as_admission_stores_it(command, write, against):
    objects = changed(inputs(), {DEMO: {"/spec/topology/version": "1.33.0"}})
    rendered = yaml.safe_load_all(command("render", "-f", write(objects.values())).out)
    assert next(each for each in rendered if each["kind"] == "ExampleControlPlane")["spec"]["version"] == "v1.33.0"
    assert "version v1.33.0" in command("explain", "demo", "-f", write(objects.values())).out
    assert against(after=objects).code == 0
