"""What a dispatcher would say without a model: the same as last week, as usual, or as just now."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ..distribution import BASELINE_SHAPES, Forecast
from ..forecaster import Forecaster
from ..history import History, Questions

if TYPE_CHECKING:
    from ....learning.job import Epoch
    from ..dataset import Dataset

_EXAMPLES = 20_000
_LEAST_MEAN = 0.02  # so that a trip where there was none last time is not impossible
_SIZES = 12


def _size(mean: np.ndarray) -> np.ndarray:
    """0 below a quarter of a trip, and one more for every factor of 4."""
    return (np.log2(np.maximum(mean, 0.125)) // 2 + 2).astype(int).clip(0, _SIZES - 1)


class Baseline(Forecaster):
    """Its interval is a negative binomial's around it, whose shape fits forecasts of its size in training."""

    def train_on(self, dataset: Dataset) -> list[Epoch]:
        likelihoods = np.zeros((len(BASELINE_SHAPES), _SIZES))
        for history, asked in dataset.even_questions(_EXAMPLES):
            mean, actual = np.maximum(self._point(history, asked), _LEAST_MEAN), history.outcomes(asked)
            for row, shape in zip(likelihoods, BASELINE_SHAPES, strict=True):
                row += np.bincount(_size(mean), Forecast(mean, shape).log_likelihood(actual), _SIZES)
        likelihoods = dataset.worker.total(likelihoods)
        seen = np.flatnonzero(likelihoods[0])
        shapes = BASELINE_SHAPES[likelihoods[:, seen].argmax(axis=0)]
        self.weights = {"shapes": np.interp(np.arange(_SIZES), seen, shapes) if len(seen) else np.ones(_SIZES)}
        return []

    def given(self, history: History) -> Callable[[Questions], Forecast]:
        def forecast(asked: Questions) -> Forecast:
            point = self._point(history, asked).ravel()
            return Forecast(
                point, self.weights["shapes"][_size(point)], _LEAST_MEAN, is_a_count=self.settings.name != "usual"
            )

        return forecast

    def _point(self, history: History, asked: Questions) -> np.ndarray:
        """Where the step that it would copy is unknown, it gives the usual."""
        usual = history.usual(asked) * history.counts.steps.lengths[asked.target]
        if self.settings.name == "usual":
            return usual
        step = asked.origin - 1
        if self.settings.name == "last-week":
            step = history.cycles["weekday"].latest(asked.target, asked.origin)
        return np.where(
            history.at(history.given, step, asked.series), history.at(history.actual, step, asked.series), usual
        )
