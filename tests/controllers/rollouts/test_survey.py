"""What one pass asks of the planner, and how much."""

from types import SimpleNamespace

import pytest

from api import keys
from reconciler.controllers.rollouts import survey, verdicts
from reconciler.controllers.rollouts.verdicts import Verdict
from reconciler.core.roles import CONTROL_PLANE
from reconciler.core.rollout import health
from reconciler.core.rollout.decision import decide
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.member import Effect
from reconciler.core.rollout.overview import Rollouts
from reconciler.core.rollout.pins import Phase, Pin, Progress, with_pin
from reconciler.core.rollout.roster import Roster
from tests.core.rollout.test_rules import HISTORY, cluster, policy


async def test_a_pass_waits_on_few_slow_clusters_and_their_retries_starve_no_other(monkeypatch):
    clock, blueprint = SimpleNamespace(now=0.0), type("Blueprint", (), {"variables": ()})()
    for module in survey, verdicts:
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(RevisionIndex, "blueprint", lambda *_: blueprint)

    class Slow(verdicts.Verdicts):
        async def ask(self, cluster, moved, blueprint):
            name = cluster["metadata"]["name"]
            clock.now += 0 if name == "sound" else 30
            verdict = Verdict(Effect.IN_PLACE) if name == "sound" else Verdict(Effect.REFUSED, "no answer")
            self._known[f"n/{name}"] = {blueprint: (verdict, clock.now)}
            return verdict

    caches = SimpleNamespace(on_crd_change=lambda _: None)
    index, judge = Rollouts([policy()], HISTORY).index("n"), Slow(SimpleNamespace(caches=caches), None, None)
    [named], clusters = index.policies, [cluster(name, "r1") for name in ("a", "b", "c", "d", "sound")]
    for _ in clusters:
        began = clock.now
        view = survey.Survey(Roster.as_recorded(named, index, clock.now), None, judge)
        members = await view.members(clusters)
        assert clock.now - began <= 60
    assert [each.effect for each in members] == [*[Effect.REFUSED] * 4, Effect.IN_PLACE]


async def test_a_cluster_that_finishes_after_its_window_frees_its_slot_for_the_canary_of_the_next_revision(monkeypatch):
    monkeypatch.setattr(RevisionIndex, "blueprint", lambda _, __, name, ___: name)
    monkeypatch.setattr(health, "unfinished", lambda *_: "")
    parents = {CONTROL_PLANE: (keys.API_VERSION, "Plane", "prod")}
    known = {"r1": Verdict(Effect.IN_PLACE, "", parents), "r2": Verdict(Effect.REPLACES, "", parents)}
    judge = SimpleNamespace(known=lambda _, revision: (known[revision], False))
    caches = SimpleNamespace(get=lambda *_: {"spec": {}}, of_cluster=lambda *_: ())
    index = Rollouts([policy()], HISTORY).index("n")
    [named], prod = index.policies, with_pin(cluster("prod"), Pin("r1", Progress(Phase.ROLLING, 0), until=5))
    members = await survey.Survey(Roster.as_recorded(named, index, 9), caches, judge).members(
        [cluster("canary", "r1"), prod]
    )
    assert decide(members, named.pace(1), 9).pins["n/prod"].phase is None


@pytest.mark.parametrize(
    ("clusters", "seconds_each", "planned"), [(10, 0, 50), (5000, 0, 500), (10, 1, 5), (8000, 1, 20)]
)
def test_a_larger_fleet_gets_more_planning_in_each_reconcile(monkeypatch, clusters, seconds_each, planned):
    clock, budget, count = SimpleNamespace(now=0.0), survey._Budget(clusters), 0
    monkeypatch.setattr(survey, "time", SimpleNamespace(monotonic=lambda: clock.now))
    while budget.covers(Pin("r1")):
        with budget.spending():
            clock.now, count = clock.now + seconds_each, count + 1
    assert count == planned
