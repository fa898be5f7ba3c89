"""What the status says of a wave that waits, and of what a Cluster tries."""

from datetime import datetime

import pytest

from reconciler.core.desired.release import STOPPED
from reconciler.core.rollout.decision import decide
from reconciler.core.rollout.member import Effect, Member
from reconciler.core.rollout.overview import Rollouts
from reconciler.core.rollout.pins import Phase, Pin, Progress
from reconciler.core.rollout.status import running_status
from tests.core.rollout.test_rules import HISTORY, cluster, policy


def test_a_window_is_missed_once_it_has_closed_on_a_cluster_that_waits():
    wave = {
        "name": "prod",
        "selector": {},
        "approval": "Manual",
        "windows": [{"schedule": "0 22 * * *", "duration": "2h"}],
    }
    obj, seen = policy(waves=[wave]), []
    obj["metadata"]["generation"] = 1
    for moment in "01T12", "01T23", "02T01", "02T23":
        now = datetime.fromisoformat(f"2027-01-{moment}:00Z").timestamp()
        rollouts = Rollouts([obj], HISTORY, now=now)
        [named] = rollouts.index("n").policies
        calendar = named.calendar_of(cluster("a"), 0)
        members = [Member("n/a", 0, Pin("r1"), "r2", calendar=calendar, unapproved=True, effect=Effect.REPLACES)]
        decision = decide(members, named.pace(1), now)
        obj = obj | {"status": running_status(rollouts.roster(named), {}, members, decision, named.pace(1), "all", {})}
        seen.append([obj["status"]["waves"][0].get(each) for each in ("awaitingApproval", "missedWindow")])
    assert seen == [[1, None], [1, None], [1, 1], [1, None]]


@pytest.mark.parametrize(
    ("progress", "marks"),
    [
        pytest.param(None, {STOPPED}, id="it goes on in its next window"),
        pytest.param(Progress(Phase.ROLLING, 0), set(), id="the status was lost"),
    ],
)
def test_a_cluster_may_be_trying_any_part_once_the_status_no_longer_says_which(progress, marks):
    obj, parts = policy(), frozenset(["version"])
    obj["metadata"]["generation"] = 1
    rollouts, pin = Rollouts([obj], HISTORY, now=1), Pin("r2", progress, parts | marks)
    [named] = rollouts.index("n").policies
    members = [Member("n/a", 0, pin, "r2", parts=parts, stopped=bool(marks), effect=Effect.REPLACES, unfinished="busy")]
    decision = decide(members, named.pace(1), 1)
    [active] = running_status(rollouts.roster(named), {}, members, decision, named.pace(1), "all", {})["active"]
    assert active["changes"] == ["r2", "version"]
