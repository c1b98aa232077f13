"""habit as it answers, with NumPy."""

from functools import partial
from typing import ClassVar

import numpy as np

from .....serving import arrays
from ...forecaster import Forecaster, Knowledge, Scorer, Scores
from ...samples import Histories, Samples
from ...settings import HabitSettings
from .features import FeatureBuilder, Features
from .network import UNLISTED, UNLISTED_NEW, forward
from .reasons import reasons


class Habit(Forecaster):
    extra_output: ClassVar = {"new_place_probability": "double", "reason": "string"}
    settings: HabitSettings

    def __init__(self, knowledge: Knowledge, settings: HabitSettings) -> None:
        super().__init__(knowledge, settings)
        self.builder = FeatureBuilder(knowledge, settings)

    def load(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights

    def log_probabilities(self, features: Features) -> np.ndarray:
        return forward(arrays, self.weights, features)

    def scorer(self, histories: Histories) -> Scorer:
        past = self.builder.read(histories)

        def score(samples: Samples) -> Scores:
            found, features = self.builder.build(past, samples, samples.current)
            outcomes = np.exp(arrays.log_softmax(self.log_probabilities(features).astype(float)))
            probability, width = outcomes[:, UNLISTED:], features.listed.shape[1]
            new = outcomes[:, UNLISTED_NEW] + np.sum(probability * found.new[:, :width], axis=1)
            why = partial(reasons, histories, samples, features)
            return Scores(
                found.place[:, :width],
                np.where(features.listed, probability, np.nan),
                lambda chosen: {"new_place_probability": new[:, None], "reason": why(chosen)},
            )

        return score
