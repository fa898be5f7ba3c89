"""Versions, upgrade plans and the decision who moves next."""

import random

import pytest

from reconciler.core.desired import upgrade_plans
from reconciler.core.desired.hooks import Hooks
from reconciler.core.desired.upgrade_plans import Span, UpgradePlans
from reconciler.core.desired.upgrade_state import control_plane_state, pool_rolls
from reconciler.core.desired.upgrades import ControlPlaneState, Mark, UpgradeState, WorkerState, decide
from reconciler.core.questions import resolve
from reconciler.core.roles import CONTROL_PLANE, WORKER_KINDS, Role
from reconciler.core.versions import VersionError, parse_version

LISTED = [f"v1.{minor}.{patch}" for minor in range(28, 37) for patch in (0, 1)]


def plans_for(control_plane, workers, target, listed=()):
    span = Span(control_plane, workers, target)
    return (
        UpgradePlans()
        if span.is_empty
        else upgrade_plans.complete(span, upgrade_plans.control_plane_steps(span, listed))
    )


def decision_for(state):
    return resolve(decide(state, Hooks({"metadata": {}}, enabled=False)))


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("1.9", " v1.10.0"),
        ("v1.30.0-rc.2", "v1.30.0-rc.10"),
        ("v1.30.0-rc.1", "v1.30.0"),
        ("v1.30.0", "v1.30.0+1"),
        ("v1.30.0+k3s.9", "v1.30.0+k3s.10"),
        ("v1.30.0+9", "v1.30.0+a"),
    ],
)
def test_order(earlier, later):
    assert parse_version(later).is_later_than(parse_version(earlier))
    assert not parse_version(earlier).is_later_than(parse_version(later))


@pytest.mark.parametrize(
    ("span", "listed", "control_plane", "workers"),
    [
        (("v1.30.0", "v1.30.0", "v1.31.2"), (), ["v1.31.2"], ["v1.31.2"]),
        (("v1.30.0", None, "v1.30.1"), LISTED, ["v1.30.1"], []),
        (("v1.31.0", "v1.30.0", "v1.31.0"), (), [], ["v1.31.0"]),
        (("v1.30.0+b", "v1.30.0+b", "v1.30.0+a"), (), ["v1.30.0+a"], ["v1.30.0+a"]),
        (("v1.30.0+a", "v1.30.0+b", "v1.30.0+a"), (), [], ["v1.30.0+a"]),
        (
            ("v1.28.0", "v1.28.0", "v1.32.0"),
            LISTED,
            ["v1.29.1", "v1.30.1", "v1.31.1", "v1.32.0"],
            ["v1.31.1", "v1.32.0"],
        ),
    ],
)
def test_plans(span, listed, control_plane, workers):
    assert plans_for(*span, listed) == UpgradePlans(tuple(control_plane), tuple(workers))


@pytest.mark.parametrize(
    ("span", "listed", "cause"),
    [
        (("v1.31.0", None, "v1.30.9"), (), "downgraded"),
        (("v1.31.0+2", None, "v1.31.0+1"), (), "downgraded"),
        (("v1.30.0", "v1.31.0", "v1.30.0"), (), "downgraded"),
        (("v1.30.0", None, "v1.32.0"), (), "skips"),
        (("v1.30.0", None, "v2.30.0"), (), "skips"),
        (("v1.30.0", None, "v1.31.7"), LISTED, "does the class list"),
        (("v1.30.0", None, "latest"), (), "not a version"),
    ],
)
def test_refused_plans(span, listed, cause):
    with pytest.raises(VersionError, match=cause):
        plans_for(*span, listed)


@pytest.mark.parametrize(
    ("status", "state"),
    [
        ({}, (True, False)),
        ({"version": "v1.30.0"}, (False, True)),
        ({"version": "v1.31.0"}, (False, False)),
        ({"version": "v1.31.0", "versions": [{"version": "v1.30.0"}, {"version": "v1.31.0"}]}, (False, True)),
    ],
)
def test_control_plane_state(status, state):
    assert control_plane_state({"spec": {"version": "v1.31.0"}, "status": status}) == ControlPlaneState(
        "v1.31.0", *state
    )


@pytest.mark.parametrize(
    ("nodes", "versions", "rolls"),
    [
        (0, {}, False),
        (2, {"v1.30.0": 1, "v1.31.0": 1}, True),
        (2, {"v1.31.0": 2}, False),
        (2, {"v1.31.0": 1}, None),
        (2, {}, None),
    ],
)
def test_a_pools_status_is_trusted_only_if_it_covers_every_node(nodes, versions, rolls):
    counts = [{"version": version, "replicas": count} for version, count in versions.items()]
    status = {"nodeRefs": [{"name": "n"}] * nodes, "versions": counts}
    assert pool_rolls({"spec": {"template": {"spec": {"version": "v1.31.0"}}}, "status": status}) is rolls


