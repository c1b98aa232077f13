"""What each table is. A task's own tables may be declared in its folder."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pyarrow as pa

from .clock import INSTANT
from .shards import SHARD_GROUP

if TYPE_CHECKING:
    from .tables import Tables

OTHER = "other"  # in `flows`, everywhere outside the regions
MIN_SHARED = 3  # models and reports name only what this many people share; where none are known, trips
BOOKKEEPING = ("file_id", "start_day", "since", "settled_by", "settled", "row")  # columns that users are not shown
TRACE_START = -(2**62)  # the `since` of rows before a person's first resume point


@dataclass(frozen=True)
class Measure:
    sums: tuple[str, ...]  # its columns that add up
    # The rows behind them, each with its cell and its `user_id`: in SQL, or as a function that streams them.
    rows: str | Callable[[Tables], Iterable[pa.Table]]
    people: str | None = None  # its column that counts distinct people


@dataclass(frozen=True)
class Totals:
    """How a table's cells follow from people's rows, so that an export can pool those that too few share.

    Columns that the stored table lacks are passed over.
    """

    places: tuple[str, ...]  # the columns that become `other`
    keys: tuple[str, ...]  # the others that tell its cells apart
    measures: tuple[Measure, ...]


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    columns: Mapping[str, pa.DataType] | None = None  # None: the model that fills it decides
    day: str | None = None  # the column that dates a row
    person: str | None = None  # the column that says whose a row is
    has_extras: bool = False  # `input.extra_columns` follow its own
    totals: Totals | None = None  # without it, a table that is made from people is exported as personal data
    is_impersonal: bool = False  # it tells nothing about anyone, whatever it is made from

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self.columns)


TEXT, REAL, COUNT, FLAG, WKB = pa.string(), pa.float64(), pa.int64(), pa.bool_(), pa.binary()
_POSITION = {"lon": REAL, "lat": REAL}
_SPAN = {"started_at": INSTANT, "last_seen_at": INSTANT, "finished_at": INSTANT}
_FROM_FILE = {"file_id": COUNT, "start_day": pa.date32()}

QUALITY = Table("quality", {"source": TEXT, "outcome": TEXT, "reason": TEXT, "rows": COUNT}, is_impersonal=True)
DAILY_QUALITY = Table(
    "daily_quality",
    {
        "source": TEXT,
        "day": pa.date32(),
        "file": TEXT,
        "outcome": TEXT,
        "reason": TEXT,
        "rows": COUNT,
        "file_id": COUNT,
    },
    "day",
)
AREAS = Table("areas", {"place_id": TEXT, "name": TEXT, "geometry": WKB}, is_impersonal=True)

# Facts: each row follows from the input's rows near it in time, whatever the split and the regions.
STAYS = Table(
    "stays",
    {"user_id": TEXT, **_SPAN, **_POSITION, "fixes": COUNT, "since": COUNT, "settled": FLAG},
    "started_at",
    "user_id",
    has_extras=True,
)
_TRACE_COUNTS = {
    **{"day": pa.date32(), "reason": TEXT, "rows": COUNT, "first_at": INSTANT},
    **{"file_id": COUNT, "since": COUNT, "settled_by": COUNT, "settled": FLAG},
}
_RECENT = {"time": INSTANT, **_POSITION, "accuracy_m": REAL, "file_id": COUNT, "since": COUNT}
FIX_COUNTS = Table("fix_counts", {"user_id": TEXT, **_TRACE_COUNTS}, "day", "user_id")
RECENT_FIXES = Table("recent_fixes", {"user_id": TEXT, **_RECENT}, "time", "user_id", has_extras=True)
INPUT_VISITS = Table(
    "input_visits",
    {
        **{"user_id": TEXT, **_SPAN, **_POSITION},
        **{"place_id": TEXT, "category": TEXT, "split": TEXT, "is_target": FLAG, "row": COUNT, **_FROM_FILE},
    },
    "started_at",
    "user_id",
    has_extras=True,
)
_ENDS = ("origin", "destination")
_TRIP = {
    **{"started_at": INSTANT, "finished_at": INSTANT, "hour_of_week": pa.int32()},
    **{f"{end}_{name}": kind for end in _ENDS for name, kind in {"id": TEXT, "name": TEXT, **_POSITION}.items()},
    **{"trip_id": TEXT, "shard": COUNT},
}
# It is stored with its `user_id` only if the files have one.
TRIPS = Table("trips", {**_TRIP, "user_id": TEXT, **_FROM_FILE}, "started_at", "user_id", has_extras=True)
# Trips as a trace shows them, before the trip rules. `reason` is why one cannot be used, whatever those are.
_TRACED = {
    **{"started_at": INSTANT, "finished_at": INSTANT, **{f"{end}_{axis}": REAL for end in _ENDS for axis in _POSITION}},
    **{"length_m": REAL, "longest_gap_s": REAL, "reason": TEXT, "since": COUNT, "settled": FLAG},
}
TRACE_TRIPS = Table(
    "trace_trips",
    {"user_id": TEXT, **_TRACED, "mode": TEXT, "start_estimated": FLAG},
    "started_at",
    "user_id",
    has_extras=True,
)
PING_TRIPS = Table("ping_trips", {"vehicle_id": TEXT, **_TRACED}, "started_at", has_extras=True)
PING_COUNTS = Table("ping_counts", {"vehicle_id": TEXT, **_TRACE_COUNTS}, "day")
RECENT_PINGS = Table("recent_pings", {"vehicle_id": TEXT, **_RECENT, "occupied": FLAG}, "time", has_extras=True)
DUPLICATE_VISITS, DUPLICATE_TRIPS = (
    replace(INPUT_VISITS, name="duplicate_visits"),
    replace(TRIPS, name="duplicate_trips"),
)

# What each run derives from them.
PERSON_TRIPS = Table(
    "trips",
    {
        **{"user_id": TEXT, **_TRIP, "length_m": REAL, "mode": TEXT, "purpose": TEXT},
        **{"start_estimated": FLAG, "has_gap": FLAG, "start_day": pa.date32()},
    },
    "started_at",
    "user_id",
    has_extras=True,
)
VEHICLE_TRIPS = Table(
    "trips", {"vehicle_id": TEXT, **_TRIP, "length_m": REAL, "start_day": pa.date32()}, "started_at", has_extras=True
)
FIX_DAYS = Table("fix_days", {"user_id": TEXT, "day": pa.date32(), "fixes": COUNT, "rejected": COUNT}, "day", "user_id")
VISITS = Table(
    "visits",
    {
        **{"user_id": TEXT, "position": COUNT, "place_id": TEXT, **_SPAN, **_POSITION},
        **{"category": TEXT, "activity": TEXT, "split": TEXT, "is_target": FLAG, "shard": COUNT},
    },
    "started_at",
    "user_id",
    has_extras=True,
)
USERS = Table(
    "users",
    {
        **{"user_id": TEXT, "kept": FLAG, "reason": TEXT},
        **dict.fromkeys(("fixes", "rejected_fixes", "active_days", "visits"), COUNT),
        **dict.fromkeys(("train_targets", "validation_targets", "test_targets"), COUNT),
        **{"home_place_id": TEXT, "work_place_id": TEXT},
    },
    person="user_id",
)
_TRAINING_VISITS = "SELECT user_id, place_id FROM visits WHERE split = 'train'"
TRAINING_MOVES = """
    SELECT a.user_id, a.place_id AS from_place_id, b.place_id AS to_place_id
    FROM visits a JOIN visits b ON a.user_id = b.user_id AND a.position + 1 = b.position
    WHERE a.split = 'train' AND b.split = 'train'"""
_TRAINING_ENDS = "SELECT user_id, region_id FROM trips JOIN regions ON {}_id = region_id WHERE split = 'train'"
_TRIPS = f"""
    SELECT user_id, split, hour_of_week, coalesce(o.region_id, '{OTHER}') AS origin_id,
           coalesce(d.region_id, '{OTHER}') AS destination_id
    FROM trips t LEFT JOIN regions o ON t.origin_id = o.region_id
                 LEFT JOIN regions d ON t.destination_id = d.region_id"""
PLACES = Table(
    "places",
    {
        **{"place_id": TEXT, "name": TEXT, **_POSITION, "category": TEXT},
        **{"train_visits": COUNT, "train_users": COUNT, "geometry": WKB},
    },
    totals=Totals(("place_id",), (), (Measure(("train_visits",), _TRAINING_VISITS, "train_users"),)),
)
TRANSITIONS = Table(
    "transitions",
    {"from_place_id": TEXT, "to_place_id": TEXT, "transitions": COUNT, "users": COUNT},
    totals=Totals(("from_place_id", "to_place_id"), (), (Measure(("transitions",), TRAINING_MOVES, "users"),)),
)
PLACE_POIS = Table("place_pois", {"place_id": TEXT, "category": TEXT, "weight": REAL})
PUBLIC_PLACES = Table("public_places", {"place_id": TEXT, **_POSITION, "pois": REAL}, is_impersonal=True)
REGIONS = Table(
    "regions",
    {
        **{"region_id": TEXT, "name": TEXT, **_POSITION, "rank": COUNT},
        **{"train_departures": COUNT, "train_arrivals": COUNT, "recent_arrivals": REAL, "geometry": WKB},
    },
    totals=Totals(
        ("region_id",),
        (),
        (
            Measure(("train_departures",), _TRAINING_ENDS.format("origin")),
            Measure(("train_arrivals", "recent_arrivals"), _TRAINING_ENDS.format("destination")),
        ),
    ),
)
DOCK_ALIASES = Table(
    "dock_aliases",
    {
        **{"region_id": TEXT, "station_id": TEXT, "name": TEXT, **_POSITION},
        **{"split": TEXT, "last_seen_at": INSTANT, "alias": TEXT, "shard": COUNT},
    },
)
FLOWS = Table(
    "flows",
    {
        **{"split": TEXT, "origin_id": TEXT, "hour_of_week": pa.int32(), "destination_id": TEXT},
        **{"trips": COUNT, "shard": COUNT},
    },
    totals=Totals(("origin_id", "destination_id"), ("split", "hour_of_week"), (Measure(("trips",), _TRIPS),)),
)
REGION_POIS = Table("region_pois", {"region_id": TEXT, "end": TEXT, "category": TEXT, "weight": REAL, "share": REAL})

VISIT_PREDICTIONS = Table(
    "predictions",
    {
        **{"user_id": TEXT, "position": COUNT, "started_at": INSTANT, "place_id": TEXT},
        **{"model": TEXT, "rank": COUNT, "ties": COUNT, "probability": REAL},
        **{"top_place_id": TEXT, "top_probability": REAL},
        **dict.fromkeys(("new_place", "new_user", "same_place", "new_to_user"), FLAG),
    },
    "started_at",
    "user_id",
    has_extras=True,
)


def stored_names(extra_columns: Sequence[str]) -> dict[str, str]:
    """A user's column keeps its name if that is plain and free. Any other is numbered, so it never enters a query."""
    tables = STAYS, RECENT_PINGS, TRACE_TRIPS, INPUT_VISITS, PERSON_TRIPS, VISITS, USERS, REGIONS, VISIT_PREDICTIONS
    taken = {name for table in tables for name in table.schema.names} | {"day", "file", "count", "ended_s", "trains"}
    taken |= {"between_regions", "top_region_id", "error_m"}  # of the trips' `predictions`
    taken.add(SHARD_GROUP)
    plain = re.compile(r"(?!(extra|origin|destination|reject|file)_)[a-z]\w*", re.ASCII | re.IGNORECASE)
    return {
        name: name if plain.fullmatch(name) and name.lower() not in taken else f"extra_{number}"
        for number, name in enumerate(extra_columns)
    }


def ids_in(file_name: str) -> set[str]:
    """Every run of whole words in a file's name, any of which could be a person's id."""
    words = re.split(r"([\W_])", unquote(file_name))
    return {"".join(words[first:end]) for first in range(len(words)) for end in range(first + 1, len(words) + 1)}
