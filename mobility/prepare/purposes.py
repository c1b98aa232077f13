"""Why each trip was made: to get home, to work or elsewhere. No model reads it, so the whole history decides."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ..core.geometry import METRES_PER_DEGREE
from .frames import offset_m
from .semantics import home_and_work
from .settings import Preparation

_KINDS = ("home", "work")


def with_purposes(trips: DataFrame, stays: DataFrame, settings: Preparation, own_ids: bool) -> DataFrame:
    """Add `purpose`. Zones and cells play no part, since a zone that holds someone's home also holds their shop."""
    if own_ids:
        anchors = home_and_work(stays, settings.timezone, settings.stays.method)
        is_at = {kind: F.col("destination_id") == F.col(f"_{kind}_place_id") for kind in _KINDS}
    else:
        anchors = _positions(stays, settings)
        is_at = {kind: _distance_m(kind) < settings.stays.radius_m for kind in _KINDS}
        is_at["home"] &= ~F.coalesce(_distance_m("work") < _distance_m("home"), F.lit(False))
    anchors = anchors.toDF("user_id", *(f"_{name}" for name in anchors.columns[1:]))  # apart from the user's columns
    purpose = F.when(is_at["home"], "home").when(is_at["work"], "work").otherwise("other")
    return trips.join(anchors, "user_id", "left").withColumn("purpose", purpose)


def _distance_m(kind: str) -> Column:
    return F.hypot(
        *offset_m(
            F.col("destination_lon"), F.col("destination_lat"), *(F.col(f"_{kind}_{axis}") for axis in ("lon", "lat"))
        )
    )


def _positions(stays: DataFrame, settings: Preparation) -> DataFrame:
    """Each person's `home_lon`, `home_lat`, `work_lon` and `work_lat`, or nulls.

    Stays are gathered in squares laid around the person's longest one, so that no border runs through their home.
    """
    lasted_s = F.unix_seconds("finished_at") - F.unix_seconds("started_at")
    longest = lasted_s * 2**32 + F.unix_seconds("started_at")  # and of those, the latest
    bases = stays.groupBy("user_id").agg(*(F.max_by(axis, longest).alias(f"base_{axis}") for axis in ("lon", "lat")))
    stays = stays.select("user_id", "started_at", "finished_at", "lon", "lat").join(bases, "user_id", "left")
    east_m, north_m = offset_m(*map(F.col, ("lon", "lat", "base_lon", "base_lat")))
    column, row = (F.floor(metres / (2 * settings.stays.radius_m) + 0.5) for metres in (east_m, north_m))

    def mean(base: str, metres: Column, scale: Column) -> Column:
        # Whole decimetres add up to the same in any order.
        return F.min(base) + F.sum(F.floor(metres * 10)) / F.count("*") / (10 * METRES_PER_DEGREE * scale)

    position = {
        "lon": mean("base_lon", east_m, F.cos(F.radians(F.min("base_lat")))),
        "lat": mean("base_lat", north_m, F.lit(1.0)),
    }
    stays = stays.withColumn("place_id", column * 2**31 + row)
    return home_and_work(stays, settings.timezone, settings.stays.method, position)
