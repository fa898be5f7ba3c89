"""`plan` against what `run` then does, and `run --observe` beside it."""

import random
from collections import Counter

from api.objects import dig
from reconciler.sandbox.standin import report_control_planes
from tests.support import example
from tests.support.edits import REMOVED
from tests.support.previews import (
    CLASS,
    MACHINES,
    PLANE_TEMPLATE,
    SIZE,
    TIER,
    WORKER,
    WORKER_TEMPLATE,
    build,
    changed,
    inputs,
    made,
    resource_versions,
)
from tests.support.waiting import eventually

SEED, EDITS = 2, 30
INNER = "/spec/template/spec"
WORKERS = "/spec/topology/workers/machineDeployments"


def random_edit(rng, objects, number):
    """The key of one object, and what to change in it."""
    word, name = f"w{number}", rng.choice(["Cluster/a", "Cluster/b"])
    topology, cls = objects[name]["spec"]["topology"], objects[CLASS]["spec"]
    workers, minor = topology["workers"]["machineDeployments"], int(topology["version"].split(".")[1])
    worker = f"{WORKERS}/{rng.randrange(len(workers))}"
    schema = {"openAPIV3Schema": {"type": "string", "default": word}}
    check = example.cluster_class()["spec"]["controlPlane"]["healthCheck"]
    has_tier = dig(cls["workers"]["machineDeployments"][0], "metadata", "labels", "tier")
    return rng.choice(
        [
            (CLASS, {TIER.removesuffix("/labels/tier"): REMOVED} if has_tier else {TIER: word}),
            (CLASS, {"/spec/controlPlane/metadata/annotations/note": word}),
            (CLASS, {"/spec/controlPlane/healthCheck": REMOVED if "healthCheck" in cls["controlPlane"] else check}),
            (CLASS, {"/spec/variables/0/schema/openAPIV3Schema/default": word}),
            (CLASS, {"/spec/variables/-": {"name": word, "required": False, "schema": schema}}),
            (WORKER_TEMPLATE, {SIZE: word}),
            (WORKER_TEMPLATE, {"/metadata/labels/batch": word}),
            ("ExampleMachineTemplate/control-plane", {f"{INNER}/disks": [{"sizeGiB": number + 1}]}),
            ("ExampleMachinePoolTemplate/pool", {f"{INNER}/disks": [{"sizeGiB": number + 1}]}),
            ("ExampleConfigTemplate/worker", {f"{INNER}/kubeletArgs": [{"name": word, "value": "1"}]}),
            (PLANE_TEMPLATE, {f"{INNER}/apiServerArgs": [{"name": word, "value": "1"}]}),
            (name, {"/spec/topology/variables": [{"name": "image", "value": word}]}),
            (name, {"/spec/topology/version": f"v1.{minor + 1}.0"}),
            (name, {f"{worker}/replicas": number}),
            (name, {f"{worker}/failureDomain": word}),
            (name, {f"{worker}/variables/overrides": [{"name": "image", "value": word}]}),
            (name, {f"{WORKERS}/-": {"name": word, "class": "worker"}}),
            (name, {worker: REMOVED} if workers[1:] else {"/metadata/labels/owner": word}),
        ]
    )


def test_run_makes_exactly_the_writes_that_plan_predicts(api, start, plan, viewer, topology):
    rng, running, verbs = random.Random(SEED), start(), set()
    objects = inputs(example.cluster("a", deployments=["x", "y"]), example.cluster("b", pools=["spot"]))
    build(api, running, objects)
    for number in range(EDITS):
        key, edit = random_edit(rng, objects, number)
        objects = changed(objects, {key: edit})
        versions, seen = resource_versions(api), len(running.writes())
        result = plan([objects[key]])
        assert result.code < 2, result.out
        assert without_events(resource_versions(api)) == without_events(versions)
        writes = (write for cluster in result.json["clusters"] for write in cluster["writes"])
        predicted = Counter((each["verb"], f"{each['kind'].lower()}s", each["name"]) for each in writes)
        assert bool(predicted) == bool(result.code)

        api.apply(objects[key])

        def is_done(seen=seen, predicted=predicted):
            running.settle()
            report_control_planes(api)
            return made(running.writes()[seen:]).total() >= predicted.total()

        eventually(is_done, timeout=20)
        for name in "ab":
            topology(name).reconciled()
        running.settle()
        assert made(running.writes()[seen:]) == predicted, (number, key, edit)
        verbs |= {verb for verb, _, _ in predicted}
    assert verbs == {"create", "update", "delete"}
    assert not viewer.writes()


def without_events(versions):
    """The running controller sends its Events in the background."""
    return {key: version for key, version in versions.items() if key[0] != "Event"}


def test_observe_counts_each_cluster_and_changes_nothing(api, start, topology):
    running = start()
    build(api, running, inputs(*map(example.cluster, ("same", "drifted", "rotating", "broken"))))
    running.stop()
    topology("drifted").merge(WORKER, {"metadata": {"labels": {"tier": "edited"}}})
    topology("rotating").set_variables(image="a-private-image")
    topology("broken").set_variables(region="west")
    before = resource_versions(api)

    observer = start("--observe")

    def verdicts():
        return [
            observer.metric("topologist_observed_clusters", verdict=each)
            for each in ("identical", "different", "not_evaluated")
        ]

    eventually(lambda: verdicts() == [1, 2, 1])
    observer.settle()
    assert resource_versions(api) == before
    assert f"{WORKER}: metadata.labels.tier" in observer.logs
    assert f"{MACHINES}: spec.template.spec.image" in observer.logs
    assert "a-private-image" not in observer.logs

    topology("rotating").set_variables(image="ubuntu-22.04")
    eventually(lambda: verdicts() == [2, 1, 1])
    sent = [each for each in observer.requests() if each.verb not in ("get", "list", "watch")]
    assert sent
    assert all(each.dry_run for each in sent)
