"""Which trips are real, and where and when each begins and ends."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ..core.clock import INSTANT, epoch_seconds, hour_of_week, local_seconds
from ..core.geometry import METRES_PER_DEGREE, PlaceScheme, distance_m
from ..sources.rows import REASON
from ..sources.values import to_numpy
from .places import assign_places
from .trip_settings import TripRules

ENDS = ("origin", "destination")
OUTSIDE = "outside the city"
_EXTENT_CELL_DEGREES = 0.05
_EXTENT_STEP_M = 10_000


@dataclass(frozen=True)
class TripFilter:
    """The rules that one row settles alone. They run on Arrow as files are read, which costs least."""

    rules: TripRules
    timezone: str
    stations: bool
    boundary: shapely.Geometry | None = None
    zones: pa.Table | None = None  # the `areas` that rows without coordinates may name

    @property
    def schema(self) -> pa.Schema:
        """What crosses into Spark. Columns that the regions do not need stay behind."""
        labels = ("zone", "name") if self.stations else ("zone",) if self.zones is not None else ()
        return pa.schema(
            {
                "started_at": INSTANT,
                "finished_at": INSTANT,
                "hour_of_week": pa.int16(),
                **{f"{end}_{axis}": pa.float64() for end in ENDS for axis in ("lon", "lat")},
                **{f"{end}_{label}": pa.string() for end in ENDS for label in labels},
                REASON: pa.string(),
            }
        )

    def __call__(self, pieces: Iterator[tuple[int, pa.Table]]) -> Iterator[pa.Table]:
        shapely.prepare(self.boundary)
        for _, trips in pieces:
            reason = trips[REASON].combine_chunks()
            for name, broken in self._checks(trips):
                if broken.any():
                    reason = pc.coalesce(reason, pc.if_else(broken, name, None))
            started_s = epoch_seconds(trips["started_at"].fill_null(0))
            made = {REASON: reason, "hour_of_week": hour_of_week(local_seconds(started_s, self.timezone))}
            yield pa.table([made[n] if n in made else trips[n] for n in self.schema.names], self.schema.names).cast(
                self.schema
            )

    def _checks(self, trips: pa.Table) -> Iterator[tuple[str, np.ndarray]]:
        ends = {end: (to_numpy(trips[f"{end}_lon"]), to_numpy(trips[f"{end}_lat"])) for end in ENDS}
        for end, (lon, lat) in ends.items():
            yield from self._place_checks(trips, end, np.isnan(lon + lat))
            if self.boundary is not None:
                yield OUTSIDE, ~np.isnan(lon + lat) & ~shapely.intersects_xy(self.boundary, lon, lat)
        elapsed = pc.subtract(trips["finished_at"], trips["started_at"]).cast(pa.int64())
        duration_s = np.asarray(elapsed.cast(pa.float64(), safe=False)) / 1e6
        yield "too short", duration_s < self.rules.min_duration.total_seconds()
        yield "too long", duration_s > self.rules.max_duration.total_seconds()
        length_m = distance_m(*ends["origin"], *ends["destination"])
        if not self.stations:
            yield "did not move", length_m < self.rules.min_distance_m
        if self.rules.max_distance_km:
            yield "too far", length_m > 1000 * self.rules.max_distance_km
        if self.rules.max_speed_kmh:
            # Some operators round times, so a duration of zero says nothing about speed.
            yield "too fast", (duration_s > 0) & (length_m > duration_s * self.rules.max_speed_kmh / 3.6)

    def _place_checks(self, trips: pa.Table, end: str, unlocated: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        zone = trips[f"{end}_zone"]
        if self.stations:
            yield "missing station", np.asarray(pc.coalesce(zone, trips[f"{end}_name"]).is_null())
        elif self.zones is None:
            yield "missing coordinates", unlocated
        elif unlocated.any():
            ids = self.zones["place_id"]
            yield "unknown zone", unlocated & ~np.asarray(pc.is_in(zone, ids))
            if self.boundary is not None:
                inside = shapely.intersects(
                    self.boundary, shapely.point_on_surface(shapely.from_wkb(self.zones["geometry"]))
                )
                yield OUTSIDE, unlocated & ~np.asarray(pc.is_in(zone, ids.filter(inside)))


def robust_extent(trips: DataFrame, min_extent_km: float) -> dict[str, float] | None:
    """A circle around the busiest part of the city, of three times the radius that holds 95% of the origins.

    It is rounded so coarsely that stray rows, or a few more months of trips, leave it where it is.
    """
    cell = [F.floor(F.col(f"origin_{axis}") / _EXTENT_CELL_DEGREES).alias(axis) for axis in ("lon", "lat")]
    cells = trips.where(F.col(REASON).isNull()).select(*cell).dropna().groupBy("lon", "lat").count()
    busiest_first = cells.toArrow().sort_by([("count", "descending"), ("lon", "ascending"), ("lat", "ascending")])
    if not len(busiest_first):
        return None
    lon, lat = ((np.asarray(busiest_first[axis]) + 0.5) * _EXTENT_CELL_DEGREES for axis in ("lon", "lat"))
    away_m = distance_m(lon[0], lat[0], lon, lat)
    bulk_m = np.quantile(away_m, 0.95, weights=np.asarray(busiest_first["count"]), method="inverted_cdf")
    radius_m = max(1000 * min_extent_km, math.ceil(3 * bulk_m / _EXTENT_STEP_M) * _EXTENT_STEP_M)
    return {"lon": float(lon[0]), "lat": float(lat[0]), "radius_m": radius_m}


def flag_outside(trips: DataFrame, extent: dict[str, Any]) -> DataFrame:
    """Give `reject_reason` to trips with an end beyond the extent, on a plane that touches its centre."""

    def beyond(end: str) -> Column:
        east = F.abs(F.col(f"{end}_lon") - extent["lon"])
        east = F.least(east, 360 - east) * math.cos(math.radians(extent["lat"]))
        north = F.col(f"{end}_lat") - extent["lat"]
        return east * east + north * north > (extent["radius_m"] / METRES_PER_DEGREE) ** 2

    return trips.withColumn(REASON, F.coalesce(REASON, F.when(beyond("origin") | beyond("destination"), OUTSIDE)))


def with_places(trips: DataFrame, scheme: PlaceScheme) -> DataFrame:
    """Add `origin_id` and `destination_id`: the station, else the coordinates' place, else the zone."""
    for end in ENDS:
        if scheme.method == "given":
            trips = trips.withColumn(f"{end}_id", F.coalesce(f"{end}_zone", f"{end}_name"))
            continue
        trips = assign_places(trips, scheme, f"{end}_lon", f"{end}_lat", f"{end}_id")
        if f"{end}_zone" in trips.columns:
            trips = trips.withColumn(f"{end}_id", F.coalesce(f"{end}_id", f"{end}_zone"))
    for name in (f"{end}_name" for end in ENDS):
        if name not in trips.columns:
            trips = trips.withColumn(name, F.lit(None).cast("string"))
    return trips
