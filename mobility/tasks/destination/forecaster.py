"""What every destination model offers to training, evaluation and serving."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ...core.clock import WEEK_HOURS
from ...core.splits import TRAIN
from ...serving.arrays import Array, log_softmax
from .regions import Regions, mixtures
from .samples import History, Trips
from .slots import SLOT_OF_HOUR, by_slot

if TYPE_CHECKING:
    from ...learning.job import Epoch
    from .dataset import Dataset

_SCORES_AT_ONCE = 2_000_000


class Forecaster(ABC):
    served: ClassVar[bool] = True
    holds_user_data: ClassVar[bool] = True  # unless it has no term for a pair that too few share
    reads_history: ClassVar[bool] = False  # otherwise trips from one origin in one hour share their scores

    def __init__(self, regions: Regions, settings: Any) -> None:
        super().__init__()
        self.regions, self.settings = regions, settings
        self.weights: dict[str, np.ndarray] = {}  # all that a served model has learned

    @property
    def popularity(self) -> np.ndarray:
        """[hours, regions]: log shares of arrivals, for trips from nobody knows where."""
        return self.weights["popularity"]

    @classmethod
    def fit_knowledge(cls, regions: Regions, settings: Any) -> dict[str, np.ndarray]:
        """On the driver: what workers cannot read themselves. It is stored with the weights."""
        return {}

    def know(self, knowledge: dict[str, np.ndarray]) -> None:
        self.weights |= knowledge

    def load(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights

    def train_on(self, dataset: Dataset) -> list[Epoch]:
        received = dataset.flows.totals[TRAIN].received
        overall = mixtures(received.sum(axis=1) + 1)
        per_slot = mixtures(by_slot(received, "paper").T + len(overall) * overall)
        self.weights["popularity"] = np.log(per_slot[SLOT_OF_HOUR["paper"]]).astype(np.float32)
        return self.fit(dataset)

    def fit(self, dataset: Dataset) -> list[Epoch]:
        """Fit whatever it has beside `popularity`."""
        return []

    @abstractmethod
    def logits(self, trips: Trips, history: History) -> Array:
        """[trips, regions], for trips whose origin is a region."""

    def log_probabilities(self, trips: Trips, history: History) -> np.ndarray:
        return log_softmax(self.logits(trips, history))

    def vectors(self) -> list[np.ndarray]:
        """Any [regions, width] vectors that it has learned."""
        return []

    def functions(self, slots: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Any regional functions of its own: [functions, categories] and [regions, slots, functions]."""
        return None

    def forecasts(self, trips: Trips, history: History) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """In batches: some trips' indices, the row of each, and rows of log probabilities by region."""
        question = np.arange(len(trips)) if self.reads_history else trips.origin * WEEK_HOURS + trips.hour
        order = np.argsort(question, kind="stable")
        firsts = np.flatnonzero(np.diff(question[order], prepend=-1))
        bounds, size = np.append(firsts, len(trips)), max(_SCORES_AT_ONCE // len(self.regions), 1)
        for start in range(0, len(firsts), size):
            edges = bounds[start : start + size + 1]
            asked = trips[order[edges[:-1]]]
            placed = asked.origin < len(self.regions)
            if placed.all():
                scores = self.log_probabilities(asked, history)
            else:
                scores = self.popularity[asked.hour]
                if placed.any():
                    scores[placed] = self.log_probabilities(asked[placed], history)
            yield order[edges[0] : edges[-1]], np.repeat(np.arange(len(asked)), np.diff(edges)), scores

    def true_log_probabilities(self, trips: Trips, history: History) -> np.ndarray:
        """Of trips that end in a region."""
        found = np.empty(len(trips))
        for rows, row, log_probabilities in self.forecasts(trips, history):
            found[rows] = log_probabilities[row, trips.destination[rows]]
        return found
