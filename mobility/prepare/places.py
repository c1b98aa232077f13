"""Assigns positions to places with Sedona, exactly as `geometry.PlaceScheme` does without it."""

import numpy as np
import pyarrow as pa
import shapely
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ..core.geometry import PlaceScheme
from ..core.splits import TRAIN
from ..engines.spark.session import with_sedona
from ..errors import MobilityError

MAX_PLACES = 2_000_000


def assign_places(
    rows: DataFrame, scheme: PlaceScheme, lon: str = "lon", lat: str = "lat", into: str = "place_id"
) -> DataFrame:
    """Add the place id of each row's position, or null where it has none. Every row comes out once."""
    located = F.col(lon).isNotNull() & F.col(lat).isNotNull()
    if scheme.method == "grid":
        indices = (F.floor(F.col(axis) / scheme.cell_degrees) for axis in (lon, lat))
        return rows.withColumn(into, F.when(located, F.concat_ws(":", F.lit("grid"), *indices)))

    spark = with_sedona(rows.sparkSession)
    point = F.call_function("ST_Point", F.col(lon), F.col(lat))
    cell = F.call_function("ST_H3CellIDs", point, F.lit(scheme.h3_resolution), F.lit(False))[0]
    cell_id = F.when(located, F.concat(F.lit("h3:"), F.lower(F.hex(cell))))
    if scheme.areas is None:
        return rows.withColumn(into, cell_id)

    areas = spark.createDataFrame(scheme.areas).select(
        F.col("place_id").alias("area_id"), F.expr("ST_GeomFromWKB(geometry)").alias("area")
    )
    points = rows.where(located).select(lon, lat).distinct().withColumn("point", point)
    inside = points.join(F.broadcast(areas), F.expr("ST_Intersects(area, point)"), "inner")
    area_of_point = inside.groupBy(lon, lat).agg(F.min("area_id").alias("area_id"))
    joined = rows.join(area_of_point, [lon, lat], "left")
    return joined.withColumn(into, F.coalesce("area_id", cell_id)).drop("area_id")


def describe_places(visits: DataFrame, scheme: PlaceScheme) -> pa.Table:
    """The `places` table. Whatever a model reads from it comes from the training period."""

    def in_training(column: Column) -> Column:
        return F.when(F.col("split") == TRAIN, column)

    # Decimals add up the same in any order.
    exact = {axis: F.col(axis).cast("decimal(12,8)") for axis in ("lon", "lat")}
    summary = visits.groupBy("place_id").agg(
        *(F.coalesce(F.avg(in_training(x)), F.avg(x)).cast("double").alias(axis) for axis, x in exact.items()),
        F.mode(in_training(F.col("category")), deterministic=True).alias("category"),
        F.count(in_training(F.lit(1))).alias("train_visits"),
        F.count_distinct(in_training(F.col("user_id"))).alias("train_users"),
    )
    places = summary.limit(MAX_PLACES + 1).toArrow().sort_by("place_id")
    if len(places) > MAX_PLACES:
        raise MobilityError(f"The visits cover over {MAX_PLACES:,} places. Use larger places, or a smaller area.")
    ids = np.asarray(places["place_id"])
    columns = dict(zip(places.column_names, places.columns, strict=True))
    if scheme.method != "given":
        columns["lon"], columns["lat"] = scheme.centres(ids)
    return pa.table({**columns, "name": scheme.names(ids), "geometry": shapely.to_wkb(scheme.shapes(ids))})
