"""A stored next-location model, asked with plain visits."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...core.clock import INSTANT
from ...core.geometry import PlaceScheme
from ...core.splits import VALIDATION
from ...errors import MobilityError
from ...serving.stored import Card, load_arrays, load_weights
from ...sources.frames import typed_frame
from ...sources.layouts import VISIT_QUERIES
from ...sources.values import to_numpy
from .evaluate import evaluate
from .forecaster import Forecaster, in_batches
from .samples import Histories, Samples
from .settings import settings_class

_ORDER = ("user_id", "started_at", "finished_at", "place_id")


class Predictor:
    INPUT: ClassVar = {
        **dict.fromkeys(("user_id", "started_at", "last_seen_at", "finished_at"), "string"),
        **{"lon": "double", "lat": "double"},
        **dict.fromkeys(("place_id", "category", "as_of", "arrival_at"), "string"),
    }
    _COMMON_OUTPUT: ClassVar = {
        "user_id": "string",
        "rank": "long",
        "place_id": "string",
        "lon": "double",
        "lat": "double",
        "probability": "double",
    }

    def __init__(self, folder: Path) -> None:
        self.card = Card.load(folder)
        self.scheme = PlaceScheme.load(folder, self.card.places)
        self.settings = settings = settings_class(self.card.model["name"])(**self.card.model)
        self.model: Forecaster = settings.implemented_in(__package__, to_serve=True)(load_arrays(folder), settings)
        self.model.load(load_weights(folder))
        self.OUTPUT = {**self._COMMON_OUTPUT, **self.model.extra_output}

    def predict(self, rows: pd.DataFrame, top: int = 5) -> pd.DataFrame:
        """Each user's `top` next places, from their visits in any order."""
        if top < 1:
            raise MobilityError(f"top must be at least 1, not {top}.")
        if not len(rows):
            return pd.DataFrame(columns=list(self.OUTPUT))
        visits = self._placed(typed_frame(rows, VISIT_QUERIES, self.card.timezone))
        histories = Histories(_in_order(visits), self.card.timezone, self.model.places)
        scorer = self.model.scorer(histories)
        parts = []
        for samples in in_batches(_questions(histories)):
            scores = scorer(samples)
            chosen = scores.best(top)
            probability = np.take_along_axis(scores.probability, chosen, 1)
            columns = {
                "user": histories.user[samples.current][:, None],
                "rank": np.arange(1, chosen.shape[1] + 1),
                "place": np.take_along_axis(scores.places, chosen, 1),
                "probability": probability,
                **scores.explain(chosen),
            }
            named = ~np.isnan(probability)
            parts.append({name: np.broadcast_to(values, chosen.shape)[named] for name, values in columns.items()})
        found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        user, place = found.pop("user"), found.pop("place")
        lon, lat = self._positions(histories, user, place)
        ids = {
            "user_id": histories.user_ids[user],
            "rank": found.pop("rank"),
            "place_id": histories.place_ids(place),
        }
        return pd.DataFrame({**ids, "lon": lon, "lat": lat, **found})

    def example(self) -> pd.DataFrame:
        visits = pd.DataFrame(
            {
                "user_id": "synthetic",
                "started_at": ["2024-01-08T00:00:00Z", "2024-01-08T09:00:00Z"],
                "finished_at": ["2024-01-08T08:00:00Z", "2024-01-08T17:00:00Z"],
                "lon": [-30.0, -30.01],
                "lat": [38.0, 38.01],
            }
        )
        if getattr(self.model.settings, "arrival_time", False):
            visits["arrival_at"] = "2024-01-08T17:30:00Z"
        return (
            visits.assign(place_id=["synthetic home", "synthetic office"]) if self.scheme.method == "given" else visits
        )

    def score_validation(self, rows: pa.Table) -> tuple[float, float]:
        histories = Histories.of_table(rows, self.card.timezone, self.model.places)
        samples = histories.samples(VALIDATION)
        return float(evaluate(self.model.scorer(histories), histories, samples).ranks.reciprocal().sum()), len(samples)

    def _placed(self, visits: pa.Table) -> pa.Table:
        """Coordinates decide the place, unless the model was trained on the data's own ids."""
        if self.scheme.method == "given":
            if visits["place_id"].null_count:
                raise MobilityError("This model was trained on given place ids, so every visit needs a place_id.")
            return visits
        lon, lat = to_numpy(visits["lon"]), to_numpy(visits["lat"])
        located = ~np.isnan(lon + lat)
        ids = np.empty(len(visits), object) if located.all() else np.array(visits["place_id"])
        ids[located] = self.scheme.assign(lon[located], lat[located])
        return visits.set_column(visits.column_names.index("place_id"), "place_id", pa.array(ids, pa.string()))

    def _positions(self, histories: Histories, user: np.ndarray, place: np.ndarray) -> np.ndarray:
        """[2, rows]: the model's own position of a place, else the scheme's, else where this user saw it."""
        known = place < len(histories.known_places)
        position = np.full((2, len(place)), np.nan)
        position[:, known] = [self.model.knowledge[axis][place[known]] for axis in ("place_lon", "place_lat")]
        if known.all():
            return position
        if self.scheme.method != "given":
            distinct, repeat = np.unique(place[~known], return_inverse=True)
            position[:, ~known] = np.array(self.scheme.centres(histories.place_ids(distinct)))[:, repeat]
        else:
            keys, first = np.unique(histories.user * histories.place_count + histories.place, return_index=True)
            visit = first[np.searchsorted(keys, (user * histories.place_count + place)[~known])]
            position[:, ~known] = histories.lon[visit], histories.lat[visit]
        return position


def _per_user(visits: pa.Table, column: str, user: np.ndarray) -> np.ndarray:
    """The latest of a time that may be given on any of a user's rows, in epoch seconds; -1 if on none."""
    latest = np.full(user.max() + 1, -1)
    if visits[column].null_count < len(visits):
        np.maximum.at(latest, user, np.asarray(visits[column].cast(pa.int64()).fill_null(-1)) // 1_000_000)
    return latest


def _in_order(visits: pa.Table) -> pa.Table:
    """Sorted as `prepare` sorts, and without the visits that begin after their user's `as_of`."""
    if visits["as_of"].null_count < len(visits):
        user = np.asarray(visits["user_id"].combine_chunks().dictionary_encode().indices)
        as_of = _per_user(visits, "as_of", user)[user]
        moment = pa.array((as_of + 1) * 1_000_000 - 1, INSTANT, mask=as_of < 0)
        past = np.asarray(pc.less_equal(visits["started_at"], moment).fill_null(True))
        if len(too_early := np.setdiff1d(user, user[past])):
            name = visits["user_id"][np.argmax(user == too_early[0])].as_py()
            raise MobilityError(f"The as_of of user {name!r} comes before their first visit.")
        visits = visits.set_column(visits.column_names.index("as_of"), "as_of", moment).filter(past)
    return visits.sort_by([(column, "ascending") for column in _ORDER])


def _questions(histories: Histories) -> Samples:
    """One sample per user: at `as_of` if they are still at their last place, else when last seen there."""
    current = histories.bounds[1:] - 1
    as_of, arrival = (_per_user(histories.table, column, histories.user) for column in ("as_of", "arrival_at"))
    return histories.samples_at(current, np.where(as_of < 0, histories.last_seen[current], as_of), arrival, as_of >= 0)
