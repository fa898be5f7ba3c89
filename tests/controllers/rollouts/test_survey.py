"""How much one pass asks of the planner."""

from types import SimpleNamespace

from reconciler.controllers.rollouts import survey, verdicts
from reconciler.controllers.rollouts.verdicts import Verdict
from reconciler.core.rollout.index import RevisionIndex
from reconciler.core.rollout.member import Effect
from reconciler.core.rollout.overview import Rollouts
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
