"""The only operations that differ by engine: Sedona's where it has that, else shapely, H3 and a k-d tree's."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from types import ModuleType

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...core.geometry import PlaceScheme
from ...engines.spark.engine import Engine


def _side(engine: Engine) -> ModuleType:
    return import_module(".sedona" if engine.has_sedona else ".arrow", __package__)


def assign_places(engine: Engine, rows: DataFrame, scheme: PlaceScheme, prefixes: Mapping[str, str]) -> DataFrame:
    """Add each column of `prefixes`: the place of PREFIXlon, PREFIXlat, or null. Every row comes out once."""
    rows = rows.drop(*prefixes)
    if scheme.method != "grid":
        return _side(engine).assign_places(engine, rows, scheme, prefixes)
    for into, prefix in prefixes.items():
        x, y = (F.floor(F.col(prefix + axis) / scheme.cell_degrees).cast("string") for axis in ("lon", "lat"))
        rows = rows.withColumn(into, F.concat(F.lit("grid:"), x, F.lit(":"), y))
    return rows


def nearby_pois(
    engine: Engine, points: DataFrame, pois: pa.Table, radius_m: float, key: str, counts: Sequence[str]
) -> DataFrame:
    """Per `key` and `category`, the total weight of the POIs within the radius of each `lon, lat`.

    `pois` is what `sources.pois.read_pois` gives. Each column of `counts` says how many times a point counts,
    and comes back as its own total. Keys with no POI near have no rows.
    """
    located = points.where(F.col("lon").isNotNull() & F.col("lat").isNotNull()).select(key, "lon", "lat", *counts)
    weights = _side(engine).poi_weights(engine, located, pois, radius_m, key, counts)
    return weights.groupBy(key, "category").agg(*(F.sum(name).alias(name) for name in counts))
