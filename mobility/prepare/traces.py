"""Cleans whole users' fixes and finds their stays, in Arrow. Spark's tasks and `mobility predict` both call this."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.clock import INSTANT, hour_of_day, local_seconds
from ..core.schemas import STAYS
from ..sources.rows import REASON
from . import kernels, robust
from .limits import check_user_fixes
from .quality import DUPLICATE
from .settings import CleanRules, StayRules

_TICK = timedelta(microseconds=1)
_NIGHT_ENDS_H = 6
CONTEXT = 2  # fixes that the rules look back on
# A stop's first and last fix, when it finished, its centre, and whether it is long enough to be a stay.
_STOP = np.dtype(
    [("first", "i8"), ("last", "i8"), ("finished", "i8"), ("lon", "f8"), ("lat", "f8"), ("is_stay", "?")], align=True
)


@dataclass
class Fixes:
    """The fixes that are still kept, as `kernels` takes them, and the input's rows that have been rejected."""

    user_ids: pa.Array
    user: np.ndarray  # of each row of the input
    bounds: np.ndarray
    time: np.ndarray
    lon: np.ndarray
    lat: np.ndarray
    position: np.ndarray  # in `rows`, or in the input while that is None
    context: np.ndarray  # by user
    rows: np.ndarray | None = None
    unusable: list[tuple[str, np.ndarray]] = field(default_factory=list)  # for a reason of their own
    rejected: list[tuple[str, np.ndarray]] = field(default_factory=list)  # for the fixes around them

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.bounds, self.time, self.lon, self.lat

    def rows_of(self, fixes: np.ndarray | slice) -> np.ndarray:
        return self.position[fixes] if self.rows is None else self.rows[self.position[fixes]]

    def reject(self, reason: str, mark: Callable[..., None], *rule: object) -> np.ndarray:
        marked = np.zeros(self.bounds[-1], bool)
        mark(marked, *self.arrays, *rule)
        if len(fixes := np.flatnonzero(marked)):
            self.rejected.append((reason, self.rows_of(fixes)))
            kernels.drop(marked, *self.arrays, self.position)
        return fixes


@dataclass(frozen=True)
class Traces:
    stays: pa.Table
    kept: Fixes
    first_fix: np.ndarray  # of each stay
    is_restart: np.ndarray
    stops: np.ndarray  # those that end a trip

    @property
    def counts(self) -> Counter[str | None]:
        """Fixes by the reason they were rejected; None counts those kept."""
        counts = Counter[str | None]({None: int(self.kept.bounds[-1])})
        for reason, rows in (*self.kept.unusable, *self.kept.rejected):
            counts[reason] += len(rows)
        return counts

    @property
    def users(self) -> int:
        return len(np.setdiff1d(self.kept.user, [len(self.kept.user_ids)]))


def cleaned(fixes: pa.Table, clean: CleanRules, resumed: pa.Array | None) -> Fixes:
    """`fixes` holds typed rows in any order: all of each user's or, for those in `resumed`, all from a resume point."""
    kept = _usable_and_distinct(fixes, clean)
    if resumed is not None:
        kept.context += CONTEXT * np.asarray(pc.is_in(kept.user_ids, resumed))
    if clean.max_speed_kmh is not None:
        kept.reject("speed spike", kernels.mark_spikes, kept.context, clean.max_speed_kmh / 3.6e6)
    return kept


