"""pulse's network, and the model as it answers with NumPy."""

from collections.abc import Callable, Mapping
from types import ModuleType

import numpy as np

from .....serving import arrays
from .....serving.arrays import Array
from ...distribution import Forecast
from ...forecaster import Forecaster
from ...history import History, Questions
from .features import Evidence, Features

OCTAVES = 12
_LARGEST_CORRECTION = 12  # as a log


def forward(xp: ModuleType, weights: Mapping[str, Array], evidence: Evidence, seen: Array) -> tuple[Array, Array]:
    """The logs of the mean and the shape. The hidden layers read `seen`: the features, in training with noise.

    They say how far to trust each ratio, so the correction stays linear in a change larger than any in training.
    """

    def layer(name: str, x: Array) -> Array:
        return xp.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    ends = [xp.take(weights["origins"], evidence.origin), xp.take(weights["destinations"], evidence.destination)]
    hidden = xp.relu_(layer("first", seen) + xp.linear(xp.concat(ends, 1), weights["ends.weight"]))
    hidden = hidden + xp.relu_(layer("second", hidden))
    trust, out = layer("trust", hidden), layer("out", hidden)
    correction = evidence.unit * (out[:, 0] + 0.1 * (trust * evidence.features[:, : trust.shape[1]]).sum(1))
    return evidence.usual + correction.clip(-_LARGEST_CORRECTION, _LARGEST_CORRECTION), (
        out[:, 1] + 2 + 4 * (1 - evidence.unit)
    ).clip(-3, 9)


class Pulse(Forecaster):
    def given(self, history: History) -> Callable[[Questions], Forecast]:
        features = Features(history, self.problem, self.settings.without)
        return lambda asked: self.forecast(features(asked))

    def forecast(self, evidence: Evidence) -> Forecast:
        log_mean, log_shape = forward(arrays, self.weights, evidence, evidence.features)
        return Forecast(np.exp(log_mean) * self.weights["scales"][octave(evidence.ahead)], np.exp(log_shape))


def octave(ahead: np.ndarray) -> np.ndarray:
    """0 for one step ahead, 1 for two and three, and so on."""
    return np.log2(ahead).astype(int).clip(0, OCTAVES - 1)
