"""A seeded model of a paced fleet. The annotations, the status, the roster and the decision are the real ones.

The model plays Git, the operator, the machines and the clock. It keeps its own account of what may happen.
"""

import random
from collections import Counter
from dataclasses import dataclass, replace

from api import rollout
from api.objects import dig, put
from api.rollout import StoredApproval
from reconciler.compat.jsonpatch import merge_patch
from reconciler.core.desired import release
from reconciler.core.desired.normalise import VERSION
from reconciler.core.desired.variables import with_defaults
from reconciler.core.rollout import approvals
from reconciler.core.rollout.class_state import ClassState
from reconciler.core.rollout.decision import State, decide
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.member import Effect
from reconciler.core.rollout.pins import Phase, key_of, pin_of, with_pin
from reconciler.core.rollout.revisions import Compiler, content_of
from reconciler.core.rollout.roster import Edits, Roster
from reconciler.core.rollout.status import running_status
from tests.support import example, fleet
from tests.support.core import blueprint_of

STAGES = ["dev", "staging", "prod"]
QUIET, OPEN_FOR, EVERY = 100, 900, 1800  # Seconds. The window of prod is open for the first half of each half hour.
WAVES = [{"name": name, "selector": {"matchLabels": {"stage": name}}} for name in STAGES]
WAVES[2] |= {"approval": "Manual", "windows": [{"schedule": "*/30 * * * *", "duration": f"{OPEN_FOR}s"}]}
COMPILER, CONTENT = Compiler(), content_of(blueprint_of(example.class_objects()))


@dataclass
class Running:
    """What a Cluster's objects have been given. An upgrade has two steps, and a version ending in 9 never comes up."""

    object: dict
    wave: int
    revision: str = "r1"
    plane: str = "v1.0.0"
    workers: str = "v1.0.0"
    is_busy: bool = False

    @property
    def version(self):
        return dig(self.object, *VERSION)

    def edit(self, path, value):
        generation = dig(self.object, "metadata", "generation", default=0)
        self.object = put(put(self.object, path, value), ("metadata", "generation"), generation + 1)

    def lacks(self, revision):
        return (self.revision, self.plane, self.workers) != (revision, self.version, self.version)


