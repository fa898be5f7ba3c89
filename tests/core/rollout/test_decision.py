"""The decision, by table and against a fleet that behaves at random."""

import random
from dataclasses import replace

import pytest

from reconciler.core.desired.release import STOPPED, UNVERIFIED
from reconciler.core.rollout.calendar import Calendar
from reconciler.core.rollout.decision import State, decide
from reconciler.core.rollout.member import Effect, Member, Pace
from reconciler.core.rollout.pins import Phase, Pin, Progress
from reconciler.core.rollout.trials import Trial
from tests.core.rollout.test_calendar import window

NOW = 1000
PACE = Pace(budget=1, soak=60, deadline=600)
LATE = NOW - 600
OLD, NEW = Pin("old"), Pin("new")


def rolling(revision="new", since=NOW - 10):
    return Pin(revision, Progress(Phase.ROLLING, since))


def soaking(since=NOW - 10):
    return Pin("new", Progress(Phase.SOAKING, since))


STARTED = rolling(since=NOW)
RELAPSED = Pin("new", Progress(Phase.RELAPSED, NOW))


def member(name, pin=OLD, **fields):
    """Its wave is the digit in its name."""
    return Member(name, int(name[1]), pin, **{"target": "new", "effect": Effect.REPLACES, **fields})


def case(rule, members, moves, halted_by=(), **pace):
    return pytest.param(members, replace(PACE, **pace), moves, list(halted_by), id=rule)


IN_PLACE, BUSY = {"effect": Effect.IN_PLACE}, {"unfinished": "busy"}
CASES = [
    case("the first wave goes first", [member("a1"), member("b0")], {"b0": STARTED}, budget=2),
    case(
        "the budget bounds a wave",
        [member("a0"), member("b0"), member("c0")],
        dict.fromkeys(["a0", "b0"], STARTED),
        budget=2,
    ),
    case("a slot in use is not given out", [member("a0", rolling(), **BUSY), member("b0")], {}),
    case(
        "a slot is given out only once it is free in the API",
        [member("a0", rolling()), member("b0")],
        {"a0": soaking(NOW)},
    ),
    case("a soaking Cluster holds no slot", [member("a0", soaking()), member("b0")], {"b0": STARTED}),
    case("a soaking Cluster holds the next wave", [member("a0", soaking()), member("b1")], {}),
    case("a soak ends", [member("a0", soaking(NOW - 60))], {"a0": NEW}),
    case("no soak is no phase", [member("a0", rolling())], {"a0": NEW}, soak=0),
    case("a finished wave opens the next", [member("a0", NEW), member("b2")], {"b2": STARTED}),
    case(
        "a change in place needs no wave or slot",
        [member("a0", rolling(), **BUSY), member("b1", **IN_PLACE)],
        {"b1": NEW},
    ),
    case("an unknown effect holds its wave", [member("a0", effect=Effect.UNKNOWN), member("b1")], {}),
    case("a paused Cluster holds its wave", [member("a0", frozen="paused"), member("b1")], {}),
    case("a braked Cluster takes no slot", [member("a0", obstacle="brake"), member("b0")], {"b0": STARTED}),
    case(
        "a paused Cluster keeps its slot and misses no deadline",
        [member("a0", rolling(since=LATE), frozen="paused", **BUSY), member("b0")],
        {},
    ),
    case("a write that may yet land keeps its place", [member("a0"), member("b0", promised=True)], {"b0": STARTED}),
    case("a pause stops every move", [member("a0"), member("b0", **IN_PLACE)], {}, paused=True),
    case("a class without a target moves nothing", [member("a0", target=None)], {}),
    case(
        "a missed deadline halts",
        [member("a0", rolling(since=LATE), **BUSY), member("b0"), member("c1", **IN_PLACE)],
        {},
        ["a0"],
        budget=2,
    ),
    case("a failure halts", [member("a0", rolling(), fault="no"), member("b0")], {}, ["a0"], budget=2),
    case("a late Cluster that is well ends the halt", [member("a0", rolling(since=LATE))], {"a0": soaking(NOW)}),
    case(
        "a failure in the soak halts", [member("a0", soaking(), fault="down"), member("b0")], {"a0": RELAPSED}, ["a0"]
    ),
    case("a relapse soaks anew", [member("a0", RELAPSED), member("b1")], {"a0": soaking(NOW)}),
    case("a refusal halts at its turn", [member("a0", effect=Effect.REFUSED), member("b0")], {}, ["a0"]),
    case(
        "a refusal does not halt before its turn", [member("a1", effect=Effect.REFUSED), member("b0")], {"b0": STARTED}
    ),
    case("a newer revision takes over the slot", [member("a0", rolling("old"), **BUSY), member("b0")], {"a0": STARTED}),
    case(
        "a newer revision starts again at the first wave",
        [member("a1", rolling("old"), **BUSY), member("b0")],
        {"b0": STARTED},
        budget=2,
    ),
    case(
        "a failed Cluster takes a newer revision out of turn",
        [member("a1", rolling("old", LATE), **BUSY), member("b0")],
        {"a1": STARTED},
    ),
    case(
        "a newer revision that keeps the failed machines keeps the halt",
        [member("a0", rolling("old", LATE), **BUSY, **IN_PLACE), member("b0")],
        {"a0": rolling(since=LATE)},
        ["a0"],
        budget=2,
    ),
    case(
        "an undo waits for slots but not for waves",
        [member("a0", soaking(), returning=True), *(member(name, returning=True) for name in ("b1", "c2", "d2"))],
        dict.fromkeys(["b1", "c2"], STARTED),
        budget=2,
    ),
]

