"""The trips behind an origin-destination matrix, for chosen dates, days and hours."""

from collections.abc import Iterator, Mapping

import pandas as pd

from ..core.schemas import OTHER, TRIPS
from ..core.tables import Tables
from .filters import DAYS, Times
from .pooling import PERSON, ROWS
from .zones import Zones

ENDS = ("origin_id", "destination_id")
_CALENDAR = {
    "date": "CAST(start_day AS VARCHAR)",
    "day": f"substr('{''.join(DAYS)}', hour_of_week / 24 * 3 + 1, 3)",
    "hour": "lpad(CAST(hour_of_week % 24 AS VARCHAR), 2, '0')",
}


def groupings(tables: Tables) -> dict[str, str]:
    """What trips can be counted by, in SQL."""
    stored = tables.columns(TRIPS.name)
    own = {name: name for name in ("purpose", "mode") if name in stored}
    extras = {name: f'"{column}"' for name, column in tables.extra_columns.items() if column in stored}
    return {name: sql for name, sql in _CALENDAR.items() if name != "date" or "start_day" in stored} | own | extras


def trips_between(tables: Tables, zones: Zones | None, times: Times, by: Mapping[str, str]) -> Iterator[pd.DataFrame]:
    """By local start. Without zones they are between regions. Ends outside either are `other`, so none is lost."""
    chosen = (
        f"hour_of_week IN ({', '.join(map(str, times.week_hours))}) AND {times.overlap('started_at', 'started_at')}"
    )
    rest = [f"{sql} AS {name}" for name, sql in by.items()] + [PERSON] * bool(tables.person_column(TRIPS.name))
    if zones is None:
        ends = [f"coalesce({end}s.region_id, '{OTHER}') AS {end}" for end in ENDS]
        joins = " ".join(f"LEFT JOIN regions {end}s ON t.{end} = {end}s.region_id" for end in ENDS)
        trips = f"SELECT {', '.join([*ENDS, *rest])} FROM trips WHERE {chosen}"
        keys = ", ".join([*(f"{end}s.region_id" for end in ENDS), *by])
        sql = f'SELECT {", ".join([*ends, *by])}, count(*) AS "{ROWS}" FROM ({trips}) t {joins} GROUP BY {keys}'
        yield tables.query(sql).to_pandas()
        return
    prefixes = [end.removesuffix("id") for end in ENDS]
    positions = [prefix + axis for prefix in prefixes for axis in ("lon", "lat") if not zones.are_stored]
    for rows in tables.stream(f"SELECT {', '.join([*ENDS, *positions, *rest])} FROM trips WHERE {chosen}"):
        others = rows.drop_columns([*ENDS, *positions]).to_pandas(strings_to_categorical=True)
        yield others.assign(**{end: zones.ids(rows, prefix) for end, prefix in zip(ENDS, prefixes, strict=True)})
