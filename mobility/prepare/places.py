"""Assigns positions to places with Sedona, exactly as `geometry.PlaceScheme` does without it."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ..geometry import PlaceScheme
from ..spark.session import with_sedona


def assign_places(rows: DataFrame, scheme: PlaceScheme, lon: str = "lon", lat: str = "lat", into: str = "place_id") -> DataFrame:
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
