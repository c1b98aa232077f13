"""Cleans whole users' fixes and finds their stays, in Arrow. Spark's tasks and `mobility predict` both call this."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.clock import DAY_S, INSTANT, hour_of_day, local_seconds
from ..core.schemas import FIX_DAYS, STAYS
from ..sources.rows import REASON
from . import kernels, robust
from .intervals import count_intervals
from .limits import check_user_fixes
from .quality import DUPLICATE
from .settings import CleanRules, StayRules

_TICK = timedelta(microseconds=1)
_NIGHT_ENDS_H = 6
_MOST_HOP_FIXES = 3000  # fixes: 50 minutes of one a second
# A stay's first and last fix, when it finished, and its centre.
_STAY = np.dtype([("first", "i8"), ("last", "i8"), ("finished", "i8"), ("lon", "f8"), ("lat", "f8")])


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
    user = np.asarray(_filled(users.indices, len(user_ids)))
    time, lon, lat = _copied(fixes["time"].cast(pa.int64())), _copied(fixes["lon"]), _copied(fixes["lat"])
    measured = fixes["accuracy_m"].null_count < len(fixes)
    accuracy = _copied(_filled(fixes["accuracy_m"], np.inf)) if measured else np.zeros(len(fixes))
    counts = Counter({row["values"]: row["counts"] for row in pc.value_counts(fixes[REASON].drop_null()).to_pylist()})
    unusable = np.asarray(fixes[REASON].is_valid()) if counts else np.zeros(len(time), bool)
    if measured and clean.max_accuracy_m is not None:
        poor = ~unusable & (accuracy > clean.max_accuracy_m) & (accuracy < np.inf)
        counts["poor accuracy"], unusable = int(np.count_nonzero(poor)), unusable | poor

    bounds, order = _sort_order(user, time, len(user_ids))
    read_per_user = np.diff(bounds)
    check_user_fixes(read_per_user.max(initial=0))
    if order is not None:
        time, lon, lat, accuracy, unusable = (column[order] for column in (time, lon, lat, accuracy, unusable))
    if unusable.any():
        accuracy = accuracy[~unusable]
        kernels.drop(unusable, bounds, time, lon, lat)

    def reject(reason: str, mark: Callable[..., Any], *rule: object) -> Any:
        marked = np.zeros(bounds[-1], bool)
        result = mark(marked, bounds, time, lon, lat, *rule)
        if rows := int(np.count_nonzero(marked)):
            counts[reason] += rows
            kernels.drop(marked, bounds, time, lon, lat)
        return result

    counts["two places at once"] = elsewhere = reject(DUPLICATE, kernels.mark_duplicates, accuracy)
    counts[DUPLICATE] -= elsewhere
    if clean.max_speed_kmh is not None:
        reject("speed spike", kernels.mark_spikes, clean.max_speed_kmh / 3.6e6)
    if rules.method == "robust":
        # Lone fixes go first, or the real fixes between two of them would pass for a hop themselves.
        for most_fixes in (1, _MOST_HOP_FIXES):
            quarters, local_s = _quarter_hours(bounds, time, timezone)
            night = np.repeat(hour_of_day(local_s) < _NIGHT_ENDS_H, np.diff(quarters, append=bounds[-1]))
            reject("hop", robust.mark_hops, night, rules.radius_m, most_fixes)
    counts[None] = int(bounds[-1])

    found = np.empty(bounds[-1], _STAY)  # pages that no stay touches cost nothing
    limits = rules.radius_m, rules.min_duration // _TICK, rules.max_gap // _TICK
    method = robust if rules.method == "robust" else kernels
    found = found[: method.find_stays(found, bounds, time, lon, lat, *limits)]
    first, last = found["first"], found["last"]
    spans = (pa.array(ticks, INSTANT) for ticks in (time[first], time[last], found["finished"]))
    stays = [user_ids.take(_user_of(first, bounds)), *spans, found["lon"], found["lat"], last - first + 1]
    days = _fix_days(user_ids, bounds, time, read_per_user - np.diff(bounds), timezone)
    return Traces(pa.table(stays, schema=STAYS.schema), days, counts, count_intervals(bounds, time, lon, lat))


def _filled(column: pa.Array | pa.ChunkedArray, missing: float) -> pa.Array | pa.ChunkedArray:
    return column.fill_null(missing) if column.null_count else column


def _copied(column: pa.ChunkedArray) -> np.ndarray:
    """One array that the kernels may write to. Arrow's pool reuses its pages, which halves the cost."""
    into = np.frombuffer(pa.allocate_buffer(len(column) * 8), column.type.to_pandas_dtype())
    return np.concatenate(_filled(column, 0).chunks or [into], out=into)


def _sort_order(user: np.ndarray, time: np.ndarray, users: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Where each user's rows begin once sorted by user and time, and that order, or None if they are in it."""
    order = None
    if np.any(user[1:] < user[:-1]):
        order = np.argsort(user.astype(np.min_scalar_type(users)), kind="stable")  # a radix sort, if 16 bits do
        user, time = user[order], time[order]
    bounds = np.searchsorted(user, np.arange(users + 1, dtype=user.dtype))
    back = np.flatnonzero(time[1:] < time[:-1])
    for unsorted in np.unique(user[back][(user[back] == user[back + 1]) & (user[back] < users)]):
        order = np.arange(len(time)) if order is None else order
        own = slice(bounds[unsorted], bounds[unsorted + 1])
        order[own] = order[own][np.argsort(time[own], kind="stable")]
    return bounds, order


def _user_of(fix: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return np.searchsorted(bounds, fix, side="right") - 1


def _quarter_hours(bounds: np.ndarray, time: np.ndarray, timezone: str) -> tuple[np.ndarray, np.ndarray]:
    """Each user's first fix of every quarter hour, and its local time. Every zone's hours begin on a quarter."""
    is_first = np.zeros(bounds[-1], bool)
    kernels.mark_periods(is_first, bounds, time, timedelta(minutes=15) // _TICK)
    quarters = np.flatnonzero(is_first)
    return quarters, local_seconds(time[quarters] // 1_000_000, timezone)


def _fix_days(
    user_ids: pa.Array, bounds: np.ndarray, time: np.ndarray, rejected: np.ndarray, timezone: str
) -> pa.Table:
    """Kept fixes per user and local day, then a row without a day for each user's rejected ones."""
    quarters, local_s = _quarter_hours(bounds, time, timezone)
    user, day = _user_of(quarters, bounds), local_s // DAY_S
    new_day = np.flatnonzero(np.diff(user, prepend=-1) | np.diff(day, prepend=-1))
    starts, losers = quarters[new_day], np.flatnonzero(rejected)
    columns = [
        user_ids.take(np.concatenate([user[new_day], losers])),
        pa.concat_arrays([pa.array(day[new_day].astype(np.int32), pa.date32()), pa.nulls(len(losers), pa.date32())]),
        np.concatenate([np.diff(starts, append=bounds[-1]), np.zeros_like(losers)]),
        np.concatenate([np.zeros_like(starts), rejected[losers]]),
    ]
    return pa.table(columns, schema=FIX_DAYS.schema)