def analyse_traces(
    fixes: pa.Table,
    clean: CleanRules,
    rules: StayRules,
    timezone: str,
    resumed: pa.Array | None = None,
    min_stop: timedelta | None = None,
) -> Traces:
    """One search finds the stays, and the stops of `min_stop` that trips run between."""
    kept, shortest = cleaned(fixes, clean, resumed), (min_stop or rules.min_duration) // _TICK
    if rules.method == "robust":
        # Lone fixes go first, or the real fixes between two of them would pass for a hop themselves.
        for most_fixes in (1, robust.MOST_HOP_FIXES):
            quarters, local_s = quarter_hours(kept.bounds, kept.time, timezone)
            night = np.repeat(hour_of_day(local_s) < _NIGHT_ENDS_H, np.diff(quarters, append=kept.bounds[-1]))
            kept.reject("hop", robust.mark_hops, kept.context, night, rules.radius_m, most_fixes)

    found, is_restart = np.empty(kept.bounds[-1], _STOP), np.zeros(kept.bounds[-1], bool)  # untouched pages are free
    limits = rules.radius_m, rules.min_duration // _TICK, rules.max_gap // _TICK, shortest
    method = robust if rules.method == "robust" else kernels
    found = found[: method.find_stays(found, *kept.arrays, kept.context, is_restart, *limits)]
    ends_trip = found["finished"] - kept.time[found["first"]] >= shortest
    if rules.method == "robust":  # a lone fix and a short silence are more often a tower, or a point on the way
        ends_trip &= found["is_stay"] | (found["last"] > found["first"])
    stops, found = found[ends_trip], found[found["is_stay"]]
    first, last = found["first"], found["last"]
    spans = (pa.array(ticks, INSTANT) for ticks in (kept.time[first], kept.time[last], found["finished"]))
    stays = [kept.user_ids.take(user_of(first, kept.bounds)), *spans, found["lon"], found["lat"], last - first + 1]
    return Traces(pa.table(stays, STAYS.schema.names[: len(stays)]), kept, first, is_restart, stops)


def _usable_and_distinct(fixes: pa.Table, clean: CleanRules) -> Fixes:
    users = fixes["user_id"].dictionary_encode().combine_chunks()
    user = np.asarray(_filled(users.indices, len(users.dictionary)))
    time, lon, lat = _copied(fixes["time"].cast(pa.int64())), _copied(fixes["lon"]), _copied(fixes["lat"])
    measured = fixes["accuracy_m"].null_count < len(fixes)
    accuracy = _copied(_filled(fixes["accuracy_m"], np.inf)) if measured else np.zeros(len(fixes))
    unusable, faults = np.zeros(len(time), bool), []
    if fixes[REASON].null_count < len(fixes):
        rows = np.flatnonzero(unusable := np.asarray(fixes[REASON].is_valid()))
        why = fixes[REASON].drop_null().combine_chunks().dictionary_encode()
        faults = [
            (reason, rows[np.asarray(why.indices) == code]) for code, reason in enumerate(why.dictionary.to_pylist())
        ]
    if measured and clean.max_accuracy_m is not None:
        poor = ~unusable & (accuracy > clean.max_accuracy_m) & (accuracy < np.inf)
        faults, unusable = [*faults, ("poor accuracy", np.flatnonzero(poor))], unusable | poor

    bounds, order = _sort_order(user, time, len(users.dictionary))
    check_user_fixes(np.diff(bounds).max(initial=0))
    if order is not None:
        time, lon, lat, accuracy, unusable = (column[order] for column in (time, lon, lat, accuracy, unusable))
    position = np.arange(len(time), dtype=np.int32) if order is None else order.astype(np.int32)
    context = np.zeros(len(users.dictionary), np.int64)
    kept = Fixes(users.dictionary, user, bounds, time, lon, lat, position, context, unusable=faults)
    if unusable.any():
        accuracy = accuracy[~unusable] if measured else accuracy
        kernels.drop(unusable, *kept.arrays, position)
    elsewhere = np.zeros(bounds[-1], bool)
    if len(far := elsewhere[kept.reject(DUPLICATE, kernels.mark_duplicates, accuracy, elsewhere)]):
        rows = kept.rejected.pop()[1]
        kept.rejected += [(DUPLICATE, rows[~far]), ("two places at once", rows[far])]
    # From here on, a gap in the positions shows a spike or a hop.
    kept.rows, kept.position = position, np.arange(bounds[-1], dtype=np.int32)
    return kept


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


def user_of(fix: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return np.searchsorted(bounds, fix, side="right") - 1


def quarter_hours(bounds: np.ndarray, time: np.ndarray, timezone: str) -> tuple[np.ndarray, np.ndarray]:
    """Each user's first fix of every quarter hour, and its local time. Every zone's hours begin on a quarter."""
    is_first = np.zeros(bounds[-1], bool)
    kernels.mark_periods(is_first, bounds, time, timedelta(minutes=15) // _TICK)
    quarters = np.flatnonzero(is_first)
    return quarters, local_seconds(time[quarters] // 1_000_000, timezone)
