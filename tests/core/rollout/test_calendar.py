"""Windows and freezes, with the clock set to both changes of daylight saving time."""

import math
from datetime import datetime

import pytest

from api.base import parse
from api.windows import Freeze, Window
from reconciler.core.rollout.calendar import Calendar, format_time
from reconciler.core.validation.windows import own_windows

BERLIN, NEW_YORK = "Europe/Berlin", "America/New_York"  # In 2027, Berlin's clocks change on 28 March and 31 October.


def window(schedule, duration, zone="UTC"):
    return parse(Window, {"schedule": schedule, "duration": duration, "timeZone": zone})


def freeze(start, end, zone="UTC"):
    return parse(Freeze, {"start": start, "end": end, "timeZone": zone})


def case(rule, items, now, opens, closes):
    return pytest.param(items, now, (opens, closes), id=rule)


SATURDAY, NIGHTLY = window("0 22 * * SAT", "6h", BERLIN), window("30 2 * * *", "1h", BERLIN)
CASES = [
    case("no window is always open", [], "01-05T12:00", "01-05T12:00", None),
    case("winter time", [SATURDAY], "01-05T12:00", "01-09T21:00", "01-10T03:00"),
    case("summer time", [SATURDAY], "07-05T12:00", "07-10T20:00", "07-11T02:00"),
    case("it is open at its first second", [SATURDAY], "01-09T21:00", "01-09T21:00", "01-10T03:00"),
    case("and closed at its last", [SATURDAY], "01-10T03:00", "01-16T21:00", "01-17T03:00"),
    case("it lasts its duration as clocks go forward", [SATURDAY], "03-28T01:30", "03-28T01:30", "03-28T03:00"),
    case("and as they go back", [SATURDAY], "10-31T01:30", "10-31T01:30", "10-31T02:00"),
    case("a start that clocks skip comes right after", [NIGHTLY], "03-27T12:00", "03-28T01:00", "03-28T02:00"),
    case("and is open for its duration", [NIGHTLY], "03-28T01:45", "03-28T01:45", "03-28T02:00"),
    case("a start that clocks repeat comes the first time", [NIGHTLY], "10-30T12:00", "10-31T00:30", "10-31T01:30"),
    case("and not the second", [NIGHTLY], "10-31T01:30", "11-01T01:30", "11-01T02:30"),
    case("nor when looked at after that", [NIGHTLY], "10-31T02:10", "11-01T01:30", "11-01T02:30"),
    case(
        "another zone has other dates",
        [window("0 22 * * 6", "1h", NEW_YORK)],
        "03-15T00:00",
        "03-21T02:00",
        "03-21T03:00",
    ),
    case("the nearer of two", [SATURDAY, window("0 9 * * WED", "1h")], "01-05T12:00", "01-06T09:00", "01-06T10:00"),
    case(
        "two that touch are one", [SATURDAY, window("0 3 * * SUN", "2h")], "01-09T22:00", "01-09T22:00", "01-10T05:00"
    ),
    case("the second Tuesday", [window("0 0 * * TUE#2", "1h")], "01-01T00:00", "01-12T00:00", "01-12T01:00"),
    case("a freeze includes its last day", [freeze("2027-01-04", "2027-01-05")], "01-05T23:59", "01-06T00:00", None),
    case("in its own zone", [freeze("2027-01-04", "2027-01-05", BERLIN)], "01-05T12:00", "01-05T23:00", None),
    case(
        "a freeze to come closes it", [freeze("2027-01-06", "2027-01-07")], "01-05T12:00", "01-05T12:00", "01-06T00:00"
    ),
    case(
        "a freeze skips a window",
        [SATURDAY, freeze("2027-01-09", "2027-01-10")],
        "01-05T12:00",
        "01-16T21:00",
        "01-17T03:00",
    ),
    case(
        "a freeze that ends within a window leaves the rest",
        [SATURDAY, freeze("2027-01-09", "2027-01-10T01:00:00+01:00")],
        *("01-05T12:00", "01-10T00:00", "01-10T03:00"),
    ),
]


@pytest.mark.parametrize(("items", "now", "expected"), CASES)
def test_opening(items, now, expected):
    calendar = Calendar(*([each for each in items if isinstance(each, kind)] for kind in (Window, Freeze)))
    opening = calendar.opening(datetime.fromisoformat(f"2027-{now}Z").timestamp())
    assert tuple(format_time(each)[5:16] if each < math.inf else None for each in opening[:2]) == expected


def test_windows_that_cannot_be_read_never_open():
    assert Calendar(fault="unreadable").opening(0) == (math.inf, math.inf, "unreadable")


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('[{"schedule": "0 22 * * sat", "duration": "6h"}]', ""),
        ("- schedule: 0 22 * * 6\r\n  duration: 6h\r\n  timeZone: Asia/Tokyo\r\n", ""),
        ("", "is required"),
        ("[]", "at least 1"),
        ("0 22 * * SAT", "must be a list"),
        ("[{", "must be a list in YAML or JSON"),
        ("[{schedule: 0 25 * * *, duration: 1h}]", "windows[0].schedule has a bad hour"),
        ("[{schedule: 0 0 0 * * *, duration: 1h}]", "five fields"),
        ("[{schedule: 0 0 * * *, duration: 0s}]", "above 0s"),
        ("[{schedule: 0 0 * * *, duration: 1h, timezone: UTC}]", "windows[0].timezone is not a known field"),
        ("[{schedule: 0 0 * * *, duration: 1h, timeZone: ../../etc/passwd}]", "IANA"),
        ("#" * 5000, "at most 4096"),
    ],
)
def test_the_windows_of_a_cluster(text, fault):
    windows, found = own_windows(text)
    assert (fault in found, bool(windows), bool(found)) == (True, not fault, bool(fault))
