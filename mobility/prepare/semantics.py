"""Home and work by the ReMVL-Net paper's rule, from the training period alone."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from ..core.clock import DAY_S, HOUR_S
from ..core.splits import TRAIN
from .frames import local_seconds

_NIGHT_ENDS_S, _NIGHT_BEGINS_S = 7 * HOUR_S, 23 * HOUR_S


def _night_seconds_until(local_s: Column) -> Column:
    time_of_day = local_s % DAY_S
    whole_nights = F.floor(local_s / DAY_S) * (DAY_S - _NIGHT_BEGINS_S + _NIGHT_ENDS_S)
    return (
        whole_nights + F.least(time_of_day, F.lit(_NIGHT_ENDS_S)) + F.greatest(time_of_day - _NIGHT_BEGINS_S, F.lit(0))
    )


def home_and_work(visits: DataFrame, timezone: str) -> DataFrame:
    """Home has the most time between 23:00 and 07:00; work is the most visited other place."""
    start = local_seconds("started_at", timezone)
    # At least a second, so that check-ins count by their number.
    end = F.greatest(local_seconds("finished_at", timezone), start + 1)
    per_place = (
        visits.where(F.col("split") == TRAIN)
        .groupBy("user_id", "place_id")
        .agg(
            F.sum(_night_seconds_until(end) - _night_seconds_until(start)).alias("night_s"),
            F.count("*").alias("visits"),
        )
    )
    by_night = Window.partitionBy("user_id").orderBy(F.desc("night_s"), "place_id")
    is_home = (F.row_number().over(by_night) == 1) & (F.col("night_s") > 0)
    by_visits = F.when(~F.col("is_home"), F.struct(-F.col("visits"), "place_id"))
    return (
        per_place.withColumn("is_home", is_home)
        .groupBy("user_id")
        .agg(
            F.max(F.when(F.col("is_home"), F.col("place_id"))).alias("home_place_id"),
            F.min(by_visits)["place_id"].alias("work_place_id"),
        )
    )