class Model:
    def __init__(self, seed):
        self.random, self.now, self.seen = random.Random(seed), 1_800_000_000.0, Counter()
        self.budget, self.bumps, self.edits = self.random.randint(1, 2), 0, Edits()
        spec = {"paces": ["Class", "Cluster"], "waves": WAVES, "soak": "1m", "quietPeriod": f"{QUIET}s"}
        self.policy = fleet.policy(**spec, maxConcurrent=self.budget, progressDeadline="8m")
        self.policy["metadata"] |= {"namespace": "n", "generation": 1}
        self.revisions, self.clusters, self.approved, self.failed = [], {}, set(), {}
        self.syncing = False
        self.edit_class()
        for name in "dev1", "staging1", "prod1", *self.random.sample(["dev2", "staging2", "prod2"], 2):
            obj = example.cluster(name, "n", version="v1.0.0", labels={"stage": name[:-1]})
            self.clusters[key_of(obj)] = Running(obj, STAGES.index(name[:-1]))
        self.roll(lost=0)

    @property
    def latest(self):
        return self.revisions[-1]["metadata"]["name"]

    def edit_class(self):
        name = f"r{len(self.revisions) + 1}"
        metadata = {"name": name, "namespace": "n", "uid": "shared"}
        self.revisions.append({"apiVersion": rollout.API_VERSION, "kind": "ClassRevision", "metadata": metadata})
        self.revisions[-1]["spec"] = CONTENT | {"number": len(self.revisions)}

    def bump(self, is_bad):
        """One sync reaches prod first and dev last, and the controller runs in between."""
        self.bumps += 1
        self.syncing = True
        for each in sorted(self.clusters.values(), key=lambda each: -each.wave):
            each.edit(VERSION, f"v1.{self.bumps}.{9 if is_bad else 0}")
            self.tick(self.random.randint(1, QUIET // 6))
        self.syncing = False

    def approve(self):
        waiting = [each for each in self.members(self.roster()) if each.wave == 2 and each.has_change]
        self.approved |= {(each.name, self.latest, self.clusters[each.name].version) for each in waiting}
        given = {"kind": "Approval", "subject": "prod", "by": "a", "at": "2027-01-01T00:00:00Z"}
        patch = approvals.adding(
            self.revisions[-1], StoredApproval(**given, contents=[each.content for each in waiting])
        )
        self.revisions[-1] = put(self.revisions[-1], ("metadata", "annotations"), patch["metadata"]["annotations"])

    def disturb(self):
        one = self.clusters[self.random.choice(sorted(self.clusters))]
        match self.random.randrange(60):
            case 0 | 1:
                self.bump(is_bad=self.random.random() < 0.5)
            case 2:
                self.edit_class()
            case 3:
                self.policy = put(self.policy, ("spec", "paused"), not self.policy["spec"].get("paused"))
            case 4:
                self.now, self.edits = self.now + self.random.randint(100, 5000), Edits()  # The controller was down.
            case 5:
                self.edits = Edits()
            case 6 | 7 if one.is_busy or dig(one.object, "spec", "paused"):
                one.edit(("spec", "paused"), not dig(one.object, "spec", "paused"))
            case 8 if key_of(one.object) in self.failed and len(self.clusters) > 3:
                del self.clusters[key_of(one.object)]
            case 9 | 10 if key_of(one.object) in self.failed:
                one.edit(VERSION, "v1.0.0")
            case 11 | 12 | 13 | 14:
                self.approve()
            case 15:
                one.edit(("spec", "topology", "controlPlane", "replicas"), self.random.randint(1, 9))

    def tick(self, seconds, lost=0.2):
        self.now += seconds
        for each in self.clusters.values():
            each.is_busy = each.is_busy and (each.plane.endswith("9") or self.random.random() < 0.1)
            if not dig(each.object, "spec", "paused") and not self.is_held(each):
                self.reconcile(each)
        assert sum(each.is_busy for each in self.clusters.values()) <= self.budget
        self.roll(lost)

    def is_held(self, each):
        blueprint = self.roster().blueprint(each.object, pin_of(each.object).revision)
        is_withheld = release.is_withheld(with_defaults(each.object, blueprint.definitions), blueprint, paced=True)
        return is_withheld or self.now >= release.released_until(each.object)

    def reconcile(self, each):
        revision = pin_of(each.object).revision
        if (each.revision, each.plane) != (revision, each.version):
            each.revision, each.plane = revision, each.version
        elif each.workers != each.version and not each.is_busy:
            each.workers = each.version
        else:
            return
        each.is_busy = True
        assert each.wave < 2 or self.now % EVERY < OPEN_FOR, "a step was taken outside the window"

    def roster(self):
        index = RevisionIndex([self.policy], self.revisions, COMPILER)
        [policy] = index.policies
        self.states = {policy.classes[0]: ClassState(None, self.latest)}
        return Roster(policy, index, self.states, self.now, self.edits)

    def members(self, roster):
        found = []
        for each in self.clusters.values():
            member = roster.member(each.object)
            is_due = each.lacks(member.pin.revision) and not (member.edited or member.stopped)
            effect = Effect.REPLACES if each.lacks(self.latest) else Effect.IN_PLACE
            unfinished = "busy" if each.is_busy or is_due else ""
            found.append(member if member.frozen else replace(member, effect=effect, unfinished=unfinished))
        return found

    def roll(self, lost):
        """The status is written first. A kill may keep any write from landing."""
        roster = self.roster()
        members, pace = self.members(roster), roster.policy.pace(len(self.clusters))
        decision = decide(members, pace, self.now, roster.trials())
        if self.random.random() < lost / 2:
            return
        status = running_status(roster, self.states, members, decision, pace, "all", {})
        self.policy = self.policy | {"status": status}
        for member in members:
            each, pin = self.clusters[member.name], decision.pins[member.name]
            is_failed = member.name in self.failed
            if decision.standings[member.name].state is State.FAILED:
                self.failed[member.name] = each.plane
            if member.frozen or self.random.random() < lost:
                continue
            if pin.phase is Phase.ROLLING and pin.progress != member.pin.progress and member.has_change:
                self.check_start(member.name, each, is_failed or member.name in decision.failures or each.is_busy)
            self.seen["stopped"] += release.STOPPED in pin.released - member.pin.released
            each.object = with_pin(each.object, pin)
        self.seen["kept"] += bool(decision.kept)

    def check_start(self, name, each, may_have_failed):
        self.seen[STAGES[each.wave]] += 1
        assert not self.policy["spec"].get("paused")
        assert each.wave < 2 or (name, self.latest, each.version) in self.approved, "it went without an approval"
        assert each.wave < 2 or self.now % EVERY < OPEN_FOR, "it took a slot outside the window"
        if may_have_failed:
            return
        earlier = [other for other in self.clusters.values() if other.wave < each.wave]
        assert not any(other.is_busy or other.lacks(self.latest) for other in earlier), "it went out of order"
        is_ahead = self.syncing and each.version.startswith(f"v1.{self.bumps}.")
        assert not (is_ahead and earlier), "it went ahead of the sync"
        assert not (each.version.endswith("9") and each.version in self.failed.values()), "it went past a halt"

    def come_to_rest(self):
        self.policy = put(self.policy, ("spec", "paused"), False)
        for each in self.clusters.values():
            each.edit(("spec", "paused"), False)
        self.bump(is_bad=False)
        for _ in range(150):
            self.tick(90, lost=0)
            if self.policy["status"]["waves"][2].get("awaitingApproval"):
                self.approve()
            if not self.policy["status"].get("wave"):
                return


def test_a_fleet_is_never_over_budget_out_of_order_outside_a_window_or_past_a_halt():
    seen = Counter()
    for model in map(Model, range(12)):
        model.bump(is_bad=model.random.random() < 0.4)
        for _ in range(120):
            model.disturb()
            model.tick(model.random.randint(20, 200))
        model.come_to_rest()
        assert not any(each.is_busy or each.lacks(model.latest) for each in model.clusters.values())
        before = model.policy["status"]
        model.tick(60, lost=0)
        assert not merge_patch(before, model.policy["status"])
        seen += model.seen
    assert seen.keys() == {*STAGES, "stopped", "kept"}
