"""Geolocation fallbacks: the points, such as a country's centre, that a service gives when it has no position."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from ..core.geometry import METRES_PER_DEGREE
from .frames import offset_m

FALLBACK = "geolocation fallback"
_PEOPLE = 3
_OFF_TRACK_M = 50_000


def fallback_points(stays: DataFrame) -> list[tuple[float, float]]:
    """The `lon, lat` where several people's stays agree to the last digit, far from all else they visit."""
    # Few people go that far at all, and so most inputs need no more than this.
    spans = (F.max(axis) - F.min(axis) for axis in ("lon", "lat"))
    travellers = stays.groupBy("user_id").agg((F.hypot(*spans) * METRES_PER_DEGREE > _OFF_TRACK_M).alias("went_far"))
    theirs = stays.join(travellers, "user_id", "left").where("went_far")
    if not theirs.groupBy("lon", "lat").count().where(F.col("count") >= _PEOPLE).count():
        return []
    points = stays.groupBy("user_id", "lon", "lat").agg(F.sum("fixes").alias("fixes"))
    shared = points.withColumn("people", F.count("*").over(Window.partitionBy("lon", "lat")))
    others = points.toDF("user_id", "other_lon", "other_lat", "other_fixes")
    metres = F.hypot(*offset_m(*map(F.col, ("other_lon", "other_lat", "lon", "lat"))))
    # The rest must be the person's real track, or a lone home would be far from its fallback just the same.
    has_track = (F.count("*") > 1) | (F.sum("other_fixes") > F.max("fixes"))
    per_person = (
        shared.where(F.col("people") >= _PEOPLE)
        .join(others, "user_id", "inner")
        .where((F.col("lon") != F.col("other_lon")) | (F.col("lat") != F.col("other_lat")))
        .groupBy("user_id", "lon", "lat", "people")
        .agg(((F.min(metres) > _OFF_TRACK_M) & has_track).alias("off_track"))
    )
    votes = per_person.where("off_track").groupBy("lon", "lat", "people").agg(F.count("*").alias("off_track"))
    found = votes.where(F.col("off_track") >= F.greatest(F.lit(_PEOPLE), F.col("people") / 2))
    return sorted(map(tuple, found.select("lon", "lat").collect()))
