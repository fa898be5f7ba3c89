"""Works out when maintenance windows and freezes let a Cluster start to replace machines."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim

from api.duration import parse_duration
from api.windows import Freeze, Window

# Windows that touch are joined, up to this many. A time that is then too early is worked out again before it comes.
_MOST_JOINED = 200


class Opening(NamedTuple):
    """A period in which a Cluster may start, in Unix time."""

    opens: float = -math.inf  # Infinite if there is none.
    closes: float = math.inf
    cause: str = ""  # What it waits for, if it has not opened.


def format_time(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"


@dataclass(frozen=True, eq=False)
class Calendar:
    windows: Sequence[Window] = ()
    freezes: Sequence[Freeze] = ()
    fault: str = ""  # Why its windows are unknown. Then it never opens.

    @functools.cached_property
    def opening(self) -> Callable[[float], Opening]:
        """Gives the period that is open at a time, or else the next one. A whole wave asks about the same few times."""
        return functools.lru_cache(maxsize=16)(self._opening)

    def _opening(self, now: float) -> Opening:
        if self.fault:
            return Opening(math.inf, math.inf, self.fault)
        time, cause = now, ""
        while time < math.inf:
            if freeze := next((each for each in self.freezes if each.span[0] <= time < each.span[1]), None):
                time, cause = freeze.span[1], f"a freeze must end{f' ({freeze.reason})' if freeze.reason else ''}"
            elif (opens := self._opens(time)) > time:
                time, cause = opens, cause or "its maintenance window must open"
            else:
                later = (each.span[0] for each in self.freezes if each.span[0] > time)
                return Opening(time, min([self._closes(time), *later]), cause)
        return Opening(math.inf, math.inf, "" if now == math.inf else "none of its windows opens again")

    def _opens(self, time: float) -> float:
        return max(time, min((_period(each, time)[0] for each in self.windows), default=time))

    def _closes(self, time: float) -> float:
        for _ in range(_MOST_JOINED if self.windows else 0):
            periods = (_period(each, time) for each in self.windows)
            if not (ends := [end for start, end in periods if start <= time]):
                break
            time = max(ends)
        return time if self.windows else math.inf


def _period(window: Window, time: float) -> tuple[float, float]:
    """Returns the window's first period that ends after `time`. It lasts its duration, whatever clocks do meanwhile."""
    length = math.ceil(parse_duration(window.duration))
    starts = CronSim(window.schedule, datetime.fromtimestamp(time - length, ZoneInfo(window.time_zone)))
    # In the hour that is repeated when clocks go back, the next start by the wall clock may be over.
    start = next((each for each in map(datetime.timestamp, starts) if each + length > time), math.inf)
    return start, start + length
