"""Where a trace can be taken up again, and the rows that let a later run do so.

A resume point is a fix at which cleaning and stays start afresh, given the two fixes before it, and before which no
later fix can change anything, nor the trip that leaves the last stop before it. Rows carry the point that they
follow as `since`: the time of the first of those two.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.clock import DAY_S, INSTANT, local_days
from ..core.schemas import TRACE_START
from ..sources.selection import NOT_ALLOWED, OUTSIDE_DATES
from .kernels import kernel, metres_between
from .robust import MOST_HOP_FIXES
from .traces import CONTEXT, Fixes, quarter_hours, user_of

_HOUR = 3_600_000_000  # ticks
_LOOK_AHEAD = 12  # fixes: more than the rules for spikes and lone hops read together
_LONGEST_HOP = 2 * _HOUR  # but for one that stays in a single spot
_GRACE = 6 * _HOUR  # so that fixes which come this late need no old file
_POINT = np.dtype([("fix", "i8"), ("settled_by", "i8")])


@kernel
def _find_points(
    found: np.ndarray,
    bounds: np.ndarray,
    time: np.ndarray,
    lon: np.ndarray,
    lat: np.ndarray,
    is_restart: np.ndarray,
    is_arrival: np.ndarray,
    position: np.ndarray,
    radius_m: float,
) -> int:
    """The last point that is settled at the end of each day, and `_GRACE` before the end of the trace."""
    count = 0
    for user in range(len(bounds) - 1):
        begin, end = bounds[user], bounds[user + 1]
        latest = begin + CONTEXT
        for last in range(begin + _LOOK_AHEAD, end - 1):
            is_final = time[last + 1] > time[end - 1] - _GRACE
            if is_final or time[last] // (24 * _HOUR) != time[last + 1] // (24 * _HOUR):
                # Back to a fix that no hop still under way can cover.
                known = last - _LOOK_AHEAD
                fix = known - _LOOK_AHEAD // 2
                while fix > max(latest, known - MOST_HOP_FIXES - 1) and (
                    time[known] - time[fix] < _LONGEST_HOP or metres_between(lon, lat, fix, known) < radius_m
                ):
                    fix -= 1
                # A restart is certain only once the next has come, and no fix beside it may have been rejected.
                # The trip that is under way at the point must have arrived before such a restart.
                fix, restarts, has_arrived = fix - 2, 0, False
                while fix > latest:
                    has_arrived = has_arrived or (restarts > 1 and is_arrival[fix])
                    if has_arrived and is_restart[fix] and position[fix] - position[fix - 2] == 2:
                        break
                    fix, restarts = fix - 1, restarts + is_restart[fix]
                if fix > latest:
                    found[count].fix, found[count].settled_by = fix, time[last]
                    count, latest = count + 1, fix
            if is_final:
                break
    return count


class Stretches:
    """Traces cut at their resume points. Each user's last stretch is not settled."""

    def __init__(
        self, kept: Fixes, is_restart: np.ndarray, arrivals: np.ndarray, resumed: pa.Table, radius_m: float
    ) -> None:
        """`arrivals` are the fixes by which a trip under way has ended."""
        self.kept, is_arrival = kept, np.zeros(kept.bounds[-1], bool)
        is_arrival[arrivals] = True
        points = np.empty(kept.bounds[-1], _POINT)  # untouched pages cost nothing
        arrays = *kept.arrays, is_restart, is_arrival, kept.position
        points = points[: _find_points(points, *arrays, radius_m)]
        earlier = resumed.take(pc.index_in(kept.user_ids, resumed["user_id"]))
        since, settled_by = (np.asarray(earlier[name].fill_null(TRACE_START)) for name in ("since", "settled_by"))
        user = np.r_[np.arange(len(since)), user_of(points["fix"], kept.bounds)]
        order = np.argsort(user, kind="stable")
        self.user = user[order]
        self.first = np.r_[kept.bounds[:-1], points["fix"] - CONTEXT][order]
        self.restart = np.r_[kept.bounds[:-1], points["fix"]][order]
        self.since = np.r_[since, kept.time[points["fix"] - CONTEXT]][order]
        self.settled_by = np.r_[settled_by, points["settled_by"]][order]
        self.settled = np.diff(self.user, append=-1) == 0

    def holding(self, rows: pa.Table, first_fix: np.ndarray, extras: pa.Table) -> pa.Table:
        """Stays or trips with the stretch of their first fix, and its values of the input's `extras`."""
        stretch = np.searchsorted(self.restart, first_fix, side="right") - 1
        added = {"since": self.since[stretch], "settled": self.settled[stretch]}
        return pa.table(_columns(rows) | added | _columns(extras.take(self.kept.rows_of(first_fix))))

    def counts(self, fixes: pa.Table, timezone: str) -> tuple[pa.Table, pa.Table]:
        """Fixes by user, stretch, day, file and reason; and the fixes of the stretches that are not settled."""
        kept, ranks = self.kept, fixes["file_rank"].to_numpy()
        # Consecutive kept fixes are counted together, by the first of them.
        quarters, local_s = quarter_hours(kept.bounds, kept.time, timezone)
        rank = ranks[kept.rows_of(slice(kept.bounds[-1]))]
        cuts = quarters[np.diff(local_s // DAY_S, prepend=-1) != 0], np.flatnonzero(rank[1:] != rank[:-1]) + 1
        starts = np.unique(np.concatenate([*cuts, self.first[self.first < len(rank)]]))
        groups = [(None, kept.rows_of(starts)), *kept.rejected, *kept.unusable]
        row = np.concatenate([rows for _, rows in groups])
        group = np.repeat(np.arange(len(groups)), [len(rows) for _, rows in groups])
        time = _picked(fixes.select(["time"]), row)["time"].take(
            np.argsort(np.argsort(row, kind="stable"), kind="stable")
        )
        user, is_unusable = kept.user[row], group > len(kept.rejected)
        stretch = self._stretch_at(user, np.asarray(time.cast(pa.int64()).fill_null(0)))
        is_filtered = np.array([reason in (OUTSIDE_DATES, NOT_ALLOWED) for reason, _ in groups])[group]
        keys = {
            "user": pa.array(user, mask=is_filtered | (user == len(kept.user_ids))),
            "stretch": pa.array(stretch, mask=is_unusable),  # such rows depend on no others
            **{"day": local_days(time, timezone), "file_rank": ranks[row], "group": group},
        }
        sizes = np.r_[np.diff(starts, append=len(rank)), np.ones(len(row) - len(starts), int)]
        totals = pa.table({**keys, "rows": sizes, "time": time}).group_by(list(keys), use_threads=False)
        totals = totals.aggregate([("rows", "sum"), ("time", "min")])
        counts = {
            "user_id": kept.user_ids.take(totals["user"]),
            **{name: totals[name] for name in ("day", "file_rank")},
            "reason": pa.array([reason for reason, _ in groups], pa.string()).take(totals["group"]),
            **{"rows": totals["rows_sum"], "first_at": totals["time_min"].cast(INSTANT)},
            **{name: pa.array(getattr(self, name)).take(totals["stretch"]) for name in ("since", "settled_by")},
            "settled": pa.array(self.settled).take(totals["stretch"]).fill_null(True),
        }

        is_open = ~is_unusable
        is_open[is_open] = ~self.settled[stretch[is_open]]
        sizes, of_kept = sizes[is_open], np.count_nonzero(is_open[: len(starts)])
        runs = starts[is_open[: len(starts)]] - (np.cumsum(sizes[:of_kept]) - sizes[:of_kept])
        own = np.repeat(runs, sizes[:of_kept]) + np.arange(sizes[:of_kept].sum())
        recent = np.sort(np.r_[kept.rows_of(own), row[is_open][of_kept:]])
        return pa.table(counts), _picked(fixes, recent).append_column(
            "since", [self.since[~self.settled][kept.user[recent]]]
        )

    def _stretch_at(self, user: np.ndarray, time: np.ndarray) -> np.ndarray:
        times = np.unique(self.since)  # ranks among these fit in one number with the user

        def key(user: np.ndarray, time: np.ndarray) -> np.ndarray:
            return user.astype(np.int64) * (len(times) + 1) + np.searchsorted(times, time, side="right")

        return np.searchsorted(key(self.user, self.since), key(user, time), side="right") - 1


def _picked(rows: pa.Table, which: np.ndarray) -> pa.Table:
    """In the table's own order. `take` would first join all its chunks."""
    wanted = np.zeros(len(rows), bool)
    wanted[which] = True
    return rows.filter(wanted)


def _columns(rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(rows.column_names, rows.columns, strict=True))
