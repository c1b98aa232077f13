"""Which period each trip is in, and for how long each period watched each hour of the week."""

from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ..core.clock import DAY_S, HOUR_S, WEEK_HOURS, hour_of_week, local_seconds
from ..core.splits import TEST, TRAIN, VALIDATION, SplitSettings, describe_cuts
from ..core.steps import QUARTER_S
from ..engines.spark.engine import to_arrow
from .coverage import Feed, is_full_day
from .periods import time_cuts


def split_trips(
    trips: DataFrame, split: SplitSettings, each_hour: bool, timezone: str
) -> tuple[dict[str, str], dict[str, Any]]:
    """Each period's trips in SQL, which Spark and DataFusion read alike; a rolling split leaves some in none.

    The facts are a sentence about the split, the instants that cut it if any do, the last trip's, and each period's
    `watched_hours` by hour of the week.
    """
    started = F.unix_seconds("started_at")
    quarters = to_arrow(trips.groupBy(F.floor(started / QUARTER_S).alias("quarter")).count())
    starts_s, counts = np.asarray(quarters["quarter"]) * QUARTER_S, np.asarray(quarters["count"])
    if each_hour:
        cuts = [round(share * HOUR_S) for share in split.quantiles]
        first_s = starts_s.min(keepdims=True)
        offset_s = int(local_seconds(first_s, timezone)[0] - first_s[0])
        sentence = f"each hour: validation from minute {cuts[0] / 60:g}, test from minute {cuts[1] / 60:g}"
    else:
        cuts = time_cuts(trips, started, split, timezone)
        sentence = describe_cuts(cuts, timezone, split.train_days)

    def starts(comparison: str, cut: float) -> str:
        if np.isinf(cut):
            return "true"
        if each_hour:
            return f"({{epoch_seconds}}(started_at) + {offset_s}) % {HOUR_S} {comparison} {cut}"
        return f"started_at {comparison} TIMESTAMP '{datetime.fromtimestamp(cut, UTC):%Y-%m-%dT%H:%M:%SZ}'"

    # The training period is judged alone, so that later rows cannot change what it is said to have watched.
    watched, periods = {}, {}
    bounds = (-np.inf, *cuts, np.inf)
    if split.train_days:
        bounds = (cuts[0] - split.train_days * DAY_S, *cuts, cuts[1])
    for name, (since, until) in zip((TRAIN, VALIDATION, TEST), pairwise(bounds), strict=True):
        periods[name] = f"{starts('>=', since)} AND {starts('<', until)}"
        own = slice(None) if each_hour else (starts_s + QUARTER_S > since) & (starts_s < until)
        open_s = watched_quarters(starts_s[own], counts[own], timezone, [] if each_hour else [since, until])
        local_s = local_seconds(open_s, timezone)
        clock_s = local_s % HOUR_S if each_hour else open_s
        overlap_s = np.maximum(np.minimum(clock_s + QUARTER_S, until) - np.maximum(clock_s, since), 0)
        watched[name] = (np.bincount(hour_of_week(local_s), overlap_s, WEEK_HOURS) / HOUR_S).tolist()
    last_s = int(Feed(starts_s, counts, counts, starts_s).without_strays(timezone).first_s.max()) + QUARTER_S - 1
    return periods, {
        "split": sentence,
        "cuts": [] if each_hour else cuts,
        "last_trip": last_s,
        "watched_hours": watched,
    }


def with_periods(trips: DataFrame, periods: dict[str, str]) -> DataFrame:
    """The trips that are in a period, with it as `split`."""
    rows = _conditions(periods)
    return trips.where(rows[TRAIN] | rows[VALIDATION] | rows[TEST]).withColumn("split", period_in(periods))


def period_in(periods: dict[str, str]) -> Column:
    """What is not held out counts as training, even outside a rolling window."""
    rows = _conditions(periods)
    return F.when(rows[VALIDATION], VALIDATION).when(rows[TEST], TEST).otherwise(TRAIN)


def _conditions(periods: dict[str, str]) -> dict[str, Column]:
    return {name: F.expr(sql.format(epoch_seconds="unix_seconds")) for name, sql in periods.items()}


def watched_quarters(starts_s: np.ndarray, counts: np.ndarray, timezone: str, cuts: list[float]) -> np.ndarray:
    """The start of every quarter of an hour that the data covers, given its trips per quarter.

    A quiet night is covered. A missing month is not, nor a day with only a stray date or two.
    Coverage runs from the first trip to the last, and on to any cut that falls on a covered day.
    """
    if not len(starts_s):
        return starts_s
    days, day_of = np.unique(local_seconds(starts_s, timezone) // DAY_S, return_inverse=True)
    covered = is_full_day(np.bincount(day_of, counts))
    ends_s = np.append(starts_s[covered[day_of]], [cut for cut in cuts if np.isfinite(cut)]).astype(np.int64)
    between_s = np.arange(ends_s.min() // QUARTER_S * QUARTER_S, ends_s.max() + 1, QUARTER_S)
    return between_s[np.isin(local_seconds(between_s, timezone) // DAY_S, days[covered])]
