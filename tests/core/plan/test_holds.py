"""What the planner holds for a rollout, and which templates it returns to."""

import pytest
import yaml

from api import keys, rollout
from api.objects import dig, name_of, put
from reconciler.core.desired.normalise import VERSION
from reconciler.core.desired.release import parts_of
from reconciler.core.desired.upgrade_state import WORKER_VERSION
from reconciler.core.desired.variables import with_defaults
from reconciler.core.gates import Gates
from reconciler.core.plan.planner import Options, plan_cluster
from reconciler.core.questions import resolve
from reconciler.core.reader import ObjectSet
from reconciler.core.roles import CONTROL_PLANE, CONTROL_PLANE_MACHINES, DEPLOYMENT, INFRASTRUCTURE, Role
from reconciler.core.rollout.pins import Phase, Pin, Progress, with_pin
from reconciler.core.simulate.overlay import Overlay
from tests.support import example
from tests.support.core import add, add_patch, blueprint_of
from tests.support.edits import edited

NOW, WORKER, WORKERS = 1000, Role(DEPLOYMENT, "general"), "/spec/topology/workers/machineDeployments"
ROLLING = Progress(Phase.ROLLING, 0)


class Paced:
    """A Cluster that is built, and whose content is released."""

    def __init__(self, objects=None):
        self.blueprint, self.reader = blueprint_of(objects or example.class_objects()), Overlay(ObjectSet())
        self.cluster = put(example.cluster(namespace="team"), ("metadata", "uid"), "uid")
        self.settle()
        self.release()

    def release(self, **fields):
        parts = parts_of(with_defaults(self.cluster, self.blueprint.definitions), self.blueprint)
        self.cluster = with_pin(self.cluster, Pin("r", released=frozenset(parts), **fields))

    def reconcile(self):
        self.plan = resolve(
            plan_cluster(self.cluster, self.blueprint, self.reader, Options(Gates(), now=NOW, paced=True))
        )
        for step in self.plan.steps:
            self.cluster = self.reader.take(step, self.cluster)

    def settle(self, edits=None):
        self.cluster = edited(self.cluster, edits or {})
        for _ in range(4):
            self.reconcile()
            self.reader.finish_rollouts(
                (role, self.reader.get(obj["apiVersion"], obj["kind"], "team", name_of(obj)))
                for role, obj in self.plan.observed.items()
                if role == CONTROL_PLANE
            )

    def versions(self):
        return dig(self.plan.observed[CONTROL_PLANE], "spec", "version"), dig(
            self.plan.observed[WORKER], *WORKER_VERSION
        )


def test_a_cluster_that_waits_scales_gains_workers_and_may_remediate():
    paced, added = Paced(), {"name": "added", "class": "worker"}
    paced.settle({"/spec/topology/version": "v1.34.0", f"{WORKERS}/0/replicas": 7})
    paced.cluster["spec"]["topology"]["workers"]["machineDeployments"].append(added)
    paced.settle()
    assert paced.versions() == ("v1.33.0", "v1.33.0")
    assert paced.plan.observed[WORKER]["spec"]["replicas"] == 7
    assert dig(paced.plan.observed[Role(DEPLOYMENT, "added")], *WORKER_VERSION) == "v1.33.0"
    assert paced.cluster["metadata"]["annotations"][keys.UPGRADE_STEP] == "v1.33.0"
    assert "waits for this Cluster's turn" in paced.plan.outcome.message
    paced.release()
    paced.settle()
    assert paced.versions() == ("v1.34.0", "v1.34.0")


@pytest.mark.parametrize(
    ("reads", "path", "matters"),
    [
        (None, f"{WORKERS}/0/replicas", False),
        ("builtin.machineDeployment.replicas", f"{WORKERS}/0/replicas", True),
        (None, "/metadata/labels/team", False),
        ("builtin.cluster.metadata.labels", "/metadata/labels/team", True),
        ("builtin.cluster", "/metadata/annotations/topologist.dev~1windows", False),
        (None, f"{WORKERS}/0/metadata/labels/team", False),
        (None, f"{WORKERS}/0/metadata/annotations/any", True),
        (None, f"{WORKERS}/0/failureDomain", True),
    ],
)
def test_which_edits_need_a_new_release(reads, path, matters):
    objects, cluster = example.class_objects(), example.cluster()
    blueprint = blueprint_of(
        add_patch(objects, "ExampleMachineTemplate", add("/spec/x", variable=reads)) if reads else objects
    )
    assert (parts_of(cluster, blueprint) != parts_of(edited(cluster, {path: "9"}), blueprint)) == matters


