"""`rollout status` on a terminal and off it, through the states of one rollout."""

import asyncio
import re
from contextlib import asynccontextmanager

import pytest

from reconciler.commands.rollout import command, steering
from reconciler.core.rollout.overview import Rollouts
from tests.core.rollout.test_rules import HISTORY, policy

ERASE_LINE = "\x1b[2K"


def moment(state, message, updated, *active):
    condition = {"type": "Progressing", "status": "True", "reason": state, "message": message}
    status = {
        "observedGeneration": 1,
        "conditions": [condition | {"lastTransitionTime": "2026-01-01T00:00:00Z"}],
        "classes": [{"name": "example", "generation": 1, "latest": "r2", "target": "r2"}],
        "waves": [{"name": "canary", "clusters": 2, "updated": updated}, {"name": "rest", "clusters": 0, "updated": 0}],
        "active": [dict(zip(("cluster", "state", "message"), each, strict=True)) for each in active],
    }
    obj = policy(status=status | {"wave": "canary", "rolling": 1, "budget": 1})
    obj["metadata"]["generation"] = 1
    index = (rollouts := Rollouts([obj], HISTORY)).index("n")
    [named] = index.policies
    return steering.Rollout(named.classes[0], {"metadata": {"generation": 1}}, named, index, rollouts)


@pytest.fixture
def follow(monkeypatch, capsys):
    rolling = moment("Rolling", "0 of 2", 0, ("n/a", "Rolling", "busy"))
    later = iter([rolling, moment("Halted", "Cluster n/b", 1, ("n/b", "Failed", "[bold]late\x1b]0;title\a"))])

    @asynccontextmanager
    async def opened(*_):
        yield None, rolling

    async def read(*_):
        return next(later)

    async def read_members(*_):
        return []

    def run(*, terminal):
        monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
        return asyncio.run(command.status("example")), capsys.readouterr().out

    monkeypatch.setattr(command, "_opened", opened)
    monkeypatch.setattr(command, "_POLL_SECONDS", 0)
    monkeypatch.setattr(steering, "read", read)
    monkeypatch.setattr(steering, "read_members", read_members)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("TTY_INTERACTIVE", raising=False)
    return run


def test_a_terminal_gets_one_view_that_is_redrawn(follow):
    code, output = follow(terminal=True)
    first, *_, last = filter(str.strip, (re.sub(r"\x1b\[[?\d;]*\w", "", each) for each in output.split(ERASE_LINE)))
    assert code == 1
    assert re.search(r"n/a +Rolling +busy\s+canary .* 0/2\s+Rolling: 0 of 2; wave canary, 1 of 1 slots", first), first
    assert re.search(r"n/b +Failed +\[bold\]late.*\s+canary .* 1/2\s+Halted: Cluster n/b", last), last
    assert "rest" not in last
    assert "\x1b]" not in output


def test_a_pipe_gets_each_line_once(follow):
    code, output = follow(terminal=False)
    states = [line.partition(":")[0] for line in output.splitlines()]
    assert (code, states) == (1, ["ClusterClass n/example, revision 2 (r2)", "n/a", "Rolling", "n/b", "Halted"])
    assert "\x1b" not in output
