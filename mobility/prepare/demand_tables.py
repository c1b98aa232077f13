"""The tables that demand is forecast from."""

from collections.abc import Sequence

import pyarrow as pa

from ..core.clock import INSTANT
from ..core.schemas import COUNT, FLAG, REAL, TEXT, WKB, Table

KEYS, VALUES = ("region_id", "origin_id", "destination_id"), ("departures", "arrivals", "trips")
# A table has the keys and values of regions, or those of pairs. A null value is unknown, and a missing row is 0.
_COUNTED = {**dict.fromkeys(KEYS, TEXT), **dict.fromkeys(VALUES, COUNT), "start_day": pa.date32()}

INPUT_COUNTS = Table("input_counts", {"started_at": INSTANT, **_COUNTED, "file_id": COUNT}, "started_at")
DUPLICATE_COUNTS = Table("duplicate_counts", INPUT_COUNTS.columns, "started_at")
COUNTS = Table("counts", {"time": INSTANT, **_COUNTED, "shard": COUNT}, "time")
STEPS = Table("steps", {"time": INSTANT, "known": FLAG, "split": TEXT}, "time")
OUTLINE = Table("outline", {"geometry": WKB})  # input.boundary, for a model that is to count trips as `prepare` does
KNOWN_AHEAD = Table(
    "known_ahead", {"time": INSTANT, "region_id": TEXT, "column": TEXT, "number": REAL, "text": TEXT}, "time"
)


def keys_of(values: Sequence[str]) -> list[str]:
    return ["origin_id", "destination_id"] if "trips" in values else ["region_id"]


def absent_beside(values: Sequence[str]) -> tuple[str, ...]:
    return tuple({*KEYS, *VALUES} - {*keys_of(values), *values})