def test_moving_a_worker_ahead_of_a_held_upgrade_sequence_waits_for_its_turn():
    paced = Paced()
    [general] = dig(paced.cluster, "spec", "topology", "workers", "machineDeployments")
    first = {"name": "first", "class": "worker", "metadata": {"annotations": {keys.HOLD_UPGRADE_SEQUENCE: ""}}}
    paced.settle({WORKERS: [first, general], "/spec/topology/version": "v1.34.0"})
    paced.release()
    paced.settle()
    paced.settle({WORKERS: [general, first]})
    assert paced.versions() == ("v1.34.0", "v1.33.0")
    paced.release()
    paced.settle()
    assert paced.versions() == ("v1.34.0", "v1.34.0")


@pytest.mark.parametrize(
    ("bootstrap", "skips", "workers"),
    [
        ("ExampleConfigTemplate", "", "v1.33.0"),
        ("KubeadmConfigTemplate", "", "v1.34.0"),
        ("KubeadmConfigTemplate", "All", "v1.33.0"),
    ],
)
def test_a_closed_window_stops_an_upgrade_where_workers_can_still_be_made(bootstrap, skips, workers):
    objects = yaml.safe_load(yaml.safe_dump(example.class_objects()).replace("ExampleConfigTemplate", bootstrap))
    paced = Paced(objects)
    skip = f"{WORKERS}/0/metadata/annotations/machineset.cluster.x-k8s.io~1skip-preflight-checks"
    paced.settle({"/spec/topology/version": "v1.34.0", skip: skips})
    paced.release(progress=ROLLING, until=NOW + 5)
    paced.reconcile()
    assert paced.plan.recheck_after == 5
    paced.release(progress=ROLLING, until=NOW - 1)
    paced.settle()
    assert paced.versions() == ("v1.34.0", workers)


def test_a_release_that_cannot_be_read_holds():
    paced = Paced()
    paced.cluster = put(paced.cluster, VERSION, "v1.34.0")
    paced.release()
    paced.settle({f"/metadata/annotations/{rollout.UNTIL.replace('/', '~1')}": "soon"})
    assert paced.versions() == ("v1.33.0", "v1.33.0")


def test_an_undo_returns_to_the_templates_that_machines_were_made_from():
    def roll(image):
        paced.cluster = put(paced.cluster, ("spec", "topology", "variables"), [{"name": "image", "value": image}])
        paced.release(progress=ROLLING)
        paced.settle()
        return [
            name_of(paced.plan.observed[role]) for role in (CONTROL_PLANE_MACHINES, WORKER.with_part(INFRASTRUCTURE))
        ]

    def control_plane_templates():
        found = paced.reader.of_cluster(
            *map(paced.plan.observed[CONTROL_PLANE_MACHINES].get, ("apiVersion", "kind")), "team", "demo"
        )
        return {name_of(each) for each in found if "general" not in name_of(each)}

    paced = Paced()
    first, worker = roll("ubuntu-22.04"), paced.plan.observed[WORKER]
    labels = worker["metadata"]["labels"] | {keys.MACHINE_SET_DEPLOYMENT: name_of(worker)}
    paced.reader.add(worker | {"kind": "MachineSet", "metadata": worker["metadata"] | {"labels": labels}})
    bad, worse = roll("bad"), roll("worse")
    assert roll("ubuntu-22.04") == first
    assert not {*roll("other")} & {*first, *bad, *worse}
    assert roll("ubuntu-22.04") == first
    assert len(control_plane_templates()) == 4
    paced.release()
    paced.settle()
    assert control_plane_templates() == {first[0]}