A, B, NEW = (Role("MachineDeployment", name) for name in "abc")
OLD, TARGET = "v1.30.0", "v1.31.0"


@pytest.mark.parametrize(
    ("plane", "options", "marks"),
    [
        (ControlPlaneState(OLD), {}, {CONTROL_PLANE: "STARTING", A: "PENDING", B: "PENDING", NEW: "PENDING_CREATE"}),
        (
            ControlPlaneState(OLD),
            {"braked": True},
            {CONTROL_PLANE: "PENDING", A: "PENDING", B: "PENDING", NEW: "PENDING_CREATE"},
        ),
        (ControlPlaneState(TARGET, upgrading=True), {}, {A: "PENDING", B: "PENDING", NEW: "PENDING_CREATE"}),
        (ControlPlaneState(TARGET), {}, {A: "STARTING", B: "PENDING"}),
        (ControlPlaneState(TARGET), {"concurrency": 2}, {A: "STARTING", B: "STARTING"}),
        (
            ControlPlaneState(TARGET),
            {"rolling": frozenset({Role("MachineDeployment", "gone")})},
            {A: "PENDING", B: "PENDING"},
        ),
        (
            ControlPlaneState(TARGET),
            {"rolling": frozenset({Role("MachinePool", "other")})},
            {A: "STARTING", B: "PENDING"},
        ),
    ],
)
def test_decision(plane, options, marks):
    workers = [WorkerState(A, OLD), WorkerState(B, OLD), WorkerState(NEW, None)]
    state = UpgradeState(TARGET, plane, workers, plans=plans_for(plane.version, OLD, TARGET), **options)
    assert decision_for(state).marks == {role: Mark[name] for role, name in marks.items()}


class Fleet:
    """What each control plane and worker is told to run, and what it does run."""

    def __init__(self, dice):
        self.dice, self.concurrency = dice, dice.randint(1, 3)
        start, self.target = sorted(dice.sample(LISTED, 2), key=LISTED.index)
        self.wanted = [Role(dice.choice(WORKER_KINDS), f"w{index}") for index in range(dice.randint(0, 6))]
        self.told = dict.fromkeys([CONTROL_PLANE, *self.wanted], start)
        self.running, self.deferred, self.braked = dict(self.told), set(), False

    def rolling(self):
        return frozenset(role for role in self.told if role.is_worker and self.told[role] != self.running[role])

    def reconcile(self):
        plane = self.told[CONTROL_PLANE]
        lowest = upgrade_plans.lowest([version for role, version in self.told.items() if role.is_worker], plane)
        state = UpgradeState(
            self.target,
            ControlPlaneState(plane, upgrading=plane != self.running[CONTROL_PLANE]),
            [WorkerState(role, self.told.get(role), role in self.deferred) for role in self.wanted],
            self.rolling(),
            lowest,
            plans_for(plane, lowest, self.target, LISTED),
            self.concurrency,
            braked=self.braked,
        )
        decision, before = decision_for(state), self.told
        self.told = {
            role: v for role, v in decision.versions.items() if decision.marks.get(role) is not Mark.PENDING_CREATE
        }
        self.running = {role: self.running.get(role, version) for role, version in self.told.items()}
        frozen = before.keys() if self.braked else self.deferred & before.keys()
        assert all(self.told[role] == before[role] for role in frozen & self.told.keys())

    def disturb(self, serial):
        event, role = self.dice.randrange(12), self.dice.choice(list(self.told))
        if event == 0:
            self.wanted.append(Role(self.dice.choice(WORKER_KINDS), f"late{serial}"))
        elif event == 1 and role in self.wanted:
            self.wanted.remove(role)
        elif event == 2 and role.is_worker:
            self.deferred ^= {role}
        elif event == 3:
            self.braked = not self.braked
        else:
            self.running[role] = self.told[role]

    def check(self):
        plane = self.running[CONTROL_PLANE]
        for role in self.told.keys() - {CONTROL_PLANE}:
            assert LISTED.index(self.told[role]) <= LISTED.index(plane)
            assert parse_version(self.told[CONTROL_PLANE]).minor - parse_version(self.running[role]).minor <= 3
        for kind in WORKER_KINDS:
            assert sum(role.kind == kind for role in self.rolling()) <= self.concurrency


@pytest.mark.parametrize("seed", range(4))
def test_random_fleets_keep_the_rules_and_arrive(seed):
    dice = random.Random(seed)
    for _ in range(50):
        fleet = Fleet(dice)
        for serial in range(60):
            fleet.disturb(serial)
            fleet.reconcile()
            fleet.check()
        fleet.deferred, fleet.braked = set(), False
        for _ in range(60):
            fleet.running = dict(fleet.told)
            fleet.reconcile()
            fleet.check()
        assert fleet.running == dict.fromkeys([CONTROL_PLANE, *fleet.wanted], fleet.target)
