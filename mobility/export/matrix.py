"""Origin-destination matrices for chosen dates, days and hours."""

import calendar
import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa

from ..core.schemas import OTHER
from ..core.tables import Tables
from ..errors import MobilityError

_DAYS = [name.lower() for name in calendar.day_abbr]
_GROUPS = {"weekdays": "mon-fri", "weekend": "sat-sun"}


def _chosen(text: str | None, names: Sequence[str], example: str) -> list[int]:
    """The positions named by a list of values and ranges. A range includes both ends, and may wrap."""
    positions = []
    for item in (text or f"{names[0]}-{names[-1]}").lower().replace(" ", "").split(","):
        ends = [re.sub(r"^0(?=\d)", "", end)[:3] for end in _GROUPS.get(item, item).split("-")]
        if len(ends) > 2 or not set(ends) <= set(names):
            raise MobilityError(f"{item!r} is not understood. Write a list or ranges, such as {example}.")
        first, last = names.index(ends[0]), names.index(ends[-1])
        positions += [(first + step) % len(names) for step in range((last - first) % len(names) + 1)]
    return positions


def _midnight(day: date | str, timezone: str, days_later: int = 0) -> str:
    try:
        day = date.fromisoformat(str(day))
    except ValueError:
        raise MobilityError(f"{day!r} is not a date. Write it as 2024-01-31.") from None
    return datetime.combine(day + timedelta(days_later), time(), ZoneInfo(timezone)).isoformat()


def od_matrix(
    tables: Tables,
    timezone: str,
    first: date | str | None = None,
    last: date | str | None = None,
    days: str | None = None,
    hours: str | None = None,
) -> pa.Table:
    """Trips per origin and destination, by local start. Ends outside the regions are "other", so none is lost."""
    clock_hours = _chosen(hours, [str(hour) for hour in range(24)], "7-9,17")
    week_hours = [24 * day + hour for day in _chosen(days, _DAYS, "mon-fri,sun") for hour in clock_hours]
    conditions = [f"hour_of_week IN ({', '.join(map(str, week_hours))})"]
    conditions += [f"started_at >= '{_midnight(first, timezone)}'"] if first else []
    conditions += [f"started_at < '{_midnight(last, timezone, 1)}'"] if last else []
    return tables.query(
        f"""SELECT coalesce(o.region_id, '{OTHER}') AS origin_id, coalesce(d.region_id, '{OTHER}') AS destination_id,
                   count(*) AS trips
            FROM trips LEFT JOIN regions o ON trips.origin_id = o.region_id
                       LEFT JOIN regions d ON trips.destination_id = d.region_id
            WHERE {" AND ".join(conditions)} GROUP BY o.region_id, d.region_id ORDER BY 1, 2"""
    )
