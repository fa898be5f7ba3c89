"""Maintenance windows and freezes, as a RolloutPolicy or a Cluster declares them."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, ConfigDict, Field, model_validator

from api.base import Model
from api.fields import InCrd, PositiveDuration, cel_rule, text

_BAD_SCHEDULE = "must have cron's five fields (minute, hour, day of month, month, day of week), such as '0 22 * * SAT'"
_BAD_ZONE = "must be a name from the IANA time zone database, such as Europe/Berlin"
_BAD_MOMENT = "must be a date such as 2030-12-24, or a time such as 2030-12-24T18:00:00Z"
_BAD_ORDER = "end must come after start"
_DATE_LENGTH = len("2030-12-24")
_MOMENT = r"^2[0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])(T[0-9:]{8}(Z|[-+][0-9:]{5}))?$"


def _cron_pattern() -> str:
    """Returns what a CRD can check of a schedule: its shape, and the range of each value."""
    values = (
        "[0-5]?[0-9]",
        "[01]?[0-9]|2[0-3]",
        "0?[1-9]|[12][0-9]|3[01]|LW?",
        "0?[1-9]|1[0-2]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC",
        "(0?[0-7]|SUN|MON|TUE|WED|THU|FRI|SAT)(L|#[1-5])?",
    )
    terms = (rf"([*]|({each})(-({each}))?)(/[1-9][0-9]?)?" for each in values)
    return "(?i)^ *" + " +".join(f"{each}(,{each})*" for each in terms) + " *$"


def _schedule(value: str) -> str:
    if len(value.split()) != len(("minute", "hour", "day", "month", "weekday")):
        raise ValueError(_BAD_SCHEDULE)
    try:
        next(CronSim(value, datetime(2000, 1, 1, tzinfo=UTC)))
    except CronSimError as error:
        raise ValueError(f"has a {str(error).lower()}; it {_BAD_SCHEDULE}") from None
    except StopIteration:
        raise ValueError("names a day that never comes") from None
    return value


def _zone(value: str) -> str:
    try:
        ZoneInfo(value)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(_BAD_ZONE) from None
    return value


def _moment(value: str) -> str:
    try:
        datetime.fromisoformat(value)
    except ValueError:
        raise ValueError(_BAD_MOMENT) from None
    return value


Schedule = Annotated[
    str, text(128), AfterValidator(_schedule), InCrd(cel_rule(f"self.matches('{_cron_pattern()}')", _BAD_SCHEDULE))
]
# CEL fails for a zone that the API server does not know. It also takes an offset, which has no daylight saving time.
_IS_ZONE = "self != 'Local' && !self.contains(':') && timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0"
TimeZone = Annotated[str, text(64), AfterValidator(_zone), InCrd(cel_rule(_IS_ZONE, _BAD_ZONE))]
Moment = Annotated[str, text(25, _MOMENT), AfterValidator(_moment)]


class Window(Model):
    model_config = ConfigDict(extra="forbid")

    schedule: Schedule = Field(description="When it opens, in cron form: '0 22 * * SAT' is Saturday at 22:00.")
    duration: PositiveDuration = Field(description="How long it stays open, such as 6h.")
    time_zone: TimeZone = Field("UTC", description="The time zone of the schedule, such as Europe/Berlin.")


class Freeze(Model):
    model_config = ConfigDict(
        json_schema_extra=cel_rule(
            f"size(self.start) > {_DATE_LENGTH} && size(self.end) > {_DATE_LENGTH}"
            " ? timestamp(self.start) < timestamp(self.end)"
            f" : self.start.substring(0, {_DATE_LENGTH}) <= self.end",
            _BAD_ORDER,
        )
    )

    start: Moment = Field(description="Its first day, such as 2030-12-20, or a time such as 2030-12-20T18:00:00Z.")
    end: Moment = Field(description="Its last day, which is included, or the time at which it ends.")
    time_zone: TimeZone = Field("UTC", description="The time zone of a date, such as Europe/Berlin.")
    reason: Annotated[str, text(128)] | None = Field(None, description="Shown for the Clusters that wait for it.")

    @property
    def span(self) -> tuple[float, float]:
        """Returns the Unix times at which it begins and ends."""
        return self._time(self.start, days_later=0), self._time(self.end, days_later=1)

    def _time(self, moment: str, days_later: int) -> float:
        if len(moment) > _DATE_LENGTH:
            return datetime.fromisoformat(moment).timestamp()
        day = date.fromisoformat(moment) + timedelta(days=days_later)
        return datetime.combine(day, time(), ZoneInfo(self.time_zone)).timestamp()

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.span[0] >= self.span[1]:
            raise ValueError(_BAD_ORDER)
        return self


Windows = Annotated[list[Window], Field(max_length=8)]
Freezes = Annotated[list[Freeze], Field(max_length=64)]
