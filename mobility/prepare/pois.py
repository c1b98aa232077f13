"""What lies around points: POI categories within a radius, by a Sedona distance join."""

from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ..core.geometry import METRES_PER_DEGREE
from ..engines.spark.session import with_sedona


def nearby_pois(
    points: DataFrame, pois: pa.Table, radius_m: float, keys: Sequence[str], counts: Sequence[str] = ()
) -> DataFrame:
    """Per `keys` and `category`, the total `weight` of the POIs within the radius of each `lon, lat`.

    `pois` is what `sources.pois.read_pois` gives. Columns named in `counts` say how many times a point
    counts, and each comes back as its own total in place of `weight`. Keys with no POI near have no rows.
    """
    spark = with_sedona(points.sparkSession)
    venues = spark.createDataFrame(pois).select(
        F.expr("ST_Point(lon, lat)").alias("poi"), "category", F.col("weight").alias("poi_weight")
    )
    located = points.where(F.col("lon").isNotNull() & F.col("lat").isNotNull())
    pairs = located.select(*keys, *counts, F.expr("ST_Point(lon, lat)").alias("point")).join(
        F.broadcast(venues), F.expr(f"ST_DistanceSphere(poi, point) <= {float(radius_m)}"), "inner"
    )
    totals = [F.sum(F.col(name) * F.col("poi_weight")).alias(name) for name in counts]
    return pairs.groupBy(*keys, "category").agg(*(totals or [F.sum("poi_weight").alias("weight")]))


def snap_to_lattice(ends: DataFrame, spacing_m: float, keys: Sequence[str], counts: Sequence[str]) -> DataFrame:
    """One row per `keys` and lattice square, at its points' mean position, with their `counts` added up."""
    step = spacing_m / METRES_PER_DEGREE
    row = F.floor(F.col("lat") / step)
    column = F.floor(F.col("lon") * F.cos(F.radians(row * step)) / step)
    return (
        ends.groupBy(*keys, row.alias("row"), column.alias("column"))
        .agg(_mean("lon"), _mean("lat"), *(F.sum(name).alias(name) for name in counts))
        .select(*keys, "lon", "lat", *counts)
    )


def _mean(axis: str) -> Column:
    # Whole numbers add up to the same in any order, so a rerun finds the same POIs.
    return (F.sum(F.floor(F.col(axis) * 1e7)) / F.count(axis) / 1e7).alias(axis)
