"""Today's code against what earlier releases stored and exposed.

Each folder here was written by `hack/record-release`, from the Clusters that hack/release/scenario.py lists. Never edit
one or record it again to make a test pass: a failure means that an upgrade would change something in a user's fleet.
"""

import functools
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from api import keys, rollout
from api.objects import annotations_of, labels_of, name_of, without
from hack.release import shared
from reconciler.core.desired.names import candidate
from reconciler.core.roles import Role
from reconciler.core.rollout.revisions import name_for
from reconciler.sandbox.roles import objects_by_role
from tests.releases.restore import restore
from tests.support.waiting import eventually

ROTATED = {
    "ControlPlane/infrastructure": Role("ControlPlane", "", "infrastructure"),
    "MachineDeployment/general/infrastructure": Role("MachineDeployment", "general", "infrastructure"),
}


class Release:
    def __init__(self, folder):
        self.objects = list(map(json.loads, (folder / "objects.jsonl").read_text().splitlines()))
        self.facts = json.loads((folder / "facts.json").read_text())

    def list(self, kind, namespace=None, selector=""):
        """With `find`, this is as much of a client as `objects_by_role` needs."""
        terms = [term.partition("=") for term in selector.split(",") if term]
        return [
            obj
            for obj in self.objects
            if obj["kind"] == kind.partition(".")[0]
            and all(key in labels_of(obj) and value in ("", labels_of(obj)[key]) for key, _, value in terms)
        ]

    def find(self, kind, name, namespace=None):
        return next((obj for obj in self.list(kind) if name_of(obj) == name), None)

    def by_role(self, cluster):
        return objects_by_role(self, self.find("Cluster", cluster))


@pytest.fixture(params=sorted(path.parent.name for path in Path(__file__).parent.glob("*/objects.jsonl")))
def release(request):
    return Release(Path(__file__).parent / request.param)


def test_stored_objects_and_a_half_finished_rollout_are_taken_over_with_no_write(release, api, controller, topology):
    api.namespace = shared.NAMESPACE  # A policy's status and some references name it.
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": api.namespace}})
    restore(api, release.objects)
    before = shared.stored(api)

    running = controller(*shared.RUN_FLAGS)
    queues = {"cluster": "Cluster", "clusterclass": "ClusterClass", "rollout": "RolloutPolicy"}
    reconciles = functools.partial(running.metric, "topologist_reconciles_total")
    eventually(lambda: all(reconciles(controller=name) >= len(release.list(kind)) for name, kind in queues.items()))
    running.settle()

    # Unlike `writes()`, this counts Events too.
    sent = [each for each in running.requests() if each.verb not in ("get", "list", "watch") and not each.dry_run]
    assert [f"{each.verb} {each.uri}" for each in sent if each.resource != "leases"] == []
    assert shared.stored(api) == before
    assert reconciles(result="error") == 0
    # With another Lease, two releases would both lead during a rolling update.
    assert list(map(name_of, api.list("Lease"))) == release.facts["leases"]

    # The machines that were on their way come up, and the brake is released.
    api.merge("Cluster", "braked", {"metadata": {"annotations": {keys.BRAKE: None}}})

    def has_finished():
        shared.report_ready(api)
        assert {shared.reason(each, "Progressing") for each in api.list("RolloutPolicy")} == {"Complete"}
        assert {shared.reason(each, "TopologyReconciled") for each in api.list("Cluster")} == {"ReconcileSucceeded"}
        assert topology("upgrading")["MachineDeployment/general"]["spec"]["template"]["spec"]["version"] == "v1.34.0"
        assert image("braked") == "noble"
        return True

    def image(cluster):
        return topology(cluster)["MachineDeployment/general/infrastructure"]["spec"]["template"]["spec"]["image"]

    eventually(has_finished)
    target = annotations_of(release.find("Cluster", "canary"))[rollout.PIN]
    for name in "prod1", "prod2", "prod3":
        assert (annotations_of(topology(name).cluster)[rollout.PIN], image(name)) == (target, "released")
    for name in "plain", "rotated", "legacy", "canary", "reverted":
        assert topology(name).names() == shared.names(release.by_role(name))
    assert list(map(name_of, api.list("ClassRevision"))) == list(map(name_of, release.list("ClassRevision")))

    # The rotation replaced both machine templates, and deleted the control plane's old one.
    old, new = shared.names(release.by_role("braked")), topology("braked").names()
    assert {role for role in old if old[role] != new[role]} == set(ROTATED)
    eventually(lambda: not api.find("ExampleMachineTemplate", old["ControlPlane/infrastructure"]))


def test_a_cluster_with_the_same_uid_gets_the_same_names(release, cli):
    recorded = [obj for name in ("plain", "legacy") for obj in release.by_role(name).values()]
    templates = [obj for obj in release.objects if obj["kind"].endswith("Template") and not labels_of(obj)]
    clusters = [obj for obj in recorded if obj["kind"] == "Cluster"]

    result = cli("render", "-f", "-", stdin=yaml.safe_dump_all([*templates, *release.list("ClusterClass"), *clusters]))

    assert result.returncode == 0, result.stderr
    rendered = {(obj["kind"], name_of(obj)) for obj in yaml.safe_load_all(result.stdout)}
    assert rendered == {(obj["kind"], name_of(obj)) for obj in recorded}


@pytest.mark.parametrize("role", ROTATED)
def test_a_rotated_template_gets_the_same_name(release, role):
    """No command shows this name, and a restored Cluster has another uid, so this calls the function itself."""
    objects = release.by_role("braked")
    metadata = SimpleNamespace(uid=objects["Cluster"]["metadata"]["uid"])
    scope = SimpleNamespace(name="braked", cluster=SimpleNamespace(metadata=metadata))

    assert candidate(scope, ROTATED[role], 0, name_of(objects[role])) == release.facts["namesAfterBrake"][role]


def test_the_same_content_gives_the_same_revision_name(release):
    revisions = release.list("ClassRevision")

    assert revisions
    assert [name_for(without(each["spec"], ("number",))) for each in revisions] == list(map(name_of, revisions))


def test_every_metric_keeps_its_name_type_labels_and_help(release, server, controller):
    running = controller(*shared.metrics_flags(server), env=shared.METRICS_ENV)

    exposed = shared.metrics(running.metrics_port)

    assert {name: exposed.get(name) for name in release.facts["metrics"]} == release.facts["metrics"]
