"""Single trips as arrays, and what was known about an origin's earlier trips when each began."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ...core.clock import HOUR_S, epoch_seconds, hour_of_week, local_seconds, sql_instant
from ...core.splits import TRAIN
from ...learning.job import Worker
from ...sources.values import to_numpy
from .regions import Regions

if TYPE_CHECKING:
    from ...core.tables import Tables

COLUMNS = ["started_at", "finished_at", "split"]
COLUMNS += [f"{end}_{name}" for end in ("origin", "destination") for name in ("id", "lon", "lat")]
_TRIPS_AT_ONCE = 2_000_000
_TIME_BITS = 34  # epoch seconds fit until the year 2500


@dataclass(frozen=True)
class Trips:
    """Regions go by number, and `len(regions)` is anywhere else."""

    origin: np.ndarray  # for a trip from outside the regions, the nearest one if it has a position
    from_region: np.ndarray  # whether it began in `origin` itself
    destination: np.ndarray
    hour: np.ndarray  # of the local week
    started_s: np.ndarray
    finished_s: np.ndarray
    lon: np.ndarray  # where it began, or else its origin's centre
    lat: np.ndarray

    @classmethod
    def of(cls, rows: pa.Table, regions: Regions, timezone: str) -> Trips:
        origin = regions.number(rows["origin_id"]).astype(np.int64)
        outside = origin == len(regions)
        lon, lat = (to_numpy(rows[f"origin_{axis}"]) for axis in ("lon", "lat"))
        origin[outside] = regions.nearest(lon[outside], lat[outside])
        lon, lat = (
            np.where(np.isnan(exact), np.append(centres, np.nan)[origin], exact).astype(np.float32)
            for exact, centres in ((lon, regions.lon), (lat, regions.lat))
        )
        started_s = epoch_seconds(rows["started_at"])
        # Without an end, a trip is taken to last an hour, within which most are over.
        finished_s = epoch_seconds(rows["finished_at"].fill_null(0))
        finished_s = np.where(finished_s > 0, np.maximum(finished_s, started_s), started_s + HOUR_S)
        destination = regions.number(rows["destination_id"]).astype(np.int64)
        return cls(
            origin,
            ~outside,
            destination,
            hour_of_week(local_seconds(started_s, timezone)),
            started_s,
            finished_s,
            lon,
            lat,
        )

    def __len__(self) -> int:
        return len(self.origin)

    def __getitem__(self, rows: np.ndarray | slice) -> Trips:
        return Trips(*(getattr(self, field.name)[rows] for field in fields(self)))

    def between_regions(self, region_count: int) -> np.ndarray:
        return self.from_region & (self.destination < region_count)


class History:
    """Trips from regions, by origin and then by start. Every look-up sees only what came strictly before."""

    def __init__(self, trips: Trips, region_count: int) -> None:
        trips = trips[trips.from_region]
        self.trips = trips[np.lexsort((trips.destination, trips.finished_s, _keys(trips, trips.started_s)))]
        self.no_trip = region_count + 1
        self._starts = _keys(self.trips, self.trips.started_s)
        finishes = _keys(self.trips, self.trips.finished_s)
        order = np.argsort(finishes, kind="stable")
        self._finishes = np.append(-1, finishes[order])
        self._finished_in = np.append(self.no_trip, self.trips.destination[order])
        self.previous = self.latest_destination(self.trips)

    def latest_destination(self, trips: Trips) -> np.ndarray:
        """Where the last trip to finish from each trip's origin had gone; `no_trip` if there is none."""
        latest = np.searchsorted(self._finishes, _keys(trips, trips.started_s)) - 1
        known = trips.from_region & (self._finishes[latest] >> _TIME_BITS == trips.origin)
        return np.where(known, self._finished_in[latest], self.no_trip)

    def earlier(self, trips: Trips, count: int) -> np.ndarray:
        """[trips, count]: the rows of the last to start from each trip's origin, oldest first; -1 pads."""
        first, end = (np.searchsorted(self._starts, _keys(trips, at_s)) for at_s in (0, trips.started_s))
        rows = end[:, None] + np.arange(-count, 0)
        return np.where((rows >= first[:, None]) & trips.from_region[:, None], rows, -1)


def _keys(trips: Trips, seconds: np.ndarray | int) -> np.ndarray:
    return (trips.origin << _TIME_BITS) + seconds


def own_parts(tables: Tables, worker: Worker, where: str, extras: Sequence[str] = ()) -> Iterator[pa.Table]:
    """This worker's rows of `trips`, a bounded number at a time; an origin's are never parted."""
    rows = sum(len(batch) for batch in tables.scan("trips", ["shard"], f"{worker.own_rows} AND {where}"))
    for own in worker.own_rows_in(rows // _TRIPS_AT_ONCE + 1):
        yield tables.read("trips", [*COLUMNS, *extras], f"{own} AND {where}")


def latest_training(tables: Tables, worker: Worker, max_trips: int) -> str:
    """A filter for the last `max_trips` training trips, rounded up to a whole hour, and all later trips."""
    per_hour = np.zeros(tables.facts("flows")["trained_until"] // HOUR_S + 1)
    for rows in tables.scan("trips", ["started_at"], f"{worker.own_rows} AND split = '{TRAIN}'"):
        per_hour += np.bincount(epoch_seconds(rows["started_at"]) // HOUR_S, minlength=len(per_hour))
    since_then = np.cumsum(worker.total(per_hour)[::-1])
    hour = max(len(per_hour) - 1 - int(np.searchsorted(since_then, max_trips)), 0)
    return f"started_at >= {sql_instant(hour * HOUR_S)}"
