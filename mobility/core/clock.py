"""Local time from UTC instants, whatever the machine's own zone."""

from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

INSTANT = pa.timestamp("us", tz="UTC")
HOUR_S = 3600
DAY_S = 86400
WEEK_HOURS = 168
_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday


def epoch_seconds(instants: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Whole seconds since 1970; the instants must have no nulls."""
    return np.asarray(instants.cast(INSTANT).cast(pa.int64())) // 1_000_000


def sql_instant(seconds: float) -> str:
    """Epoch seconds as a literal for `Tables`' queries."""
    return f"'{np.datetime64(int(seconds), 's')}Z'"


def local_seconds(seconds: np.ndarray, timezone: str) -> np.ndarray:
    """What the wall clock showed, as seconds since its own 1970-01-01 00:00."""
    zoned = pa.array(seconds, pa.timestamp("s", tz=timezone))
    return np.asarray(pc.local_timestamp(zoned).cast(pa.int64()))


def local_days(instants: pa.Array | pa.ChunkedArray, timezone: str) -> pa.Array:
    """Dates, which are null where the instants are."""
    days = local_seconds(epoch_seconds(instants.cast(pa.int64()).fill_null(0)), timezone) // DAY_S
    return pa.array(days.astype(np.int32), pa.date32(), np.asarray(instants.is_null()))


def midnight(day: date, timezone: str) -> pa.Scalar:
    """The instant at which a local day begins."""
    return pa.scalar(datetime.combine(day, time(), ZoneInfo(timezone)), INSTANT)


def hour_of_day(local_s: np.ndarray) -> np.ndarray:
    return local_s % DAY_S // HOUR_S


def weekday(local_s: np.ndarray) -> np.ndarray:
    """Monday is 0."""
    return (local_s // DAY_S + _EPOCH_WEEKDAY) % 7


def hour_of_week(local_s: np.ndarray) -> np.ndarray:
    """Monday's first hour is 0."""
    return weekday(local_s) * 24 + hour_of_day(local_s)
