"""Which trips are real, by the rules that one row settles alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from ..core.clock import DAY_S, INSTANT, epoch_seconds, hour_of_week, local_seconds
from ..core.geometry import distance_m
from ..sources.rows import REASON
from ..sources.values import to_numpy
from .boundary import Boundary
from .rounding import elapsed_s, what_is_certain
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
                "start_day": pa.date32(),
                **{f"{end}_{axis}": pa.float64() for end in ENDS for axis in ("lon", "lat")},
                **{f"{end}_{label}": pa.string() for end in ENDS for label in labels},
            }
        )

    def judge(self, trips: pa.Table, carried: Sequence[str] = ()) -> tuple[pa.Table, pa.Array, pa.Array]:
        """The trips that pass; and for every trip, the first rule that it broke, or null, and its local day."""
        trips, why = self.with_calendar(trips), self.reasons(trips)
        kept = trips.select([*self.schema.names, *carried]).filter(why.is_null())
        return kept, why, trips["start_day"].combine_chunks()

    def reasons(self, trips: pa.Table) -> pa.DictionaryArray:
        unread = trips[REASON].combine_chunks().dictionary_encode()
        reasons, first = unread.dictionary.to_pylist(), np.array(unread.indices.fill_null(-1), np.int8)
        for reason, broken in self._checks(trips):
            if broken.any():
                first[broken & (first < 0)] = len(reasons)
                reasons.append(reason)
        return pa.DictionaryArray.from_arrays(pa.array(first, mask=first < 0), pa.array(reasons, pa.string()))

    def with_calendar(self, trips: pa.Table) -> pa.Table:
        """Add the local `hour_of_week` and `start_day`."""
        started = trips["started_at"]
        local_s = local_seconds(epoch_seconds(started.cast(pa.int64()).fill_null(0)), self.timezone)
        days = pa.array((local_s // DAY_S).astype(np.int32), pa.date32(), np.asarray(started.is_null()))
        hours = [hour_of_week(local_s).astype(np.int16)]
        return trips.append_column("hour_of_week", hours).append_column("start_day", days)

    def _checks(self, trips: pa.Table) -> Iterator[tuple[str, np.ndarray]]:
        ends = {end: (to_numpy(trips[f"{end}_lon"]), to_numpy(trips[f"{end}_lat"])) for end in ENDS}
        for end, (lon, lat) in ends.items():
            yield from self._place_checks(trips, end, np.isnan(lon + lat))
            if self.boundary is not None:
                yield OUTSIDE, ~np.isnan(lon + lat) & ~self.boundary.covers(lon, lat)
        is_traced = "length_m" in trips.column_names  # and so not rounded by a publisher
        least_s, most_s, error_m = (*[elapsed_s(trips)] * 2, np.zeros(1)) if is_traced else what_is_certain(trips)
        yield "too short", most_s < self.rules.min_duration.total_seconds()
        yield "too long", least_s > self.rules.max_duration.total_seconds()
        length_m = distance_m(*ends["origin"], *ends["destination"])
        if not self.stations:
            moved_m = np.fmax(length_m, to_numpy(trips["length_m"])) if is_traced else length_m + error_m
            yield "did not move", moved_m < self.rules.min_distance_m
        if self.rules.max_distance_km:
            yield "too far", length_m > 1000 * self.rules.max_distance_km
        if self.rules.max_speed_kmh:
            yield "too fast", (most_s > 0) & (length_m - error_m > most_s * self.rules.max_speed_kmh / 3.6)

    def _place_checks(self, trips: pa.Table, end: str, unlocated: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        if self.stations:
            yield "missing station", np.asarray(pc.coalesce(trips[f"{end}_zone"], trips[f"{end}_name"]).is_null())
        elif self.zones is None:
            yield "missing coordinates", unlocated
        elif unlocated.any():
            zone, ids = trips[f"{end}_zone"], self.zones["place_id"]
            yield "unknown zone", unlocated & ~np.asarray(pc.is_in(zone, ids))
            if self.boundary is not None:
                centres = shapely.point_on_surface(shapely.from_wkb(self.zones["geometry"]))
                inside = self.boundary.covers(*shapely.get_coordinates(centres).T)
                yield OUTSIDE, unlocated & ~np.asarray(pc.is_in(zone, ids.filter(inside)))
