"""Cuts rows into training, validation and test periods."""

import math
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ..core.clock import DAY_S
from ..core.splits import TEST, TRAIN, VALIDATION, SplitSettings
from ..engines.spark.engine import to_arrow
from .coverage import last_day


def time_cuts(rows: DataFrame, seconds: Column, split: SplitSettings, timezone: str) -> list[int]:
    """The epoch seconds at which validation and test begin: the given dates, else exact row quantiles.

    Counting by day and then by second keeps the driver's share small, and stray dates do not matter.
    """
    if dates := split.dates(timezone):
        return dates

    def histogram(frame: DataFrame, key: Column) -> tuple[np.ndarray, np.ndarray]:
        counts = to_arrow(frame.groupBy(key.alias("key")).count()).sort_by("key")
        return np.asarray(counts["key"]), np.asarray(counts["count"])

    day = F.floor(seconds / DAY_S)
    days, per_day = histogram(rows, day)
    if not len(days):
        return [0, 0]
    if split.train_days:
        end = int(histogram(rows.where(day == last_day(days, per_day)), seconds)[0][-1]) + 1
        return [end - split.validation_days * DAY_S, end]
    through = np.cumsum(per_day)
    wanted = [math.floor(share * through[-1] + 1e-6) for share in split.quantiles]
    found = np.searchsorted(through[:-1], wanted, side="right")
    instants, per_second = histogram(rows.where(day.isin(days[found].tolist())), seconds)
    cuts = []
    for row, index in zip(wanted, found, strict=True):
        that_day = instants // DAY_S == days[index]
        reached = through[index] - per_day[index] + np.cumsum(per_second[that_day])
        moments = np.append(instants[that_day], instants[that_day][-1] + 1)
        cuts.append(int(moments[np.searchsorted(reached, row, side="right")]))
    return cuts


def outside_window(seconds: Column, cuts: list[int], split: SplitSettings) -> Column:
    """Whether a row is too old for a rolling split, or a stray date beyond its end."""
    if split.train_days is None:
        return F.lit(False)
    return (seconds < cuts[0] - split.train_days * DAY_S) | (seconds >= cuts[1])


def period_of(value: Column, validation_from: Column | int, test_from: Column | int) -> Column:
    return F.when(value < validation_from, TRAIN).when(value < test_from, VALIDATION).otherwise(TEST)


def period_facts(rows: DataFrame, seconds: Column, *identity: str) -> dict[str, Any]:
    """What tells whether a model has trained on another's validation rows. `seconds` decided their periods."""
    training = F.col("split") == TRAIN
    summary = rows.agg(
        F.sum(F.when(training, F.xxhash64(*identity).cast("decimal(38,0)"))).cast("string").alias("train_rows"),
        F.max(F.when(training, seconds)).alias("trained_until"),
        F.min(F.when(F.col("split") == VALIDATION, seconds)).alias("validation_from"),
    )
    return summary.collect()[0].asDict()
