"""Counts a request's trips as `prepare` counted those that the model was trained on."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.clock import HOUR_S, epoch_seconds
from ...core.geometry import PlaceScheme
from ...errors import MobilityError
from ...prepare.boundary import Boundary
from ...prepare.coverage import LONGEST_COUNTED_S, Coverage, Feed, coverage_of_trips, filed_until
from ...prepare.demand_tables import OUTLINE
from ...prepare.trip_filter import ENDS, TripFilter
from ...prepare.trip_settings import TripRules
from ...serving.stored import Card
from ...sources.values import to_numpy
from ..destination.stations import end_ids, load_stations, save_stations
from .forecaster import Problem

if TYPE_CHECKING:
    from ...core.tables import Tables

_RULES, _OUTLINE = "trip_rules.json", "outline.wkb"
_FEWEST_TWINS = 6


class TripCounter:
    @staticmethod
    def save(folder: Path, tables: Tables) -> None:
        settings = tables.manifest.settings
        (folder / _RULES).write_text(json.dumps(settings["trips"]))
        if settings["input"]["trips"]:
            save_stations(folder, tables)
        if settings["input"]["boundary"] and tables.has(OUTLINE.name):
            (folder / _OUTLINE).write_bytes(tables.read(OUTLINE.name)["geometry"][0].as_py())

    def __init__(self, folder: Path, card: Card, problem: Problem) -> None:
        self.scheme, self.problem, self.docks = PlaceScheme.load(folder, card.places), problem, load_stations(folder)
        boundary = Boundary((folder / _OUTLINE).read_bytes()) if (folder / _OUTLINE).exists() else None
        rules = TripRules(**json.loads((folder / _RULES).read_text()))
        self.filter = TripFilter(rules, card.timezone, self.scheme.method == "given", boundary, self.scheme.areas)

    def __call__(self, trips: pa.Table, as_of_s: int) -> tuple[pa.Table, Coverage, list[str]]:
        """Rows that add up to the counts, the steps that they cover, and a note of what was left out."""
        reasons = self.filter.reasons(trips).dictionary_decode()
        rejected = ", ".join(
            f"{row['counts']:,} {row['values']}" for row in reasons.drop_null().value_counts().to_pylist()
        )
        notes = [f"Left out of {len(trips):,} trips: {rejected}"] * bool(rejected)
        trips = _without_repeats(trips.filter(reasons.is_null()))
        if as_of_s:
            trips = trips.filter(epoch_seconds(trips["started_at"]) < as_of_s)
        if not len(trips):
            raise MobilityError(
                f"The input has no usable trip{' before as_of' * bool(as_of_s)}. {''.join(notes)}".strip()
            )
        if "arrivals" in self.problem.columns and trips["finished_at"].null_count == len(trips):
            raise MobilityError("The model forecasts arrivals too, so the trips need their finished_at.")
        started_s, finished_s = (
            epoch_seconds(trips["started_at"]),
            to_numpy(trips["finished_at"].cast(pa.int64())) / 1e6,
        )
        ones = np.ones(len(trips))
        duration_s = np.minimum(np.nan_to_num(finished_s - started_s), LONGEST_COUNTED_S).mean()
        feed, filed_s = (
            Feed(started_s, ones, ones, started_s),
            filed_until(np.fmax.reduce(finished_s), duration_s),
        )
        coverage = coverage_of_trips(feed, self.problem.step_s, self.filter.timezone, filed_s, as_of_s)
        return self._rows(trips), coverage, notes

    def _rows(self, trips: pa.Table) -> pa.Table:
        origin, destination = (
            pc.coalesce(
                pa.array(end_ids(trips, end, self.scheme, self.docks), pa.string()),
                trips[f"{end}_zone"],
                trips[f"{end}_name"],
            )
            for end in ENDS
        )
        ones, names = np.ones(len(trips), np.int64), self.problem.columns
        if self.problem.of_pairs:
            return pa.table(
                {"time": trips["started_at"], "origin_id": origin, "destination_id": destination, "trips": ones}
            )
        ends = {"departures": (trips["started_at"], origin), "arrivals": (trips["finished_at"], destination)}
        rows = pa.concat_tables(
            pa.table(
                {"time": ends[own][0], "region_id": ends[own][1], **{name: ones * (name == own) for name in names}}
            )
            for own in names
        )
        return rows.filter(rows["time"].is_valid())


def _without_repeats(trips: pa.Table) -> pa.Table:
    """Equal rows may be two trips, unless they have one id, or whole hours of times to the second come twice."""
    rows = trips.select([name for name in trips.column_names if trips[name].null_count < len(trips)]).to_pandas()
    if rows.empty:
        return trips
    repeats = np.zeros(len(rows), bool)
    if "trip_id" in rows:
        repeats |= rows["trip_id"].notna().to_numpy() & rows.duplicated(["trip_id", "started_at"]).to_numpy()
    seconds = epoch_seconds(trips["started_at"])
    exact = rows[(seconds % 60 > 0) & rows["started_at"].duplicated(keep=False)]
    hour = seconds // HOUR_S - seconds.min() // HOUR_S
    twins = np.bincount(hour[exact.index[exact.duplicated(keep=False)]], minlength=hour.max() + 1)
    if np.any((twins >= _FEWEST_TWINS) & (twins >= 0.9 * np.bincount(hour))):
        repeats |= rows.duplicated().to_numpy()
    return trips.filter(~repeats)
