"""Cleans whole users' fixes and finds their stays, in Arrow. Spark's tasks and `mobility predict` both call this."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.clock import DAY_S, INSTANT, local_seconds
from ..core.tables import SCHEMAS
from ..sources.rows import REASON
from ..sources.values import to_numpy
from .intervals import count_intervals
from .kernels import find_duplicates, find_spikes, find_stays
from .limits import check_user_fixes
from .quality import DUPLICATE
from .settings import CleanRules, StayRules

_TICK = timedelta(microseconds=1)
_QUARTER_HOUR_S = 900


@dataclass(frozen=True)
class Traces:
    stays: pa.Table
    fix_days: pa.Table
    counts: Counter[str | None]  # fixes by the reason they were rejected; None counts those kept
    intervals: dict[str, np.ndarray]


def analyse_traces(fixes: pa.Table, clean: CleanRules, rules: StayRules, timezone: str) -> Traces:
    """`fixes` holds typed rows, with all the rows of each of its users, in any order."""
    users = fixes["user_id"].dictionary_encode().combine_chunks()
    user_ids = users.dictionary
    user = np.asarray(users.indices.fill_null(len(user_ids)))
    time = np.asarray(fixes["time"].cast(pa.int64()).fill_null(0))
    lon, lat = to_numpy(fixes["lon"]), to_numpy(fixes["lat"])
    accuracy = to_numpy(fixes["accuracy_m"])
    counts = Counter({row["values"]: row["counts"] for row in pc.value_counts(fixes[REASON].drop_null()).to_pylist()})
    read_per_user = np.bincount(user, minlength=len(user_ids))[: len(user_ids)]
    check_user_fixes(read_per_user.max(initial=0))

    usable = np.asarray(fixes[REASON].is_null())
    if clean.max_accuracy_m is not None:
        poor = usable & (accuracy > clean.max_accuracy_m)
        counts["poor accuracy"], usable = int(poor.sum()), usable & ~poor
    rows = np.lexsort((time, user))
    rows = rows[usable[rows]]
    user, time, lon, lat = user[rows], time[rows], lon[rows], lat[rows]

    def reject(reason: str, broken: np.ndarray) -> None:
        nonlocal user, time, lon, lat
        counts[reason] = int(broken.sum())
        if counts[reason]:
            user, time, lon, lat = (column[~broken] for column in (user, time, lon, lat))

    def bounds() -> np.ndarray:
        return np.searchsorted(user, np.arange(len(user_ids) + 1, dtype=user.dtype))

    reject(DUPLICATE, find_duplicates(user, time, lon, lat, np.nan_to_num(accuracy[rows], nan=np.inf)))
    if clean.max_speed_kmh is not None:
        reject("speed spike", find_spikes(bounds(), time, lon, lat, clean.max_speed_kmh / 3.6e6))
    counts[None] = len(time)

    found, centres = find_stays(
        bounds(), time, lon, lat, rules.radius_m, rules.min_duration // _TICK, rules.max_gap // _TICK
    )
    spans = (pa.array(time[fix], INSTANT) for fix in found.T)
    stays = [user_ids.take(user[found[:, 0]]), *spans, *centres.T.copy(), found[:, 1] - found[:, 0] + 1]
    seconds = time // 1_000_000
    days = _fix_days(user_ids, user, seconds, read_per_user - np.diff(bounds()), timezone)
    intervals = count_intervals(user, bounds(), seconds, lon, lat)
    return Traces(pa.table(stays, schema=SCHEMAS["stays"]), days, counts, intervals)


def _run_starts(user: np.ndarray, value: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(user, prepend=-1) | np.diff(value, prepend=-1))


def _fix_days(
    user_ids: pa.Array, user: np.ndarray, seconds: np.ndarray, rejected: np.ndarray, timezone: str
) -> pa.Table:
    """Kept fixes per user and local day, then a row without a day for each user's rejected ones."""
    # Every zone's midnight falls on a quarter hour, so one fix of each quarter tells the day.
    quarters = _run_starts(user, seconds // _QUARTER_HOUR_S)
    day = local_seconds(seconds[quarters], timezone) // DAY_S
    new_day = _run_starts(user[quarters], day)
    starts, losers = quarters[new_day], np.flatnonzero(rejected)
    columns = [
        user_ids.take(np.concatenate([user[starts], losers])),
        pa.concat_arrays([pa.array(day[new_day].astype(np.int32), pa.date32()), pa.nulls(len(losers), pa.date32())]),
        np.concatenate([np.diff(starts, append=len(user)), np.zeros_like(losers)]),
        np.concatenate([np.zeros_like(starts), rejected[losers]]),
    ]
    return pa.table(columns, schema=SCHEMAS["fix_days"])