OPEN, CLOSED = (Calendar([window(f"0 {hour} * * *", "1h")]) for hour in (0, 12))
V1, V2 = frozenset(["v1"]), frozenset(["v2"])
RELEASED = replace(STARTED, released=V2)


def bumped(name, pin=NEW, released=V1, **fields):
    """A Cluster that has the target revision, and whose version is edited."""
    edit = {"release": V2, "parts": V2, "edited": released != V2}
    return member(name, replace(pin, released=released), **edit | fields)


def stopped(name, pin, **fields):
    return bumped(name, replace(pin, until=NOW - 1), V2, stopped=True, calendar=CLOSED, **fields)


CASES += [
    case("an edit waits for its wave", [bumped("a0"), bumped("b1")], {"a0": RELEASED}, budget=2),
    case("an edit and a revision go together", [bumped("a0", OLD)], {"a0": RELEASED}),
    case(
        "an edit in place is noted even in a pause",
        [bumped("a1", **IN_PLACE)],
        {"a1": Pin("new", None, V2)},
        paused=True,
    ),
    case("a later wave waits for the sync", [bumped("a0", released=V2), bumped("b1", edited_at=NOW - 9)], {}, quiet=10),
    case("the first need not", [bumped("a0", edited_at=NOW - 9), bumped("b1")], {"a0": RELEASED}, quiet=10),
    case("an edit waits for a revision that settles", [bumped("a0")], {}, settling=True),
    case(
        "an undo takes no edit out of turn",
        [bumped("a0"), bumped("b1", OLD, returning=True)],
        {"a0": RELEASED},
        budget=2,
    ),
    case("a wave waits for its approval", [member("a0", unapproved=True), member("b1")], {}),
    case("a release ends with its window", [member("a0", calendar=OPEN)], {"a0": replace(STARTED, until=3600)}),
    case("a closed window holds later waves", [member("a0", calendar=CLOSED), member("b1")], {}),
    case("an undo waits for a window too", [member("a0", calendar=CLOSED, returning=True)], {}),
    case(
        "a change in place needs no window", [member("a0", calendar=CLOSED, unapproved=True, **IN_PLACE)], {"a0": NEW}
    ),
    case(
        "a window that is taken away stops a Cluster",
        [member("a0", rolling(), calendar=CLOSED, **BUSY)],
        {"a0": replace(rolling(), until=NOW)},
    ),
    case(
        "a Cluster that has stopped gives up its slot, and stays held",
        [stopped("a0", rolling(since=LATE))],
        {"a0": replace(soaking(NOW), released=V2 | {STOPPED})},
    ),
    case("but not before it has finished its step", [stopped("a0", rolling(), **BUSY)], {}),
    case(
        "nor before it is seen to be held, which is no failure", [stopped("a0", rolling(since=LATE), stopping=True)], {}
    ),
    case(
        "a step that is stuck halts, though the window has closed",
        [stopped("a0", rolling(since=LATE), **BUSY)],
        {},
        ["a0"],
    ),
    case(
        "it goes on in the next window with a new deadline, ahead of an earlier wave and without a new approval",
        [bumped("a1", released=V2 | {STOPPED}, edited=False, stopped=True, unapproved=True), member("b0")],
        {"a1": RELEASED, "b0": STARTED},
        budget=2,
    ),
    case(
        "a promotion waits for nothing",
        [member("a0", rolling(), fault="no"), member("b1", promoted=True, unapproved=True, calendar=CLOSED)],
        {"b1": STARTED},
        ["a0"],
        paused=True,
    ),
    case("but for the brake", [member("a0", promoted=True, obstacle="brake")], {}),
    case("and it uses up a slot", [member("a0"), member("b1", promoted=True)], {"b1": STARTED}),
    case(
        "a soak begins again when a Cluster has recovered unseen",
        [member("a0", soaking(NOW - 600), healthy_since=NOW - 5), member("b1")],
        {"a0": soaking(NOW - 5)},
    ),
]


