"""Which trips are real, by the rules that one row settles alone."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from ..core.clock import INSTANT, epoch_seconds, hour_of_week, local_seconds
from ..core.geometry import distance_m
from ..sources.rows import REASON
from ..sources.values import to_numpy
from .boundary import Boundary
from .rounding import what_is_certain
from .trip_settings import TripRules

ENDS = ("origin", "destination")
OUTSIDE = "outside the city"


@dataclass(frozen=True)
class TripFilter:
    """It runs on Arrow as files are read, which costs least."""

    rules: TripRules
    timezone: str
    stations: bool
    boundary: Boundary | None = None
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
            }
        )

    def __call__(self, trips: pa.Table) -> tuple[pa.Table, Counter[str | None]]:
        """The trips that pass, and how many did (None) or broke each rule first."""
        counts = Counter(
            {row["values"]: row["counts"] for row in pc.value_counts(trips[REASON].drop_null()).to_pylist()}
        )
        kept = np.asarray(trips[REASON].is_null())
        for reason, broken in self._checks(trips):
            counts[reason] += int(np.count_nonzero(kept & broken))
            kept = kept & ~broken
        counts[None] = int(np.count_nonzero(kept))
        trips = trips.select([name for name in self.schema.names if name != "hour_of_week"]).filter(kept)
        hour = hour_of_week(local_seconds(epoch_seconds(trips["started_at"]), self.timezone))
        return trips.append_column("hour_of_week", [hour]).select(self.schema.names).cast(self.schema), counts

    def _checks(self, trips: pa.Table) -> Iterator[tuple[str, np.ndarray]]:
        ends = {end: (to_numpy(trips[f"{end}_lon"]), to_numpy(trips[f"{end}_lat"])) for end in ENDS}
        for end, (lon, lat) in ends.items():
            yield from self._place_checks(trips, end, np.isnan(lon + lat))
            if self.boundary is not None:
                yield OUTSIDE, ~np.isnan(lon + lat) & ~self.boundary.covers(lon, lat)
        least_s, most_s, error_m = what_is_certain(trips)
        yield "too short", most_s < self.rules.min_duration.total_seconds()
        yield "too long", least_s > self.rules.max_duration.total_seconds()
        length_m = distance_m(*ends["origin"], *ends["destination"])
        if not self.stations:
            yield "did not move", length_m + error_m < self.rules.min_distance_m
        if self.rules.max_distance_km:
            yield "too far", length_m > 1000 * self.rules.max_distance_km
        if self.rules.max_speed_kmh:
            yield "too fast", (most_s > 0) & (length_m - error_m > most_s * self.rules.max_speed_kmh / 3.6)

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
                centres = shapely.point_on_surface(shapely.from_wkb(self.zones["geometry"]))
                inside = self.boundary.covers(*shapely.get_coordinates(centres).T)
                yield OUTSIDE, unlocated & ~np.asarray(pc.is_in(zone, ids.filter(inside)))
