"""Who is in which zone in each hour: a row for every local hour that a stay reaches into."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..core.clock import HOUR_S, hour_of_week, local_seconds
from ..core.geometry import distance_m
from ..core.schemas import DAILY_QUALITY, INPUT_VISITS, STAYS, TRIPS, VISITS
from ..core.tables import Tables
from ..sources.values import to_numpy
from .filters import Times
from .pooling import PERSON
from .zones import Zones

KEYS = ("region_id", "hour")
PURPOSE = "purpose"
_ANCHORS = ("home", "work")
_HOURS_AT_ONCE = 2_000_000


def groupings(tables: Tables) -> dict[str, str]:
    """What people can be counted by, in SQL."""
    stored = tables.columns(source := _source(tables))
    extras = {name: f'"{column}"' for name, column in tables.extra_columns.items() if column in stored}
    has_purposes = source != TRIPS.name and tables.has(TRIPS.name) and PURPOSE in tables.columns(TRIPS.name)
    return {PURPOSE: PURPOSE} | extras if has_purposes else extras


def people_by_hour(
    tables: Tables, zones: Zones, times: Times, by: Mapping[str, str], radius_m: float
) -> Iterator[pd.DataFrame]:
    """`hour` is its start in epoch seconds. A stay is at home or work within `radius_m` of it."""
    purposes = [name for name, sql in by.items() if sql == PURPOSE]
    extras = [f"{sql} AS {name}" for name, sql in by.items() if name not in purposes]
    stays = _stays(tables, zones, extras)
    if purposes:
        stays = f"SELECT * FROM ({stays}) s LEFT JOIN ({_anchors()}) a USING ({PERSON})"
    fallbacks = [complex(*at) for at in tables.facts(TRIPS.name).get("fallbacks", ())] if tables.has(TRIPS.name) else []
    chosen = f"{PERSON} IS NOT NULL AND {times.overlap('started_at', 'ended_at')}"
    for rows in tables.stream(f"SELECT * FROM ({stays}) WHERE {chosen}"):
        if fallbacks:
            rows = rows.filter(~np.isin(to_numpy(rows["lon"]) + 1j * to_numpy(rows["lat"]), fallbacks))
        labels = rows.select([PERSON, *(name for name in by if name not in purposes)])
        frame = labels.to_pandas(strings_to_categorical=True).assign(region_id=zones.ids(rows))
        for name in purposes:
            frame[name] = _purposes(rows, radius_m)
        for stay, hour in hours_of(_seconds(rows["started_at"]), _seconds(rows["ended_at"]), times):
            yield frame.take(stay).assign(hour=hour)


def hours_of(started_s: np.ndarray, ended_s: np.ndarray, times: Times) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Stays by number, and the start of each chosen hour that they reach into. One with no length has its own hour."""
    whole_s = np.floor(started_s).astype(np.int64)
    first = whole_s - local_seconds(whole_s, times.timezone) % HOUR_S
    end = np.maximum(ended_s, first + 1)
    if times.start:
        first = np.maximum(first, int(times.start.timestamp()))
    if times.end:
        end = np.minimum(end, times.end.timestamp())
    counts = np.maximum(np.ceil((end - first) / HOUR_S), 0).astype(np.int64)
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _HOURS_AT_ONCE)) + 1
    for part in np.split(np.arange(len(counts)), cuts):
        stay, own = np.repeat(part, counts[part]), counts[part]
        hour = first[stay] + HOUR_S * (np.arange(len(stay)) - np.repeat(np.cumsum(own) - own, own))
        repeat, distinct = pd.factorize(hour)
        is_chosen = np.isin(hour_of_week(local_seconds(distinct, times.timezone)), times.week_hours)[repeat]
        yield stay[is_chosen], hour[is_chosen]


def _source(tables: Tables) -> str:
    """The facts, since `visits` has only the people kept for training. Format 1 has no record of which they are."""
    facts = tables.manifest.writer_of(DAILY_QUALITY.name)
    there = facts.tables if facts else tables.names()
    return next((table.name for table in (STAYS, INPUT_VISITS, VISITS) if table.name in there), TRIPS.name)


def _stays(tables: Tables, zones: Zones, extras: list[str]) -> str:
    """Ready-made trips show a person only at their two ends."""
    if (source := _source(tables)) != TRIPS.name:
        has_own_ids = tables.facts(source).get("own_ids") or zones.scheme.method == "given"
        own_ids = ["place_id AS id"] * bool(has_own_ids)
        ended = "coalesce(finished_at, last_seen_at, started_at) AS ended_at"
        return f"SELECT {', '.join([PERSON, 'started_at', ended, 'lon', 'lat', *own_ids, *extras])} FROM {source}"
    selects = (
        [
            PERSON,
            f"{at} AS started_at",
            f"{at} AS ended_at",
            *(f"{end}_{x} AS {x}" for x in ("id", "lon", "lat")),
            *extras,
        ]
        for end, at in (("origin", "started_at"), ("destination", "finished_at"))
    )
    ends = " UNION ALL ".join(f"SELECT {', '.join(columns)} FROM trips" for columns in selects)
    return f"SELECT * FROM ({ends}) WHERE started_at IS NOT NULL"


def _anchors() -> str:
    """Each person's home and work, by where their trips with that purpose end."""
    columns = (
        f"{total}(CASE WHEN {PURPOSE} = '{kind}' THEN destination_{column} END) AS {kind}_{column}"
        for kind in _ANCHORS
        for total, column in (("avg", "lon"), ("avg", "lat"), ("min", "id"))
    )
    return f"SELECT {PERSON}, {', '.join(columns)} FROM trips GROUP BY 1"


def _purposes(stays: pa.Table, radius_m: float) -> pd.Categorical:
    lon, lat = to_numpy(stays["lon"]), to_numpy(stays["lat"])
    away_m = []
    for kind in _ANCHORS:
        metres = np.nan_to_num(
            distance_m(lon, lat, *(to_numpy(stays[f"{kind}_{x}"]) for x in ("lon", "lat"))), nan=np.inf
        )
        if "id" in stays.column_names:
            metres = np.where(np.asarray(pc.equal(stays["id"], stays[f"{kind}_id"]).fill_null(False)), 0, np.inf)
        away_m.append(metres)
    return pd.Categorical.from_codes(np.argmin([*away_m, np.full(len(stays), radius_m)], axis=0), [*_ANCHORS, "other"])


def _seconds(instants: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(instants.cast(pa.int64())) / 1e6
