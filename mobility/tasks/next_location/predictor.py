"""A stored next-location model, asked with plain visits or raw fixes."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa

from ...core.geometry import PlaceScheme
from ...core.splits import VALIDATION
from ...errors import MobilityError
from ...serving.requests import FrameRequest
from ...serving.stored import Card, load_arrays, load_weights
from ...sources.times import Clock
from ...sources.values import to_numpy
from .evaluate import evaluate
from .forecaster import Forecaster, in_batches
from .questions import in_order, questions, without_points, without_repeats
from .requests import read, with_open_stays
from .samples import Histories
from .settings import settings_class


class Predictor:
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
        settings = settings_class(self.card.model["name"])(**self.card.model)
        self.model: Forecaster = settings.implemented_in(__package__, to_serve=True)(load_arrays(folder), settings)
        self.model.load(load_weights(folder))
        self.OUTPUT = {**self._COMMON_OUTPUT, **self.model.extra_output}
        self.libraries = ["numba"] if settings.without_torch else ["numba", "torch"]

    def predict(self, rows: pd.DataFrame, top: int = 5, as_of: object = None) -> pd.DataFrame:
        """Each user's `top` next places, from their visits or raw fixes in any order."""
        if top < 1:
            raise MobilityError(f"top must be at least 1, not {top}.")
        if not len(rows):
            return pd.DataFrame(columns=list(self.OUTPUT))
        card = self.card
        request = read(FrameRequest(rows, Clock(card.timezone), card.text_ids), card, as_of)
        if not len(request := without_points(request, card.fallbacks)):
            return pd.DataFrame(columns=list(self.OUTPUT))
        request = with_open_stays(request) if card.stay_rules else request
        visits = in_order(self._placed(request if card.as_given else without_repeats(request)), card.as_given)
        histories = Histories(visits, self.card.timezone, self.model.places)
        scorer, asked = self.model.scorer(histories), questions(request, histories)
        parts = []
        for samples in in_batches(asked):
            scores = scorer(samples)
            chosen = scores.best(top)
            probability = np.take_along_axis(scores.probability, chosen, 1)
            columns = {
                "user": histories.user[samples.current][:, None],
                "rank": np.arange(1, chosen.shape[1] + 1),
                "place": np.take_along_axis(scores.places, chosen, 1),
                "probability": probability,
                **scores.explain(chosen),
                "as_of": samples.asked_at[:, None],
            }
            named = ~np.isnan(probability)
            parts.append({name: np.broadcast_to(values, chosen.shape)[named] for name, values in columns.items()})
        found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        user, place, as_of_s = found.pop("user"), found.pop("place"), found.pop("as_of")
        if np.any(np.diff(histories.user[asked.current]) == 0):  # someone has several answers
            found["as_of"] = as_of_s.astype("datetime64[s]")
        for name in [name for name, values in found.items() if values.dtype.kind == "M"]:
            found[name] = pd.DatetimeIndex(found[name].astype("datetime64[us]"), tz="UTC")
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
