"""Places and POI joins on the JVM."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...core.geometry import PlaceScheme
from ...engines.spark.engine import Engine


def assign_places(engine: Engine, rows: DataFrame, scheme: PlaceScheme, prefixes: Mapping[str, str]) -> DataFrame:
    if scheme.areas is not None:
        rows = engine.saved(rows)  # each join reads them twice
        shapes = F.col("place_id").alias("area_id"), F.expr("ST_GeomFromWKB(geometry)").alias("area")
        areas = F.broadcast(engine.from_arrow(scheme.areas).select(*shapes))
    placed = rows
    for into, prefix in prefixes.items():
        lon, lat = f"{prefix}lon", f"{prefix}lat"
        located, point = F.col(lon).isNotNull() & F.col(lat).isNotNull(), F.expr(f"ST_Point({lon}, {lat})")
        cell = F.call_function("ST_H3CellIDs", point, F.lit(scheme.h3_resolution), F.lit(False))[0]
        place = F.when(located, F.concat(F.lit("h3:"), F.lower(F.hex(cell))))
        if scheme.areas is not None:
            points = rows.where(located).select(lon, lat).distinct().withColumn("point", point)
            inside = points.join(areas, F.expr("ST_Intersects(area, point)"), "inner")
            placed = placed.join(inside.groupBy(lon, lat).agg(F.min("area_id").alias("area_id")), [lon, lat], "left")
            place = F.coalesce("area_id", place)
        placed = placed.withColumn(into, place).drop("area_id")
    return placed


def poi_weights(
    engine: Engine, points: DataFrame, pois: pa.Table, radius_m: float, key: str, counts: Sequence[str]
) -> DataFrame:
    venues = engine.from_arrow(pois).selectExpr("ST_Point(lon, lat) AS poi", "category", "weight AS poi_weight")
    # Points are few and the join is heavy, so Spark's sizing by bytes would leave cores idle.
    points = points.repartition(4 * engine.cores, key).withColumn("point", F.expr("ST_Point(lon, lat)"))
    pairs = points.join(F.broadcast(venues), F.expr(f"ST_DistanceSphere(poi, point) <= {float(radius_m)}"), "inner")
    return pairs.select(key, "category", *((F.col(name) * F.col("poi_weight")).alias(name) for name in counts))
