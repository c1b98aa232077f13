"""Models that read a window of recent visits and give a softmax over the training period's places."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...core.clock import HOUR_S, hour_of_day, weekday
from ...learning.checkpoint import load_into
from ...learning.job import Job
from ...sources.values import to_numpy
from .forecaster import Knowledge, Scorer, Scores, TrainableForecaster
from .samples import Histories, Samples
from .settings import WindowSettings

OTHER, HOME, WORK = range(3)
ACTIVITIES = 3
Batch = dict[str, Tensor]


class WindowForecaster(TrainableForecaster):
    """A subclass builds the network: `forward(batch)` gives [batch, places] scores, and an optional
    `loss(batch, target)` replaces cross-entropy. docs/models.md lists the batch's fields.

    Places, users and categories are numbered from 0; one past the last means "not seen in training".
    """

    holds_user_data = True
    settings: WindowSettings

    def __init__(self, knowledge: Knowledge, settings: WindowSettings) -> None:
        super().__init__(knowledge, settings)
        self.users = pd.Index(knowledge["user_id"])
        self.categories = pd.Index(knowledge["category"])
        self.network = self.build()

    @abstractmethod
    def build(self) -> nn.Module: ...

    def load(self, weights: dict[str, np.ndarray]) -> None:
        load_into(self.network, weights)

    @property
    def category_count(self) -> int:
        """Where the data has no categories, home / work / other stand in."""
        return len(self.categories) or ACTIVITIES

    @classmethod
    def fit_knowledge(cls, job: Job) -> Knowledge:
        places = training_places(job)
        users = job.tables.read("users", where="train_targets > 0").sort_by("user_id")
        place_ids = pd.Index(np.asarray(places["place_id"]))
        categories = pd.Index(np.unique(np.asarray(places["category"].drop_null())))
        return {
            "place_id": place_ids.to_numpy(),
            "place_lon": to_numpy(places["lon"]),
            "place_lat": to_numpy(places["lat"]),
            "place_visits": np.asarray(places["train_visits"]),
            "place_category": _numbers(categories, np.asarray(places["category"])),
            "category": categories.to_numpy(object),
            "user_id": np.asarray(users["user_id"]),
            "home": place_ids.get_indexer(np.asarray(users["home_place_id"])),
            "work": place_ids.get_indexer(np.asarray(users["work_place_id"])),
        }

    def learnable(self, histories: Histories, samples: Samples) -> Samples:
        known_user = self.users.get_indexer(histories.user_ids)[histories.user[samples.current]] >= 0
        return samples[known_user & (histories.place[samples.current + 1] < len(self.places))]

    def examples(self, histories: Histories, samples: Samples) -> tuple[int, Callable[[np.ndarray], Tensor]]:
        windows = Windows(self, histories)

        def loss(rows: np.ndarray) -> Tensor:
            batch, target = windows.batch(samples[rows]), windows.visits(samples.current[rows] + 1)
            if own_loss := getattr(self.network, "loss", None):
                return own_loss(batch, target)
            return F.cross_entropy(self.network(batch), target["place"])

        return len(samples), loss

    def scorer(self, histories: Histories) -> Scorer:
        windows = Windows(self, histories)

        @torch.no_grad()
        def score(samples: Samples) -> Scores:
            probability = self.network(windows.batch(samples)).double().softmax(-1).cpu().numpy()
            return Scores(np.broadcast_to(np.arange(len(self.places)), probability.shape), probability)

        return score


def training_places(job: Job) -> pa.Table:
    columns = ["place_id", "lon", "lat", "category", "train_visits", "train_users"]
    return job.tables.read("places", columns, where="train_visits > 0").sort_by("place_id")


def _numbers(known: pd.Index, values: np.ndarray) -> np.ndarray:
    found = known.get_indexer(values)
    return np.where(found < 0, len(known), found)


class Windows:
    """Cuts batches out of per-visit tensors that stay on the network's device."""

    def __init__(self, model: WindowForecaster, histories: Histories) -> None:
        self._model, self._histories = model, histories
        self.device = next(model.network.parameters()).device

    @cached_property
    def _visits(self) -> Batch:
        model, histories = self._model, self._histories
        user = _numbers(model.users, histories.user_ids)[histories.user]
        home, work = (np.append(model.knowledge[label], -1)[user] for label in ("home", "work"))
        activity = np.select([histories.place == home, histories.place == work], [HOME, WORK], OTHER)
        category = np.append(_numbers(model.categories, histories.category_names), len(model.categories))
        place = np.minimum(histories.place, len(model.places))
        usual = np.append(model.knowledge["place_category"], len(model.categories))[place]
        category = np.where(histories.category < 0, usual, category[histories.category])
        columns = {
            "user": user,
            "place": place,
            "activity": activity,
            "category": category if len(model.categories) else activity,
            "lon": histories.lon.astype(np.float32),
            "lat": histories.lat.astype(np.float32),
            "started_at": histories.started,
            "weekday": weekday(histories.started_local),
            "hour": hour_of_day(histories.started_local),
            "quarter": histories.started_local % HOUR_S // 900,
            "duration_h": ((histories.finished - histories.started) / HOUR_S).astype(np.float32),
        }
        return {name: self._tensor(values) for name, values in columns.items()}

    def batch(self, samples: Samples) -> Batch:
        """`user`, `length` and `asked_at` are [batch]; the rest [batch, steps], oldest first, padded with the last."""
        settings, histories, current = self._model.settings, self._histories, samples.current
        first = histories.first_since(current, samples.asked_at - int(settings.window.total_seconds()))
        first = np.maximum(first, current - settings.max_visits + 1)
        length = current - first + 1
        index = np.minimum(first[:, None] + np.arange(length.max()), current[:, None])
        batch = self.visits(index)
        # No visit is known to last beyond the moment of asking, and the current one lasts until then.
        so_far_h = self._tensor(((samples.asked_at[:, None] - histories.started[index]) / HOUR_S).astype(np.float32))
        is_current = self._tensor(index == current[:, None])
        batch["duration_h"] = torch.where(is_current, so_far_h, torch.minimum(batch["duration_h"], so_far_h))
        per_sample = {"user": batch["user"][:, 0], "length": self._tensor(length)}
        return {**batch, **per_sample, "asked_at": self._tensor(samples.asked_at)}

    def visits(self, index: np.ndarray) -> Batch:
        rows = self._tensor(index)
        return {name: values[rows] for name, values in self._visits.items()}

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)
