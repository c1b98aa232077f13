"""Home and work."""

from collections.abc import Mapping

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from ..core.clock import DAY_S, HOUR_S
from .frames import local_seconds

_ENOUGH_S = 3 * HOUR_S  # of night at home in all, and of daytime at work on each day there
_NIGHT_SHARE, _DAYTIME_SHARE = 1 / 3, 1 / 5
_LIVED_IN_S = 11 * HOUR_S  # a day, which is more than a job takes


def _seconds_between(start_s: Column, end_s: Column, from_hour: int, hours: int) -> Column:
    """How much of a span falls in these hours of the day."""

    def until(local_s: Column) -> Column:
        since = local_s - from_hour * HOUR_S
        return F.floor(since / DAY_S) * hours * HOUR_S + F.least(F.pmod(since, F.lit(DAY_S)), F.lit(hours * HOUR_S))

    return until(end_s) - until(start_s)


def home_and_work(
    visits: DataFrame, timezone: str, method: str = "robust", described_by: Mapping[str, Column] | None = None
) -> DataFrame:
    """Home has the most time between 23:00 and 07:00. Of the other places, work has the most between 09:00 and 17:00.

    Either is null where the evidence is weak. The ReMVL-Net `paper` asks for none, and takes the most visited as work.
    Each is given by its `place_id`, or else by the aggregates over its visits that are `described_by`.
    """
    start = local_seconds("started_at", timezone)
    # At least a second, so that check-ins count by their number.
    end = F.greatest(local_seconds("finished_at", timezone), start + 1)
    per_place = visits.groupBy("user_id", "place_id").agg(
        F.sum(_seconds_between(start, end, 23, 8)).alias("night_s"),
        F.sum(_seconds_between(start, end, 9, 8)).alias("daytime_s"),
        F.sum(end - start).alias("total_s"),
        F.count_distinct(F.floor(start / DAY_S)).alias("days"),
        F.count("*").alias("visits"),
        *(value.alias(name) for name, value in (described_by or {}).items()),
    )
    person, night, daytime, total = Window.partitionBy("user_id"), *map(F.col, ("night_s", "daytime_s", "total_s"))
    is_home = (F.row_number().over(person.orderBy(night.desc(), "place_id")) == 1) & (night > 0)
    by_work = person.orderBy("is_home", F.desc("visits" if method == "paper" else "daytime_s"), "place_id")
    is_work = (F.row_number().over(by_work) == 1) & ~F.col("is_home")
    if method != "paper":
        # Whoever lives longer somewhere else may work nights, or keep another zone's clock.
        longest_lived_in = F.max(F.when(total >= F.col("days") * _LIVED_IN_S, total).otherwise(0)).over(person)
        is_home &= (night >= _ENOUGH_S) & (night >= F.sum(night).over(person) * _NIGHT_SHARE)
        is_home &= total >= longest_lived_in
        is_work &= (daytime >= F.col("days") * _ENOUGH_S) & (daytime >= F.sum(daytime).over(person) * _DAYTIME_SHARE)
        is_work &= F.max("is_home").over(person)  # or it might be their home
    labelled = per_place.withColumn("is_home", is_home).withColumn("is_work", is_work)
    places = (
        F.max(F.when(F.col(f"is_{kind}"), F.col(name))).alias(f"{kind}_{name}")
        for kind in ("home", "work")
        for name in described_by or ["place_id"]
    )
    return labelled.groupBy("user_id").agg(*places)