@pytest.mark.parametrize(("members", "pace", "moves", "halted_by"), CASES)
def test_decision(members, pace, moves, halted_by):
    decision = decide(members, pace, NOW)
    assert {each.name: decision.pins[each.name] for each in members if decision.pins[each.name] != each.pin} == moves
    assert decision.halted_by == halted_by


FAILED = Trial("a0", V2, 0, rolling(since=LATE).progress, "late")
SOAKED = Trial("a0", V2, 0, soaking().progress)
OTHER = frozenset(["v2", "other"])


@pytest.mark.parametrize(
    ("trial", "canaries", "is_halted"),
    [
        pytest.param(FAILED, [bumped("a0", rolling(since=LATE), V2, frozen="paused")], True, id="paused"),
        pytest.param(FAILED, [], True, id="deleted"),
        pytest.param(FAILED, [bumped("a0", parts=V1, release=V1, edited=False)], True, id="reverted alone"),
        pytest.param(
            FAILED,
            [bumped("a0", rolling(), OTHER, parts=OTHER, release=OTHER, edited=False, **BUSY)],
            True,
            id="edited",
        ),
        pytest.param(replace(FAILED, is_kept=True), [bumped("a0", released=V2, available=False)], True, id="made anew"),
        pytest.param(FAILED, [bumped("a0", rolling(since=LATE), V2)], False, id="recovered"),
        pytest.param(replace(FAILED, changes=frozenset(["v3"])), [], False, id="no other is to get its change"),
        pytest.param(SOAKED, [], True, id="the only canary is deleted as it soaks"),
        pytest.param(SOAKED, [bumped("c0")], False, id="one of two is"),
    ],
)
def test_nothing_but_health_ends_a_halt(trial, canaries, is_halted):
    decision = decide([*canaries, bumped("b1")], replace(PACE, budget=3), NOW, [trial])
    assert decision.halted_by == (["a0"] if is_halted else [])
    assert not (is_halted and decision.pins["b1"].progress)


def test_a_failed_cluster_that_a_sync_gives_the_same_change_again_tries_it_alone():
    members, kept = [bumped("a0"), bumped("b0")], replace(FAILED, name="b0", progress=None, is_kept=True)
    decision = decide(members, replace(PACE, budget=2), NOW, [kept])
    assert (decision.halted_by, decision.pins["a0"].progress, decision.pins["b0"]) == (["b0"], None, RELEASED)


@pytest.mark.parametrize("mark", [STOPPED, UNVERIFIED])
def test_a_halt_holds_a_cluster_that_may_not_have_all_that_its_pin_says(mark):
    other = member("b0", replace(NEW, released=frozenset([mark])), stopped=mark == STOPPED, edited=mark == UNVERIFIED)
    decision = decide([other], PACE, NOW, [replace(FAILED, changes=frozenset(["new"]))])
    assert (decision.halted_by, decision.pins["b0"]) == (["a0"], other.pin)


@pytest.mark.parametrize(
    ("pin", "available", "goes"), [(soaking(), True, False), (NEW, False, True), (rolling(), True, True)]
)
def test_only_a_cluster_that_is_unwell_or_has_a_slot_goes_ahead_of_its_wave(pin, available, goes):
    v3 = {"parts": frozenset(["v3"]), "release": frozenset(["v3"]), "edited": True}
    members = [bumped("a0", NEW, V2, **v3), bumped("b1", pin, V2, available=available, **v3), bumped("c2")]
    decision = decide(members, PACE, NOW, [replace(FAILED, name="b1", progress=None, is_kept=True)])
    assert decision.halted_by == ["b1"]
    assert ("v3" in decision.pins["b1"].released) == goes


def test_a_cluster_that_is_moved_to_a_later_wave_must_still_finish_its_soak():
    members = [bumped("a2", soaking(), V2), bumped("b1")]
    assert decide(members, PACE, NOW).pins["b1"].progress
    assert not decide(members, PACE, NOW, [replace(SOAKED, name="a2")]).pins["b1"].progress


def test_it_is_due_again_at_the_next_deadline_or_end_of_a_soak():
    assert decide([member("a0", rolling(), **BUSY), member("b0", soaking())], PACE, NOW).due == NOW + 50
    assert decide([member("a0", rolling(), **BUSY)], PACE, NOW).due == NOW + 590
    assert decide([member("a0", calendar=CLOSED)], PACE, NOW).due == 12 * 3600
    assert decide([bumped("a0", edited_at=NOW)], replace(PACE, first_quiet=5, quiet=9), NOW).due == NOW + 5
    assert decide([member("a0", NEW)], PACE, NOW).due is None


