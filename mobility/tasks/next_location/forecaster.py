"""What every next-location model offers to training, evaluation and serving."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from ...learning.metrics import best_columns
from .samples import Histories, Samples

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ...learning.job import Job, Worker

# All that a model knows beside its weights; it is stored with them. It always has "place_id", "place_lon"
# and "place_lat": the places that the model can name without seeing them in a history.
Knowledge = dict[str, np.ndarray]


@dataclass(frozen=True)
class Scores:
    places: np.ndarray  # [samples, candidates], numbered as in Histories; -1 is padding
    probability: np.ndarray  # the same shape; NaN where nothing is named
    # Further columns for a caller, such as a reason, given each sample's chosen candidates [samples, top].
    explain: Callable[[np.ndarray], dict[str, np.ndarray]] = field(default=lambda chosen: {})

    def best(self, top: int) -> np.ndarray:
        """The columns of each sample's most probable candidates, best first."""
        return best_columns(self.probability, top)


Scorer = Callable[[Samples], Scores]
# [samples, 3] epoch seconds: the median, and the 10% and 90% points, of when each person leaves, if still there.
LeavingTimes = Callable[[Samples], np.ndarray]


def in_batches(samples: Samples, size: int = 512) -> Iterator[Samples]:
    return (samples[start : start + size] for start in range(0, len(samples), size))


class Forecaster(ABC):
    extra_output: ClassVar[dict[str, str]] = {}  # the columns of `Scores.explain`, and their MLflow types

    def __init__(self, knowledge: Knowledge, settings: Any) -> None:
        self.knowledge = knowledge
        self.settings = settings
        self.places = pd.Index(knowledge["place_id"])

    @abstractmethod
    def load(self, weights: dict[str, np.ndarray]) -> None: ...

    @abstractmethod
    def scorer(self, histories: Histories) -> Scorer:
        """Scores batches of samples from these histories. Any network is in eval mode."""

    def leaving_times(self, histories: Histories) -> LeavingTimes | None:
        """Likewise, for a model that can say when a stay will end."""
        return None


class TrainableForecaster(Forecaster):
    holds_user_data: ClassVar[bool]
    # Whether the best epoch is the one with the highest validation likelihood, and not the highest MRR.
    chosen_by_likelihood: ClassVar[bool] = False
    network: nn.Module

    @classmethod
    @abstractmethod
    def fit_knowledge(cls, job: Job) -> Knowledge:
        """On the driver, from the training period's small tables."""

    @classmethod
    def refit_knowledge(cls, job: Job, knowledge: Knowledge) -> Knowledge:
        """On the driver: the same with the validation period, as far as the trained weights still fit it."""
        return knowledge

    def learnable(self, histories: Histories, samples: Samples) -> Samples:
        """Those of a refit's samples that it has weights for."""
        return samples

    def calibrate(self, histories: Histories, worker: Worker) -> None:
        """After training: fit to the validation period whatever the loss does not."""
        return

    @abstractmethod
    def examples(self, histories: Histories, samples: Samples) -> tuple[int, Callable[[np.ndarray], Tensor]]:
        """How many training examples the samples give, and the mean loss of some of them by index."""
