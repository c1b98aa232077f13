"""The local dates, days and hours that an aggregate is about."""

import calendar
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from ..errors import MobilityError

DAYS = [name.lower() for name in calendar.day_abbr]
_GROUPS = {"weekdays": "mon-fri", "weekend": "sat-sun"}


@dataclass(frozen=True)
class Times:
    timezone: str
    start: datetime | None
    end: datetime | None  # the first instant after
    week_hours: list[int]

    @classmethod
    def of(
        cls,
        timezone: str,
        first: date | str | None = None,
        last: date | str | None = None,
        days: str | None = None,
        hours: str | None = None,
    ) -> "Times":
        clock_hours = _chosen(hours, [str(hour) for hour in range(24)], "7-9,17")
        week_hours = [24 * day + hour for day in _chosen(days, DAYS, "mon-fri,sun") for hour in clock_hours]
        start, end = _midnight(first, timezone), _midnight(last, timezone, days_later=1)
        if start and end and start >= end:
            raise MobilityError(f"The first date, {first}, is after the last, {last}.")
        return cls(timezone, start, end, week_hours)

    def overlap(self, started: str, finished: str) -> str:
        """SQL for the spans that reach into the dates."""
        after = [f"{finished} >= '{self.start.isoformat()}'"] if self.start else []
        return " AND ".join([*after, f"{started} < '{self.end.isoformat()}'" if self.end else "true"])


def _chosen(given: object, names: Sequence[str], example: str) -> list[int]:
    """The positions named by a list of values and ranges. A range includes both ends, and may wrap."""
    positions = []
    for item in (f"{names[0]}-{names[-1]}" if given in (None, "") else str(given)).lower().replace(" ", "").split(","):
        ends = [re.sub(r"^0(?=\d)", "", end)[:3] for end in _GROUPS.get(item, item).split("-")]
        if len(ends) > 2 or not set(ends) <= set(names):
            raise MobilityError(f"{item!r} is not understood. Write a list or ranges, such as {example}.")
        first, last = names.index(ends[0]), names.index(ends[-1])
        positions += [(first + step) % len(names) for step in range((last - first) % len(names) + 1)]
    return positions


def _midnight(day: date | str | None, timezone: str, days_later: int = 0) -> datetime | None:
    if not day:
        return None
    try:
        day = date.fromisoformat(str(day)) + timedelta(days_later)
    except (ValueError, OverflowError):
        raise MobilityError(f"{day!r} is not a date. Write it as 2024-01-31.") from None
    return datetime.combine(day, time(), ZoneInfo(timezone))
