"""The tables that demand is forecast from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..core.clock import INSTANT, epoch_seconds
from ..core.schemas import COUNT, FLAG, REAL, TEXT, WKB, Measure, Table, Totals

if TYPE_CHECKING:
    from ..core.tables import Tables

KEYS, VALUES = ("region_id", "origin_id", "destination_id"), ("departures", "arrivals", "trips")
# A table has the keys and values of regions, or those of pairs. A null value is unknown, and a missing row is 0.
_COUNTED = {**dict.fromkeys(KEYS, TEXT), **dict.fromkeys(VALUES, COUNT), "start_day": pa.date32()}

INPUT_COUNTS = Table("input_counts", {"started_at": INSTANT, **_COUNTED, "file_id": COUNT}, "started_at")
DUPLICATE_COUNTS = Table("duplicate_counts", INPUT_COUNTS.columns, "started_at")


def _by_step(sql: str, tables: Tables) -> Iterator[pa.Table]:
    """Trips, with their `time` moved back to the start of its step."""
    starts = tables.read(STEPS.name, ["time"])["time"].sort()
    for rows in tables.stream(f"SELECT * FROM ({sql}) WHERE time IS NOT NULL"):
        step = np.searchsorted(epoch_seconds(starts), epoch_seconds(rows["time"]), "right") - 1
        yield rows.drop_columns("time").append_column("time", starts.take(step.clip(0)))


_BEHIND = {
    "departures": "SELECT user_id, started_at AS time, origin_id AS region_id FROM trips",
    "arrivals": "SELECT user_id, finished_at AS time, destination_id AS region_id FROM trips",
    "trips": "SELECT user_id, started_at AS time, origin_id, destination_id FROM trips",
}
_TOTALS = Totals(KEYS, ("time",), tuple(Measure((name,), partial(_by_step, sql)) for name, sql in _BEHIND.items()))
COUNTS = Table("counts", {"time": INSTANT, **_COUNTED, "shard": COUNT}, "time", totals=_TOTALS)
STEPS = Table("steps", {"time": INSTANT, "known": FLAG, "split": TEXT}, "time", is_impersonal=True)
# input.boundary, for a model that is to count trips as `prepare` does
OUTLINE = Table("outline", {"geometry": WKB}, is_impersonal=True)
KNOWN_AHEAD = Table(
    "known_ahead",
    {"time": INSTANT, "region_id": TEXT, "column": TEXT, "number": REAL, "text": TEXT},
    "time",
    is_impersonal=True,
)


def keys_of(values: Sequence[str]) -> list[str]:
    return ["origin_id", "destination_id"] if "trips" in values else ["region_id"]


def series_keys_of(values: Sequence[str]) -> list[str]:
    """The columns that name a series in a table of forecasts."""
    return keys_of(values) + ["measure"] * ("trips" not in values)


def absent_beside(values: Sequence[str]) -> tuple[str, ...]:
    return tuple({*KEYS, *VALUES} - {*keys_of(values), *values})
