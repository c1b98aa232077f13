"""A stored destination model, asked with plain origins and times."""

from copy import copy
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ...core.clock import HOUR_S, epoch_seconds, hour_of_week, local_seconds
from ...core.docks import Docks
from ...core.geometry import PlaceScheme
from ...core.schemas import OTHER
from ...errors import MobilityError
from ...learning.metrics import best_columns
from ...serving.requests import FrameRequest, instants
from ...serving.stored import Card, load_arrays, load_weights
from ...sources.times import Clock
from ...sources.values import to_numpy
from .forecaster import Forecaster
from .rates import median_wait_s
from .recent import Levels, RecentDays
from .regions import Regions
from .requests import read
from .samples import History, Trips
from .settings import settings_class
from .stations import end_ids, load_stations


class Predictor:
    OUTPUT: ClassVar = {
        "row": "long",
        "rank": "long",
        "region_id": "string",
        "lon": "double",
        "lat": "double",
        "probability": "double",
        "name": "string",
        "origin_region_id": "string",
        "trips_per_hour": "double",
        "next_trip_s": "double",
    }

    def __init__(self, folder: Path) -> None:
        self.card = Card.load(folder)
        self.scheme = PlaceScheme.load(folder, self.card.places)
        arrays = load_arrays(folder)
        self.rates, self.inside_share = arrays.pop("rates"), arrays.pop("inside_share")
        self.regions, self.levels = Regions(**arrays), Levels.load(folder)
        self.docks = load_stations(folder, self.regions) if self.scheme.method == "given" else Docks()
        settings = settings_class(self.card.model["name"])(**self.card.model)
        self.model: Forecaster = settings.implemented_in(__package__, to_serve=True)(self.regions, settings)
        self.model.load(load_weights(folder))
        self.libraries = [] if settings.without_torch else ["torch"]

    def predict(self, rows: pd.DataFrame, top: int = 5, as_of: object = None) -> pd.DataFrame:
        """The `top` destinations of each row, given that its trip ends in a region."""
        if top < 1:
            raise MobilityError(f"top must be at least 1, not {top}.")
        if not len(rows):
            return pd.DataFrame(columns=list(self.OUTPUT))
        regions, top = self.regions, min(top, len(self.regions))
        placed = self._placed(read(FrameRequest(rows, Clock(self.card.timezone), self.card.text_ids), self.card, as_of))
        trips = Trips.of(placed, regions, self.card.timezone)
        history = History(trips[np.asarray(placed["destination_id"].is_valid())], len(regions))
        best, probability = np.empty((len(trips), top), int), np.empty((len(trips), top))
        for asked, row, log_probabilities in self.model.forecasts(trips, history):
            best[asked] = best_columns(log_probabilities, top)[row]
            probability[asked] = np.exp(log_probabilities[row[:, None], best[asked]])

        # A rate belongs to a region, so the nearest one's is not passed off as another place's.
        own, rate, wait_s = trips[trips.from_region], np.full(len(trips), np.nan), np.full(len(trips), np.nan)
        level = self.levels.at(own.started_s, own.origin)
        rate[trips.from_region] = self.rates[own.origin, own.hour] * level
        into_hour_s = local_seconds(own.started_s, self.card.timezone) % HOUR_S
        wait_s[trips.from_region] = median_wait_s(self.rates, own.origin, own.hour, into_hour_s, level)
        row, region = np.repeat(np.arange(len(trips)), top), best.ravel()
        columns = (
            *(row, np.tile(np.arange(1, top + 1), len(trips))),
            *(
                regions.ids[region],
                regions.lon[region],
                regions.lat[region],
                probability.ravel(),
                regions.names[region],
            ),
            *(np.array([*regions.ids, None], object)[trips.origin[row]], rate[row], wait_s[row]),
        )
        return pd.DataFrame(dict(zip(self.OUTPUT, columns, strict=True)))

    def expected_trips(self, hours: object, min_trips: float | None = None) -> pd.DataFrame:
        """Trips per origin and destination in each given time's clock hour, where at least `min_trips`.

        By default that is 0.01, or the hour's mean over all pairs if less: a thin sample has no pair so busy.
        The destination `other` has the rest of each origin's trips: to smaller pairs, and out of the regions.
        """
        moments_s = epoch_seconds(instants(hours, self.card.timezone, "The hour"))
        size, parts = len(self.regions), []
        for start_s in np.unique(moments_s - local_seconds(moments_s, self.card.timezone) % HOUR_S):
            starts_s = np.full(size, start_s)
            hour = hour_of_week(local_seconds(starts_s, self.card.timezone))
            centres = self.regions.lon.astype(np.float32), self.regions.lat.astype(np.float32)
            trips = Trips(np.arange(size), np.ones(size, bool), np.full(size, size), hour, starts_s, starts_s, *centres)
            rates = self.rates[:, hour[0]] * self.levels.at(starts_s, trips.origin)
            sent = rates * self.inside_share
            least = min(0.01, sent.mean() / size) if min_trips is None else min_trips
            for origin, row, log_probabilities in self.model.forecasts(trips, History(trips[:0], size)):
                expected = np.exp(log_probabilities[row]) * sent[origin, None]
                at, to = np.nonzero(expected >= least)
                rest = rates[origin] - np.bincount(at, expected[at, to], len(origin))
                found = {
                    "hour": pd.Timestamp(start_s, unit="s", tz="UTC"),
                    "origin_id": self.regions.ids[np.append(origin[at], origin)],
                    "destination_id": np.append(self.regions.ids[to], np.full(len(origin), OTHER, object)),
                    "trips": np.append(expected[at, to], np.maximum(rest, 0)),
                }
                parts.append(pd.DataFrame(found))
        return pd.concat(parts, ignore_index=True)

    def following(self, until_s: int, departures: np.ndarray, weekdays: np.ndarray) -> Self:
        """This model, with its level brought up to some later days: the fields of `RecentDays`."""
        later = copy(self)
        later.levels = self.levels.with_later(RecentDays(until_s, departures, weekdays), self.rates)
        return later

    def example(self) -> pd.DataFrame:
        origin = (
            {"origin_zone": "synthetic"} if self.scheme.method == "given" else {"origin_lon": -30.0, "origin_lat": 38.0}
        )
        return pd.DataFrame([{"started_at": "2024-01-08T08:00:00Z", **origin}])

    def score_validation(self, rows: pa.Table) -> tuple[float, float]:
        trips = Trips.of(rows, self.regions, self.card.timezone)
        targets = trips[trips.between_regions(len(self.regions))]
        return float(self.model.true_log_probabilities(targets, History(trips, len(self.regions))).sum()), len(targets)

    def score_among(self, rows: pa.Table, region_ids: list[str]) -> tuple[float, float]:
        """As `score_validation`, as if the model had only these of its regions."""
        trips, total = Trips.of(rows, self.regions, self.card.timezone), 0.0
        among = np.append(np.isin(self.regions.ids, region_ids), False)
        targets = trips[trips.from_region & among[trips.origin] & among[trips.destination]]
        for asked, row, scores in self.model.forecasts(targets, History(trips, len(self.regions))):
            whole = np.log(np.exp(scores) @ among[:-1])
            total += np.sum(scores[row, targets.destination[asked]] - whole[row], dtype=np.float64)
        return float(total), len(targets)

    def _placed(self, trips: pa.Table) -> pa.Table:
        """Add the place ids that `prepare` would, and a position for origins known only by their zone."""
        columns = {name: trips[name] for name in ("started_at", "finished_at")}
        for end in ("destination", "origin"):
            columns[f"{end}_id"] = pa.array(ids := end_ids(trips, end, self.scheme, self.docks), pa.string())
        lon, lat = (to_numpy(trips[f"origin_{axis}"]).copy() for axis in ("lon", "lat"))
        located = ~np.isnan(lon + lat)
        if self.scheme.method != "given" and not located.all():
            repeat, zones = pd.factorize(ids[~located])
            if self.scheme.areas is None and len(unknown := np.setdiff1d(zones, self.regions.ids)):
                raise MobilityError(
                    f"This model's regions are cells, and it has no zone {unknown[0]!r}. "
                    "Give origin_lon and origin_lat."
                )
            lon[~located], lat[~located] = np.array(self.scheme.centres(zones))[:, repeat]
        return pa.table({**columns, "origin_lon": lon, "origin_lat": lat})
