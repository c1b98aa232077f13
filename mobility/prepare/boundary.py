"""Where the city ends: at the given outline, or else at a circle that the trips themselves show."""

import math
from threading import Lock

import numpy as np
import shapely
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ..core.geometry import METRES_PER_DEGREE, distance_m
from ..engines.spark.engine import to_arrow

_SQUARES = 512  # across an outline
_UNKNOWN, _OUTSIDE, _INSIDE, _ON_THE_EDGE = range(4)
_EXTENT_CELL_DEGREES = 0.05
_EXTENT_STEP_M = 10_000


class Boundary:
    """Nearly every position lies in a square that is wholly on one side, and so needs no test of its own."""

    def __init__(self, outline: bytes) -> None:
        self._shape = shapely.from_wkb(outline)
        shapely.prepare(self._shape)
        self._low, high = np.reshape(self._shape.bounds, (2, 2))
        self._step = (high - self._low) / (_SQUARES - 3)
        self._low = self._low - 1.5 * self._step  # so the outermost squares, which stand for all beyond, are outside
        self._lock = Lock()  # tasks may be threads, and a prepared shape serves one at a time
        self._sides = np.full(_SQUARES**2, _UNKNOWN, np.int8)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Boundary, (self._shape.wkb,)

    def covers(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        # fmax turns NaN into the first square.
        x, y = (
            np.minimum(np.fmax((axis - low) / step, 0), _SQUARES - 1).astype(np.int32)
            for axis, low, step in zip((lon, lat), self._low, self._step, strict=True)
        )
        square = x * _SQUARES + y
        new = np.unique(square[self._sides[square] == _UNKNOWN])
        corner = self._low + np.column_stack(np.divmod(new, _SQUARES)) * self._step
        boxes = shapely.box(*(corner - 1e-9).T, *(corner + self._step + 1e-9).T)
        with self._lock:
            inside, touching = shapely.contains_properly(self._shape, boxes), shapely.intersects(self._shape, boxes)
        self._sides[new] = np.select([inside, touching], [_INSIDE, _ON_THE_EDGE], _OUTSIDE)
        side = self._sides[square]
        covered, unsure = side == _INSIDE, np.flatnonzero(side == _ON_THE_EDGE)
        with self._lock:
            covered[unsure] = shapely.intersects_xy(self._shape, lon[unsure], lat[unsure])
        return covered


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
