"""Where the city ends if no outline is given: at a circle that the trips themselves show."""

import math

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ..core.geometry import METRES_PER_DEGREE, distance_m
from ..engines.spark.engine import to_arrow

_EXTENT_CELL_DEGREES = 0.05
_EXTENT_STEP_M = 10_000


def within_robust_extent(trips: DataFrame, min_extent_km: float) -> str:
    """SQL for trips with no end beyond a circle of three times the radius that holds 95% of the origins.

    It lies around the busiest part of the city, and is rounded so coarsely that stray rows, or a few more
    months of trips, leave it where it is.
    """
    cell = [F.floor(F.col(f"origin_{axis}") / _EXTENT_CELL_DEGREES).alias(axis) for axis in ("lon", "lat")]
    cells = to_arrow(trips.select(*cell).dropna().groupBy("lon", "lat").count())
    if not len(cells):
        return "true"
    cells = cells.sort_by([("count", "descending"), ("lon", "ascending"), ("lat", "ascending")])
    lon, lat = ((np.asarray(cells[axis]) + 0.5) * _EXTENT_CELL_DEGREES for axis in ("lon", "lat"))
    away_m = distance_m(lon[0], lat[0], lon, lat)
    bulk_m = np.quantile(away_m, 0.95, weights=np.asarray(cells["count"]), method="inverted_cdf")
    radius_m = max(1000 * min_extent_km, math.ceil(3 * bulk_m / _EXTENT_STEP_M) * _EXTENT_STEP_M)

    def within(end: str) -> str:
        """On a plane that touches the centre."""
        east, north = f"abs({end}_lon - ({lon[0]:.17e}))", f"({end}_lat - ({lat[0]:.17e}))"
        east = f"(least({east}, 360 - {east}) * {math.cos(math.radians(lat[0])):.17e})"
        return f"coalesce({east} * {east} + {north} * {north} <= {(radius_m / METRES_PER_DEGREE) ** 2:.17e}, true)"

    return f"{within('origin')} AND {within('destination')}"