def test_progress_reads_back_and_what_cannot_be_read_keeps_its_slot():
    assert str(Progress(Phase.SOAKING, 86400)) == "Soaking since 1970-01-02T00:00:00Z"
    assert Progress.parse("Soaking since 1970-01-02T00:00:00Z") == Progress(Phase.SOAKING, 86400)
    assert Progress.parse("done").phase is Phase.ROLLING


class Simulation:
    """A revision is `image/label`: only another image replaces machines, and a bad one never comes up."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        names = [f"{letter}{self.random.randrange(3)}" for letter in "abcdefghi"[: self.random.randint(1, 9)]]
        self.pace = Pace(self.random.randint(1, 3), self.random.choice([0, 20]), 100)
        self.target, self.returning, self.now = "first/0", False, 0
        self.pins = dict.fromkeys(names, Pin(self.target))
        self.replacing = set()  # Where machines are being replaced, whatever the pins say.

    def release(self, image=None):
        self.target, self.returning = f"{image or _image(self.target)}/{self.now}-{self.random.random()}", False

    def undo(self):
        self.target, self.returning = "first/0", True

    def step(self, writes_lost=0.3):
        """A kill may keep any of the writes from landing."""
        self.now += self.random.randint(1, 15)
        for name in sorted(self.replacing):
            if not _is_bad(self.pins[name].revision) and self.random.random() < 0.8:
                self.replacing.remove(name)
        members = [self._member(name, pin) for name, pin in self.pins.items()]
        decision = decide(members, self.pace, self.now)
        for name, pin in decision.pins.items():
            if self.random.random() >= writes_lost:
                if _image(pin.revision) != _image(self.pins[name].revision):
                    self.replacing.add(name)
                self.pins[name] = pin
                assert len(self.replacing) <= self.pace.budget
        return members, decision

    def storm(self, steps):
        for _ in range(steps):
            match self.random.randrange(25):
                case 0:
                    self.release(f"good{self.now}")
                case 1:
                    self.release(f"bad{self.now}")
                case 2:
                    self.release()
                case 3:
                    self.undo()
                case 4:
                    self.pace = replace(self.pace, paused=not self.pace.paused)
            yield self.step()
        self.pace = replace(self.pace, paused=False)

    def calm(self):
        """Gives each revision that any Cluster takes on the way to rest."""
        taken = set()
        for _ in range(200):
            members, decision = self.step(writes_lost=0)
            taken |= {decision.pins[each.name].revision for each in members if _moves(each, decision)}
            if decision.wave is None:
                break
        return taken

    def _member(self, name, pin):
        effect = Effect.IN_PLACE if _image(pin.revision) == _image(self.target) else Effect.REPLACES
        unfinished = "busy" if name in self.replacing else ""
        return member(name, pin, target=self.target, returning=self.returning, effect=effect, unfinished=unfinished)


def _image(revision):
    return revision.partition("/")[0]


def _is_bad(revision):
    return revision.startswith("bad")


def _moves(each, decision):
    return decision.pins[each.name].revision != each.pin.revision


SEEDS = range(40)


def test_the_budget_holds_and_a_halt_or_a_pause_stops_everything():
    halts = 0
    for fleet in map(Simulation, SEEDS):
        for members, decision in fleet.storm(120):
            moved = [each for each in members if _moves(each, decision)]
            assert not (moved and fleet.pace.paused)
            if decision.halted_by:
                halts += 1
                assert all(each.unfinished and fleet.now >= each.pin.progress.since + 100 for each in moved)
    assert halts > 100


def test_a_bad_image_never_leaves_the_first_wave():
    for fleet in map(Simulation, SEEDS):
        fleet.release("bad")
        for step in range(60):
            if step % 17 == 16:
                fleet.release()
            _, decision = fleet.step()
        first = min(name[1] for name in fleet.pins)
        assert {name[1] for name, pin in fleet.pins.items() if _is_bad(pin.revision)} == {first}
        assert decision.halted_by
        assert {decision.standings[name].state for name in decision.halted_by} == {State.FAILED}


@pytest.mark.parametrize("way_out", [Simulation.undo, lambda fleet: fleet.release("mended")], ids=["undo", "a fix"])
def test_from_any_state_every_cluster_comes_to_the_target_and_takes_nothing_else(way_out):
    for fleet in map(Simulation, SEEDS):
        list(fleet.storm(60))
        way_out(fleet)
        assert fleet.calm() <= {fleet.target}
        assert set(fleet.pins.values()) == {Pin(fleet.target)}
